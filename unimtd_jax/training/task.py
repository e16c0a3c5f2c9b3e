"""What the training loop needs to know of a model."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax.config import Config
from unimtd_jax.errors import InputError
from unimtd_jax.weights import Card, Variables

Params = Any
Metrics = dict[str, Float[Array, ""]]


class Task(Protocol):
    card: Card
    parts: Sequence[Any]  # Host pytrees of one shape, which take turns on the device.
    fingerprint: str  # Changes if the data do.
    reads_tracking_files: bool  # Rather than only corpora and simulators.
    fine_tunes: bool

    def init(self, key: PRNGKeyArray) -> Params: ...

    def draw(self, key: PRNGKeyArray, part: Any) -> Any:
        """A batch: a pytree whose leaves have the scenes as their first axis."""

    def loss(
        self, params: Params, batch: Any, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]: ...

    def validate(self, params: Params) -> tuple[dict[str, float], Variables]:
        """Figures on held-out data, where a lower `score` is better; and the model to export."""


def compute_dtype(config: Config) -> DTypeLike:
    if config.precision == "auto":
        return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    return jnp.dtype(config.precision)


def initial_params(fresh: Params, init: tuple[Card, Variables] | None) -> Params:
    """The weights to fine-tune, if there are any; else the `fresh` ones."""
    if init is None:
        return fresh
    if jax.tree.map(jnp.shape, init[1]["params"]) != jax.tree.map(jnp.shape, fresh):
        raise InputError(
            "The weights of --init do not fit the model that the other flags describe."
        )
    return jax.tree.map(jnp.asarray, init[1]["params"])
