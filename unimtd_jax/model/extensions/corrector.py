"""The part of CDiff that needs no noise: each start is fitted to the agents that it runs beside.

The decoder cannot do this, as whom a hidden agent marks depends on which start is taken.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from unimtd_jax.model import basis
from unimtd_jax.model.arrays import SamplePaths
from unimtd_jax.model.extensions import hypotheses, nearness
from unimtd_jax.model.extensions.anchor import Anchor
from unimtd_jax.model.extensions.hypotheses import START_COSINES
from unimtd_jax.model.layers import HEAD_SCALE, MASKED_LOGIT, head, normalise
from unimtd_jax.model.proposal import Proposal, Starts

_HEADS, _HEAD_WIDTH = 2, 16
# Paths are compared by this many of their lowest cosines.
_OUTLINE_COSINES = 4
# These bring a start, and an offset in radii, to a size of about 1.
_START_GAIN, _OFFSET_GAIN = 3, 8
# In radii per unit of output: a start's own bends change less than its neighbours move it.
_BEND_SCALE = 0.1


class Corrector(nn.Module):
    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, proposal: Proposal, anchor: Anchor, starts: Starts
    ) -> tuple[SamplePaths, Float[Array, "batch agents samples width"]]:
        """The corrected paths, and features that describe them."""

        def dense(name: str, outputs: int, inputs: Array) -> Array:
            return nn.Dense(outputs, dtype=self.dtype, name=name)(inputs)

        summary, lead = normalise(proposal.summary), starts.shape[:3]
        own, others = hypotheses.to_paths(proposal, starts), lax.stop_gradient(proposal.estimate)
        own_outline, outlines = _outline(own), _outline(others)
        features = dense("from_summary", self.width, summary)[:, :, None]
        features += dense(
            "from_start", self.width, _START_GAIN * anchor.to_agent(starts).reshape(*lead, -1)
        )

        query = dense("query", _HEADS * _HEAD_WIDTH, nn.relu(features)).reshape(*lead, _HEADS, -1)
        key, value = jnp.split(dense("neighbour", 2 * _HEAD_WIDTH, summary), 2, -1)
        squared_distance = ((own_outline[:, :, :, None] - outlines[:, None, None]) ** 2).sum(-1)
        logits = jnp.einsum("bnshd,bmd->bnshm", query, key, preferred_element_type=float)
        logits /= math.isqrt(_HEAD_WIDTH)
        slopes = nearness.slopes(self, _HEADS, first_log=0.0)
        logits -= slopes[:, None] * jnp.log1p(squared_distance)[:, :, :, None]
        allowed = (~anchor.unseen[:, None] & ~jnp.eye(lead[1], dtype=bool))[:, :, None, None]
        attention = nn.softmax(jnp.where(allowed, logits, MASKED_LOGIT)) * allowed

        radius = lax.stop_gradient(proposal.radius)
        widest = radius.max(-1, keepdims=True) + 1e-6
        offset = _mix(attention, outlines, own_outline[:, :, :, None]) / widest[..., None, None]
        offset = anchor.to_agent(offset.reshape(*offset.shape[:-1], 2, -1)).reshape(offset.shape)
        about_neighbours = jnp.concatenate(
            [jnp.arcsinh(_OFFSET_GAIN * offset), jnp.einsum("bnshm,bmd->bnshd", attention, value)],
            -1,
        )
        features += dense("from_neighbours", self.width, about_neighbours.reshape(*lead, -1))
        features = nn.relu(features)

        pull = HEAD_SCALE * head("pull", features, 2 * _HEADS).reshape(*lead, 2, _HEADS)
        on_place, on_motion = jnp.unstack(jnp.einsum("bnsgh,bnshm->gbnsm", pull, attention))
        place = _mix(on_place - on_motion, others.mean(-1), own.mean(-1))[..., None]
        motion = _mix(on_motion, _flat(others), _flat(own)).reshape(own.shape)
        bend = _BEND_SCALE * head("bend", features, 2 * START_COSINES).reshape(starts.shape)
        moved = starts + anchor.to_scene(bend)
        fade = (radius / widest)[:, :, None, None]  # To nothing at a gap's edges.
        return hypotheses.to_paths(proposal, moved) + fade * (place + motion), features


def _flat(paths: Array) -> Array:
    return paths.reshape(*paths.shape[:-2], -1)


def _outline(paths: Float[Array, "... 2 time"]) -> Float[Array, "... coefficients"]:
    """Low cosines, scaled so that two outlines are as far apart as their paths, on average."""
    frames = paths.shape[-1]
    waves = basis.cosines(START_COSINES, frames)[:_OUTLINE_COSINES] * np.float32(
        START_COSINES**0.5 / frames
    )
    return _flat(jnp.matmul(paths, waves.T, precision="highest"))


def _mix(
    weight: Float[Array, "batch ... others"],
    others: Float[Array, "batch others values"],
    own: Float[Array, "batch ... values"],
) -> Float[Array, "batch ... values"]:
    """The weighted sum of the others' values, each measured from one's own."""
    mixed = jnp.einsum("b...m,bmv->b...v", weight, others, precision="highest")
    return mixed - weight.sum(-1, keepdims=True) * own
