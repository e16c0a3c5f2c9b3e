"""Tracking files in and out. A file becomes `Tracks` here, once, and a `Result` goes back.

The readers are imported when they are used: flags need no NumPy, and arrays need no pandas.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unimtd_jax.errors import InputError
from unimtd_jax.io.options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

    from unimtd_jax.io.kloppy import DatasetRecording
    from unimtd_jax.io.recording import Recording
    from unimtd_jax.io.table import TableRecording


def read(paths: Path | Sequence[Path], options: ReadOptions) -> "Recording":
    """Only kloppy's providers take more than one path."""
    from unimtd_jax import files

    first, *others = map(files.local_path, [paths] if isinstance(paths, Path) else paths)
    for path in (first, *others):
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
    name = (options.format or "").lower()
    if name.startswith("kloppy:"):
        from unimtd_jax.io import kloppy

        return kloppy.read(name.removeprefix("kloppy:"), [first, *others], options)
    if others:
        raise InputError(
            f"Unexpected argument '{others[0]}': only kloppy's formats take two files."
        )
    if first.suffix.lower() == ".npz":
        from unimtd_jax.io.arrays import ArrayRecording

        return ArrayRecording(files.read_arrays(first), options)
    from unimtd_jax.io import sheet
    from unimtd_jax.io.table import TableRecording

    try:
        return TableRecording(sheet.read(first, options.encoding), options)
    except InputError as error:
        raise InputError(f"{first}: {error}") from error


def from_table(table: "pd.DataFrame", options: ReadOptions) -> "TableRecording":
    """A long or wide table. `to_frame` gives it back."""
    from unimtd_jax.io import sheet
    from unimtd_jax.io.table import TableRecording

    return TableRecording(sheet.from_frame(table), options)


def from_dataset(dataset: Any, options: ReadOptions) -> "DatasetRecording":
    """A kloppy `TrackingDataset`. `to_dataset` gives it back."""
    from unimtd_jax.io.kloppy import DatasetRecording

    return DatasetRecording(dataset, options)
