"""Runs windows through the model, and reads its answers off at the times that were asked for."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from unimtd_jax.guides.gaps import EDGES, Batch, Gaps
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.inference.windows import Windows, cut_windows
from unimtd_jax.scene import Scene, planes
from unimtd_jax.tracks import Positions, Tracks, ranges

_BATCHES_IN_FLIGHT = 3
_WINDOWS_GATHERED = 256
_FADING_FRAMES = 3
_VALUES_READ = 1 << 19
# An odd number near 2^32 over the golden ratio, which spreads the windows' seeds apart.
_SEED_STRIDE = 2654435761


class Answer(NamedTuple):
    """For the rows of some gaps."""

    position: Float[np.ndarray, "gap_rows coordinates"]  # NaN where its window shows nobody.
    radius: Float[np.ndarray, " gap_rows"]
    departures: Float[np.ndarray, "gap_rows samples coordinates"]
    weight: Float[np.ndarray, "tracks samples"]


class _Paths(NamedTuple):
    """What the model gave for each ask, frame by frame."""

    position: Float[np.ndarray, "asks time coordinates"]
    radius: Float[np.ndarray, "asks time 1"]
    departures: Float[np.ndarray, "asks time samples coordinates"]
    weight: Float[np.ndarray, "asks samples"]
    present: Bool[np.ndarray, "asks time"]


@dataclasses.dataclass(frozen=True)
class Network:
    """What stays the same through one call, so that it compiles one program."""

    sampler: Sampler
    batch: int
    slots: int
    samples: int
    weighted: bool  # Otherwise samples are drawn to be equally likely.
    seed: int
    identity: np.ndarray | None  # Each track's slot, for a model that knows who is who.
    bar: Any

    @property
    def frames(self) -> int:
        return self.sampler.model.config.window

    def answer(
        self, tracks: Tracks, gaps: Gaps, filled: Positions, smoothers: list[Smoother]
    ) -> Answer:
        """Windows are resampled from `filled`. `smoothers` join the answers to the gaps' edges."""
        fixed_step = self.sampler.model.court is not None
        windows = cut_windows(
            tracks, gaps, filled, self.frames, self.slots, fixed_step, self.identity
        )
        paths = self._predict(tracks, gaps, windows, filled)
        answer = self._read(tracks, gaps, windows, paths)
        ask_of_gap = np.zeros(len(gaps.track), int)
        ask_of_gap[windows.gap] = np.arange(len(windows.gap))
        for smoother in smoothers:
            # A coarse window misses the motion between its frames, which shows at the gap's edges.
            ask = ask_of_gap[smoother.batch.number, None]
            frame = _frame_at(windows, ask, tracks.time[smoother.batch.support])
            missed = smoother.observed - _cubic(paths.position, paths.present, ask, frame)
            missed[np.abs(frame - (self.frames - 1) / 2) > self.frames / 2] = 0
            answer.position[smoother.batch.gap_rows] += smoother.fill(np.nan_to_num(missed))
            if self.samples:
                answer.departures[smoother.batch.gap_rows] -= _at_edges(
                    tracks, smoother.batch, windows, paths, ask
                )
        return answer

    def _predict(self, tracks: Tracks, gaps: Gaps, windows: Windows, filled: Positions) -> _Paths:
        shape, size = (len(windows.gap), self.frames), tracks.coordinates
        paths = _Paths(
            np.zeros((*shape, size)),
            np.zeros((*shape, 1)),
            np.zeros((*shape, self.samples, size), np.float32),
            np.zeros((shape[0], self.samples), np.float32),
            np.zeros(shape, bool),
        )
        self.bar.total += len(windows.begin) * (size - 1)
        # A few batches stay in flight, so that the host and the devices work at once.
        running: collections.deque[tuple[_Batch, Any]] = collections.deque()
        for batch in self._batches(tracks, gaps, windows, filled):
            padded = np.arange(self.batch).clip(max=len(batch.window) - 1)
            inputs = jax.tree.map(lambda array, rows=padded: array[rows], batch.inputs)
            running.append((batch, self.sampler(*inputs, samples=self.samples)))
            if len(running) > _BATCHES_IN_FLIGHT:
                self._keep(paths, windows, *running.popleft())
        while running:
            self._keep(paths, windows, *running.popleft())
        return paths

    def _batches(
        self, tracks: Tracks, gaps: Gaps, windows: Windows, filled: Positions
    ) -> Iterator["_Batch"]:
        count, court = len(windows.begin), self.sampler.model.court
        scene = tracks.scene[windows.track.max(1)]
        # Counted within its scene, so that no scene's samples depend on the others.
        number = np.arange(count) - np.searchsorted(scene, scene)
        seeds = (self.seed + number * _SEED_STRIDE).astype(np.uint32)
        strata = (np.arange(self.samples, dtype=np.float32) + 0.5) / max(self.samples, 1)
        quantile = np.random.default_rng(self.seed).permuted(
            np.tile(strata, (len(gaps.track), 1)), axis=1
        )
        for window in np.array_split(
            np.arange(count), range(0, count, max(_WINDOWS_GATHERED, self.batch))[1:]
        ):
            asks = slice(*np.searchsorted(windows.window, (window[0], window[-1] + 1)))
            asking = windows.window[asks] - window[0], windows.slot[asks]
            chosen = np.zeros((len(window), self.slots, self.samples), np.float32)
            chosen[asking] = quantile[windows.gap[asks]]
            position, observed, present = _resample(
                tracks, windows, window, filled, asking, self.frames, court is not None
            )
            track = windows.track[window]
            fps = (
                np.full(len(window), court.fps)
                if court
                else tracks.in_seconds / windows.step[window]
            )
            for plane, xy in enumerate(planes(position, np.zeros(2))):
                there = present & ~(tracks.flat[track] & (plane > 0))[:, None]
                seen = observed & there
                xy, origin, scale = _centred(xy, seen, court.origin if court else None)
                whole = Scene(
                    xy, seen, there, tracks.team[track].astype(np.int32), fps.astype(np.float32)
                )  # type: ignore[arg-type]
                inputs = whole, seeds[window] + np.uint32(plane), None if self.weighted else chosen
                for part in np.array_split(
                    np.arange(len(window)), range(0, len(window), self.batch)[1:]
                ):
                    some = jax.tree.map(lambda array, rows=part: array[rows], inputs)
                    yield _Batch(window[part], plane, origin[part], scale[part], some)

    def _keep(self, paths: _Paths, windows: Windows, batch: "_Batch", prediction: Any) -> None:
        xy, radius, samples, weight = jax.device_get(prediction)
        asks = slice(*np.searchsorted(windows.window, (batch.window[0], batch.window[-1] + 1)))
        index, slot = windows.window[asks] - batch.window[0], windows.slot[asks]
        axes, size = (slice(2, 3), 1) if batch.plane else (slice(2), 2)
        scale, xy = batch.scale[index, None, None], xy[index, :, slot]
        there = batch.inputs[0].present[index, :, slot]
        paths.position[asks, :, axes] = (batch.origin[index, None] + scale * xy)[..., :size]
        radius = scale * (radius[index, :, slot] * there)[..., None]
        paths.radius[asks] = np.hypot(paths.radius[asks], radius)
        departures = samples[index, :, :, slot].swapaxes(1, 2) - xy[:, :, None]
        paths.departures[asks, ..., axes] = (
            scale[..., None].astype(np.float32) * departures[..., :size]
        )
        if not batch.plane:
            paths.weight[asks], paths.present[asks] = weight[index, :, slot], there
        self.bar.update(len(batch.window))

    def _read(self, tracks: Tracks, gaps: Gaps, windows: Windows, paths: _Paths) -> Answer:
        rows, size = gaps.length.sum(), tracks.coordinates
        answer = Answer(
            np.zeros((rows, size)),
            np.zeros(rows),
            np.zeros((rows, self.samples, size), np.float32),
            np.full((len(tracks.length), self.samples), 1 / max(self.samples, 1), np.float32),
        )
        gap, track = windows.gap, gaps.track[windows.gap]
        answer.weight[track] = paths.weight
        half = windows.step[windows.window, None] / 2
        extent = windows.times(windows.window, self.frames)[:, [0, -1]] + half * [-1, 1]
        low, high = tracks.row_at(track[:, None], extent).T
        first = np.maximum(np.ceil(low), gaps.first[gap]).astype(int)
        length = np.minimum(np.floor(high) + 1, (gaps.first + gaps.length)[gap]).astype(int) - first
        length = length.clip(0) * ~np.isnan(paths.position[:, 0, 0]) * paths.present.any(1)
        shift = (np.cumsum(gaps.length) - gaps.length - gaps.first)[gap]
        shares = (np.bincount(gap) > 1)[gap]
        flat_departures = paths.departures.reshape(*paths.present.shape, -1)

        total = np.zeros(rows)
        parts = np.cumsum(length) * (2 + self.samples) * size // _VALUES_READ
        for asks in np.split(np.arange(len(gap)), np.flatnonzero(np.diff(parts)) + 1):
            ask, row = np.repeat(asks, length[asks]), ranges(first[asks], length[asks])
            frame, at = _frame_at(windows, ask, tracks.time[row]), row + shift[ask]
            position, radius, departures = (
                _cubic(values, paths.present, ask, frame)
                for values in (paths.position, paths.radius, flat_departures)
            )
            radius = np.abs(radius[:, 0])
            # Where windows overlap, the surer counts for more, and none does at its own ends.
            taper = np.sin(np.pi * (frame + 0.51) / (self.frames + 0.02)) ** 2
            weight = np.where(shares[ask], taper / np.maximum(radius, 1e-9) ** 2, 1)
            departures = departures.reshape(len(at), self.samples, size)
            if shares[asks].any():
                for sums, values in zip(
                    (total, *answer), (1, position, radius, departures), strict=False
                ):
                    np.add.at(sums, at, (np.transpose(values) * weight).T)
            else:
                total[at], answer.position[at], answer.radius[at] = 1, position, radius
                answer.departures[at] = departures
        mixed = np.flatnonzero(total != 1)
        for sums in answer[:3]:
            sums[mixed] = (sums[mixed].T / np.where(total[mixed] > 0, total[mixed], np.nan)).T
        return answer


class _Batch(NamedTuple):
    window: np.ndarray
    plane: int
    origin: Float[np.ndarray, "windows 2"]
    scale: Float[np.ndarray, " windows"]
    inputs: tuple[Scene, np.ndarray, np.ndarray | None]  # With the seeds and the quantiles.


def _resample(
    tracks: Tracks,
    windows: Windows,
    window: np.ndarray,
    filled: Positions,
    asking: tuple[np.ndarray, np.ndarray],
    frames: int,
    bystanders: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions, and which are observed and present, `[windows, time, slots, ...]`.

    `bystanders` keeps the agents that are neither seen nor asked about.
    """
    track, time = windows.track[window, :, None], windows.times(window, frames)[:, None]
    step = windows.step[window, None, None]
    observed, present = tracks.seen_at(track, time, step)
    # A row between two frames is read off both, so an open end needs one frame more.
    between = (step > 1.01 * tracks.step[track]) | ~tracks.regular[track]
    present[..., 1:] |= present[..., :-1] & ~observed[..., :-1] & between
    present[..., :-1] |= present[..., 1:] & ~observed[..., 1:] & between
    counts = observed.any(2) | bystanders
    counts[asking] = True
    present &= counts[..., None] & (track >= 0)
    found = tracks.values_at(filled, track, time), observed & present, present
    position, observed, present = (each.swapaxes(1, 2) for each in found)
    return position, observed, present


def _centred(
    xy: np.ndarray, observed: np.ndarray, origin: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions in float32, with their origin and scale: map coordinates are in the millions."""
    count, shows = len(xy), observed.any((1, 2))
    frame, slot = np.divmod(observed.reshape(count, -1).argmax(1), observed.shape[2])
    centre = xy[np.arange(count), frame, slot] if origin is None else np.tile(origin, (count, 1))
    xy = np.where(observed[..., None], xy - centre[:, None, None], 0)
    scale = np.abs(xy).max((1, 2, 3)) if origin is None else np.ones(count)
    xy /= np.where(scale > 0, scale, 1)[:, None, None, None]
    return xy.astype(np.float32), np.where(shows[:, None], centre, np.nan), scale


def _at_edges(
    tracks: Tracks, batch: Batch, windows: Windows, paths: _Paths, ask: np.ndarray
) -> Float[np.ndarray, "batch length samples coordinates"]:
    """What samples depart by at edges that lie between frames, fading over the next frames."""
    gaps, shape = batch.gaps, paths.departures.shape[2:]
    edge = _frame_at(windows, ask, np.c_[gaps.begin, gaps.end])
    departures = paths.departures.reshape(*paths.present.shape, -1)
    closed = tracks.time[batch.support[:, EDGES]] == np.c_[gaps.begin, gaps.end]
    at_edge = _cubic(departures, paths.present, ask, edge) * closed[..., None]
    away = np.abs(_frame_at(windows, ask, tracks.time[batch.rows])[..., None] - edge[:, None])
    fade = (
        np.maximum(1 - away / np.minimum(np.diff(edge), _FADING_FRAMES)[:, None].clip(1e-9), 0) ** 2
    )
    return (fade.astype(np.float32) @ at_edge).reshape(*batch.rows.shape, *shape)


def _frame_at(windows: Windows, ask: np.ndarray, time: np.ndarray) -> np.ndarray:
    window = windows.window[ask]
    return (time - windows.begin[window]) / windows.step[window]


def _cubic(
    values: Float[np.ndarray, "asks time columns"],
    present: Bool[np.ndarray, "asks time"],
    ask: np.ndarray,
    frame: np.ndarray,
) -> Float[np.ndarray, "... columns"]:
    """A Catmull-Rom spline through the frames at which each ask's agent is present."""
    frames = present.shape[1]
    asks, which = np.unique(ask, return_inverse=True)
    first, last = (
        each[asks].argmax(1)[which].reshape(ask.shape) for each in (present, present[:, ::-1])
    )
    last = frames - 1 - last
    frame = frame.clip(first, last)
    index = np.floor(frame + 1e-6).astype(int)
    flat, u = (
        values.reshape(len(values) * frames, values.shape[2]),
        (frame - index)[..., None].astype(values.dtype),
    )
    b = flat.take(ask * frames + index, axis=0)
    if not values.shape[2] or (np.abs(u) < 1e-6).all():
        return b
    a, c, d = (
        flat.take(ask * frames + (index + shift).clip(first, last), axis=0) - b
        for shift in (-1, 1, 2)
    )
    # At an end, the spline goes on as it came.
    a, d = (
        np.where((index > first)[..., None], a, -c),
        np.where((index + 1 < last)[..., None], d, 2 * c),
    )
    return b + u / 2 * (c - a + u * (2 * a + 4 * c - d + u * (d - a - 3 * c)))
