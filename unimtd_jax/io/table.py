"""Tables of any layout as `Tracks`: a track for each series of rows and each position in a row."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from unimtd_jax import interpolation
from unimtd_jax.errors import InputError
from unimtd_jax.io import cells, formats, identity, matching, pitch, placeholders, positions, saving
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.placement import Placement
from unimtd_jax.io.positions import Given
from unimtd_jax.io.recording import Recording, counted, listed
from unimtd_jax.io.rendering import Rendering
from unimtd_jax.io.sheet import Sheet
from unimtd_jax.io.teams import team_codes
from unimtd_jax.io.timeline import Timeline, wanted_rows
from unimtd_jax.io.timing import Clocks, Timing
from unimtd_jax.tracks import Positions, Result, Tracks

if TYPE_CHECKING:
    from unimtd_jax.io.globe import Globe


class TableRecording(Recording):
    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        layout = formats.layout_of(sheet, options)
        self.sheet, self.options = sheet, options = layout.sheet, layout.options
        self.format, self.names = layout.format.name, sheet.names or []
        if sheet.cells.empty:
            raise InputError("the table has no rows.")
        numeric = [sheet.cells[index] for point in layout.points for index in point.columns]
        self.decimal = options.decimal or cells.decimal_mark(numeric, sheet.separator)
        self.clocks = Clocks.read(layout, self.decimal)
        degrees = layout.points[0].degrees if options.degrees is None else options.degrees
        given = [
            positions.read_point(layout, point._replace(degrees=degrees), self.decimal)
            for point in layout.points
        ]
        self.points = [each.point for each in given]
        self.is_given = [~np.isnan(each.values) for each in given]  # Each `[rows, columns]`.
        self._doubted = sum(each.doubted for each in given)
        who = identity.identify(layout, self.clocks.main.ticks, self._sample_column())
        self.id_columns = who.found
        self._refuse_doubtful_rows(layout, who, given)

        timeline = Timeline.of_rows(who.series, self.clocks.main.ticks, who.scene)
        self._refuse_single_rows(timeline)
        self.timing = Timing.of(timeline, self.clocks, options)
        observed = np.any([each[:, 0] for each in self.is_given], 0)[timeline.row]
        present = np.any([each.present != 0 for each in given], 0)[timeline.row]
        grid = self.timing.grid(self.clocks, options.every)
        self.timeline = timeline.with_asked(self.timing.rates, observed, present, options, grid)
        self.breaks = self.timeline.breaks
        del timeline
        self.placement = placement = Placement.of(self.timeline, given)
        tracks, written = self._gather(given, who)
        del given, who
        if self._sample_column() is None:
            placeholders.refuse_unnamed(tracks, written, options)
        self.globe: Globe | None = None
        if degrees:
            tracks = self._in_metres(tracks)
        is_forecast = np.zeros(0, bool)
        if options.max_gap is not None:
            is_forecast = (
                placement.slots() > self.timeline.last_given[placement.series][tracks.track]
            )
        self.tracks = tracks.replace(wanted=wanted_rows(tracks, options.max_gap, is_forecast))
        self.pitch = pitch.resolve(options.pitch, tracks.position, layout.format.pitch)
        pa.default_memory_pool().release_unused()  # Or Arrow would keep it from the model.

    def describe(self) -> str:
        def named(indices: list[int] | tuple[int, ...]) -> str:
            return listed([str(self.names[index]) for index in indices])

        first, tracks = self.points[0], self.tracks
        roles = {"time": named(list(self.clocks.by_column))}
        roles |= {"agent": "the header" if first.agent else "no column", "scene": "no column"}
        roles |= {role: named(found) for role, found in self.id_columns.items()}
        roles["position"] = named([index for each in self.points for index in each.columns])
        for role in ("confidence", "detected", "present"):
            found = {getattr(each, role) for each in self.points} - {None}
            if found and (role != "confidence" or self.options.min_confidence is not None):
                roles[role] = named(sorted(found))
        rows = counted(len(self.sheet.cells), "row")
        rows += f" of {self.format}" if self.format else ""
        rows += f" in sheet {self.sheet.title}" if self.sheet.title else ""
        sizes = f"{counted(tracks.scenes, 'scene')} and {counted(len(tracks.length), 'track')}"
        sources = "; ".join(f"{role} from {source}" for role, source in roles.items())
        line = f"Read {rows} as {sizes}{self._rate()}: {sources}."
        if unused := int((self.timeline.slot_of_row < 0).sum()):
            line += f" {counted(unused, 'row')} without an id or time took no part."
        if self._overruled:
            line += f" {counted(self._overruled, 'row')} with a repeated time took no part."
        if self._doubted:
            line += f" {counted(self._doubted, 'position')} counted as gaps: unsure or guessed."
        return line

    def to_frame(self, result: Result) -> pd.DataFrame:
        """With samples, the whole table stands once for each."""
        table = saving.joined(Rendering(self, result).tables(add_columns=True))
        if (levels := self.sheet.levels) is None:
            return table
        # The frames go back to the index, and each added column under its own position's heading.
        added = [
            (*levels[point.axes[0] - 1][:-1], name)
            for point in self.points
            for name in [*result.columns, *["weight"] * (result.weight is not None)]
        ]
        added += [("sample", *[""] * (levels.nlevels - 1))] * (result.weight is not None)
        columns = pd.MultiIndex.from_tuples([*levels, *added], names=levels.names)
        index = pd.Index(table.iloc[:, 0]).rename(self.sheet.cells.index.name)
        return table.iloc[:, 1:].set_axis(columns, axis=1).set_axis(index)

    def check_output(self, path: Path, samples: int) -> None:
        saving.check_path(path, self.sheet, samples)

    def write(self, path: Path, result: Result) -> None:
        style = saving.Style(
            self.sheet,
            self.decimal,
            {index for found in self.id_columns.values() for index in found},
            {index for point in self.points for index in point.columns},
        )
        tables = Rendering(self, result).tables(add_columns=not self.sheet.keeps_layout(path))
        saving.save(path, tables, style)

    def as_result(self) -> Result:
        tracks, draws = self.tracks, self._sample_column()
        radius = np.nan_to_num(self._added("radius"))
        count = 1 if draws is None else len(cells.labels(self.sheet.cells[draws])[1])
        if count == 1 or len(radius) % count:
            return Result(tracks, tracks.position, radius > 0, {"radius": radius})
        rows = len(radius) // count
        first = tracks.select(np.arange(len(radius)) < rows)
        samples = tracks.position.reshape(count, rows, -1)
        weight = self._added("weight").reshape(count, rows)
        shares = np.broadcast_to(np.nan_to_num(weight)[..., None] + 1e-9, samples.shape)
        mean, radius = np.average(samples, 0, shares), radius[:rows]
        departures = (samples - mean).swapaxes(0, 1)
        return Result(
            first, mean, radius > 0, {"radius": radius}, departures, weight.T[first.start]
        )

    def truth_from(self, full: Recording) -> Positions:
        if not isinstance(full, TableRecording):
            raise InputError("The truth for a table must be a table.")
        return self._as_truth(matching.positions_in(full, self))

    def _refuse_doubtful_rows(
        self, layout: formats.Layout, who: identity.Identity, given: list[Given]
    ) -> None:
        ticks = self.clocks.main.ticks
        is_observed = np.any([each[:, 0] for each in self.is_given], 0)
        timeless = is_observed & (who.agent.codes >= 0) & np.isnan(ticks)
        if timeless.any():
            row = self.sheet.cells.index[np.argmax(timeless)]
            raise InputError(f"row {row} has a position, but no frame or time.")
        if "agent" not in who.found and self.options.agent_column is None:
            taken = {
                *self.clocks.by_column,
                *(index for each in self.points for index in each.columns),
            }
            identity.refuse_unnamed_ids(layout, who, ticks, given[0].values, taken)

    def _refuse_single_rows(self, timeline: Timeline) -> None:
        is_guess = "agent" in self.id_columns and not self.options.agent_column
        many = len(timeline.length) > 10 and timeline.length.max() == 1
        if is_guess and many and len(np.unique(timeline.elapsed(timeline.tick))) > 2:
            raise InputError(
                "every id has a single row. Name the column of ids with --agent_column, or pass "
                "--agent_column= if there is none."
            )

    def _gather(self, given: list[Given], who: identity.Identity) -> tuple[Tracks, np.ndarray]:
        """The tracks, and their positions as they are written. Sets `labels` and `rest`."""
        timeline, series = self.timeline, self.placement.series
        values, clashes = zip(
            *(positions.by_slot(each.values, timeline) for each in given), strict=True
        )
        self._refuse_repeats(np.unique(np.concatenate(clashes)))
        parts = [point.split(each) for point, each in zip(self.points, values, strict=True)]
        position, rest = (self.placement.by_row(list(each)) for each in zip(*parts, strict=True))
        position = np.ascontiguousarray(position)
        written = (
            self.placement.by_row([each[:, :2] for each in values])
            if self.points[0].box
            else position
        )
        present = np.ones(len(position), bool)
        if any(point.present is not None for point in self.points):
            present = self.placement.by_row([self._presence(each) for each in given])[:, 0] == 1
            present |= ~np.isnan(position).all(1)

        rows = timeline.row[timeline.start]
        labelled = np.full(len(rows), -1, np.int32)  # Some rows of a track may lack its team.
        np.maximum.at(labelled, who.series[who.series >= 0], who.team.codes[who.series >= 0])
        points = [self.points[index] for index in self.placement.point.tolist()]
        agents, keypoints, teams = (
            [getattr(point, role) or label for point, label in zip(points, labels, strict=True)]
            for role, labels in (
                ("agent", who.agent.of(rows[series])),
                ("keypoint", who.keypoint.of(rows[series])),
                ("team", identity.Labels(labelled, who.team.names).of(series)),
            )
        )
        self.labels = [
            " ".join(filter(None, (cells.plain_number(agent), keypoint)))
            for agent, keypoint in zip(agents, keypoints, strict=True)
        ]
        owner = pd.factorize(np.array([point.agent for point in self.points]))[0][
            self.placement.point
        ]
        scene = np.unique(timeline.scene[series], return_inverse=True)[1]
        first_rows = rows[series[np.searchsorted(scene, np.arange(scene[-1] + 1))]]
        scene_parts = [map(cells.plain_number, each.of(first_rows)) for each in who.scene_parts]
        self.scene_labels = [" ".join(each) for each in zip(*scene_parts, strict=True)] or [""]
        self.team_labels = teams
        given_time, time, rates = self.timing.times(timeline, has_every=bool(self.options.every))
        if len(given) > 1 or len(time) != len(position):
            given_time, time = (each[self.placement.slots()] for each in (given_time, time))
        self._given_time = None if np.array_equal(given_time, time) else given_time
        tracks = Tracks(
            time=time,
            position=position,
            present=present,
            wanted=present,
            length=self.placement.length,
            scene=scene,
            agent=pd.factorize(who.individual[rows[series]] * len(given) + owner)[0],
            team=team_codes(scene, teams, agents),
            step=rates.step[series],
            regular=rates.regular[series],
            in_seconds=self.timing.seconds_per_tick > 0,
        )
        self.rest = _interpolated(tracks, rest, sizes=len(self.points[0].box))
        return tracks, written

    def _presence(self, given: Given) -> np.ndarray:
        """`[slots, 1]`: 1 where the agent is there. A new slot needs it there on both sides."""
        timeline = self.timeline
        there, new = given.present[timeline.row] != 0, np.flatnonzero(timeline.is_new)
        there[new] &= there[timeline.given_after(new)]
        return there[:, None].astype(float)

    def _refuse_repeats(self, rows: np.ndarray) -> None:
        """`rows` give another position than an earlier row of their slot."""
        self._overruled = len(rows)
        if not len(rows) or self.options.repeats == "first":
            return
        first = self.timeline.row[self.timeline.slot_of_row[rows[0]]]
        one, other = self.sheet.cells.index[[first, rows[0]]]
        problem = f"row {one} and row {other} give two positions for one agent and time"
        if "agent" not in self.id_columns and not self.points[0].agent:
            raise InputError(
                f"{problem}. Name the column of ids with --agent_column; or, if the rows are all "
                "one agent's, pass --repeats=first."
            )
        raise InputError(
            f"{problem} ({counted(len(rows), 'such row')}). If the file holds several recordings "
            "or keypoints, name their column with --scene_column or --keypoint_column; or pass "
            "--repeats=first."
        )

    def _in_metres(self, tracks: Tracks) -> Tracks:
        from unimtd_jax.io.globe import Globe

        if self.options.pitch and self.options.pitch != pitch.IMAGE:
            raise InputError(
                "a pitch cannot be placed in longitude and latitude. Leave out --pitch."
            )
        self.globe = Globe.around(tracks)
        return tracks.replace(position=self.globe.to_metres(tracks.track, tracks.position))

    def _added_column(self, name: str) -> int | None:
        """One that `complete` added to this table."""
        if not any(str(each).endswith("filled") for each in self.names):
            return None
        known = (each for each in (f"unimtd_{name}", name) if each in self.names)
        return next((self.names.index(each) for each in known), None)

    def _sample_column(self) -> int | None:
        drawn = any(str(name).endswith("weight") for name in self.names)
        return self._added_column("sample") if drawn else None

    def _added(self, name: str) -> np.ndarray:
        """An added column's values for each row of the tracks; 0 if there is none."""
        found = []
        for point in self.points:
            index = self._added_column(f"{point.name}_{name}" if point.name else name)
            values = np.zeros(len(self.sheet.cells))
            if index is not None:
                values = cells.numbers(self.sheet.cells[index], name, self.decimal)
            found.append(positions.by_slot(values[:, None], self.timeline)[0])
        return self.placement.by_row(found)[:, 0]


def _interpolated(tracks: Tracks, rest: np.ndarray, sizes: int) -> np.ndarray:
    """`[rows, columns]` without gaps. The first `sizes` hold after a track's end; others go on."""
    rest = rest.copy()
    for index, values in enumerate(rest.T):
        known = ~np.isnan(values)
        if known.all() or not known.any():
            continue
        values[:] = interpolation.linear(tracks, values, known)
        if index >= sizes:
            before, after = tracks.nearest(known)
            rows = np.flatnonzero((after < 0) & (before > tracks.start[tracks.track]))
            last = before[rows]
            slope = (values[last] - values[last - 1]) / (tracks.time[last] - tracks.time[last - 1])
            values[rows] += slope * (tracks.time[rows] - tracks.time[last])
        values[np.isnan(values)] = np.median(values[known])  # For agents that were never seen.
    return rest
