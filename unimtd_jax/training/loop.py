"""The one training loop, for UniMTD, the filter and the learned baselines."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from unimtd_jax import mesh as meshes
from unimtd_jax.errors import InputError
from unimtd_jax.training.checkpoints import Checkpoints
from unimtd_jax.training.step import Stepper, TrainState
from unimtd_jax.training.task import Task
from unimtd_jax.training.workdir import Workdir

STEPS_PER_PART = 50


def train(task: Task, folder: Path, stop_at: int | None = None) -> TrainState:
    """Trains to the config's last step, or to `stop_at` or a signal, from the last checkpoint."""
    config, workdir = task.card.config, Workdir(folder)
    mesh = meshes.make_mesh(config.mesh)
    last = min(config.steps, stop_at or config.steps)
    with workdir.claim(task), _stop_requests() as stop:
        multihost_utils.sync_global_devices("claimed")
        stepper, checkpoints = Stepper(task, mesh), Checkpoints(folder / "checkpoints")
        restored = checkpoints.restore(stepper.abstract_state, stepper.shardings)
        if restored and int(restored.step) >= last:
            state = restored  # Nothing is left to compile for.
        else:
            state, advance = stepper.begin(task.parts[0], restored)
        step = int(state.step)
        workdir.start_logs(step)

        def validate(provisional: bool) -> None:
            figures, variables = task.validate(state.average)
            _check_finite(figures, step)
            if not provisional:
                workdir.log(step, "validation", figures)
            card = dataclasses.replace(task.card, step=step, validation=figures)
            workdir.offer(card, variables, provisional)

        if step == 0 and task.fine_tunes:  # So that fine-tuning never ends worse than it began.
            validate(provisional=False)
        elif step >= last:
            validate(provisional=True)
        part_index, part = -1, None
        bar = tqdm(
            desc="train",
            initial=step,
            total=config.steps,
            unit="step",
            disable=jax.process_index() > 0,
        )
        with bar:
            while step < last:
                if part_index != (turn := step // STEPS_PER_PART % len(task.parts)):
                    part_index, part = turn, None  # Frees the old part first.
                    part = meshes.put(task.parts[turn], meshes.replicated(mesh))
                periods = (
                    config.log_every,
                    config.save_every,
                    STEPS_PER_PART if len(task.parts) > 1 else last,
                    last,
                )
                count = min(period - step % period for period in periods)
                started = time.perf_counter()
                state, metrics = advance(state, part, np.int32(count))
                figures = {name: float(value) for name, value in jax.device_get(metrics).items()}
                scenes = count * config.batch_size * config.accumulate
                step += count
                _check_finite(figures, step)
                workdir.log(
                    step,
                    "train",
                    figures | {"scenes_per_second": scenes / (time.perf_counter() - started)},
                )
                bar.set_postfix(loss=f"{figures['loss']:.4g}", refresh=False)
                bar.update(count)
                if multihost_utils.process_allgather(np.array(stop.is_set())).any():
                    last = step
                scheduled = step % config.save_every == 0 or step == config.steps
                if scheduled:
                    validate(provisional=False)
                if scheduled or step == last:
                    checkpoints.save(state)
                if step == last and not scheduled:
                    validate(provisional=True)
    return state


def _check_finite(figures: dict[str, float], step: int) -> None:
    if not all(map(math.isfinite, figures.values())):
        raise InputError(
            f"The loss is not finite by step {step}. The last good checkpoint is kept; try a lower "
            "--learning_rate in another --workdir."
        )


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request to save and stop."""
    stop = threading.Event()
    handled = (
        (signal.SIGTERM, signal.SIGINT)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    earlier = {number: signal.signal(number, lambda *_: stop.set()) for number in handled}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
