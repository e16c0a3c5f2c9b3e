"""The model alone, on whatever device JAX has: sampling and training."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from absl import flags

from experiments.timing import Row, model_call, seconds
from unimtd_jax import mesh as meshes
from unimtd_jax.config import preset
from unimtd_jax.data import simulate
from unimtd_jax.inference.completer import Completer
from unimtd_jax.training.completion import CompletionTask
from unimtd_jax.training.step import Stepper

PEAK = flags.DEFINE_float(
    "peak_tflops", 0, "The device's peak, such as 989 for an H100 in bfloat16."
)


def device(_: Path) -> Iterator[Row]:
    yield (
        "11 agents",
        "one scene, 20 samples, ms",
        "sampling, scenes/s",
        "training, scenes/s",
        "training, TFLOP/s",
    )
    on_cpu = jax.default_backend() == "cpu"
    for name, batch in (("default", 32 if on_cpu else 1024), ("paper", 1 if on_cpu else 64)):
        batch *= jax.device_count()
        config = preset(name, {"batch_size": batch})
        task, mesh = CompletionTask(config, {"": [simulate.sport()]}), meshes.make_mesh(config.mesh)
        stepper, part, steps = (
            Stepper(task, mesh),
            meshes.put(task.parts[0], meshes.replicated(mesh)),
            np.int32(2 if on_cpu else 20),
        )
        first, advance = stepper.begin(part)
        state = [first]
        model = Completer(
            task.card,
            {
                "params": jax.device_get(state[0].params),
                "measured": {"radius_scale": np.ones(2, np.float32)},
            },
        )

        def train(
            state: list = state,
            advance: jax.stages.Compiled = advance,
            inputs: tuple = (part, steps),
        ) -> object:
            state[0], metrics = advance(state[0], *inputs)
            return metrics

        step_seconds = seconds(train) / steps
        # XLA counts the body of a loop once, which is one step.
        flops = (
            stepper.advance.lower(state[0], part, steps).cost_analysis()["flops"]
            / step_seconds
            / 1e12
        )
        one, many = (
            seconds(model_call(model, scenes, 11, 20)) for scenes in (jax.device_count(), batch)
        )
        share = f" ({flops / PEAK.value / jax.device_count():.0%} of peak)" if PEAK.value else ""
        yield (
            f"`{name}`",
            f"{1e3 * one:.3g}",
            f"{batch / many:.4g}",
            f"{batch / step_seconds:.4g}",
            f"{flops:.3g}{share}",
        )
