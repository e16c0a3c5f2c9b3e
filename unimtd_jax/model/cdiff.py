"""Cached diffusion (eq. 6): the last few denoising steps, from the decoder's own paths."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.attention import UnidirectionalAttention
from unimtd_jax.model.layers import Mlp
from unimtd_jax.model.proposal import Proposal

# A path's frames, or its cosines. It leads with [batch, agents, samples].
Coefficients = Float[Array, "*#lead 2 coefficients"]
Free = Bool[Array, "batch agents 1 1 coefficients"]  # Bears on a hidden frame: the paper's 1 - M.
Step = Int[Array, "..."]  # 0 is the last and least noisy. Broadcasts against [batch, agents, 1].

_FIRST_BETA = 1e-4
# These bring the noise level and its log to a size of about 1.
_LEVEL_GAIN, _HIGHEST_LEVEL, _TYPICAL_LOG_LEVEL = 10, 0.2, -3.5


class Schedule(NamedTuple):
    alpha: Float[Array, " steps"]
    alpha_bar: Float[Array, " steps"]

    @classmethod
    def of(cls, config: ModelConfig) -> "Schedule":
        alpha = (
            1 - np.linspace(_FIRST_BETA, config.last_beta, config.noise_steps)[: config.cdiff_steps]
        )
        return cls(jnp.asarray(alpha), jnp.asarray(np.cumprod(alpha)))

    def level(self, step: Step) -> Array:
        """The noise's standard deviation, which broadcasts against a state."""
        return jnp.sqrt(1 - self.alpha_bar[step])[..., None, None]

    def add_noise(self, clean: Coefficients, noise: Coefficients, step: Step) -> Coefficients:
        return jnp.sqrt(self.alpha_bar[step])[..., None, None] * clean + self.level(step) * noise

    def noise_in(self, state: Coefficients, clean: Coefficients, step: Step) -> Coefficients:
        return (state - jnp.sqrt(self.alpha_bar[step])[..., None, None] * clean) / self.level(step)

    def features(self, step: Step) -> Float[Array, "... 1 2"]:
        level = self.level(step)
        return jnp.append(
            jnp.log(level) - _TYPICAL_LOG_LEVEL,
            _LEVEL_GAIN * jnp.minimum(level, _HIGHEST_LEVEL),
            -1,
        )


def denoise(
    predict_noise: Callable[[Coefficients, Coefficients, Step], Coefficients],
    schedule: Schedule,
    start: Coefficients,
    noise: Float[Array, "steps *#lead 2 coefficients"],
    free: Free,
) -> Coefficients:
    """The reverse process. `predict_noise` also takes the state with the observed put back."""

    def reverse_step(state: Coefficients, inputs: tuple[Step, Array]) -> tuple[Coefficients, None]:
        step, fresh = inputs
        alpha = schedule.alpha[step]
        predicted = predict_noise(state, jnp.where(free, state, start), step)
        added = jnp.where(step > 0, jnp.sqrt(1 - alpha), 0) * fresh
        removed = (1 - alpha) / schedule.level(step) * predicted
        return (state - removed) / jnp.sqrt(alpha) + added, None

    # The last step adds no noise, so its draw is the one that disturbs the start.
    steps = jnp.arange(len(noise))
    first = schedule.add_noise(start, jnp.where(free, noise[0], start), steps[-1])
    return lax.scan(reverse_step, first, (steps, noise), reverse=True)[0]


def to_tokens(state: Coefficients, per_token: int) -> Float[Array, "... tokens values"]:
    split = state.reshape(*state.shape[:-1], -1, per_token)
    return split.swapaxes(-2, -3).reshape(*state.shape[:-2], split.shape[-2], -1)


def from_tokens(tokens: Float[Array, "... tokens values"]) -> Coefficients:
    split = tokens.reshape(*tokens.shape[:-1], 2, -1).swapaxes(-2, -3)
    return split.reshape(*split.shape[:-2], -1)


class Denoiser(nn.Module):
    """As printed: attention over the sample, plus the cached features, gives the noise."""

    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        self.embed = nn.Dense(config.width)
        shape = (config.window // config.patch, config.width)
        self.time = self.param("time", nn.initializers.normal(0.3), shape)
        self.attention = UnidirectionalAttention(config.heads, self.dtype)
        self.head = Mlp(config.denoiser_width, 2 * config.patch)

    def cache(
        self, proposal: Proposal, features: Float[Array, "batch agents samples features"]
    ) -> Float[Array, "batch agents 1 tokens width"]:
        """The encoder's output, and nothing of the start."""
        return proposal.encoded[:, :, None]

    def __call__(
        self, state: Coefficients, restored: Coefficients, step: Step, cache: Array
    ) -> Coefficients:
        tokens = self.embed(to_tokens(state, self.config.patch)) + self.time
        features = tokens + self.attention(tokens, jnp.ones(tokens.shape[-2], bool)) + cache
        when = jnp.broadcast_to(Schedule.of(self.config).features(step), (*tokens.shape[:-1], 2))
        inputs = [to_tokens(restored, self.config.patch), features, when]
        return from_tokens(self.head(jnp.concatenate(inputs, -1)))
