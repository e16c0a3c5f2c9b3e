"""Resamples windows from the tracks, and runs them through the model."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.inference.readout import Answer, Readout
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.inference.windows import Windows, cut_windows
from unimtd_jax.scene import Scene, planes
from unimtd_jax.tracks import Positions, Tracks

_BATCHES_IN_FLIGHT = 3
_WINDOWS_GATHERED = 256
# An odd number near 2^32 over the golden ratio, which spreads the windows' seeds apart.
_SEED_STRIDE = 2654435761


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
        readout = Readout.empty(windows, self.frames, self.samples, tracks.coordinates)
        self.bar.total += len(windows.begin) * (tracks.coordinates - 1)
        # A few batches stay in flight, so that the host and the devices work at once.
        running: collections.deque[tuple[_Batch, Any]] = collections.deque()
        for batch in self._batches(tracks, gaps, windows, filled):
            padded = np.arange(self.batch).clip(max=len(batch.window) - 1)
            scene, seeds, quantile = jax.tree.map(
                lambda array, rows=padded: array[rows], batch.inputs
            )
            running.append((batch, self.sampler(scene, seeds, quantile, self.samples)))
            if len(running) > _BATCHES_IN_FLIGHT:
                self._keep(readout, *running.popleft())
        while running:
            self._keep(readout, *running.popleft())
        return readout.answer(tracks, gaps, smoothers)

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
        for window in _parts(count, max(_WINDOWS_GATHERED, self.batch)):
            asks = slice(*np.searchsorted(windows.window, (window[0], window[-1] + 1)))
            asking = windows.window[asks] - window[0], windows.slot[asks]
            chosen = np.zeros((len(window), self.slots, self.samples), np.float32)
            chosen[asking] = quantile[windows.gap[asks]]
            position, observed, present = _resample(
                tracks, windows, window, filled, asking, self.frames, court is not None
            )
            track = windows.track[window]
            fps = (tracks.in_seconds / windows.step[window]).astype(np.float32)
            if court:
                fps[:] = court.fps
            for plane, xy in enumerate(planes(position, np.zeros(2))):
                there = present & ~(tracks.flat[track] & (plane > 0))[:, None]
                seen = observed & there
                xy, origin, scale = _centred(xy, seen, court.origin if court else None)
                team = tracks.team[track].astype(np.int32)
                whole = Scene(xy, seen, there, team, fps)  # type: ignore[arg-type]
                inputs = whole, seeds[window] + np.uint32(plane), None if self.weighted else chosen
                for part in _parts(len(window), self.batch):
                    some = jax.tree.map(lambda array, rows=part: array[rows], inputs)
                    yield _Batch(window[part], plane, origin[part], scale[part], some)

    def _keep(self, readout: Readout, batch: "_Batch", prediction: Any) -> None:
        windows = readout.windows
        xy, radius, samples, weight = jax.device_get(prediction)
        asks = slice(*np.searchsorted(windows.window, (batch.window[0], batch.window[-1] + 1)))
        index, slot = windows.window[asks] - batch.window[0], windows.slot[asks]
        axes, size = (slice(2, 3), 1) if batch.plane else (slice(2), 2)
        scale, xy = batch.scale[index, None, None], xy[index, :, slot]
        there = batch.inputs[0].present[index, :, slot]
        readout.position[asks, :, axes] = (batch.origin[index, None] + scale * xy)[..., :size]
        radius = scale[:, 0] * radius[index, :, slot] * there
        readout.radius[asks] = np.hypot(readout.radius[asks], radius)
        departures = samples[index, :, :, slot].swapaxes(1, 2) - xy[:, :, None]
        readout.departures[asks, ..., axes] = (
            scale[..., None].astype(np.float32) * departures[..., :size]
        )
        if not batch.plane:
            readout.weight[asks], readout.present[asks] = weight[index, :, slot], there
        self.bar.update(len(batch.window))


class _Batch(NamedTuple):
    window: np.ndarray
    plane: int
    origin: Float[np.ndarray, "windows 2"]
    scale: Float[np.ndarray, " windows"]
    inputs: tuple[Scene, np.ndarray, np.ndarray | None]  # With the seeds and the quantiles.


def _parts(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))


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
    track, time = windows.track[window, :, None], windows.times(window, np.arange(frames))[:, None]
    step = windows.step[window, None, None]
    observed, present = tracks.seen_at(track, time, step)
    # A row between two frames is read off both, so an open end needs one frame more.
    between = (step > 1.01 * tracks.step[track]) | ~tracks.regular[track]
    present[..., 1:] |= present[..., :-1] & ~observed[..., :-1] & between
    present[..., :-1] |= present[..., 1:] & ~observed[..., 1:] & between
    counts = np.asarray(observed.any(2) | bystanders)
    counts[asking] = True
    present &= counts[..., None] & (track >= 0)
    found = tracks.values_at(filled, track, time), observed & present, present
    position, observed, present = (each.swapaxes(1, 2) for each in found)
    return position, observed, present


def _centred(
    xy: np.ndarray, observed: np.ndarray, origin: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions in float32, with their origin and scale: map coordinates are in the millions."""
    count, shows = len(xy), np.asarray(observed.any((1, 2)))
    frame, slot = np.divmod(observed.reshape(count, -1).argmax(1), observed.shape[2])
    centre = xy[np.arange(count), frame, slot] if origin is None else np.tile(origin, (count, 1))
    xy = np.where(observed[..., None], xy - centre[:, None, None], 0)
    scale = np.abs(xy).max((1, 2, 3)) if origin is None else np.ones(count)
    xy /= np.where(scale > 0, scale, 1)[:, None, None, None]
    return xy.astype(np.float32), np.where(shows[:, None], centre, np.nan), scale
