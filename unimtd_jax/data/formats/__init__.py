"""Tracking files in and out. A file becomes `Tracks` here, once, and a `Result` goes back."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from unimtd_jax import files
from unimtd_jax.data.formats.arrays import ArrayRecording
from unimtd_jax.data.options import FORMATS, ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError, unknown_name

if TYPE_CHECKING:
    from unimtd_jax.data.formats.table import TableRecording


class Recording(Protocol):
    tracks: Tracks
    options: ReadOptions  # As given, with what the format itself implies.

    def as_result(self) -> Result:
        """What `complete` wrote into this file, if anything."""

    def check_output(self, path: Path, samples: int) -> None:
        """Refuses, before any work, a path that `write` could not serve."""

    def write(self, path: Path, result: Result) -> None: ...


def read(paths: Path | Sequence[Path], options: ReadOptions) -> Recording:
    """Only kloppy's providers take more than one path."""
    first, *others = [paths] if isinstance(paths, Path) else paths
    if first.suffix.lower() == ".npz" and not others:
        return ArrayRecording(files.read_arrays(first), options)
    return read_table([first, *others], options)


def read_table(paths: Sequence[Path], options: ReadOptions) -> "TableRecording":
    # Arrays need no pandas, and start sooner without it.
    from unimtd_jax.data.formats import kloppy, providers, sheet

    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
    name = (options.format or "").lower()
    if name.startswith("kloppy:"):
        table, fps = kloppy.load(name.removeprefix("kloppy:"), paths)
        options = dataclasses.replace(options, format="long", fps=options.fps or fps)
        return providers.interpret(sheet.from_frame(table), options)
    if name and name not in FORMATS:
        raise unknown_name("format", name, FORMATS)
    if len(paths) > 1:
        raise InputError(f"Unexpected argument '{paths[1]}': only kloppy's formats take two files.")
    try:
        options = dataclasses.replace(options, format=name or None)
        return providers.interpret(sheet.read(paths[0], options.encoding), options)
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from error
