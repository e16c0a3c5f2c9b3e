"""Weighted starts for sampling, as a few steps of low noise alone give nearly equal samples."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from unimtd_jax.model import basis
from unimtd_jax.model.arrays import (
    Paths,
    PointFlags,
    PointValues,
    SamplePaths,
    Scalar,
    length,
    mean_where,
)
from unimtd_jax.model.layers import HEAD_SCALE, head
from unimtd_jax.model.proposal import Proposal, Starts

START_COSINES = 6
# The cosine of order k bends a path by this over k + 1, in radii.
_BEND_SCALE = 3
# In radii: the disc over which the untrained starts lie.
_FIRST_RADIUS = 0.9
# In the loss, beside the distances.
_CROSS_ENTROPY_WEIGHT = 0.1
# An error in path length counts as much as a mean distance this many times smaller.
_LENGTH_PER_DISTANCE = 4


def propose(
    summary: Float[Array, "batch agents features"], count: int
) -> tuple[Starts, Float[Array, "batch agents samples"]]:
    """`count` starts and their logits. The weights belong to the compact module that calls this."""
    shape = (*summary.shape[:2], count, 2, START_COSINES)
    if count == 1:
        return jnp.zeros(shape), jnp.zeros(shape[:3])
    starts = (HEAD_SCALE * head("starts", summary, count * 2 * START_COSINES)).reshape(shape)
    starts += _sunflower(count)[..., None] * np.eye(START_COSINES, dtype=np.float32)[0]
    return starts, head("weights", summary, count)


def pick(proposal: Proposal, index: Int[Array, "batch agents samples"]) -> Starts:
    chosen = nn.one_hot(index, proposal.starts.shape[2])
    return jnp.einsum("bnsk,bnkcm->bnscm", chosen, proposal.starts, precision="highest")


def to_paths(proposal: Proposal, starts: Starts) -> SamplePaths:
    """The first coefficient shifts the estimate as a whole, and the others bend it."""
    estimate, radius, motion_radius = lax.stop_gradient(
        (proposal.estimate, proposal.radius, proposal.motion_radius)
    )
    waves = basis.cosines(START_COSINES, estimate.shape[-1])
    order = np.arange(START_COSINES, dtype=np.float32)[:, None]
    bend = jnp.matmul(starts, waves * (order > 0) * _BEND_SCALE / (order + 1), precision="highest")
    shift = radius[:, :, None, None] * starts[..., :1]
    return estimate[:, :, None] + shift + motion_radius[:, :, None, None] * bend


def at_quantiles(
    logits: Float[Array, "batch agents hypotheses"], quantile: Float[Array, "batch agents samples"]
) -> tuple[Int[Array, "batch agents samples"], Float[Array, "batch agents samples"]]:
    """The starts at these points of the cumulative weight, and their equal weights."""
    index = (jnp.cumsum(nn.softmax(logits), -1)[:, :, None, :-1] <= quantile[..., None]).sum(-1)
    return index, jnp.ones_like(quantile) / max(quantile.shape[-1], 1)


def likeliest(
    logits: Float[Array, "batch agents hypotheses"],
    interchangeable: Bool[Array, "batch agents"],
    agent_keys: Array,
    samples: int,
) -> tuple[Int[Array, "batch agents samples"], Float[Array, "batch agents samples"]]:
    """The likeliest starts and their weights. More samples than starts take them in turn."""
    count = logits.shape[-1]
    chance = nn.softmax(logits)
    # Starts of one index were trained to fit together, so they stay in order if all are used.
    rank = logits if samples < count else -jnp.arange(count, dtype=float)
    # Noise sends interchangeable agents to different places within one sample.
    noise = jax.vmap(jax.vmap(lambda key: jax.random.gumbel(key, (count,))))(agent_keys)
    rank = jnp.where(interchangeable[..., None], logits + noise, rank)
    turn = np.arange(samples) % count
    index = jnp.argsort(-rank, axis=-1)[..., turn]
    weight = jnp.take_along_axis(chance, index, -1) / np.bincount(turn)[turn]
    return index, weight / weight.sum(-1, keepdims=True)


def winner_takes_all(
    proposal: Proposal,
    interchangeable: Bool[Array, "batch agents"],
    target: Paths,
    known: PointFlags,
    weight: PointValues,
) -> tuple[dict[str, Scalar], Starts]:
    """The loss's terms for the best start per agent and per scene; and each agent's best start."""
    if proposal.starts.shape[2] == 1:
        return {}, proposal.starts

    def cost(paths: SamplePaths) -> Float[Array, "batch agents samples"]:
        return jnp.einsum("bnkt,bnt->bnk", length(paths - target[:, :, None]), weight)

    # Interchangeable agents draw their starts apart, so they have no share in a scene's start.
    in_scene = ~interchangeable
    # Only winners have a gradient, so only they are worked out again for the backward pass.
    costs = cost(to_paths(proposal, lax.stop_gradient(proposal.starts)))
    winner = costs.argmin(-1)
    scene_winner = jnp.einsum("bnk,bn->bk", costs, in_scene.astype(float)).argmin(-1)
    winners = pick(proposal, jnp.stack(jnp.broadcast_arrays(winner, scene_winner[:, None]), -1))
    paths = to_paths(proposal, winners)
    own_cost, scene_cost = jnp.unstack(cost(paths), axis=-1)
    cross_entropy = -(nn.one_hot(winner, costs.shape[-1]) * nn.log_softmax(proposal.logits)).sum(-1)
    terms = {
        "per_agent": own_cost.sum(),
        "per_scene": (scene_cost * in_scene).sum(),
        "path_length": length_error(paths[:, :, 0], target, known, weight),
        "start_weights": _CROSS_ENTROPY_WEIGHT * mean_where(cross_entropy, weight.sum(-1)),
    }
    return terms, winners[:, :, :1]


def best_endpoint(proposal: Proposal, target: Paths, weight: PointValues) -> Scalar:
    """The error of whichever start ends nearest, as the field picks it. `weight` marks the ends."""

    def cost(starts: Starts) -> Float[Array, "batch agents samples"]:
        distance = length(to_paths(proposal, starts) - target[:, :, None])
        return jnp.einsum("bnkt,bnt->bnk", distance, weight)

    winner = cost(lax.stop_gradient(proposal.starts)).argmin(-1, keepdims=True)
    return cost(pick(proposal, winner)).sum()


def length_error(path: Paths, target: Paths, known: PointFlags, weight: PointValues) -> Scalar:
    """Distance alone prefers paths that are shorter than real ones."""
    extra = (length(jnp.diff(path)) - length(jnp.diff(target))) * (known[..., 1:] & known[..., :-1])
    return (jnp.abs(extra.sum(-1)) * weight.sum(-1)).sum() / _LENGTH_PER_DISTANCE


def _sunflower(count: int) -> Float[np.ndarray, "count 2"]:
    """Points spread evenly over a disc, so that every start wins sometimes from the outset."""
    index = np.arange(count)
    golden_angles = index * np.pi * (3 - np.sqrt(5))
    directions = np.stack([np.cos(golden_angles), np.sin(golden_angles)])
    return (_FIRST_RADIUS * np.sqrt(index / count) * directions).T.astype(np.float32)
