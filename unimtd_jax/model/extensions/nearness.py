"""A bias of attention towards near agents, whose strength each head learns."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from unimtd_jax.model.arrays import per_token, safe_sqrt
from unimtd_jax.model.extensions.anchor import Anchor

# An agent that is never seen has no place, so the others take it to be this many spreads away.
_UNSEEN_DISTANCE = 0.5


def distances(anchor: Anchor, patch: int) -> Float[Array, "batch tokens agents agents"]:
    """From each agent to each, in half spreads. An unseen agent is at 0 from all."""
    x, y = per_token(anchor.path, patch).mean(-1).transpose(2, 0, 3, 1)  # [batch, tokens, agents]
    apart = safe_sqrt((x[..., None] - x[..., None, :]) ** 2 + (y[..., None] - y[..., None, :]) ** 2)
    placed = ~anchor.unseen[:, None]
    in_spreads = jnp.where(
        placed[..., None, :], apart / anchor.spread[:, None, None, None], _UNSEEN_DISTANCE
    )
    return 2 * in_spreads * placed[..., None]


def slopes(owner: nn.Module, heads: int, first_log: float) -> Float[Array, " heads"]:
    """What each head takes from a logit per unit of distance; a weight of the compact `owner`.

    The logs of the slopes start evenly spread from `first_log` to 1.
    """
    return jnp.exp(owner.param("nearness", lambda _: jnp.linspace(first_log, 1.0, heads)))
