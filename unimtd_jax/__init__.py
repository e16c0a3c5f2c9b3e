"""Fill gaps in tracking data, recover hidden agents, forecast, and filter live tracks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from unimtd_jax.errors import InputError

if TYPE_CHECKING:  # JAX is imported on first use, so that the command line starts at once.
    from unimtd_jax.inference.completer import Completer
    from unimtd_jax.inference.filtering import Filter

__version__ = "0.1.0"
__all__ = ["InputError", "load", "load_filter"]


def load(checkpoint: str | os.PathLike[str] = "general", *, this_host: bool = False) -> Completer:
    """A model that completes tracks: a shipped name, a training folder or a model file.

    Under `jax.distributed`, every host takes part in each call, unless `this_host` is set.
    """
    from unimtd_jax import compilation, weights
    from unimtd_jax.inference.completer import Completer

    compilation.use_cache()
    return Completer(*weights.load(checkpoint, "complete"), this_host=this_host)


def load_filter(checkpoint: str | os.PathLike[str] = "online") -> Filter:
    """A causal filter: a shipped name, a training folder or a model file."""
    from unimtd_jax import compilation, weights
    from unimtd_jax.inference.filtering import Filter

    compilation.use_cache()
    return Filter(*weights.load(checkpoint, "filter"))
