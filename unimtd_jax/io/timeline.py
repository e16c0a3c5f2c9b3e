"""The times of each series of rows: those given, and those asked for.

A series is the rows that share a scene and an id: one track in a long table, and all of a scene's
tracks in a wide one. A slot is one series at one time. Times are ticks of the file's own clock.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.rates import NOISE, Rates
from unimtd_jax.tracks import RowFlags, Tracks, check_size, count_within

# A long break is an absence of more steps than this, in which the scene is silent too, or which
# lasts this many times all that is seen of the track.
BREAK_STEPS, _BREAK_OVER_SEEN = 1000, 10
# Loggers do not all stop in one instant, so a silence need only cover this share of an absence.
_SILENT_SHARE = 0.9
# An irregular track lasts to its scene's end if it stops within this many median intervals of it.
_IRREGULAR_PATIENCE = 3


@dataclasses.dataclass(frozen=True)
class Timeline:
    tick: Float[np.ndarray, " slots"]  # Series by series, rising.
    row: Int[np.ndarray, " slots"]  # Its first row; for a new slot, that of the given one before.
    is_new: Bool[np.ndarray, " slots"]
    length: Int[np.ndarray, " series"]
    scene: Int[np.ndarray, " series"]
    slot_of_row: Int[np.ndarray, " rows"]  # -1 for a row of no series.
    breaks: int = 0  # How many long breaks were left without rows.

    @classmethod
    def of_rows(cls, series: np.ndarray, ticks: np.ndarray, scene: np.ndarray) -> "Timeline":
        """`series` (-1 for none), `ticks` and `scene` are per row."""
        narrow = series.astype(np.int16) if series.max() < 2**15 else series  # Sorts by radix.
        order = np.argsort(narrow, kind="stable")[np.count_nonzero(series < 0) :]
        owner, tick = series[order], ticks[order]
        same = owner[1:] == owner[:-1]
        if (same & (tick[1:] < tick[:-1])).any():
            order = order[np.lexsort((tick, owner))]
            tick = ticks[order]
        first = np.append(True, ~same | (tick[1:] > tick[:-1]))
        slot_of_row = np.full(len(series), -1)
        slot_of_row[order] = np.cumsum(first) - 1
        row, length = order[first], np.bincount(owner[first])
        scenes = np.unique(scene[row[np.cumsum(length) - length]], return_inverse=True)[1]
        return cls(tick[first], row, np.zeros(len(row), bool), length, scenes, slot_of_row)

    @functools.cached_property
    def start(self) -> Int[np.ndarray, " series"]:
        return np.cumsum(self.length) - self.length

    @functools.cached_property
    def last(self) -> Int[np.ndarray, " series"]:
        return self.start + self.length - 1

    def series_of(self, slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.start, slots, side="right") - 1

    @functools.cached_property
    def last_given(self) -> Int[np.ndarray, " series"]:
        """Later slots are forecasts."""
        return self.slot_of_row[self.row[self.last]]

    def given_after(self, slots: np.ndarray) -> np.ndarray:
        """The next given slot; for a forecast, the last one."""
        given = np.append(np.flatnonzero(~self.is_new), len(self.tick))
        return np.minimum(
            given[np.searchsorted(given, slots)], self.last_given[self.series_of(slots)]
        )

    def scene_span(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each series, its scene's first and last of these per-slot `ticks`."""
        first = np.searchsorted(self.scene, np.arange(self.scene[-1] + 1))
        return (
            np.minimum.reduceat(ticks[self.start], first)[self.scene],
            np.maximum.reduceat(ticks[self.last], first)[self.scene],
        )

    def elapsed(self, ticks: np.ndarray) -> np.ndarray:
        """Per-slot `ticks`, from their scene's start."""
        return ticks - np.repeat(self.scene_span(ticks)[0], self.length)

    def moments(self) -> Float[np.ndarray, " slots"]:
        """The ticks with all scenes end to end, and well apart: one key to search."""
        begin, end = self.scene_span(self.tick)
        room = np.zeros(self.scene[-1] + 1)
        room[self.scene] = end - begin
        room += np.ceil(room.mean()) + 1
        return self.tick + np.repeat((np.cumsum(room) - room)[self.scene] - begin, self.length)

    def slope(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        """How fast another clock's per-row `values` run per tick: in each series, and in all."""
        known = np.flatnonzero(~self.is_new & np.isfinite(values[self.row]))
        first, end = np.searchsorted(known, self.start), np.searchsorted(known, self.last, "right")
        spans = end - first > 1
        early, late = known[first[spans]], known[end[spans] - 1]
        passed = values[self.row[late]] - values[self.row[early]]
        ticks = self.tick[late] - self.tick[early]
        overall = float(passed.sum() / ticks.sum()) if spans.any() else 0.0
        own = np.full(len(self.length), overall)
        own[spans] = passed / ticks
        return own, overall

    def spread(self, values: np.ndarray) -> Float[np.ndarray, " slots"]:
        """Another clock's per-row `values`, at every slot."""
        found, new = values[self.row], np.flatnonzero(self.is_new)
        before, after = self.slot_of_row[self.row[new]], self.given_after(new)
        slope = self.slope(values)[0][self.series_of(new)]
        between = (after > new) & np.isfinite(found[after])
        width = self.tick[after] - self.tick[before]
        np.divide(found[after] - found[before], width, out=slope, where=between)
        found[new] += slope * (self.tick[new] - self.tick[before])
        return found

    def with_asked(
        self,
        rates: Rates,
        observed: Bool[np.ndarray, " slots"],
        present: Bool[np.ndarray, " slots"],
        options: ReadOptions,
        grid: tuple[float, float] | None,
    ) -> "Timeline":
        """With slots for missing steps and forecasts; or at the `grid`'s spacing and phase."""
        step = np.repeat(rates.step, self.length)
        width = np.diff(self.tick, append=0.0)  # To the next slot, or to the horizon.
        width[self.last] = 0
        lacking = np.round(width / step) - 1
        is_open = present & np.append(present[1:], False) & (width > 0)
        if grid is None:
            is_open &= (lacking > 0) & np.repeat(rates.regular, self.length)
        breaks = np.zeros(0, int)
        if options.max_gap is None:
            breaks = self._breaks(np.flatnonzero(is_open & (lacking > BREAK_STEPS)), step, observed)
            is_open[breaks] = False
        else:
            is_open &= np.maximum(lacking, 1) <= options.max_gap
        ends = self.last[self._lasting(rates) & present[self.last] & bool(options.horizon)]
        is_open[ends], width[ends] = True, (options.horizon or 0) * step[ends]

        before = np.flatnonzero(is_open)
        begin, width, step = self.tick[before], width[before], step[before]
        is_forecast = np.isin(before, ends)
        if grid is None:
            steps = np.round(width / step)
            count, spacing = steps - 1 + is_forecast, width / steps
            first = begin + spacing
        else:
            every, phase = grid
            # A multiple that a given row stands for, if only by rounding, gets no second row.
            is_rounded = 2 * rates.resolution < np.minimum(step, every)
            rounding = (
                is_rounded * (rates.jitter[self.series_of(before)] > NOISE) * rates.resolution
            )
            slack = np.maximum(NOISE * np.minimum(step, every), rounding / 2)
            low = np.floor((begin + slack - phase) / every) + 1
            high = np.floor((begin + width + np.where(is_forecast, slack, -slack) - phase) / every)
            count, first = np.maximum(high - low + 1, 0), phase + low * every
            spacing = np.full(len(before), every)
        check_size(len(self.tick) + count.sum(), _cause(options))
        count = count.astype(int)
        ticks = np.repeat(first, count) + count_within(count) * np.repeat(spacing, count)
        return dataclasses.replace(self._inserting(before, count, ticks), breaks=len(breaks))

    def _breaks(self, absences: np.ndarray, step: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Of the slots before long absences, those before long breaks."""
        if not len(absences):
            return absences
        moments = self.moments()
        begin, end = moments[absences], moments[absences + 1]
        sightings = np.concatenate([[-np.inf], np.sort(moments[observed]), [np.inf]])
        middle = np.searchsorted(sightings, (begin + end) / 2)
        silence = np.minimum(sightings[middle], end) - np.maximum(sightings[middle - 1], begin)
        seen = np.add.reduceat(observed * step, self.start)[self.series_of(absences)]
        return absences[
            (silence >= _SILENT_SHARE * (end - begin)) | (end - begin > _BREAK_OVER_SEEN * seen)
        ]

    def _lasting(self, rates: Rates) -> Bool[np.ndarray, " series"]:
        """Those whose next step falls after their scene's end."""
        left = (self.scene_span(self.tick)[1] - self.tick[self.last]) / rates.step
        return left < np.where(rates.regular, 1 - 2 * rates.jitter - NOISE, _IRREGULAR_PATIENCE)

    def _inserting(self, before: np.ndarray, count: np.ndarray, ticks: np.ndarray) -> "Timeline":
        if not len(ticks):
            return self
        copies = np.ones(len(self.tick), int)
        copies[before] += count
        moved = np.cumsum(copies) - copies
        is_new = np.ones(len(self.tick) + len(ticks), bool)
        is_new[moved] = False
        tick = np.repeat(self.tick, copies)
        tick[is_new] = ticks
        return Timeline(
            tick,
            np.repeat(self.row, copies),
            is_new,
            np.add.reduceat(copies, self.start),
            self.scene,
            np.append(moved, -1)[self.slot_of_row],
        )


def wanted_rows(tracks: Tracks, max_gap: int | None, is_forecast: RowFlags) -> RowFlags:
    """The hidden rows, but for those in gaps of more than `max_gap` steps."""
    wanted = tracks.hidden
    if max_gap is None:
        return wanted
    in_gap = wanted & ~is_forecast
    first, length = tracks.runs(in_gap)
    last, track = first + length - 1, tracks.track[first]
    step, time, observed = tracks.step[track], tracks.time, np.append(tracks.observed, False)
    # By time, as the steps that a gap lacks may have no rows.
    follows = (first > tracks.start[track]) & observed[first - 1]
    precedes = (last < tracks.last[track]) & observed[last + 1]
    steps = (
        np.round((time[last + precedes] - time[first - follows]) / step) + 1 - follows - precedes
    )
    wanted[in_gap] = np.repeat(np.maximum(steps, 1) <= max_gap, length)
    return wanted


def _cause(options: ReadOptions) -> str:
    given = {name: getattr(options, name) for name in ("every", "horizon", "max_gap")}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    return " with ".join(flags) or "Without a --max_gap, the missing steps"
