"""Whose each row is: its scene, agent, keypoint and team."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from unimtd_jax.errors import InputError
from unimtd_jax.io import cells, columns
from unimtd_jax.io.formats import Layout

# A word such as "Nan" is a name only if it has this many rows, at different times.
_LEAST_NAMED_ROWS = 5
# Rows of two agents lie this many times farther apart than one agent's own.
_APART = 10
_SAMPLE_ROWS = 100_000


class Labels(NamedTuple):
    codes: Int[np.ndarray, " rows"]  # -1 for none.
    names: list[str]

    def of(self, rows: np.ndarray) -> list[str]:
        return np.array([*self.names, ""], object)[self.codes[rows]].tolist()

    def without(self, is_none: Callable[[str], bool]) -> "Labels":
        kept = [-1 if is_none(name) else code for code, name in enumerate(self.names)]
        return self._recoded(kept)

    def joined(self, spelling: Callable[[str], str]) -> "Labels":
        """With one code for the labels that have one `spelling`."""
        first: dict[str, int] = {}
        codes = [first.setdefault(spelling(name), code) for code, name in enumerate(self.names)]
        return self._recoded(codes)

    def _recoded(self, codes: list[int]) -> "Labels":
        if codes == list(range(len(codes))):
            return self
        return Labels(np.array([*codes, -1], np.int32)[self.codes], self.names)


class Identity(NamedTuple):
    series: Int[np.ndarray, " rows"]  # Ordered by scene, agent and keypoint; -1 for none.
    scene: Int[np.ndarray, " rows"]
    individual: Int[np.ndarray, " rows"]  # The keypoints of one agent in one scene share it.
    agent: Labels
    keypoint: Labels
    team: Labels
    scene_parts: list[Labels]  # One for each column of scenes.
    found: dict[str, list[int]]  # The columns of each role.


def identify(layout: Layout, ticks: np.ndarray, sample_column: int | None) -> Identity:
    """Without a column of ids, all of a scene's rows are one series."""
    sheet, options = layout.sheet, layout.options
    names = sheet.names or []
    roles = ("agent", "keypoint", "team") if not layout.points[0].agent else ()
    column = {role: columns.find(names, role, getattr(options, f"{role}_column")) for role in roles}
    nobody = Labels(np.zeros(len(ticks), np.int32), [""])

    def labels(index: int | None) -> Labels:
        return nobody if index is None else Labels(*cells.labels(sheet.cells[index]))

    def is_blank(name: str) -> bool:
        return name.lower() in cells.BLANKS

    scene_labels = {
        index: labels(index).without(is_blank).joined(cells.plain_number)
        for index in _scene_columns(layout, sample_column)
    }
    if options.scene_column is None:
        scene_labels = {
            index: each for index, each in scene_labels.items() if not _counts_rows(each, ticks)
        }
    scene = _combined(nobody.codes, *(each.codes for each in scene_labels.values()))
    team = labels(column.get("team")).without(is_blank).joined(cells.folded)
    keypoint = labels(column.get("keypoint")).without(lambda name: not name)
    agent = labels(column.get("agent"))
    second = columns.find(names, "agent", None, layout.format.second_ids or ["?"])
    if second is None and not any(agent.names):  # As SLEAP leaves it for a single animal.
        agent, column["agent"] = nobody, None
    if column.get("agent") is not None:
        agent = _without_blanks(agent, layout.format.no_id, [scene, keypoint.codes], ticks)
        if second is not None and (agent.codes < 0).any():
            other = labels(second).without(is_blank)
            codes = np.where(other.codes < 0, -1, other.codes + len(agent.names))
            agent = Labels(np.where(agent.codes < 0, codes, agent.codes), agent.names + other.names)
        agent = _join_spellings(agent, scene, ticks)
    individual = _combined(scene, agent.codes)
    if column.get("keypoint") is not None and _is_a_remark(
        layout, column["keypoint"], individual, ticks
    ):
        keypoint, column["keypoint"] = nobody, None
    if column.get("team") is not None and _teams_share_ids(individual, agent, team, ticks):
        individual = _combined(scene, team.codes, agent.codes)
    used = (agent.codes >= 0) & np.isfinite(ticks)
    if not used.any():
        raise InputError("no row has both an id and a frame or time.")
    series = np.full(len(ticks), -1)
    series[used] = _combined(individual[used], keypoint.codes[used])
    found = {role: [index] for role, index in column.items() if index is not None}
    found |= {"scene": list(scene_labels)} if scene_labels else {}
    return Identity(
        series, scene, individual, agent, keypoint, team, [*scene_labels.values()], found
    )


def refuse_unnamed_ids(
    layout: Layout, identity: Identity, ticks: np.ndarray, position: np.ndarray, taken: set[int]
) -> None:
    """Refuses to take rows as one agent's if a column, not among `taken`, tells agents apart."""
    rows = np.flatnonzero((identity.series >= 0) & ~np.isnan(position[:, :2]).any(1))[:_SAMPLE_ROWS]
    rows = rows[np.lexsort((ticks[rows], identity.series[rows]))]
    series, place, time = identity.series[rows], position[rows, :2], ticks[rows]
    follows = series[1:] == series[:-1]
    distance = np.hypot(*np.diff(place, axis=0).T)
    at_once = follows & (time[1:] == time[:-1])
    for index, name in enumerate(layout.sheet.names or []):
        if index in taken:
            continue
        codes, found = cells.distinct(layout.sheet.cells[index].iloc[rows])
        changes = follows & (codes[1:] != codes[:-1])
        if not (2 <= len(found) <= len(rows) / 3 and changes.any()):
            continue
        order = np.lexsort((time, codes, series))
        same = (np.diff(codes[order]) == 0) & (np.diff(series[order]) == 0)
        own = np.hypot(*np.diff(place[order], axis=0).T)[same]
        if not own.any() or (same & (np.diff(time[order]) == 0)).mean() > 0.1:
            continue
        takes_turns = changes.sum() > 2 * len(found)
        is_named = columns.plain(name).endswith("id") or str(found[0])[:1].isalpha()
        apart = np.median(distance[changes]) > _APART * np.median(own[own > 0])
        if (apart and (takes_turns or is_named)) or at_once.mean() > 0.1:
            raise InputError(
                f"column {name} seems to tell agents apart. Pass --agent_column={name} if it does, "
                "or --agent_column= if the rows are all one agent's."
            )


def _combined(*parts: np.ndarray) -> np.ndarray:
    """Codes from 0 for the combinations of `parts`, in their order. -1 is a value like any."""
    key = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        if part.any():
            key = key * (int(part.max()) + 2) + (part + 1)
            if key.max() < 4 * len(key):
                key = (np.cumsum(np.bincount(key) > 0) - 1)[key]
            else:
                key = pd.factorize(key, sort=True)[0]
    return key


def _any_twice(*parts: np.ndarray) -> bool:
    return bool(pd.DataFrame(dict(enumerate(parts))).duplicated().any())


def _scene_columns(layout: Layout, sample_column: int | None) -> list[int]:
    names, given = layout.sheet.names or [], layout.options.scene_column
    found: list[int | None]
    if given is None:
        found = [index for index, name in enumerate(names) if columns.plain(name) in columns.SCENES]
    else:
        named = [given] if isinstance(given, str) else given
        found = [columns.find(names, "scene", name) for name in named]
    # In a table that `complete` wrote, each sample stands apart.
    return [index for index in (sample_column, *found) if index is not None]


def _counts_rows(scene: Labels, ticks: np.ndarray) -> bool:
    """Whether most labels last for one instant, as those of a message counter do."""
    spans = pd.Series(ticks).groupby(scene.codes).agg(["min", "max"])
    return (
        len(spans) > 2 and (spans["min"] == spans["max"]).mean() > 0.5 and np.ptp(spans["min"]) > 0
    )


def _without_blanks(
    agent: Labels, no_id: str | None, keys: Sequence[np.ndarray], ticks: np.ndarray
) -> Labels:
    """Among names, a word such as Nan or NA is a name too, if its rows make a track."""
    blanks = {name for name in agent.names if name.lower() in cells.BLANKS}
    others = [name for name in agent.names if name not in blanks]
    if not others or not all(cells.plain_number(name).lstrip("-").isdigit() for name in others):
        for name in [each for each in blanks if each.lower() in cells.BLANK_WORDS]:
            rows = agent.codes == agent.names.index(name)
            parts = (each[rows] for each in (*keys, ticks))
            if (
                rows.sum() >= _LEAST_NAMED_ROWS
                and name not in ("nan", "NaN")
                and not _any_twice(*parts)
            ):
                blanks.remove(name)
    return agent.without(lambda name: name in blanks or cells.plain_number(name) == no_id)


def _join_spellings(agent: Labels, scene: np.ndarray, ticks: np.ndarray) -> Labels:
    """Ann and ANN are one agent, as are 7 and 7.0, unless the file shows two such ids at once."""
    for spelling in (cells.folded, cells.plain_number):
        joined = agent.joined(spelling)
        if joined is agent:
            break
        rows = pd.DataFrame({"scene": scene, "tick": ticks, "id": joined.codes, "as": agent.codes})
        if not rows.drop_duplicates().duplicated(["scene", "tick", "id"]).any():
            return joined
    return agent


def _is_a_remark(layout: Layout, index: int | None, agent: np.ndarray, ticks: np.ndarray) -> bool:
    """A column named `marker` or `node` holds keypoints only if an agent has several at once."""
    name = columns.plain((layout.sheet.names or [])[index or 0])
    is_certain = layout.options.keypoint_column or name.startswith(("keypoint", "bodypart"))
    return not is_certain and not _any_twice(agent, ticks)


def _teams_share_ids(
    individual: np.ndarray, agent: Labels, team: Labels, ticks: np.ndarray
) -> bool:
    """Whether one id is in two teams at once, as shirt numbers are."""
    labelled = (agent.codes >= 0) & (team.codes >= 0)
    key, side = individual[labelled], team.codes[labelled]
    one_side = np.zeros(individual.max() + 1, side.dtype)
    one_side[key] = side
    if (one_side[key] == side).all():
        return False
    rows = pd.DataFrame({"key": key, "team": side, "tick": ticks[labelled]})
    spans = rows.groupby(["key", "team"])["tick"].agg(["min", "max"]).groupby("key")
    return bool(((spans.size() > 1) & (spans["min"].max() <= spans["max"].min())).any())
