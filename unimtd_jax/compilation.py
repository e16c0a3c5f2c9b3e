"""Keeps traced and compiled programs on disk, which spares a second run most of its start-up."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.export
import platformdirs

from unimtd_jax import files
from unimtd_jax.errors import InputError


def use_cache() -> None:
    """Leaves alone a cache that the user has set up, or turned off."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("unimtd-jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


class TracedOnce:
    """Like `jax.jit` on one device. JAX's cache skips only compiling, and this skips tracing too.

    `function` takes the `static` values, whose `repr` must tell them apart, and then pytrees of
    arrays. It returns a flat tuple of arrays.
    """

    def __init__(self, function: Callable[..., tuple], *static: Any) -> None:
        self._function = functools.partial(function, *static)
        self._name = f"{function.__module__}.{function.__name__}{static}"
        self._programs: dict[Any, Callable[..., tuple]] = {}

    def __call__(self, *arguments: Any) -> tuple:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if signature not in self._programs:
            self._programs[signature] = jax.jit(self._traced(signature, leaves).call)
        return self._programs[signature](*leaves)

    def _traced(self, signature: tuple, leaves: list[Any]) -> jax.export.Exported:
        settings, path = jax.config.values, None
        folder = settings["jax_compilation_cache_dir"]
        if folder and settings["jax_enable_compilation_cache"] and "://" not in folder:
            key = repr((self._name, signature, _code_version(), jax.default_backend(), settings))
            path = Path(folder, f"traced-{hashlib.sha256(key.encode()).hexdigest()}")
            with contextlib.suppress(OSError):
                return jax.export.deserialize(bytearray(path.read_bytes()))

        def flat(*leaves: Any) -> tuple:
            return tuple(self._function(*jax.tree.unflatten(signature[0], leaves)))

        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        traced = jax.export.export(jax.jit(flat))(*shapes)
        if path:
            with contextlib.suppress(InputError), files.atomic(path) as scratch:  # Not writable.
                scratch.write_bytes(traced.serialize())
        return traced


@functools.cache
def _code_version() -> tuple[str, ...]:
    import flax

    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(source).hexdigest(), jax.__version__, flax.__version__
