"""usage: unimtd plot IN --out=PICTURE

Draws a tracking file. One that `complete` wrote also shows filled paths, the radius and samples.

  unimtd plot full.csv --out=full.gif --pitch=soccer --frames=100,300
"""

from pathlib import Path

from absl import flags

from unimtd_jax.cli import common
from unimtd_jax.errors import InputError


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "A .png, .svg or .pdf; or a .gif for an animation.")
    common.define(values, "scene", int, "Which scene, counted from 0.", 0)
    common.define(
        values,
        "frames",
        tuple,
        "FIRST,END, counted from the scene's start. By default, around the first gap.",
    )
    common.define_reading(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    out = Path(common.required(values, "out"))
    common.check_outputs(inputs, out)
    span = common.numbers("frames", values.frames or [])
    if span and not (len(span) == 2 and 0 <= span[0] < span[1] < 2**53):
        raise InputError("--frames takes FIRST,END, such as --frames=0,200.")

    from unimtd_jax import plot

    plot.check_request(out, values.pitch)
    recording = common.read_recording(values, inputs)
    picture = plot.Picture.of(
        recording.as_result(), values.scene, (int(span[0]), int(span[1])) if span else None
    )
    plot.save(picture, out, recording.options.pitch)
