"""UniMTD's training loss. Apply it with `model.apply(variables, ..., method=total_loss)`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from unimtd_jax.config import LossConfig
from unimtd_jax.model import cdiff
from unimtd_jax.model.anchor import Anchor, Units, by_agent, mean_where
from unimtd_jax.model.basis import length
from unimtd_jax.model.decoder import Proposal, Starts
from unimtd_jax.model.encoder import Encoding, per_token
from unimtd_jax.model.gaps import Paths
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Scene

COVERAGE = 0.9
# However scenes are weighed, one with fewer hidden points than this counts for less.
_FEW_POINTS = 20.0
# The radius, over the anchor's own error scale, below which a scene gains no more weight.
_EASIEST = 0.05
Terms = dict[str, Float[Array, ""]]
PointWeights = Float[Array, "batch agents time"]


def total_loss(
    model: UniMTD,
    truth: Scene,
    visible: Bool[Array, "batch time agents"],
    key: PRNGKeyArray,
    config: LossConfig,
) -> tuple[Float[Array, ""], Terms]:
    """Scores the points that `truth` has observed and `visible` hides."""
    scene = truth.showing(visible)
    units = model.units(scene)
    anchor, encoding = model.encode(scene, units)
    proposal = model.decoder(encoding.features[-1], encoding.context, anchor)
    target = units.to_paths(truth)
    known = by_agent(truth.observed & truth.present)
    usable = anchor.seen.any((1, 2)) & (units.pace > 0)
    scored = known & anchor.hidden & usable[:, None, None]
    say = scored * (scored.sum((1, 2), keepdims=True) + _FEW_POINTS) ** -config.sparse
    weight = say * importance(anchor, config) / jnp.maximum(say.sum(), 1e-9)
    if config.relative:  # Or the hardest scenes would rule, and smooth ones never be refined.
        difficulty = mean_where(proposal.radius / (anchor.doubt + 1e-6), weight, (1, 2))
        weight *= lax.stop_gradient(difficulty[:, None, None] + _EASIEST) ** -config.relative

    miss = proposal.estimate - target
    error = length(miss)
    three_known = known[..., 2:] & known[..., 1:-1] & known[..., :-2]
    terms = {
        "distance": (error * weight).sum(),
        "acceleration": (length(jnp.diff(miss, 2)) * three_known * weight[..., 1:-1]).sum(),
        "radius": mean_where(_pinball(lax.stop_gradient(error), proposal.radius), scored),
    }
    start_terms, best_start = _start_terms(model, proposal, anchor, target, known, weight)
    terms |= start_terms
    if model.config.cdiff:
        chart, cache = model.prepare_diffusion(proposal, anchor, best_start)
        corrected = chart.origin[:, :, 0]
        distance = (length(corrected - target) * weight).sum()
        shortfall = _length_error(corrected, target, known, weight)
        terms["correction"] = config.per_agent * distance + config.path_length * shortfall
        terms["denoising"] = _denoising(model, chart, cache, target, scored, key)
    if config.alignment or encoding.predicted_distance:
        terms |= _twin_terms(model, truth, units, encoding, scored, config.twin_every)
    if encoding.routing:
        terms["balance"] = jnp.mean(jnp.array([each.imbalance() for each in encoding.routing]))

    loss = jnp.sum(jnp.array([getattr(config, name, 1.0) * term for name, term in terms.items()]))
    if encoding.routing:
        terms["overflow"] = jnp.mean(jnp.array([each.overflow() for each in encoding.routing]))
    return loss, terms


def importance(anchor: Anchor, config: LossConfig) -> PointWeights:
    """Halfway between plain distance, where long gaps drown short ones, and relative error."""
    return jnp.where(anchor.unseen, config.unseen, 1)[..., None] * (anchor.doubt + 0.05) ** -0.5


def _pinball(error: Array, radius: Array) -> Array:
    """Least where `radius` is the error's 90th percentile, at any scale."""
    excess = jnp.log(error + 1e-4) - jnp.log(radius + 1e-4)
    return jnp.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)


def _length_error(path: Paths, target: Paths, known: Array, weight: PointWeights) -> Array:
    """Distance alone prefers paths that are shorter than real ones."""
    extra = (length(jnp.diff(path)) - length(jnp.diff(target))) * (known[..., 1:] & known[..., :-1])
    return (jnp.abs(extra.sum(-1)) * weight.sum(-1)).sum() / 4


def _start_terms(
    model: UniMTD,
    proposal: Proposal,
    anchor: Anchor,
    target: Paths,
    known: Array,
    weight: PointWeights,
) -> tuple[Terms, Starts]:
    """Winner takes all, per agent and per scene. Also returns each agent's winning start."""
    if model.config.hypotheses == 1:
        return {}, proposal.starts

    def cost(paths: Array) -> Float[Array, "batch agents starts"]:
        return jnp.einsum("bnkt,bnt->bnk", length(paths - target[:, :, None]), weight)

    # Interchangeable agents draw their starts apart, so they have no share in a scene's start.
    in_scene = ~model.interchangeable(anchor)
    # Only winners have a gradient, so only they are worked out again for the backward pass.
    costs = cost(proposal.paths(lax.stop_gradient(proposal.starts)))
    winner = costs.argmin(-1)
    scene_winner = jnp.einsum("bnk,bn->bk", costs, in_scene.astype(float)).argmin(-1)
    winners = proposal.pick(jnp.stack(jnp.broadcast_arrays(winner, scene_winner[:, None]), -1))
    paths = proposal.paths(winners)
    own_cost, scene_cost = jnp.unstack(cost(paths), axis=-1)
    surprise = -(nn.one_hot(winner, costs.shape[-1]) * nn.log_softmax(proposal.logits)).sum(-1)
    terms = {
        "per_agent": own_cost.sum(),
        "per_scene": (scene_cost * in_scene).sum(),
        "path_length": _length_error(paths[:, :, 0], target, known, weight),
        "start_weights": 0.1 * mean_where(surprise, weight.sum(-1)),
    }
    return terms, winners[:, :, :1]


def _denoising(
    model: UniMTD, chart: cdiff.Chart, cache: Array, target: Paths, scored: Array, key: PRNGKeyArray
) -> Array:
    """The error of the predicted noise, at a random step, around each agent's winning start."""
    config = model.config
    schedule = cdiff.Schedule.of(config)
    clean, free = lax.stop_gradient(chart.to_state(target, scored)), chart.free
    step_key, noise_key = jax.random.split(key)
    step = jax.random.randint(step_key, clean.shape[:3], 0, config.cdiff_steps)
    noise = jax.random.normal(noise_key, clean.shape)
    state = schedule.add_noise(clean, noise, step) * free
    found = schedule.noise_in(state, model.denoiser(state, step, cache), step)
    counted = free * scored.any(-1)[..., None, None, None]
    return 0.2 * mean_where(jnp.sqrt((found - noise) ** 2 + 1) - 1, counted)


def _twin_terms(
    model: UniMTD, truth: Scene, units: Units, encoding: Encoding, scored: Array, every: int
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
