"""The CNN decoder: the one estimate, its radius, and weighted starts for sampling."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from unimtd_jax.config import ModelConfig
from unimtd_jax.model import basis
from unimtd_jax.model.anchor import Anchor, mean_where, steps
from unimtd_jax.model.attention import normalise
from unimtd_jax.model.encoder import Context, Tokens
from unimtd_jax.model.gaps import Paths

Starts = Float[Array, "batch agents samples 2 cosines"]

START_COSINES = 6
# Untrained, the estimate is close to a cubic Hermite curve and ignores the neighbours.
_FIRST_HERMITE_GATE = 0.7
# Without an anchor there is nothing to gate, but stored models have these outputs all the same.
_LEAST_GATES = 6
# Output layers are scaled down, so that one optimiser step moves a path only slightly.
_GENTLE = 0.3


class Proposal(NamedTuple):
    """In the model's layout and units."""

    estimate: Paths
    radius: Float[Array, "batch agents time"]
    motion: Float[
        Array, "batch agents time"
    ]  # The radius, less the doubt of an unseen agent's place.
    starts: Starts
    logits: Float[Array, "batch agents hypotheses"]
    tokens: Tokens  # With `summary`, what CDiff caches.
    summary: Float[Array, "batch agents features"]

    def pick(self, index: Int[Array, "batch agents samples"]) -> Starts:
        chosen = nn.one_hot(index, self.starts.shape[2])
        return jnp.einsum("bnsk,bnkcm->bnscm", chosen, self.starts, precision="highest")

    def paths(self, starts: Starts) -> Float[Array, "batch agents samples 2 time"]:
        """The first coefficient shifts the estimate as a whole, and the others bend it."""
        estimate, radius, motion = lax.stop_gradient((self.estimate, self.radius, self.motion))
        waves = basis.cosines(START_COSINES, estimate.shape[-1])
        order = np.arange(START_COSINES, dtype=np.float32)[:, None]
        bend = jnp.matmul(starts, waves * (order > 0) * 3 / (order + 1), precision="highest")
        shift = radius[:, :, None, None] * starts[..., :1]
        return estimate[:, :, None] + shift + motion[:, :, None, None] * bend


class Decoder(nn.Module):
    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Tokens, context: Context, anchor: Anchor) -> Proposal:
        config, (batch, agents, count, width) = self.config, tokens.shape
        present = context.present[..., None]
        # A convolution over three tokens, as one matrix product: much faster to train on a CPU.
        padded = jnp.pad(tokens * present, ((0, 0), (0, 0), (1, 1), (0, 0)))
        windows = jnp.concatenate([padded[:, :, shift : shift + count] for shift in range(3)], -1)
        tokens += nn.relu(nn.Dense(width, dtype=self.dtype, name="convolution")(windows))
        waves = basis.cosines(3, count).T * present / jnp.maximum(present.sum(2, keepdims=True), 1)
        moments = jnp.einsum("bnpm,bnpd->bnmd", waves, tokens)
        summary = nn.Dense(2 * width, dtype=self.dtype, name="summary")(
            moments.reshape(batch, agents, -1)
        )
        summary = nn.relu(summary).astype(float)

        bends = list(anchor.bends)
        if config.anchor:
            bends += self._follow(summary, context, anchor)
        channels = 3 + max(len(bends), _LEAST_GATES)
        knots = _head("knots", tokens, config.knots * channels).reshape(batch, agents, -1, channels)
        splines = basis.splines(count * config.knots, config.window)
        curves = jnp.einsum("bnkc,kt->cbnt", knots, splines, precision="highest")
        free, log_radius, gates = jnp.stack([curves[0], curves[1]], 2), curves[2], curves[3:]
        # Steady for an unseen agent, or the starts that scale with it would drift in and out.
        steady = mean_where(log_radius, anchor.present, 2)[..., None]
        log_radius = jnp.where(anchor.roam[..., None] > 0, steady, log_radius)
        radius = anchor.doubt * jnp.exp(jnp.clip(2 * log_radius, -8, 6))
        motion = jnp.where(
            anchor.roam[..., None] > 0, jnp.minimum(2 * anchor.reach, radius), radius
        )
        # A correction in radii stays small where the path is all but certain.
        unit = lax.stop_gradient(motion) if config.precise else anchor.reach
        estimate = anchor.path + unit[:, :, None] * anchor.to_scene(free)
        if config.anchor:
            # One reduction. XLA would work a chain of sums out again for every start.
            gates = gates.at[:2].add(_FIRST_HERMITE_GATE)
            estimate += (jnp.stack(bends) * gates[:, :, :, None]).sum(0)
            offset = anchor.roam[..., None] * _head("offset", summary, 2)
            estimate += offset[..., None]
        starts, logits = self._starts(summary)
        return Proposal(estimate, radius, motion, anchor.to_scene(starts), logits, tokens, summary)

    def _follow(self, summary: Array, context: Context, anchor: Anchor) -> list[Paths]:
        """How the neighbours that an agent follows depart from interpolation within its gaps.

        This carries a moving camera, or a team that shifts as one, into the gap.
        """
        query, key = jnp.split(nn.Dense(32, name="follow")(normalise(summary)), 2, -1)
        logits = jnp.einsum("bnd,bmd->bnm", query, key) / 8 - context.distance.mean(1)
        others = ~anchor.unseen[:, None] & ~jnp.eye(query.shape[1], dtype=bool)
        step, stepped = anchor.observed_steps()
        if self.config.turned:  # Agents along different axes cannot compare motion by features.
            trust = self.param("agreement", nn.initializers.ones, 2)
            logits -= jnp.einsum("k,kbnm->bnm", trust, _disagreement(step, stepped))
        weight = nn.softmax(jnp.where(others, logits, -1e9)) * others
        support = jnp.einsum("bnm,bmt->bnt", weight, stepped.astype(float)) + 0.02
        velocity = jnp.einsum("bnm,bmct->bnct", weight, step) / support[:, :, None]
        running_sum = np.triu(np.ones((self.config.window,) * 2, np.float32))
        guide = jnp.matmul(velocity, running_sum, precision="highest")
        unseen = anchor.unseen[..., None, None]
        line = jnp.where(unseen, guide.mean(-1, keepdims=True), anchor.gaps.line(guide))
        return [guide - line, jnp.add(*anchor.gaps.bends(guide, 1))]

    def _starts(self, summary: Array) -> tuple[Starts, Array]:
        count = self.config.hypotheses
        shape = (*summary.shape[:2], count, 2, START_COSINES)
        if count == 1:
            return jnp.zeros(shape), jnp.zeros(shape[:3])
        starts = _head("starts", summary, count * 2 * START_COSINES).reshape(shape)
        starts += _sunflower(count)[..., None] * np.eye(START_COSINES, dtype=np.float32)[0]
        return starts, _head("weights", summary, count) / _GENTLE


def _disagreement(step: Paths, stepped: Array) -> Float[Array, "2 batch agents agents"]:
    """How unlike each two agents' steps, and their turns, are while both are seen; a log."""
    turned = stepped & jnp.roll(stepped, 1, axis=-1)
    known = jnp.stack([stepped, turned]).astype(float)
    change = jnp.stack([step, steps(step)]) * known[:, :, :, None]
    power = jnp.einsum("kbnt,kbmt->kbnm", basis.dot(change, change), known)
    power += power.swapaxes(-1, -2)
    shared = jnp.einsum("kbnct,kbmct->kbnm", change, change)
    return jnp.log(jnp.maximum(1 - 2 * shared / (power + 1e-3), 0) + 0.02)


def _head(name: str, features: Array, outputs: int) -> Array:
    layer = nn.Dense(outputs, kernel_init=nn.initializers.zeros, name=f"head_{name}")
    return _GENTLE * layer(features)


def _sunflower(count: int) -> Float[np.ndarray, "count 2"]:
    """Points spread evenly over a disc, so that every start wins sometimes from the outset."""
    index = np.arange(count)
    angle = index * np.pi * (3 - np.sqrt(5))
    points = 0.9 * np.sqrt(index / count) * np.stack([np.cos(angle), np.sin(angle)])
    return points.T.astype(np.float32)
