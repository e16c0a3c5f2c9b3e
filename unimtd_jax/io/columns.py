"""Which column is which, and how a position is spread over columns."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unimtd_jax.errors import InputError, unknown_name
from unimtd_jax.io.options import ReadOptions

LONGITUDES = ("longitude", "lon", "lng", "long", "locationlong", "longitudedeg", "londeg")
LATITUDES = ("latitude", "lat", "locationlat", "latitudedeg", "latdeg")
_ALTITUDES = ("z", "altitude", "alt", "elevation", "ele")
# In order of preference, as `plain` spells them.
ALIASES = {
    "frame": ("frame", "frameid", "frameidx", "frameindex", "framenumber", "frameno", "framenum"),
    "time": ("time", "t", "timestamp", "seconds", "times", "timesec", "timems", "timestampms",
             "timeus", "timestampus", "timens", "timestampns", "datetime", "gameclock", "positiont",
             "basedatetime", "timeutc", "timestamputc", "datetimeutc"),
    "date": ("date", "utcdate", "dateutc"),
    "agent": ("agent", "agentid", "trackid", "playerid", "objectid", "vehicleid", "personid",
              "nflid", "player", "track", "particle", "trackerid", "individuallocalidentifier",
              "mmsi", "id", "name", "individual", "individuals", "individualid", "animal",
              "animalid", "pedestrianid", "vesselid", "shipid", "icao24", "taglocalidentifier",
              "tagid", "deviceid", "subject", "subjectid"),
    "keypoint": ("keypoint", "keypoints", "keypointname", "keypointid", "bodypart", "bodyparts",
                 "joint", "jointname", "marker", "markername", "landmark", "node"),
    "x": ("x", "xloc", "posx", "xpos", "positionx", "xm", *LONGITUDES),
    "y": ("y", "yloc", "posy", "ypos", "positiony", "ym", *LATITUDES),
    "z": ("z", "zloc", "posz", "zpos", "positionz", "zm"),
    "team": ("team", "teamid", "club"),
    "confidence": ("confidence", "likelihood", "conf", "score", "probability"),
    "detected": ("detected", "isdetected"),
    "present": ("present", "ispresent", "onpitch", "isonpitch", "onfield", "oncourt"),
}  # fmt: skip
SCENES = (
    "scene", "sceneid", "gameid", "matchid", "playid", "period", "periodid", "clip", "sequence",
)  # fmt: skip
BOXES = (("bbleft", "bbtop", "bbwidth", "bbheight"), ("left", "top", "width", "height"))
CORNERS = (
    ("l", "t", "r", "b"),
    ("left", "top", "right", "bottom"),
    ("xmin", "ymin", "xmax", "ymax"),
)


def plain(name: Any) -> str:
    """Without case, punctuation, or a unit in brackets."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", str(name).lower())


def find(
    names: Sequence[Any], role: str, given: str | None = None, aliases: Sequence[str] = ()
) -> int | None:
    """The column that the user named, or else the first of the role's usual names."""
    if given == "":
        return None
    if given is not None and list(names).count(given) == 1:
        return list(names).index(given)
    plains = [plain(name) for name in names]
    for alias in (aliases or ALIASES[role]) if given is None else [plain(given)]:
        twins = [str(name) for name, each in zip(names, plains, strict=True) if each == alias]
        if len(set(twins)) > 1:
            raise InputError(
                f"both {twins[0]} and {twins[1]} may hold the {role}. Choose one, as in "
                f"--{role}_column={twins[0]}."
            )
        if len(twins) > 1:
            raise InputError(f"two columns are named {twins[0]}. Rename one.")
        if twins:
            return plains.index(alias)
    if given is not None:
        raise unknown_name("column", given, map(str, names))
    return None


class Point(NamedTuple):
    """The columns of one position: a point, or a box whose centre it is."""

    axes: tuple[int, ...]  # x, y and perhaps z; of a box, left and top.
    box: tuple[int, ...] = ()  # Width and height, or right and bottom.
    corners: bool = False  # The box has right and bottom.
    carried: tuple[int, ...] = ()  # Other numbers that are interpolated along with it.
    degrees: bool = False
    confidence: int | None = None
    detected: int | None = None
    present: int | None = None
    # Where a row holds several positions: what their added columns start with, and whose they are.
    name: str = ""
    agent: str = ""
    keypoint: str = ""
    team: str = ""

    @classmethod
    def find(cls, names: Sequence[Any], options: ReadOptions) -> "Point | None":
        x, y = find(names, "x", options.x_column), find(names, "y", options.y_column)
        plains = [plain(name) for name in names]
        if x is not None and y is not None:
            degrees = plains[x] in LONGITUDES and plains[y] in LATITUDES
            # Another z belongs with the usual x and y, and not with those that the user chose.
            usual = options.z_column or plains[x] in ALIASES["x"] or not {"x", "y"} & set(plains)
            z = find(names, "z", options.z_column, _ALTITUDES if degrees else ()) if usual else None
            return cls((x, y) if z in (None, x, y) else (x, y, z), degrees=degrees)
        for box in (*BOXES, *CORNERS):
            if set(box) <= set(plains):
                found = tuple(map(plains.index, box))
                return cls(found[:2], found[2:], corners=box in CORNERS)
        return None

    def with_flags(self, names: Sequence[Any], options: ReadOptions) -> "Point":
        """With the columns that say how far to trust it, where it has none of its own."""
        roles = ["detected", "present"] + ["confidence"] * (options.min_confidence is not None)
        found: dict[str, Any] = {}
        for role in roles:
            given = getattr(options, f"{role}_column")
            if given is not None or getattr(self, role) is None:
                found[role] = find(names, role, given)
        return self._replace(**found)

    @property
    def columns(self) -> tuple[int, ...]:
        return (*self.axes, *self.box, *self.carried)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `[rows, columns]` to positions, and the rest: a box's size, and what is carried."""
        position, rest = values[:, : len(self.axes)], values[:, len(self.axes) :]
        if not self.box:
            return position, rest
        size = rest[:, :2] - position if self.corners else rest[:, :2]
        return position + size / 2, np.c_[size, rest[:, 2:]]

    def join(self, position: np.ndarray, rest: np.ndarray) -> np.ndarray:
        position, rest = position[:, : len(self.axes)], rest[:, : len(self.box + self.carried)]
        if not self.box:
            return np.c_[position, rest]
        size = rest[:, :2]
        return np.c_[
            position - size / 2, position + size / 2 if self.corners else size, rest[:, 2:]
        ]
