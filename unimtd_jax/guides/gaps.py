"""The gaps of some tracks, each with the observations around it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from unimtd_jax.tracks import RowFlags, Tracks, ranges

# The observations that support a gap, counted outwards from each of its edges.
_SUPPORT = np.array([0, 1, 2, 3, 4, 6, 8, 11, 15, 21, 30, 45])
EDGES = [len(_SUPPORT) - 1, len(_SUPPORT)]
# An observation this many times further off than the gap is long lies beyond a break.
_BEYOND_A_BREAK = 50
# Gaps go through in batches of about this many rows, which stay in the processor's cache. What is
# looked up around a gap counts as so many rows more.
_BATCH_ROWS, _ROWS_PER_GAP = 8192, 64
_LENGTHS_PER_OCTAVE = 2


class Gaps(NamedTuple):
    """A gap's rows run from its first wanted row to its last."""

    track: Int[np.ndarray, " gaps"]
    first: Int[np.ndarray, " gaps"]
    length: Int[np.ndarray, " gaps"]
    support: Int[np.ndarray, "gaps support"]  # Observed rows, in order; -1 where there is none.
    # The times of the observations at its edges; at an open end, that of its own last row.
    begin: Float[np.ndarray, " gaps"]
    end: Float[np.ndarray, " gaps"]
    edges: Int[np.ndarray, " gaps"]  # 2 inside a track, 1 at an open end, 0 if it is never seen.

    @classmethod
    def of(cls, tracks: Tracks, wanted: RowFlags) -> "Gaps":
        rows, seen = np.flatnonzero(wanted), np.flatnonzero(tracks.observed)
        rank, track = np.searchsorted(seen, rows), tracks.track[rows]
        begins = np.flatnonzero(np.diff(rank, prepend=-1) | np.diff(track, prepend=-1))
        first, last = rows[begins], rows[np.append(begins, len(rows))[1:] - 1]
        track = track[begins]
        picked = rank[begins, None] + np.append(-1 - _SUPPORT[::-1], _SUPPORT)
        support = np.append(seen, -1)[np.where((picked >= 0) & (picked < len(seen)), picked, -1)]
        support[tracks.track[support] != track[:, None]] = -1

        own, edge = tracks.time[np.c_[first, last]], tracks.time[support[:, EDGES]]
        away = np.where(support[:, EDGES] >= 0, np.abs(edge - own), np.inf)
        extent = own[:, 1] - own[:, 0] + tracks.step[track]
        near = away <= _BEYOND_A_BREAK * extent[:, None]
        closed = np.where(near.any(1, keepdims=True), near, np.isfinite(away))
        begin, end = np.where(closed, edge, own).T
        return cls(track, first, last - first + 1, support, begin, end, closed.sum(1))

    @property
    def rows(self) -> Int[np.ndarray, " gap_rows"]:
        """Those of all gaps, end to end. The guides answer in this order."""
        return ranges(self.first, self.length)

    @property
    def duration(self) -> Float[np.ndarray, " gaps"]:
        return self.end - self.begin

    def take(self, index: np.ndarray) -> "Gaps":
        return Gaps(*(field[index] for field in self))

    def batches(self, most_rows: int | None = None) -> Iterator["Batch"]:
        """Gaps of like length, but those never seen. `most_rows` thins out each gap's rows."""
        offset = np.cumsum(self.length) - self.length
        count = np.minimum(self.length, most_rows or self.length)
        kind = np.where(self.edges > 0, np.ceil(_LENGTHS_PER_OCTAVE * np.log2(count)), -1)
        for each in np.unique(kind[kind >= 0]):
            members = np.flatnonzero(kind == each)
            longest = count[members].max()
            parts = -(-len(members) * (longest + _ROWS_PER_GAP) // _BATCH_ROWS)
            for index in np.array_split(members, min(parts, len(members))):
                place = np.minimum(np.arange(longest), count[index, None] - 1)
                within = ((place + 0.5) * (self.length / count)[index, None]).astype(int)
                gaps = self.take(index)
                yield Batch(index, gaps, gaps.first[:, None] + within, offset[index, None] + within)


class Batch(NamedTuple):
    """Shorter gaps repeat their last row."""

    number: Int[np.ndarray, " batch"]  # Among all gaps.
    gaps: Gaps
    rows: Int[np.ndarray, "batch length"]
    gap_rows: Int[np.ndarray, "batch length"]  # Among `Gaps.rows`.

    @property
    def support(self) -> Int[np.ndarray, "batch support"]:
        """With an edge in place of each observation that there is not."""
        support = self.gaps.support
        return np.where(support >= 0, support, support[:, EDGES].max(1, keepdims=True))

    @property
    def support_and_rows(self) -> Int[np.ndarray, "batch support+length"]:
        return np.append(self.support, self.rows, 1)
