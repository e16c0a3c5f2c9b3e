"""Whole-or-nothing writes, and `.npz` archives that never hold pickles."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unimtd_jax.errors import InputError

MAX_ARCHIVE_BYTES = 32 * 2**30


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            size = sum(member.file_size for member in archive.zip.infolist())
            if size > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GB")
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an .npz archive: {error}.") from error


def check_format_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade unimtd-jax."
        )
