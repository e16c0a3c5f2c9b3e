"""Keeps filled paths on the pitch, by bending them smoothly as they near its surrounds."""

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.tracks import Tracks

# Of the margin, so that rounding cannot take a position past it.
_USED = 0.99


def bend_inside(
    tracks: Tracks, gaps: Gaps, paths: Float[np.ndarray, "gap_rows paths coordinates"], pitch: Pitch
) -> None:
    """In place. Within the lines nothing moves, and beyond them a path nears the margin's end.

    Where a gap's own ends lie outside the lines, the limit moves out so that they stay in place.
    """
    assert pitch.bounds is not None
    edge = gaps.support[:, EDGES]
    ends = np.where(edge[..., None] >= 0, tracks.position[edge, :2], np.nan)
    for side, line in zip((-1, 1), pitch.bounds.reshape(2, 2), strict=True):
        overstep = np.fmax(np.fmax.reduce(side * (ends - line), 1), 0)
        room = _USED * np.where(overstep < pitch.margin, pitch.margin - overstep, pitch.margin)
        overstep, room = (np.repeat(each, gaps.length, 0)[:, None] for each in (overstep, room))
        beyond = np.maximum(side * (paths[..., :2] - line) - overstep, 0)
        paths[..., :2] -= side * (beyond - room * np.tanh(beyond / room))
