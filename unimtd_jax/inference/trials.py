"""Trial gaps: observed points hidden in gaps like a file's real ones, with a known truth."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from unimtd_jax.data.tracks import Tracks

INNER, TRAILING, LEADING = range(3)
_MOST_HIDDEN = 0.2
_ATTEMPTS = 30
_EXCERPT_POINTS = 300_000


def real_gaps(tracks: Tracks, wanted: Bool[np.ndarray, " points"]) -> Int[np.ndarray, "gaps 2"]:
    """Each gap's length and kind, in an order that does not depend on the tracks'."""
    first, length = tracks.runs(wanted)
    before, after = (nearest[first] >= 0 for nearest in tracks.nearest)
    gaps = np.c_[length, np.select([before & after, before], [INNER, TRAILING], LEADING)][
        before | after
    ]
    return gaps[np.lexsort(gaps.T)]


def excerpt(tracks: Tracks, gaps: Int[np.ndarray, "gaps 2"]) -> Tracks:
    """Evenly spread stretches of a large recording, each long enough for most of its `gaps`."""
    every, frames = (
        len(tracks.xy) // _EXCERPT_POINTS,
        int(max(2000, 8 * np.quantile(gaps[:, 0], 0.9))),
    )
    if every < 2:
        return tracks
    stretches = -(-tracks.scene_frames // frames)
    stretch = (np.cumsum(stretches) - stretches)[tracks.scene][
        tracks.owner
    ] + tracks.frame // frames
    kept = stretch % every == 0
    some = tracks.select(kept)
    scene = np.unique(stretch[kept][some.start], return_inverse=True)[1]
    return dataclasses.replace(some, scene=scene, first_frame=some.first_frame % frames)


def draw_trials(
    tracks: Tracks, gaps: Int[np.ndarray, "gaps 2"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, " points"]:
    """Numbers the observed points of up to `count` trial gaps from 0; all others are -1."""
    trial = np.full(len(tracks.xy), -1)
    seen = np.add.reduceat(tracks.observed.astype(int), tracks.start)
    # Tracks are drawn in an order that comes from the data, so that ids never change a result.
    opening = tracks.xy[tracks.nearest[1][tracks.start]]
    order = np.lexsort((opening[:, 1], opening[:, 0], tracks.first_frame, tracks.scene))
    points = np.flatnonzero(tracks.observed)
    if not len(points) or not len(gaps):
        return trial
    so_far, budget, made = np.cumsum(seen[order]), _MOST_HIDDEN * len(points), 0
    first_seen = np.cumsum(seen) - seen
    for length, kind in gaps[rng.integers(len(gaps), size=count)]:
        draws = rng.integers(len(points), size=_ATTEMPTS)
        rank = np.searchsorted(so_far, draws, side="right")
        track = order[rank]
        low, high = points[first_seen[track]], points[first_seen[track] + seen[track] - 1]
        inner = points[first_seen[track] + so_far[rank] - 1 - draws] + 1
        begin = (inner, high - length + 1, low)[kind]
        # Whatever the kind, two observed frames are left on each closed side.
        fits = (begin >= low + 2 * (kind != LEADING)) & (
            begin + length - 1 <= high - 2 * (kind != TRAILING)
        )
        for first in begin[fits]:
            span = slice(first, first + length)
            inside = tracks.observed[span]
            beside = [
                point
                for point, closed in (
                    (first - 1, kind != LEADING),
                    (first + length, kind != TRAILING),
                )
                if closed
            ]
            if (
                inside.any()
                and tracks.observed[beside].all()
                and (trial[max(first - 2, 0) : first + length + 2] < 0).all()
            ):
                trial[span] = np.where(inside, made, -1)
                made, budget = made + 1, budget - inside.sum()
                break
        if budget <= 0:
            break
    return trial
