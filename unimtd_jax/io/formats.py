"""The formats that tables come in, as names and header shapes; and the layout of a given table."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from unimtd_jax.errors import InputError, unknown_name
from unimtd_jax.io import columns
from unimtd_jax.io.columns import Point, plain
from unimtd_jax.io.options import FORMATS, ReadOptions
from unimtd_jax.io.sheet import Sheet


class Format(NamedTuple):
    """A format is known by one of `marks`, `levels` and `widths`. Most need only usual names."""

    name: str
    marks: tuple[str, ...] = ()  # Columns that its one header row has.
    levels: tuple[tuple[str, str], ...] = ()  # Of each header row: its first cell, and its meaning.
    widths: tuple[int, ...] = ()  # Without a header: how many columns it has,
    leading: tuple[str, ...] = ()  # and what the first ones are.
    defaults: tuple[tuple[str, Any], ...] = ()  # Options that it implies.
    pitch: str | None = None
    teams: tuple[str, ...] = ()  # Columns of teams, which come before the usual ones.
    no_id: str | None = None  # An id that means none.
    second_ids: tuple[str, ...] = ()  # Columns that name an agent without an id.
    carried: tuple[str, ...] = ()


_NFL = Format(
    "big_data_bowl",
    marks=("nflid", "playid"),
    defaults=(("fps", 10.0),),
    pitch="football",
    teams=("possessionflag", "playerside"),
    second_ids=("displayname", "playername"),
)
_SOCCERTRACK = (("teamid", "team"), ("playerid", "agent"), ("attributes", "axis"))
_SCORER, _BODY_PARTS = (("scorer", ""),), (("bodyparts", "keypoint"), ("coords", "axis"))
_KITTI_LOCATION = ("location_x", "location_y", "location_z")
KNOWN = (
    Format("eth", widths=(4,), leading=("frame", "agent", "x", "y"),
           defaults=(("fps", 2.5),), no_id="-1"),
    Format("eth", widths=(8,), leading=("frame", "agent", "x", "height", "y", "vx", "vz", "vy"),
           defaults=(("fps", 2.5),), no_id="-1"),
    Format("mot", widths=(9, 10), leading=("frame", "agent", "left", "top", "width", "height"),
           pitch="image", no_id="-1"),
    Format("kitti", widths=(17, 18),
           leading=("frame", "agent", "type", "truncated", "occluded", "alpha", "left", "top",
                    "right", "bottom", "size_h", "size_w", "size_l", *_KITTI_LOCATION),
           defaults=(("fps", 10.0),), pitch="image", no_id="-1", carried=_KITTI_LOCATION),
    Format("soccertrack", levels=_SOCCERTRACK, defaults=(("fps", 30.0),), pitch="image"),
    Format("deeplabcut", levels=(*_SCORER, *_BODY_PARTS), pitch="image"),
    Format("deeplabcut", levels=(*_SCORER, ("individuals", "agent"), *_BODY_PARTS), pitch="image"),
    _NFL,
    _NFL._replace(name="ngs"),
    Format("sleap", marks=("track", "frameidx", "instancescore"), pitch="image"),
    Format("supervision", marks=("trackerid", "xmin", "ymax"), pitch="image", no_id="-1"),
    Format("movebank", marks=("individuallocalidentifier", "locationlong"),
           second_ids=("taglocalidentifier",)),
)  # fmt: skip

_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.IGNORECASE)
_AXES = "|".join(("x", "y", "z", *columns.LONGITUDES, *columns.LATITUDES))
_FLAGS = "|".join(
    re.sub("^(is|on)", r"\1_?", alias)
    for role in ("confidence", "detected", "present")
    for alias in columns.ALIASES[role]
)
_PAIR_PATTERNS = (
    rf"(?P<name>.+?)[_. -]+(?P<part>{_FLAGS})",
    rf"(?P<part>{_AXES}|{_FLAGS})(?:[_. -]+|(?=\d))(?P<name>.+)",
    rf"(?P<name>.+?)[_. -]*(?P<part>{_AXES})",
)
# Beside a column of ids, pairs with such names hold something other than a position.
_NOT_POSITIONS = re.compile(
    r"[vad]|(vel|velocity|speed|acc|accel|acceleration|dir|direction|size|var|std|gyro|force)\d*"
)
_MOST_SUBHEADINGS = 3
# What the first column of a position may be called.
_FIRST_COLUMNS = {*columns.ALIASES["x"], *(box[0] for box in (*columns.BOXES, *columns.CORNERS))}


class Layout(NamedTuple):
    sheet: Sheet  # Below its header.
    points: list[Point]  # The positions in each row.
    options: ReadOptions  # With what the format implies.
    format: Format


def layout_of(sheet: Sheet, options: ReadOptions) -> Layout:
    name = (options.format or "").lower()
    if name and name not in FORMATS:
        raise unknown_name("format", name, FORMATS)
    known = [each for each in KNOWN if name in ("", each.name)]
    if (levels := sheet.levels) is not None:
        head = [[str(each), *map(str, levels.get_level_values(each))] for each in levels.names]
        if stacked := _stacked(sheet, head, known, options):
            return stacked
        raise InputError(
            "the columns' levels are not DeepLabCut's or SoccerTrack's. Give each column one name."
        )
    if sheet.names is None:
        head = sheet.head()
        if not head:
            raise InputError("the table has no rows.")
        if stacked := _stacked(sheet, head, known, options):
            return stacked
        row = _header_row(head, options)
        lacks_header = name and any(each.leading for each in known)
        if row is None or (lacks_header and not Point.find(head[row][:6], ReadOptions())):
            return _headerless(sheet, head, known, options)
        # Rows of labels or units, as TrackMate writes.
        below = head[row + 1 : row + 2 + _MOST_SUBHEADINGS]
        words = next((index for index, each in enumerate(below) if not _only_words(each)), 0)
        sheet = sheet.under(row + 1 + words, sheet.cells.iloc[row], subheadings=below[:words])
    names = sheet.names or []
    plains = set(map(plain, names))
    marked = (each for each in known if each.marks and (name or set(each.marks) <= plains))
    found = next(marked, Format(name))
    team = next((str(each) for each in names if plain(each) in found.teams), None)
    options = options.with_defaults(**dict(found.defaults), team_column=team)
    if name == "wide":
        options = options.with_defaults(agent_column="")
    return _finished(sheet, _points(names, name, options), options, found)


def _finished(sheet: Sheet, points: list[Point], options: ReadOptions, found: Format) -> Layout:
    points = [point.with_flags(sheet.names or [], options) for point in points]
    if options.min_confidence is not None and all(each.confidence is None for each in points):
        raise InputError(
            "--min_confidence needs a column of confidences. Name it with --confidence_column."
        )
    return Layout(sheet, points, options, found)


def _points(names: Sequence[Any], name: str, options: ReadOptions) -> list[Point]:
    if name != "wide" and (point := Point.find(names, options)):
        return [point]
    pairs = [] if options.x_column or name == "long" else _pairs(names, options)
    if name == "wide" and not pairs:
        raise InputError("no pair of columns is named like ball_x and ball_y.")
    if columns.find(names, "agent", options.agent_column) is not None:
        # An agent's several positions are its keypoints. Its one position needs no name.
        pairs = [
            each._replace(agent="", keypoint=each.name, team="")
            for each in pairs
            if not _NOT_POSITIONS.fullmatch(re.split(r"[_. -]", each.name)[-1])
        ]
        if len(pairs) == 1 and "instancescore" not in map(plain, names):
            pairs = [pairs[0]._replace(name="", keypoint="")]
    if not pairs:
        raise InputError(
            f"no columns hold x and y, among: {', '.join(map(str, names[:12]))}. Name them with "
            "--x_column and --y_column."
        )
    return pairs


def _pairs(names: Sequence[Any], options: ReadOptions) -> list[Point]:
    """Such as `ball_x, ball_y`, `head.x, head.y` or `x1, y1`. Names may start with home or away."""
    parts: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        bare = re.sub(r"\s*[(\[].*[)\]]$", "", str(name).strip())
        for pattern in _PAIR_PATTERNS:
            if match := re.fullmatch(pattern, bare, re.IGNORECASE):
                key = match["name"].lower()
                while match["part"].lower() in parts.get(key, ()):  # As for A_x and a_x.
                    key += "_"
                parts.setdefault(key, [""] * len(names))[index] = match["part"].lower()
                break
    points = []
    for name, own in parts.items():
        if point := _own_point(own, options):
            side = re.match("home|away", name)
            points.append(point._replace(name=name, agent=name, team=side[0] if side else ""))
    return points


def _own_point(own: Sequence[str], options: ReadOptions) -> Point | None:
    """From one position's part of each column's name; "" for the columns of others."""
    usual = ReadOptions(
        z_column="" if options.z_column == "" else None, min_confidence=options.min_confidence
    )
    point = Point.find(own, usual)
    return point and point.with_flags(own, usual)


def _only_words(row: Sequence[str]) -> bool:
    return not any(re.match(r"[-+.]?\d", cell) for cell in row)


def _header_row(head: list[list[str]], options: ReadOptions) -> int | None:
    """The first row that names positions; failing that, a full row of words above the numbers."""
    named = (_FIRST_COLUMNS | {plain(options.x_column or "")}) - {""}
    if any({"period", "frame", "time", "ball", ""} <= set(map(plain, row)) for row in head[2:3]):
        raise InputError(
            "it is Metrica data. Give the home and the away file, with --format=kloppy:metrica."
        )
    for index, row in enumerate(head):
        if named & set(map(plain, row)) or _pairs(row, options):
            return index
    wordy = (
        index
        for index, row in enumerate(head)
        if sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in row) > max(len(row) // 2, 2)
    )
    return next(wordy, None)


def _headerless(
    sheet: Sheet, head: list[list[str]], known: Sequence[Format], options: ReadOptions
) -> Layout:
    width = max(index + 1 for row in head for index, cell in enumerate(row) if cell)
    top = next((index for index, row in enumerate(head) if _NUMBER.fullmatch(row[0])), 0)
    candidates = [each for each in known if each.leading]
    fitting = [each for each in candidates if width in each.widths]
    if options.format:
        fitting = fitting or candidates
    else:  # Only a column of words tells KITTI's; and numbers may be anything, but in a .txt.
        has_words = not _NUMBER.fullmatch(head[top][2])
        fitting = [
            each
            for each in fitting
            if (has_words if each.name == "kitti" else sheet.suffix == ".txt" and width != 8)
        ]
    if not fitting:
        raise InputError(
            "it has no header. Add one (frame, agent, x, y), or pass --format=eth, mot or kitti."
        )
    found = fitting[0]
    leading = found.leading[:width]
    names = [*leading, *(f"column_{index + 1}" for index in range(len(leading), len(head[0])))]
    point = Point.find(names, options)
    if point is None:
        raise InputError(
            f"it has {width} columns, and the {found.name} format starts with: "
            f"{', '.join(found.leading)}."
        )
    carried = tuple(names.index(each) for each in found.carried if each in names)
    # A tracker's score follows the box in MOT's files, and ends the row in KITTI's.
    score = {"mot": 6, "kitti": 17}.get(found.name, width)
    point = point._replace(carried=carried, confidence=score if score < width else None)
    options = options.with_defaults(**dict(found.defaults))
    return _finished(sheet.under(top, names, fixed_header=[]), [point], options, found)


def _stacked(
    sheet: Sheet, head: list[list[str]], known: Sequence[Format], options: ReadOptions
) -> Layout | None:
    """A header of several rows, which give each column's agent, keypoint and axis."""
    firsts = [plain(row[0]) for row in head]
    matches = (
        (top, each)
        for each in known
        for top in range(len(head))
        if each.levels and firsts[top : top + len(each.levels)] == [cell for cell, _ in each.levels]
    )
    top, found = next(matches, (0, None))
    if found is None:
        if options.format and known and known[0].levels:
            cells = ", ".join(cell for cell, _ in known[0].levels)
            raise InputError(f"its header rows do not start with {cells}, as {known[0].name}'s do.")
        return None
    end = top + len(found.levels)
    level = {meaning: row for (_, meaning), row in zip(found.levels, head[top:end], strict=True)}
    end += firsts[end : end + 1] == ["frame"]
    blank = [""] * len(head[0])
    owners = list(
        zip(*(level.get(each, blank) for each in ("team", "agent", "keypoint")), strict=True)
    )
    points = []
    for owner in dict.fromkeys(each for each in owners[1:] if any(each)):
        team, agent, keypoint = owner
        name = "_".join(filter(None, owner))
        own = [
            axis if each == owner else "" for each, axis in zip(owners, level["axis"], strict=True)
        ]
        point = _own_point(own, options)
        if point is None and _FIRST_COLUMNS.union("y").isdisjoint(map(plain, own)):
            continue
        if point is None:
            raise InputError(f"{name} has neither a whole box nor both x and y.")
        if team:
            name = agent = "ball" if team.lower() in ("ball", "3") else name
        team = team and f"team {team}"
        points.append(point._replace(name=name, agent=agent, keypoint=keypoint, team=team))
    if not points:
        raise InputError("its header names no position.")
    if found.name == "soccertrack" and not points[0].box:
        found, options = found._replace(pitch="soccer"), options.with_defaults(missing=(0, 0))
    names = [
        "_".join(filter(None, (*owner, axis)))
        for owner, axis in zip(owners, level["axis"], strict=True)
    ]
    rows = end if sheet.levels is None else 0
    sheet = sheet.under(rows, ["frame", *names[1:]], fixed_header=head[top:end])
    return _finished(sheet, points, options.with_defaults(**dict(found.defaults)), found)
