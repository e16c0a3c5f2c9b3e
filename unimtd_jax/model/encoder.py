"""The unidirectional encoder: blocks of attention and experts, with removal between them."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.arrays import TokenFlags, Tokens, mean_where, per_token
from unimtd_jax.model.attention import UnidirectionalAttention
from unimtd_jax.model.experts import GlobalExperts, Routing
from unimtd_jax.model.extensions import nearness
from unimtd_jax.model.extensions.anchor import Anchor
from unimtd_jax.model.extensions.features import token_features
from unimtd_jax.model.layers import Mlp, normalise
from unimtd_jax.model.removal import Scorer, open_most_confident
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import NO_TEAM

_EMBEDDING_STD = 0.3


class Context(NamedTuple):
    """What every block is told beside the tokens."""

    present: TokenFlags
    hidden_share: Float[Array, "batch agents"]
    team: Int[Array, "batch agents"]
    distance: Float[Array, "batch tokens agents agents"]  # See `nearness.distances`.


class Encoding(NamedTuple):
    """The lists hold one entry per block."""

    features: list[Tokens]  # Each block's output, normalised.
    is_open: list[TokenFlags]  # What each block could attend to.
    predicted_distance: list[Float[Array, "batch agents tokens"]]  # After all but the last block.
    routing: list[Routing]
    context: Context


class Block(nn.Module):
    """The shared local expert, times the agent's global experts."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, tokens: Tokens, is_open: TokenFlags, context: Context
    ) -> tuple[Tokens, Routing | None]:
        config = self.config
        if config.recurrent:
            forward, backward = (nn.RNN(nn.OptimizedLSTMCell(config.width)) for _ in range(2))
            tokens += jnp.asarray(nn.Bidirectional(forward, backward, jnp.add)(normalise(tokens)))
        else:
            over_time = UnidirectionalAttention(config.heads, self.dtype, name="over_time")
            tokens += over_time(normalise(tokens), is_open)
            over_agents = UnidirectionalAttention(config.heads, self.dtype, name="over_agents")
            by_time = normalise(tokens).swapaxes(1, 2)
            distance = context.distance if config.nearness else None
            tokens += over_agents(by_time, is_open.swapaxes(1, 2), distance).swapaxes(1, 2)
        tokens += Mlp(config.mlp_width, config.width, self.dtype)(normalise(tokens))
        if not config.experts:
            return tokens, None
        pool = jnp.where(is_open.any(-1, keepdims=True), is_open, context.present)
        pooled = normalise(mean_where(tokens, pool[..., None], 2))
        shut_share = mean_where(~is_open, context.present, 2)
        complexity = shut_share if config.blockwise_router else context.hidden_share
        factor, routing = GlobalExperts(config, self.dtype, name="experts")(
            pooled, complexity, context.hidden_share, context.team, context.present.any(-1)
        )
        return tokens * factor[:, :, None], routing


class Encoder(nn.Module):
    config: ModelConfig
    slots: int = 0  # Agents with an identity of their own.
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, scene: Scene, anchor: Anchor) -> Encoding:
        config = self.config
        context = _context(scene, anchor, config.patch)
        tokens = self._embed(scene, anchor)
        is_open = (
            per_token(anchor.seen, config.patch).any(-1) if config.masking else context.present
        )
        # Hidden tokens are shared out over the blocks, so the last one sees nearly all.
        openings = max(config.blocks - 1, 1)
        quota = -(-(context.present & ~is_open).sum((1, 2)) // openings)
        scorer = Scorer(config.scorer_width, config.scorer_layers, config.blocks, name="scorer")
        block_class = nn.remat(Block) if config.remat else Block

        encoding = Encoding([], [], [], [], context)
        for index in range(config.blocks):
            block = block_class(config, self.dtype, name=f"block_{index}")
            tokens, routing = block(tokens, is_open, context)
            encoding.features.append(normalise(tokens))
            encoding.is_open.append(is_open)
            if routing is not None:
                encoding.routing.append(routing)
            if config.masking and config.removal and index + 1 < config.blocks:
                distance = scorer(encoding.features[-1], index)
                encoding.predicted_distance.append(distance)
                is_open |= open_most_confident(distance, context.present & ~is_open, quota)
        return encoding

    def _embed(self, scene: Scene, anchor: Anchor) -> Tokens:
        config = self.config
        fourier = not (config.relative or config.centred or self.slots)
        features = token_features(anchor, scene, config, fourier)

        def table(name: str, rows: int) -> Array:
            init = nn.initializers.normal(_EMBEDDING_STD)
            return jnp.asarray(self.param(name, init, (rows, config.width)))

        who = nn.one_hot(scene.team, NO_TEAM + 1) @ table("team", NO_TEAM + 1)
        if self.slots:
            who += table("identity", self.slots)
        tokens = nn.Dense(config.width, name="embed")(features)
        tokens += table("time", features.shape[2]) + who[:, :, None]
        return tokens + Mlp(config.width, config.width, self.dtype, name="mix")(tokens)


def _context(scene: Scene, anchor: Anchor, patch: int) -> Context:
    return Context(
        present=per_token(anchor.present, patch).any(-1),
        hidden_share=mean_where(anchor.hidden, anchor.present, 2),
        team=scene.team,
        distance=nearness.distances(anchor, patch),
    )
