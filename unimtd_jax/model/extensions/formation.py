"""Where unseen players probably are, if slots are identities: a Gaussian over line-ups.

A match holds only a few hundred distinct formations, too few for a network to learn this from.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from unimtd_jax.model.arrays import Paths

# Noise assumed on what is seen, as a share of the positions' standard deviation.
_RIDGE = 0.25
STATS_PER_AGENT = 4
_SOLVER_STEPS = 64
# Scales a trend so that it counts beside a position.
_TREND_SCALE = 0.2

Stats = Float[Array, "batch stats"]


def _ramp(frames: int) -> np.ndarray:
    """A constant and a trend, `[2, time]`."""
    return np.stack([np.ones(frames), np.linspace(-_TREND_SCALE, _TREND_SCALE, frames)]).astype(
        np.float32
    )


class Formation(NamedTuple):
    """Over each agent's mean position and trend, in x and y."""

    mean: Float[Array, " stats"]
    covariance: Float[Array, "stats stats"]

    @classmethod
    def fit(cls, paths: Paths) -> "Formation":
        stats = _summarise(paths)
        return cls(stats.mean(0), jnp.cov(stats.T))

    def expect(self, paths: Paths, seen: Bool[Array, "batch agents"]) -> Paths:
        """Every agent's straight path, given the paths of the seen ones."""
        known = jnp.repeat(seen, STATS_PER_AGENT, axis=1)
        noise = _RIDGE**2 * jnp.diag(self.covariance)[::2].mean()

        def times_covariance(dual: Stats) -> Stats:
            return jnp.matmul(dual * known, self.covariance, precision="highest")

        def among_known(dual: Stats) -> Stats:
            return times_covariance(dual) * known / noise + dual

        residual = jnp.where(known, _summarise(paths) - self.mean, 0)
        dual = lax.custom_linear_solve(among_known, residual, _solve, symmetric=True)
        stats = self.mean + times_covariance(dual) / noise
        ramp = _ramp(paths.shape[-1])
        return jnp.matmul(stats.reshape(*paths.shape[:-1], 2), ramp, precision="highest")


def _solve(times_matrix: Callable[[Stats], Stats], target: Stats) -> Stats:
    """Conjugate gradients, scene by scene.

    On a CPU, two of JAX's batched factorisations at once can deadlock its thread pool. JAX's own
    `cg` stops by a test, on which all devices would have to agree at every step.
    """

    def dot(first: Stats, second: Stats) -> Float[Array, "batch 1"]:
        return (first * second).sum(-1, keepdims=True)

    def improve(_: Array, state: tuple[Stats, Stats, Stats]) -> tuple[Stats, Stats, Stats]:
        found, residual, direction = state
        effect = times_matrix(direction)
        step_size = dot(residual, residual) / (dot(direction, effect) + 1e-20)
        next_residual = residual - step_size * effect
        momentum = dot(next_residual, next_residual) / (dot(residual, residual) + 1e-20)
        return found + step_size * direction, next_residual, next_residual + momentum * direction

    return lax.fori_loop(0, _SOLVER_STEPS, improve, (jnp.zeros_like(target), target, target))[0]


def _summarise(paths: Paths) -> Stats:
    fit = np.linalg.pinv(_ramp(paths.shape[-1]))
    return jnp.matmul(paths, fit, precision="highest").reshape(len(paths), -1)
