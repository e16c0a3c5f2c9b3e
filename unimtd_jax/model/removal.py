"""Progressive removal (eq. 2 and 3): open the hidden tokens that look most like real ones."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

# Scores this close are a tie. Equal tokens differ by rounding, which depends on the agents' order.
TIE = 1e-5
_MOST_UNROLLED = 10


class Scorer(nn.Module):
    """Predicts each token's distance from the twin encoder's, without seeing the twin."""

    width: int
    layers: int
    blocks: int

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch agents tokens width"], block: int
    ) -> Float[Array, "batch agents tokens"]:
        which_block = self.param("block", nn.initializers.zeros, (self.blocks, self.width))
        features = nn.Dense(self.width)(lax.stop_gradient(tokens)) + which_block[block]
        for _ in range(self.layers):
            # Within a loop, devices would exchange this layer's gradient once for every token.
            lstm = nn.RNN(
                nn.OptimizedLSTMCell(self.width), unroll=min(tokens.shape[2], _MOST_UNROLLED)
            )
            features = lstm(features)
        return nn.Dense(1)(features)[..., 0]


def open_most_confident(
    distance: Float[Array, "batch agents tokens"],
    shut: Bool[Array, "batch agents tokens"],
    count: Int[Array, " batch"],
) -> Bool[Array, "batch agents tokens"]:
    """The `count` shut tokens of least `distance`, less any that tie across the cut."""
    candidates = lax.stop_gradient(jnp.where(shut, distance, jnp.inf))
    flat = jnp.pad(candidates.reshape(len(shut), -1), ((0, 0), (0, 1)), constant_values=jnp.inf)
    # A sort, as `lax.top_k` would gather the whole batch onto every device.
    first_left_out = jnp.take_along_axis(jnp.sort(flat), count[:, None], axis=1)
    return candidates < first_left_out[..., None] - TIE
