"""usage: unimtd complete IN --out=OUT [--checkpoint=NAME_OR_DIR] [--samples=K] [--horizon=H]

Fills gaps, recovers hidden agents and forecasts. IN is a table (CSV, Parquet, .xlsx), tracker
text or .npz. Your rows, columns and observed values are kept as they are. If IN is a folder, each
file in it is written to the folder OUT, and a rerun skips those that are done.

  unimtd complete match.csv --out=full.csv --fps=25 --plot=full.png
  unimtd complete season --out=full_season --fps=25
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
from unimtd_jax.io.options import ROW_OPTIONS

if TYPE_CHECKING:
    from unimtd_jax.inference.completer import Completer
    from unimtd_jax.io.recording import Recording
    from unimtd_jax.tracks import Result

_PITCH_OF_UNIT = {"ft": "basketball", "yd": "football", "px": "image"}


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The file or folder to write.")
    common.define(
        values, "checkpoint", str, "general, soccer_u, nba, nfl, or a training folder.", "general"
    )
    common.define(values, "samples", int, "Also draw this many plausible completions.", 0)
    common.define(values, "seed", int, "Seeds the samples.", 0)
    common.define(
        values, "denoise", bool, "Smooth observed positions first, and make gaps of outliers."
    )
    common.define(
        values, "plot", str, "Also draw the first scene to this .png, .svg, .pdf or .gif."
    )
    common.define_reading(values, *ROW_OPTIONS)
    common.define_hosts(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    load = functools.cache(lambda: unimtd_jax.load(values.checkpoint, this_host=True))
    work = functools.partial(_complete, values, load)
    if not folder.is_folder(values, inputs):
        work(inputs, Path(common.required(values, "out")))
        return
    if values.plot:
        raise InputError("--plot draws one file, and not a folder. Use `unimtd plot` afterwards.")
    folder.each_file(values, Path(inputs[0]), load, work, ROW_OPTIONS)


def _complete(
    values: flags.FlagValues, load: Callable[[], "Completer"], inputs: list[str], out: Path
) -> None:
    common.check_outputs(inputs, out, values.plot)
    if values.plot:
        from unimtd_jax import plot

        plot.check_request(Path(values.plot), values.pitch)
    recording = common.read_recording(values, inputs, *ROW_OPTIONS)
    recording.check_output(out, values.samples)
    print(recording.describe(), file=sys.stderr)

    model = load()
    request = (recording.tracks, values.samples, values.seed)
    if values.denoise:
        from unimtd_jax.inference.denoise import complete_noisy

        result = complete_noisy(model, unimtd_jax.load_filter(), *request, pitch=recording.pitch)
    else:
        result = model.complete_tracks(*request, pitch=recording.pitch)
    recording.write(out, result)
    print(f"Wrote {out}, {_summary(recording, result)}", file=sys.stderr)
    if values.plot:
        from unimtd_jax.io import pitch

        court = model.card.court
        implied = _PITCH_OF_UNIT.get(court.unit) if court else None
        lines = recording.pitch or pitch.resolve(None, recording.tracks.position, implied)
        plot.save(plot.Picture.of(result, labels=recording.labels), Path(values.plot), lines)


def _summary(recording: "Recording", result: "Result") -> str:
    from unimtd_jax.io.recording import counted, listed

    tracks, filled = result.tracks, result.columns["filled"]
    sentences = [f"with {counted(filled.sum(), 'position')} filled."]
    if count := (tracks.hidden & ~tracks.wanted & ~filled).sum():
        sentences.append(f"{count:,} stay empty: they are beyond --max_gap.")
    if count := (tracks.wanted & ~filled).sum():
        sentences.append(f"{count:,} stay empty: nobody is observed near them in time.")
    if recording.breaks:
        sentences.append(
            f"No rows were added across {counted(recording.breaks, 'long break')}; a --max_gap as "
            "long as a break fills it."
        )
    if unseen := recording.never_seen():
        sentences.append(
            f"Never seen, and taken to be there: {listed(unseen)}. `present` can say who is not."
        )
    return " ".join(sentences)
