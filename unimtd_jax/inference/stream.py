"""The filter on a live stream, for ids that come and go."""

import functools
import itertools
import math
import numbers
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax.errors import InputError
from unimtd_jax.filter.cycle import Cycle
from unimtd_jax.inference.live import LivePlane, Slots
from unimtd_jax.inference.posterior import Posterior, combine, planes
from unimtd_jax.tracks import MAX_COORDINATE

MAX_TRACKS = 100_000
MAX_STEPS = 10_000
_NOWHERE = (math.nan, math.nan)


class Estimate(NamedTuple):
    """One track, in 2 or 3 coordinates. `predict` puts the steps first in each field."""

    mean: Float[np.ndarray, "... coordinates"]
    covariance: Float[np.ndarray, "... coordinates coordinates"]
    gain: Any  # From 0, which ignores the observation, to 1, which takes it as it is.


class Estimates(Mapping[Hashable, Estimate]):
    """By id. `mean`, `covariance` and `gain` hold all of them at once, in the ids' order.

    Once the stream has had a z, they have three coordinates, with NaN for a track that has none.
    """

    def __init__(
        self, ids: list[Hashable], mean: np.ndarray, covariance: np.ndarray, gain: np.ndarray
    ) -> None:
        self._ids, self.mean, self.covariance, self.gain = ids, mean, covariance, gain

    @functools.cached_property
    def _row(self) -> dict[Hashable, int]:
        return {name: row for row, name in enumerate(self._ids)}

    def __getitem__(self, name: Hashable) -> Estimate:
        row = self._row[name]
        mean = self.mean[row]
        size = 2 if math.isnan(mean.flat[-1]) else 3
        return Estimate(mean[..., :size], self.covariance[row, ..., :size, :size], self.gain[row])

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class Tracker:
    """Filters one frame at a time, on the CPU. `Filter.stream` makes one."""

    def __init__(self, module: Cycle, variables: Any, fps: float, patience: int) -> None:
        if patience < 1:
            raise InputError(f"patience must be at least 1 frame, not {patience}.")
        self.patience, self._fps = patience, fps
        self._new_plane = functools.partial(LivePlane, module, variables)
        self._planes = [self._new_plane()]  # The ground; and the height, once there has been a z.
        self._slot: dict[Hashable, int] = {}
        self._free: list[int] = []
        self._live: Slots = np.zeros(0, int)  # The values of `_slot`, in its order.
        self._named_at = np.zeros(0, int)  # For each of those, the frame that last had its id.
        self._frames, self._time = 0, 0.0
        self._interval = 1 / (fps or 1)  # Between frames.

    def __len__(self) -> int:
        return len(self._slot)

    def update(self, observations: Mapping[Any, Any], time: float | None = None) -> Estimates:
        """Takes one frame.

        Args:
            observations: A position of 2 or 3 numbers for each id. None or NaN is a missing
                position or coordinate, and so is a known id that is left out.
            time: The frame's time in seconds. By default it is one frame after the last.

        Returns:
            An estimate for each of the ids that has ever had a position.
        """
        ids, given = list(observations), positions(observations)
        rows = self._rows(ids)
        now = self._checked_time(time, given, rows)
        if given.shape[1] > len(self._planes) + 1:
            self._planes.append(self._new_plane())
            self._planes[-1].admit(self._live)
        if (rows < 0).any():
            new = np.flatnonzero((rows < 0) & ~np.isnan(given).all(1))
            rows[new] = self._admit([ids[index] for index in new])
            ids, given, rows = (
                list(itertools.compress(ids, rows >= 0)),
                given[rows >= 0],
                rows[rows >= 0],
            )
        if time is not None and not self._fps and now > self._time and self._frames:
            self._interval = now - self._time
        self._time, self._frames = now, self._frames + 1
        self._named_at[rows] = self._frames
        frame = np.full((len(self), len(self._planes) + 1), np.nan)
        frame[rows, : given.shape[1]] = given
        posteriors = []
        for plane, position in zip(self._planes, planes(frame), strict=True):
            plane.in_seconds = time is not None or self._fps > 0
            posterior = plane.update(self._live, position, now) if len(self) else Posterior.empty()
            posteriors.append(posterior)
        estimates = _estimates(ids, rows, posteriors[0], *combine(*posteriors))
        self._forget()
        return estimates

    def predict(self, steps: int = 1) -> Estimates:
        """Looks ahead. The tracker itself does not move on.

        Args:
            steps: How many frames. Without `fps`, each is as long as the last one was.

        Returns:
            An estimate for every live track, with the steps as its first axis.
        """
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"steps must lie between 1 and {MAX_STEPS:,}, not {steps}.")
        times = np.cumsum([self._time] + [self._interval] * steps)[1:]
        ahead = [
            plane.predict(self._live, times) if len(self) else [Posterior.empty()] * steps
            for plane in self._planes
        ]
        fields = (np.stack(each, 1) for each in zip(*map(combine, *ahead), strict=True))
        return _estimates(list(self._slot), np.arange(len(self)), ahead[0][0], *fields)

    def skip(self, frames: int) -> None:
        """Lets `frames` frames pass with nothing in them."""
        self._frames += min(frames, self.patience)
        self._time += min(frames, self.patience) * self._interval
        self._forget()

    def _rows(self, ids: list[Hashable]) -> np.ndarray:
        """The place of each id among the live tracks, or -1."""
        if ids == list(self._slot):
            return np.arange(len(ids))
        row = np.full(len(self) + len(self._free) + 1, -1)
        row[self._live] = np.arange(len(self))
        return row[np.fromiter(map(self._slot.get, ids, itertools.repeat(-1)), int, len(ids))]

    def _checked_time(self, time: Any, given: np.ndarray, rows: np.ndarray) -> float:
        if len(self) and not self._fps and (time is not None) != self._planes[0].in_seconds:
            raise InputError("Without fps, every frame needs a time, or none may have one.")
        if time is None:
            return self._time + self._interval
        if not (isinstance(time, numbers.Real) and abs(time) <= MAX_COORDINATE):  # type: ignore[operator]
            raise InputError(f"The time must be a number of seconds, not {str(time)[:20]!r}.")
        now = float(time)
        if len(self) and now <= self._time:
            # Two sensors may report different tracks for the same moment.
            slots = self._live[rows[(rows >= 0) & ~np.isnan(given).all(1)]]
            if now < self._time or any(each.was_given(slots, now) for each in self._planes):
                raise InputError(f"time {time} does not come after time {self._time}.")
        return now

    def _admit(self, ids: list[Hashable]) -> np.ndarray:
        count = len(self)
        if count + len(ids) > MAX_TRACKS:
            raise InputError(f"More than {MAX_TRACKS:,} tracks would be live. Lower the patience.")
        for name in ids:
            self._slot[name] = self._free.pop() if self._free else len(self._slot)
        slots = np.array([self._slot[name] for name in ids], int)
        self._live = np.append(self._live, slots)
        self._named_at = np.append(self._named_at, np.zeros_like(slots))
        for plane in self._planes:
            plane.admit(slots)
        return count + np.arange(len(ids))

    def _forget(self) -> None:
        gone = self._frames - self._named_at >= self.patience
        if gone.any():
            names = list(itertools.compress(self._slot, gone.tolist()))
            self._free += [self._slot.pop(name) for name in names]
            self._live, self._named_at = self._live[~gone], self._named_at[~gone]


def positions(observations: Mapping[Any, Any]) -> Float[np.ndarray, "ids coordinates"]:
    """With a third coordinate if any of them has one. What is not finite is missing."""
    values = [_NOWHERE if each is None else each for each in observations.values()]
    try:
        sizes = set(map(len, values))
        if not sizes <= {2, 3} or not set(map(type, values)).isdisjoint((str, bytes, dict, set)):
            raise ValueError
        if len(sizes) > 1:
            values = [(*each, math.nan)[:3] for each in values]
        found = np.fromiter(itertools.chain.from_iterable(values), float)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError("Each observation must be two or three numbers, or None.") from error
    found[np.isinf(found)] = np.nan
    if (np.abs(found) > MAX_COORDINATE).any():
        raise InputError(f"A coordinate exceeds the limit of {MAX_COORDINATE:g}.")
    return found.reshape(-1, max(sizes, default=2))


def _estimates(ids: list[Hashable], rows: np.ndarray, ground: Posterior, *fields: Any) -> Estimates:
    """Of those `ids`, at these `rows` of the fields, that have had a whole position."""
    begun = ground.observations[rows] > 0
    if not begun.all():
        ids, rows = list(itertools.compress(ids, begun)), rows[begun]
    return Estimates(ids, *(field.take(rows, 0) for field in fields))
