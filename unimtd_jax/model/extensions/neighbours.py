"""What the other agents say of a hidden one: where they are, and how they moved in its gaps."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from unimtd_jax.model.arrays import Paths, PointFlags, dot, steps
from unimtd_jax.model.extensions.anchor import SHORT_SPAN, Anchor
from unimtd_jax.model.extensions.heading import Heading
from unimtd_jax.model.layers import MASKED_LOGIT, normalise
from unimtd_jax.tracks import BALL

# How sharply each average over the neighbours favours the nearest, as a power of the distance.
_FALLOFFS = (1, 4)
# Neighbours within this many mean steps count about alike.
_CLOSE = 2
# These bring a relative position and a relative step to a size of about 1.
_POSITION_AND_STEP_GAINS = np.array([0.1, 2.0])
_KEY_WIDTH, _TEMPERATURE = 16, 8
# With less attention than this on agents that are seen, the velocity to follow fades to 0.
_LEAST_SUPPORT = 0.02
# Keeps the log finite for two agents that move as one.
_LEAST_DISAGREEMENT = 0.02


def surroundings(
    anchor: Anchor,
    heading: Heading,
    team: Int[Array, "batch agents"],
    pool: Float[np.ndarray, "time tokens"],
    share: Float[Array, "batch agents 1 time"],
) -> Float[Array, "batch agents features tokens"]:
    """The heading; and where the neighbours, those in view and the ball are and go, along it.

    `share` is each frame's weight within its token, and `pool` sums a token's frames.
    """
    motion = jnp.stack([anchor.path, steps(anchor.path)], 2)  # [batch, agents, 2, 2, time]
    motion = jnp.matmul(motion * share[:, :, None], pool, precision="highest")
    in_view = (anchor.seen * share[:, :, 0]) @ pool  # [batch, agents, tokens]
    place = motion[:, :, 0]
    apart = dot(place[:, :, None] - place[:, None], place[:, :, None] - place[:, None])
    counts = in_view[:, None] * ~jnp.eye(place.shape[1], dtype=bool)[..., None]
    closeness = lax.rsqrt(1 + apart / _CLOSE**2)
    weights = [counts * closeness**falloff for falloff in _FALLOFFS]
    weight = jnp.stack([*weights, counts, counts * (team == BALL)[:, None, :, None]], 2)
    weight /= weight.sum(3, keepdims=True) + 1e-12  # [batch, agents, kinds, others, tokens]
    others = jnp.einsum("bnkmp,bmqcp->bnkqcp", weight, motion, precision="highest")
    relative = others - weight.sum(3)[:, :, :, None, None] * motion[:, :, None]
    relative = jnp.arcsinh(heading.to_agent(relative) * _POSITION_AND_STEP_GAINS[:, None, None])
    direction = jnp.stack(heading, 2)[..., None] * jnp.ones(place.shape[-1])
    return jnp.append(relative.reshape(*place.shape[:2], -1, place.shape[-1]), direction, 2)


def followed_bends(
    owner: nn.Module,
    summary: Float[Array, "batch agents features"],
    distance: Float[Array, "batch tokens agents agents"],
    anchor: Anchor,
) -> list[Paths]:
    """How the neighbours that an agent follows depart from interpolation within its gaps.

    This carries a moving camera, or a team that shifts as one, into the gap. The weights belong to
    `owner`, the compact module that calls this.
    """
    query, key = jnp.split(nn.Dense(2 * _KEY_WIDTH, name="follow")(normalise(summary)), 2, -1)
    logits = jnp.einsum("bnd,bmd->bnm", query, key) / _TEMPERATURE - distance.mean(1)
    others = ~anchor.unseen[:, None] & ~jnp.eye(query.shape[1], dtype=bool)
    step, has_step = anchor.observed_steps()
    if anchor.heading is not None:  # Agents along different axes cannot compare motion by features.
        gain = owner.param("agreement", nn.initializers.ones, 2)
        logits -= jnp.einsum("k,kbnm->bnm", gain, _disagreement(step, has_step))
    weight = nn.softmax(jnp.where(others, logits, MASKED_LOGIT)) * others
    support = jnp.einsum("bnm,bmt->bnt", weight, has_step.astype(float)) + _LEAST_SUPPORT
    velocity = jnp.einsum("bnm,bmct->bnct", weight, step) / support[:, :, None]
    running_sum = np.triu(np.ones((step.shape[-1],) * 2, np.float32))
    followed = jnp.matmul(velocity, running_sum, precision="highest")
    unseen = anchor.unseen[..., None, None]
    line = jnp.where(unseen, followed.mean(-1, keepdims=True), anchor.gaps.line(followed))
    return [followed - line, jnp.add(*anchor.gaps.bends(followed, SHORT_SPAN))]


def _disagreement(step: Paths, has_step: PointFlags) -> Float[Array, "2 batch agents agents"]:
    """The log of how much each two agents' steps, and accelerations, differ while both are seen."""
    has_change = has_step & jnp.roll(has_step, 1, axis=-1)
    known = jnp.stack([has_step, has_change]).astype(float)
    change = jnp.stack([step, steps(step)]) * known[:, :, :, None]
    power = jnp.einsum("kbnt,kbmt->kbnm", dot(change, change), known)
    power += power.swapaxes(-1, -2)
    shared = jnp.einsum("kbnct,kbmct->kbnm", change, change)
    return jnp.log(jnp.maximum(1 - 2 * shared / (power + 1e-3), 0) + _LEAST_DISAGREEMENT)
