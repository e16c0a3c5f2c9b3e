"""The one host type: rows with true times, track by track, so that cost follows the rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.errors import InputError

# Team codes.
BALL, FIRST_TEAM, SECOND_TEAM, NO_TEAM = range(4)
MAX_ROWS = 100_000_000
MAX_COORDINATE = 1e15

RowFlags = Bool[np.ndarray, " rows"]
Positions = Float[np.ndarray, "rows coordinates"]


def check_size(rows: float, cause: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{cause} would make {rows:,.0f} positions, and the limit is {MAX_ROWS:,}."
        )


def count_within(lengths: np.ndarray) -> np.ndarray:
    """0 to n - 1 for each n of `lengths`, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def ranges(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`first` to `first + lengths - 1` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(first - np.cumsum(lengths) + lengths, lengths)


def without_nan(values: np.ndarray) -> np.ndarray:
    """With 0 for NaN. Unlike `nan_to_num`, it copies nothing that has none."""
    missing = np.isnan(values)
    return np.where(missing, 0, values) if missing.any() else values


@dataclasses.dataclass(frozen=True)
class Tracks:
    """Rows go track by track, in rising time, and tracks go by scene. No track is empty.

    A reader decides once which rows there are, and which of them are `wanted`. A hidden row
    (there, but unseen) and an absent one (not there) both lack a position, and differ in `present`.
    """

    time: Float[np.ndarray, " rows"]  # float64, from the scene's start.
    position: Positions  # float64, 2 or 3 coordinates. Each is NaN where it was not observed.
    present: RowFlags
    wanted: RowFlags  # The hidden rows to fill: all, but for those in gaps that are too long.
    length: Int[np.ndarray, " tracks"]
    scene: Int[np.ndarray, " tracks"]  # From 0, with no number left out.
    agent: Int[np.ndarray, " tracks"]  # The keypoints of one agent share it.
    team: Int[np.ndarray, " tracks"]
    step: Float[np.ndarray, " tracks"]  # The usual interval, or the median one; above 0.
    regular: Bool[np.ndarray, " tracks"]  # Its times keep to a grid of that step.
    in_seconds: bool  # Otherwise the rate is unknown, and times count regular frame steps.

    @functools.cached_property
    def start(self) -> Int[np.ndarray, " tracks"]:
        """Each track's first row."""
        return np.cumsum(self.length) - self.length

    @functools.cached_property
    def last(self) -> Int[np.ndarray, " tracks"]:
        return self.start + self.length - 1

    @functools.cached_property
    def track(self) -> Int[np.ndarray, " rows"]:
        return np.repeat(np.arange(len(self.length)), self.length)

    @property
    def coordinates(self) -> int:
        return self.position.shape[1]

    @property
    def scenes(self) -> int:
        return int(self.scene[-1]) + 1

    @property
    def fps(self) -> Float[np.ndarray, " tracks"]:
        """0 where unknown."""
        return self.in_seconds / self.step

    @functools.cached_property
    def flat(self) -> Bool[np.ndarray, " tracks"]:
        """Tracks without a z. One that is never seen has a z only if all the others have."""
        if self.coordinates == 2:
            return np.ones(len(self.length), bool)
        has = np.logical_or.reduceat(~np.isnan(self.position), self.start)
        seen = has.any(1)
        return np.where(seen, ~has[:, 2], (seen & ~has[:, 2]).any())

    @functools.cached_property
    def observed(self) -> RowFlags:
        """Rows with every coordinate that their track has. A half-observed row is hidden."""
        whole = ~(np.isnan(self.position[:, 0]) | np.isnan(self.position[:, 1]))
        if self.coordinates == 3:
            whole &= ~np.isnan(self.position[:, 2]) | self.flat[self.track]
        return whole

    @property
    def hidden(self) -> RowFlags:
        return self.present & ~self.observed

    @functools.cached_property
    def unobserved_so_far(self) -> Float[np.ndarray, "rows 1"]:
        """A running count, which `values_at` can look up at any time."""
        return np.cumsum(~self.observed, dtype=float)[:, None]

    @functools.cached_property
    def duration(self) -> Float[np.ndarray, " scenes"]:
        """The time of each scene's last row."""
        first_track = np.searchsorted(self.scene, np.arange(self.scenes))
        return np.maximum.reduceat(self.time[self.last], first_track)

    def replace(self, **fields: Any) -> "Tracks":
        return dataclasses.replace(self, **fields)

    def hiding(self, rows: RowFlags) -> "Tracks":
        """With these rows hidden, and wanted."""
        position = np.where(rows[:, None], np.nan, self.position)
        return self.replace(position=position, wanted=self.wanted | (rows & self.present))

    def select(self, rows: RowFlags) -> "Tracks":
        """Only these rows, at the same times. Scenes that are left keep their order."""
        length = np.add.reduceat(rows, self.start, dtype=int)
        kept = length > 0
        return self.take(
            rows, length[kept], kept, np.unique(self.scene[kept], return_inverse=True)[1]
        )

    def take(
        self, rows: np.ndarray, length: np.ndarray, track: np.ndarray, scene: np.ndarray
    ) -> "Tracks":
        """`rows` as tracks of these lengths and scenes, each like its old `track`."""
        return Tracks(
            length=length,
            scene=scene,
            in_seconds=self.in_seconds,
            **{
                name: getattr(self, name)[rows]
                for name in ("time", "position", "present", "wanted")
            },
            **{name: getattr(self, name)[track] for name in ("agent", "team", "step", "regular")},
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Tracks"]) -> "Tracks":
        """Recordings of one kind, whose scenes and agents stay apart."""
        arrays = [field.name for field in dataclasses.fields(cls) if field.name != "in_seconds"]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
        for name in ("scene", "agent"):
            counts = [getattr(part, name).max() + 1 for part in parts]
            joined[name] += np.repeat(
                np.cumsum(counts) - counts, [len(part.scene) for part in parts]
            )
        return cls(**joined, in_seconds=parts[0].in_seconds)

    def runs(self, flags: RowFlags) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the length of each run of true `flags` within a track."""
        continues = np.append(False, flags[1:] & flags[:-1])
        continues[self.start] = False
        first = np.flatnonzero(flags & ~continues)
        last = np.flatnonzero(flags & ~np.append(continues[1:], False))
        return first, last - first + 1

    def nearest(self, flags: RowFlags) -> tuple[np.ndarray, np.ndarray]:
        """The track's flagged row at or before, and at or after, each row; -1 if there is none."""
        index = np.arange(len(flags))
        before = np.maximum.accumulate(np.where(flags, index, -1))
        after = np.minimum.accumulate(np.where(flags, index, len(index))[::-1])[::-1]
        return (
            np.where(before >= self.start[self.track], before, -1),
            np.where(after <= self.last[self.track], after, -1),
        )

    def row_at(self, track: np.ndarray, time: np.ndarray) -> Float[np.ndarray, "..."]:
        """The fractional row of each `track` at each `time`, held within the track."""
        first, length = self.start[track], self.length[track]
        begin = self.time[first]
        span = self.time[self.last[track]] - begin
        elapsed = np.asarray(time - begin)
        np.minimum(np.maximum(elapsed, 0, out=elapsed), span, out=elapsed)  # Faster than `clip`.
        if self.evenly_spaced:
            elapsed *= (length - 1) / np.where(span > 0, span, 1)
            return np.add(elapsed, first, out=elapsed)
        return np.interp(self._timeline[first] + elapsed / self.step[track], *self._lookup)

    def values_at(self, values: np.ndarray, track: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Per-row `values`, `[rows, columns]`, interpolated linearly and held at a track's ends."""
        row = self.row_at(track, time)
        # A time within rounding of a row's takes nothing from the rows beside it, which may be NaN.
        early = (row + 1e-6).astype(int)
        share = np.subtract(row, early, out=row)
        found = values.take(early, axis=0)
        between = share > 1e-6
        if between.any():
            late = values.take(early + between, axis=0)
            found += (late - found) * share[..., None]
        return found

    def seen_at(
        self, track: np.ndarray, time: np.ndarray, step: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each `track` counts as observed, and as present, on a frame `step` long."""
        row = self.row_at(track, time)
        early, late = np.floor(row).astype(int), np.ceil(row).astype(int)
        near_early, near_late = (
            np.abs(self.time[each] - time) <= 0.501 * step for each in (early, late)
        )
        observed = self.observed[early] & near_early | self.observed[late] & near_late
        between = (late > early) & self.present[early] & self.present[late]
        return observed, observed | between | self.present[np.rint(row).astype(int)] & (
            near_early | near_late
        )

    @functools.cached_property
    def _timeline(self) -> Float[np.ndarray, " rows"]:
        """All tracks' times end to end, in their own steps: one rising key to search."""
        elapsed = (self.time - self.time[self.start][self.track]) / self.step[self.track]
        span = elapsed[self.last] + 1
        return elapsed + (np.cumsum(span) - span)[self.track]

    @functools.cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray]:
        return self._timeline, np.arange(len(self.time), dtype=float)

    @functools.cached_property
    def evenly_spaced(self) -> bool:
        change = np.abs(np.diff(self.time, 2))
        inner = self.track[2:] == self.track[:-2]
        return not (inner & (change > 1e-7 * self.step.min())).any()

    @classmethod
    def from_grid(
        cls,
        position: Float[np.ndarray, "scenes time agents coordinates"],
        present: Bool[np.ndarray, "scenes time agents"] | None = None,
        team: Int[np.ndarray, " agents"] | None = None,
        fps: float = 0.0,
    ) -> "Tracks":
        """A track for each scene and agent, at regular frames. Every hidden row is wanted."""
        scenes, frames, agents, coordinates = position.shape
        rows = np.array(position.swapaxes(1, 2), np.float64, order="C").reshape(-1, coordinates)
        there = np.ones(len(rows), bool) if present is None else present.swapaxes(1, 2).ravel()
        rows[~there] = np.nan
        count, step = scenes * agents, 1 / (fps or 1)
        tracks = cls(
            time=np.tile(np.arange(frames) * step, count),
            position=rows,
            present=there,
            wanted=there,
            length=np.full(count, frames),
            scene=np.repeat(np.arange(scenes), agents),
            agent=np.arange(count),
            team=np.tile(np.full(agents, NO_TEAM) if team is None else team, scenes),
            step=np.full(count, step),
            regular=np.ones(count, bool),
            in_seconds=fps > 0,
        )
        return tracks.replace(wanted=tracks.hidden)

    def to_grid(self, values: np.ndarray) -> np.ndarray:
        """Per-row `values` of tracks that form a grid, as `[scenes, time, agents, ...]`."""
        shape = (self.scenes, len(self.scene) // self.scenes, self.length[0], *values.shape[1:])
        return values.reshape(shape).swapaxes(1, 2)


@dataclasses.dataclass(frozen=True)
class Result:
    """What completing or filtering gives back: more columns on the rows of `tracks`."""

    tracks: Tracks
    position: Positions  # NaN where there is still none, as in a flat track's z.
    changed: RowFlags  # The rows to write. A coordinate that is as it was given keeps its text.
    columns: dict[str, np.ndarray]  # One value per row, such as `filled` and `radius`.
    departures: Float[np.ndarray, "rows samples coordinates"] | None = None  # From `position`.
    weight: Float[np.ndarray, "tracks samples"] | None = None

    def draws(self) -> list["Result"]:
        """Each sample as a result of its own; without samples, just this one."""
        if self.departures is None or self.weight is None:
            return [self]
        return [
            Result(
                self.tracks,
                self.position + self.departures[:, index],
                self.changed,
                self.columns | {"weight": weight[self.tracks.track]},
            )
            for index, weight in enumerate(self.weight.T)
        ]


def checked_fps(fps: Any) -> float:
    """A user's frame rate as a number; 0 if none was given."""
    rate = np.asarray(0.0 if fps is None else fps)
    if rate.size != 1 or rate.dtype.kind not in "fiu" or not 0 <= rate.item() < np.inf:
        raise InputError(f"fps must be one positive number, not {fps}.")
    return float(rate.item())
