"""Fixed smooth bases over a window's frames, and distances between paths."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def splines(count: int, frames: int) -> Float[np.ndarray, "count frames"]:
    """Evenly spaced cubic B-splines that sum to 1; the identity with one per frame."""
    if count == frames:
        return np.eye(frames, dtype=np.float32)
    position = (np.arange(frames) + 0.5) * count / frames - 0.5
    away = np.abs(position - np.arange(count)[:, None])
    bump = np.clip(2 - away, 0, None) ** 3 - 4 * np.clip(1 - away, 0, None) ** 3
    return (bump / bump.sum(0)).astype(np.float32)


def cosines(count: int, frames: int) -> Float[np.ndarray, "count frames"]:
    """The lowest cosines, orthogonal, and scaled so that unit noise on them has unit variance."""
    waves = np.cos(np.pi * np.arange(count)[:, None] * (np.arange(frames) + 0.5) / frames)
    return (waves / np.sqrt(count * (waves**2).mean(1, keepdims=True))).astype(np.float32)


def dot(first: Float[Array, "... 2 time"], second: Float[Array, "... 2 time"]) -> Array:
    return first[..., 0, :] * second[..., 0, :] + first[..., 1, :] * second[..., 1, :]


def root(squares: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    # XLA may work `squares` out twice, rounded differently, so both branches must agree near 0.
    return jnp.where(squares > 0, jnp.sqrt(jnp.maximum(squares, 1e-36)), 0)


def length(vectors: Float[Array, "... 2 time"]) -> Float[Array, "... time"]:
    """Euclidean length, with a finite gradient at 0."""
    return jnp.sqrt(dot(vectors, vectors) + 1e-12)
