"""The filter's training loss: the paper's two likelihoods, and distance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from unimtd_jax.filter.cycle import Belief, Frame
from unimtd_jax.filter.gaussians import (
    ELLIPSE_90,
    Covariance,
    Vector,
    mahalanobis,
    square,
    to_vector,
)


class NoisyTracks(NamedTuple):
    truth: Float[Array, "tracks time 2"]
    observation: Float[Array, "tracks time 2"]
    seen: Bool[Array, "tracks time"]  # The first frame always is.
    weight: Float[Array, "tracks time"]  # 0 past a track's end.
    fps: Float[Array, " tracks"]
    unit: Float[Array, " tracks"]  # A typical error, so that all tracks count alike in the loss.

    def held(self) -> Float[Array, "tracks time 2"]:
        """The last observation at or before each frame."""
        last = lax.cummax(jnp.where(self.seen, jnp.arange(self.seen.shape[1]), 0), axis=1)
        return jnp.take_along_axis(self.observation, last[..., None], axis=1)

    def frames(self) -> Frame:
        """With time as the first axis."""
        held = self.held()
        step = jnp.diff(held, axis=1, prepend=held[:, :1]).swapaxes(0, 1)
        seen = self.seen.T
        return Frame(step, seen, jnp.zeros_like(seen), jnp.broadcast_to(self.fps, seen.shape))


def cycle_terms(tracks: NoisyTracks, belief: Belief) -> dict[str, Array]:
    """`belief` has time as its first axis."""
    held, truth = to_vector(tracks.held()).T, to_vector(tracks.truth).T
    weight = tracks.weight.T / tracks.weight.sum()
    prior, unit = belief.prior, tracks.unit
    miss = jnp.roll(held, 1, axis=0)[..., None] + prior.mean - truth[..., None]
    log_density = prior.log_weight - _surprise(
        miss / unit[:, None], prior.covariance / unit[:, None, None] ** 2
    )
    terms = posterior_terms(
        (held + belief.offset - truth) / unit, belief.covariance / unit[:, None] ** 2, weight
    )
    return terms | {
        "prediction": -(jax.nn.logsumexp(log_density, -1) * weight * belief.prior_counts).sum()
    }


def posterior_terms(miss: Vector, covariance: Covariance, weight: Array) -> dict[str, Array]:
    scaled = weight * (covariance[..., 0] > 0)
    squared, log_size = mahalanobis(lax.stop_gradient(miss), _padded(covariance))
    outside = jnp.maximum(jnp.log(squared / ELLIPSE_90 + 1e-9), 0)
    return {
        "distance": (jnp.sqrt(square(miss) + 1e-6) * weight).sum(),
        "update": (_surprise(miss, covariance) * scaled).sum(),
        # Least for the smallest ellipse that leaves one truth in ten outside.
        "ellipse": ((0.1 * log_size + outside) * scaled).sum(),
    }


def _padded(covariance: Covariance) -> Covariance:
    return covariance + jnp.array([1e-6, 0, 1e-6])


def _surprise(miss: Vector, covariance: Covariance) -> Array:
    """The negative log-likelihood, less a constant, and tempered far out so that no miss rules."""
    squared, log_size = mahalanobis(miss, _padded(covariance))
    return log_size + 10 * jnp.log1p(squared / 20)
