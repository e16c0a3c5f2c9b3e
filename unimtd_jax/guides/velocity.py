"""Constant velocity beyond a track's first observation or its last."""

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.tracks import Positions, Tracks

# Velocity is measured over this share of the time that it must last, so that noise stays small.
_MEASURED_SHARE = 1 / 6


def constant_velocity(
    tracks: Tracks, gaps: Gaps, line: Positions
) -> Float[np.ndarray, "gap_rows coordinates"]:
    """For gaps with one open end. `line` is the linear interpolation."""
    edge = gaps.support[:, EDGES]
    forwards = (edge[:, 0] >= 0) & (tracks.time[edge[:, 0]] == gaps.begin)
    now = np.where(forwards, gaps.begin, gaps.end)
    lag = np.maximum(gaps.duration * _MEASURED_SHARE, tracks.step[gaps.track])
    first, last = (tracks.time[row[gaps.track]] for row in (tracks.start, tracks.last))
    then = np.clip(now + np.where(forwards, -lag, lag), first, last)
    here, there = (tracks.values_at(line, gaps.track, time) for time in (now, then))
    velocity = (here - there) / np.where(now != then, now - then, np.inf)[:, None]
    rows, gap = gaps.rows, np.repeat(np.arange(len(now)), gaps.length)
    return here[gap] + velocity[gap] * (tracks.time[rows] - now[gap])[:, None]
