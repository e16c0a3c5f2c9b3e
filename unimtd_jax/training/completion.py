"""The task of training UniMTD, or a learned baseline, on corpora."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax import mesh as meshes
from unimtd_jax.config import Config
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.errors import InputError
from unimtd_jax.model.arrays import by_agent
from unimtd_jax.model.losses import COVERAGE, importance, shows_its_scale, total_loss
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.training.clips import (
    carry_court,
    fit_formation,
    measure_court,
)
from unimtd_jax.training.guided import Batch
from unimtd_jax.training.scenes import KINDS, VALIDATION_BATCHES, MaskedScenes, Part
from unimtd_jax.training.task import Metrics, Params, compute_dtype, initial_params
from unimtd_jax.weights import Card, Variables

# With fewer scored points than this, their 90th percentile is too unsure to scale the radius by.
_LEAST_CALIBRATION_POINTS = 500


class CompletionTask:
    """`sources` maps a name to its corpora. `init` is a model to fine-tune."""

    def __init__(
        self,
        config: Config,
        sources: Mapping[str, Sequence[Corpus]],
        init: tuple[Card, Variables] | None = None,
    ) -> None:
        corpora = [corpus for source in sources.values() for corpus in source]
        court = None if config.model.relative else measure_court(corpora, config)
        if init and court and init[0].court:
            court = carry_court(init[0].court, court)
        self.card = Card(config, court, (*(init[0].trained_on if init else ()), *sources))
        self.fine_tunes = init is not None
        self.reads_tracking_files = any(corpus.from_tracking_file for corpus in corpora)
        self.model = UniMTD(config.model, court, compute_dtype(config))
        self._init, self._mesh = init, meshes.make_mesh(config.mesh)

        self._scenes = MaskedScenes(config, sources, court)
        self.parts: Sequence[Part] = self._scenes.parts
        self.fingerprint = self._scenes.fingerprint
        self._measured: Variables = {"radius_scale": np.ones(2, np.float32)}
        if court and court.identities:
            formation = fit_formation(self._scenes.clips, config.model.window, court)
            self._measured |= {
                f"formation_{name}": value for name, value in formation._asdict().items()
            }
        self._score_batch = jax.jit(self._score, out_shardings=meshes.replicated(self._mesh))

    def init(self, key: PRNGKeyArray) -> Params:
        shape = (1, self.card.config.model.window, self.model.slots or 2)
        there = jnp.ones(shape, bool)
        blank = Scene(
            jnp.zeros((*shape, 2)), there, there, jnp.zeros(shape[::2], int), jnp.zeros(1)
        )
        return initial_params(self.model.init(key, blank, key, samples=1)["params"], self._init)

    def draw(self, key: PRNGKeyArray, part: Part) -> Batch:
        return self._scenes.draw(key, part)[0]

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        variables = {"params": params, "measured": self._measured}
        return self.model.apply(variables, *batch, key, self.card.config.loss, method=total_loss)  # type: ignore[return-value]

    def validate(self, params: Params) -> tuple[dict[str, float], Variables]:
        part = meshes.put(self._scenes.validation, meshes.replicated(self._mesh))
        batches = [
            self._score_batch(params, part, np.int32(index)) for index in range(VALIDATION_BATCHES)
        ]
        found = jax.tree.map(lambda *each: np.concatenate(each), *jax.device_get(batches))
        scored = found["scored"]
        if not scored.any():
            raise InputError("The validation clips hold too few positions to hide any.")
        # A model of any unit is scored in mean steps, and long gaps are damped as in its loss.
        weight = scored * (1 if self.card.court else found["importance"])
        points, errors, anchor_errors = (
            np.bincount(found["family"], (each * weight).sum((1, 2), float))
            for each in (1, found["error"], found["anchor_error"])
        )
        drawn = np.flatnonzero(points)

        def overall(totals: np.ndarray) -> float:
            if self.card.court:
                return float(totals.sum() / points.sum())
            # In any file, agents that nothing could place would drown the other families.
            return float(np.prod((totals[drawn] / points[drawn]) ** (points[drawn] / points.sum())))

        figures = {"score": overall(errors), "anchor_score": overall(anchor_errors)}
        figures |= {f"score_{KINDS[each]}": float(errors[each] / points[each]) for each in drawn}
        scale = np.ones(2, np.float32)
        for unseen in (False, True) if self.card.config.calibrate else ():
            if (
                chosen := scored & (found["unseen"] == unseen)[:, None]
            ).sum() >= _LEAST_CALIBRATION_POINTS:
                scale[int(unseen)] = np.quantile(found["in_radii"][chosen], COVERAGE)
        whole = jax.jit(lambda tree: tree, out_shardings=meshes.replicated(self._mesh))(params)
        return figures, jax.device_get(
            {"params": whole, "measured": self._measured | {"radius_scale": scale}}
        )

    def _score(self, params: Params, part: Part, index: Array) -> dict[str, Array]:
        key = jax.random.fold_in(jax.random.key(0), index)
        (truth, visible), family = jax.lax.with_sharding_constraint(
            self._scenes.draw(key, part, training=False), meshes.by_scene(self._mesh)
        )
        model, scene = (
            self.model.bind({"params": params, "measured": self._measured}),
            truth.showing(visible),
        )
        prediction, units = model(scene, key), model.units(scene)
        anchor = model.anchor(scene, units)
        unit = 1 if self.card.court else jnp.maximum(units.mean_step, 1e-30)[:, None, None]
        error = jnp.linalg.norm(prediction.xy - truth.xy, axis=-1)
        usable = shows_its_scale(anchor, units, units.to_paths(truth), by_agent(truth.observed))
        return {
            "scored": truth.observed & ~visible & usable[:, None, None],
            "family": family,
            "unseen": anchor.unseen,
            "importance": by_agent(importance(anchor, self.card.config.loss)),
            "error": error / unit,
            "anchor_error": jnp.linalg.norm(units.to_xy(anchor.path) - truth.xy, axis=-1) / unit,
            "in_radii": error / jnp.maximum(prediction.radius, 1e-30),
        }
