"""Unidirectional attention (eq. 1 and 4): information leaves open tokens only."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from unimtd_jax.model.extensions import nearness

# The first head starts all but blind to distance.
_FIRST_LOG_SLOPE = -2.0


class UnidirectionalAttention(nn.Module):
    """Attention along the second last axis. A token may always attend to itself."""

    heads: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "*lead length width"],
        is_open: Bool[Array, "*#lead length"],
        distance: Float[Array, "*lead length length"] | None = None,
    ) -> Float[Array, "*lead length width"]:
        """Each head learns how much it prefers tokens at a small `distance`."""
        *_, length, width = tokens.shape
        query, key, value = (
            nn.Dense(width, use_bias=False, dtype=self.dtype, name=name)(tokens).reshape(
                *tokens.shape[:-1], self.heads, -1
            )
            for name in ("query", "key", "value")
        )
        logits = jnp.einsum("...qhd,...khd->...hqk", query, key, preferred_element_type=float)
        logits *= query.shape[-1] ** -0.5
        if distance is not None:
            slopes = nearness.slopes(self, self.heads, _FIRST_LOG_SLOPE)
            logits -= slopes[:, None, None] * distance[..., None, :, :]
        allowed = is_open[..., None, None, :] | jnp.eye(length, dtype=bool)
        weights = nn.softmax(logits + jnp.where(allowed, 0, -jnp.inf)).astype(self.dtype)
        mixed = jnp.einsum("...hqk,...khd->...qhd", weights, value).reshape(tokens.shape)
        return nn.Dense(width, use_bias=False, dtype=self.dtype, name="out")(mixed)
