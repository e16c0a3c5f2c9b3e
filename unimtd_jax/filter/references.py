"""The paper's two reference models, which map observations straight to positions."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import FilterConfig
from unimtd_jax.filter.gaussians import Covariance, ellipse


class Reference(nn.Module):
    """`one_to_one` answers each frame as it comes. `encoder` first reads the whole track."""

    config: FilterConfig

    @nn.compact
    def __call__(
        self, xy: Float[Array, "tracks time 2"], within: Bool[Array, "tracks time"]
    ) -> tuple[Float[Array, "tracks time 2"], Covariance]:
        """`xy` is in metres, with its missing frames already imputed."""
        width, (tracks, frames, _) = self.config.width, xy.shape
        features = jnp.append(xy - xy[:, :1], 10 * jnp.diff(xy, axis=1, prepend=xy[:, :1]), -1)
        lstm = nn.RNN(nn.OptimizedLSTMCell(width), return_carry=True)
        (_, last), each = lstm(nn.relu(nn.Dense(width)(features)), seq_lengths=within.sum(1))
        if self.config.kind == "encoder":
            each = nn.Dense(frames * width)(last).reshape(tracks, frames, width)
        out = nn.Dense(4, name="head")(nn.relu(nn.Dense(width)(each)))
        along, across = jnp.unstack(jnp.exp(jnp.clip(2 * out[..., 2:] - 4, -14, 4)), axis=-1)
        return xy[:, :1] + out[..., :2], ellipse(along, across, jnp.ones_like(along, complex))
