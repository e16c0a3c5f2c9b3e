"""Timing helpers."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.inference.completer import Completer
from unimtd_jax.scene import Scene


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
