"""SoccerTrack: three header rows (team, player, attribute), with boxes or pitch positions."""

import dataclasses

from unimtd_jax.data.formats.columns import Position
from unimtd_jax.data.formats.sheet import Sheet
from unimtd_jax.data.formats.wide import Agent, WideTable
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.errors import InputError

FPS = 30.0


def header_row(head: list[list[str]]) -> int | None:
    firsts = [row[0].lower() for row in head]
    return next(
        (
            row
            for row in range(len(head))
            if firsts[row : row + 3] == ["teamid", "playerid", "attributes"]
        ),
        None,
    )


def interpret(source: Sheet, options: ReadOptions) -> WideTable:
    head = source.head()
    top = header_row(head)
    if top is None:
        raise InputError("its header rows are not SoccerTrack's TeamID, PlayerID and Attributes.")
    end = top + 3 + any(row[0].lower() == "frame" for row in head[top + 3 : top + 4])
    headings = list(zip(*head[top : top + 3], strict=True))[1:]
    agents = []
    for team, player in dict.fromkeys(heading[:2] for heading in headings if any(heading)):
        own = ["", *(heading[2] if heading[:2] == (team, player) else "" for heading in headings)]
        position = Position.find(own)
        if position is None:
            raise InputError(f"team {team}, player {player} has neither a box nor x and y.")
        is_ball = team.lower() in ("ball", "3")
        agents.append(Agent("ball" if is_ball else f"{team}_{player}", f"team {team}", position))
    on_pitch = len(agents[0].position.columns) == 2
    options = dataclasses.replace(
        options,
        fps=options.fps or FPS,
        missing=options.missing or ((0, 0) if on_pitch else None),
        pitch=options.pitch or ("soccer" if on_pitch else "image"),
    )
    names = ["frame", *("_".join(heading) for heading in headings)]
    return WideTable(source.under(end, names, fixed_header=head[top:end]), options, agents)
