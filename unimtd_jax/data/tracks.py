"""A recording of any size on the host: tracks end to end, so that memory follows the points."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.errors import InputError
from unimtd_jax.tracks import NO_TEAM

MAX_POINTS = 100_000_000
MAX_COORDINATE = 1e15


def check_size(points: float, cause: str) -> None:
    if points > MAX_POINTS:
        raise InputError(
            f"{cause} would make {points:,.0f} positions, and the limit is {MAX_POINTS:,}."
        )


def count_within(lengths: np.ndarray) -> np.ndarray:
    """0 to n - 1 for each n of `lengths`, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


@dataclasses.dataclass(frozen=True)
class Tracks:
    """Each track has a point for every frame from its first to its last. Tracks go by scene."""

    xy: Float[np.ndarray, "points 2"]  # float64; NaN where hidden or absent.
    present: Bool[np.ndarray, " points"]
    length: Int[np.ndarray, " tracks"]
    first_frame: Int[np.ndarray, " tracks"]  # Counted from the start of the track's scene.
    scene: Int[np.ndarray, " tracks"]
    team: Int[np.ndarray, " tracks"]
    fps: float = 0.0  # 0 where unknown.

    @functools.cached_property
    def start(self) -> Int[np.ndarray, " tracks"]:
        return np.cumsum(self.length) - self.length

    @functools.cached_property
    def owner(self) -> Int[np.ndarray, " points"]:
        return np.repeat(np.arange(len(self.length)), self.length)

    @functools.cached_property
    def frame(self) -> Int[np.ndarray, " points"]:
        return count_within(self.length) + self.first_frame[self.owner]

    @functools.cached_property
    def observed(self) -> Bool[np.ndarray, " points"]:
        return ~np.isnan(self.xy[:, 0])

    @property
    def hidden(self) -> Bool[np.ndarray, " points"]:
        return self.present & ~self.observed

    @functools.cached_property
    def scene_frames(self) -> Int[np.ndarray, " scenes"]:
        frames = np.zeros(self.scene.max() + 1, int)
        np.maximum.at(frames, self.scene, self.first_frame + self.length)
        return frames

    def with_xy(self, xy: np.ndarray) -> "Tracks":
        return dataclasses.replace(self, xy=xy)

    def hiding(self, points: Bool[np.ndarray, " points"]) -> "Tracks":
        return self.with_xy(np.where(points[:, None], np.nan, self.xy))

    def select(self, points: Bool[np.ndarray, " points"]) -> "Tracks":
        """Each run of `points` as a track of its own."""
        first, length = self.runs(points)
        owner = self.owner[first]
        return Tracks(
            self.xy[points],
            self.present[points],
            length,
            self.frame[first],
            self.scene[owner],
            self.team[owner],
            self.fps,
        )

    def extended(self, frames: int) -> tuple["Tracks", Bool[np.ndarray, " points"]]:
        """With hidden frames after each track that lasts to its scene's end; and which are new."""
        lasts = self.first_frame + self.length == self.scene_frames[self.scene]
        check_size(len(self.xy) + float(frames) * lasts.sum(), f"A horizon of {frames}")
        length = self.length + frames * lasts
        new = count_within(length) >= np.repeat(self.length, length)
        source = np.cumsum(~new) - 1
        xy = np.where(new[:, None], np.nan, self.xy[source])
        return dataclasses.replace(self, xy=xy, present=self.present[source], length=length), new

    def runs(self, flags: Bool[np.ndarray, " points"]) -> tuple[np.ndarray, np.ndarray]:
        """The first point and the length of each run of true `flags` within a track."""
        continues = np.append(False, flags[1:] & flags[:-1])
        continues[self.start] = False
        first = np.flatnonzero(flags & ~continues)
        last = np.flatnonzero(flags & ~np.append(continues[1:], False))
        return first, last - first + 1

    @functools.cached_property
    def gap_length(self) -> Int[np.ndarray, " points"]:
        """For each point that is not observed, how many in a row are not; else 0."""
        _, lengths = self.runs(~self.observed)
        gap = np.zeros(len(self.xy), int)
        gap[~self.observed] = np.repeat(lengths, lengths)
        return gap

    @functools.cached_property
    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """The track's observed point at or before, and at or after, each point; -1 if none."""
        index = np.arange(len(self.xy))
        before = np.maximum.accumulate(np.where(self.observed, index, -1))
        after = np.minimum.accumulate(np.where(self.observed, index, len(index))[::-1])[::-1]
        first = self.start[self.owner]
        return (
            np.where(before >= first, before, -1),
            np.where(after < first + self.length[self.owner], after, -1),
        )

    @classmethod
    def from_arrays(
        cls, xy: Any, present: Any = None, team: Any = None, fps: Any = None
    ) -> "Tracks":
        """From `[scenes, time, agents, 2]`, with or without its first axis. See `to_arrays`."""
        xy = np.asarray(xy)
        if xy.dtype.kind not in "fiu":
            raise InputError(f"xy must hold numbers, not {xy.dtype}.")
        if xy.ndim not in (3, 4) or xy.shape[-1] != 2 or not xy.size:
            raise InputError(
                "xy must have the shape [scenes, time, agents, 2] or [time, agents, 2], "
                "and it has "
                f"{list(xy.shape)}."
            )
        check_size(xy.size / 2, "xy")
        present = np.ones(xy.shape[:-1], bool) if present is None else np.asarray(present)
        if present.shape != xy.shape[:-1] or not np.isin(present, (0, 1)).all():
            raise InputError(
                f"present must be true or false, with the shape {list(xy.shape[:-1])}, and it has "
                f"{list(present.shape)}."
            )
        scenes, frames, agents = (1, *xy.shape)[-4:-1]
        team = np.full(agents, NO_TEAM) if team is None else np.asarray(team)
        if team.shape != (agents,) or not np.isin(team, range(NO_TEAM + 1)).all():
            raise InputError(f"team must give 0 (ball), 1 or 2 for each of the {agents} agents.")
        there = present.astype(bool).swapaxes(-1, -2).ravel()
        points = np.array(xy.swapaxes(-2, -3), np.float64, order="C").reshape(-1, 2)
        points[~there] = np.nan
        return cls(
            xy=blank_incomplete(points),
            present=there,
            length=np.full(scenes * agents, frames),
            first_frame=np.zeros(scenes * agents, int),
            scene=np.repeat(np.arange(scenes), agents),
            team=np.tile(team.astype(int), scenes),
            fps=checked_fps(fps),
        )

    def to_arrays(self, values: np.ndarray) -> np.ndarray:
        """Per-point `values` of tracks from `from_arrays`, as `[scenes, time, agents, ...]`."""
        scenes = self.scene[-1] + 1
        shape = (scenes, len(self.scene) // scenes, self.length[0], *values.shape[1:])
        return values.reshape(shape).swapaxes(1, 2)


def blank_incomplete(xy: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 2"]:
    """Makes, in place, a gap of each position that lacks a finite x or y."""
    xy[~(np.isfinite(xy[:, 0]) & np.isfinite(xy[:, 1]))] = np.nan
    if (np.abs(xy) > MAX_COORDINATE).any():
        raise InputError(
            f"A coordinate is {np.nanmax(np.abs(xy)):g}, and the limit is {MAX_COORDINATE:g}. "
            "If it stands for a missing position, leave it empty or name it with --missing."
        )
    return xy


def checked_fps(fps: Any) -> float:
    rate = np.asarray(0.0 if fps is None else fps)
    if rate.size != 1 or rate.dtype.kind not in "fiu" or not 0 <= rate.item() < np.inf:
        raise InputError(f"fps must be one positive number, not {fps}.")
    return float(rate.item())
