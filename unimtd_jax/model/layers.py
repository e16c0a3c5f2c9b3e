"""Plain layers that several parts share."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

# Output layers are scaled down, so that one optimiser step moves a path only slightly.
HEAD_SCALE = 0.3
# For a softmax whose row may have nothing to attend to, where minus infinity would give NaN.
MASKED_LOGIT = -1e9


def normalise(features: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """RMS normalisation of the last axis, without a learned scale."""
    return features * lax.rsqrt(jnp.mean(features**2, -1, keepdims=True) + 1e-6)


def head(name: str, features: Array, outputs: int) -> Array:
    """An output layer that starts at 0. It belongs to the compact module that calls this."""
    return nn.Dense(outputs, kernel_init=nn.initializers.zeros, name=f"head_{name}")(features)


class Mlp(nn.Module):
    hidden: int
    out: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, features: Float[Array, "*lead width"]) -> Float[Array, "*lead out"]:
        rows = features.reshape(-1, features.shape[-1])
        hidden = nn.relu(nn.Dense(self.hidden, dtype=self.dtype)(rows))
        return nn.Dense(self.out, use_bias=False, dtype=self.dtype)(hidden).reshape(
            *features.shape[:-1], self.out
        )
