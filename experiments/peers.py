"""The tools that the benchmark runs side by side with this one, each in its usual form."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

PANDAS = """
import pandas as pd
table = pd.read_csv("match.csv")
tracks = table.groupby("agent")[["x", "y"]]
table[["x", "y"]] = tracks.transform(lambda c: c.interpolate(limit_direction="both"))
table.to_csv("out.csv", index=False)
"""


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
