"""How to read a tracking file. Each field is a flag, and a keyword of `complete_table`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

FORMATS = (
    "long", "wide", "eth", "mot", "kitti", "soccertrack", "ngs", "big_data_bowl",
    "omni_mot",
)  # fmt: skip


def _option(kind: type, doc: str) -> Any:
    return dataclasses.field(default=None, metadata={"kind": kind, "doc": doc})


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    format: str | None = _option(
        str, f"{', '.join(FORMATS)}, or kloppy:PROVIDER. Usually found from the file."
    )
    fps: float | None = _option(float, "Frames a second, counted in the file's regular frame step.")
    frame_column: str | None = _option(str, "The column of frame numbers.")
    time_column: str | None = _option(str, "The column of seconds, clock times or dates.")
    agent_column: str | None = _option(str, "The column of ids.")
    x_column: str | None = _option(str, "The column of x.")
    y_column: str | None = _option(str, "The column of y.")
    team_column: str | None = _option(str, "The column of teams; empty for none.")
    scene_column: Sequence[str] | None = _option(
        tuple, "The columns that tell recordings apart; empty for none."
    )
    missing: Sequence[float] | None = _option(
        tuple, "The position X,Y that stands for a missing one."
    )
    keep_jumps: bool | None = _option(bool, "Accept that tracks keep jumping to one exact point.")
    repeats: str | None = _option(
        str, "For two positions of one agent at one time: error (default) or first."
    )
    countdown: bool | None = _option(bool, "The time column is a clock that counts down.")
    degrees: bool | None = _option(
        bool, "x and y are longitude and latitude. Usually found from their names."
    )
    decimal: str | None = _option(str, "The decimal mark, where the file leaves it in doubt.")
    pitch: str | None = _option(str, "For pictures: soccer, basketball, football, futsal or image.")
    encoding: str | None = _option(str, "The text's encoding, if not UTF-8.")
