"""The device mesh, and where batches and weights lie on it."""

import contextlib
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from unimtd_jax import threads
from unimtd_jax.config import MeshConfig
from unimtd_jax.errors import InputError

AXES = ("data", "expert", "params")
# Each device repeats the optimiser's work, which would outweigh that of fewer scenes.
_LEAST_SCENES_PER_CORE = 8


def share_out_cores(batch_size: int) -> None:
    """Makes several devices of a CPU, as XLA spreads one device's small products poorly over cores.

    It does nothing once JAX has started, or where the user has chosen a number.
    """
    if jax.config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", ""):  # type: ignore[attr-defined]
        return
    most = max(min(threads.CORES, batch_size // _LEAST_SCENES_PER_CORE), 1)
    count = max(each for each in range(1, most + 1) if not batch_size % each)
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", count)


def make_mesh(config: MeshConfig, this_host: bool = False) -> Mesh:
    """A mesh over every device of every host, or of `this_host` alone."""
    chosen = jax.local_devices() if this_host else jax.devices()
    devices = len(chosen)
    shape = (
        config.data or devices // (config.expert * config.params),
        config.expert,
        config.params,
    )
    if np.prod(shape) != devices:
        raise InputError(
            f"The mesh flags (data {config.data or 'any'}, expert {config.expert}, params "
            f"{config.params}) must multiply to the number of devices, which is {devices}."
        )
    return jax.make_mesh(shape, AXES, axis_types=(AxisType.Auto,) * len(AXES), devices=chosen)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_scene(mesh: Mesh) -> NamedSharding:
    """Every device takes a part of the batch, whatever else it splits."""
    return NamedSharding(mesh, PartitionSpec(AXES))


def by_weight(mesh: Mesh, tree: Any) -> Any:
    """Shardings for weights, or for any state that mirrors them."""

    def place(path: Any, leaf: Any) -> NamedSharding:
        axes: list[str | None] = [None] * leaf.ndim
        if leaf.ndim > 1:
            if "expert_" in jax.tree_util.keystr(path) and not leaf.shape[0] % mesh.shape["expert"]:
                axes[0] = "expert"
            if not leaf.shape[-1] % mesh.shape["params"]:
                axes[-1] = "params"
        return NamedSharding(mesh, PartitionSpec(*axes))

    return jax.tree_util.tree_map_with_path(place, tree)


def on_cpu(tree: Any) -> Any:
    """A program that takes these runs on the CPU, even beside an accelerator."""
    return jax.device_put(tree, jax.local_devices(backend="cpu")[0])


def put(tree: Any, shardings: Any) -> Any:
    """Host arrays, which every host holds whole, to the devices."""

    def put_leaf(leaf: Any, sharding: NamedSharding) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(put_leaf, tree, jax.tree.broadcast(shardings, tree))
