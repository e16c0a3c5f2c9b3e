"""What CDiff's state stands for: a path's departure from its start, in radii and as cosines."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from unimtd_jax.config import ModelConfig
from unimtd_jax.model import basis
from unimtd_jax.model.arrays import Paths, PointFlags, SamplePaths
from unimtd_jax.model.cdiff import Coefficients, Free
from unimtd_jax.model.extensions.anchor import Anchor
from unimtd_jax.model.proposal import Proposal

# In units: a truth that lies further from its start is fitted as if it lay this far.
_MOST_DEPARTURE = 5
_FIT_ITERATIONS = 4


class LocalBasis(NamedTuple):
    """A path is `origin + unit * (scale * (state - start)) @ waves`.

    Without `radius_noise` and cosines, the state is the path itself, in spreads, as in the paper.
    """

    origin: SamplePaths
    unit: Float[Array, "batch agents 1 1 time"]  # 0 where observed.
    scale: Float[Array, "batch agents 1 1 coefficients"]
    waves: Float[np.ndarray, "coefficients time"]
    free: Free
    start: Coefficients

    @classmethod
    def around(
        cls, config: ModelConfig, proposal: Proposal, anchor: Anchor, origin: SamplePaths
    ) -> "LocalBasis":
        waves = np.eye(config.window, dtype=np.float32)
        unit, motion_radius = lax.stop_gradient((proposal.radius, proposal.motion_radius))
        scale = jnp.ones((*unit.shape[:2], 1))
        if config.cosines:
            waves = basis.cosines(config.cosines, config.window)
            # An unseen agent's place is far less sure than its motion.
            motion_share = motion_radius.sum(-1) / jnp.maximum(unit.sum(-1), 1e-9)
            scale = jnp.where(np.arange(len(waves)) > 0, motion_share[..., None], 1)
        if config.from_noise:
            origin, unit = (
                jnp.broadcast_to(anchor.path[:, :, None], origin.shape),
                anchor.error_scale,
            )
        start = jnp.zeros((*origin.shape[:-1], len(waves)))
        if not config.radius_noise:
            unit = anchor.hidden * anchor.spread[:, None, None]
            start = lax.stop_gradient(origin) / anchor.spread[:, None, None, None, None]
        free = anchor.hidden.astype(float) @ np.abs(waves).T > 0
        unit, scale, free = (each[:, :, None, None] for each in (unit, scale, free))
        return cls(origin, unit, scale, waves, free, start)

    def to_paths(self, state: Coefficients) -> SamplePaths:
        return self.origin + self.unit * jnp.matmul(
            (state - self.start) * self.scale, self.waves, precision="highest"
        )

    def to_state(self, paths: Paths, known: PointFlags) -> Coefficients:
        """The state that best fits `paths` at the `known` frames, by Landweber iteration."""
        departure = jnp.clip(
            (paths[:, :, None] - self.origin) / jnp.maximum(self.unit, 1e-9),
            -_MOST_DEPARTURE,
            _MOST_DEPARTURE,
        )
        inverse = self.waves.T / (self.waves**2).sum(1)
        fitted = jnp.zeros((*departure.shape[:-1], len(self.waves)))
        for _ in range(_FIT_ITERATIONS):
            fitted += (
                jnp.where(known[:, :, None, None], departure - fitted @ self.waves, 0) @ inverse
            )
        return self.start + fitted / jnp.maximum(self.scale, 1e-9)
