"""Reads the model's answers, which lie on its windows' frames, off at the times asked for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.inference.windows import Windows
from unimtd_jax.tracks import Positions, Tracks, ranges

# A gap's edge may lie between frames. Samples are drawn back to it over so many frames, and within
# one frame of it, the radius shrinks by this power of the distance.
_FADING_FRAMES, _RADIUS_GROWTH = 3, 0.75
_VALUES_AT_ONCE = 1 << 19


class Answer(NamedTuple):
    """For the rows of some gaps."""

    position: Float[np.ndarray, "gap_rows coordinates"]  # NaN where its window shows nobody.
    radius: Float[np.ndarray, " gap_rows"]
    departures: Float[np.ndarray, "gap_rows samples coordinates"]
    weight: Float[np.ndarray, "tracks samples"]


class Readout(NamedTuple):
    """What the model gave for each ask of some windows, frame by frame."""

    windows: Windows
    correction: Float[np.ndarray, "asks time coordinates"]  # To the path that it was cut from.
    radius: Float[np.ndarray, "asks time"]
    departures: Float[np.ndarray, "asks time samples coordinates"]
    weight: Float[np.ndarray, "asks samples"]
    present: Bool[np.ndarray, "asks time"]

    @classmethod
    def empty(cls, windows: Windows, frames: int, samples: int, coordinates: int) -> "Readout":
        shape = (len(windows.gap), frames)
        return cls(
            windows,
            np.zeros((*shape, coordinates)),
            np.zeros(shape),
            np.zeros((*shape, samples, coordinates), np.float32),
            np.zeros((shape[0], samples), np.float32),
            np.zeros(shape, bool),
        )

    def answer(
        self, tracks: Tracks, gaps: Gaps, filled: Positions, smoothers: list[Smoother]
    ) -> Answer:
        """`filled` keeps its detail between frames. `smoothers` join the answers to the edges."""
        answer, frames = self._at_rows(tracks, gaps), self.present.shape[1]
        answer.position[:] += np.nan_to_num(filled[gaps.rows], copy=False)
        ask_of_gap = np.zeros(len(gaps.track), int)
        ask_of_gap[self.windows.gap] = np.arange(len(self.windows.gap))
        for smoother in smoothers:
            # An edge that lies between two frames would be moved too.
            batch, ask = smoother.batch, ask_of_gap[smoother.batch.number, None]
            frame = self._frame(ask, tracks.time[batch.support])
            missed = -self._cubic(self.correction, ask, frame)
            missed[np.abs(frame - (frames - 1) / 2) > frames / 2] = 0
            answer.position[batch.gap_rows] += smoother.fill(np.nan_to_num(missed))

            ends = np.c_[batch.gaps.begin, batch.gaps.end]
            edge, closed = self._frame(ask, ends), tracks.time[batch.support[:, EDGES]] == ends
            away = np.abs(self._frame(ask, tracks.time[batch.rows])[..., None] - edge[:, None])
            away = np.where(closed[:, None], away, np.inf)  # [batch, length, edges], in frames
            answer.radius[batch.gap_rows] *= np.minimum(away.min(2), 1) ** _RADIUS_GROWTH
            if self.departures.size:
                fading = np.diff(edge).clip(1e-9, _FADING_FRAMES)[:, None]
                fade = (np.maximum(1 - away / fading, 0) ** 2).astype(np.float32)
                at_edges = self._cubic(self.departures, ask, edge)
                answer.departures[batch.gap_rows] -= np.einsum("ble,besc->blsc", fade, at_edges)
        return answer

    def _at_rows(self, tracks: Tracks, gaps: Gaps) -> Answer:
        windows, rows = self.windows, gaps.length.sum()
        _, frames, samples, size = self.departures.shape
        answer = Answer(
            np.zeros((rows, size)),
            np.zeros(rows),
            np.zeros((rows, samples, size), np.float32),
            np.full((len(tracks.length), samples), 1 / max(samples, 1), np.float32),
        )
        gap, track = windows.gap, gaps.track[windows.gap]
        answer.weight[track] = self.weight
        extent = windows.times(windows.window, np.array([-0.5, frames - 0.5]))
        low, high = tracks.row_at(track[:, None], extent).T
        first = np.maximum(np.ceil(low), gaps.first[gap]).astype(int)
        length = np.minimum(np.floor(high) + 1, (gaps.first + gaps.length)[gap]).astype(int) - first
        length = length.clip(0) * ~np.isnan(self.correction[:, 0, 0]) * self.present.any(1)
        to_gap_rows = (np.cumsum(gaps.length) - gaps.length - gaps.first)[gap]
        overlaps = (np.bincount(gap) > 1)[gap]

        total = np.zeros(rows)
        parts = np.cumsum(length) * (2 + samples) * size // _VALUES_AT_ONCE
        for asks in np.split(np.arange(len(gap)), np.flatnonzero(np.diff(parts)) + 1):
            ask, row = np.repeat(asks, length[asks]), ranges(first[asks], length[asks])
            frame, at = self._frame(ask, tracks.time[row]), row + to_gap_rows[ask]
            position, radius, departures = (
                self._cubic(each, ask, frame)
                for each in (self.correction, self.radius, self.departures)
            )
            found = position, np.abs(radius), departures
            if not overlaps[asks].any():
                total[at] = 1
                answer.position[at], answer.radius[at], answer.departures[at] = found
                continue
            # Where windows overlap, the surer counts for more, and none does at its own ends.
            taper = np.sin(np.pi * (frame + 0.51) / (frames + 0.02)) ** 2
            weight = np.where(overlaps[ask], taper / np.maximum(found[1], 1e-9) ** 2, 1)
            np.add.at(total, at, weight)
            for sums, values in zip(answer, found, strict=False):
                np.add.at(sums, at, (values.T * weight).T)
        mixed = np.flatnonzero(total != 1)
        for sums in answer[:3]:
            sums[mixed] = (sums[mixed].T / np.where(total[mixed] > 0, total[mixed], np.nan)).T
        return answer

    def _frame(self, ask: np.ndarray, time: np.ndarray) -> np.ndarray:
        window = self.windows.window[ask]
        return (time - self.windows.begin[window]) / self.windows.step[window]

    def _cubic(self, values: np.ndarray, ask: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """A Catmull-Rom spline through `values`, `[asks, time, ...]`, where they are present."""
        count, frames = self.present.shape
        asks, which = np.unique(ask, return_inverse=True)
        first = self.present[asks].argmax(1)[which].reshape(ask.shape)
        last = frames - 1 - self.present[asks, ::-1].argmax(1)[which].reshape(ask.shape)
        frame = frame.clip(first, last)
        index, flat = (
            np.floor(frame + 1e-6).astype(int),
            values.reshape(count * frames, *values.shape[2:]),
        )

        def near(shift: int) -> np.ndarray:
            return flat.take(ask * frames + (index + shift).clip(first, last), axis=0)

        wide = (..., *[None] * (values.ndim - 2))
        here, u = near(0), (frame - index).astype(values.dtype)[wide]
        if not here.size or (np.abs(u) < 1e-6).all():
            return here
        # At an end, the spline goes on as it came.
        ahead = near(1) - here
        back = np.where((index > first)[wide], near(-1) - here, -ahead)
        further = np.where((index + 1 < last)[wide], near(2) - here, 2 * ahead)
        curve = 2 * back + 4 * ahead - further + u * (further - back - 3 * ahead)
        return here + u / 2 * (ahead - back + u * curve)
