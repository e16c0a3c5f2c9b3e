"""The tools that the benchmark runs side by side with this one, each in its usual form."""

import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import unimtd_jax
from experiments.timing import Row, model_call, seconds
from unimtd_jax.data import simulate

PANDAS = """
import pandas as pd
table = pd.read_csv("match.csv")
tracks = table.groupby("agent")[["x", "y"]]
table[["x", "y"]] = tracks.transform(lambda c: c.interpolate(limit_direction="both"))
table.to_csv("out.csv", index=False)
"""


def against_peers(_: Path) -> Iterator[Row]:
    yield "work", "this project", "beside", "ratio"

    def row(work: str, ours: float, other: str, theirs: float) -> Row:
        return (
            work,
            f"{1e3 * ours:.3g} ms",
            f"{other}: {1e3 * theirs:.4g} ms",
            f"{theirs / ours:.3g}",
        )

    for name, agents in (("nba", 11), ("soccer_u", 23)):
        model = unimtd_jax.load(name)
        for scenes in (1, 16):
            sampled, alone = (
                seconds(model_call(model, scenes, agents, samples)) / scenes for samples in (20, 0)
            )
            yield row(
                f"`{name}`, a scene's estimate, in batches of {scenes}",
                alone,
                "with 20 samples",
                sampled,
            )
    xy = simulate.sport(1, 50).xy * 2
    xy[15:35] = np.nan
    nba, team = unimtd_jax.load("nba"), np.repeat([0, 1, 2], [1, 5, 5])
    if importlib.util.find_spec("pypots"):
        ours = seconds(lambda: nba.complete(xy, team=team, samples=20))
        yield row(
            "`complete`, 20 samples of 50 frames and 11 agents",
            ours,
            "PyPOTS CSDI",
            seconds(csdi(xy, 20)),
        )
    for tracks in (23, 1000):
        frames = [
            dict(enumerate(frame.tolist()))
            for frame in np.random.default_rng(0).normal(size=(50, tracks, 2)).cumsum(0)
        ]
        tracker, clock = unimtd_jax.load_filter().stream(25), iter(range(10**9))
        ours = seconds(lambda t=tracker, f=frames, c=clock: t.update(f[next(c) % 50]).mean)
        if importlib.util.find_spec("filterpy"):
            yield row(
                f"one live frame of {tracks:,} tracks",
                ours,
                "filterpy IMM",
                seconds(imm(frames)),
            )
    tracker, times = unimtd_jax.load_filter().stream(25, patience=10), []
    for frame in range(2000):
        started = time.perf_counter()
        tracker.update({frame + index: (frame, index) for index in range(23)})
        times.append(time.perf_counter() - started)
    yield row(
        "a frame of 23 tracks with a new id, median",
        float(np.median(times)),
        "the slowest of 2,000",
        max(times),
    )


def csdi(xy: np.ndarray, samples: int) -> Callable[[], Any]:
    """CSDI at its paper's size: 4 layers, 64 channels and 50 steps. It is left untrained."""
    from pypots.imputation import CSDI

    frames, agents, _ = xy.shape
    sizes = {"d_time_embedding": 128, "d_feature_embedding": 16, "d_diffusion_embedding": 128}
    model = CSDI(
        frames, 2 * agents, n_layers=4, n_heads=8, n_channels=64, n_diffusion_steps=50, **sizes
    )
    return lambda: model.predict({"X": xy.reshape(1, frames, -1)}, n_sampling_times=samples)


def imm(frames: list[dict[int, Any]]) -> Callable[[], Any]:
    """One frame of filterpy's IMM, with a calm and an agile constant-velocity model per track."""
    from filterpy.kalman import IMMEstimator, KalmanFilter

    def kalman(agility: float) -> KalmanFilter:
        model = KalmanFilter(dim_x=4, dim_z=2)
        model.F, model.H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
        model.Q *= agility
        return model

    switch = np.array([[0.95, 0.05], [0.05, 0.95]])
    filters = {
        name: IMMEstimator([kalman(0.01), kalman(1)], [0.5, 0.5], switch) for name in frames[0]
    }
    feed = itertools.cycle(frames)

    def update() -> None:
        for name, position in next(feed).items():
            filters[name].predict()
            filters[name].update(np.array(position))

    return update
