"""The model as one jitted program over every device."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, UInt32

from unimtd_jax import mesh as meshes
from unimtd_jax import threads
from unimtd_jax.compilation import TracedOnce
from unimtd_jax.model.unimtd import Prediction, UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.weights import Variables

# Windows for each device. A CPU gains nothing past the first, and an accelerator needs the largest.
_BATCH_SIZES = (16, 256, 1024)
_MOST_PADDING = 2


class Sampler:
    """`refine=False` leaves CDiff out, and `diffuse=False` all of it but the corrector."""

    def __init__(
        self,
        model: UniMTD,
        variables: Variables,
        mesh: Mesh,
        refine: bool = True,
        diffuse: bool = True,
    ) -> None:
        self.model, self.mesh = model, mesh
        self.variables = meshes.put(variables, meshes.by_weight(self.mesh, variables))
        # With several hosts, each one gets the whole result.
        spread = meshes.replicated if mesh.is_multi_process else meshes.by_scene
        self.program = jax.jit(
            functools.partial(_sample, model, refine, diffuse),
            static_argnums=4,
            out_shardings=spread(self.mesh),
        )
        self._on_one_device = TracedOnce(_sample, model, refine, diffuse)

    @property
    def streams(self) -> int:
        """Batches worth running at once. On a CPU, one is too small to keep two cores busy."""
        return threads.THREADS if jax.default_backend() == "cpu" and self.mesh.size == 1 else 1

    def batch_size(self, windows: int) -> int:
        """One of a few sizes, so that a new file rarely compiles again."""
        each = windows / self.mesh.size
        sizes = _BATCH_SIZES[:1] if jax.default_backend() == "cpu" else _BATCH_SIZES
        many = max(size for size in sizes if size <= max(_MOST_PADDING * each, sizes[0]))
        return self.mesh.size * (many if each > 1 else 1)

    def compile(
        self, scene: Scene, seeds: np.ndarray, quantile: np.ndarray | None, samples: int
    ) -> None:
        """Ahead of a call like this, where that can be done."""
        if self.mesh.size == 1:
            self._on_one_device.compiled(self.variables, scene, seeds, quantile, samples=samples)

    def __call__(
        self,
        scene: Scene,
        seeds: UInt32[np.ndarray, " batch"],
        quantile: Float[np.ndarray, "batch agents samples"] | None = None,
        samples: int = 0,
    ) -> Prediction:
        """Takes host arrays, whose batch divides by the devices. Returns without waiting."""
        if self.mesh.size == 1:
            return Prediction(
                *self._on_one_device(self.variables, scene, seeds, quantile, samples=samples)
            )
        inputs = meshes.put((scene, seeds, quantile), meshes.by_scene(self.mesh))
        return self.program(self.variables, *inputs, samples)


def _sample(
    model: UniMTD,
    refine: bool,
    diffuse: bool,
    variables: Variables,
    scene: Scene,
    seeds: UInt32[Array, " batch"],
    quantile: Array | None,
    samples: int,
) -> Prediction:
    keys = jax.vmap(jax.random.key)(seeds)
    return model.apply(variables, scene, keys, samples, quantile, refine, diffuse)  # type: ignore[return-value]
