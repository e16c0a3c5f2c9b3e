"""The prediction-update cycle: one pure step, for training, files and streams alike.

It never sees a position, only each observation's step from the one before. Its networks see those
steps turned to the track's heading and divided by a running scale, so one set of weights serves
any origin, direction and unit.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import FilterConfig
from unimtd_jax.filter.gaussians import Covariance, Vector, ellipse, square, to_vector, to_xy

_SCALE_IN_METRES = 0.05
_SCALE_RATE = 0.15


class Frame(NamedTuple):
    """One frame of some tracks."""

    step: Float[Array, "tracks 2"]  # From the track's last observation; ignored if not seen.
    seen: Bool[Array, " tracks"]
    fresh: Bool[Array, " tracks"]  # A new track takes this place, from this frame on.
    fps: Float[Array, " tracks"]  # 0 where unknown.


class Mixture(NamedTuple):
    """The prior, from the last observation before this frame."""

    log_weight: Float[Array, "tracks components"]
    mean: Vector  # [tracks, components]
    covariance: Covariance  # [tracks, components, 3]


class Belief(NamedTuple):
    offset: Vector  # Of the mean from the last observation, this frame's included.
    covariance: Covariance  # 0 until the track has shown a scale.
    gain: Float[Array, " tracks"]
    prior: Mixture
    prior_counts: Bool[Array, " tracks"]  # False while there was nothing to predict from.

    def packed(self) -> Float[Array, "... 6"]:
        """The offset, the covariance and the gain."""
        return jnp.concatenate([to_xy(self.offset), self.covariance, self.gain[..., None]], -1)


class State(NamedTuple):
    """All zeros for a new track."""

    predictor: Float[Array, "tracks 2*width"]
    updater: Float[Array, "tracks 2*width"]
    offset: Vector
    velocity: Vector
    innovation: Vector  # Of the last frame; 0 if it was missing.
    last_step: Vector  # Between the last two observations, per frame.
    covariance: Covariance
    scale: Array  # The typical size of an innovation; 0 until there was one.
    gain: Array
    missed: Array  # Frames since the last observation.
    sightings: Array


def blank_state(config: FilterConfig, tracks: int) -> State:
    memory, vector, number = (
        jnp.zeros((tracks, 2 * config.width)),
        jnp.zeros(tracks, complex),
        jnp.zeros(tracks),
    )
    return State(
        memory, memory, vector, vector, vector, vector, jnp.zeros((tracks, 3)), *[number] * 4
    )


class Recurrent(nn.Module):
    """An embedding, an LSTM and a head. The gates are one matrix product, for speed."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, memory: Array, features: list[Array]) -> tuple[Array, Array]:
        embedded = nn.relu(nn.Dense(self.width)(jnp.stack(features, -1, dtype=float)))
        cell, hidden = jnp.split(memory, 2, -1)
        gates = nn.Dense(4 * self.width)(jnp.append(embedded, hidden, -1))
        write, forget, read, content = jnp.split(gates, 4, -1)
        cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(content)
        hidden = nn.sigmoid(read) * jnp.tanh(cell)
        mixed = nn.relu(nn.Dense(self.width)(jnp.append(embedded, hidden, -1)))
        head = nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.01), name="head")
        return jnp.append(cell, hidden, -1), head(mixed)


class Cycle(nn.Module):
    config: FilterConfig

    @nn.compact
    def __call__(self, state: State, frame: Frame, trusting: Any = False) -> tuple[State, Belief]:
        """With `trusting`, each observation is taken as it is: the paper's pretraining."""
        config = self.config
        state = jax.tree.map(
            lambda leaf: jnp.where(frame.fresh.reshape(-1, *[1] * (leaf.ndim - 1)), 0, leaf), state
        )
        started = state.sightings > 0
        compared = frame.seen & started
        step = jnp.where(compared, to_vector(frame.step), 0)
        scale = jnp.full_like(state.scale, _SCALE_IN_METRES) if config.metres else state.scale
        context = [
            jnp.log1p(state.missed),
            state.missed > 0,
            *(1 / (1 + state.sightings) ** power for power in (0.5, 2)),
            (frame.fps > 0) * (not config.metres),
            jnp.log(jnp.where(frame.fps > 0, jnp.clip(frame.fps, 1, 60), 10) / 10)
            * (not config.metres),
        ]
        predictor, velocity, prior = self._predict(state, scale, context)
        prior_mean = (jnp.exp(prior.log_weight) * prior.mean).sum(-1)
        prior_counts = started & (scale > 0)

        innovation = jnp.where(compared, step - prior_mean, 0)
        surprise = lax.stop_gradient(jnp.abs(innovation))
        unscaled = scale == 0
        scale = jnp.where(unscaled, surprise, scale)
        heading = _heading(velocity + jnp.where(state.sightings == 1, step, 0))
        view = _Viewer(heading, scale)
        own_step = step / (state.missed + 1)
        spread = (
            jnp.exp(prior.log_weight) * (prior.covariance[..., 0] + prior.covariance[..., 2])
        ).sum(-1)
        features = [
            *view(innovation),
            *view(jnp.where(compared, own_step - velocity, 0)),
            *view(jnp.where(compared, own_step - state.last_step, 0)),
            view.size(square(velocity)),
            view.size(spread),
            frame.seen,
            unscaled,
            *context,
        ]
        updater, out = Recurrent(config.width, 4, name="updater")(state.updater, features)

        # Eq. 2, with one gain along the heading and one across it.
        gains = (
            jnp.where((trusting | unscaled | ~started)[:, None], 1, nn.sigmoid(2 * out[:, :2]))
            * frame.seen[:, None]
        )
        local = innovation * heading.conj()
        posterior = prior_mean + heading * (
            gains[:, 0] * local.real + 1j * gains[:, 1] * local.imag
        )
        variances = scale[:, None] ** 2 * jnp.exp(jnp.clip(3 * out[:, 2:], -14, 14) - 1)
        # Without an observation, doubt can only grow.
        covariance = ellipse(variances[:, 0], variances[:, 1], heading) + jnp.where(
            frame.seen[:, None], 0, state.covariance
        )

        rate = jnp.maximum(1 / jnp.maximum(state.sightings, 1), _SCALE_RATE) * (
            surprise > 1e-3 * scale
        )
        ratio = jnp.clip(surprise / jnp.where(scale > 0, scale, 1), 0.05, 1000)
        following = State(
            predictor=predictor,
            updater=updater,
            offset=jnp.where(started, posterior - step, 0),
            velocity=velocity,
            innovation=innovation,
            last_step=jnp.where(compared, own_step, state.last_step),
            covariance=covariance,
            scale=jnp.maximum(scale * ratio**rate, 1e-3 * lax.stop_gradient(jnp.abs(velocity))),
            gain=gains.mean(-1),
            missed=jnp.where(frame.seen, 0, state.missed + 1),
            sightings=state.sightings + frame.seen,
        )
        # Nothing is remembered from before a track's first observation.
        begun = following.sightings > 0
        following = jax.tree.map(
            lambda leaf: jnp.where(begun.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0), following
        )
        # Measured on validation tracks, so that the ellipse holds its 90%.
        reported = following.covariance * self.get_variable("measured", "covariance_scale", 1.0)
        return following, Belief(following.offset, reported, following.gain, prior, prior_counts)

    def _predict(
        self, state: State, scale: Array, context: list[Array]
    ) -> tuple[Array, Vector, Mixture]:
        """Eq. 1: a new velocity from the last update, and a mixture around where that leads."""
        config, velocity = self.config, state.velocity
        observed = state.missed == 0
        heading = _heading(velocity + jnp.where(state.sightings == 2, state.last_step, 0))
        view = _Viewer(heading, scale)
        mismatch = jnp.where(observed, state.last_step - velocity, 0)
        features = [
            *view(state.innovation),
            *view(mismatch),
            *view(state.offset * observed),
            view.size(square(velocity)),
            view.size(state.covariance[:, 0] + state.covariance[:, 2]),
            state.gain,
            *context,
        ]
        memory, out = Recurrent(config.width, 5 + 5 * config.components, name="predictor")(
            state.predictor, features
        )
        along, across, reset, keep, turn = out[:, :5].T
        local = state.innovation * heading.conj()
        correction = heading * (
            nn.sigmoid(2 * along - 1) * local.real + 1j * nn.sigmoid(2 * across - 1) * local.imag
        )
        # Speed cannot grow by itself, so a long coast stays bounded.
        velocity = velocity * nn.sigmoid(2 * keep + 5) * jnp.exp(0.2j * jnp.tanh(turn)) + correction
        velocity += nn.sigmoid(2 * reset - 3) * jnp.where(observed, state.last_step - velocity, 0)

        logit, forward, sideways, *log_variances = jnp.unstack(
            out[:, 5:].reshape(len(out), 5, -1), axis=1
        )
        heading, scale = heading[:, None], scale[:, None]
        nudge = heading * scale * (jnp.tanh(forward) + 1j * jnp.tanh(sideways)) / 2
        wider = 2.0 * jnp.arange(config.components)
        var_along, var_across = (
            scale**2 * jnp.exp(jnp.clip(3 * each + wider, -14, 14)) for each in log_variances
        )
        mean = (state.offset + velocity)[:, None] + nudge
        return (
            memory,
            velocity,
            Mixture(nn.log_softmax(2 * logit), mean, ellipse(var_along, var_across, heading)),
        )


def run(
    model: Cycle, variables: Any, state: State, frames: Frame, trusting: Any = False
) -> tuple[State, Belief]:
    """The cycle over `frames`, whose first axis is time."""

    def step(state: State, frame: Frame) -> Any:
        return model.apply(variables, state, frame, trusting)

    return lax.scan(step, state, frames)


def _heading(velocity: Vector) -> Vector:
    """A unit vector; along x for a track that has not moved."""
    speed = jnp.abs(velocity)
    return lax.stop_gradient(jnp.where(speed > 0, velocity / jnp.where(speed > 0, speed, 1), 1))


class _Viewer(NamedTuple):
    """Turns vectors into features that have no unit and no direction."""

    heading: Vector
    scale: Array

    def __call__(self, vector: Vector) -> list[Array]:
        local = vector * self.heading.conj() / self._unit
        softened = local / jnp.sqrt(1 + square(local) / 9)
        return [softened.real, softened.imag, jnp.log(square(local) + 1e-2) / 3]

    def size(self, squared: Array) -> Array:
        return jnp.log(jnp.minimum(squared / self._unit**2, 1e8) + 1e-2) / 3

    @property
    def _unit(self) -> Array:
        return jnp.where(self.scale > 0, self.scale, 1)
