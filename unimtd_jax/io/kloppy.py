"""kloppy's tracking datasets as long tables, with a row for everyone on the pitch; and back."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unimtd_jax.errors import InputError
from unimtd_jax.io import lineups, pitch, providers, sheet
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.providers import BALL, Extras
from unimtd_jax.io.table import TableRecording
from unimtd_jax.tracks import Result

# For how many seconds at a match's end a player may be missing, and still be on the pitch.
# Stadium cameras see everyone, and a broadcast may not show a keeper for minutes.
_STADIUM_PATIENCE, _BROADCAST_PATIENCE = 10.0, 300.0
_IN_STADIUM = ("metrica", "second_spectrum", "signality", "sportec", "tracab")
_SOCCER = np.array(pitch.SIZES["soccer"][:2], float)


def read(name: str, paths: Sequence[Path], options: ReadOptions) -> TableRecording:
    """A provider's files, as a table in the provider's own coordinates."""
    dataset, extras = providers.load(name, paths)
    table, _, _ = _long_table(dataset, extras)
    if providers.PROVIDERS[name].flips_y:
        table["y"] = (1 - table["y"]).round(12)
    return _MatchRecording(table, options, _pitch_of(dataset))


class _MatchRecording(TableRecording):
    def __init__(self, table: pd.DataFrame, options: ReadOptions, own: pitch.Pitch | None) -> None:
        """`own` is the provider's pitch, which knows its size and unit better than a name does."""
        keeps_own = own is not None and options.pitch in (None, "soccer")
        options = dataclasses.replace(
            options, format="long", pitch=None if keeps_own else options.pitch
        )
        super().__init__(sheet.from_frame(table), options.with_defaults(repeats="first"))
        self.format = "kloppy's table"
        self.pitch = (
            own if keeps_own else self.pitch or pitch.resolve(None, self.tracks.position, "soccer")
        )


class DatasetRecording(_MatchRecording):
    """A dataset keeps its frames. Its tracks are in metres, whatever its own coordinates are."""

    def __init__(self, dataset: Any, options: ReadOptions) -> None:
        if getattr(getattr(dataset, "dataset_type", None), "name", None) != "TRACKING":
            raise InputError(f"Give a kloppy TrackingDataset, not {type(dataset).__name__}.")
        if options.horizon or options.every:
            raise InputError("A dataset keeps its frames, so it takes no `horizon` or `every`.")
        self._dataset = dataset
        table, self._frame_of_row, self._players = _long_table(dataset, Extras())
        own, self._metres = _pitch_of(dataset), np.ones(2)
        if own is not None and own.bounds is not None and pitch.check(options.pitch) is None:
            self._metres = pitch.MARGIN_METRES / own.margin
            own = own._replace(
                bounds=own.bounds * np.tile(self._metres, 2), margin=own.margin * self._metres
            )
            table[["x", "y"]] *= self._metres
        if options.missing is not None:
            options = dataclasses.replace(
                options, missing=np.resize(options.missing, 2) * self._metres
            )
        # kloppy scales a height to the dataset's unit of length, if it has one.
        unit = dataset.metadata.pitch_dimensions.unit
        self._metres = np.append(self._metres, 1 if unit.name == "NORMED" else self._metres[0])
        if "z" in table:
            table["z"] *= self._metres[2]
        super().__init__(table, options, own)
        is_given = ~self.timeline.is_new[self.placement.slots()]
        self.tracks = self.tracks.replace(wanted=self.tracks.wanted & is_given)

    def to_dataset(self, result: Result) -> Any:
        """A copy, in which what was filled has `filled` and `radius` (metres) in `other_data`."""
        from kloppy.domain import PlayerData, Point, Point3D

        frames = [
            dataclasses.replace(
                each, players_data=dict(each.players_data), other_data=dict(each.other_data)
            )
            for each in self._dataset.records
        ]
        row = self.timeline.slot_of_row
        out = np.flatnonzero(result.changed[row] & np.isfinite(result.position[row, :2]).all(1))
        row, size = row[out], self.tracks.coordinates
        position = np.c_[result.position[row], self.rest[row]][:, :3]
        position = position / self._metres[: position.shape[1]]
        is_kept = result.position[row] == self.tracks.position[row]
        agents = self.sheet.cells[self.id_columns["agent"][0]].iloc[out]
        radii = result.columns["radius"][row].tolist()
        for index, agent, place, kept, radius in zip(
            self._frame_of_row[out].tolist(),
            agents,
            position.tolist(),
            is_kept.tolist(),
            radii,
            strict=True,
        ):
            frame, player = frames[index], self._players.get(agent)
            old = frame.players_data.get(player, PlayerData(None)) if player else None
            point = old.coordinates if old else frame.ball_coordinates
            for axis in filter(kept.__getitem__, range(size)):
                place[axis] = getattr(point, "xyz"[axis])
            x, y, z = (*place, None)[:3]
            z = z if z is not None and math.isfinite(z) else None
            if old:
                notes = old.other_data | {"filled": True, "radius": radius}
                frame.players_data[player] = dataclasses.replace(
                    old, coordinates=Point(x, y), other_data=notes
                )
            else:
                frame.ball_coordinates = Point3D(x, y, z)
                frame.other_data |= {"ball_filled": True, "ball_radius": radius}
        # Not by its constructor, which would reset the substitutions in the shared metadata.
        dataset = copy.copy(self._dataset)
        dataset.records = frames
        for before, frame, after in zip([None, *frames], frames, [*frames[1:], None], strict=False):
            frame.set_refs(dataset=dataset, prev=before, next_=after)
        return dataset


def _pitch_of(dataset: Any) -> pitch.Pitch | None:
    sizes = dataset.metadata.pitch_dimensions
    bounds = np.array([sizes.x_dim.min, sizes.y_dim.min, sizes.x_dim.max, sizes.y_dim.max], float)
    if np.isnan(bounds).any():
        return None
    metres = np.array([sizes.pitch_length, sizes.pitch_width], float)
    per_metre = (bounds[2:] - bounds[:2]) / np.where(np.isnan(metres), _SOCCER, metres)
    return pitch.Pitch("soccer", bounds, pitch.MARGIN_METRES * per_metre)


def _member(player: Any, extras: Extras) -> lineups.Member:
    def clock(time: Any) -> float:
        return float(lineups.match_clock(time.period.id, time.timestamp.total_seconds()))

    # kloppy's own record of when a player takes a position, and when he leaves the pitch.
    changes = [(clock(time), position) for time, position in player.positions.items.items()]
    member = lineups.Member(
        team=player.team.ground.value,
        starts=bool(player.starting),
        keeps_goal=getattr(player.starting_position, "name", None) == "Goalkeeper",
        comes_on=next((time for time, position in changes if position is not None), None),
        goes_off=changes[-1][0] if changes and changes[-1][1] is None else None,
    )
    return member._replace(**extras.lineup.get(str(player.player_id), {}))


def _long_table(dataset: Any, extras: Extras) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
    """The table; each row's place among the frames; and the players, by their ids in it."""
    frames = dataset.records
    if not frames:
        raise InputError("The dataset has no frames.")
    squad = [player for team in dataset.metadata.teams for player in team.players]
    players = list(
        dict.fromkeys([*squad, *(each for frame in frames for each in frame.players_data)])
    )
    column = {player.player_id: index for index, player in enumerate(players, 1)}  # 0 is the ball.
    position = np.full((len(frames), len(players) + 1, 2), np.nan)
    height = np.full(len(frames), np.nan)
    for index, frame in enumerate(frames):
        points = {
            column[each.player_id]: data.coordinates for each, data in frame.players_data.items()
        }
        points = {
            agent: point for agent, point in (points | {0: frame.ball_coordinates}).items() if point
        }
        if points:
            position[index, list(points)] = [(point.x, point.y) for point in points.values()]
        height[index] = getattr(frame.ball_coordinates, "z", None)

    period = np.array([frame.period.id for frame in frames])
    frame_id = np.array([frame.frame_id for frame in frames])
    seconds = np.array([frame.timestamp.total_seconds() for frame in frames])
    members = [_member(player, extras) for player in players]
    members[len(set(squad)) :] = [lineups.Member(None)] * (len(players) - len(set(squad)))
    in_stadium = getattr(dataset.metadata.provider, "value", None) in _IN_STADIUM
    patience = _STADIUM_PATIENCE if in_stadium else _BROADCAST_PATIENCE
    patience = patience if extras.patience is None else extras.patience
    ids = [BALL, *(str(player.player_id) for player in players)]
    listed = ~np.isnan(position[..., 0])
    cells = pd.MultiIndex.from_product([frame_id, ids])
    detected = listed & ~cells.isin(extras.guesses or ()).reshape(listed.shape)
    # Where the line-up gives times, only a sighting overrules them, and not a guess.
    is_timed = [member.comes_on is not None for member in members]
    known = np.where(is_timed, detected[:, 1:], listed[:, 1:])
    there = lineups.on_pitch(members, known, period, seconds, patience)
    there = np.c_[np.full(len(frames), listed[:, 0].any()), there]
    row, agent = np.nonzero(there | listed)

    def labels(names: Sequence[str | None], index: np.ndarray) -> pd.Series:
        return pd.Series(names, dtype="string[pyarrow]").take(index).reset_index(drop=True)

    table = pd.DataFrame(
        {
            "period": period[row],
            "frame": frame_id[row],
            "agent": labels(ids, agent),
            "team": labels([BALL, *(player.team.ground.value for player in players)], agent),
            "x": position[row, agent, 0],
            "y": position[row, agent, 1],
        }
    )
    if not np.isnan(height).all():
        table["z"] = np.where(agent == 0, height[row], np.nan)
    table["timestamp"] = seconds[row]
    states = [frame.ball_state and frame.ball_state.value for frame in frames]
    owners = [frame.ball_owning_team and frame.ball_owning_team.ground.value for frame in frames]
    for name, values in (("ball_state", states), ("ball_owning_team", owners)):
        if any(values):
            table[name] = labels(values, row)
    if extras.guesses is not None:
        table["detected"] = detected[row, agent]
    if (listed & ~there).any():
        table["present"] = there[row, agent]
    return table, row, dict(zip(ids[1:], players, strict=True))
