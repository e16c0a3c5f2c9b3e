"""Each track's usual time step, and whether its times keep to a grid of that step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from unimtd_jax.tracks import count_within, ranges

# Times closer than this many steps differ only by floating-point noise.
NOISE = 1e-3
# Nearly all times of a regular track lie within a fifth of a step of its grid. The grid's phase is
# itself estimated, hence the extra twentieth.
_NEARLY_ALL, _ON_GRID = 0.95, 0.25
# The phase is found for blocks of rows, so that a clock may drift, or restart after a pause.
_BLOCK_ROWS, _PAUSE_STEPS = 50, 200
# Any times fit a grid that is fine enough, so a share of the intervals must be one step.
_SOME, _MOST = 0.1, 0.5
# With fewer intervals, a track fits a grid by chance too often, and goes by the file's rates.
_ENOUGH_INTERVALS = 10
_SPARSEST_STEPS = 20
_FIRST_INTERVALS = 256


class Rates(NamedTuple):
    step: Float[np.ndarray, " tracks"]  # The grid's, or else the median interval.
    regular: Bool[np.ndarray, " tracks"]
    jitter: Float[np.ndarray, " tracks"]  # How far its times stray from the grid, in steps.
    resolution: float = 0.0  # Every interval is a multiple of this; 0 if there is no such time.

    @property
    def leeway(self) -> Float[np.ndarray, " tracks"]:
        """How far apart two spellings of one time may lie."""
        return np.minimum(2 * self.jitter + NOISE, _ON_GRID) * self.step

    def usual_step(self, length: np.ndarray) -> float:
        """That of the median row."""
        order = np.argsort(self.step)
        return float(self.step[order[np.searchsorted(np.cumsum(length[order]), length.sum() / 2)]])


def of_frames(frames: np.ndarray, length: np.ndarray) -> Rates:
    """Whole frame numbers have one step for the whole file."""
    intervals = _intervals(frames, length)
    step = float(np.gcd.reduce(intervals[intervals != 1].astype(np.int64)) or 1)
    step = 1.0 if (intervals == 1).any() else step
    count = len(length)
    return Rates(np.full(count, step), np.ones(count, bool), np.zeros(count), step)


def of_times(
    times: np.ndarray, length: np.ndarray, digits: int | None = None, seconds: float = 1.0
) -> Rates:
    """`times` rise within tracks of these lengths, have `digits` decimals, and last `seconds`."""
    intervals, count = _intervals(times, length), length - 1
    if not len(intervals):
        return of_frames(times, length)
    track = np.repeat(np.arange(len(length)), count)
    resolution = 0.0
    if digits is not None and intervals.max() * 10**digits < 2**53:
        resolution = np.gcd.reduce(np.round(intervals * 10**digits).astype(np.int64)) / 10**digits

    own, counted = _estimate(intervals, count)
    fitting, jitter = _fit(times, length, own)
    singles = np.bincount(track, np.abs(intervals / own[track] - 1) < 0.5, len(length))
    few = count < _ENOUGH_INTERVALS
    fits = (fitting >= _NEARLY_ALL * length) & (singles >= 3)
    regular = fits & np.where(few, (jitter <= NOISE) & (singles == count), singles >= _MOST * count)
    # A grid that is mostly empty is believed only in a file whose other tracks have grids too.
    sparse = fits & ~few & (own > 1.5 * resolution) & (singles >= _SOME * count)
    regular |= sparse & (length[regular | sparse].sum() >= _MOST * length.sum())
    step = simplest(own * seconds, (2 * jitter + NOISE) / counted) / seconds

    settled = np.zeros(len(length), bool)
    for shared in _shared_steps(times, length, intervals, np.where(regular, own, 0), seconds):
        dense = count * shared * _SPARSEST_STEPS >= np.bincount(track, intervals, len(length))
        alike = np.abs(own / shared - 1) * counted <= 2 * jitter + NOISE
        fitting, strays = _fit(times, length, np.full(len(length), shared))
        takes = ~settled & (fitting >= _NEARLY_ALL * length) & np.where(regular, alike, few | dense)
        step[takes], jitter[takes] = shared, strays[takes]
        settled |= takes
    regular |= settled
    if not regular.all():
        median = _quantile(intervals[~regular[track]], count * ~regular, 0.5)
        step = np.where(regular, step, np.where(count > 0, median, np.median(intervals)))
    return Rates(step, regular, jitter * regular, resolution)


def simplest(seconds: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    """The roundest step, such as 1/30 or 0.4, within a relative `tolerance` of each."""
    scale = 10.0 ** -np.floor(np.log10(seconds))
    candidates = (
        1 / np.maximum(np.round(1 / seconds), 1),
        np.maximum(np.round(seconds / 60), 1) * 60,
        np.round(seconds * scale * 10) / (scale * 10),
        1.001 / np.maximum(np.round(1.001 / seconds), 1),  # Video at 29.97 fps.
        1 / np.maximum(np.round(1 / seconds, 2), 1),
        np.round(seconds * scale * 1000) / (scale * 1000),
    )
    near = [np.abs(each / seconds - 1) <= tolerance for each in candidates]
    return np.select(near, candidates, seconds)


def without_rounding(time: np.ndarray, length: np.ndarray, rates: Rates) -> np.ndarray:
    """Times from the scene's start, on their grid where they are off it only by being rounded."""
    ratio = rates.step / (rates.resolution or np.inf)
    is_rounded = (ratio > 2) & (np.abs(ratio - np.round(ratio)) > NOISE)
    tolerance = NOISE * rates.step + is_rounded * rates.resolution
    step = np.repeat(rates.step, length)
    exact = np.round(time / step) * step
    start = np.cumsum(length) - length
    rises = np.append(True, np.diff(exact) > 0)
    rises[start] = True
    error = np.maximum.reduceat(np.where(rises, np.abs(exact - time), np.inf), start)
    return np.where(np.repeat(rates.regular & (error <= tolerance), length), exact, time)


def _intervals(times: np.ndarray, length: np.ndarray) -> np.ndarray:
    return np.delete(np.diff(times), np.cumsum(length)[:-1] - 1)


def _quantile(values: np.ndarray, count: np.ndarray, share: float) -> np.ndarray:
    """Of each group of `count` values; 1 for an empty one."""
    group = np.repeat(np.arange(len(count)), count)
    ordered = np.append(values[np.lexsort((values, group))], 1)
    place = np.where(count > 0, np.cumsum(count) - count + share * (count - 1), len(values))
    return np.interp(place, np.arange(len(ordered)), ordered)


def _estimate(intervals: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group of `count` intervals: the step if it has one, and how many steps tell it."""
    groups = np.arange(len(count))
    few = np.minimum(count, _FIRST_INTERVALS)
    first, owner = intervals[ranges(np.cumsum(count) - count, few)], np.repeat(groups, few)
    short = first <= 1.5 * _quantile(first, few, _SOME)[owner]
    step = _quantile(first[short], np.bincount(owner[short], minlength=len(count)), 0.5)
    group = np.repeat(groups, count)
    for most in (1, 3, 20, _PAUSE_STEPS):  # Each estimate is good enough to count longer gaps by.
        steps = np.round(intervals / step[group])
        trusted = steps <= most
        counted = np.bincount(group, steps * trusted, len(count))
        total = np.bincount(group, intervals * trusted, len(count))
        step = np.divide(total, counted, out=step, where=counted > 0)
    return step, np.maximum(counted, 1)


def _fit(times: np.ndarray, length: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each track: how many times are on a grid of `step`, and how far those stray from it."""
    steps = np.repeat(step, length)
    begins = count_within(length) % _BLOCK_ROWS == 0
    begins[1:] |= np.diff(times) > _PAUSE_STEPS * steps[1:]
    block = np.cumsum(begins) - 1
    phase = (times - times[begins][block]) / steps
    phase -= np.round(phase)
    if np.abs(phase).max() > NOISE:
        angle = 2 * np.pi * phase
        mean = np.arctan2(np.bincount(block, np.sin(angle)), np.bincount(block, np.cos(angle)))
        phase -= mean[block] / (2 * np.pi)
        phase -= np.round(phase)
    near, start = np.abs(phase) <= _ON_GRID, np.cumsum(length) - length
    return np.add.reduceat(near, start, dtype=int), np.maximum.reduceat(np.abs(phase) * near, start)


def _shared_steps(
    times: np.ndarray, length: np.ndarray, intervals: np.ndarray, own: np.ndarray, seconds: float
) -> list[float]:
    """The steps that a good part of the file keeps to. `own` is 0 where a track has none."""
    found = []
    left = own > 0
    while left.any():
        longest = np.argmax(length * left)
        alike = left & (np.abs(own / own[longest] - 1) < 0.02)
        if length[alike].sum() < _SOME * length.sum():
            break
        found.append((np.average(own[alike], weights=length[alike]), alike))
        left &= ~alike
    if not found:
        pooled = _estimate(intervals, np.array([len(intervals)]))[0][0]
        if np.mean(np.abs(intervals / pooled - 1) < 0.5) >= _SOME:
            found.append((pooled, length > 1))
    steps = []
    for step, members in found:
        fitting, jitter = _fit(times, length, np.full(len(length), step))
        if fitting[members].sum() >= _NEARLY_ALL * length[members].sum():
            tolerance = (2 * jitter[members].max() + NOISE) / (length[members].max() - 1)
            steps.append(float(simplest(np.array(step * seconds), tolerance)) / seconds)
    return steps
