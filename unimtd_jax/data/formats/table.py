"""What long and wide tables share: their clocks, new rows, and the way back to a file."""

import abc
import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from unimtd_jax.data import interpolation, placeholders
from unimtd_jax.data.formats import cells, columns, sheet
from unimtd_jax.data.formats.clock import Clock, read_clock
from unimtd_jax.data.formats.columns import Position
from unimtd_jax.data.formats.globe import Globe
from unimtd_jax.data.formats.rows import Rows
from unimtd_jax.data.formats.sheet import Sheet
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks, blank_incomplete, checked_fps
from unimtd_jax.errors import InputError

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".txt", *sheet.PARQUET)


class TableRecording(abc.ABC):
    tracks: Tracks
    rows: Rows

    def __init__(self, source: Sheet, options: ReadOptions, positions: Sequence[Position]) -> None:
        if source.cells.empty:
            raise InputError("the table has no rows.")
        self.sheet, self.options, self.names = source, options, source.names or []
        self._position_columns = {index for each in positions for index in each.columns}
        numeric = [source.cells[index] for index in sorted(self._position_columns)]
        self._decimal = cells.decimal_mark(numeric, source.separator, options.decimal)
        self._degrees = positions[0].degrees if options.degrees is None else options.degrees
        self._globe: Globe | None = None
        self._clocks = self._read_clocks()

    @abc.abstractmethod
    def _render(self, result: Result, xy: np.ndarray) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """The user's columns, by number, with new rows and positions; and the columns to add."""

    @abc.abstractmethod
    def _added_by_point(self, name: str) -> np.ndarray:
        """A numeric column that `to_frame` added to this table; 0 if it has none."""

    def as_result(self) -> Result:
        tracks, draws = self.tracks, self._sample_column()
        radius = np.nan_to_num(self._added_by_point("radius"))
        count = 1 if draws is None else len(cells.labels(self.sheet.cells[draws])[1])
        if count == 1 or len(tracks.xy) % count:
            return Result(tracks, tracks.xy, radius > 0, {"radius": radius})
        points = len(tracks.xy) // count
        first = tracks.select(np.arange(len(tracks.xy)) < points)
        samples, weight = (
            tracks.xy.reshape(count, points, 2),
            self._added_by_point("weight").reshape(count, points),
        )
        mean = np.average(
            samples, 0, np.broadcast_to(np.nan_to_num(weight)[..., None] + 1e-9, samples.shape)
        )
        radius = radius[:points]
        return Result(
            first,
            mean,
            radius > 0,
            {"radius": radius},
            (samples - mean).swapaxes(0, 1),
            weight.T[first.start],
        )

    def _added_column(self, name: str) -> int | None:
        return next(
            (self.names.index(each) for each in (f"unimtd_{name}", name) if each in self.names),
            None,
        )

    def _added_by_row(self, name: str) -> np.ndarray:
        index = self._added_column(name) if self._was_completed() else None
        return (
            np.zeros(len(self.sheet.cells))
            if index is None
            else cells.numbers(self.sheet.cells[index], name, self._decimal)
        )

    def _was_completed(self) -> bool:
        return any(str(name).endswith("filled") for name in self.names)

    def _sample_column(self) -> int | None:
        drawn = self._was_completed() and any(str(name).endswith("weight") for name in self.names)
        return self._added_column("sample") if drawn else None

    def to_frame(self, result: Result, add_columns: bool = True) -> pd.DataFrame:
        """With samples, the whole table stands once for each."""
        tables = []
        for index, draw in enumerate(result.draws()):
            table, added = self._render(
                draw, self._globe.restore(draw.tracks, draw.xy) if self._globe else draw.xy
            )
            if result.weight is not None:
                added["sample"] = np.full(len(table), index)
            names = list(self.names)
            for name, values in added.items() if add_columns else ():
                while name in [str(each).strip().lower() for each in names]:
                    name = f"unimtd_{name}"
                column = (
                    cells.as_cells(values, self._decimal)
                    if self.sheet.separator
                    else pd.Series(values)
                )
                table[len(names)] = column.array
                names.append(name)
            tables.append(table.set_axis(names, axis=1))
        return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)

    def check_output(self, path: Path, samples: int) -> None:
        if path.suffix.lower() not in (*_OUTPUT_SUFFIXES, self.sheet.suffix):
            raise InputError(
                f"A table is written as {', '.join(_OUTPUT_SUFFIXES)}, so --out "
                f"cannot be {path.name}."
            )
        if samples and self.sheet.keeps_layout(path):
            raise InputError(
                "This format has no column for samples. Write .parquet or .tsv instead."
            )

    def write(self, path: Path, result: Result) -> None:
        table = self.to_frame(result, add_columns=not self.sheet.keeps_layout(path))
        sheet.write(path, table, self.sheet, self._decimal)

    def _read_clocks(self) -> dict[int, Clock]:
        """By column. The first orders the rows; a time beside frames only gives the rate."""
        names = [
            "" if index in self._position_columns else name for index, name in enumerate(self.names)
        ]
        options = self.options
        frame = columns.find(names, "frame", options.frame_column)
        time = columns.find(names, "time", options.time_column)
        if options.time_column and not options.frame_column:
            frame = None
        self._frame_column, self._time_column = frame, time
        if frame is None and time is None:
            raise InputError(
                "no column holds frames or times. Name one with --frame_column or --time_column."
            )
        clocks = (
            {}
            if frame is None
            else {frame: read_clock(self.sheet.cells[frame], names[frame], self._decimal)}
        )
        if time is not None:
            with contextlib.suppress(*([InputError] if clocks else [])):
                clock = read_clock(self.sheet.cells[time], names[time], self._decimal)
                down = (
                    columns.plain(names[time]) == "gameclock"
                    if options.countdown is None
                    else options.countdown
                )
                clocks[time] = clock.reversed() if down else clock
        return clocks

    def _scene_codes(self) -> np.ndarray:
        given = self.options.scene_column
        if given is None:
            found = [
                index
                for index, name in enumerate(self.names)
                if columns.plain(name) in columns.SCENES
            ]
        else:
            named = [given] if isinstance(given, str) else given
            found = [
                index
                for name in named
                if (index := columns.find(self.names, "scene", name)) is not None
            ]
        scene = np.zeros(len(self.sheet.cells), int)
        draws = self._sample_column()  # In a table that `complete` wrote, each sample stands apart.
        for index in found if draws is None else [draws, *found]:
            codes, labels = cells.labels(self.sheet.cells[index])
            scene = pd.factorize(scene * (len(labels) + 1) + codes + 1, sort=True)[0]
        return scene

    @property
    def _ticks(self) -> np.ndarray:
        return next(iter(self._clocks.values())).ticks

    def _index(self, key: np.ndarray, scene: np.ndarray, has_position: np.ndarray) -> Rows:
        """Rows of one `key` form a track, in the order of the keys. A negative one is none."""
        ticks, line = self._ticks, self.sheet.cells.index
        timeless = (key >= 0) & ~np.isfinite(ticks)
        if (timeless & has_position).any():
            raise InputError(
                f"row {line[np.argmax(timeless & has_position)]} has a position, but no "
                "frame or time."
            )
        used = (key >= 0) & ~timeless
        track = np.full(len(key), -1)
        track[used], keys = pd.factorize(key[used], sort=True)
        scene_of_track = np.zeros(len(keys), int)
        scene_of_track[track[used]] = scene[used]
        counted = self._frame_column is not None and bool((ticks[used] % 1 == 0).all())
        return Rows.index(track, pd.factorize(scene_of_track, sort=True)[0], ticks, counted, line)

    def _ticks_per_frame(self, column: int) -> float:
        if column == next(iter(self._clocks)):
            return self.rows.step
        rows = self.rows
        table = pd.DataFrame(
            {"tick": self._clocks[column].ticks, "frame": rows.offset, "track": rows.track}
        )
        groups = table[rows.track >= 0].dropna().groupby("track")
        spans = (groups.max() - groups.min()).sum()
        return float(spans["tick"] / max(spans["frame"], 1))

    def _fps(self) -> float:
        if self.options.fps is not None or self._time_column not in self._clocks:
            return checked_fps(self.options.fps)
        seconds = (
            self._ticks_per_frame(self._time_column)
            * self._clocks[self._time_column].seconds_per_tick
        )
        if seconds < 5e-4:  # Not seconds after all, but days, as a spreadsheet stores dates.
            return 0.0
        usual = round(2 / seconds) / 2  # So that jitter does not change the rate.
        return usual if abs(usual * seconds - 1) < 0.015 else float(f"{1 / seconds:.3g}")

    def _read_position(self, position: Position) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the position, the box's size, and whether anything at all is written."""
        values = np.stack(
            [
                cells.numbers(self.sheet.cells[each], self.names[each], self._decimal)
                for each in position.columns
            ],
            1,
        )
        written = ~np.isnan(values).all(1)
        values[~np.isfinite(values).all(1)] = np.nan
        values[np.isnan(placeholders.blank_named(values[:, :2].copy(), self.options)[:, 0])] = (
            np.nan
        )
        xy, size = position.split(values)
        return blank_incomplete(xy), size, written

    def _set_tracks(self, tracks: Tracks, size: np.ndarray) -> None:
        placeholders.refuse_unnamed(tracks, self.options)
        self._globe = Globe.around(tracks) if self._degrees else None
        self.tracks = self._globe.flatten(tracks) if self._globe else tracks
        self._size = interpolation.linear(tracks, size) if size.shape[1] else size
        if np.isnan(self._size).any() and tracks.observed.any():  # Agents that were never seen.
            self._size = np.where(np.isnan(self._size), np.nanmedian(size, axis=0), self._size)

    def _put_positions(
        self,
        table: pd.DataFrame,
        position: Position,
        rows: np.ndarray,
        points: np.ndarray,
        result: Result,
        xy: np.ndarray,
    ) -> None:
        track = result.tracks.owner[points]
        offset = np.minimum(points - result.tracks.start[track], self.tracks.length[track] - 1)
        values = position.join(xy[points], self._size[self.tracks.start[track] + offset])
        for column, new in zip(position.columns, values.T, strict=True):
            table[column] = cells.put(table[column], rows, new, self._decimal)

    def _with_new_rows(
        self, length: np.ndarray, wanted: np.ndarray, keys: set[int]
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The table, each row's point, and its input row (-1 if it is new).

        New rows repeat the columns `keys`, and those that never change within a track. In a format
        without a header, which allows no blanks, they repeat the row before.
        """
        given = self.sheet.cells
        point, source, ahead = self.rows.with_new(length, wanted)
        is_new = ahead > 0
        if not is_new.any():
            return given.copy(deep=False), point, source
        table = given.take(source).reset_index(drop=True)
        for index in given:
            if index in self._clocks:
                ticks = self._clocks[index].ticks[source] + ahead * self._ticks_per_frame(index)
                rows = np.flatnonzero(is_new & np.isfinite(ticks))
                table[index] = cells.put(
                    table[index], rows, self._clocks[index].spell(ticks[rows]), self._decimal
                )
            elif index in self._position_columns or not (
                index in keys or self.sheet.fixed_header == [] or self._is_constant(index)
            ):
                column = table[index]
                # Nullable types, so that whole numbers and flags stay exactly what they were.
                exact = column.dtype.kind in "iub" and index not in self._position_columns
                table[index] = (column.convert_dtypes() if exact else column).mask(is_new)
        return table, point, np.where(is_new, -1, source)

    def _is_constant(self, index: int) -> bool:
        used, column = self.rows.used, self.sheet.cells[index]
        codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0][used]
        one_per_track = np.zeros(len(self.rows.length), int)
        one_per_track[self.rows.track[used]] = codes
        return bool((one_per_track[self.rows.track[used]] == codes).all())


def by_row(values: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Per-point `values` for each row; false or NaN for a row without a point."""
    return np.where(
        point >= 0, values[point], False if values.dtype == bool else values.dtype.type(np.nan)
    )
