"""A result in the table that it came from: the user's own rows and cells, and the new ones."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unimtd_jax.io import cells
from unimtd_jax.io.rates import NOISE
from unimtd_jax.tracks import Result

if TYPE_CHECKING:
    from unimtd_jax.io.table import TableRecording

# A new time may move by this many steps, to be spelt like the others.
_LEEWAY = 0.25


class Rendering:
    def __init__(self, recording: "TableRecording", result: Result) -> None:
        self.recording, self.result = recording, result
        timeline, given = recording.timeline, recording.sheet.cells
        self.slot = timeline.slot_of_row  # Of each output row; -1 for none.
        self.source = np.arange(len(given))  # The input row that it is; -1 if it is new.
        self.columns = {index: given[index].reset_index(drop=True) for index in given}
        if timeline.is_new.any():
            is_written = np.zeros(len(timeline.tick), bool)
            is_written[recording.placement.slots()[result.changed]] = True
            if len(new := np.flatnonzero(timeline.is_new & is_written)):
                self._add_rows(new)

    def tables(self, add_columns: bool) -> Iterator[pd.DataFrame]:
        """One for each sample."""
        recording = self.recording
        for sample, draw in enumerate(self.result.draws()):
            columns, added = dict(self.columns), {}
            for index, point in enumerate(recording.points):
                row = self._track_rows(index)
                self._put_positions(columns, index, row, draw)
                prefix = f"{point.name}_" * bool(point.name)
                for name, values in draw.columns.items() if add_columns else ():
                    blank = False if values.dtype == bool else np.nan
                    added[prefix + name] = np.append(values, np.array(blank, values.dtype))[row]
            if self.result.weight is not None:
                added["sample"] = np.full(len(self.slot), sample)
            names = list(recording.names)
            taken = {str(name).strip().lower() for name in names}
            for name, values in added.items():
                while name.lower() in taken:
                    name = f"unimtd_{name}"
                columns[len(names)] = pd.Series(values, copy=False)
                names.append(name)
            table = pd.DataFrame(columns, copy=False)
            table.columns = pd.Index(names, tupleize_cols=False)
            yield table

    def _track_rows(self, point: int) -> np.ndarray:
        """For each output row, the row of the tracks that holds this point; -1 for none."""
        recording = self.recording
        slots = len(recording.timeline.tick)
        if len(recording.points) == 1 and len(recording.tracks.time) == slots:
            return self.slot
        rows, own = recording.placement.rows_of_point(point)
        found = np.full(slots + 1, -1)
        found[own] = rows
        return found[self.slot]

    def _put_positions(
        self, columns: dict[int, pd.Series], index: int, row: np.ndarray, draw: Result
    ) -> None:
        """Writes the cells that were gaps, and those that the result moved. Never a blank."""
        recording, tracks = self.recording, self.recording.tracks
        point, is_given = recording.points[index], recording.is_given[index]
        # A blank row also takes the position that a repeat of it gives.
        asks = np.append(~(is_given[:, 0] & is_given[:, 1]), True)[self.source]
        out = np.flatnonzero((row >= 0) & (draw.changed[row] | (asks & tracks.observed[row])))
        out = out[tracks.present[row[out]]]
        row, source = row[out], self.source[out]
        old, new = tracks.position[row], draw.position[row]
        is_known = np.isfinite(new[:, 0]) & np.isfinite(new[:, 1])
        moved = (new != old) & ~np.isnan(old)
        if recording.globe:
            moved[:, :2] = moved[:, :2].any(1, keepdims=True)
            new = recording.globe.to_degrees(tracks.track[row], new)
        # The axis that moves each column: a box's far corner moves too, and its size does not.
        axes = [*range(len(point.axes)), *range(2 * point.corners)]
        for place, values in enumerate(point.join(new, recording.rest[row]).T):
            is_due = (source < 0) | ~is_given[source, place]
            if place < len(axes):
                is_due |= moved[:, axes[place]]
            is_due &= is_known & np.isfinite(values)
            column = point.columns[place]
            columns[column] = cells.put(
                columns[column], out[is_due], values[is_due], recording.decimal
            )

    def _add_rows(self, new: np.ndarray) -> None:
        """New rows repeat ids, and what never changes within their track.

        In a format without a header, which allows no blanks, they repeat the row before.
        """
        recording, timeline = self.recording, self.recording.timeline
        moments = timeline.moments()
        twin = self._twins(new, moments)
        moments[new[twin >= 0]] = moments[timeline.slot_of_row[twin[twin >= 0]]]
        order = self._order(new, moments)
        count = len(self.source)
        self.slot = np.append(self.slot, new)[order]
        self.source = np.where(order < count, order, -1)
        out = np.flatnonzero(order >= count)
        new, twin = self.slot[out], twin[order[out] - count]
        series = timeline.series_of(new)

        always = {index for found in recording.id_columns.values() for index in found}
        always |= {point.present for point in recording.points if point.present is not None}
        never = {index for point in recording.points for index in (*point.columns, point.detected)}
        for index, column in self.columns.items():
            source = self.source.copy()
            if index in recording.clocks.by_column:
                self.columns[index] = self._with_times(index, out, twin)
                continue
            if index in always or (index not in never and recording.sheet.fixed_header == []):
                source[out] = timeline.row[new]
            elif index not in never:
                source[out] = np.where(self._is_constant(column)[series], timeline.row[new], -1)
            elif column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
                column = column.astype(float)
            self.columns[index] = cells.take(column, source)

    def _twins(self, new: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """For each new slot, a given row of its scene at that time, if any; else -1."""
        timeline, rates = self.recording.timeline, self.recording.timing.rates
        given = pd.Series(moments)[~timeline.is_new].drop_duplicates().sort_values()
        known, wanted = given.to_numpy(), moments[new]
        nearest = np.searchsorted((known[1:] + known[:-1]) / 2, wanted)
        slot, series = given.index.to_numpy()[nearest], timeline.series_of(new)
        is_twin = np.abs(known[nearest] - wanted) <= (self._exactness() or rates.leeway[series])
        is_twin &= timeline.scene[timeline.series_of(slot)] == timeline.scene[series]
        return np.where(is_twin, timeline.row[slot], -1)

    def _exactness(self) -> float:
        """In ticks, how exact the multiples of --every must stay; 0 without it."""
        every, timing = self.recording.options.every, self.recording.timing
        return (
            NOISE / 2 * min(every / timing.seconds_per_tick, timing.rates.step.min())
            if every
            else 0
        )

    def _order(self, new: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The output's order of the input rows, and then the `new` slots.

        In a file that goes frame by frame, new rows join their frame; otherwise, their track.
        """
        timeline, count = self.recording.timeline, len(self.source)
        used = np.flatnonzero(self.slot >= 0)
        slots = np.append(self.slot[used], new)
        series = np.repeat(np.arange(len(timeline.length)), timeline.length)[slots]
        scene = timeline.scene[series]
        key = (
            pd.factorize(scene)[0] * (moments.max() + 1) + moments[slots]
            if scene.any()
            else moments[slots]
        )
        after = timeline.row[new]
        if (np.diff(key[: len(used)]) >= 0).all():
            place = pd.factorize(key, sort=True)[0] * len(timeline.length) + series
            if (np.diff(place[: len(used)]) >= 0).all():  # Agents are in order too, and stay so.
                key = place
            following = np.searchsorted(key[: len(used)], key[len(used) :], side="right")
            after = used[np.maximum(following - 1, 0)]
        order = np.lexsort((key[len(used) :], after))
        return np.insert(np.arange(count), after[order] + 1, count + order)

    def _with_times(self, index: int, out: np.ndarray, twin: np.ndarray) -> pd.Series:
        """A clock's column, with times in the new rows `out`: their twins', or else new ones."""
        recording, timeline = self.recording, self.recording.timeline
        clock, new = recording.clocks.by_column[index], self.slot[out]
        ticks, tolerance = timeline.tick, _LEEWAY * recording.timing.rates.step.min()
        tolerance = self._exactness() or tolerance
        if clock is not recording.clocks.main:
            ticks = timeline.spread(clock.ticks)
            tolerance = self._exactness() * abs(timeline.slope(clock.ticks)[1]) or np.inf
            if recording.timing.true_clock:
                twin = np.full(len(twin), -1)
        source = self.source.copy()
        source[out] = np.where(twin >= 0, twin, timeline.row[new])
        column, lacks = (
            cells.take(self.columns[index], source),
            (twin < 0) & np.isfinite(ticks[new]),
        )
        if not lacks.any():
            return column
        return cells.put(
            column, out[lacks], clock.spell(ticks[new[lacks]], tolerance), recording.decimal
        )

    def _is_constant(self, column: pd.Series) -> np.ndarray:
        """For each series. One with a single row shows nothing, and goes by the others."""
        timeline = self.recording.timeline
        codes = cells.distinct(column)[0][timeline.row]
        low, high = (each.reduceat(codes, timeline.start) for each in (np.minimum, np.maximum))
        is_constant = low == high
        return np.where(timeline.last_given > timeline.start, is_constant, is_constant.all())
