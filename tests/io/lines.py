"""Tracks on straight lines, and a stand-in for the model that fills them exactly."""

import numpy as np
import pandas as pd

from unimtd_jax import interpolation
from unimtd_jax.tracks import Result


def by_lines(tracks, samples=0, seed=0, pitch=None):
    """Sample k lies k from the line."""
    asked = tracks.wanted[:, None] & np.isnan(tracks.position)
    position = np.where(asked, interpolation.linear(tracks), tracks.position)
    filled = tracks.wanted & ~np.isnan(position[:, :2]).any(1)
    radius = np.where(filled | tracks.observed, filled, np.nan).astype(np.float32)
    columns = {"filled": filled, "radius": radius}
    if not samples:
        return Result(tracks, position, filled, columns)
    departures = asked[:, None] * np.arange(samples, dtype=float)[:, None]
    weight = np.full((len(tracks.length), samples), 1 / samples)
    return Result(tracks, position, filled, columns, departures, weight)


def at_times(times, agent="a", clock="time"):
    """One agent, at x = 10 + 2 t and y = 20 - t."""
    times = np.asarray(times)
    return pd.DataFrame({clock: times, "agent": agent, "x": 10.0 + 2 * times, "y": 20.0 - times})


def walkers(frames=40, agents=("a", "b")):
    """Frame by frame, 5 apart in y."""
    tables = [at_times(np.arange(frames), agent, "frame") for agent in agents]
    table = pd.concat([each.assign(y=each.y + 5 * rank) for rank, each in enumerate(tables)])
    return table.sort_values("frame", kind="stable", ignore_index=True)


def without(table, first=10, last=14):
    return table[~table.frame.between(first, last)]


def assert_on_the_line(table, seconds):
    np.testing.assert_allclose(table[["x", "y"]], at_times(seconds)[["x", "y"]], atol=1e-6)
