"""The model alone, on whatever device JAX has: sampling and training."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from absl import flags

from experiments.timing import Row, model_call, seconds
from unimtd_jax import mesh as meshes
from unimtd_jax import threads
from unimtd_jax.config import preset
from unimtd_jax.data import simulate
from unimtd_jax.inference.completer import Completer
from unimtd_jax.training.completion import CompletionTask
from unimtd_jax.training.step import Stepper

PEAK = flags.DEFINE_float(
    "peak_tflops", 0, "The device's peak, such as 989 for an H100 in bfloat16."
)


class Work(NamedTuple):
    """One preset's calls, compiled."""

    name: str
    batch: int
    steps: int  # That `train` takes.
    flops: float  # Of a step.
    train: Callable[[], object]
    sample_one: Callable[[], object]
    sample_batch: Callable[[], object]


def device(_: Path) -> Iterator[Row]:
    return timed(compiled())


def compiled() -> list[Work]:
    on_cpu = jax.default_backend() == "cpu"
    batches = {"default": 32 if on_cpu else 1024, "paper": 1 if on_cpu else 64}
    return list(threads.in_order(lambda each: _work(*each, 2 if on_cpu else 20), batches.items()))


def _work(name: str, batch_per_device: int, steps: int) -> Work:
    batch = batch_per_device * jax.device_count()
    config = preset(name, {"batch_size": batch})
    task, mesh = CompletionTask(config, {"": [simulate.sport()]}), meshes.make_mesh(config.mesh)
    part = meshes.put(task.parts[0], meshes.replicated(mesh))
    state, advance = Stepper(task, mesh).begin(part)
    measured = {"radius_scale": np.ones(2, np.float32)}
    model = Completer(task.card, {"params": jax.device_get(state.params), "measured": measured})

    def train() -> object:
        nonlocal state
        state, metrics = advance(state, part, np.int32(steps))
        return metrics

    one, many = (model_call(model, scenes, 11, 20) for scenes in (jax.device_count(), batch))
    jax.block_until_ready((one(), many()))
    # XLA counts the body of a loop once, which is one step.
    return Work(name, batch, steps, advance.cost_analysis()["flops"], train, one, many)


def timed(works: list[Work]) -> Iterator[Row]:
    yield (
        "11 agents",
        "batch",
        "one scene, 20 samples, ms",
        "sampling, scenes/s",
        "training, scenes/s",
        "training, TFLOP/s",
    )
    for work in works:
        step_seconds = seconds(work.train) / work.steps
        rate = work.flops / step_seconds / 1e12
        share = f" ({rate / PEAK.value:.1%} of peak)" if PEAK.value else ""
        yield (
            f"`{work.name}`",
            f"{work.batch:,}",
            f"{1e3 * seconds(work.sample_one):.3g}",
            f"{work.batch / seconds(work.sample_batch):,.1f}",
            f"{work.batch / step_seconds:,.1f}",
            f"{rate:.3g}{share}",
        )
