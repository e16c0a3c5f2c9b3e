"""Two-dimensional Gaussians. Vectors are complex numbers, so that turning one is a product."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Float

Vector = Complex[Array, "..."]
Covariance = Float[Array, "... 3"]  # var_x, cov_xy, var_y

# The squared Mahalanobis distance within which a Gaussian has 90% of its mass.
ELLIPSE_90 = -2 * math.log(0.1)
_SHORTEST_VECTOR = 1e-35  # Its reciprocal still fits a float32.


def to_vector(xy: Float[Array, "... 2"]) -> Vector:
    return lax.complex(xy[..., 0], xy[..., 1])


def to_xy(vector: Vector) -> Float[Array, "... 2"]:
    return jnp.stack([vector.real, vector.imag], -1)


def square(vector: Vector) -> Array:
    return vector.real**2 + vector.imag**2


def direction(vector: Vector) -> Vector:
    """The unit vector, with no gradient; along x where there is no length."""
    vector = lax.stop_gradient(vector)
    length = jnp.abs(vector)
    return jnp.where(length > _SHORTEST_VECTOR, vector * (1 / length), 1)


def trace(covariance: Covariance) -> Array:
    return covariance[..., 0] + covariance[..., 2]


def ellipse(along: Array, across: Array, heading: Vector) -> Covariance:
    """From the variances along and across the unit vector `heading`."""
    cos, sin = heading.real, heading.imag
    return jnp.stack(
        [
            along * cos**2 + across * sin**2,
            (along - across) * cos * sin,
            along * sin**2 + across * cos**2,
        ],
        -1,
    )


def mahalanobis(miss: Vector, covariance: Covariance) -> tuple[Array, Array]:
    """The squared distance, and half the log of the determinant."""
    size = trace(covariance) / 2
    var_x, cov, var_y = jnp.unstack(covariance / size[..., None], axis=-1)
    determinant = jnp.maximum(var_x * var_y - cov**2, 1e-5)
    squared = var_y * miss.real**2 - 2 * cov * miss.real * miss.imag + var_x * miss.imag**2
    return squared / size / determinant, jnp.log(size) + jnp.log(determinant) / 2
