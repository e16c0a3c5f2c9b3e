"""Fixed smooth bases over a window's frames."""

import numpy as np
from jaxtyping import Float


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
