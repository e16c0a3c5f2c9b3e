"""Soccer providers' files, by way of kloppy (an optional extra), with what kloppy leaves out."""

import importlib
import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from unimtd_jax.errors import InputError, unknown_name

BALL = "ball"


class Extras(NamedTuple):
    guesses: set[tuple[int, str]] | None = None  # Frames and agents; None if it marks none.
    lineup: Mapping[str, Mapping[str, Any]] = {}  # By player: fields of `lineups.Member`.
    patience: float | None = None  # As `lineups.on_pitch` takes it, if the files settle it.


def _bytes(path: Path) -> bytes:
    from kloppy.io import open_as_file  # It unpacks .gz and .bz2.

    with open_as_file(path) as file:
        return file.read()


def _records(path: Path) -> Iterator[dict[str, Any]]:
    content = _bytes(path)
    lines = filter(bytes.strip, content.splitlines())
    return iter(json.loads(content)) if content.startswith(b"[") else map(json.loads, lines)


def _seconds(clock: str | None) -> float | None:
    """From `h:mm:ss` or `mm:ss`."""
    parts = reversed(clock.split(":")) if clock else ()
    return sum(float(part) * 60**place for place, part in enumerate(parts)) if clock else None


def _skillcorner(paths: Sequence[Path]) -> Extras:
    players = json.loads(_bytes(paths[0]))["players"]
    by_object = {player["trackable_object"]: player["id"] for player in players}
    guesses = set()
    for frame in _records(paths[1]):
        for each in (*frame.get("player_data", ()), *frame.get("data", ()), frame.get("ball_data")):
            if each and each.get("is_detected", each.get("is_visible")) is False:
                agent = each.get("player_id") or by_object.get(each.get("trackable_object"), BALL)
                guesses.add((frame["frame"], str(agent)))
    lineup = {}
    for each in players:
        # A red card without a time leaves only his last sighting to go by.
        goes_off = _seconds(each["end_time"] or ("0" if each.get("red_card") else None))
        lineup[str(each["id"])] = {"comes_on": _seconds(each["start_time"]), "goes_off": goes_off}
    return Extras(guesses, lineup, patience=math.inf)


def _pff(paths: Sequence[Path]) -> Extras:
    match, roster = json.loads(_bytes(paths[0]))[0], json.loads(_bytes(paths[1]))
    by_shirt = {
        (each["team"]["id"], int(each["shirtNumber"])): each["player"]["id"] for each in roster
    }
    guesses = set()
    for frame in _records(paths[2]):
        if (frame.get("ballsSmoothed") or {}).get("visibility") == "ESTIMATED":
            guesses.add((frame["frameNum"], BALL))
        for side in ("home", "away"):
            for each in frame.get(f"{side}PlayersSmoothed") or ():
                if each.get("visibility") == "ESTIMATED":
                    shirt = match[f"{side}Team"]["id"], int(each["jerseyNum"])
                    guesses.add((frame["frameNum"], str(by_shirt.get(shirt))))
    lineup = {str(each["player"]["id"]): {"starts": each["started"]} for each in roster}
    return Extras(guesses, lineup, patience=0)  # It lists everyone who is on the pitch.


def _statsperform(paths: Sequence[Path]) -> Extras:
    content = _bytes(paths[0])
    if content.lstrip().startswith(b"{"):
        live = json.loads(content)["liveData"]
        events = [*live.get("substitute", ()), *live.get("card", ())]
    else:
        events = [each.attrib for each in ElementTree.fromstring(content).iter()]
    lineup: dict[str, dict[str, Any]] = {}
    for event in events:
        changes = {"playerOnId": "comes_on", "playerOffId": "goes_off"}
        changes |= {"playerId": "goes_off"} if event.get("type") in ("RC", "Y2C") else {}
        for key in changes.keys() & event.keys():
            lineup.setdefault(event[key], {})[changes[key]] = _seconds(event.get("timeMinSec"))
    return Extras(None, lineup, patience=math.inf)


class Provider(NamedTuple):
    loader: str  # kloppy's module and function.
    files: tuple[str, ...]  # In order. The one that ends in ... may be several.
    coordinates: str  # kloppy's name for the provider's own.
    arguments: Mapping[str, Any] = {}
    extras: Callable[[Sequence[Path]], Extras] = lambda _: Extras()
    flips_y: bool = False  # kloppy turns it upside down as it reads.


_PAIR, _ALL_FRAMES = ("metadata", "tracking"), {"only_alive": False}
PROVIDERS = {
    "metrica": Provider("metrica.load_tracking_csv", ("home", "away"), "metrica", flips_y=True),
    "metrica_epts": Provider("metrica.load_tracking_epts", _PAIR, "metrica"),
    "pff": Provider(
        "pff.load_tracking", ("metadata", "roster", "tracking"), "pff", _ALL_FRAMES, _pff
    ),
    "secondspectrum": Provider("secondspectrum.load", _PAIR, "secondspectrum", _ALL_FRAMES),
    "signality": Provider("signality.load", ("metadata", "periods...", "venue"), "signality"),
    "skillcorner": Provider(
        "skillcorner.load",
        _PAIR,
        "skillcorner",
        _ALL_FRAMES | {"include_empty_frames": True},
        _skillcorner,
    ),
    "sportec": Provider("sportec.load_tracking", _PAIR, "sportec", _ALL_FRAMES),
    "statsperform": Provider(
        "statsperform.load_tracking", ("MA1", "MA25"), "sportvu", _ALL_FRAMES, _statsperform
    ),
    "tracab": Provider("tracab.load", _PAIR, "tracab", _ALL_FRAMES),
}


def load(name: str, paths: Sequence[Path]) -> tuple[Any, Extras]:
    """kloppy's dataset, in the provider's own coordinates and with every frame."""
    if name not in PROVIDERS:
        raise unknown_name("kloppy provider", name, PROVIDERS)
    provider = PROVIDERS[name]
    roles, paths = provider.files, [path.resolve() for path in paths]
    takes_several = roles[1].endswith("...")
    if len(paths) < len(roles) or (len(paths) > len(roles) and not takes_several):
        raise InputError(f"kloppy:{name} takes these files, in this order: {', '.join(roles)}.")
    module, function = provider.loader.split(".")
    try:
        loader = getattr(importlib.import_module(f"kloppy.{module}"), function)
    except ImportError as error:
        raise InputError("This format needs kloppy. Install it with: pip install kloppy") from error
    files = [paths[0], paths[1:-1], paths[-1]] if takes_several else paths
    try:
        # It warns of what it cannot work out, such as the direction of play, which is not used.
        with warnings.catch_warnings(action="ignore"):
            dataset = loader(*files, coordinates=provider.coordinates, **provider.arguments)
        return dataset, provider.extras(paths)
    except Exception as error:  # Each provider's parser fails in its own way.
        raise InputError(
            f"kloppy cannot read {', '.join(path.name for path in paths)} as {name}'s "
            f"{', '.join(roles)}: {str(error)[:200]!r} ({type(error).__name__})."
        ) from error
