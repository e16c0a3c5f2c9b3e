"""Wide tables: a row for each frame, and columns for each agent."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unimtd_jax.data.formats import columns
from unimtd_jax.data.formats.columns import Position
from unimtd_jax.data.formats.sheet import Sheet
from unimtd_jax.data.formats.table import TableRecording, by_row
from unimtd_jax.data.formats.teams import team_codes
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks, count_within
from unimtd_jax.errors import InputError

_AXIS = "|".join(("x", "y", *columns.LONGITUDES, *columns.LATITUDES))
_PATTERNS = (
    rf"(?P<axis>{_AXIS})(?:[_. -]+|(?=\d))(?P<agent>.+)",
    rf"(?P<agent>.+?)[_. -]*(?P<axis>{_AXIS})",
)


class Agent(NamedTuple):
    name: str
    team: str
    position: Position


def find_agents(names: Sequence[Any]) -> list[Agent]:
    """Pairs such as `ball_x, ball_y` or `x1, y1`. Names may start with home or away."""
    axes: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        bare = re.sub(r"\s*[(\[].*[)\]]$", "", str(name).strip().lower())
        for pattern in _PATTERNS:
            if match := re.fullmatch(pattern, bare):
                axes.setdefault(match["agent"], {})[match["axis"]] = index
                break
    agents = []
    for name, found in axes.items():
        if pair := Position.find(list(found)):
            side = re.match("home|away", name)
            indices = tuple(list(found.values())[each] for each in pair.columns)
            agents.append(Agent(name, side[0] if side else "", pair._replace(columns=indices)))
    return agents


class WideTable(TableRecording):
    """An agent is there from its first written cell to its last."""

    def __init__(self, source: Sheet, options: ReadOptions, agents: Sequence[Agent]) -> None:
        if not agents:
            raise InputError("no pair of columns is named like ball_x and ball_y.")
        super().__init__(source, options, [agent.position for agent in agents])
        self._agents = agents
        xy, size, written = (
            np.stack(each, 1)
            for each in zip(*(self._read_position(agent.position) for agent in agents), strict=True)
        )
        # The rows of each scene are indexed as if they were one track.
        scene = self._scene_codes()
        self.rows = rows = self._index(scene, scene, written.sum(1) > 0)
        values = np.concatenate([xy, size, np.where(written, 1, np.nan)[..., None]], -1)
        grid = rows.place(values.reshape(len(xy), -1), options.repeats).reshape(
            -1, *values.shape[1:]
        )
        scene_start = np.cumsum(rows.length) - rows.length
        line, there = np.arange(len(grid))[:, None], grid[..., -1] == 1
        first = np.minimum.reduceat(np.where(there, line, len(grid)), scene_start)
        last = np.maximum.reduceat(np.where(there, line, -1), scene_start)
        scene, self._agent = np.nonzero(last >= 0)
        if not len(scene):
            raise InputError("the table holds no position.")
        first, length = first[scene, self._agent], (last - first + 1)[scene, self._agent]
        self._cell_of_point = (
            np.repeat(first, length) + count_within(length),
            np.repeat(self._agent, length),
        )
        points = grid[self._cell_of_point]
        chosen = [agents[index] for index in self._agent.tolist()]
        teams = team_codes(
            scene, [agent.team for agent in chosen], [agent.name for agent in chosen]
        )
        present = np.ones(len(points), bool)
        tracks = Tracks(
            points[:, :2].copy(),
            present,
            length,
            first - scene_start[scene],
            scene,
            teams,
            self._fps(),
        )
        self._set_tracks(tracks, points[:, 2:-1])

    def _added_by_point(self, name: str) -> np.ndarray:
        by_agent = np.stack(
            [self._added_by_row(f"{agent.name}_{name}") for agent in self._agents], 1
        )
        return self.rows.place(by_agent, "first")[self._cell_of_point]

    def _render(self, result: Result, xy: np.ndarray) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        tracks, length = result.tracks, self.rows.length.copy()
        np.maximum.at(length, tracks.scene, tracks.first_frame + tracks.length)
        line = (np.cumsum(length) - length)[tracks.scene[tracks.owner]] + tracks.frame
        grid = np.full(
            (length.sum() + 1, len(self._agents)), -1
        )  # The last is for rows without a frame.
        grid[line, self._agent[tracks.owner]] = np.arange(len(line))
        wanted = np.bincount(line, result.changed, length.sum()) > 0
        table, row_line, _ = self._with_new_rows(length, wanted, set())
        added: dict[str, np.ndarray] = {}
        for agent, point in zip(self._agents, grid[row_line].T, strict=True):
            rows = np.flatnonzero(by_row(result.changed, point))
            self._put_positions(table, agent.position, rows, point[rows], result, xy)
            added |= {
                f"{agent.name}_{name}": by_row(values, point)
                for name, values in result.columns.items()
            }
        return table, added
