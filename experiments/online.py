"""Trains `online` from scratch, and then the coasting model. The same command again resumes.

python -m experiments.online --workdir=runs/online

It leaves `model.npz`, which ships as `weights/online.npz`, and `coasting.npz`, for `inference/`.
"""

from pathlib import Path

from absl import app, flags

import unimtd_jax
from experiments import coasting, general

flags.FLAGS.set_default("workdir", "runs/online")
flags.FLAGS.set_default("flags", str(Path(__file__).with_suffix(".flags")))

# Each source's odds. None states non-commercial terms, and none is a test or validation case.
SOURCES = {
    "nba.npz": 0.7,
    "nfl.npz": 0.4,
    "recordings/train/basketball3x3.parquet": 0.4,
    "recordings/train/campus.parquet": 0.6,
    "recordings/train/corridor.parquet": 0.5,
    "recordings/train/hall.parquet": 0.5,
    "recordings/train/herd.parquet": 0.3,
    "recordings/train/joints.parquet": 0.5,
    "recordings/train/pose.parquet": 0.4,
    "recordings/train/wildlife.parquet": 0.3,
    "pedestrians/biwi_hotel.txt": 0.9,
    "pedestrians/crowds_zara02.txt": 0.4,
    "pedestrians/students003.txt": 0.5,
    "pedestrians/uni_examples.txt": 0.3,
}
SIMULATED = {"simulated_traffic": 0.8, "simulated_roads": 1.0}


def main(_: list[str]) -> int:
    workdir = Path(general.WORKDIR.value)
    status = general.train(Path(general.FLAGS.value), workdir, SOURCES, SIMULATED)
    if not status:
        soccer = workdir / "soccer_u.npz"
        coasting.train(unimtd_jax.load_filter(workdir), soccer, workdir / "coasting.npz")
    return status


if __name__ == "__main__":
    app.run(main)
