"""Cleans a noisy tracker's output before it is completed: the filter, forwards and backwards."""

import dataclasses

import numpy as np

from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks, count_within
from unimtd_jax.filter.gaussians import ELLIPSE_90
from unimtd_jax.inference.completer import Completer
from unimtd_jax.inference.filtering import Filter

# An outlier lies this many typical residuals from the smoothed track, and is mostly ignored.
_FAR, _LOW_GAIN = 4.0, 0.3


def denoise(model: Filter, tracks: Tracks) -> tuple[Tracks, np.ndarray]:
    """Smoothed tracks in which outliers are gaps; and the radius of each point that is left."""
    mirror = (tracks.start + tracks.length - 1)[tracks.owner] - count_within(tracks.length)
    backwards = dataclasses.replace(tracks, xy=tracks.xy[mirror], present=tracks.present[mirror])
    forward, backward = model.filter_tracks(tracks), model.filter_tracks(backwards)
    xy = np.stack([forward.xy, backward.xy[mirror]])
    var_x, var_y, gain = (
        np.stack([forward.columns[name], backward.columns[name][mirror]]).astype(float)
        for name in ("var_x", "var_y", "gain")
    )
    variance = np.nan_to_num(var_x + var_y) / 2
    # A variance of 0 means that the filter has seen too little to know one.
    precision = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)
    total = precision.sum(0)
    share = np.divide(precision, total, out=np.full_like(precision, 0.5), where=total > 0)
    smooth = (share[..., None] * xy).sum(0)
    residual = np.where(tracks.observed, np.hypot(*(smooth - tracks.xy).T), 0)
    seen = np.add.reduceat(tracks.observed.astype(int), tracks.start)
    by_size = residual[np.lexsort((residual, tracks.owner))]
    median = by_size[tracks.start + tracks.length - 1 - seen // 2]
    outlier = (residual > _FAR * median[tracks.owner]) & ((share * gain).sum(0) < _LOW_GAIN)
    radius = np.sqrt(ELLIPSE_90 * (share**2 * variance).sum(0))
    return tracks.with_xy(smooth).hiding(outlier | ~tracks.observed), radius


def complete_noisy(
    completer: Completer,
    model: Filter,
    tracks: Tracks,
    samples: int,
    horizon: int,
    max_gap: int | None,
    seed: int,
) -> Result:
    """Every position is rewritten. `filled` marks the gaps and the outliers."""
    clean, radius = denoise(model, tracks)
    result = completer.complete_tracks(clean, samples, horizon, max_gap, seed)
    kept = result.tracks.observed
    result.columns["radius"][kept] = radius[clean.observed]
    return dataclasses.replace(result, changed=result.changed | kept)
