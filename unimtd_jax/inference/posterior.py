"""The cycle's beliefs on the host, in float64 and the data's unit. Points are complex numbers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from unimtd_jax import scene
from unimtd_jax.filter.cycle import PARTS, Belief
from unimtd_jax.inference.packing import pack

COLUMNS = 2 * PARTS + 10


class Posterior(NamedTuple):
    """The fields of `Belief`, for some rows."""

    mean: Complex[np.ndarray, " rows"]
    covariance: Float[np.ndarray, "rows 3"]
    gain: Float[np.ndarray, " rows"]
    used: Bool[np.ndarray, " rows"]
    observations: Int[np.ndarray, " rows"]
    step: Float[np.ndarray, " rows"]

    @staticmethod
    def pack(belief: Belief) -> Float[Array, "rows columns"]:
        return pack(belief)

    @classmethod
    def unpack(cls, packed: Float[np.ndarray, "rows columns"]) -> "Posterior":
        points, covariance = packed.T[: 2 * PARTS + 2], packed.T[2 * PARTS + 2 : -5]
        scale, gain, step = packed.T[[-5, -4, -1]].astype(float)
        used, observations = packed.T[-3:-1]
        mean = points[::2].sum(0, float) + 1j * points[1::2].sum(0, float)
        return cls(mean, (covariance * scale**2).T, gain, used > 0, observations.astype(int), step)

    @classmethod
    def empty(cls) -> "Posterior":
        return cls.unpack(np.zeros((0, COLUMNS)))

    def take(self, rows: np.ndarray) -> "Posterior":
        return Posterior(*(field[rows] for field in self))


def planes(position: Float[np.ndarray, "rows coordinates"]) -> list[Float[np.ndarray, "rows 2"]]:
    """x and y; and any z, which is filtered apart as a track along one axis."""
    return scene.planes(position, np.zeros(2))


def combine(
    ground: Posterior, height: Posterior | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the covariance matrix and the gain. A coordinate is NaN until it has been seen."""
    rows, size = len(ground.mean), 2 if height is None else 3
    mean, covariance = np.empty((rows, size)), np.zeros((rows, size, size))
    mean[:, 0], mean[:, 1] = ground.mean.real, ground.mean.imag
    covariance[:, 0, :2], covariance[:, 1, :2] = ground.covariance[:, :2], ground.covariance[:, 1:]
    unseen = np.flatnonzero(ground.observations == 0)
    mean[unseen], covariance[unseen] = np.nan, np.nan
    if height is not None:
        mean[:, 2], covariance[:, 2, 2] = height.mean.real, height.covariance[:, 0]
        flat = height.observations == 0
        mean[flat, 2], covariance[flat, 2], covariance[flat, :, 2] = np.nan, np.nan, np.nan
    return mean, covariance, ground.gain
