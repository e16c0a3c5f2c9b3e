"""Each agent's own axes, along and across its heading, so that no direction is learned twice."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Heading(NamedTuple):
    """Turns arrays of the shape `[batch, agents, ..., 2, any]`."""

    cos: Float[Array, "batch agents"]
    sin: Float[Array, "batch agents"]

    @classmethod
    def along(cls, direction: Float[Array, "batch agents 2"]) -> "Heading":
        """An agent that does not move keeps the scene's axes."""
        x, y = direction[..., 0] + 1e-4, direction[..., 1]
        size = jnp.sqrt(x**2 + y**2 + 1e-12)
        return cls(x / size, y / size)

    def to_agent(self, vectors: Array) -> Array:
        return self._replace(sin=-self.sin).to_scene(vectors)

    def to_scene(self, vectors: Array) -> Array:
        cos, sin = (each.reshape(*each.shape, *[1] * (vectors.ndim - 2)) for each in self)
        x, y = vectors[..., :1, :], vectors[..., 1:, :]
        return jnp.concatenate([cos * x - sin * y, sin * x + cos * y], -2)
