"""Runs a recording's windows through the model, a batch at a time."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from unimtd_jax import threads
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.inference.readout import Answer, Readout
from unimtd_jax.inference.resampling import Plane, Resampler
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.inference.steering import Steering
from unimtd_jax.inference.windows import cut_windows
from unimtd_jax.scene import Guidance, Scene
from unimtd_jax.tracks import Positions, Tracks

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

    def compile(self, guided: bool) -> None:
        """Ahead of `answer`, so that another thread can do it while the guides work."""
        shape = (self.batch, self.frames, self.slots)
        flags, guidance = np.zeros(shape, bool), Guidance.none(*shape) if guided else None
        xy, team = np.zeros((*shape, 2), np.float32), np.zeros(shape[::2], np.int32)
        scene = Scene(xy, flags, flags, team, xy[:, 0, 0, 0], guidance)  # type: ignore[arg-type]
        quantile = None if self.weighted else np.zeros((*team.shape, self.samples), np.float32)
        self.sampler.compile(scene, np.zeros(self.batch, np.uint32), quantile, self.samples)

    def answer(
        self,
        tracks: Tracks,
        gaps: Gaps,
        filled: Positions,
        smoothers: list[Smoother],
        steering: Steering | None = None,
    ) -> Answer:
        """Windows are resampled from `filled`. `smoothers` join the answers to the gaps' edges."""
        court, centred = self.sampler.model.court, self.sampler.model.config.centred
        windows = cut_windows(
            tracks, gaps, filled, self.frames, self.slots, court is not None, self.identity
        )
        resampler = Resampler(tracks, gaps, windows, self.frames, filled, steering, court, centred)
        readout = Readout.empty(windows, self.frames, self.samples, tracks.coordinates)
        self.bar.total += len(windows.begin) * (tracks.coordinates - 1)
        # A few batches stay in flight, so that the host and the devices work at once.
        batches = self._batches(resampler)
        for batch, prediction in threads.in_order(self._predict, batches, self.sampler.streams):
            self._keep(readout, batch, prediction)
        return readout.answer(tracks, gaps, filled, smoothers)

    def _predict(self, batch: "_Batch") -> tuple["_Batch", Any]:
        prediction = self.sampler(batch.plane.scene, batch.seeds, batch.quantile, self.samples)
        # XLA runs one thread's calls in turn, so each core needs a thread that stays with its own.
        return batch, jax.block_until_ready(prediction) if self.sampler.streams > 1 else prediction

    def _batches(self, resampler: Resampler) -> Iterator["_Batch"]:
        tracks, gaps, windows = resampler.tracks, resampler.gaps, resampler.windows
        count = len(windows.begin)
        scene = tracks.scene[windows.track.max(1)]
        # Counted within its scene, so that no scene's samples depend on the others.
        number = np.arange(count) - np.searchsorted(scene, scene)
        seeds = (self.seed + number * _SEED_STRIDE).astype(np.uint32)
        strata = (np.arange(self.samples, dtype=np.float32) + 0.5) / max(self.samples, 1)
        quantile = np.random.default_rng(self.seed).permuted(
            np.tile(strata, (len(gaps.track), 1)), axis=1
        )
        for window in _parts(count, max(_WINDOWS_GATHERED, self.batch)):
            asks = windows.asks(window)
            chosen = np.zeros((len(window), self.slots, self.samples), np.float32)
            chosen[windows.window[asks] - window[0], windows.slot[asks]] = quantile[
                windows.gap[asks]
            ]
            for number, plane in enumerate(resampler.planes(window)):
                inputs = plane, seeds[window] + np.uint32(number), None if self.weighted else chosen
                for part in _parts(len(window), self.batch):
                    rows = np.minimum(part[0] + np.arange(self.batch), part[-1])
                    padded = jax.tree.map(lambda array, rows=rows: array[rows], inputs)
                    yield _Batch(window[part], number > 0, *padded)

    def _keep(self, readout: Readout, batch: "_Batch", prediction: Any) -> None:
        windows = readout.windows
        xy, radius, samples, weight = jax.device_get(prediction)
        asks, plane = windows.asks(batch.window), batch.plane
        index, slot = windows.window[asks] - batch.window[0], windows.slot[asks]
        axes, size = (slice(2, 3), 1) if batch.is_height else (slice(2), 2)
        scale, xy = plane.scale[index, None, None], xy[index, :, slot]
        there = plane.scene.present[index, :, slot]
        correction = plane.origin[index, None] - plane.filled[index, :, slot] + scale * xy
        readout.correction[asks, :, axes] = correction[..., :size]
        radius = scale[:, 0] * radius[index, :, slot] * there
        readout.radius[asks] = np.hypot(readout.radius[asks], radius)
        departures = samples[index, :, :, slot].swapaxes(1, 2) - xy[:, :, None]
        readout.departures[asks, ..., axes] = (
            scale[..., None].astype(np.float32) * departures[..., :size]
        )
        if not batch.is_height:
            readout.weight[asks], readout.present[asks] = weight[index, :, slot], there
        self.bar.update(len(batch.window))


class _Batch(NamedTuple):
    """Its arrays repeat the last window, to fill the batch."""

    window: np.ndarray
    is_height: bool
    plane: Plane
    seeds: np.ndarray
    quantile: np.ndarray | None


def _parts(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))
