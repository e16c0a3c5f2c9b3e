"""Local paths, whole-or-nothing writes, strict JSON, and `.npz` archives without pickles."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unimtd_jax.errors import InputError

MAX_ARCHIVE_BYTES = 32 * 2**30
# `Path` turns `gs://bucket` into `gs:/bucket`. One letter before the colon is a Windows drive.
_URL = re.compile(r"://|^[A-Za-z][A-Za-z0-9+.-]+:/")


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path`, unless it is a URL, which would silently become a folder on this host."""
    if _URL.search(os.fspath(path)):
        raise InputError(
            f"{path} is a URL, and only local paths are read or written. Download the file, or "
            "mount the bucket and name a path in it: `gcsfuse BUCKET FOLDER` for gs://, or "
            "`mount-s3 BUCKET FOLDER` for s3://."
        )
    return Path(path)


def files_in(path: Path) -> list[Path]:
    """The file itself, or those anywhere within a folder."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    found = (
        sorted(each for each in path.rglob("[!.]*") if each.is_file()) if path.is_dir() else [path]
    )
    if not found:
        raise InputError(f"The folder {path} is empty.")
    return found


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if the block succeeds.

    A symbolic link is written through, and so is a pipe or a device.
    """
    path = local_path(path)
    is_stream = path.exists() and not path.is_file()
    try:
        with _copied_to(path) if is_stream else _renamed_to(path) as scratch:
            yield scratch
    except BrokenPipeError:  # The reader has all that it wants.
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def remove_partial(path: Path) -> None:
    """What a process that was killed has left of `path`."""
    for scratch in path.parent.glob(".partial-*"):
        if scratch.name.split("-", 2)[-1] == path.name:
            scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _renamed_to(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _copied_to(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) / path.name
        yield scratch
        with scratch.open("rb") as written, path.open("wb") as stream:
            shutil.copyfileobj(written, stream)


def to_json(value: Any, indent: int | None = None) -> str:
    """Valid JSON, in which NaN and the infinities are null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    # Not `np.savez`, which takes some names for keywords, and which ones depends on its version.
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    path = local_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            size = sum(member.file_size for member in archive.zip.infolist())
            if size > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GB")
            # Release 0.1 stored that keyword as an array, under NumPy before 2.2.
            names = [name for name in archive.files if name != "allow_pickle"]
            return {name: np.asarray(archive[name]) for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an .npz archive: {error}.") from error


def check_format_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade unimtd-jax."
        )
