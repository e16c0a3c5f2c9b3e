"""One command on every file of a folder: in one process, or shared out over several hosts."""

import contextlib
import gc
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from unimtd_jax import __version__
from unimtd_jax.cli import common
from unimtd_jax.errors import InputError

# Within the output folder: for each finished file, what it was made from.
_RECEIPTS = ".unimtd"
# These flags have no bearing on what is written.
_IMMATERIAL = ("out", "checkpoint", "distributed", "coordinator", "processes", "process_id")


def is_folder(values: flags.FlagValues, inputs: list[str]) -> bool:
    if inputs and Path(inputs[0]).is_dir():
        common.expect_inputs(inputs, 1)
        return True
    if values.distributed or values.coordinator:
        raise InputError("Hosts share out the files of a folder, so name a folder.")
    return False


def _this_hosts_files(values: flags.FlagValues, folder: Path) -> list[Path]:
    """Call it before JAX is used, as it joins the other hosts. It leaves them again."""
    out = Path(common.required(values, "out"))
    if out.exists() and not out.is_dir():
        raise InputError(f"{folder} is a folder, so --out must be one too, and {out} is a file.")
    if folder.resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out={out} holds the inputs, which are never written over.")

    from unimtd_jax import files

    found = [
        path
        for path in files.files_in(folder)
        if not path.resolve().is_relative_to(out.resolve())
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not (values.distributed or values.coordinator):
        return found

    import jax

    common.join_hosts(values)
    host, hosts = jax.process_index(), jax.process_count()
    # Nothing more passes between them, so none need wait for a slow one, or die with one.
    jax.distributed.shutdown()
    return sorted(found, key=lambda path: -path.stat().st_size)[host::hosts]


def each_file(
    values: flags.FlagValues,
    folder: Path,
    load: Callable[[], object],
    work: Callable[[list[str], Path], None],
    row_options: Sequence[str],
) -> None:
    """Calls `work(inputs, out)` for each file that is not done with these flags and this model."""
    paths = _this_hosts_files(values, folder)
    common.read_options(values, *row_options)  # Bad flags and models are refused once.
    load()

    from unimtd_jax import files, weights

    out = Path(values.out)
    settings = {name: values[name].value for name in values if name not in _IMMATERIAL}
    settings["model"] = hashlib.sha256(weights.locate(values.checkpoint).read_bytes()).hexdigest()
    failed, skipped = [], 0
    for path in paths:
        name = path.relative_to(folder)
        target, receipt = out / name, out / _RECEIPTS / f"{name}.json"
        try:
            given = path.stat()
            made_from = files.to_json([__version__, given.st_size, given.st_mtime_ns, settings])
            with contextlib.suppress(OSError, UnicodeError):
                if target.is_file() and receipt.read_text() == made_from:
                    skipped += 1
                    continue
            receipt.unlink(missing_ok=True)
            files.remove_partial(target)
            gc.collect()  # So that nothing of the last file is left in memory.
            work([str(path)], target)
            with files.atomic(receipt) as scratch:
                scratch.write_text(made_from)
        except Exception as error:  # Whatever is wrong with one file, the others are still wanted.
            cause = str(error) if isinstance(error, InputError | OSError) else repr(error)
            cause = " ".join(cause.removeprefix(f"{path}: ").split())
            print(f"Left out {path}: {cause}", file=sys.stderr)
            failed.append(str(name))
    written = len(paths) - len(failed) - skipped
    print(f"{out}: {written:,} written, and {skipped:,} done already.", file=sys.stderr)
    if failed:
        from unimtd_jax.io.recording import counted, listed

        raise InputError(f"Left out {counted(len(failed), 'file')}: {listed(failed)}.")
