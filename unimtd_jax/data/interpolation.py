"""Lines and natural cubic splines through every track at once. Both hold at the ends."""

import numpy as np
from jaxtyping import Float

from unimtd_jax.data.tracks import Tracks


def linear(tracks: Tracks, values: np.ndarray | None = None) -> np.ndarray:
    """Fills `values` (by default the positions), `[points, ...]`. Unseen tracks stay empty."""
    filled = (tracks.xy if values is None else values).copy()
    points, before, after = _gaps(tracks)
    share = np.where(after > before, (points - before) / np.maximum(after - before, 1), 0)
    share = share.reshape(-1, *[1] * (filled.ndim - 1)).astype(filled.dtype)
    filled[points] = filled[before] + share * (filled[after] - filled[before])
    return filled


def spline(tracks: Tracks) -> Float[np.ndarray, "points 2"]:
    from scipy.linalg import solve_banded

    filled, knots = linear(tracks), np.flatnonzero(tracks.observed)
    if len(knots) < 3:
        return filled
    # One tridiagonal system gives all second derivatives: they are 0 at each track's ends.
    span = np.diff(knots).astype(float)
    inner = tracks.owner[knots[:-2]] == tracks.owner[knots[2:]]
    bands = np.zeros((3, len(knots)))
    bands[0, 2:], bands[2, :-2] = span[1:] * inner, span[:-1] * inner
    bands[1] = np.pad(2 * (span[1:] + span[:-1]), 1, constant_values=1)
    turn = np.diff(np.diff(tracks.xy[knots], axis=0) / span[:, None], axis=0)
    curvature = np.zeros_like(filled)
    curvature[knots] = solve_banded(
        (1, 1), bands, np.pad(6 * turn * inner[:, None], ((1, 1), (0, 0)))
    )

    points, before, after = _gaps(tracks)
    since, until, width = (
        frames[:, None].astype(float)
        for frames in (points - before, after - points, after - before)
    )
    bend = (width + until) * curvature[before] + (width + since) * curvature[after]
    filled[points] -= since * until * bend / (6 * np.maximum(width, 1))
    return filled


def _gaps(tracks: Tracks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unobserved points, and the observations around them: the same one twice at an end."""
    before, after = tracks.nearest
    points = np.flatnonzero(~tracks.observed & ((before >= 0) | (after >= 0)))
    before, after = before[points], after[points]
    return points, np.where(before >= 0, before, after), np.where(after >= 0, after, before)
