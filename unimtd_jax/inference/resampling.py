"""Windows of a recording as the scenes that a model takes, for inference and for training."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from unimtd_jax.config import Court
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference.steering import Steering
from unimtd_jax.inference.windows import Windows
from unimtd_jax.scene import Guidance, Scene, planes
from unimtd_jax.tracks import Positions, Tracks


class Plane(NamedTuple):
    """Some windows' x and y, or their z. The scene is in float32, from `origin` over `scale`."""

    scene: Scene
    filled: Float[np.ndarray, "windows time slots 2"]  # Hidden points too, in the tracks' unit.
    origin: Float[np.ndarray, "windows 2"]  # NaN if the window shows nobody.
    scale: Float[np.ndarray, " windows"]


@dataclasses.dataclass(frozen=True)
class Resampler:
    tracks: Tracks
    gaps: Gaps
    windows: Windows
    frames: int
    filled: Positions
    steering: Steering | None = None
    court: Court | None = None
    centred: bool = False  # The model knows the court's unit, but no place on it.

    def planes(self, window: np.ndarray) -> Iterator[Plane]:
        """Of consecutive windows. Each is centred, as map coordinates are in the millions."""
        tracks, court, track = self.tracks, self.court, self.windows.track[window]
        observed, present = self._flags(window)
        fps = (tracks.in_seconds / self.windows.step[window]).astype(np.float32)
        if court:
            fps[:] = court.fps
        team = tracks.team[track].astype(np.int32)
        if self.steering:
            bends, traits = self._steering(window, present & ~observed)
        for plane, filled in enumerate(planes(self.values(self.filled, window), np.zeros(2))):
            there = present & ~(tracks.flat[track] & (plane > 0))[:, None]
            seen = observed & there
            origin = _first_seen(filled, seen)
            if court and not self.centred:
                origin = np.where(np.isnan(origin), np.nan, court.origin)
            xy = np.nan_to_num(filled - origin[:, None, None], copy=False)
            scale = np.ones(len(xy)) if court else np.abs(xy * seen[..., None]).max((1, 2, 3))
            unit = np.where(scale > 0, scale, 1)[:, None, None, None]
            xy, guidance = (xy / unit).astype(np.float32), None
            if self.steering:
                scaled = planes(bends, np.zeros(2, np.float32))[plane] / unit[..., None]
                guidance = Guidance(xy, scaled.astype(np.float32), traits)  # type: ignore[arg-type]
            scene = Scene(xy * seen[..., None], seen, there, team, fps, guidance)  # type: ignore[arg-type]
            yield Plane(scene, np.nan_to_num(filled, copy=False), origin, scale)

    def values(
        self, values: Positions, window: np.ndarray
    ) -> Float[np.ndarray, "windows time slots coordinates"]:
        """Per-row `values` at the frames. Just past a track's end, they go on as they came."""
        tracks, (track, time) = self.tracks, self._points(window)
        found = tracks.values_at(values, track, time)
        within = time.clip(tracks.time[tracks.start[track]], tracks.time[tracks.last[track]])
        beyond = np.abs(time - within) / self.windows.step[window, None, None]
        if len((past := np.nonzero((beyond > 1e-6) & (beyond < 1.01)))[0]):
            mirrored = (2 * within - time)[past]
            found[past] *= 2
            found[past] -= tracks.values_at(values, track[past[0], 0, past[2]], mirrored)
        return found

    def gap_at(self, window: np.ndarray) -> Int[np.ndarray, "windows time slots"]:
        """The gap that each point lies in; -1 for none."""
        row = np.rint(self.tracks.row_at(*self._points(window))).astype(int)
        return self._gap_of_gap_row[self._gap_row[row]]

    def _points(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        time = self.windows.times(window, np.arange(self.frames))
        return self.windows.track[window, None], time[..., None]

    def _flags(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points are observed, and which are present."""
        tracks, windows, (track, time) = self.tracks, self.windows, self._points(window)
        step = windows.step[window, None, None]
        observed, present = tracks.seen_at(track, time, step)
        # A row between two frames is read off both, so an open end needs one frame more.
        between = (step > 1.01 * tracks.step[track]) | ~tracks.regular[track]
        present[:, 1:] |= present[:, :-1] & ~observed[:, :-1] & between
        present[:, :-1] |= present[:, 1:] & ~observed[:, 1:] & between
        # Only a model of one court keeps the agents that are neither seen nor asked about.
        counts = np.asarray(observed.any(1) | (self.court is not None))
        asks = windows.asks(window)
        counts[windows.window[asks] - window[0], windows.slot[asks]] = True
        present &= counts[:, None] & (track >= 0)
        return observed & present, present

    def _steering(self, window: np.ndarray, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bends at the `hidden` points; and for each slot, the traits of a gap that it has."""
        assert self.steering is not None
        windows, (_, bends, traits), (track, time) = (
            self.windows,
            self.steering,
            self._points(window),
        )
        index, frame, slot = np.nonzero(hidden)
        row = self.tracks.row_at(track[index, 0, slot], time[index, frame, 0]) + 1e-6
        early, share = row.astype(int), (row % 1).astype(np.float32)

        def at(row: np.ndarray) -> np.ndarray:
            return bends.take(self._gap_row[row], 0) * (self._gap_row[row] >= 0)[:, None, None]

        values, late = at(early), np.flatnonzero(share > 1e-5)
        values[late] += (at(early[late] + 1) - values[late]) * share[late, None, None]
        found = np.zeros((*hidden.shape, *bends.shape[1:]), np.float32)
        found[hidden] = values
        gap, asks = np.full(hidden.shape[::2], -1), windows.asks(window)
        np.maximum.at(gap, (index, slot), self._gap_of_gap_row[self._gap_row[early]])
        gap[windows.window[asks] - window[0], windows.slot[asks]] = windows.gap[asks]
        return found, traits[gap] * (gap >= 0)[..., None]

    @functools.cached_property
    def _gap_row(self) -> Int[np.ndarray, " rows"]:
        """Each row's place among the gaps' rows; -1 outside them."""
        place = np.full(len(self.tracks.time), -1, np.int32)
        place[self.gaps.rows] = np.arange(self.gaps.length.sum())
        return place

    @functools.cached_property
    def _gap_of_gap_row(self) -> Int[np.ndarray, " gap_rows+1"]:
        return np.append(np.repeat(np.arange(len(self.gaps.track)), self.gaps.length), -1)


def _first_seen(xy: np.ndarray, observed: np.ndarray) -> Float[np.ndarray, "windows 2"]:
    frame, slot = np.divmod(observed.reshape(len(xy), -1).argmax(1), observed.shape[2])
    shows = np.asarray(observed.any((1, 2)))
    return np.where(shows[:, None], xy[np.arange(len(xy)), frame, slot], np.nan)
