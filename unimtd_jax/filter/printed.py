"""The prediction-update cycle just as the paper prints it, to compare ours with."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import FilterConfig
from unimtd_jax.filter.gaussians import Covariance

Carry = tuple[Array, Array]  # An LSTM's cell and hidden state.

_LOG_DEVIATION_LIMITS = (-7, 2)


class Gaussian(NamedTuple):
    mean: Float[Array, "*lead 2"]
    covariance: Covariance


class PrintedState(NamedTuple):
    predictor: Carry
    updater: Carry
    estimate: Float[Array, "tracks 2"]  # The last frame's, with its mask.
    seen: Bool[Array, " tracks"]


class Network(nn.Module):
    """EMB, RNN and MLP, in the paper's words."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, carry: Carry, inputs: list[Array]) -> tuple[Carry, Array]:
        embedded = nn.relu(nn.Dense(self.width, name="embed")(jnp.column_stack(inputs)))
        carry, hidden = nn.OptimizedLSTMCell(self.width, name="lstm")(carry, embedded)
        mixed = nn.relu(nn.Dense(self.width, name="mix")(hidden))
        return carry, nn.Dense(self.outputs, name="head")(mixed)


class PrintedCycle(nn.Module):
    """One frame. Its networks see positions in metres, with 0 in place of a missing one."""

    config: FilterConfig

    def blank_state(self, tracks: int) -> PrintedState:
        carry = (jnp.zeros((tracks, self.config.width)),) * 2
        return PrintedState(carry, carry, jnp.zeros((tracks, 2)), jnp.zeros(tracks, bool))

    @nn.compact
    def __call__(
        self,
        state: PrintedState,
        observation: Float[Array, "tracks 2"],
        seen: Bool[Array, " tracks"],
        teacher_forcing: Array | bool = False,
    ) -> tuple[PrintedState, tuple[Gaussian, Gaussian]]:
        """The next state; and the posterior and the prior. Pretraining feeds on `observation`."""
        width = self.config.width
        inputs = [state.estimate * state.seen[:, None], state.seen]
        predictor, out = Network(width, 5, name="predictor")(state.predictor, inputs)  # Eq. 1.
        prior = Gaussian(out[:, :2], _covariance(out[:, 2:]))
        masked = jnp.where(seen[:, None], observation, 0)
        inputs = [*prior, masked, seen]
        updater, out = Network(width, 4, name="updater")(state.updater, inputs)  # Eq. 2.
        gain = nn.softplus(out[:, :1])
        posterior = Gaussian((1 - gain) * prior.mean + gain * masked, _covariance(out[:, 1:]))
        estimate = jnp.where(teacher_forcing, masked, posterior.mean)
        return PrintedState(predictor, updater, estimate, seen), (posterior, prior)


def _covariance(out: Float[Array, "tracks 3"]) -> Covariance:
    """From two log deviations and a correlation, as is usual in a mixture density network."""
    x, y = jnp.exp(jnp.clip(out[:, :2], *_LOG_DEVIATION_LIMITS)).T
    return jnp.stack([x * x, jnp.tanh(out[:, 2]) * x * y, y * y], -1)
