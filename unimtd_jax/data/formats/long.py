"""Long tables: a row for each agent and frame."""

import numpy as np
import pandas as pd

from unimtd_jax.data.formats import cells, columns
from unimtd_jax.data.formats.columns import Position
from unimtd_jax.data.formats.sheet import Sheet
from unimtd_jax.data.formats.table import TableRecording, by_row
from unimtd_jax.data.formats.teams import team_codes
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError


class LongTable(TableRecording):
    """Without a column of ids, all rows are one agent's. `no_id` is an id that means none."""

    def __init__(self, source: Sheet, options: ReadOptions, no_id: str | None = None) -> None:
        names = source.names or []
        position = Position.find(names, options.x_column, options.y_column)
        if position is None:
            raise InputError(
                f"no columns hold x and y, among: {', '.join(map(str, names[:12]))}. "
                "Name them with "
                "--x_column and --y_column, or name the --format."
            )
        super().__init__(source, options, [position])
        self._position = position
        xy, size, _ = self._read_position(position)
        self._blank = np.isnan(xy[:, 0])

        agent_column = columns.find(names, "agent", options.agent_column)
        team_column = columns.find(names, "team", options.team_column)
        self._keys = {index for index in (agent_column, team_column) if index is not None}
        everyone = np.zeros(len(xy), int), [""]
        agent, agent_names = (
            everyone if agent_column is None else cells.labels(source.cells[agent_column])
        )
        team, team_names = (
            everyone if team_column is None else cells.labels(source.cells[team_column])
        )
        if no_id in agent_names:
            agent[agent == agent_names.index(no_id)] = -1
        scene, team = self._scene_codes(), cells.fold_case(team, team_names)
        agent = _join_spellings(agent, agent_names, scene, self._ticks)
        key = np.where(agent >= 0, scene * len(agent_names) + agent, -1)
        if _teams_share_ids(key, team, self._ticks):
            key = np.where(
                agent >= 0,
                (scene * (len(team_names) + 1) + team + 1) * len(agent_names) + agent,
                -1,
            )
        self.rows = rows = self._index(key, scene, ~self._blank)
        if (
            len(rows.used) > 10
            and rows.length.max() == 1 < rows.first_frame.max()
            and not options.agent_column
        ):
            raise InputError(
                "every id has a single row. Name the column of ids with --agent_column."
            )
        try:
            placed = rows.place(np.c_[xy, size], options.repeats)
        except InputError as error:
            if agent_column is not None:
                raise
            raise InputError(
                "no column holds the agents' ids. Name it with --agent_column."
            ) from error

        def label_of_track(codes: np.ndarray, labels: list[str]) -> list[str]:
            found = np.full(len(rows.length), -1)
            np.maximum.at(found, rows.track[rows.used], codes[rows.used])
            return list(np.array([*labels, ""], object)[found])

        teams = team_codes(
            rows.scene, label_of_track(team, team_names), label_of_track(agent, agent_names)
        )
        present = np.ones(len(placed), bool)
        tracks = Tracks(
            placed[:, :2].copy(),
            present,
            rows.length,
            rows.first_frame,
            rows.scene,
            teams,
            self._fps(),
        )
        self._set_tracks(tracks, placed[:, 2:])

    def _added_by_point(self, name: str) -> np.ndarray:
        return self.rows.place(self._added_by_row(name)[:, None], "first")[:, 0]

    def _render(self, result: Result, xy: np.ndarray) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        table, point, source = self._with_new_rows(result.tracks.length, result.changed, self._keys)
        # A blank row also takes the position that a repeat of it gives.
        asks = (source < 0) | self._blank[source]
        rows = np.flatnonzero(
            (point >= 0) & (result.changed[point] | (asks & ~np.isnan(xy[point, 0])))
        )
        self._put_positions(table, self._position, rows, point[rows], result, xy)
        return table, {name: by_row(values, point) for name, values in result.columns.items()}


def _join_spellings(
    agent: np.ndarray, names: list[str], scene: np.ndarray, ticks: np.ndarray
) -> np.ndarray:
    """Ann and ANN are one agent, unless the file ever shows two such ids at once."""
    joined = cells.fold_case(agent, names)
    if (joined == agent).all():
        return agent
    rows = pd.DataFrame({"scene": scene, "tick": ticks, "joined": joined, "agent": agent})
    at_once = rows.drop_duplicates().duplicated(["scene", "tick", "joined"]).any()
    return agent if at_once else joined


def _teams_share_ids(key: np.ndarray, team: np.ndarray, ticks: np.ndarray) -> bool:
    """Whether one id is in two teams at once, as shirt numbers are."""
    labelled = (key >= 0) & (team >= 0)
    rows = pd.DataFrame({"key": key, "team": team, "tick": ticks})[labelled]
    spans = rows.groupby(["key", "team"])["tick"].agg(["min", "max"]).groupby("key")
    return bool(((spans.size() > 1) & (spans["min"].max() <= spans["max"].min())).any())
