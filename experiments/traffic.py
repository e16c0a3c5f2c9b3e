"""Our stand-in for Vehicle-U: the paper's protocol on cars that enter and leave junctions.

python -m experiments.traffic

It trains on the validation sites of the `traffic` recordings, and tests on the others.
"""

from pathlib import Path

import pandas as pd
from absl import app

from experiments import runs
from unimtd_jax import files
from unimtd_jax.evaluation import report

_SETTINGS = {
    "model.centred": True,
    "model.turned": True,
    "model.precise": True,
    "model.last_beta": 0.002,
    "model.cdiff_steps": 2,
    "scenes.agents": 16,
    "scenes.zoom": 0.1,
    "weight_decay": 0.2,
    "steps": 2000,
    "batch_size": 24,
}
_BASELINES = ["linear", "constant velocity", "spline"]


def main(_: list[str]) -> None:
    folder = Path(runs.RUNS.value) / "traffic"
    for split in ("validation", "test"):
        table = pd.read_parquet(runs.data_path(f"recordings/{split}/traffic.parquet"))
        with files.atomic(folder / "sites" / f"{split}.parquet") as scratch:
            table.drop(columns="observed").to_parquet(scratch)  # The protocol draws its own masks.
    corpus = folder / "traffic.npz"
    runs.unimtd("prepare", folder / "sites", f"--out={corpus}")
    scores = runs.scored(
        runs.trained("traffic/run", {"data": corpus} | _SETTINGS), corpus, "test", _BASELINES
    )
    note = (
        "INTERACTION's junctions and roundabouts, in metres, on sites that the model has not seen. "
        "These are not the paper's data. minADE is the best of 20."
    )
    runs.publish("traffic", "# A stand-in for Vehicle-U", note, report.benchmark_report(scores))


if __name__ == "__main__":
    app.run(main)
