"""Orbax checkpoints of the whole training state. The only module that imports Orbax."""

import asyncio
import contextlib
import logging
import shutil
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from unimtd_jax.errors import InputError
from unimtd_jax.training.step import TrainState

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*SingleDeviceSharding.*")
    import orbax.checkpoint as ocp

_log = logging.getLogger(__name__)


class Checkpoints:
    """Keeps the last two steps. Leaves are stored by path, so any device count can restore them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def save(self, state: TrainState) -> None:
        step = int(state.step)
        try:
            with _to_the_end():
                if step in self._manager.all_steps():  # A broken one, which `restore` passed over.
                    self._manager.delete(step)
                self._manager.save(step, args=ocp.args.StandardSave(_by_path(state)), force=True)
        except (OSError, ValueError) as error:
            for unfinished in self._folder.glob(f"{step}.*tmp*"):
                shutil.rmtree(unfinished, ignore_errors=True)
            raise InputError(
                f"Cannot save step {step} in {self._folder}; is the disk full? Earlier "
                f"checkpoints are untouched. ({_first_line(error)})"
            ) from error

    def restore(self, abstract: TrainState, shardings: TrainState) -> TrainState | None:
        """The last whole checkpoint, or None if there never was one."""
        target = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            abstract,
            shardings,
        )
        wanted, broken = _by_path(target), []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                with _to_the_end():
                    found = self._manager.restore(step, args=ocp.args.StandardRestore(wanted))
            except Exception as error:  # Orbax and TensorStore raise many kinds for a cut-off file.
                broken.append(f"step {step}: {_first_line(error)}")
                continue
            if broken:
                _log.warning("Resuming from step %d, as a later checkpoint is broken.", step)
            return jax.tree.unflatten(jax.tree.structure(target), [found[name] for name in wanted])
        if broken:
            raise InputError(f"No checkpoint in {self._folder} is whole ({broken[0]}).")
        return None


class _DrainingLoop(asyncio.SelectorEventLoop):
    """Lets every task end before it passes on the error of one."""

    def run_until_complete(self, future: Any) -> Any:
        try:
            return super().run_until_complete(future)
        except Exception:
            while tasks := asyncio.all_tasks(self):
                super().run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
            raise


@contextlib.contextmanager
def _to_the_end() -> Iterator[None]:
    """Waits for all that Orbax has begun, and leaves its exception as the only report of a failure.

    On its own, Orbax raises at the first write or read that fails, and closes its event loop. The
    others then go on writing in the background, and each prints a traceback whenever it ends.
    """
    # Orbax takes no loop from its caller, and asyncio's policies are deprecated.
    usual_loop = asyncio.new_event_loop
    asyncio.new_event_loop = asyncio.events.new_event_loop = _DrainingLoop
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        for thread in threading.enumerate():
            if type(thread).__module__.startswith("orbax."):
                thread.join()
        logging.disable(logging.NOTSET)
        asyncio.new_event_loop = asyncio.events.new_event_loop = usual_loop


def _by_path(state: TrainState) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:160]
