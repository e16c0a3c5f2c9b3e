"""usage: unimtd train --data=PATH --workdir=DIR [--preset=NAME] [--init=NAME_OR_DIR] [--steps=N]

Trains or fine-tunes a model. The same command again resumes. DIR then works as a --checkpoint.

  unimtd train --data=simulated_sport --workdir=run --preset=tiny
  unimtd train --data=match.csv --workdir=tuned --init=general
"""

import dataclasses
import sys
from pathlib import Path

from absl import flags

from unimtd_jax import config as configs
from unimtd_jax.cli import common
from unimtd_jax.errors import InputError

_FINE_TUNING = {
    "steps": 1000,
    "save_every": 200,
    "learning_rate": 5e-4,
    "batch_size": 32,
    "keep_best": True,
}
# Fine-tuning is for data like these, so what stood in for unknown data is turned off.
_OWN_DATA = {
    "scenes.shares": (),
    "scenes.shaky": 0.0,
    "scenes.slowest": 1.0,
    "scenes.backwards": 0.0,
    "scenes.recordings": configs.SceneConfig.recordings,
}


def define(values: flags.FlagValues) -> None:
    common.define(
        values, "data", tuple, "Corpora, tracking files, folders of them, or simulated_sport."
    )
    common.define(values, "workdir", str, "The folder for checkpoints, logs and the model.")
    common.define(values, "preset", str, f"One of {', '.join(configs.PRESETS)}.")
    common.define(values, "init", str, "A model to fine-tune: a shipped name or a training folder.")
    common.define(values, "stop_at", int, "Save and stop at this step, to resume later.")
    for name, (default, metadata) in configs.fields(configs.Config()).items():
        common.define(values, name, type(default), metadata["doc"])
    common.define_reading(values)
    common.define_hosts(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    common.expect_inputs(inputs, 0)
    workdir = Path(common.required(values, "workdir"))
    changes = {
        name: common.numbers(name, value) if isinstance(value, list) else value
        for name in configs.flatten(configs.Config())
        if (value := values[name].value) is not None
    }
    config = configs.preset(values.preset or "default", changes)
    common.join_hosts(values)

    from unimtd_jax import compilation, mesh, weights
    from unimtd_jax.data.sources import load_sources
    from unimtd_jax.training import loop
    from unimtd_jax.training.task import Task
    from unimtd_jax.training.workdir import Workdir

    compilation.use_cache()
    init = weights.load(values.init) if values.init else None
    if init and not values.preset:
        config = configs.override(init[0].config, _FINE_TUNING | _OWN_DATA | changes)
    if config.mesh == configs.MeshConfig() and not (values.distributed or values.coordinator):
        mesh.share_out_cores(config.batch_size)
    names = (values.data or []) if config.task == "filter" else common.required(values, "data")
    sources = load_sources(names, common.read_options(values))
    # These have changed since version 1, whose runs go on with what they were then.
    retrained = values.init in ("general", "online")
    changed = retrained or values.preset in ("general", "paper")
    stored = Workdir(workdir).config_from_version_1() if changed else None
    if stored and (retrained or _kind(stored) == _kind(config)):
        config = configs.override(stored, changes)
        if retrained:
            card, variables = weights.load(workdir)
            before = card.trained_on[: len(card.trained_on) - len(sources)]
            init = dataclasses.replace(card, trained_on=before), variables
    if init and init[0].config.task != config.task:
        raise InputError(f"--init is a model for `{init[0].config.task}`, and the preset is not.")
    task: Task
    if config.task == "module":
        raise InputError("A module of your own is trained from Python, by `ModuleTask`.")
    if config.task == "filter":
        from unimtd_jax.training.filtering import FilterTask
        from unimtd_jax.training.printed_filter import PrintedFilterTask

        kind = PrintedFilterTask if config.filter.kind == "printed" else FilterTask
        task = kind(config, sources, init)
    else:
        from unimtd_jax.training.completion import CompletionTask

        task = CompletionTask(config, sources, init)
    step = int(loop.train(task, workdir, values.stop_at).step)
    rest = "" if step >= config.steps else " The same command resumes."
    print(f"Saved step {step} of {config.steps} in {workdir}.{rest}", file=sys.stderr)
    if step < min(config.steps, values.stop_at or config.steps):
        raise KeyboardInterrupt  # A signal stopped it, so a script must not carry on as if done.


def _kind(config: configs.Config) -> tuple:
    """What sets `general` and `paper` apart from the other presets, in any version."""
    return config.task, config.model.relative, config.model.anchor, config.model.patch
