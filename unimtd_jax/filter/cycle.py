"""The prediction-update cycle: one pure step, for training, files and streams alike.

Its networks never see a position. They see displacements, turned to the track's heading and divided
by a running scale, so one set of weights serves any origin, direction and unit. Time counts in the
track's own usual interval, a *step*. Only an observation changes the state: a missing frame is a
question put to it, so the answers do not depend on which missing frames are asked about.
"""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import FilterConfig
from unimtd_jax.filter.gaussians import (
    Covariance,
    Vector,
    direction,
    ellipse,
    square,
    to_vector,
    to_xy,
    trace,
)

# The steps for which the cycle extrapolates a missing track. Not round, so no frame falls on it.
HORIZON = 2.618
# A float64 is exactly the sum of three float32, so differences keep their digits at any origin.
PARTS = 3
PAPER_FPS = 16.0

_SCALE_IN_METRES = 0.05
_SMALLEST_SCALE = 1e-30  # Its reciprocal still fits a float32.
_SCALE_RATE = 0.15  # The weight of each innovation in the running geometric mean.
_SCALE_RATIOS = (0.05, 1000.0)  # One innovation counts as no less, and no more, than these scales.
_SCALE_PER_SPEED = 1e-3  # The least scale, so that a perfectly straight track can still turn.
# The most that one interval shortens and lengthens the step: it settles near their lower quartile.
_STEP_FALL, _STEP_RISE = 1.3, 1.1
_ELAPSED_RANGE = (1e-3, 1e6)
_MEMORY = 30.0  # Steps after which a velocity says little about where the track is.
# An observation is wild if it misses the prior by this many scales plus this many steps' travel.
_GATE_SCALES, _GATE_TRAVEL = 60.0, 10.0
_SPEED_KEPT = 0.99
_MOST_REJECTIONS = 3
_YOUNG = 3  # Up to this many observations, the scale itself may come from a wild one.
_LOG_VARIANCE_LIMIT = 14.0
_CONTEXT_FPS = (1.0, 10.0, 60.0)  # The lowest, the typical and the highest rate told apart.


class Frame(NamedTuple):
    """One frame of some tracks."""

    position: Float[Array, "tracks parts 2"]  # From `split`; NaN for a coordinate that is missing.
    interval: Float[Array, " tracks"]  # The time since the track's last frame with a coordinate.
    in_seconds: Bool[Array, " tracks"]  # Otherwise time counts frames.
    fresh: Bool[Array, " tracks"]  # A new track takes this place, from this frame on.


class Mixture(NamedTuple):
    """The prior, relative to the last observation before this frame."""

    log_weight: Float[Array, "tracks components"]
    mean: Vector  # [tracks, components]
    covariance: Covariance  # [tracks, components, 3], in squared scales.
    scale: Float[Array, " tracks"]  # 0 while there is nothing to predict from.


class Belief(NamedTuple):
    """Without an observation, it is about no more than `HORIZON` steps past the last one."""

    origin: Float[Array, "tracks parts 2"]  # The last observation that was used.
    offset: Vector  # Of the mean from `origin`.
    covariance: Covariance  # In squared scales, which a float32 holds in any unit.
    scale: Float[Array, " tracks"]  # 0 until the track has moved.
    gain: Float[Array, " tracks"]
    used: Bool[Array, " tracks"]  # This frame had an observation, and it was not wild.
    observations: Float[Array, " tracks"]  # Used since the track began, or began afresh.
    step: Float[Array, " tracks"]  # 0 until the second observation.


class FilterState(NamedTuple):
    """All zeros for a new track."""

    predictor: Float[Array, "tracks memory"]
    updater: Float[Array, "tracks memory"]
    origin: Float[Array, "tracks parts 2"]
    covariance: Covariance  # In squared scales.
    imputed: Float[Array, "tracks 2"]  # Steps for which only the other coordinate was observed.
    offset: Vector
    velocity: Vector  # Per step, as are the next two.
    innovation: Vector
    observed_velocity: Vector  # Between the last two observations.
    rejected: Vector  # The last wild observation, from `origin`.
    rejections: Array  # In a row.
    rejected_time: Array  # From the last observation that was used to the last wild one.
    scale: Array  # The typical size of an innovation.
    top_speed: Array  # Slowly forgotten, so that moving off after a stop is not wild.
    step: Array
    elapsed: Array  # Steps between the last two observations.
    gain: Array
    repeated: Array  # 1 if the last observation equalled the one before.
    observations: Array


def blank_state(config: FilterConfig, tracks: int) -> FilterState:
    def zeros(*shape: int, dtype: Any = np.float32) -> Any:
        return np.zeros((tracks, *shape), dtype)

    memory, vector = zeros(2 * config.width), zeros(dtype=np.complex64)
    return FilterState(
        memory, memory, zeros(PARTS, 2), zeros(3), zeros(2), *[vector] * 5, *[zeros()] * 9
    )


def split(position: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... parts 2"]:
    """Float32 parts that add up to each float64 position."""
    parts = np.empty((*position.shape[:-1], PARTS, 2), np.float32)
    for part in range(PARTS):
        parts[..., part, :] = position
        position = position - parts[..., part, :]
    return parts


class Recurrent(nn.Module):
    """An embedding, an LSTM and a head. The gates are one matrix product, for speed."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, memory: Array, features: list[Array]) -> tuple[Array, Array]:
        embedded = nn.relu(nn.Dense(self.width)(jnp.stack(features, -1, dtype=jnp.float32)))
        cell, hidden = jnp.split(memory, 2, -1)
        gates = nn.Dense(4 * self.width)(jnp.append(embedded, hidden, -1))
        write, forget, read, content = jnp.split(gates, 4, -1)
        cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(content)
        hidden = nn.sigmoid(read) * jnp.tanh(cell)
        mixed = nn.relu(nn.Dense(self.width)(jnp.append(embedded, hidden, -1)))
        head = nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.01), name="head")
        return jnp.append(cell, hidden, -1), head(mixed)


class Cycle(nn.Module):
    """The filter's step in a plane. Numbers beside the networks' outputs are initial biases."""

    config: FilterConfig

    @nn.compact
    def __call__(
        self, state: FilterState, frame: Frame, teacher_forcing: Any = False
    ) -> tuple[FilterState, tuple[Belief, Mixture]]:
        """Takes one frame of some independent tracks.

        Args:
            state: From `blank_state`, or from the call before.
            frame: The observations, with the time since each track's last one.
            teacher_forcing: Take each observation as it is, as in the paper's pretraining.

        Returns:
            The next state; and the posterior and the prior for this frame.
        """
        tracks = len(state.scale)
        chex.assert_shape(frame.position, (tracks, PARTS, 2))
        chex.assert_shape([frame.interval, frame.in_seconds, frame.fresh], (tracks,))
        chex.assert_shape([state.predictor, state.updater], (tracks, 2 * self.config.width))
        state = _where(frame.fresh, blank_state(self.config, 1), state)
        started, given = state.observations > 0, ~jnp.isnan(frame.position[:, 0])
        position = jnp.nan_to_num(frame.position)
        seen = jnp.where(started, given.any(-1), given.all(-1))
        interval = state.rejected_time + frame.interval
        step = jnp.where(state.step > 0, state.step, interval)
        elapsed = jnp.clip(interval / jnp.where(step > 0, step, 1), *_ELAPSED_RANGE)
        elapsed = jnp.where(state.step > 0, elapsed, 1)
        scale = jnp.full_like(state.scale, _SCALE_IN_METRES) if self.config.metres else state.scale
        context = self._context(state, frame.in_seconds)
        predictor, velocity, mixture = self._predict(state, scale, context)
        bias = (jnp.exp(mixture.log_weight) * mixture.mean).sum(-1)

        # A coordinate that is missing, or back after a while, says nothing about the motion.
        informative = given & (state.imputed < HORIZON) & started[:, None]
        expected = state.offset + (velocity + bias) * _travel(elapsed)
        moved = to_vector(jnp.where(informative, (position - state.origin).sum(1), to_xy(expected)))
        innovation = moved - expected
        wild, restart = _gate(state, moved, innovation, velocity, scale, elapsed)
        restart = seen & (~started | jnp.where(teacher_forcing, False, restart))
        used = seen & (restart | ~wild | teacher_forcing)
        compared = used & ~restart
        innovation, moved = jnp.where(compared, innovation, 0), jnp.where(compared, moved, 0)
        elapsed = jnp.where(used, elapsed, jnp.minimum(elapsed, HORIZON))
        expected = state.offset + (velocity + bias) * _travel(elapsed)
        stride = jnp.maximum(elapsed, 1)
        prior = mixture._replace(
            mean=expected[:, None] + (mixture.mean - bias[:, None]) * _travel(elapsed)[:, None],
            covariance=mixture.covariance * stride[:, None, None] ** 2,
        )

        residual = lax.stop_gradient(jnp.abs(innovation)) / stride
        unscaled = scale == 0
        scale = jnp.where(unscaled & (residual > _SMALLEST_SCALE), residual, scale)
        heading = direction(velocity + jnp.where(state.observations == 1, moved, 0))
        local = _LocalFrame(heading, scale)
        mismatch = jnp.where(compared, moved - velocity * elapsed, 0) * (1 / stride)
        # The updater's answer to a missing frame is the same at any time, and is stretched below.
        waited = jnp.where(compared, elapsed, 1)
        prior_variance = (jnp.exp(mixture.log_weight) * trace(mixture.covariance)).sum(-1)
        features = [
            *local(innovation),
            *local(mismatch),
            *local(jnp.where(compared, velocity + mismatch - state.observed_velocity, 0)),
            _log_size(square(local.turned(velocity))),
            _log_size(prior_variance * waited**2 * ~unscaled),
            used,
            unscaled,
            *_delay(waited),
            *context,
        ]
        updater, out = Recurrent(self.config.width, 4, name="updater")(state.updater, features)

        # Eq. 2, with one gain along the heading and one across it. A stale prior counts for
        # nothing, and neither does any prior against a third identical observation.
        repeated = compared & (moved == 0)
        certain = teacher_forcing | unscaled | (repeated & (state.repeated > 0))
        doubted = nn.sigmoid(-2 * out[:, :2]) * (~certain * _freshness(elapsed) ** 2)[:, None]
        turned = innovation * heading.conj()
        offset = -heading * lax.complex(doubted[:, 0] * turned.real, doubted[:, 1] * turned.imag)
        along, across = _variances(3 * out[:, 2:]).T / np.e
        covariance = ellipse(along, across, heading)

        # Rest says nothing about the noise: a scale that followed it would underflow.
        rate = jnp.maximum(1 / jnp.maximum(state.observations, 1), _SCALE_RATE)
        rate *= ~repeated & (residual > _SCALE_PER_SPEED * scale)
        next_scale = scale * jnp.clip(residual * local.inverse_scale, *_SCALE_RATIOS) ** rate
        speed = lax.stop_gradient(jnp.abs(velocity))
        next_scale = jnp.maximum(next_scale, jnp.maximum(_SCALE_PER_SPEED * speed, _SMALLEST_SCALE))
        next_scale = scale if self.config.metres else next_scale * (scale > 0)
        # The first interval may span a dropout, so at first the step can fall at once.
        fall = _STEP_FALL ** -(1 + 64 / jnp.maximum(state.observations, 1) ** 3)
        stretch = jnp.clip(elapsed, fall, _STEP_RISE)
        origin = jnp.where(given[:, None], position, state.origin)
        updated = FilterState(
            predictor=predictor,
            updater=updater,
            origin=origin.at[:, 1].add(jnp.where(given, 0, to_xy(moved))),
            covariance=covariance * (scale / jnp.where(scale > 0, next_scale, 1))[:, None] ** 2,
            imputed=jnp.where(given, 0, state.imputed + elapsed[:, None]),
            offset=offset,
            velocity=velocity * stretch * _freshness(elapsed),
            innovation=innovation * (stretch / stride),
            observed_velocity=(velocity + mismatch) * stretch,
            rejected=jnp.zeros_like(offset),
            rejections=jnp.zeros_like(scale),
            rejected_time=jnp.zeros_like(scale),
            scale=next_scale,
            top_speed=jnp.maximum(speed, _SPEED_KEPT * state.top_speed) * stretch,
            step=step * stretch,
            elapsed=elapsed,
            gain=1 - doubted.mean(-1),
            repeated=repeated.astype(scale.dtype),
            observations=state.observations + 1,
        )
        first = self._first_state(updated, frame.in_seconds)
        unchanged = state._replace(
            rejected=jnp.where(seen, to_vector((origin - state.origin).sum(1)), state.rejected),
            rejections=state.rejections + (seen & started),
            rejected_time=jnp.where(seen, interval, state.rejected_time),
        )
        following = _where(compared, updated, _where(restart, first, unchanged))

        # Without an observation, the covariance can only grow.
        growth = jnp.where(used[:, None], 0, covariance * elapsed[:, None] ** 2)
        # The same holds for the one coordinate that is missing, as under a random acceleration.
        imputed_x, imputed_y = (trace(following.covariance)[:, None] * following.imputed**3).T
        growth += jnp.stack([imputed_x, jnp.zeros_like(scale), imputed_y], -1)
        # Measured on validation tracks, so that the ellipse holds its 90%.
        calibration = self.get_variable("measured", "covariance_scale", 1.0)
        belief = Belief(
            origin=following.origin,
            offset=jnp.where(used, following.offset, expected),
            covariance=(following.covariance + growth) * calibration,
            scale=following.scale,
            gain=following.gain * used,
            used=used,
            observations=following.observations,
            step=following.step,
        )
        return following, (belief, prior._replace(scale=prior.scale * started))

    def _context(self, state: FilterState, in_seconds: Array) -> list[Array]:
        """How young the track is, and its frame rate if that is known."""
        lowest, typical, highest = _CONTEXT_FPS
        known = in_seconds & (state.step > 0) & (not self.config.metres)
        fps = jnp.clip(1 / jnp.where(known, state.step, 1), lowest, highest)
        youth = [1 / (1 + state.observations) ** power for power in (0.5, 2)]
        return [*youth, known, known * jnp.log(fps / typical)]

    def _first_state(self, updated: FilterState, in_seconds: Array) -> FilterState:
        """After a track's first observation. Only a filter in metres knows a scale and a step."""
        metres, ones = self.config.metres, jnp.ones_like(updated.scale)
        return blank_state(self.config, 1)._replace(
            predictor=updated.predictor,
            updater=updated.updater,
            origin=updated.origin,
            covariance=metres * updated.covariance,
            scale=metres * _SCALE_IN_METRES * ones,
            step=metres * jnp.where(in_seconds, ones / PAPER_FPS, ones),
            gain=ones,
            observations=ones,
        )

    def _predict(
        self, state: FilterState, scale: Array, context: list[Array]
    ) -> tuple[Array, Vector, Mixture]:
        """Eq. 1: a new velocity from the last update, and a mixture of biases to add to it."""
        config, velocity = self.config, state.velocity
        heading = direction(
            velocity + jnp.where(state.observations == 2, state.observed_velocity, 0)
        )
        local, mismatch = _LocalFrame(heading, scale), state.observed_velocity - velocity
        features = [
            *local(state.innovation),
            *local(mismatch),
            *local(state.offset),
            _log_size(square(local.turned(velocity))),
            _log_size(trace(state.covariance)),
            state.gain,
            *_delay(state.elapsed),
            *context,
        ]
        memory, out = Recurrent(config.width, 5 + 5 * config.components, name="predictor")(
            state.predictor, features
        )
        along, across, reset, keep, turn = out[:, :5].T
        turned = state.innovation * heading.conj()
        correction = heading * lax.complex(
            nn.sigmoid(2 * along - 1) * turned.real, nn.sigmoid(2 * across - 1) * turned.imag
        )
        # Speed cannot grow by itself.
        velocity = velocity * nn.sigmoid(2 * keep + 5) * jnp.exp(0.2j * jnp.tanh(turn)) + correction
        velocity += nn.sigmoid(2 * reset - 3) * (state.observed_velocity - velocity)

        logit, forward, sideways, *log_variances = jnp.unstack(
            out[:, 5:].reshape(len(out), 5, -1), axis=1
        )
        heading = heading[:, None]
        bias = heading * scale[:, None] / 2 * lax.complex(jnp.tanh(forward), jnp.tanh(sideways))
        wider = 2 * np.arange(config.components, dtype=np.float32)
        along, across = (_variances(3 * each + wider) for each in log_variances)
        covariance = ellipse(along, across, heading)
        return memory, velocity, Mixture(nn.log_softmax(2 * logit), bias, covariance, scale)


def run(
    model: Cycle, variables: Any, state: FilterState, frames: Frame, teacher_forcing: Any = False
) -> tuple[FilterState, tuple[Belief, Mixture]]:
    """The cycle over `frames`, whose first axis is time."""

    def step(state: FilterState, frame: Frame) -> Any:
        return model.apply(variables, state, frame, teacher_forcing)

    return lax.scan(step, state, frames)


def _gate(
    state: FilterState,
    moved: Vector,
    innovation: Vector,
    velocity: Vector,
    scale: Array,
    elapsed: Array,
) -> tuple[Array, Array]:
    """Which observations are too far off for the networks; and which tracks must begin afresh."""
    miss, stride = jnp.abs(innovation), jnp.maximum(elapsed, 1)
    speed = jnp.maximum(jnp.abs(velocity), state.top_speed)
    limit = stride * (_GATE_SCALES * scale * jnp.sqrt(stride) + _GATE_TRAVEL * speed)
    # A track that has never moved has no scale, and any move is wild until the next confirms it.
    at_rest = (state.observations >= _YOUNG) & (elapsed < _MEMORY)
    wild = (miss > limit) & ((scale > 0) | at_rest)
    confirmed = (state.rejections > 0) & (jnp.abs(moved - state.rejected) < 0.9 * miss)
    jumped = wild & (confirmed | (state.rejections >= _MOST_REJECTIONS))
    false_start = (state.observations <= _YOUNG) & (
        _GATE_SCALES * jnp.abs(moved) < jnp.abs(state.observed_velocity) * jnp.minimum(elapsed, 1)
    )
    return wild, jumped | false_start


def _freshness(elapsed: Array) -> Array:
    """1 up to the horizon, and towards 0 long after."""
    return lax.rsqrt(1 + (jnp.maximum(elapsed - HORIZON, 0) / _MEMORY) ** 2)


def _travel(elapsed: Array) -> Array:
    """The steps for which a velocity is followed."""
    return elapsed * _freshness(elapsed)


def _delay(elapsed: Array) -> list[Array]:
    """Features of an interval that are 0 for a single step."""
    return [jnp.log(jnp.where(elapsed > 0, elapsed, 1)), jnp.clip(elapsed - 1, 0, 1)]


def _variances(logarithm: Array) -> Array:
    return jnp.exp(jnp.clip(logarithm, -_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT))


def _log_size(squared: Array) -> Array:
    return jnp.log(jnp.minimum(squared, 1e8) + 1e-2) / 3


def _where(condition: Array, chosen: FilterState, other: FilterState) -> FilterState:
    return jax.tree.map(
        lambda one, two: jnp.where(condition.reshape(-1, *[1] * (two.ndim - 1)), one, two),
        chosen,
        other,
    )


class _LocalFrame(NamedTuple):
    """Turns vectors into features that have no unit and no direction."""

    heading: Vector
    scale: Array

    def __call__(self, vector: Vector) -> list[Array]:
        local = self.turned(vector)
        softened = local * lax.rsqrt(1 + square(local) / 9)
        return [softened.real, softened.imag, _log_size(square(local))]

    def turned(self, vector: Vector) -> Vector:
        """Divided before anything is squared, which would overflow or underflow in some units."""
        return vector * self.heading.conj() * self.inverse_scale

    @property
    def inverse_scale(self) -> Array:
        return 1 / jnp.where(self.scale > 0, self.scale, 1)
