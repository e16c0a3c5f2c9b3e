"""Runs windows through the model, and blends their answers where they overlap."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from unimtd_jax.data.tracks import Tracks
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.inference.windows import Windows, cut_windows
from unimtd_jax.model.unimtd import Prediction
from unimtd_jax.scene import Scene

_BATCHES_IN_FLIGHT = 3


class Estimate(NamedTuple):
    xy: Float[np.ndarray, "points 2"]  # As given where observed; NaN where not filled.
    radius: Float[np.ndarray, " points"]  # 0 where not filled.
    departures: Float[np.ndarray, "points samples 2"]
    weight: Float[np.ndarray, "tracks samples"]

    @classmethod
    def empty(cls, tracks: Tracks, samples: int) -> "Estimate":
        return cls(
            tracks.xy.copy(),
            np.zeros(len(tracks.xy)),
            np.zeros((len(tracks.xy), samples, 2), np.float32),
            np.full((len(tracks.length), samples), 1 / max(samples, 1), np.float32),
        )


@dataclasses.dataclass(frozen=True)
class Job:
    """What stays the same through one call, so that it compiles one program."""

    sampler: Sampler
    batch: int
    seats: int
    samples: int
    seed: int
    slot: np.ndarray | None  # Each track's seat, for a model that knows identities.
    bar: Any

    @property
    def frames(self) -> int:
        return self.sampler.model.config.window


def stitch(
    job: Job, tracks: Tracks, wanted: Bool[np.ndarray, " points"], quantile: np.ndarray | None
) -> Estimate:
    """`quantile`, `[tracks, samples]`, makes the samples of overlapping windows agree."""
    estimate = Estimate.empty(tracks, job.samples)
    windows = cut_windows(
        tracks, wanted, job.frames, job.seats, job.slot, job.sampler.model.court is not None
    )
    job.bar.total += len(windows.track)
    taper = np.sin(np.pi * (np.arange(job.frames) + 0.5) / job.frames)[:, None] ** 2
    total = np.zeros(len(wanted))
    estimate.xy[wanted] = 0
    for batch, prediction in _predictions(job, tracks, windows, quantile):
        for index, (seating, point, present, origin, scale) in enumerate(zip(*batch, strict=True)):
            time, seat = np.nonzero(present & wanted[point])
            at = point[time, seat]
            xy, radius = (
                prediction.xy[index, time, seat],
                scale * prediction.radius[index, time, seat],
            )
            # The surer window counts for more: it is the one that sees both ends of the gap.
            say = taper[time, 0] / np.maximum(radius, 1e-100) ** 2
            total[at] += say
            share = say / total[at]
            estimate.xy[at] += share[:, None] * (origin + scale * xy - estimate.xy[at])
            estimate.radius[at] += share * (radius - estimate.radius[at])
            if job.samples:
                departures = np.float32(scale) * (
                    prediction.samples[index, :, time, seat] - xy[:, None]
                )
                so_far = estimate.departures[at]
                estimate.departures[at] = so_far + share.astype(np.float32)[:, None, None] * (
                    departures - so_far
                )
                estimate.weight[seating[seating >= 0]] = prediction.weight[index].T[seating >= 0]
        job.bar.update(len(batch.track))
    estimate.xy[wanted & (total == 0)] = np.nan
    return estimate


class _Batch(NamedTuple):
    track: np.ndarray  # [windows, seats]
    point: np.ndarray  # [windows, time, seats]
    present: np.ndarray
    origin: np.ndarray  # [windows, 2]
    scale: np.ndarray  # [windows]


def _predictions(
    job: Job, tracks: Tracks, windows: Windows, quantile: np.ndarray | None
) -> Iterator[tuple[_Batch, Prediction]]:
    """Keeps a few batches in flight, so that the host and the devices work at once."""
    running: collections.deque[tuple[_Batch, Prediction]] = collections.deque()
    for first in range(0, len(windows.track), job.batch):
        some = Windows(*(field[first : first + job.batch] for field in windows))
        batch, scene = _gather(job, tracks, some)
        inputs = scene, None if quantile is None else quantile[some.track]
        padding = np.arange(job.batch).clip(max=len(some.track) - 1)
        scene, chosen = jax.tree.map(lambda array, rows=padding: array[rows], inputs)
        running.append((batch, job.sampler(scene, job.seed, job.samples, chosen)))
        last = first + job.batch >= len(windows.track)
        while len(running) > (0 if last else _BATCHES_IN_FLIGHT):
            batch, prediction = running.popleft()
            yield batch, jax.device_get(prediction)


def _gather(job: Job, tracks: Tracks, windows: Windows) -> tuple[_Batch, Scene]:
    """The origin is subtracted in float64: map coordinates are in the millions."""
    point, present = windows.points(tracks, job.frames)
    observed, court, count = present & tracks.observed[point], job.sampler.model.court, len(point)
    origin = (
        np.tile(court.origin, (count, 1))
        if court
        else tracks.xy[
            point.reshape(count, -1)[np.arange(count), observed.reshape(count, -1).argmax(1)]
        ]
    )
    xy = np.where(observed[..., None], tracks.xy.take(point, axis=0) - origin[:, None, None], 0)
    scale = np.ones(count) if court else np.abs(xy).reshape(count, -1).max(1)
    scene = Scene(
        xy=(xy / np.where(scale > 0, scale, 1)[:, None, None, None]).astype(np.float32),  # type: ignore[arg-type]
        observed=observed,
        present=present,  # type: ignore[arg-type]
        team=tracks.team[windows.track].astype(np.int32),
        fps=np.full(count, court.fps if court else tracks.fps, np.float32),  # type: ignore[arg-type]
    )
    return _Batch(windows.track, point, present, origin, scale), scene
