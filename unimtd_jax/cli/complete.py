"""usage: unimtd complete IN --out=OUT [--checkpoint=NAME_OR_DIR] [--samples=K] [--horizon=H]

Fills gaps, recovers hidden agents and forecasts. IN is a table (CSV, TSV, Parquet), tracker text
or .npz. Your rows, columns and observed values are kept as they are.

  unimtd complete match.csv --out=full.csv --fps=25 --plot=full.png
"""

import sys
from pathlib import Path

from absl import flags

from unimtd_jax.cli import common

_PITCH_OF_UNIT = {"ft": "basketball", "yd": "football", "px": "image"}


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The file to write.")
    common.define(
        values, "checkpoint", str, "general, soccer_u, nba, nfl, or a training folder.", "general"
    )
    common.define(values, "samples", int, "Also draw this many plausible completions.", 0)
    common.define(values, "horizon", int, "Forecast this many frames past each scene's end.", 0)
    common.define(values, "max_gap", int, "Leave whole any gap longer than this many frames.")
    common.define(values, "seed", int, "Seeds the samples.", 0)
    common.define(
        values, "denoise", bool, "Smooth observed positions first, and make gaps of outliers."
    )
    common.define(
        values, "plot", str, "Also draw the first scene to this .png, .svg, .pdf or .gif."
    )
    common.define_reading(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    out = Path(common.required(values, "out"))
    common.check_outputs(inputs, out, values.plot)
    if values.plot:
        from unimtd_jax import plot

        plot.check_request(Path(values.plot), values.pitch)
    recording = common.read_recording(values, inputs)
    recording.check_output(out, values.samples)

    import unimtd_jax

    model = unimtd_jax.load(values.checkpoint)
    request = (recording.tracks, values.samples, values.horizon, values.max_gap, values.seed)
    if values.denoise:
        from unimtd_jax.inference.denoise import complete_noisy

        result = complete_noisy(model, unimtd_jax.load_filter(), *request)
    else:
        result = model.complete_tracks(*request)
    recording.write(out, result)
    filled = result.columns["filled"].sum()
    left = (result.tracks.hidden & ~result.columns["filled"]).sum()
    why = (
        "they are beyond --max_gap"
        if values.max_gap is not None
        else "nobody is observed near them in time"
    )
    print(
        f"Wrote {out}, with {filled:,} positions filled."
        + (f" {left:,} stay empty: {why}." if left else ""),
        file=sys.stderr,
    )
    if values.plot:
        court = model.card.court
        plot.save(
            plot.Picture.of(result),
            Path(values.plot),
            recording.options.pitch or _PITCH_OF_UNIT.get(court.unit if court else ""),
        )
