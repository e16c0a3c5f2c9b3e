"""The model's array layouts, and small operations on them.

Inside the model, positions are `[batch, agents, 2, time]`, in mean steps from a centre.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

Paths = Float[Array, "batch agents 2 time"]
SamplePaths = Float[Array, "batch agents samples 2 time"]
PointFlags = Bool[Array, "batch agents time"]
PointValues = Float[Array, "batch agents time"]
Tokens = Float[Array, "batch agents tokens width"]
TokenFlags = Bool[Array, "batch agents tokens"]
Scalar = Float[Array, ""]


def by_agent(values: Shaped[Array, "batch rows columns"]) -> Shaped[Array, "batch columns rows"]:
    """`[batch, time, agents]` to `[batch, agents, time]`, or back."""
    return values.swapaxes(1, 2)


def per_token(frames: Shaped[Array, "*lead time"], patch: int) -> Shaped[Array, "*lead tokens _"]:
    return frames.reshape(*frames.shape[:-1], -1, patch)


def mean_where(values: Array, where: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The mean weighted by `where`; 0 if there is nothing to average."""
    where = jnp.broadcast_to(where, jnp.broadcast_shapes(values.shape, where.shape))
    return (values * where).sum(axis) / jnp.maximum(where.sum(axis), 1e-9)


def steps(paths: Paths) -> Paths:
    """The step into each frame; 0 into the first."""
    return jnp.diff(paths, prepend=paths[..., :1])


def dot(
    first: Float[Array, "*lead 2 time"], second: Float[Array, "*lead 2 time"]
) -> Float[Array, "*lead time"]:
    return first[..., 0, :] * second[..., 0, :] + first[..., 1, :] * second[..., 1, :]


def safe_sqrt(squares: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    # XLA may work `squares` out twice, rounded differently, so both branches must agree near 0.
    return jnp.where(squares > 0, jnp.sqrt(jnp.maximum(squares, 1e-36)), 0)


def arcsinh(values: Array) -> Array:
    """For features, which need no relative precision near 0. JAX's own is far slower on a CPU."""
    sign = jnp.where(values < 0, -1, 1)
    return sign * jnp.log(sign * values + jnp.sqrt(1 + values**2))


def length(vectors: Float[Array, "*lead 2 time"]) -> Float[Array, "*lead time"]:
    """Euclidean length, with a finite gradient at 0."""
    return jnp.sqrt(dot(vectors, vectors) + 1e-12)
