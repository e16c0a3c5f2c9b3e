"""The paper's table 3: ablations on `nba`, with equal budgets and several seeds.

python -m experiments.table3
"""

import functools
import itertools
import operator
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from experiments import runs
from unimtd_jax import weights
from unimtd_jax.evaluation import report

STEPS = flags.DEFINE_integer("steps", 3000, "Steps for each run.")
SEEDS = flags.DEFINE_integer("seeds", 2, "Runs of each variant.")
PRESET = flags.DEFINE_string("preset", "default", "The size to run at.")

_SHARED = {"batch_size": 16, "model.symmetric": True, "keep_best": False, "save_every": 10**6}
# Each of these is taken away on top of the ones before it.
_IN_TURN = {
    "without CDiff": {"model.cdiff": False},
    "and without removal": {"model.removal": False},
    "and top-2 routing": {"model.adaptive_router": False},
    "and without experts": {"model.experts": 0},
    "and without masking": {"model.masking": False},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "full (4 experts, 3 blocks)": {},
    "12 experts": {"model.experts": 12},
    "16 experts": {"model.experts": 16},
    "6 blocks": {"model.blocks": 6},
    **dict(zip(_IN_TURN, itertools.accumulate(_IN_TURN.values(), operator.or_), strict=True)),
    "full, without the anchor": {"model.anchor": False},
    "full, without hypotheses": {"model.hypotheses": 1},
}


def trained(variant: str, seed: int) -> Path:
    shared = {
        "data": runs.data_path("nba.npz"),
        "preset": PRESET.value,
        "steps": STEPS.value,
        "seed": seed,
    }
    return runs.trained(f"table3/{variant}_{seed}", shared | _SHARED | VARIANTS[variant])


def measure(variant: str, seed: int) -> dict[str, float]:
    workdir = trained(variant, seed)
    size = sum(leaf.size for leaf in jax.tree.leaves(weights.load(workdir)[1]["params"]))
    return runs.headline(runs.scored(workdir, "nba", "validation")) | {"size": size / 1e3}


def main(_: list[str]) -> None:
    rows = {}
    for variant in VARIANTS:
        folder = Path(runs.RUNS.value) / "table3"
        repeats = [
            runs.remembered(
                folder / f"{variant}_{seed}_{PRESET.value}_{STEPS.value}.json",
                functools.partial(measure, variant, seed),
            )
            for seed in range(SEEDS.value)
        ]
        errors = [each["ade"] for each in repeats]
        rows[variant] = runs.mean_of(repeats) | {"range": max(errors) - min(errors)}
        jax.clear_caches()
    columns = {
        "ade": "ADE",
        "range": "its range over seeds",
        **report.BEST_OF,
        "energy": "energy score",
        **report.MOTION,
        "size": "thousand weights",
    }
    note = (
        "`nba` validation scenes, in feet; minADE is the best of 20. Each row is the mean of "
        f"{SEEDS.value} runs of {STEPS.value:,} steps of {_SHARED['batch_size']} scenes, at the "
        f"size of the `{PRESET.value}` preset."
    )
    runs.publish("table3", "# Table 3", note, report.table(rows, columns))


if __name__ == "__main__":
    app.run(main)
