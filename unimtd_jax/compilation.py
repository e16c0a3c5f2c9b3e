"""Keeps traced and compiled programs on disk, which spares a second run most of its start-up."""

import contextlib
import functools
import hashlib
import os
import threading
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


def hasty_options(platform: str | None = None) -> dict[str, Any]:
    """On a CPU, these halve the time to compile, and the program runs as fast."""
    on_cpu = (platform or jax.default_backend()) == "cpu"
    if not on_cpu or "optimization_level" in os.environ.get("XLA_FLAGS", ""):
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ >= (0, 10):
        options["xla_cpu_opt_preset"] = "CPU_OPT_PRESET_FAST_COMPILE"
    return options


class TracedOnce:
    """Like `jax.jit` on one device. JAX's cache skips only compiling, and this skips tracing too.

    `function` takes the `static` values, then pytrees of arrays, and then any static keywords. It
    returns a flat tuple of arrays. The `repr` of static values must tell them apart. With a
    `platform`, an argument must lie on one of its devices.
    """

    def __init__(
        self, function: Callable[..., tuple], *static: Any, platform: str | None = None
    ) -> None:
        self._function, self._platform = functools.partial(function, *static), platform
        self._name = f"{function.__module__}.{function.__name__}{static}"
        self._programs: dict[Any, Callable[..., tuple]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any, **static: Any) -> tuple:
        return self.compiled(*arguments, **static)(*jax.tree.leaves(arguments))

    def compiled(self, *arguments: Any, **static: Any) -> Callable[..., tuple]:
        """The program that takes the leaves of arguments like these."""
        leaves, structure = jax.tree.flatten(arguments)
        shapes = ((leaf.shape, leaf.dtype) for leaf in leaves)
        signature = structure, tuple(static.items()), *shapes
        with self._lock:
            if signature not in self._programs:
                lowered = jax.jit(self._traced(signature, leaves).call).lower(*leaves)
                self._programs[signature] = lowered.compile(hasty_options(self._platform))
        return self._programs[signature]

    def _traced(self, signature: tuple, leaves: list[Any]) -> jax.export.Exported:
        settings, path = jax.config.values, None
        folder = settings["jax_compilation_cache_dir"]
        platform = self._platform or jax.export.default_export_platform()
        if folder and settings["jax_enable_compilation_cache"] and "://" not in folder:
            key = repr((self._name, signature, _code_version(), platform, settings))
            path = Path(folder, f"traced-{hashlib.sha256(key.encode()).hexdigest()}")
            with contextlib.suppress(OSError):
                return jax.export.deserialize(bytearray(path.read_bytes()))

        def flat(*leaves: Any) -> tuple:
            structure, static, *_ = signature
            return tuple(self._function(*jax.tree.unflatten(structure, leaves), **dict(static)))

        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        stored = jax.export.export(jax.jit(flat), platforms=[platform])(*shapes).serialize()
        if path:
            with contextlib.suppress(InputError), files.atomic(path) as scratch:  # Not writable.
                scratch.write_bytes(stored)
        # As later runs will read it. The original lowers otherwise, and they would compile again.
        return jax.export.deserialize(stored)


@functools.cache
def _code_version() -> tuple[str, ...]:
    import flax

    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(source).hexdigest(), jax.__version__, flax.__version__
