"""Finds a sheet's header and format. Most providers are long tables with other column names."""

import dataclasses
import re
from typing import Any

from unimtd_jax.data.formats import columns, soccertrack
from unimtd_jax.data.formats.columns import Position
from unimtd_jax.data.formats.long import LongTable
from unimtd_jax.data.formats.sheet import Sheet
from unimtd_jax.data.formats.table import TableRecording
from unimtd_jax.data.formats.wide import WideTable, find_agents
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.errors import InputError

# The leading columns of formats without a header, and their frame rates where those are fixed.
_HEADERLESS = {
    "eth": (("frame", "agent", "x", "y"), 2.5),
    "mot": (("frame", "agent", "left", "top", "width", "height"), None),
    "kitti": (
        (
            "frame",
            "agent",
            "type",
            "truncated",
            "occluded",
            "alpha",
            "left",
            "top",
            "right",
            "bottom",
        ),
        10.0,
    ),
}
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.IGNORECASE)


def interpret(source: Sheet, options: ReadOptions) -> TableRecording:
    if source.names is None:
        head = source.head()
        if not head:
            raise InputError("the table has no rows.")
        if options.format == "soccertrack" or (
            not options.format and soccertrack.header_row(head) is not None
        ):
            return soccertrack.interpret(source, options)
        row = _header_row(head, options)
        if row is None or (options.format in _HEADERLESS and not Position.find(head[row][:6])):
            return _headerless(source, head, options)
        source = source.under(row + 1, source.cells.iloc[row])
    names = source.names or []
    if options.format == "wide" or (not options.format and _is_wide(names, options)):
        return WideTable(source, options, find_agents(names))
    return LongTable(source, _with_provider_columns(names, options))


def _header_row(head: list[list[str]], options: ReadOptions) -> int | None:
    """The first row that names positions; failing that, a full row of words above the numbers."""
    wordy = [
        index
        for index, row in enumerate(head)
        if sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in row) > max(len(row) // 2, 2)
    ]
    named = {
        columns.plain(options.x_column or ""),
        *columns.ALIASES["x"],
        "left",
        "bbleft",
        "l",
    } - {""}
    for index, row in enumerate(head):
        if named & set(map(columns.plain, row)) or find_agents(row):
            return index
    if any({"period", "frame", "time", "ball"} <= set(map(columns.plain, row)) for row in head):
        raise InputError(
            "it is Metrica data. Give the home and the away file, with --format=kloppy:metrica."
        )
    return wordy[0] if wordy else None


def _is_wide(names: list[Any], options: ReadOptions) -> bool:
    """With a column of ids, a pair such as `center_x` is a long table with other names."""
    if options.x_column or Position.find(names):
        return False
    has_ids = columns.find(names, "agent", options.agent_column) is not None
    return bool(find_agents(names)) and not has_ids


def _headerless(source: Sheet, head: list[list[str]], options: ReadOptions) -> LongTable:
    width = max(index + 1 for row in head for index, cell in enumerate(row) if cell)
    top = next((index for index, row in enumerate(head) if _NUMBER.fullmatch(row[0])), 0)
    name = options.format
    if name is None and width in (17, 18) and not _NUMBER.fullmatch(head[top][2]):
        name = "kitti"
    elif name is None and source.suffix == ".txt":
        name = {4: "eth", 9: "mot", 10: "mot"}.get(width)
    if name not in _HEADERLESS:
        raise InputError(
            "it has no header. Add one (frame, agent, x, y), or pass --format=eth, mot or kitti."
        )
    leading, fps = _HEADERLESS[name]
    if width < len(leading):
        raise InputError(
            f"it has {width} columns, and the {name} format starts with: {', '.join(leading)}."
        )
    names = [*leading, *(f"column_{index + 1}" for index in range(len(leading), len(head[0])))]
    options = dataclasses.replace(
        options, fps=options.fps or fps, pitch=options.pitch or (None if name == "eth" else "image")
    )
    return LongTable(source.under(top, names, fixed_header=[]), options, no_id="-1")


def _with_provider_columns(names: list[Any], options: ReadOptions) -> ReadOptions:
    """In the NFL's tables the ball has no id, but it has a name."""
    plains = set(map(columns.plain, names))
    if (
        options.format not in ("ngs", "big_data_bowl")
        and not {"nflid", "displayname", "playid"} <= plains
    ):
        return options
    team = "possessionFlag" if "possessionflag" in plains else None
    return dataclasses.replace(
        options,
        agent_column=options.agent_column or "displayName",
        team_column=team if options.team_column is None else options.team_column,
        fps=options.fps or 10.0,
        pitch=options.pitch or "football",
    )
