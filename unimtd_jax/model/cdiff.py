"""Cached diffusion (eq. 6): a few denoising steps around each start.

The state is a path's departure from its start, in radii, as coefficients of a basis.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from unimtd_jax.config import ModelConfig
from unimtd_jax.model import basis
from unimtd_jax.model.arrays import Paths, PointFlags, SamplePaths
from unimtd_jax.model.attention import UnidirectionalAttention
from unimtd_jax.model.extensions.anchor import Anchor
from unimtd_jax.model.layers import Mlp, normalise
from unimtd_jax.model.proposal import Proposal

Coefficients = Float[Array, "*#lead 2 coefficients"]  # Leads with [batch, agents, samples].
Step = Int[Array, "..."]  # 0 is the last and least noisy. Broadcasts against [batch, agents, 1].

_FIRST_BETA = 1e-4
# In radii: a truth that lies further from its start is fitted as if it lay this far.
_MOST_DEPARTURE = 5
_FIT_ITERATIONS = 4
# These bring the noise level, its log and the state to a size of about 1.
_LEVEL_GAIN, _HIGHEST_LEVEL, _TYPICAL_LOG_LEVEL, _STATE_GAIN = 10, 0.2, -3.5, 3
# Above 1, so that a sigmoid can keep the whole state without saturating.
_MOST_KEPT = 1.1


class Schedule(NamedTuple):
    alpha: Float[Array, " steps"]
    alpha_bar: Float[Array, " steps"]

    @classmethod
    def of(cls, config: ModelConfig) -> "Schedule":
        alpha = (
            1 - np.linspace(_FIRST_BETA, config.last_beta, config.noise_steps)[: config.cdiff_steps]
        )
        return cls(jnp.asarray(alpha), jnp.asarray(np.cumprod(alpha)))

    def add_noise(self, clean: Coefficients, noise: Coefficients, step: Step) -> Coefficients:
        alpha_bar = self.alpha_bar[step][..., None, None]
        return jnp.sqrt(alpha_bar) * clean + jnp.sqrt(1 - alpha_bar) * noise

    def noise_in(self, state: Coefficients, clean: Coefficients, step: Step) -> Coefficients:
        alpha_bar = self.alpha_bar[step][..., None, None]
        return (state - jnp.sqrt(alpha_bar) * clean) / jnp.sqrt(1 - alpha_bar)


def denoise(
    predict_noise: Callable[[Coefficients, Step], Coefficients],
    schedule: Schedule,
    noise: Float[Array, "steps *#lead 2 coefficients"],
    free: Bool[Array, "batch agents 1 1 coefficients"],
) -> Coefficients:
    """The reverse process. What is not `free` is observed, and is put back at each step."""

    def reverse_step(state: Coefficients, inputs: tuple[Step, Array]) -> tuple[Coefficients, None]:
        step, fresh = inputs
        alpha, alpha_bar = schedule.alpha[step], schedule.alpha_bar[step]
        removed = (1 - alpha) / jnp.sqrt(1 - alpha_bar) * predict_noise(state, step)
        added = jnp.where(step > 0, jnp.sqrt(1 - alpha), 0) * fresh
        return ((state - removed) / jnp.sqrt(alpha) + added) * free, None

    # The last step adds no noise, so its draw is the one that disturbs the start.
    first = jnp.sqrt(1 - schedule.alpha_bar[-1]) * noise[0] * free
    state, _ = lax.scan(reverse_step, first, (jnp.arange(len(noise)), noise), reverse=True)
    return state


class LocalBasis(NamedTuple):
    """The basis around each start: a path is `origin + unit * (scale * state) @ waves`."""

    origin: SamplePaths
    unit: Float[Array, "batch agents 1 1 time"]  # 0 where observed.
    scale: Float[Array, "batch agents 1 1 coefficients"]
    waves: Float[np.ndarray, "coefficients time"]
    free: Bool[Array, "batch agents 1 1 coefficients"]  # Bears on some hidden frame.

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
        free = anchor.hidden.astype(float) @ np.abs(waves).T > 0
        unit, scale, free = (each[:, :, None, None] for each in (unit, scale, free))
        return cls(origin, unit, scale, waves, free)

    def to_paths(self, state: Coefficients) -> SamplePaths:
        return self.origin + self.unit * jnp.matmul(
            state * self.scale, self.waves, precision="highest"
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
        return fitted / jnp.maximum(self.scale, 1e-9)


class Denoiser(nn.Module):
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

    def __call__(self, state: Coefficients, step: Step, cache: Array) -> Coefficients:
        """The clean state: a shrunken copy of the noisy one, plus a shift."""
        level = jnp.sqrt(1 - Schedule.of(self.config).alpha_bar[step])
        when = jnp.stack(
            [jnp.log(level) - _TYPICAL_LOG_LEVEL, _LEVEL_GAIN * jnp.minimum(level, _HIGHEST_LEVEL)],
            -1,
        )
        hidden = (
            cache
            + self.from_step(when)[..., None, :]
            + self.from_state(self._to_tokens(_STATE_GAIN * state))
        )
        if not self.config.cosines:
            hidden += self.attention(normalise(hidden), jnp.ones(hidden.shape[-2], bool))
            hidden += self.mlp(normalise(hidden))
        keep, shift = map(self._to_state, jnp.split(self.head(nn.relu(hidden)), 2, -1))
        return _MOST_KEPT * nn.sigmoid(keep) * state + level[..., None, None] * shift / 2

    def _to_tokens(self, state: Coefficients) -> Array:
        split = state.reshape(*state.shape[:-1], -1, self.config.cosines or self.config.patch)
        return split.swapaxes(-2, -3).reshape(*state.shape[:-2], split.shape[-2], -1)

    def _to_state(self, tokens: Array) -> Coefficients:
        split = tokens.reshape(*tokens.shape[:-1], 2, -1).swapaxes(-2, -3)
        return split.reshape(*split.shape[:-2], -1)
