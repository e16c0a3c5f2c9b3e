"""Cuts the windows that a model takes: one around each gap, at a step that fits the gap.

Gaps of like length that lie close in time share a window, so cost follows the gaps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.guides.neighbours import nearest_tracks
from unimtd_jax.tracks import Positions, Tracks, count_within

# How many of a track's steps a window's frame may span.
_STRIDES = np.unique([1, *np.outer([2, 3], 2 ** np.arange(60)).flat])
# As shares of a window: the longest gap that a step is chosen for; the longest that is not tiled;
# and the time from the start of a window's first gap to the end of its last.
_LONGEST_GAP, _MOST_UNTILED, _SHARED_TIME = 0.6, 0.7, 0.8
# A track that is never seen is followed through overlapping windows, at this stride or a finer.
_NEVER_SEEN_STRIDE = 16
_IRREGULAR_STEPS_PER_OCTAVE, _SEARCHES_PER_OCTAVE = 2, 4
_CROWD_SIZES = (6, 12, 24)
# Where a crowd must be split, the rest of the slots go to agents that are in view.
_MOST_ASKING = 0.75


class Windows(NamedTuple):
    """An ask is one gap in one window. Only a gap that is too long for a window has several."""

    begin: Float[np.ndarray, " windows"]
    step: Float[np.ndarray, " windows"]
    track: Int[np.ndarray, "windows slots"]  # -1 for an empty slot.
    gap: Int[np.ndarray, " asks"]
    window: Int[np.ndarray, " asks"]  # Rising.
    slot: Int[np.ndarray, " asks"]

    def times(self, window: np.ndarray, frames: np.ndarray) -> Float[np.ndarray, "windows time"]:
        return self.begin[window, None] + self.step[window, None] * frames

    def asks(self, window: np.ndarray) -> slice:
        """Those of consecutive windows."""
        return slice(*np.searchsorted(self.window, (window[0], window[-1] + 1)))


def cut_windows(
    tracks: Tracks,
    gaps: Gaps,
    filled: Positions,
    frames: int,
    slots: int,
    fixed_step: bool = False,
    identity: Int[np.ndarray, " tracks"] | None = None,
) -> Windows:
    """`fixed_step` is for a model of one frame rate, and `identity` fixes each track's slot."""
    step, whole_scene = _steps(tracks, gaps, frames, fixed_step)
    scene, span = tracks.scene[gaps.track], step * (frames - 1)
    # Frames fall on the rows of a regular track, even if its sensor is out of step with others.
    phase = np.rint(8 * tracks.time[tracks.start[gaps.track]] / step) % 8 / 8
    phase *= tracks.regular[gaps.track] & (step < 1.5 * tracks.step[gaps.track])
    tiled = ~whole_scene & (gaps.duration > _MOST_UNTILED * span)
    cell = span / 2
    low, high = (
        ((time + shift * cell) // cell * tiled).astype(int)
        for time, shift in ((gaps.begin, -0.5), (gaps.end, 0.5))
    )
    kind = np.unique(np.c_[scene, step, phase, tiled], axis=0, return_inverse=True)[1]
    shared = _runs_in_time(kind, gaps, np.where(whole_scene, np.inf, _SHARED_TIME * span))
    gap = np.repeat(np.arange(len(step)), high - low + 1)
    index = np.where(tiled, low, shared)[gap] + count_within(high - low + 1)
    keys = np.c_[kind[gap], index]
    _, example, window = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(window, kind="stable")
    first_ask = np.searchsorted(window[order], np.arange(len(example)))
    centre = (
        np.minimum.reduceat(gaps.begin[gap[order]], first_ask)
        + np.maximum.reduceat(gaps.end[gap[order]], first_ask)
    ) / 2
    like = gap[example]
    centre = np.where(tiled[like], (index[example] + 0.5) * cell[like], centre)
    step, span, phase = step[like], span[like], phase[like]
    latest = np.ceil((tracks.duration[scene[like]] - span) / step - phase - 1e-3)
    frame = np.minimum(np.floor((centre - span / 2) / step - phase + 0.501), latest).clip(0)
    begin = (frame + phase) * step

    visits, visit = np.unique(window * len(tracks.length) + gaps.track[gap], return_inverse=True)
    window, track = np.divmod(visits, len(tracks.length))
    near = np.empty((len(visits), slots + 1), int)
    distance = np.empty(near.shape)
    middle, size_class = (
        (begin + span / 2)[window],
        np.ceil(_SEARCHES_PER_OCTAVE * np.log2(span[window])),
    )
    for each in np.unique(size_class):
        some = np.flatnonzero(size_class == each)
        near[some], distance[some] = nearest_tracks(
            tracks, filled, track[some], middle[some], span[window[some]].max() / 2, slots + 1
        )
    place = tracks.values_at(filled, track, middle)
    group = _split_crowds(window, place, near[:, -1] >= 0, int(_MOST_ASKING * slots) or 1)
    members, slot = _fill_slots(group, track, near, distance, slots, identity)
    of_group = window[np.unique(group, return_index=True)[1]]
    order = np.argsort(group[visit], kind="stable")
    return Windows(
        begin[of_group],
        step[of_group],
        members,
        gap[order],
        group[visit][order],
        slot[visit][order],
    )


def fits_one_window(tracks: Tracks, frames: int) -> Bool[np.ndarray, " tracks"]:
    return tracks.duration[tracks.scene] < (frames - 0.5) * tracks.step


def slots_for(tracks: Tracks, most: int) -> int:
    """Room for the tracks that are there at once: one of a few sizes, so compiling is rare."""
    enters, leaves = (
        np.sort(tracks.scene + 1j * tracks.time[row]) for row in (tracks.start, tracks.last)
    )
    crowd = (np.arange(1, len(enters) + 1) - np.searchsorted(leaves, enters)).max()
    return next((size for size in _CROWD_SIZES if crowd <= size <= most), most)


def _steps(
    tracks: Tracks, gaps: Gaps, frames: int, fixed_step: bool
) -> tuple[Float[np.ndarray, " gaps"], Bool[np.ndarray, " gaps"]]:
    """The finest step at which each gap, or else its whole scene, fits a window; and which."""
    step = tracks.step[gaps.track]
    rounded = 2 ** (
        np.rint(_IRREGULAR_STEPS_PER_OCTAVE * np.log2(step)) / _IRREGULAR_STEPS_PER_OCTAVE
    )
    step = np.where(tracks.regular[gaps.track], step, rounded)
    of_scene = np.ceil(tracks.duration[tracks.scene[gaps.track]] / step / (frames - 1) - 1e-3).clip(
        1
    )
    if fixed_step:
        return step, of_scene == 1
    of_gap = _STRIDES[
        np.searchsorted(_STRIDES, gaps.duration / step / (_LONGEST_GAP * frames) - 1e-3)
    ]
    of_gap = np.where(gaps.edges > 0, of_gap, np.minimum(of_gap, _NEVER_SEEN_STRIDE))
    return step * np.minimum(of_gap, of_scene), of_scene <= of_gap


def _runs_in_time(kind: np.ndarray, gaps: Gaps, reach: np.ndarray) -> Int[np.ndarray, " gaps"]:
    """Numbers the fewest runs of gaps of one `kind`, none longer than its `reach`."""
    order = np.lexsort((gaps.end, gaps.begin, kind))
    # Complex numbers sort by kind, and then by time.
    ended = np.maximum.accumulate((kind + 1j * gaps.end)[order])
    limit = kind + 1j * np.minimum(gaps.begin + reach, gaps.end.max())
    following = np.searchsorted(ended, limit[order], "right").tolist()
    opens, first = np.zeros(len(order), bool), 0
    while first < len(order):
        opens[first], first = True, max(following[first], first + 1)
    return np.cumsum(opens)[np.argsort(order)]


def _split_crowds(
    window: np.ndarray, place: np.ndarray, crowded: np.ndarray, most: int
) -> Int[np.ndarray, " visits"]:
    """Numbers groups of at most `most` visits, but leaves whole each window that has room."""
    part = np.zeros(len(window), int)
    first = np.flatnonzero(np.diff(window, prepend=-1))
    sizes = np.diff(first, append=len(window))
    for begin, size in np.c_[first, sizes][(sizes > most) & np.logical_or.reduceat(crowded, first)]:
        for number, members in enumerate(
            _neighbourhoods(np.arange(begin, begin + size), place, most)
        ):
            part[members] = number
    return np.unique(window * len(window) + part, return_inverse=True)[1]


def _neighbourhoods(crowd: np.ndarray, place: np.ndarray, most: int) -> list[np.ndarray]:
    """Halves a crowd across its longer side until each part fits."""
    parts = -(-len(crowd) // most)
    if parts == 1:
        return [crowd]
    position = np.nan_to_num(place[crowd])
    order = crowd[np.argsort(position[:, np.ptp(position, axis=0).argmax()], kind="stable")]
    cut = len(crowd) * (parts // 2) // parts
    return _neighbourhoods(order[:cut], place, most) + _neighbourhoods(order[cut:], place, most)


def _fill_slots(
    group: np.ndarray,
    track: np.ndarray,
    near: np.ndarray,
    distance: np.ndarray,
    slots: int,
    identity: np.ndarray | None,
) -> tuple[Int[np.ndarray, "groups slots"], Int[np.ndarray, " visits"]]:
    """Each group's own tracks, and those nearest to any of them; and the slot of each visit."""
    tracks = max(near.max(), track.max()) + 1
    near, distance = np.c_[track, near], np.c_[np.full(len(track), -1), distance]
    pair, distance = (group[:, None] * tracks + near)[near >= 0], distance[near >= 0]
    pairs, which = np.unique(pair, return_inverse=True)
    nearest = np.full(len(pairs), np.inf)
    np.minimum.at(nearest, which, distance)
    ranked = np.lexsort((nearest, pairs // tracks))
    pairs = np.sort(pairs[ranked[count_within(np.bincount(pairs // tracks)) < slots]])
    of_group, chosen = np.divmod(pairs, tracks)
    slot = count_within(np.bincount(of_group)) if identity is None else identity[chosen]
    members = np.full((group.max() + 1, slots), -1)
    members[of_group, slot] = chosen
    return members, slot[np.searchsorted(pairs, group * tracks + track)]
