"""The filter's training loss: the paper's two likelihoods, and distance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from unimtd_jax.filter.cycle import HORIZON, PARTS, Belief, Frame, Mixture
from unimtd_jax.filter.gaussians import (
    ELLIPSE_90,
    Covariance,
    Vector,
    mahalanobis,
    square,
    to_vector,
)

_DEGREES_OF_FREEDOM = 20
_OUTSIDE = 0.1  # The share of truths that the ellipse may miss.


class NoisyTracks(NamedTuple):
    truth: Float[Array, "tracks time 2"]
    observation: Float[Array, "tracks time 2"]
    seen: Bool[Array, "tracks time"]  # The first frame always is.
    weight: Float[Array, "tracks time"]  # 0 past a track's end.
    fps: Float[Array, " tracks"]
    unit: Float[Array, " tracks"]  # A typical error, so that all tracks count alike in the loss.

    def frames(self) -> Frame:
        """With time as the first axis."""
        time = jnp.arange(self.seen.shape[1])
        last_seen = jnp.roll(lax.cummax(jnp.where(self.seen, time, 0), axis=1), 1, axis=1)
        interval = jnp.maximum(time - last_seen, 0).T / jnp.where(self.fps > 0, self.fps, 1)
        position = jnp.where(self.seen[..., None], self.observation, jnp.nan).swapaxes(0, 1)
        parts = jnp.pad(position[:, :, None], ((0, 0), (0, 0), (0, PARTS - 1), (0, 0)))
        in_seconds = jnp.broadcast_to(self.fps > 0, interval.shape)
        return Frame(parts, interval, in_seconds, jnp.zeros_like(in_seconds))


def posterior(belief: Belief) -> tuple[Vector, Covariance]:
    """The mean and the covariance, in the data's unit."""
    mean = to_vector(belief.origin.sum(-2)) + belief.offset
    return mean, belief.covariance * belief.scale[..., None] ** 2


def scored_weight(tracks: NoisyTracks, belief: Belief) -> Float[Array, "time tracks"]:
    """Adds up to 1, and leaves out the frames that lie past the cycle's horizon."""
    answered = belief.used | (tracks.frames().interval < HORIZON * belief.step) | (belief.step == 0)
    weight = tracks.weight.T * answered
    return weight / weight.sum()


def cycle_terms(tracks: NoisyTracks, belief: Belief, prior: Mixture) -> dict[str, Array]:
    """`belief` and `prior` have time as their first axis."""
    truth, unit = to_vector(tracks.truth).T, tracks.unit
    weight = scored_weight(tracks, belief)
    previous = jnp.roll(to_vector(belief.origin.sum(-2)), 1, axis=0)
    log_density = prior.log_weight - _negative_log_likelihood(
        ((previous - truth)[..., None] + prior.mean) * (1 / unit[:, None]),
        prior.covariance * (prior.scale / unit)[..., None, None] ** 2,
    )
    mean, covariance = posterior(belief)
    terms = posterior_terms((mean - truth) * (1 / unit), covariance / unit[:, None] ** 2, weight)
    prediction = -(jax.nn.logsumexp(log_density, -1) * weight * (prior.scale > 0)).sum()
    return terms | {"prediction": prediction}


def posterior_terms(miss: Vector, covariance: Covariance, weight: Array) -> dict[str, Array]:
    scaled = weight * (covariance[..., 0] > 0)
    squared, log_size = mahalanobis(lax.stop_gradient(miss), _padded(covariance))
    outside = jnp.maximum(jnp.log(squared / ELLIPSE_90 + 1e-9), 0)
    return {
        "distance": (jnp.sqrt(square(miss) + 1e-6) * weight).sum(),
        "update": (_negative_log_likelihood(miss, covariance) * scaled).sum(),
        # Least for the smallest ellipse that leaves one truth in ten outside.
        "ellipse": ((_OUTSIDE * log_size + outside) * scaled).sum(),
    }


def _padded(covariance: Covariance) -> Covariance:
    return covariance + jnp.array([1e-6, 0, 1e-6])


def _negative_log_likelihood(miss: Vector, covariance: Covariance) -> Array:
    """Less a constant, and tempered far out, like Student's t, so that no one miss rules."""
    squared, log_size = mahalanobis(miss, _padded(covariance))
    return log_size + _DEGREES_OF_FREEDOM / 2 * jnp.log1p(squared / _DEGREES_OF_FREEDOM)
