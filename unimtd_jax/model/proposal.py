"""What the decoder hands on to sampling and to the loss."""

from typing import NamedTuple

from jaxtyping import Array, Float

from unimtd_jax.model.arrays import Paths, PointValues, Tokens

# Where each sample begins: cosine coefficients of its departure from the estimate, in radii.
Starts = Float[Array, "batch agents samples 2 cosines"]


class Proposal(NamedTuple):
    """In the model's layout and units."""

    estimate: Paths
    radius: PointValues
    motion_radius: PointValues  # The radius, less the uncertainty of an unseen agent's place.
    starts: Starts
    logits: Float[Array, "batch agents hypotheses"]
    encoded: Tokens  # What CDiff caches, as printed.
    tokens: Tokens  # After the convolution. With `summary`, what the gated denoiser caches.
    summary: Float[Array, "batch agents features"]
