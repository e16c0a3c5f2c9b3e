"""Timing helpers."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.inference.completer import Completer
from unimtd_jax.scene import Scene

Row = tuple[str, ...]

THIS_CHECKOUT = Path(__file__).parents[1]
# A small go-between, as a child's peak memory starts from its parent's.
_PROBE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def table(rows: Iterable[Row]) -> str:
    return tabulate(list(rows), "firstrow", "github", disable_numparse=True)


def environment(folder: Path, checkout: Path) -> dict[str, str]:
    """For a process that imports from `checkout`, and has its compilation cache in `folder`."""
    return os.environ | {
        "PYTHONPATH": str(checkout.resolve()),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }


def process(
    folder: Path, *arguments: str, checkout: Path = THIS_CHECKOUT, stdin: bytes = b""
) -> tuple[float, float]:
    """Seconds and peak gigabytes of a new Python, in `folder`."""
    elapsed, kilobytes = subprocess.run(
        [sys.executable, "-c", _PROBE, sys.executable, *arguments],
        cwd=folder,
        env=environment(folder, checkout),
        input=stdin,
        check=True,
        stdout=subprocess.PIPE,
    ).stdout.split()
    return float(elapsed), int(kilobytes) / 1e6


def command(folder: Path, line: str, **options: Any) -> tuple[float, float]:
    return process(folder, "-m", "unimtd_jax", *line.split(), **options)


def seconds(work: Callable[[], Any], at_least: float = 1.0) -> float:
    """The median time of a call, after one that may compile."""
    jax.block_until_ready(work())
    times: list[float] = []
    while sum(times) < at_least:
        started = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def model_call(model: Completer, scenes: int, agents: int, samples: int) -> Callable[[], Any]:
    """The jitted sampler on random walks, from host arrays to results on the device."""
    observed, _ = benchmark_masks(scenes, agents)
    xy = np.random.default_rng(0).normal(size=(*observed.shape, 2)).cumsum(1).astype(np.float32)
    team = np.tile(np.arange(agents, dtype=np.int32) * 2 // agents + 1, (scenes, 1))
    scene = Scene(xy, observed, np.ones_like(observed), team, np.full(scenes, 10, np.float32))
    return lambda: model.sampler(scene, np.zeros(scenes, np.uint32), samples=samples)
