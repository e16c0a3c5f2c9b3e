"""Where each row of a table lies: on which track, and at which regular frame."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from unimtd_jax.data.tracks import MAX_POINTS
from unimtd_jax.errors import InputError, unknown_name

MAX_FRAMES = 20_000_000
# More new rows than both of these, for each row given and in all, point to a stray frame number.
_MOST_GROWTH, _HARMLESS_ROWS = 1000, 1_000_000


@dataclasses.dataclass(frozen=True)
class Rows:
    track: Int[np.ndarray, " rows"]  # -1 for a row that belongs to no track.
    offset: Int[np.ndarray, " rows"]  # Frames since the track's first row.
    line: pd.Index  # What to call each row in a message.
    length: Int[np.ndarray, " tracks"]
    first_frame: Int[np.ndarray, " tracks"]
    scene: Int[np.ndarray, " tracks"]
    step: float  # Ticks per frame.

    @functools.cached_property
    def used(self) -> np.ndarray:
        return np.flatnonzero(self.track >= 0)

    def points(self, length: np.ndarray) -> Int[np.ndarray, " rows"]:
        """Each row's point, among tracks of these lengths; -1 for none."""
        return np.where(self.track >= 0, (np.cumsum(length) - length)[self.track] + self.offset, -1)

    @classmethod
    def index(
        cls,
        track: np.ndarray,
        scene_of_track: np.ndarray,
        ticks: np.ndarray,
        counted: bool,
        line: pd.Index,
    ) -> "Rows":
        """`ticks` are exact if `counted`, and otherwise times that may jitter."""
        used = np.flatnonzero(track >= 0)
        if not len(used):
            raise InputError("no row has both an id and a frame or time.")
        order = used[np.lexsort((ticks[used], track[used]))]
        owner, time = track[order], ticks[order]
        elapsed = np.diff(time, prepend=time[0]) * (np.diff(owner, prepend=-1) == 0)
        if elapsed.max() > 2**53:
            raise _stray(line[order[elapsed.argmax()]])
        step = _regular_step(elapsed[elapsed > 0], counted)
        total = np.cumsum(np.round(elapsed / step))
        first = np.searchsorted(owner, np.arange(len(scene_of_track)))
        offset = total - total[first][owner]
        length = np.maximum.reduceat(offset, first) + 1
        if length.sum() > min(MAX_POINTS, max(_MOST_GROWTH * len(used), _HARMLESS_ROWS)):
            raise _stray(line[order[elapsed.argmax()]])
        # Over a track's first rows, jitter cancels, and drift has not yet begun.
        early = offset < 50
        drift = np.bincount(
            owner, early * (time - time[first][owner] - offset * step)
        ) / np.bincount(owner, early)
        origin = pd.Series(time[first] + drift)
        first_frame = (
            ((origin - origin.groupby(scene_of_track).transform("min")) / step).round().to_numpy()
        )
        if (first_frame + length).max() > MAX_FRAMES:
            raise _stray(line[order[first[(first_frame + length).argmax()]]])
        offsets = np.zeros(len(track), int)
        offsets[order] = offset
        return cls(
            track, offsets, line, length.astype(int), first_frame.astype(int), scene_of_track, step
        )

    def place(self, values: Float[np.ndarray, "rows columns"], repeats: str | None) -> np.ndarray:
        """The rows' values by point; NaN where no row gives any. Exact repeats are harmless."""
        if repeats not in (None, "error", "first"):
            raise unknown_name("choice for --repeats", str(repeats), ("error", "first"))
        point = self.points(self.length)
        given = np.flatnonzero((point >= 0) & ~np.isnan(values).all(1))
        first_row = np.full(self.length.sum(), len(values))
        np.minimum.at(first_row, point[given], given)
        later = given[first_row[point[given]] != given]
        earlier = first_row[point[later]]
        clash = ~np.isclose(values[later], values[earlier], 0, 0, equal_nan=True).all(1)
        if clash.any() and repeats != "first":
            one, other = self.line[earlier[clash][0]], self.line[later[clash][0]]
            raise InputError(
                f"row {one} and row {other} give two positions for one agent and time. If the file "
                "holds several recordings, name their column with --scene_column; or pass "
                "--repeats=first."
            )
        return np.append(values, np.full((1, values.shape[1]), np.nan), axis=0)[first_row]

    def with_new(
        self, length: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The output's rows, with one more for each `wanted` point that has none.

        Returns each one's point, the input row that it is or follows, and the frames since that.
        """
        point, count = self.points(length), len(self.track)
        row_of_point = np.full(length.sum(), -1)
        row_of_point[point[self.used]] = self.used
        new = np.flatnonzero(wanted & (row_of_point < 0))
        if not len(new):
            return point, np.arange(count), np.zeros(count, int)
        previous = np.maximum.accumulate(np.where(row_of_point >= 0, np.arange(len(wanted)), 0))[
            new
        ]
        source = row_of_point[previous]
        # In a file that goes frame by frame, new rows join their frame; otherwise, their track.
        frame = self.first_frame[self.track] + self.offset
        scene = self.scene[self.track]
        scene_rank = np.argsort(pd.unique(scene[self.used]))[scene]
        moment = scene_rank * (2 * MAX_FRAMES) + frame
        new_moment = moment[source] + new - previous
        after = source
        if (np.diff(moment[self.used]) >= 0).all():
            rank = np.unique(np.append(moment, new_moment), return_inverse=True)[1]
            place = rank * len(length) + np.append(self.track, self.track[source])
            if (np.diff(place[self.used]) >= 0).all():  # Agents are in order too, and stay so.
                moment, new_moment = place[:count], place[count:]
            following = np.searchsorted(moment[self.used], new_moment, side="right")
            after = self.used[np.maximum(following - 1, 0)]
        order = np.lexsort(
            (np.append(np.full(count, -1), new_moment), np.append(np.arange(count), after))
        )
        return (
            np.append(point, new)[order],
            np.append(np.arange(count), source)[order],
            np.append(np.zeros(count, int), new - previous)[order],
        )


def _regular_step(elapsed: np.ndarray, counted: bool) -> float:
    if not len(elapsed):
        return 1.0
    if counted:
        return float(np.gcd.reduce(pd.unique(elapsed).astype(np.int64)))
    step = np.median(elapsed[elapsed <= 1.5 * np.quantile(elapsed, 0.1)])
    for most_frames in (1, 3, 20):  # Each estimate is good enough to count longer gaps by.
        frames = np.round(elapsed / step)
        trusted = (frames >= 1) & (frames <= most_frames)
        step = elapsed[trusted].sum() / frames[trusted].sum()
    return float(step)


def _stray(line: object) -> InputError:
    return InputError(
        f"row {line} lies too far in time from the others: is its frame or time a stray value? The "
        f"limits are {MAX_FRAMES:,} frames a scene, {MAX_POINTS:,} positions, and {_MOST_GROWTH:,} "
        "new rows for each one given."
    )
