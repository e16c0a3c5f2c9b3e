"""JAX's persistent compilation cache, which spares a second run most of its start-up."""

import jax
import platformdirs


def use_cache() -> None:
    """Leaves alone a cache that the user has set up, or turned off."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("unimtd-jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
