"""What ten times as much of one thing costs. Memory is the peak of NumPy's arrays in a call."""

import functools
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import unimtd_jax
from experiments.speed.workloads import FPS, long_table, match
from experiments.timing import Row

_FRAMES = 4000


def _keypoints(count: int) -> pd.DataFrame:
    table = long_table(match(_FRAMES, 2 * count)).drop(columns="team")
    return table.assign(agent=table["agent"] // count, keypoint=table["agent"] % count)


def _scenes(count: int) -> pd.DataFrame:
    table = long_table(match(100 * count))
    return table.assign(scene=table["frame"] // 100, frame=table["frame"] % 100)


def _with_breaks(span: int) -> pd.DataFrame:
    """The same rows, in four stretches that lie `span` times their length apart."""
    table, stretch = long_table(match(_FRAMES)), _FRAMES // 4
    return table.assign(frame=table["frame"] + table["frame"] // stretch * stretch * (span - 1))


_TIMES: dict[str, Callable[[int], pd.DataFrame]] = {
    "rows": lambda times: long_table(match(_FRAMES * times)),
    "agents": lambda times: long_table(match(_FRAMES, 23 * times)),
    "keypoints": lambda times: _keypoints(12 * times),
    "gaps": lambda times: long_table(match(4 * _FRAMES, apart=20 / times - 1)),
    "scenes": lambda times: _scenes(40 * times),
    "time span": lambda times: _with_breaks(3 * times),
}


def scaling(_: Path) -> Iterator[Row]:
    calls = {
        "complete_table": unimtd_jax.load().complete_table,
        "filter_table": unimtd_jax.load_filter().filter_table,
    }
    yield "ten times the", *(f"`{name}`, {cost}" for name in calls for cost in ("time", "memory"))
    for name, make in _TIMES.items():
        tables, cells = (make(1), make(10)), []
        for call in calls.values():
            call(tables[0], fps=FPS)  # Compiles.
            base, larger = (_cost(functools.partial(call, each, fps=FPS)) for each in tables)
            cells += [
                f"{ratio:.1f} times {each:.3g} {unit}"
                for ratio, each, unit in zip(larger / base, base, ("s", "MB"), strict=True)
            ]
        yield name, *cells


def _cost(work: Callable[[], Any]) -> np.ndarray:
    """Seconds and megabytes, from two calls, as tracing memory takes time."""
    started = time.perf_counter()
    work()
    elapsed = time.perf_counter() - started
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([elapsed, peak / 1e6])
