"""Whole recordings through the filter, with the answers that a stream would have had.

The cycle takes many tracks side by side, and the coasting model many gaps. Each look-up is of the
latest row at or before a time, which keeps the answers causal. It all runs on the CPU, as
the steps of a track must follow one another, and each is too small for an accelerator.
"""

import functools
import heapq
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from unimtd_jax import threads
from unimtd_jax.compilation import TracedOnce
from unimtd_jax.filter import cycle
from unimtd_jax.filter.coasting import LAGS
from unimtd_jax.inference import coasting
from unimtd_jax.inference.coasting import Anchors, Coaster
from unimtd_jax.inference.posterior import COLUMNS, Posterior
from unimtd_jax.mesh import on_cpu
from unimtd_jax.tracks import Tracks, count_within, ranges

# One shape for every file: another would round otherwise, and so let later rows move an answer.
_LANES, _FRAMES_PER_CALL = 12, 128
_CALLS_PER_TURN = 32
_PLAN_SIZES, _FOLLOW_SIZES = (256,), (2048,)
# These bound the memory in use at once.
_GAPS_AT_ONCE, _CANDIDATES_AT_ONCE, _ROWS_AT_ONCE = 4096, 2**21, 4096


def replay(
    module: cycle.Cycle, variables: Any, tracks: Tracks, plane: Float[np.ndarray, "rows 2"]
) -> Posterior:
    """The estimate at each row of `tracks`, from the positions `plane`."""
    posterior = cycle_posterior(module, variables, tracks, plane)
    coaster = Coaster(_PLAN_SIZES, _FOLLOW_SIZES)
    log = SightingLog(tracks, posterior)

    def coast(anchors: Anchors, companions: np.ndarray, plans: np.ndarray, part: tuple) -> None:
        rows, gap = part
        anchor = anchors.take(gap)
        news = log.news(anchor, companions[gap], rows)
        posterior.mean[rows], posterior.covariance[rows] = coaster.follow(anchor, plans[gap], news)

    for batch in log.batches():
        anchors, described, companions = log.describe(batch)
        cuts = range(_ROWS_AT_ONCE, log.length[batch].sum(), _ROWS_AT_ONCE)
        threads.each(
            functools.partial(coast, anchors, companions, coaster.plan(described)),
            zip(*(np.split(each, cuts) for each in log.rows(batch)), strict=True),
        )
    return posterior


def cycle_posterior(
    module: cycle.Cycle, variables: Any, tracks: Tracks, plane: Float[np.ndarray, "rows 2"]
) -> Posterior:
    """The cycle's part. Of each run of blank rows it is asked only about its horizon."""
    given = ~(np.isnan(plane[:, 0]) & np.isnan(plane[:, 1]))
    asked = given | np.append(True, given[:-1])
    asked[tracks.start] = True
    rows = np.flatnonzero(asked)
    before = tracks.nearest(given)[0][rows - 1]
    interval = np.where(given[rows], tracks.time[rows] - tracks.time[before], np.inf)
    length = np.add.reduceat(asked, tracks.start, dtype=int)
    posterior = Posterior.unpack(
        _run_in_lanes(module, variables, plane[rows], interval, length, tracks.in_seconds)
    )
    del rows, before, interval  # A match has millions of rows, and the next step copies them.
    posterior = posterior.take(np.cumsum(asked) - 1)

    # Up to the horizon the mean moves in a line, and the covariance grows with the square.
    last = tracks.nearest(posterior.used)[0]
    blank = np.flatnonzero(~given & (posterior.step > 0))
    share = (tracks.time[blank] - tracks.time[last[blank]]) / (
        cycle.HORIZON * posterior.step[blank]
    )
    blank, share = blank[share < 1], share[share < 1]
    for field, part in ((posterior.mean, share), (posterior.covariance, share[:, None] ** 2)):
        field[blank] = field[last[blank]] + part * (field[blank] - field[last[blank]])
    return posterior


class SightingLog:
    """A recording's sightings, in the order of its rows, and the gaps that outlast the horizon."""

    def __init__(self, tracks: Tracks, posterior: Posterior) -> None:
        self._tracks, self._posterior = tracks, posterior
        last_sighting = np.cumsum(posterior.used) - 1
        rows = np.flatnonzero(posterior.used)
        blank = np.flatnonzero(~posterior.used & (posterior.observations > 0))
        time = tracks.time[rows]
        far = np.zeros(len(tracks.time), bool)
        far[blank] = tracks.time[blank] > coasting.horizon_time(
            time[last_sighting[blank]], posterior.step[blank]
        )
        self.first, self.length = tracks.runs(far)
        if not len(self.first):
            return
        self._own = last_sighting[self.first]

        # A frame is one time of one scene. Complex numbers sort by one part and then the other.
        sighted, self._track = posterior.take(rows), tracks.track[rows]
        scene = tracks.scene[self._track]
        self._by_frame = np.lexsort((time, scene))
        stamps = (scene + 1j * time)[self._by_frame]
        opens = np.append(True, stamps[1:] != stamps[:-1])
        self._frames, self._frame_start = stamps[opens], np.flatnonzero(np.append(opens, True))
        self._frame = np.empty(len(rows), int)
        self._frame[self._by_frame] = np.cumsum(opens) - 1
        self._key = self._track * len(self._frames) + self._frame
        self._observations, self._sightings = sighted.observations, np.c_[time, sighted.mean]

        moved, interval = (np.diff(each, prepend=0) for each in (sighted.mean, time))
        velocity, centre = coasting.crowd(self._frame, len(self._frames), sighted, moved, interval)
        drift = velocity * np.diff(self._frames.imag, prepend=0)
        for part in np.split(drift, np.flatnonzero(np.diff(self._frames.real)) + 1):
            np.cumsum(part, out=part)
        self._crowd = np.c_[drift, centre]
        horizon = coasting.horizon_time(time[self._own], posterior.step[self.first])
        self._anchor_frame = self._frame_at(self.first, horizon)

    def batches(self) -> Iterator[np.ndarray]:
        """The gaps, by the time at which they begin."""
        if not len(self.first):
            return
        span = self._span(np.arange(len(self.first)))
        order = np.argsort(span)
        first, end = self._frame_start[np.array(divmod(span[order], len(self._frame_start)))]
        candidates = np.cumsum((end - first) * (np.diff(span[order], prepend=-1) > 0))
        batch = np.arange(len(order)) // _GAPS_AT_ONCE + candidates // _CANDIDATES_AT_ONCE
        yield from np.split(order, np.flatnonzero(np.diff(batch)) + 1)

    def describe(self, gaps: np.ndarray) -> tuple[Anchors, np.ndarray, np.ndarray]:
        """As `coasting.describe`, and each gap's companions as tracks."""
        own, frame = self._own[gaps], self._anchor_frame[gaps]
        companions = self._companions(gaps)
        history = self._history(own)
        anchors, described = coasting.describe(
            np.concatenate([self._sightings[history], self._crowd[self._frame[history]]], -1),
            self._sightings[self._history(companions, LAGS)],
            self._crowd[frame],
            self._posterior.take(self.first[gaps]),
            self._tracks.in_seconds,
        )
        return anchors, described, self._track[companions]

    def rows(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these gaps, and the place in `gaps` of each row's own."""
        length = self.length[gaps]
        return ranges(self.first[gaps], length), np.repeat(np.arange(len(gaps)), length)

    def news(self, anchors: Anchors, companions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        time = self._tracks.time[rows]
        frame = self._frame_at(rows, time)
        # Transposed, so that each search starts where the one before it ended.
        latest = np.searchsorted(self._key, companions.T * len(self._frames) + frame, "right").T - 1
        return coasting.news(anchors, time, self._sightings.take(latest, 0), self._crowd[frame])

    def _frame_at(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        scene = self._tracks.scene[self._tracks.track[rows]]
        return np.searchsorted(self._frames, scene + 1j * time, "right") - 1

    def _history(self, sightings: np.ndarray, entries: Any = slice(None)) -> np.ndarray:
        count = self._observations[sightings]
        return (sightings - count + 1)[..., None] + coasting.remembered(count, entries)

    def _span(self, gaps: np.ndarray) -> np.ndarray:
        """As one number: the first frame after each gap's last sighting, and after its horizon."""
        after = self._frame[self._own[gaps]] + 1
        return after * len(self._frame_start) + self._anchor_frame[gaps] + 1

    def _companions(self, gaps: np.ndarray) -> np.ndarray:
        """The latest sightings of the nearest tracks that were seen since each gap's last one."""
        spans, span_of_gap = np.unique(self._span(gaps), return_inverse=True)
        first, end = divmod(spans, len(self._frame_start))
        counts = self._frame_start[end] - self._frame_start[first]
        found = self._by_frame[ranges(self._frame_start[first], counts)]
        span = np.repeat(np.arange(len(spans)), counts)
        next_key = self._key.take(found + 1, mode="clip")
        superseded = next_key < self._track[found] * len(self._frames) + end[span]
        latest = ~superseded | (found == len(self._key) - 1)
        found, span, own = found[latest], span[latest], self._own[gaps]
        position = self._sightings[:, coasting.POSITION]
        near = coasting.nearest(position[found], span, position[own], span_of_gap)
        return np.where(near < len(found), np.append(found, 0)[near], own[:, None])


def _run_in_lanes(
    module: cycle.Cycle,
    variables: Any,
    position: np.ndarray,
    interval: np.ndarray,
    length: np.ndarray,
    in_seconds: bool,
) -> Float[np.ndarray, "rows columns"]:
    groups = min(threads.THREADS, -(-len(length) // _LANES))
    cell, calls = _cells(length, groups)
    shape = (calls[-1], _FRAMES_PER_CALL, _LANES)

    def lay_out(cells: np.ndarray, values: np.ndarray, empty: float) -> np.ndarray:
        grid = np.full((math.prod(shape), *values.shape[1:]), empty, values.dtype)
        grid[cells] = values
        return grid.reshape(*shape, *values.shape[1:])

    positions = lay_out(cell, cycle.split(position), np.nan)
    intervals = lay_out(cell, interval.astype(np.float32), 0)
    fresh = lay_out(cell[np.cumsum(length) - length], np.ones(len(length), bool), False)
    seconds = np.full(shape[1:], in_seconds)
    variables, blank = on_cpu((variables, cycle.blank_state(module.config, _LANES)))
    outputs, scan = np.empty((*shape, COLUMNS), np.float32), _scanner(module)
    states = [tuple(blank)] * groups

    def advance(turn: int, group: int) -> None:
        some = range(calls[group], calls[group + 1])[turn : turn + _CALLS_PER_TURN]
        running = []
        for call in some:
            frames = cycle.Frame(positions[call], intervals[call], seconds, fresh[call])  # type: ignore[arg-type]
            output, *state = scan(variables, states[group], frames)
            states[group] = tuple(state)
            running.append(output)
        outputs[some] = np.reshape(running, (-1, *outputs.shape[1:]))

    turns = range(0, np.diff(calls).max(), _CALLS_PER_TURN)
    for turn in tqdm(turns, desc="filter", unit="block", delay=3, leave=False):
        threads.each(functools.partial(advance, turn), range(groups))
    return outputs.reshape(-1, COLUMNS).take(cell, 0)


@functools.cache
def _scanner(module: cycle.Cycle) -> TracedOnce:
    return TracedOnce(_scan, module, platform="cpu")


def _scan(
    module: cycle.Cycle, variables: Any, state: tuple, frames: cycle.Frame
) -> tuple[Array, ...]:
    """The packed posteriors, and then the fields of the next state."""
    state, (belief, _) = cycle.run(module, variables, cycle.FilterState(*state), frames)
    return jax.vmap(Posterior.pack)(belief), *state


def _cells(length: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Queues tracks end to end in the lanes of `groups`, which run side by side.

    Returns each row's place among all calls; and each group's first call, and the last one's end.
    """
    queues = [(0, lane) for lane in range(groups * _LANES)]
    begin, lane = np.zeros((2, len(length)), int)
    for track in np.argsort(-length, kind="stable").tolist():
        time, shortest = queues[0]
        begin[track], lane[track] = time, shortest
        heapq.heapreplace(queues, (time + int(length[track]), shortest))
    group, lane = np.divmod(lane, _LANES)
    frames = np.zeros(groups, int)
    np.maximum.at(frames, group, begin + length)
    calls = np.append(0, np.cumsum(-(-frames // _FRAMES_PER_CALL)))
    first_cell = (calls[group] * _FRAMES_PER_CALL + begin) * _LANES + lane
    return np.repeat(first_cell, length) + _LANES * count_within(length), calls
