"""Pytrees as single arrays in blocks of fixed sizes, as each further array or size costs time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def pack(tree: Any) -> Float[Array, "rows columns"]:
    """Leaves with the rows as their first axis, side by side."""
    parts = [
        part.reshape(len(leaf), -1)
        for leaf in jax.tree.leaves(tree)
        for part in ((leaf.real, leaf.imag) if jnp.iscomplexobj(leaf) else (leaf,))
    ]
    return jnp.concatenate(parts, 1, jnp.float32)


def unpack(columns: Any, like: Any) -> Any:
    """Undoes `pack`, on the device or the host. `like` gives the shapes, for any number of rows."""
    first = 0

    def take(leaf: Any) -> Any:
        nonlocal first
        start, first = first, first + math.prod(leaf.shape[1:])
        return columns[:, start:first].reshape(len(columns), *leaf.shape[1:])

    def restore(leaf: Any) -> Any:
        return take(leaf) + 1j * take(leaf) if leaf.dtype.kind == "c" else take(leaf)

    return jax.tree.map(restore, like)


def in_blocks(call: Callable[..., Array], sizes: Sequence[int], *arrays: np.ndarray) -> np.ndarray:
    """`call` on the rows of `arrays`, padded to blocks of the rising `sizes`."""
    rows = len(arrays[0])
    size = next((size for size in sizes if rows <= 3 * size), sizes[-1])
    outputs = []
    for first in range(0, rows, size):
        block = [array[first : first + size] for array in arrays]
        if missing := size - len(block[0]):
            block = [np.concatenate([each, each[:1].repeat(missing, 0)]) for each in block]
        outputs.append(call(*block))
    return np.asarray(outputs[0])[:rows] if len(outputs) == 1 else np.concatenate(outputs)[:rows]
