"""Trains `general` from scratch. The same command again resumes.

python -m experiments.general --workdir=runs/general
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from absl import app, flags

from experiments import runs
from unimtd_jax.cli.main import main as unimtd
from unimtd_jax.data.corpus import Corpus

WORKDIR = flags.DEFINE_string("workdir", "runs/general", "The training folder.")
FLAGS = flags.DEFINE_string("flags", str(Path(__file__).with_suffix(".flags")), "The flag file.")

# Each source's odds. None states non-commercial terms, and none is a test or validation case.
SOURCES = {
    "nba.npz": 0.8,
    "nfl.npz": 0.5,
    "recordings/train/basketball3x3.parquet": 0.8,
    "recordings/train/ultimate.parquet": 0.4,
    "recordings/train/campus.parquet": 1.0,
    "recordings/train/corridor.parquet": 1.1,
    "recordings/train/hall.parquet": 0.7,
    "recordings/train/herd.parquet": 0.7,
    "recordings/train/joints.parquet": 0.6,
    "recordings/train/pose.parquet": 0.35,
    "recordings/train/wildlife.parquet": 0.2,
    "pedestrians/biwi_hotel.txt": 0.4,
    "pedestrians/crowds_zara02.txt": 0.25,
    "pedestrians/crowds_zara03.txt": 0.15,
    "pedestrians/students001.txt": 0.3,
    "pedestrians/students003.txt": 0.3,
    "pedestrians/uni_examples.txt": 0.1,
}
SIMULATED = {
    "simulated_matches": 0.8,
    "simulated_traffic": 0.4,
    "simulated_roads": 1.0,
    "simulated_bodies": 0.5,
}
SOCCER_ODDS = 2.5
# The validation match of the real recordings is made of these clips.
_VALIDATION_MATCH = range(24, 36)
# Clips follow on from the one before, but for these.
_AFTER_A_BREAK = (19, 20, 21)
_MOST_JOINED = 4


def long_soccer_clips(corpus: Corpus) -> Corpus:
    """Soccer-U's training clips, joined where they follow on, as long gaps need long clips."""
    joined: list[list[int]] = []
    for clip in np.flatnonzero(~corpus.clip_is_test).tolist():
        if clip in _VALIDATION_MATCH:
            continue
        follows = joined and joined[-1][-1] == clip - 1 and clip not in _AFTER_A_BREAK
        if follows and len(joined[-1]) < _MOST_JOINED:
            joined[-1].append(clip)
        else:
            joined.append([clip])
    clips = [corpus.xy[corpus.clip_start[run[0]] : corpus.clip_end[run[-1]]] for run in joined]
    present = [np.ones(clip.shape[:2], bool) for clip in clips]
    return dataclasses.replace(
        Corpus.from_clips(clips, present, corpus.team, corpus.fps), unit=corpus.unit
    )


def train(
    flag_file: Path, workdir: Path, sources: Mapping[str, float], simulated: Mapping[str, float]
) -> int:
    """Runs `unimtd train` on these sources and on Soccer-U, whose clips it leaves in `workdir`."""
    soccer = workdir / "soccer_u.npz"
    long_soccer_clips(Corpus.load(runs.data_path("soccer_u.npz"))).save(soccer)
    odds = {str(runs.data_path(name)): share for name, share in sources.items()}
    odds |= {**simulated, str(soccer): SOCCER_ODDS}
    return unimtd(
        [
            "train",
            f"--flagfile={flag_file}",
            f"--workdir={workdir}",
            f"--data={','.join(odds)}",
            f"--scenes.shares={','.join(map(str, odds.values()))}",
        ]
    )


def main(_: list[str]) -> int:
    return train(Path(FLAGS.value), Path(WORKDIR.value), SOURCES, SIMULATED)


if __name__ == "__main__":
    app.run(main)
