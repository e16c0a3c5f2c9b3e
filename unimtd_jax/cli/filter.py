"""usage: unimtd filter IN --out=OUT [--checkpoint=NAME_OR_DIR]

Cleans noisy tracks with outliers and dropouts, and follows hidden ones by those still seen, using
only the past. IN is any file or folder that `complete` reads, or - for a stream, in which each JSON
line on stdin is answered at once on stdout.

  unimtd filter tracks.csv --out=clean.csv
  echo '{"frame": 7, "tracks": {"a": [1.0, 2.0], "b": null}}' | unimtd filter -
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import unimtd_jax
from unimtd_jax.cli import common, folder
from unimtd_jax.errors import InputError

if TYPE_CHECKING:
    from unimtd_jax.inference.filtering import Filter

_ROW_OPTIONS = ("every", "max_gap")


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The file or folder to write.")
    common.define(values, "checkpoint", str, "online, pedestrian, or a training folder.", "online")
    common.define(
        values, "patience", int, "In a stream, forget an id after this many frames without it.", 250
    )
    common.define_reading(values, *_ROW_OPTIONS)
    common.define_hosts(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    load = functools.cache(lambda: unimtd_jax.load_filter(values.checkpoint))
    work = functools.partial(_filter, values, load)
    if folder.is_folder(values, inputs):
        folder.each_file(values, Path(inputs[0]), load, work, _ROW_OPTIONS)
    elif inputs == ["-"]:
        _serve(values)
    else:
        work(inputs, Path(common.required(values, "out")))


def _filter(
    values: flags.FlagValues, load: Callable[[], "Filter"], inputs: list[str], out: Path
) -> None:
    common.check_outputs(inputs, out)
    recording = common.read_recording(values, inputs, *_ROW_OPTIONS)
    recording.check_output(out, 0)
    print(recording.describe(), file=sys.stderr)
    recording.write(out, load().filter_tracks(recording.causal_tracks))
    breaks = (
        f" No rows were added across long breaks: {recording.breaks:,}." if recording.breaks else ""
    )
    print(f"Wrote {out}.{breaks}", file=sys.stderr)


def _serve(values: flags.FlagValues) -> None:
    if values.out not in (None, "-"):
        raise InputError("A stream is answered on stdout. Redirect that, in place of --out.")
    for name in _ROW_OPTIONS:
        if values[name].value is not None:
            raise InputError(f"A stream gets one answer for each line. Leave out --{name}.")
    import jax

    from unimtd_jax.inference.json_lines import serve

    # Asking JAX for any device starts every backend, and a GPU's takes memory even when idle.
    jax.config.update("jax_platforms", "cpu")
    tracker = unimtd_jax.load_filter(values.checkpoint).stream(values.fps, values.patience)
    serve(tracker, sys.stdin.buffer, sys.stdout, sys.stderr, common.read_options(values))
