"""Trains a researcher's own Flax module, with this project's loop, masks and sharding."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax import compilation, weights
from unimtd_jax import mesh as meshes
from unimtd_jax.config import Config
from unimtd_jax.data.sources import load_sources
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.model.arrays import mean_where, safe_sqrt
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import NO_TEAM
from unimtd_jax.training import loop
from unimtd_jax.training.clips import measure_court
from unimtd_jax.training.guided import Batch
from unimtd_jax.training.scenes import VALIDATION_BATCHES, MaskedScenes, Part
from unimtd_jax.training.task import Metrics, Params

_SCENES_AT_ONCE = 256


class ModuleTask:
    """Trains `module` on the mean distance at hidden points. Override `loss` for another.

    Args:
        module: Maps a `Scene` to positions of the shape of its `xy`. Both are measured from the
            court's centre, in units of its spread. The scene's hidden positions are 0.
        config: From `unimtd_jax.config.preset`. Of `model`, only `window` and `centred` count.
        data: What `unimtd train` takes as `--data`.
    """

    fine_tunes = False

    def __init__(self, module: nn.Module, config: Config, data: Sequence[str]) -> None:
        model = dataclasses.replace(config.model, guided=False)
        config = dataclasses.replace(config, task="module", model=model)
        sources = load_sources(data, ReadOptions())
        corpora = [corpus for source in sources.values() for corpus in source]
        self.module, self.court = module, measure_court(corpora, config)
        self.card = weights.Card(config, self.court, tuple(sources))
        self.reads_tracking_files = any(corpus.from_tracking_file for corpus in corpora)
        self._scenes = MaskedScenes(config, sources, self.court)
        self.parts: Sequence[Part] = self._scenes.parts
        # Another module in the same folder is refused, as other data are.
        sizes = map(np.size, jax.tree.leaves(jax.eval_shape(self.init, jax.random.key(0))))
        self.fingerprint = f"{self._scenes.fingerprint}, for {sum(sizes)} weights"
        self._everywhere = meshes.replicated(meshes.make_mesh(config.mesh))
        self._score = jax.jit(self._validation_error, out_shardings=self._everywhere)

    def train(self, workdir: str | os.PathLike[str]) -> Params:
        """Trains, or resumes, in `workdir`. Returns the weights that validated best."""
        compilation.use_cache()
        loop.train(self, Path(workdir))
        return weights.load(Path(workdir), "module")[1]["params"]

    def complete(
        self, params: Params, xy: np.ndarray, present: np.ndarray, team: np.ndarray | None = None
    ) -> Float[np.ndarray, "scenes time agents 2"]:
        """Fills each NaN of `xy`, `[scenes, window, agents, 2]`, in the data's own unit."""
        seen, origin = present & ~np.isnan(xy[..., 0]), np.array(self.court.origin)
        teams = np.broadcast_to(NO_TEAM if team is None else team, seen.shape[::2])
        scenes = Scene(xy - origin, seen, present, teams, np.full(len(xy), self.court.fps))  # type: ignore[arg-type]

        def one(scene: Scene) -> Array:
            return self.positions(params, jax.tree.map(lambda leaf: leaf[None], scene))[0]

        filled = jax.lax.map(one, scenes, batch_size=_SCENES_AT_ONCE)
        return np.where(present[..., None] & np.isnan(xy), np.asarray(filled) + origin, xy)

    def positions(self, params: Params, scene: Scene) -> Float[Array, "batch time agents 2"]:
        """The module's answer. It and `scene` are from the court's centre, in the data's unit."""
        xy = jnp.where(scene.observed[..., None], scene.xy / self.court.spread, 0)
        scaled = self.module.apply({"params": params}, dataclasses.replace(scene, xy=xy))
        return self.court.spread * jnp.asarray(scaled)

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """`batch` is the true scenes, and which points are visible. Also returns figures to log."""
        return self._error(params, batch), {}

    def init(self, key: PRNGKeyArray) -> Params:
        shapes = jax.eval_shape(self.draw, key, self.parts[0])[0]
        blank = jax.tree.map(lambda leaf: jnp.ones((1, *leaf.shape[1:]), leaf.dtype), shapes)
        return self.module.init(key, blank)["params"]

    def draw(self, key: PRNGKeyArray, part: Part) -> Batch:
        return self._scenes.draw(key, part)[0]

    def validate(self, params: Params) -> tuple[dict[str, float], weights.Variables]:
        part = meshes.put(self._scenes.validation, self._everywhere)
        error, whole = jax.device_get(self._score(params, part))
        return {"score": float(error)}, {"params": whole}

    def _error(self, params: Params, batch: Batch) -> Float[Array, ""]:
        truth, visible = batch
        miss = self.positions(params, truth.showing(visible)) - truth.xy
        return mean_where(safe_sqrt((miss**2).sum(-1)), truth.observed & ~visible)

    def _validation_error(self, params: Params, part: Part) -> tuple[Array, Params]:
        def of_batch(key: PRNGKeyArray) -> Array:
            return self._error(params, self._scenes.draw(key, part, training=False)[0])

        keys = jax.random.split(jax.random.key(0), VALIDATION_BATCHES)
        return jax.lax.map(of_batch, keys).mean(), params
