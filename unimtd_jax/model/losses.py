"""UniMTD's training loss. Apply it with `model.apply(variables, ..., method=total_loss)`."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from unimtd_jax.config import LossConfig
from unimtd_jax.model import cdiff
from unimtd_jax.model.arrays import (
    Paths,
    PointFlags,
    PointValues,
    Scalar,
    by_agent,
    length,
    mean_where,
    per_token,
)
from unimtd_jax.model.encoder import Encoding
from unimtd_jax.model.extensions import hypotheses
from unimtd_jax.model.extensions.anchor import Anchor
from unimtd_jax.model.extensions.local_basis import LocalBasis
from unimtd_jax.model.unimtd import UniMTD, checked
from unimtd_jax.model.units import Units
from unimtd_jax.scene import Scene

COVERAGE = 0.9
# However scenes are weighed, one with fewer hidden points than this counts for less.
_FEW_POINTS = 20.0
# The radius, over the anchor's own error scale, below which a scene gains no more weight.
_EASIEST = 0.05
# In mean steps, how far from its anchor the truth can be while the scene's scale means anything.
_FARTHEST = 500.0
# In mean steps: keeps the weight of a point beside an observation finite.
_LEAST_ERROR_SCALE = 0.05
# In mean steps: errors and radii below this are all alike to the radius's loss.
_RESOLUTION = 1e-4
_DENOISING_WEIGHT = 0.2

Terms = dict[str, Scalar]


def total_loss(
    model: UniMTD,
    truth: Scene,
    visible: Bool[ArrayLike, "batch time agents"],
    key: PRNGKeyArray,
    config: LossConfig,
) -> tuple[Scalar, Terms]:
    """Scores the points that `truth` has observed and `visible` hides.

    Args:
        model: The bound model, which `apply` passes.
        truth: A batch of windows. Points that it lacks are never scored.
        visible: The points that the model may see.
        key: Draws the denoiser's step and noise.
        config: The weights of the terms.

    Returns:
        The loss, and each of its terms by name, before its weight in `config`. `overflow`, the
        share of choices that a full expert turned away, is there only to be logged.
    """
    truth = checked(truth, model)
    chex.assert_equal_shape([truth.observed, visible])
    scene = truth.showing(jnp.asarray(visible))
    units = model.units(scene)
    anchor, encoding = model.encode(scene, units)
    proposal = model.decoder(encoding.features[-1], encoding.context, anchor)
    target = units.to_paths(truth)
    known = by_agent(truth.observed & truth.present)
    scored = known & anchor.hidden & shows_its_scale(anchor, units, target, known)[:, None, None]
    scene_weight = scored * (scored.sum((1, 2), keepdims=True) + _FEW_POINTS) ** -config.sparse
    weight = scene_weight * importance(anchor, config) / jnp.maximum(scene_weight.sum(), 1e-9)
    if config.relative:  # Or the hardest scenes would rule, and smooth ones never be refined.
        difficulty = mean_where(proposal.radius / (anchor.error_scale + 1e-6), weight, (1, 2))
        weight *= lax.stop_gradient(difficulty[:, None, None] + _EASIEST) ** -config.relative

    miss = proposal.estimate - target
    error = length(miss)
    three_known = known[..., 2:] & known[..., 1:-1] & known[..., :-2]
    terms = {
        "distance": (error * weight).sum(),
        "acceleration": (length(jnp.diff(miss, 2)) * three_known * weight[..., 1:-1]).sum(),
        "radius": mean_where(_pinball(lax.stop_gradient(error), proposal.radius), scored),
    }
    ends = anchor.present & (lax.cumsum(anchor.present.astype(int), 2, reverse=True) == 1)
    end_weight = (ends & scored & ~anchor.unseen[..., None]) * weight.sum(-1, keepdims=True)
    if config.final:
        weight += config.final * end_weight
    if config.endpoint:
        terms["endpoint"] = hypotheses.best_endpoint(proposal, target, end_weight)
    start_terms, best_start = hypotheses.winner_takes_all(
        proposal, model.interchangeable(anchor), target, known, weight
    )
    terms |= start_terms
    if model.config.cdiff:
        local_basis, cache = model.prepare_diffusion(proposal, anchor, best_start)
        if model.config.corrector:
            corrected = local_basis.origin[:, :, 0]
            distance = (length(corrected - target) * weight).sum()
            length_error = hypotheses.length_error(corrected, target, known, weight)
            terms["correction"] = config.per_agent * distance + config.path_length * length_error
        terms["denoising"] = _denoising(model, local_basis, cache, target, scored, key)
    if config.alignment or encoding.predicted_distance:
        terms |= _twin_terms(model, truth, units, encoding, scored, config.twin_every)
    if encoding.routing:
        terms["balance"] = jnp.mean(jnp.array([each.imbalance() for each in encoding.routing]))

    loss = jnp.sum(jnp.array([getattr(config, name, 1.0) * term for name, term in terms.items()]))
    if encoding.routing:
        terms["overflow"] = jnp.mean(jnp.array([each.overflow() for each in encoding.routing]))
    return loss, terms


def shows_its_scale(
    anchor: Anchor, units: Units, target: Paths, known: PointFlags
) -> Bool[Array, " batch"]:
    """False where all that is seen stands still, so that the mean step is only rounding."""
    in_reach = jnp.abs(target - anchor.path).max(2) < _FARTHEST + anchor.spread[:, None, None] * 10
    return anchor.seen.any((1, 2)) & (units.mean_step > 0) & (in_reach | ~known).all((1, 2))


def importance(anchor: Anchor, config: LossConfig) -> PointValues:
    """Between plain distance, where long gaps drown short ones, and relative error."""
    return (
        jnp.where(anchor.unseen, config.unseen, 1)[..., None]
        * (anchor.error_scale + _LEAST_ERROR_SCALE) ** -config.damping
    )


def _pinball(error: Array, radius: Array) -> Array:
    """Least where `radius` is the error's 90th percentile, at any scale."""
    excess = jnp.log(error + _RESOLUTION) - jnp.log(radius + _RESOLUTION)
    return jnp.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)


def _denoising(
    model: UniMTD,
    local_basis: LocalBasis,
    cache: Array,
    target: Paths,
    scored: PointFlags,
    key: PRNGKeyArray,
) -> Array:
    """The error of the predicted noise, at a random step, around each agent's winning start."""
    config = model.config
    schedule = cdiff.Schedule.of(config)
    clean, free = lax.stop_gradient(local_basis.to_state(target, scored)), local_basis.free
    step_key, noise_key = jax.random.split(key)
    step = jax.random.randint(step_key, clean.shape[:3], 0, config.cdiff_steps)
    noise = jnp.where(free, jax.random.normal(noise_key, clean.shape), local_basis.start)
    state = schedule.add_noise(clean, noise, step)
    found = model.denoiser(state, jnp.where(free, state, local_basis.start), step, cache)
    # The printed denoiser also sees the state of observed points, so it must keep that in order.
    counted = (free | (not config.gated_denoiser)) * scored.any(-1)[..., None, None, None]
    pseudo_huber = jnp.sqrt((found - noise) ** 2 + 1) - 1
    return _DENOISING_WEIGHT * mean_where(pseudo_huber, counted)


def _twin_terms(
    model: UniMTD, truth: Scene, units: Units, encoding: Encoding, scored: PointFlags, every: int
) -> Terms:
    """Aligns hidden tokens with those of the whole scene, and teaches the scorer their distance."""

    def some(tree: Any) -> Any:
        # A reshape, unlike a strided slice, leaves each device with its own scenes.
        def thin(leaf: Array) -> Array:
            return (
                leaf[::every]
                if len(leaf) % every
                else leaf.reshape(-1, every, *leaf.shape[1:])[:, 0]
            )

        return jax.tree.map(thin, tree)

    reference = lax.stop_gradient(model.encode(some(truth), some(units))[1].features)
    masked = per_token(some(scored), model.config.patch).any(-1)
    squares = [
        ((own - twin) ** 2).mean(-1)
        for own, twin in zip(some(encoding.features), reference, strict=True)
    ]
    terms = {"alignment": mean_where(squares[-1], masked)}
    if encoding.predicted_distance:
        distance = jnp.sqrt(lax.stop_gradient(jnp.stack(squares[:-1])))
        predicted = jnp.stack(some(encoding.predicted_distance))
        terms["scorer"] = mean_where((predicted - distance) ** 2, masked)
    return terms
