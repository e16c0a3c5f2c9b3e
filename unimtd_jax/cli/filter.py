"""usage: unimtd filter IN --out=OUT [--checkpoint=NAME_OR_DIR]

Cleans noisy tracks with outliers and dropouts, using only the past. IN is any file that `complete`
reads, or - for a stream, in which each JSON line on stdin is answered at once on stdout.

  unimtd filter tracks.csv --out=clean.csv
  echo '{"frame": 7, "tracks": {"a": [1.0, 2.0], "b": null}}' | unimtd filter -
"""

import sys
from pathlib import Path

from absl import flags

import unimtd_jax
from unimtd_jax.cli import common
from unimtd_jax.errors import InputError


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The file to write.")
    common.define(values, "checkpoint", str, "online, pedestrian, or a training folder.", "online")
    common.define(
        values, "patience", int, "In a stream, forget an id after this many frames without it.", 250
    )
    common.define_reading(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    if inputs == ["-"]:
        if values.out not in (None, "-"):
            raise InputError("A stream is answered on stdout. Redirect that, in place of --out.")
        from unimtd_jax.inference.json_lines import serve

        tracker = unimtd_jax.load_filter(values.checkpoint).stream(values.fps, values.patience)
        serve(tracker, sys.stdin.buffer, sys.stdout, sys.stderr, common.read_options(values))
        return
    out = Path(common.required(values, "out"))
    common.check_outputs(inputs, out)
    recording = common.read_recording(values, inputs)
    recording.check_output(out, 0)
    recording.write(out, unimtd_jax.load_filter(values.checkpoint).filter_tracks(recording.tracks))
    print(f"Wrote {out}.", file=sys.stderr)
