"""Completions that need no learning. An agent never seen gets the centroid of the others."""

import warnings
from collections.abc import Callable

import numpy as np

from unimtd_jax import interpolation
from unimtd_jax.evaluation.metrics import SceneArray
from unimtd_jax.tracks import Tracks


def _linear_fit(xy: SceneArray) -> SceneArray:
    time = np.arange(xy.shape[1])[:, None, None]
    from_middle = time - np.nanmean(time + 0 * xy, axis=1, keepdims=True)
    mean = np.nanmean(xy, axis=1, keepdims=True)
    spread = np.nansum(from_middle**2 + 0 * xy, axis=1, keepdims=True)
    return mean + from_middle * np.nansum(
        from_middle * (xy - mean), axis=1, keepdims=True
    ) / np.maximum(spread, 1e-9)


def _interpolated(fill: Callable[[Tracks], np.ndarray], xy: SceneArray) -> SceneArray:
    tracks = Tracks.from_grid(xy)
    return tracks.to_grid(fill(tracks))


def _constant_velocity(xy: SceneArray) -> SceneArray:
    """Linear within a track, and then on with its last step."""
    line, time = _interpolated(interpolation.linear, xy), np.arange(xy.shape[1])[:, None, None]
    last = (time * ~np.isnan(xy)).max(1, keepdims=True)
    here, before = (np.take_along_axis(line, each, 1) for each in (last, np.maximum(last - 1, 0)))
    return line + (here - before) * np.maximum(time - last, 0)


BASELINES: dict[str, Callable[[SceneArray], SceneArray]] = {
    "mean": lambda xy: np.nanmean(xy, axis=1, keepdims=True),
    "median": lambda xy: np.nanmedian(xy, axis=1, keepdims=True),
    "linear fit": _linear_fit,
    "linear": lambda xy: _interpolated(interpolation.linear, xy),
    "constant velocity": _constant_velocity,
    "spline": lambda xy: _interpolated(interpolation.spline, xy),
}


def complete_with(name: str, xy: SceneArray) -> SceneArray:
    """`xy` is NaN where hidden."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Means of nothing.
        filled = np.where(np.isnan(xy), BASELINES[name](xy.astype(float)), xy)
        return np.where(np.isnan(filled), np.nanmean(filled, axis=2, keepdims=True), filled)
