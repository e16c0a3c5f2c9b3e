"""Trial gaps: observed rows hidden as a file's real gaps are, so that their truth is known."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.tracks import Positions, RowFlags, Tracks

INNER, TRAILING, LEADING = range(3)
# Hiding more at once would take away what the trials should be filled from.
_MOST_HIDDEN = 0.1
_MOST_COPIES, _MOST_ROWS = 6, 500_000
# A trial is tried on the real gap's own track first, and then on others.
_OWN_ATTEMPTS, _OTHER_ATTEMPTS = 12, 12
_USUAL_LENGTHS = (2, 3, 5, 8, 12, 20, 30)
_LEAST_EXCERPT_STEPS, _GAPS_PER_EXCERPT = 3000, 20


class Pattern(NamedTuple):
    """The gaps to imitate."""

    track: Int[np.ndarray, " gaps"]  # -1 for any.
    length: Int[np.ndarray, " gaps"]
    kind: Int[np.ndarray, " gaps"]

    @classmethod
    def of(cls, gaps: Gaps) -> "Pattern":
        gaps = gaps.take(gaps.edges > 0)
        trailing = gaps.support[:, EDGES[0]] >= 0
        kind = np.select([gaps.edges == 2, trailing], [INNER, TRAILING], LEADING)
        return cls(gaps.track, gaps.length, kind)

    @classmethod
    def usual(cls) -> "Pattern":
        """For a file that has no gaps inside its tracks, or no room to imitate them."""
        count = len(_USUAL_LENGTHS)
        return cls(np.full(count, -1), np.array(_USUAL_LENGTHS), np.full(count, INNER))


class Trials(NamedTuple):
    """Copies of a recording, as scenes of their own, each with other trials hidden."""

    tracks: Tracks  # The real gaps are still wanted too.
    truth: Positions  # NaN but in the trials.
    source: Int[np.ndarray, " tracks"]  # Each track's number in the recording.
    gaps: Gaps  # The trials alone.

    @property
    def hidden(self) -> RowFlags:
        return ~np.isnan(self.truth[:, 0])


def draw_trials(
    tracks: Tracks, pattern: Pattern, count: int, rng: np.random.Generator
) -> Trials | None:
    """Up to `count` trials; None if there is room for none."""
    if not len(pattern.track):
        return None
    tracks, source = _excerpt(tracks, pattern)
    copies: list[RowFlags] = []
    while count > 0 and len(copies) < np.clip(_MOST_ROWS // len(tracks.time), 1, _MOST_COPIES):
        hidden, made = _place(tracks, source, pattern, count, rng)
        if not made:
            break
        copies.append(hidden)
        count -= made
    if not copies:
        return None
    joined, hidden = Tracks.concatenate([tracks] * len(copies)), np.concatenate(copies)
    truth = np.where(hidden[:, None], joined.position, np.nan)
    joined = joined.hiding(hidden)
    return Trials(joined, truth, np.tile(source, len(copies)), Gaps.of(joined, hidden))


def _excerpt(tracks: Tracks, pattern: Pattern) -> tuple[Tracks, np.ndarray]:
    """Evenly spread stretches of a large recording, as scenes; and where each track is from."""
    every = -(-len(tracks.time) // _MOST_ROWS)
    if every < 2:
        return tracks, np.arange(len(tracks.length))
    steps = max(_LEAST_EXCERPT_STEPS, _GAPS_PER_EXCERPT * np.quantile(pattern.length, 0.9))
    stretch_time = steps * np.median(tracks.step)
    stretches = (tracks.duration // stretch_time).astype(int) + 1
    stretch = (np.cumsum(stretches) - stretches)[tracks.scene][tracks.track]
    stretch += (tracks.time // stretch_time).astype(int)
    rows = np.flatnonzero(np.isin(stretch, np.unique(stretch)[::every]))
    rows = rows[np.argsort(stretch[rows], kind="stable")]
    stretch, track = stretch[rows], tracks.track[rows]
    first = np.flatnonzero(np.diff(stretch, prepend=-1) | np.diff(track, prepend=-1))
    source, scene = track[first], np.unique(stretch[first], return_inverse=True)[1]
    some = tracks.take(rows, np.diff(first, append=len(rows)), source, scene)
    return some.replace(time=some.time - some.time // stretch_time * stretch_time), source


def _place(
    tracks: Tracks, source: np.ndarray, pattern: Pattern, count: int, rng: np.random.Generator
) -> tuple[RowFlags, int]:
    """The observed rows of up to `count` trials that do not touch, and how many those are."""
    seen = np.flatnonzero(tracks.observed)
    hidden = np.zeros(len(tracks.time), bool)
    if not len(seen):
        return hidden, 0
    sightings = np.bincount(tracks.track[seen], minlength=len(source))
    first_seen = np.cumsum(sightings) - sightings
    # Tracks go in an order that comes from the data, so that ids never change a result.
    opening = seen[np.minimum(first_seen, len(seen) - 1)]
    by_data = np.lexsort((*tracks.position[opening].T, tracks.time[opening], tracks.scene))
    rank = np.full(max(source.max(), pattern.track.max()) + 2, len(source))
    np.minimum.at(rank, source[by_data], np.arange(len(source)))
    order = np.argsort(rank[source] * len(source) + np.argsort(by_data))
    so_far = np.append(0, np.cumsum(sightings[order]))

    like = np.lexsort((pattern.kind, pattern.length, rank[pattern.track]))
    like = like[rng.integers(len(like), size=count)]
    length, kind = pattern.length[like, None], pattern.kind[like, None]
    low, high = (
        so_far[np.searchsorted(rank[source[order]], rank[pattern.track[like]], side)][:, None]
        for side in ("left", "right")
    )
    own = (np.arange(_OWN_ATTEMPTS + _OTHER_ATTEMPTS) < _OWN_ATTEMPTS) & (high > low)
    draws = rng.integers(np.where(own, low, 0), np.where(own, high, len(seen)))
    place = np.searchsorted(so_far, draws, "right") - 1
    track = order[place]
    earliest, latest = seen[first_seen[track]], seen[first_seen[track] + sightings[track] - 1]
    inner = seen[first_seen[track] + draws - so_far[place]] + 1
    begin = np.choose(kind, (inner, latest - length + 1, earliest))
    end = begin + length
    # Two observed rows are left on each closed side.
    before, after = (
        np.all([tracks.observed.take(edge + shift, mode="clip") for shift in shifts], 0)
        for edge, shifts in ((begin, (-1, -2)), (end, (0, 1)))
    )
    fits = (kind == LEADING) | before & (begin - 2 >= earliest)
    fits &= (kind == TRAILING) | after & (end + 1 <= latest)

    made, budget = 0, _MOST_HIDDEN * len(seen)
    for begins, ends, fitting in zip(begin, end, fits, strict=True):
        for first, stop in zip(begins[fitting].tolist(), ends[fitting].tolist(), strict=True):
            inside = tracks.observed[first:stop]
            if inside.any() and not hidden[max(first - 3, 0) : stop + 3].any():
                hidden[first:stop] = inside
                made, budget = made + 1, budget - inside.sum()
                break
        if budget <= 0:
            break
    return hidden, made
