"""The CNN decoder: the one estimate, its radius, and weighted starts for sampling."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from unimtd_jax.config import ModelConfig
from unimtd_jax.model import basis
from unimtd_jax.model.arrays import PointValues, TokenFlags, Tokens, mean_where
from unimtd_jax.model.encoder import Context
from unimtd_jax.model.extensions import hypotheses
from unimtd_jax.model.extensions.anchor import HERMITE_BENDS, Anchor
from unimtd_jax.model.extensions.neighbours import followed_bends
from unimtd_jax.model.layers import HEAD_SCALE, head
from unimtd_jax.model.proposal import Proposal

_KERNEL_TOKENS = 3
# An agent's tokens are summarised by their mean, trend and curvature.
_SUMMARY_COSINES = 3
# Without an anchor there is nothing to gate, but stored models have these outputs all the same.
_LEAST_GATES = 6
# Of the radius over the anchor's error scale.
_LOG_RADIUS_LIMITS = (-8, 6)


class Decoder(nn.Module):
    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, encoded: Tokens, context: Context, anchor: Anchor) -> Proposal:
        config, (batch, agents, count, _) = self.config, encoded.shape
        tokens, summary = self._convolve(encoded, context.present)
        bends = [*anchor.bends, *anchor.guide_bends]
        if config.anchor:
            bends += followed_bends(self, summary, context.distance, anchor)

        channels = 3 + max(len(bends), _LEAST_GATES)  # x, y and the radius; then the gates.
        knots = HEAD_SCALE * head("knots", tokens, config.knots * channels)
        knots = knots.reshape(batch, agents, -1, channels)
        splines = basis.splines(count * config.knots, config.window)
        curves = jnp.einsum("bnkc,kt->cbnt", knots, splines, precision="highest")
        free, log_radius, gates = jnp.stack([curves[0], curves[1]], 2), curves[2], curves[3:]
        radius, motion_radius = _radii(log_radius, anchor)
        # A correction in radii stays small where the path is all but certain.
        unit = lax.stop_gradient(motion_radius) if config.precise else anchor.correction_scale
        estimate = anchor.path + unit[:, :, None] * anchor.to_scene(free)
        if config.anchor:
            gates = gates.at[:HERMITE_BENDS].add(anchor.first_hermite_gate)
            estimate += sum(
                bend * gate[:, :, None] for bend, gate in zip(bends, gates, strict=True)
            )
            offset = anchor.offset_scale[..., None] * (HEAD_SCALE * head("offset", summary, 2))
            # XLA would work the sum out again for every start. A barrier does not stop that, and
            # a matrix product does.
            identity = jnp.eye(config.window)
            estimate = jnp.matmul(estimate + offset[..., None], identity, precision="highest")
        starts, logits = hypotheses.propose(summary, config.hypotheses)
        starts = anchor.to_scene(starts)
        return Proposal(estimate, radius, motion_radius, starts, logits, encoded, tokens, summary)

    def _convolve(
        self, tokens: Tokens, token_present: TokenFlags
    ) -> tuple[Tokens, Float[Array, "batch agents features"]]:
        """The tokens after the convolution, and each agent's summary of them."""
        (batch, agents, count, width), present = tokens.shape, token_present[..., None]
        # As one matrix product, it is much faster to train on a CPU.
        padded = jnp.pad(tokens * present, ((0, 0), (0, 0), (_KERNEL_TOKENS // 2,) * 2, (0, 0)))
        windows = jnp.concatenate(
            [padded[:, :, shift : shift + count] for shift in range(_KERNEL_TOKENS)], -1
        )
        tokens += nn.relu(nn.Dense(width, dtype=self.dtype, name="convolution")(windows))
        waves = basis.cosines(_SUMMARY_COSINES, count).T * present
        waves /= jnp.maximum(present.sum(2, keepdims=True), 1)
        moments = jnp.einsum("bnpm,bnpd->bnmd", waves, tokens).reshape(batch, agents, -1)
        summary = nn.Dense(2 * width, dtype=self.dtype, name="summary")(moments)
        return tokens, nn.relu(summary).astype(float)


def _radii(log_radius: PointValues, anchor: Anchor) -> tuple[PointValues, PointValues]:
    """The radius, and the part of it that is due to motion."""
    # Steady for an unseen agent, or the starts that scale with it would drift in and out.
    steady = mean_where(log_radius, anchor.present, 2)[..., None]
    log_radius = jnp.where(anchor.offset_scale[..., None] > 0, steady, log_radius)
    radius = anchor.error_scale * jnp.exp(jnp.clip(2 * log_radius, *_LOG_RADIUS_LIMITS))
    return radius, jnp.where(
        anchor.offset_scale[..., None] > 0, jnp.minimum(2 * anchor.correction_scale, radius), radius
    )
