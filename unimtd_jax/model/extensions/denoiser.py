"""A cheap denoiser, which predicts the clean state as a gated copy of the noisy one."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.attention import UnidirectionalAttention
from unimtd_jax.model.cdiff import Coefficients, Schedule, Step, from_tokens, to_tokens
from unimtd_jax.model.layers import Mlp, normalise
from unimtd_jax.model.proposal import Proposal

# Brings the state to a size of about 1.
_STATE_GAIN = 3
# Above 1, so that a sigmoid can keep the whole state without saturating.
_MOST_KEPT = 1.1


class GatedDenoiser(nn.Module):
    """One narrow layer. Cosines are one token per agent; single frames are the encoder's tokens."""

    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config, width = self.config, self.config.denoiser_width
        self.to_cache = nn.Dense(width, dtype=self.dtype)
        self.from_tokens = nn.Dense(width, use_bias=False, dtype=self.dtype)
        self.from_state = nn.Dense(width, use_bias=False, dtype=self.dtype)
        self.from_step = nn.Dense(width, use_bias=False)
        self.attention = UnidirectionalAttention(config.heads, self.dtype)
        self.mlp = Mlp(width, width, self.dtype)
        per_token = 2 * (config.cosines or config.patch)  # For each, a share to keep and a shift.
        self.head = nn.Dense(2 * per_token, kernel_init=nn.initializers.zeros)

    def cache(
        self, proposal: Proposal, features: Float[Array, "batch agents samples features"]
    ) -> Float[Array, "batch agents samples tokens width"]:
        """What every step is told of the scene and of its start."""
        cache = self.to_cache(features)[..., None, :]
        if not self.config.cosines:
            cache += self.from_tokens(normalise(proposal.tokens))[:, :, None]
        return cache

    def __call__(
        self, state: Coefficients, restored: Coefficients, step: Step, cache: Array
    ) -> Coefficients:
        """The noise that leaves a shrunken copy of `restored`, plus a shift."""
        config, schedule = self.config, Schedule.of(self.config)
        tokens = to_tokens(_STATE_GAIN * restored, config.cosines or config.patch)
        hidden = cache + self.from_step(schedule.features(step)) + self.from_state(tokens)
        if not config.cosines:
            hidden += self.attention(normalise(hidden), jnp.ones(hidden.shape[-2], bool))
            hidden += self.mlp(normalise(hidden))
        keep, shift = map(from_tokens, jnp.split(self.head(nn.relu(hidden)), 2, -1))
        clean = _MOST_KEPT * nn.sigmoid(keep) * restored + schedule.level(step) * shift / 2
        return schedule.noise_in(state, clean, step)
