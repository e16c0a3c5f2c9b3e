"""Model files: weights and their card in one `.npz`. The shipped ones lie in this folder."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from unimtd_jax import files
from unimtd_jax.config import Config, Court, flatten, override
from unimtd_jax.errors import InputError, unknown_name

FORMAT_VERSION = 1
MODEL_FILE = "model.npz"
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.npz"))}

Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Card:
    """All that is needed beside the weights, and where they came from."""

    config: Config
    court: Court | None  # None for a model that works in any unit.
    trained_on: tuple[str, ...]
    step: int = 0
    validation: dict[str, float] = dataclasses.field(default_factory=dict)


def save(path: Path, card: Card, variables: Variables) -> None:
    described = dataclasses.asdict(card) | {"config": flatten(card.config)}
    arrays = traverse_util.flatten_dict(variables, sep="/")
    files.write_arrays(
        path, arrays | {"card": files.to_json(described), "format_version": FORMAT_VERSION}
    )


def locate(name: str | os.PathLike[str]) -> Path:
    """The model file of a shipped name, a training folder or a path. `./nba` is the folder."""
    if isinstance(name, str) and name in SHIPPED:
        return SHIPPED[name]
    path = files.local_path(name)
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise InputError(
                f"{path} holds no {MODEL_FILE}: no training run has saved a model there."
            )
        return path / MODEL_FILE
    if not path.is_file():
        raise unknown_name("training folder, model file or shipped checkpoint", str(name), SHIPPED)
    return path


def load(name: str | os.PathLike[str], task: str | None = None) -> tuple[Card, Variables]:
    path = locate(name)
    arrays = files.read_arrays(path)
    if "card" not in arrays or "format_version" not in arrays:
        raise InputError(f"{path} is not a model: it has no card.")
    files.check_format_version(path, int(arrays.pop("format_version")), FORMAT_VERSION)
    try:
        described = json.loads(str(arrays.pop("card")))
        court = described["court"]
        # JSON has no infinity, so a limit that was lifted is null. It only bears on training.
        fields = {name: value for name, value in described["config"].items() if value is not None}
        card = Card(
            config=override(Config(), fields),
            court=court
            and Court(**court | {name: tuple(court[name]) for name in ("origin", "team")}),
            trained_on=tuple(described["trained_on"]),
            step=described["step"],
            validation=described["validation"],
        )
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("some weights are not finite")
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model {path} is broken: {error}") from error
    if task not in (None, card.config.task):
        raise InputError(f"'{name}' is a model for `{card.config.task}`, not for `{task}`.")
    return card, traverse_util.unflatten_dict(arrays, sep="/")
