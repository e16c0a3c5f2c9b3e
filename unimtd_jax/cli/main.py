"""Finds the subcommand, parses its flags, and turns bad input into one line on stderr.

A command's module imports nothing heavy until it runs, so that `--help` is instant.
"""

import ctypes
import gc
import importlib
import os
import platform
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import NoReturn

from absl import flags

from unimtd_jax import threads
from unimtd_jax.errors import InputError, unknown_name

COMMANDS = {
    "demo": "complete simulated plays with shipped weights, and draw one",
    "complete": "fill gaps, recover hidden agents and forecast",
    "filter": "clean noisy tracks causally, in a file or a live stream",
    "train": "train or fine-tune a model; the same command again resumes",
    "evaluate": "score a model beside interpolation",
    "prepare": "turn provider downloads into a training corpus",
    "plot": "draw tracks as a picture or an animation",
}
# Exit statuses. The last two are a shell's for SIGINT and SIGPIPE.
_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141
_M_ARENA_MAX = -8  # From glibc's malloc.h.
_OBJECTS_PER_COLLECTION = 30_000


def run_as_process() -> NoReturn:
    """`main`, with the settings that only the owner of a process may make."""
    # NumPy, Arrow and the threads share few heaps, so that each reuses what the others have freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Training frees little, and its devices would queue for a shared heap.
    if platform.libc_ver()[0] == "glibc" and sys.argv[1:2] != ["train"]:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, max(threads.CORES // 2, 1))
    # Importing and tracing make millions of objects, which frequent collections walk in vain.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    status = main()
    gc.freeze()  # Or Python would search all that JAX has made for garbage, only to exit.
    raise SystemExit(status)


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if name in ("--help", "-h", "help"):
            listing = "\n".join(f"  {command:9} {job}" for command, job in COMMANDS.items())
            print(f"usage: unimtd COMMAND [FLAGS]\n\n{listing}\n\nSee also: unimtd COMMAND --help")
        elif name == "--version":
            from unimtd_jax import __version__

            print(__version__)
        else:
            _run(name, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except (InputError, flags.Error, OSError) as error:
        print(f"unimtd: {' '.join(str(error).split())}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _run(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    command = importlib.import_module(f"unimtd_jax.cli.{name}")
    values = flags.FlagValues()
    command.define(values)
    if {"--help", "-h"} & set(arguments):
        print(command.__doc__, "Flags (--flagfile=FILE reads more, one a line):", sep="\n")
        for flag in (values[each] for each in values):
            default = (
                "" if flag.default in (None, False, []) else f" Default: {flag.default_unparsed}."
            )
            line = f"  --{flag.name:22} {flag.help}{default}"
            print(textwrap.fill(line, 100, subsequent_indent=" " * 27))
        return
    _refuse_urls(each.removeprefix("--flagfile=") for each in arguments if "--flagfile=" in each)
    try:
        inputs = values([name, *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        short = {each.rpartition(".")[2]: each for each in reversed(list(values))}
        if error.flagname in short:
            raise InputError(
                f"There is no flag '{error.flagname}'. Did you mean '{short[error.flagname]}'?"
            ) from error
        raise unknown_name("flag", error.flagname, values) from error
    given = [values[each].value for each in values if not each.endswith("_column")]
    _refuse_urls([inputs, *given])
    command.run(values, inputs)


def _refuse_urls(values: Iterable[object]) -> None:
    from unimtd_jax import files

    for value in values:
        if isinstance(value, list):
            _refuse_urls(value)
        elif isinstance(value, str):
            files.local_path(os.path.expandvars(value))
