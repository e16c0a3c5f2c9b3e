"""From a scene's coordinates to the model's, and back."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from unimtd_jax.config import Court, ModelConfig
from unimtd_jax.model.arrays import Paths, by_agent, dot, mean_where, safe_sqrt
from unimtd_jax.model.extensions.gaps import Gaps, at
from unimtd_jax.scene import Scene

# The spread, in mean steps: assumed where no agent is seen twice, and held within these limits.
_ASSUMED_SPREAD, _LEAST_SPREAD, _MOST_SPREAD = 30, 10, 3000


class Units(NamedTuple):
    centre: Float[Array, "batch 2"]
    mean_step: Float[Array, " batch"]  # Distance per frame; 0 if the scene shows no scale at all.
    spread: Float[Array, " batch"]  # Root mean square distance from the centre, in mean steps.
    mirror: Float[Array, "batch 2"]  # -1 on an axis that is turned over, else 1.

    @classmethod
    def of(cls, scene: Scene, court: Court | None, config: ModelConfig) -> "Units":
        """The court's units, or without one, those of each scene's observed points."""
        seen = by_agent(scene.observed & scene.present)
        paths = jnp.where(seen[:, :, None], scene.xy.transpose(0, 2, 3, 1), 0)
        centre = mean_where(paths, seen[:, :, None], (1, 3))
        mirror = jnp.ones_like(centre)
        if court is not None:
            step = jnp.full(len(centre), court.pace)
            if config.centred:
                return cls(centre, step, court.spread / step, mirror)
            # Turning all play into one quarter of the court leaves a quarter as much to learn.
            mirror = jnp.where(config.symmetric & (centre < 0), -1, mirror)
            return cls(jnp.zeros_like(centre), step, court.spread / step, mirror)
        squares = ((paths - centre[:, None, :, None]) ** 2).sum(2)
        spread = safe_sqrt(mean_where(squares, seen, (1, 2)))
        previous = Gaps.of(seen).previous
        elapsed = jnp.arange(seen.shape[-1]) - previous
        travel = paths - at(paths, previous)
        speed = safe_sqrt(dot(travel, travel)) / jnp.maximum(elapsed, 1)
        moved = seen & (elapsed > 0)
        step = jnp.where(
            moved.any((1, 2)), mean_where(speed, moved, (1, 2)), spread / _ASSUMED_SPREAD
        )
        step = jnp.maximum(step, spread / _MOST_SPREAD)
        in_steps = jnp.maximum(spread / jnp.where(step > 0, step, 1), _LEAST_SPREAD)
        return cls(centre, step, in_steps, mirror)

    def to_paths(self, scene: Scene) -> Paths:
        """Observed positions in the model's layout and units; 0 elsewhere."""
        xy = jnp.where(
            (scene.observed & scene.present)[..., None], scene.xy - self.centre[:, None, None], 0
        )
        return self.to_moves(xy)

    def to_moves(self, vectors: Float[Array, "batch time agents 2"]) -> Paths:
        unit = self.mirror * jnp.where(self.mean_step > 0, self.mean_step, 1)[:, None]
        return vectors.transpose(0, 2, 3, 1) / unit[:, None, :, None]

    def to_xy(self, paths: Paths) -> Float[Array, "batch time agents 2"]:
        unit = self.mirror * self.mean_step[:, None]
        scaled = paths * unit[:, None, :, None] + self.centre[:, None, :, None]
        return scaled.transpose(0, 3, 1, 2)
