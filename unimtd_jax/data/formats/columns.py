"""Which column is which, and how a position is spread over columns."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unimtd_jax.errors import InputError, unknown_name

LONGITUDES, LATITUDES = ("longitude", "lon", "lng", "long"), ("latitude", "lat")
# In order of preference, as `plain` spells them.
ALIASES = {
    "frame": ("frame", "frameid", "frameidx", "frameindex", "framenumber", "frameno", "framenum"),
    "time": ("time", "t", "timestamp", "seconds", "times", "timesec", "timems",
             "timestampms", "datetime", "gameclock"),
    "agent": ("agent", "agentid", "trackid", "playerid", "objectid", "vehicleid", "personid",
              "nflid", "player", "track", "particle", "id", "name"),
    "x": ("x", "xloc", "posx", "xpos", "positionx", "xm", *LONGITUDES),
    "y": ("y", "yloc", "posy", "ypos", "positiony", "ym", *LATITUDES),
    "team": ("team", "teamid", "club"),
}  # fmt: skip
SCENES = (
    "scene",
    "sceneid",
    "gameid",
    "matchid",
    "playid",
    "period",
    "periodid",
    "clip",
    "sequence",
)
BOXES = (("bbleft", "bbtop", "bbwidth", "bbheight"), ("left", "top", "width", "height"))
CORNERS = (("l", "t", "r", "b"), ("left", "top", "right", "bottom"))


def plain(name: Any) -> str:
    """Without case, punctuation, or a unit in brackets."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", str(name).lower())


def find(names: Sequence[Any], role: str, given: str | None = None) -> int | None:
    """The column that the user named, or else the first of the role's usual names."""
    if given == "":
        return None
    if given is not None and given in names:
        return list(names).index(given)
    plains = [plain(name) for name in names]
    for alias in ALIASES[role] if given is None else [plain(given)]:
        if plains.count(alias) > 1:
            raise InputError(f"two columns are named {alias}. Rename one, or pass --{role}_column.")
        if alias in plains:
            return plains.index(alias)
    if given is not None:
        raise unknown_name("column", given, map(str, names))
    return None


class Position(NamedTuple):
    """Columns of x and y; or of a box, whose centre is the position."""

    columns: tuple[int, ...]
    corners: bool = False  # The box has right and bottom in place of width and height.
    degrees: bool = False

    @classmethod
    def find(
        cls, names: Sequence[Any], x_name: str | None = None, y_name: str | None = None
    ) -> "Position | None":
        x, y = find(names, "x", x_name), find(names, "y", y_name)
        if x is not None and y is not None:
            return cls(
                (x, y), degrees=plain(names[x]) in LONGITUDES and plain(names[y]) in LATITUDES
            )
        plains = [plain(name) for name in names]
        for box in (*BOXES, *CORNERS):
            if set(box) <= set(plains):
                return cls(tuple(map(plains.index, box)), corners=box in CORNERS)
        return None

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `[rows, columns]` to centres and sizes. A point's size has no entries."""
        start, size = values[:, :2], values[:, 2:]
        if not size.shape[1]:
            return start.copy(), size
        size = size - start if self.corners else size
        return start + size / 2, size

    def join(self, xy: np.ndarray, size: np.ndarray) -> np.ndarray:
        if not size.shape[1]:
            return xy
        return np.c_[xy - size / 2, xy + size / 2 if self.corners else size]
