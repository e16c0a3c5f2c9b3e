"""How to read a tracking file. Each field is a flag, and a keyword of `complete_table`."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

from unimtd_jax.errors import InputError, unknown_name

FORMATS = (
    "long", "wide", "eth", "mot", "kitti", "soccertrack", "deeplabcut", "ngs", "big_data_bowl",
    "omni_mot",
)  # fmt: skip
# These decide which rows are asked for, so only the commands that fill rows have them as flags.
ROW_OPTIONS = ("horizon", "max_gap", "every")
MAX_HORIZON = 10**6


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
    agent_column: str | None = _option(str, "The column of ids; empty for none.")
    keypoint_column: str | None = _option(str, "The column of joints or markers; empty for none.")
    x_column: str | None = _option(str, "The column of x.")
    y_column: str | None = _option(str, "The column of y.")
    z_column: str | None = _option(str, "The column of z; empty for none.")
    team_column: str | None = _option(str, "The column of teams; empty for none.")
    scene_column: Sequence[str] | None = _option(
        tuple, "The columns that tell recordings apart; empty for none."
    )
    confidence_column: str | None = _option(str, "The column that --min_confidence goes by.")
    detected_column: str | None = _option(
        str, "The column in which false marks a provider's own guess; empty for none."
    )
    present_column: str | None = _option(
        str, "The column in which false means that the agent is not there; empty for none."
    )
    min_confidence: float | None = _option(float, "A position below this confidence is a gap.")
    keep_estimates: bool | None = _option(bool, "Take a provider's own guesses as observed.")
    missing: Sequence[float] | None = _option(
        tuple, "The position X,Y or X,Y,Z that stands for a missing one; of a box, its corner."
    )
    keep_jumps: bool | None = _option(bool, "Accept that tracks jump to one exact point.")
    repeats: str | None = _option(
        str, "For two positions of one agent at one time: error (default) or first."
    )
    countdown: bool | None = _option(bool, "The time column is a clock that counts down.")
    degrees: bool | None = _option(
        bool, "x and y are longitude and latitude. Usually found from their names."
    )
    decimal: str | None = _option(str, "The decimal mark, where the file leaves it in doubt.")
    pitch: str | Sequence[float] | None = _option(
        str, "soccer, futsal, basketball, football, image, or XMIN,YMIN,XMAX,YMAX."
    )
    encoding: str | None = _option(str, "The text's encoding, if not UTF-8.")
    horizon: int | None = _option(int, "Forecast this many steps past each scene's end.")
    max_gap: int | None = _option(int, "Leave whole any gap longer than this many steps.")
    every: float | None = _option(
        float, "Add rows at the whole multiples of this many seconds, in place of missing steps."
    )

    def __post_init__(self) -> None:
        for name, most in (("horizon", MAX_HORIZON), ("max_gap", 2**62)):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, numbers.Integral) and 0 <= int(value) <= most
            ):
                raise InputError(f"{name} must be a whole number from 0 to {most:,}, not {value}.")
        if self.every is not None and not (
            isinstance(self.every, numbers.Real) and 0 < self.every < math.inf
        ):
            raise InputError(f"every must be a positive number of seconds, not {self.every}.")
        if self.repeats not in (None, "error", "first"):
            raise unknown_name("choice for --repeats", str(self.repeats), ("error", "first"))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not '{self.decimal}'.")

    def with_defaults(self, **defaults: Any) -> "ReadOptions":
        """With these values for the fields that were not given."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)
