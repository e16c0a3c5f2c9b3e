"""Global experts and the complexity-adaptive router (eq. 5)."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.arrays import mean_where
from unimtd_jax.model.removal import TIE
from unimtd_jax.tracks import NO_TEAM

# Experts per agent without the adaptive router.
_TOP_K = 2


class Routing(NamedTuple):
    score: Float[Array, "batch agents experts"]  # The router's probabilities.
    chosen: Bool[Array, "batch agents experts"]
    kept: Bool[Array, "batch agents experts"]  # Chosen, and within the expert's capacity.

    @property
    def weight(self) -> Float[Array, "batch agents experts"]:
        total = (self.score * self.chosen).sum(-1, keepdims=True)
        return self.score * self.kept / jnp.maximum(total, 1e-9)

    def imbalance(self) -> Float[Array, ""]:
        """1 where load and scores are even; more where they favour the same experts."""
        load = self.chosen.sum((0, 1)) / jnp.maximum(self.chosen.sum(), 1)
        score = mean_where(self.score, self.chosen.any(-1, keepdims=True), (0, 1))
        return len(load) * (load * score).sum()

    def overflow(self) -> Float[Array, ""]:
        return mean_where(~self.kept, self.chosen)


def route(
    score: Float[Array, "batch agents experts"],
    count: Int[Array, "batch agents"],
    present: Bool[Array, "batch agents"],
    capacity: float,
) -> Routing:
    """Each agent chooses its `count` best experts; each expert keeps its best agents."""
    better_experts = (score[..., None, :] > score[..., None]).sum(-1)
    chosen = (better_experts < count[..., None]) & present[..., None]
    rivals = chosen[:, None] & (score[:, None] >= score[:, :, None] - TIE)  # Itself included.
    limit = jnp.ceil(capacity * present.sum(1) - TIE)
    return Routing(score, chosen, chosen & (rivals.sum(2) <= limit[:, None, None]))


class GlobalExperts(nn.Module):
    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        pooled: Float[Array, "batch agents width"],
        complexity: Float[Array, "batch agents"],
        hidden_share: Float[Array, "batch agents"],
        team: Int[Array, "batch agents"],
        present: Bool[Array, "batch agents"],
    ) -> tuple[Float[Array, "batch agents width"], Routing]:
        """The factor on each agent's local features, which starts at 1.

        `complexity` is the share of the experts that an agent takes.
        """
        config, (_, agents, width) = self.config, pooled.shape
        meta = jnp.concatenate([hidden_share[..., None], nn.one_hot(team, NO_TEAM + 1)], -1)
        score = nn.softmax(nn.Dense(config.experts, name="router")(jnp.append(pooled, meta, -1)))
        adaptive = jnp.maximum(jnp.ceil(complexity * config.experts - TIE), 1).astype(int)
        count = adaptive if config.adaptive_router else jnp.full_like(adaptive, _TOP_K)
        routing = route(score, count, present, config.capacity)

        shape = (config.experts, width, config.expert_width)
        first = self.param("expert_in", nn.initializers.lecun_normal(batch_axis=0), shape)
        bias = self.param("expert_bias", nn.initializers.zeros, (shape[0], shape[2]))
        second = self.param("expert_out", nn.initializers.zeros, (shape[0], shape[2], width))
        slot = jnp.where(routing.kept, jnp.cumsum(routing.kept, axis=1) - 1, -1)
        dispatch = nn.one_hot(slot, math.ceil(config.capacity * agents))  # [b, agents, e, slots]

        def product(formula: str, left: Array, right: Array | np.ndarray) -> Array:
            return jnp.einsum(formula, left.astype(self.dtype), right.astype(self.dtype))

        inputs = product("bnes,bnd->ebsd", dispatch, pooled)
        hidden = nn.relu(product("ebsd,edh->ebsh", inputs, first) + bias[:, None, None])
        outputs = product("ebsh,ehd->ebsd", hidden, second)
        combined = product("bnes,ebsd->bnd", dispatch * routing.weight[..., None], outputs)
        return 1 + combined.astype(float), routing
