"""Who is near whom, and when. Cost follows the tracks that are there at once, not their square."""

import numpy as np
from jaxtyping import Int
from scipy.spatial import cKDTree

from unimtd_jax.tracks import Positions, Tracks, count_within, ranges

_VISITS_PER_ROW, _HARMLESS_VISITS = 2, 300_000


def nearest_tracks(
    tracks: Tracks,
    filled: Positions,
    track: np.ndarray,
    time: np.ndarray,
    within: float,
    count: int,
) -> tuple[Int[np.ndarray, "queries count"], np.ndarray]:
    """The tracks nearest to each `track` at `time`, itself among them; and their distances.

    They are of its scene, and are there `within` that much of `time`. Those that `filled` leaves
    NaN come last, and -1 stands for none.
    """
    # Complex numbers sort by scene, and then by time.
    moments, moment = np.unique(tracks.scene[track] + 1j * time, return_inverse=True)
    enters = tracks.scene + 1j * (tracks.time[tracks.start] - within)
    leaves = tracks.scene + 1j * (tracks.time[tracks.last] + within)
    first, end = np.searchsorted(moments, enters), np.searchsorted(moments, leaves, "right")
    merged = (end - first).sum() // (_VISITS_PER_ROW * len(tracks.time) + _HARMLESS_VISITS) + 1
    if merged > 1:  # Long lives with few rows, as of ships: close moments share one search.
        begins = count_within(np.bincount(moments.real.astype(int))) % merged == 0
        group = np.cumsum(begins) - 1
        first, end = (
            group[first.clip(max=len(group) - 1)],
            np.where(end > first, group[end - 1] + 1, 0),
        )
        end, moments, moment = np.maximum(end, first), moments[begins], group[moment]
        time = moments.imag[moment]
    visitor, visited = np.repeat(np.arange(len(first)), end - first), ranges(first, end - first)
    place = tracks.values_at(filled, visitor, moments.imag[visited])
    placed = ~np.isnan(place[:, 0])
    if not placed.any():
        return np.full((len(track), count), -1), np.full((len(track), count), np.inf)
    size = np.linalg.norm(np.ptp(place[placed], axis=0)) or 1.0
    sums = [np.bincount(visited, each, len(moments)) for each in np.nan_to_num(place).T]
    middle = np.stack(sums, 1) / np.maximum(np.bincount(visited, placed, len(moments)), 1)[:, None]

    def points(place: np.ndarray, moment: np.ndarray, aside: np.ndarray) -> np.ndarray:
        """One more axis keeps moments apart, and sets the tracks without a place aside."""
        return np.c_[np.nan_to_num(place - middle[moment]), (10 * moment + 2 * aside) * size]

    tree = cKDTree(points(place, visited, ~placed), balanced_tree=False, compact_nodes=False)
    asked = points(tracks.values_at(filled, track, time), moment, np.zeros(len(track)))
    distance, found = tree.query(asked, range(1, count + 1), distance_upper_bound=4 * size)
    return np.append(visitor, -1)[found], distance
