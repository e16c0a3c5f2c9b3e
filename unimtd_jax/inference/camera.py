"""Tells whether tracks go missing because they leave a camera's view.

Trials cannot imitate such gaps: they lie where the play is, and the real ones lie where it is not.
"""

import numpy as np

from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.guides.neighbours import nearest_tracks
from unimtd_jax.tracks import Tracks

_MOST_EDGES, _LEAST_EDGES = 500, 10
_CROWD, _LEAST_IN_VIEW = 24, 6
_DIRECTIONS = np.array([[1, 0], [1, 1], [0, 1], [-1, 1]])
# How far beyond chance the edges must be outermost for no belief in a camera, and for full belief.
_BEYOND_CHANCE = (0.3, 0.6)


def off_camera_share(tracks: Tracks, gaps: Gaps) -> float:
    """From 0 to 1: how far tracks vanish and return only as the outermost of those in view."""
    rows = gaps.support[:, EDGES]
    # Long gaps hold the error, so they count by their length.
    rows, weight = rows[rows >= 0], np.repeat(gaps.length, (rows >= 0).sum(1))
    longest = np.argsort(-weight, kind="stable")[:_MOST_EDGES]
    rows, weight = rows[longest], weight[longest]
    if len(rows) < _LEAST_EDGES:
        return 0.0
    track, time = tracks.track[rows], tracks.time[rows]
    near, _ = nearest_tracks(tracks, tracks.position, track, time, 0, _CROWD)
    place = tracks.values_at(tracks.position, near, time[:, None])[..., :2]
    place[near < 0] = np.nan
    along = place @ np.r_[_DIRECTIONS, -_DIRECTIONS].T  # [edges, crowd, directions]
    outermost = (along == np.fmax.reduce(along, 1, keepdims=True)).any(2)
    in_view = (~np.isnan(place[..., 0])).sum(1)
    counts = in_view >= _LEAST_IN_VIEW
    if counts.sum() < _LEAST_EDGES:
        return 0.0
    own = np.average((outermost & (near == track[:, None])).any(1)[counts], weights=weight[counts])
    chance = np.average(outermost.sum(1)[counts] / in_view[counts], weights=weight[counts])
    return float(np.interp((own - chance) / max(1 - chance, 0.1), _BEYOND_CHANCE, (0, 1)))
