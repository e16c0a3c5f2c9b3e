"""Where unseen players probably are, if slots are identities: a Gaussian over line-ups.

A match holds only a few hundred distinct formations, too few for a network to learn this from.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from unimtd_jax.model.gaps import Paths

# Noise assumed on what is seen, as a share of the positions' standard deviation.
_RIDGE = 0.25
STATS_PER_AGENT = 4


def _ramp(frames: int) -> np.ndarray:
    """A constant and a trend, `[2, time]`; the trend's scale makes it count beside positions."""
    return np.stack([np.ones(frames), np.linspace(-0.2, 0.2, frames)]).astype(np.float32)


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
        variances = jnp.diag(self.covariance)
        noise = _RIDGE**2 * variances[::2].mean() * jnp.eye(len(variances))
        among_known = self.covariance * known[:, None] * known[:, :, None] + noise
        surprise = jnp.where(known, _summarise(paths) - self.mean, 0)
        pull = cho_solve(cho_factor(among_known), surprise[..., None])[..., 0]
        stats = self.mean + jnp.matmul(pull, self.covariance, precision="highest")
        ramp = _ramp(paths.shape[-1])
        return jnp.matmul(stats.reshape(*paths.shape[:-1], 2), ramp, precision="highest")


def _summarise(paths: Paths) -> Float[Array, "batch stats"]:
    fit = np.linalg.pinv(_ramp(paths.shape[-1]))
    return jnp.matmul(paths, fit, precision="highest").reshape(len(paths), -1)
