"""The task of training UniMTD, or a learned baseline, on corpora."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from unimtd_jax import mesh as meshes
from unimtd_jax.config import FAMILIES, Config, Court
from unimtd_jax.data.augment import augment
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.footage import Clip, Footage, cut_clips, cut_scene, make_footage
from unimtd_jax.data.masks import draw_masks
from unimtd_jax.errors import InputError
from unimtd_jax.model.anchor import by_agent
from unimtd_jax.model.formation import Formation
from unimtd_jax.model.losses import COVERAGE, importance, total_loss
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.training.task import Metrics, Params, compute_dtype
from unimtd_jax.weights import Card, Variables

Batch = tuple[Scene, Bool[Array, "batch time agents"]]

_VALIDATION_BATCHES = 32
_FORMATION_SCENES = 20_000


class CompletionTask:
    """`sources` maps a name to its corpora. `init` is a model to fine-tune."""

    def __init__(
        self,
        config: Config,
        sources: Mapping[str, Sequence[Corpus]],
        init: tuple[Card, Variables] | None = None,
    ) -> None:
        corpora = [corpus for source in sources.values() for corpus in source]
        court = None if config.model.relative else _court(corpora, config)
        if init and court and init[0].court:
            court = _check_same_court(init[0].court, court)
        self.card = Card(config, court, (*(init[0].trained_on if init else ()), *sources))
        self.fine_tunes = init is not None
        self.model = UniMTD(config.model, court, compute_dtype(config))
        self._init, self._mesh = init, meshes.make_mesh(config.mesh)

        training, validation = _split(config, sources, court)
        self.parts = make_footage(training, config.scenes.device_megabytes)
        self._validation = make_footage(validation, config.scenes.device_megabytes)[0]
        self._slots = max(len(corpus.team) for corpus in corpora)
        checksum = functools.reduce(lambda sum, clip: zlib.crc32(clip.xy.tobytes(), sum), training, 0)
        self.fingerprint = f"{checksum:08x}"
        self._measured: Variables = {"radius_scale": np.ones(2, np.float32)}
        if self.model.slots:
            formation = _fit_formation(training, config.model.window, court)
            self._measured |= {f"formation_{name}": value for name, value in formation._asdict().items()}
        self._score_batch = jax.jit(self._score, out_shardings=meshes.replicated(self._mesh))

    def init(self, key: PRNGKeyArray) -> Params:
        shape = (1, self.card.config.model.window, self.model.slots or 2)
        there = jnp.ones(shape, bool)
        blank = Scene(jnp.zeros((*shape, 2)), there, there, jnp.zeros(shape[::2], int), jnp.zeros(1))
        params = self.model.init(key, blank, key, samples=1)["params"]
        if self._init is None:
            return params
        given = self._init[1]["params"]
        if jax.tree.map(np.shape, given) != jax.tree.map(np.shape, params):
            raise InputError("The weights of --init do not fit the --model flags.")
        return jax.tree.map(jnp.asarray, given)

    def draw(self, key: PRNGKeyArray, part: Footage) -> Batch:
        return self._draw(key, part, training=True)[0]

    def _draw(self, key: PRNGKeyArray, part: Footage, training: bool) -> tuple[Batch, Array]:
        config, court = self.card.config, self.card.court
        scenes = config.scenes
        if not training and court:
            equal = tuple(float(odds > 0) for odds in scenes.masks)
            scenes = dataclasses.replace(scenes, masks=equal, stretch=0, displace=0, shaky=0, slowest=1, lowest_fps=0)
        if self.model.slots:
            scenes = dataclasses.replace(scenes, agents=self._slots)
        cut_key, augment_key, mask_key = jax.random.split(key, 3)
        keys = jax.random.split(cut_key, config.batch_size)
        truth = jax.vmap(lambda key: cut_scene(key, part, scenes, config.model.window, self._slots))(keys)
        truth = augment(augment_key, truth, scenes, court)
        visible, family = draw_masks(mask_key, truth.xy, truth.observed, scenes.masks)
        return (truth, visible), family

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        variables = {"params": params, "measured": self._measured}
        return self.model.apply(variables, *batch, key, self.card.config.loss, method=total_loss)  # type: ignore[return-value]

    def validate(self, params: Params) -> tuple[dict[str, float], Variables]:
        part = meshes.put(self._validation, meshes.replicated(self._mesh))
        batches = [self._score_batch(params, part, np.int32(index)) for index in range(_VALIDATION_BATCHES)]
        found = jax.tree.map(lambda *each: np.concatenate(each), *jax.device_get(batches))
        scored = found["scored"]
        if not scored.any():
            raise InputError("The validation clips hold too few positions to hide any.")
        # A model of any unit is scored in paces, and long gaps are damped as in its loss.
        weight = scored * (1 if self.card.court else found["importance"])
        figures = {"score": float((found["error"] * weight).sum() / weight.sum())}
        figures["anchor_score"] = float((found["anchor_error"] * weight).sum() / weight.sum())
        for index, name in enumerate(FAMILIES):
            if (chosen := weight * (found["family"] == index)[:, None, None]).any():
                figures[f"score_{name}"] = float((found["error"] * chosen).sum() / chosen.sum())
        scale = np.ones(2, np.float32)
        for unseen in (False, True):
            if (chosen := scored & (found["unseen"] == unseen)[:, None]).sum() >= 500:
                scale[int(unseen)] = np.quantile(found["in_radii"][chosen], COVERAGE)
        whole = jax.jit(lambda tree: tree, out_shardings=meshes.replicated(self._mesh))(params)
        return figures, jax.device_get({"params": whole, "measured": self._measured | {"radius_scale": scale}})

    def _score(self, params: Params, part: Footage, index: Array) -> dict[str, Array]:
        key = jax.random.fold_in(jax.random.key(0), index)
        (truth, visible), family = jax.lax.with_sharding_constraint(
            self._draw(key, part, training=False), meshes.by_scene(self._mesh)
        )
        model, scene = self.model.bind({"params": params, "measured": self._measured}), truth.showing(visible)
        prediction, units = model(scene, key), model.units(scene)
        anchor = model.anchor(scene, units)
        unit = 1 if self.card.court else jnp.maximum(units.pace, 1e-30)[:, None, None]
        error = jnp.linalg.norm(prediction.xy - truth.xy, axis=-1)
        usable = scene.observed.any((1, 2)) & (units.pace > 0)
        return {
            "scored": truth.observed & ~visible & usable[:, None, None],
            "family": family,
            "unseen": anchor.unseen,
            "importance": by_agent(importance(anchor, self.card.config.loss)),
            "error": error / unit,
            "anchor_error": jnp.linalg.norm(units.to_xy(anchor.path) - truth.xy, axis=-1) / unit,
            "in_radii": error / jnp.maximum(prediction.radius, 1e-30),
        }


def _split(
    config: Config, sources: Mapping[str, Sequence[Corpus]], court: Court | None
) -> tuple[list[Clip], list[Clip]]:
    """Training clips and validation clips, weighted so that each source has its share."""
    shares = config.scenes.shares or (1,) * len(sources)
    if len(shares) != len(sources) or min(shares) <= 0:
        raise InputError(f"--scenes.shares needs a positive number for each of {len(sources)} sources.")
    training: list[Clip] = []
    validation: list[Clip] = []
    for share, (name, corpora) in zip(shares, sources.items(), strict=True):
        held = [corpus.held_out(config.scenes.validation) for corpus in corpora]
        if not any(scenes.any() for scenes in held):
            raise InputError(f"{name} is too short to train on: it needs two clips, or 100 frames.")
        for clips, chosen in ((training, [~scenes for scenes in held]), (validation, held)):
            odds = share / sum(scenes.sum() for scenes in chosen)
            for corpus, scenes in zip(corpora, chosen, strict=True):
                origin = np.array(court.origin) if court else _middle(corpus)
                clips += cut_clips(corpus, corpus.train_start[scenes], origin, odds)
    return training, validation


def _middle(corpus: Corpus) -> np.ndarray:
    return np.reshape(corpus.bounds, (2, 2)).mean(0, dtype=np.float64)


def _court(corpora: Sequence[Corpus], config: Config) -> Court:
    """Measured on the training clips of the first corpus."""
    first = corpora[0]
    if any((corpus.unit, corpus.fps) != (first.unit, first.fps) for corpus in corpora):
        raise InputError("The data differ in unit or frame rate. Use --preset=general to mix them.")
    origin = _middle(first)
    clips = cut_clips(first, first.train_start, origin, 1)
    steps = np.concatenate([np.linalg.norm(np.diff(clip.xy, axis=0), axis=-1).ravel() for clip in clips] or [[0]])
    if not (steps > 0).any():
        raise InputError("Nothing moves from one frame to the next in the training scenes.")
    squares = np.concatenate([(clip.xy**2).sum(-1).ravel() for clip in clips])
    identities = first.identities and config.model.identities and len(corpora) == 1
    return Court(
        origin=tuple(origin.tolist()),
        spread=float(np.sqrt(np.nanmean(squares, dtype=np.float64))),
        pace=float(np.nanmean(steps, dtype=np.float64)),
        fps=first.fps,
        unit=first.unit,
        team=tuple(first.team.tolist()),
        identities=identities,
    )


def _check_same_court(trained: Court, new: Court) -> Court:
    if trained.identities and (not new.identities or new.team != trained.team):
        raise InputError("The --init model knows each player, and these data hold others. Use --init=general.")
    if not 1 / 3 < new.pace / trained.pace < 3 or not 1 / 3 < new.spread / trained.spread < 3:
        raise InputError("The --init model has another unit or frame rate than these data. Use --init=general.")
    return dataclasses.replace(trained, origin=new.origin, fps=new.fps)


def _fit_formation(clips: Sequence[Clip], window: int, court: Court | None) -> Formation:
    assert court is not None
    every = sum(len(clip.starts) for clip in clips) // _FORMATION_SCENES + 1
    scenes = [clip.xy[start : start + window] for clip in clips for start in clip.starts[::every]]
    whole = [xy for xy in scenes if len(xy) == window and not np.isnan(xy).any()]
    if len(whole) < 2:
        raise InputError("Learning identities needs scenes without gaps. Use --model.identities=false.")
    return jax.device_get(Formation.fit(jnp.asarray(np.stack(whole).transpose(0, 2, 3, 1) / court.pace)))
