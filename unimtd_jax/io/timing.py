"""A table's clocks: which column orders its rows, and how its ticks become seconds."""

import contextlib
import re
from typing import NamedTuple

import numpy as np

from unimtd_jax.errors import InputError
from unimtd_jax.io import columns, rates
from unimtd_jax.io.clock import Clock, is_dates, on_dates, read_clock
from unimtd_jax.io.formats import Layout
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.rates import Rates
from unimtd_jax.io.timeline import Timeline
from unimtd_jax.tracks import checked_fps

_TIME_LIKE = re.compile(r".*(timestamp|datetime)(utc|ms|us|ns)?|date")
# Times beside frames are the true ones if they stray from a steady rate by this many steps.
_UNSTEADY = 0.2
# From the median row: frames that a float still counts exactly, and nanoseconds of a century.
_MOST_FRAMES, _MOST_TICKS = 2**52, 2**62


class Clocks(NamedTuple):
    by_column: dict[int, Clock]  # The first orders the rows.
    frame_column: int | None
    time_column: int | None

    @classmethod
    def read(cls, layout: Layout, decimal: str) -> "Clocks":
        sheet, options = layout.sheet, layout.options
        taken = {index for point in layout.points for index in point.columns}
        names = ["" if index in taken else name for index, name in enumerate(sheet.names or [])]
        frame = columns.find(names, "frame", options.frame_column)
        time = columns.find(names, "time", options.time_column)
        if frame is None and time is None and options.time_column is None:
            like = [each for each in map(columns.plain, names) if _TIME_LIKE.fullmatch(each)]
            time = columns.find(names, "time", like[0]) if len(like) == 1 else None
        if frame is None and time is None:
            raise InputError(
                "no column holds frames or times. Name one with --frame_column or --time_column."
            )
        if options.time_column and not options.frame_column:
            frame = None
        clocks: dict[int, Clock] = {}
        for index in (frame, time):
            if index is not None:
                # Beside frames, a time that cannot be read is just another column.
                with contextlib.suppress(*[InputError] * bool(clocks and not options.time_column)):
                    clocks[index] = read_clock(sheet.cells[index], names[index], decimal)
        index, main = next(iter(clocks.items()))
        strays = np.abs(main.ticks - main.middle) > (
            _MOST_FRAMES if index == frame else _MOST_TICKS
        )
        if strays.any():
            raise InputError(
                f"row {sheet.cells.index[strays.argmax()]} lies too far in time from the others: "
                f"is its {names[index]} a stray value?"
            )
        if time is None or time not in clocks:
            return cls(clocks, frame, None)
        if clocks[time].is_time_of_day and (day := columns.find(names, "date")) is not None:
            with contextlib.suppress(InputError):
                if is_dates(dates := read_clock(sheet.cells[day], names[day], decimal)):
                    clocks[time], clocks[day] = on_dates(clocks[time], dates)
        is_game_clock = columns.plain(names[time]) == "gameclock"
        if is_game_clock if options.countdown is None else options.countdown:
            clocks[time] = clocks[time].reversed()
        return cls(clocks, frame, time)

    @property
    def main(self) -> Clock:
        return next(iter(self.by_column.values()))


class Timing(NamedTuple):
    rates: Rates  # Per series, in ticks of the main clock.
    seconds_per_tick: float  # 0 if unknown.
    true_clock: Clock | None = None  # Times beside frames, if they keep no steady rate.

    @classmethod
    def of(cls, timeline: Timeline, clocks: Clocks, options: ReadOptions) -> "Timing":
        main, fps = clocks.main, checked_fps(options.fps)
        if clocks.frame_column is not None and main.digits == 0:
            found = rates.of_frames(timeline.tick, timeline.length)
        else:
            found = rates.of_times(
                timeline.tick, timeline.length, main.digits, main.seconds_per_tick
            )
        step = found.usual_step(timeline.length)
        if clocks.frame_column is None:
            # --fps gives the unit of the times, unless they have no rate, or already have that one.
            own = found.step[found.regular] * main.seconds_per_tick * fps
            overrides = fps and len(own) and not (np.abs(own - 1) < 0.02).any()
            return cls(found, 1 / (fps * step) if overrides else main.seconds_per_tick)
        if fps or clocks.time_column is None:
            return cls(found, fps and 1 / (fps * step))
        return cls._beside_frames(timeline, found, clocks.by_column[clocks.time_column])

    @classmethod
    def _beside_frames(cls, timeline: Timeline, found: Rates, clock: Clock) -> "Timing":
        step, slope = found.usual_step(timeline.length), timeline.slope(clock.ticks)[1]
        if slope <= 0:
            return cls(found, 0.0)
        time, elapsed = clock.ticks[timeline.row], timeline.elapsed(timeline.tick)
        rounding = 0.0 if clock.digits is None else 10.0**-clock.digits
        slack = max(rounding, _UNSTEADY * slope * step)
        seconds = np.array(slope * step * clock.seconds_per_tick)
        steady = cls(found, float(rates.simplest(seconds, slack / (slope * elapsed.max()))) / step)
        rises = np.diff(time) > 0
        rises[timeline.last[:-1]] = True
        if not (rises.all() and np.isfinite(time).all()):
            return steady
        strays = np.abs(timeline.elapsed(time) - slope * elapsed).max() > 2 * slack
        return steady._replace(true_clock=clock) if strays else steady

    def grid(self, clocks: Clocks, every: float | None) -> tuple[float, float] | None:
        """The spacing and phase, in ticks, of the multiples of `every` seconds."""
        if every is None:
            return None
        if not self.seconds_per_tick:
            raise InputError("--every counts seconds, and the frame rate is unknown. Pass --fps.")
        return clocks.main.grid(every / self.seconds_per_tick)

    def _gains_odd_times(self, timeline: Timeline) -> np.ndarray:
        """For each series: whether a new slot lies off its grid, as one for --every may."""
        new = np.flatnonzero(timeline.is_new)
        series, before = timeline.series_of(new), timeline.slot_of_row[timeline.row[new]]
        steps = (timeline.tick[new] - timeline.tick[before]) / self.rates.step[series]
        is_odd = np.abs(steps - np.round(steps)) > 2 * self.rates.jitter[series] + rates.NOISE
        return np.bincount(series, is_odd, len(timeline.length)) > 0

    def times(self, timeline: Timeline, has_every: bool) -> tuple[np.ndarray, np.ndarray, Rates]:
        """Each slot's time from its scene's start, as given and unrounded; and the rates."""
        found, ticks, scale = self.rates, timeline.tick, self.seconds_per_tick
        if has_every:
            found = found._replace(regular=found.regular & ~self._gains_odd_times(timeline))
        if clock := self.true_clock:
            ticks, scale = timeline.spread(clock.ticks), clock.seconds_per_tick
            found = rates.of_times(ticks, timeline.length, clock.digits, scale)
        scale = scale or 1 / found.usual_step(timeline.length)
        found = found._replace(step=found.step * scale, resolution=found.resolution * scale)
        given = timeline.elapsed(ticks) * scale
        return given, rates.without_rounding(given, timeline.length, found), found
