"""The paper's table 4: CDiff's number of steps, and plain diffusion from noise.

python -m experiments.table4
"""

import functools
from pathlib import Path
from typing import Any

from absl import app, flags

import unimtd_jax
from experiments import runs
from experiments.timing import model_call, seconds
from unimtd_jax.evaluation import report

STEPS = flags.DEFINE_integer("steps", 300, "Steps of fine-tuning `nba` for each row.")

VARIANTS: dict[str, dict[str, Any]] = {
    **{f"{steps} steps": {"model.cdiff_steps": steps} for steps in (2, 5, 15, 50, 100)},
    "200 steps from noise": {
        "model.cdiff_steps": 200,
        "model.from_noise": True,
        "model.last_beta": 0.05,
    },
}


def measure(name: str) -> dict[str, Any]:
    settings = {
        "data": runs.data_path("nba.npz"),
        "init": "nba",
        "steps": STEPS.value,
        "save_every": STEPS.value,
    }
    # The last weights count, as validation scores the estimate, on which CDiff has no bearing.
    workdir = runs.trained(
        f"table4/{name}",
        settings | {"batch_size": 16, "learning_rate": 1e-3, "keep_best": False} | VARIANTS[name],
    )
    return {
        "workdir": str(workdir),
        "figures": runs.scored(workdir, "nba", "validation")["samples"],
    }


def main(_: list[str]) -> None:
    found = {
        name: runs.remembered(
            Path(runs.RUNS.value) / f"table4/{name}_{STEPS.value}.json",
            functools.partial(measure, name),
        )
        for name in VARIANTS
    }
    rows = {
        name: each["figures"]
        | {"ms": 1e3 * seconds(model_call(unimtd_jax.load(each["workdir"]), 1, 11, 20))}
        for name, each in found.items()
    }
    columns = {
        "ade": "weighted ADE",
        **report.BEST_OF,
        "energy": "energy score",
        **report.MOTION,
        "ms": "ms a scene",
    }
    note = (
        "`nba` validation scenes, in feet; 20 samples. Each row fine-tunes the shipped `nba` for "
        f"{STEPS.value} steps."
    )
    runs.publish("table4", "# Table 4", note, report.table(rows, columns))


if __name__ == "__main__":
    app.run(main)
