"""The model as one jitted program over every device."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float, UInt32

from unimtd_jax import mesh as meshes
from unimtd_jax.config import MeshConfig
from unimtd_jax.model.unimtd import Prediction, UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.weights import Variables


class Sampler:
    """`refine=False` leaves CDiff out, and `diffuse=False` all of it but the corrector."""

    def __init__(
        self,
        model: UniMTD,
        variables: Variables,
        mesh: MeshConfig | None = None,
        refine: bool = True,
        diffuse: bool = True,
    ) -> None:
        self.model, self.mesh = model, meshes.make_mesh(mesh or MeshConfig())
        self.variables = meshes.put(variables, meshes.by_weight(self.mesh, variables))
        # With several hosts, each one gets the whole result.
        spread = meshes.by_scene if jax.process_count() == 1 else meshes.replicated
        self.program = jax.jit(
            functools.partial(_sample, model, refine, diffuse),
            static_argnames="samples",
            out_shardings=spread(self.mesh),
        )

    def batch_size(self, windows: int) -> int:
        """One of a few sizes, so that a new file rarely compiles again."""
        many = 16 if jax.default_backend() == "cpu" or windows <= 64 * self.mesh.size else 256
        return self.mesh.size * (1 if windows <= self.mesh.size else many)

    def __call__(
        self,
        scene: Scene,
        seeds: UInt32[np.ndarray, " batch"],
        quantile: Float[np.ndarray, "batch agents samples"] | None = None,
        samples: int = 0,
    ) -> Prediction:
        """Takes host arrays, whose batch divides by the devices. Returns without waiting."""
        inputs = meshes.put((scene, seeds, quantile), meshes.by_scene(self.mesh))
        return self.program(self.variables, *inputs, samples=samples)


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
