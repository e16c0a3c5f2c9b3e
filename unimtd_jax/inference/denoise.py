"""Cleans a noisy tracker's output before it is completed: the filter, forwards and backwards."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from unimtd_jax.filter.gaussians import ELLIPSE_90
from unimtd_jax.inference.filtering import Filter
from unimtd_jax.inference.posterior import planes
from unimtd_jax.inference.replay import cycle_posterior
from unimtd_jax.tracks import Result, RowFlags, Tracks, count_within, ranges

if TYPE_CHECKING:
    from unimtd_jax.inference.completer import Completer

# An outlier lies this many typical residuals from the smoothed track, and is mostly ignored.
_FAR, _LOW_GAIN = 4.0, 0.3
_INFORMED = 4  # The observations that a pass needs before its estimate counts.
_CONFLICT = 5.0  # Passes that differ by this many deviations lie on either side of a real jump.
_SPHERE_90 = 6.251  # As `ELLIPSE_90`, in three dimensions.
# A lost track repeats its position this often. It stops from this share of its usual speed or more,
# and then jumps at this many times the speed at which it goes on.
_LEAST_REPEATS, _ABRUPT_STOP, _JUMP = 2, 0.25, 2.5
_LEAST_JUMP = 8.0  # In the file's resolution, as slow tracks in whole pixels stop and jump too.


def complete_noisy(
    completer: "Completer", model: Filter, tracks: Tracks, samples: int, seed: int, **keywords: Any
) -> Result:
    """Every position is rewritten. `filled` marks the gaps, the outliers and the held positions."""
    clean, radius = denoise(model, tracks)
    result = completer.complete_tracks(clean, samples, seed, **keywords)
    result.columns["radius"][clean.observed] = radius[clean.observed]
    # A last guard: a position that was taken out and could not be filled is not lost.
    lost = tracks.observed & np.isnan(result.position[:, 0])
    result.position[lost] = tracks.position[lost]
    return dataclasses.replace(result, changed=result.changed | clean.observed)


def denoise(model: Filter, tracks: Tracks) -> tuple[Tracks, Float[np.ndarray, " rows"]]:
    """Smoothed tracks in which false positions are gaps; and the radius of each that is left."""
    tracks = tracks.hiding(_held(tracks))
    smooth, variance, outlier = zip(
        *(_smooth(model, tracks, plane) for plane in planes(tracks.position)), strict=True
    )
    position = np.column_stack(smooth)[:, : tracks.coordinates]
    position = np.where(np.isnan(tracks.position) | np.isnan(position), tracks.position, position)
    squared = np.where(
        tracks.flat[tracks.track],
        ELLIPSE_90 * variance[0],
        _SPHERE_90 * (2 * variance[0] + variance[-1]) / 3,
    )
    return tracks.replace(position=position).hiding(np.any(outlier, 0)), np.sqrt(squared)


def _smooth(
    model: Filter, tracks: Tracks, plane: Float[np.ndarray, "rows 2"]
) -> tuple[Float[np.ndarray, "rows 2"], Float[np.ndarray, " rows"], RowFlags]:
    """The estimate, its variance along one axis, and which observations are outliers."""
    mirror = tracks.last[tracks.track] - count_within(tracks.length)
    backwards = tracks.replace(time=-tracks.time[mirror])
    passes = (
        cycle_posterior(model.module, model.variables, tracks, plane),
        cycle_posterior(model.module, model.variables, backwards, plane[mirror]).take(mirror),
    )
    mean, covariance, gain, _, observations, _ = map(np.stack, zip(*passes, strict=True))
    variance, informed = covariance[..., ::2].mean(-1), observations >= _INFORMED
    given = plane[:, 0] + 1j * plane[:, 1]

    total = variance.sum(0)
    share = np.divide(variance[::-1], total, out=np.full_like(variance, 0.5), where=total > 0)
    conflict = np.abs(mean[0] - mean[1]) > _CONFLICT * np.sqrt(total)
    nearer = np.abs(mean - given).argmin(0) == np.arange(2)[:, None]
    share = np.where(informed.all(0), np.where(conflict, nearer, share), informed)
    smooth = np.where(informed.any(0), (share * mean).sum(0), given)

    residual = np.abs(smooth - given)
    whole = ~np.isnan(residual)
    # A still track's residuals are 0, and a flicker of one pixel is no outlier.
    resolution = _resolution(plane)
    far = residual > _FAR * np.maximum(_medians(tracks, residual, whole), resolution)[tracks.track]
    outlier = far & informed.any(0) & ((share * gain).sum(0) < _LOW_GAIN)
    return np.c_[smooth.real, smooth.imag], (share**2 * variance).sum(0), outlier


def _held(tracks: Tracks) -> RowFlags:
    """Rows at which a tracker has lost its target, and repeats the last position until it jumps."""
    held = np.zeros(len(tracks.time), bool)
    if not tracks.observed.any():
        return held
    seen = tracks.select(tracks.observed)
    moved = np.linalg.norm(np.nan_to_num(np.diff(seen.position, axis=0, prepend=0)), axis=1)
    interval = np.diff(seen.time, prepend=0)
    interval[seen.start] = np.nan
    speed = moved / interval  # Into each row.
    first, length = seen.runs(speed == 0)
    usual = _medians(seen, speed, speed > 0)[seen.track[first]]
    padded = np.append(speed, [np.nan, np.nan])
    before, jump, after = padded[first - 1], padded[first + length], padded[first + length + 1]
    lost = (length >= _LEAST_REPEATS) & (before > _ABRUPT_STOP * usual)
    lost &= jump > _JUMP * np.fmax(after, usual)
    lost &= np.append(moved, 0)[first + length] > _LEAST_JUMP * _resolution(seen.position)
    held[np.flatnonzero(tracks.observed)[ranges(first[lost], length[lost])]] = True
    return held


def _resolution(position: np.ndarray) -> float:
    """The smallest change of a coordinate from one row to the next, such as a pixel."""
    changes = np.abs(np.diff(position, axis=0))
    return float(np.min(changes, where=changes > 0, initial=np.inf))


def _medians(tracks: Tracks, values: np.ndarray, counted: RowFlags) -> Float[np.ndarray, " tracks"]:
    """Of each track's `counted` rows; infinite if it has none."""
    values = np.where(counted, values, np.inf)
    count = np.add.reduceat(counted, tracks.start, dtype=int)
    return values[np.lexsort((values, tracks.track))][tracks.start + np.maximum(count - 1, 0) // 2]
