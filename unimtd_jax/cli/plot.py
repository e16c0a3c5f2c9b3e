"""usage: unimtd plot IN --out=PICTURE

Draws a tracking file. One that `complete` wrote also shows filled paths, the radius and samples.

  unimtd plot full.csv --out=full.gif --pitch=soccer --seconds=60,75
"""

import math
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
    common.define(values, "seconds", tuple, "FIRST,LAST, from the scene's start; or --frames.")
    common.define(values, "labels", bool, "Name up to 40 agents; --nolabels names none.", True)
    common.define_reading(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    out = Path(common.required(values, "out"))
    common.check_outputs(inputs, out)
    frames, seconds = _span(values, "frames"), _span(values, "seconds")

    from unimtd_jax import plot

    plot.check_request(out, values.pitch)
    recording = common.read_recording(values, inputs)
    labels = recording.labels if values.labels else ()
    result = recording.as_result()
    picture = plot.Picture.of(result, values.scene, frames, seconds=seconds, labels=labels)
    plot.save(picture, out, recording.pitch)


def _span(values: flags.FlagValues, name: str) -> tuple[float, float] | None:
    span = common.numbers(name, values[name].value or [])
    if not span:
        return None
    if len(span) != 2 or not 0 <= span[0] < span[1] < math.inf:
        raise InputError(f"--{name} takes two rising numbers, such as --{name}=0,200.")
    return span[0], span[1]
