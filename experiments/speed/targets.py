"""The headline ratios: beside pandas on a whole match, and beside another checkout."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import flags

from experiments.speed import peers, workloads
from experiments.timing import THIS_CHECKOUT, Row, command, environment, process

MINUTES = flags.DEFINE_integer("minutes", 90, "Length of the whole match.")
RELEASED = flags.DEFINE_string("released", None, "Another checkout, to time beside this one.")

_REPEATS = 3
_STEPS_PER_LINE, _LINES = 10, 12


def targets(folder: Path) -> Iterator[Row]:
    yield "work", "this project", "beside", "ratio"
    for name, frames in (("small", 20 * workloads.FPS), ("match", MINUTES.value * 1500)):
        workloads.long_table(workloads.match(frames)).to_csv(folder / f"{name}.csv", index=False)
    works = {"pandas": functools.partial(process, folder, "-c", peers.PANDAS)}
    for name in ("complete", "filter"):
        command(folder, f"{name} small.csv --out=out.csv --fps=25")  # Fills the compilation cache.
        line = f"{name} match.csv --out=out.csv --fps=25"
        works[name] = functools.partial(command, folder, line)
    # In turns, and the least time counts, as other load on a machine only ever adds to it.
    turns = np.array([[work() for work in works.values()] for _ in range(_REPEATS)])
    costs = dict(zip(works, np.c_[turns[..., 0].min(0), turns[..., 1].max(0)], strict=True))
    theirs, memory = costs.pop("pandas")
    for name, (ours, peak) in costs.items():
        yield (
            f"`{name}` on a whole match",
            f"{ours:.1f} s, {peak:.2f} GB",
            f"pandas: {theirs:.1f} s, {memory:.2f} GB",
            f"{ours / theirs:.2f}",
        )
    if not RELEASED.value:
        return
    checkouts = THIS_CHECKOUT, Path(RELEASED.value)
    both = [
        _small_complete(folder / "small.csv", checkout) | training
        for checkout, training in zip(checkouts, _training(checkouts), strict=True)
    ]
    for work in both[0]:
        ours, theirs = (each[work] for each in both)
        yield work, f"{ours:.3g}", f"released: {theirs:.3g}", f"{ours / theirs:.2f}"


def _small_complete(path: Path, checkout: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        first, *later = (
            command(Path(name), f"complete {path} --out=out.csv --fps=25", checkout=checkout)[0]
            for _ in range(1 + _REPEATS)
        )
    return {
        "a small `complete`, on first use, s": first,
        "a small `complete` again, s": min(later),
    }


def _training(checkouts: Sequence[Path]) -> list[dict[str, float]]:
    """Of `default`, in turns. In the first, nothing is compiled."""
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(tempfile.mkdtemp(dir=name)) for _ in checkouts]
        turns = np.array([list(map(_train_briefly, folders, checkouts)) for _ in range(_REPEATS)])
    return [
        {
            f"`train`'s first {_STEPS_PER_LINE} steps, on first use, s": first,
            "training, scenes/s": rate,
        }
        for first, rate in zip(turns[0, :, 0], turns[..., 1].max(0), strict=True)
    ]


def _train_briefly(folder: Path, checkout: Path) -> tuple[float, float]:
    """The seconds until the log's first line, and the most scenes a second in a later one."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    log, started, first = folder / "run/log.jsonl", time.perf_counter(), 0.0
    line = f"train --data=simulated_sport --workdir=run --log_every={_STEPS_PER_LINE}"
    with subprocess.Popen(
        [sys.executable, "-m", "unimtd_jax", *line.split()],
        cwd=folder,
        env=environment(folder, checkout),
        stderr=subprocess.DEVNULL,
    ) as run:
        while len(lines := log.read_text().split("\n")[:-1] if log.exists() else []) < _LINES:
            if run.poll() is not None:
                raise SystemExit(f"`unimtd {line}` failed in {checkout}.")
            if not lines:
                first = time.perf_counter() - started
            time.sleep(0.05)
        run.kill()
    return first, max(json.loads(each)["scenes_per_second"] for each in lines[1:])
