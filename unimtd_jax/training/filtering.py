"""The task of training the filter, or one of its reference models."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax import mesh as meshes
from unimtd_jax.config import Config
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.footage import Footage, cut_scene, make_footage
from unimtd_jax.errors import InputError
from unimtd_jax.filter import cycle, simulator
from unimtd_jax.filter.gaussians import ELLIPSE_90, Covariance, mahalanobis, to_vector, to_xy
from unimtd_jax.filter.losses import NoisyTracks, cycle_terms, posterior_terms
from unimtd_jax.filter.references import Reference
from unimtd_jax.filter.simulator import Faults
from unimtd_jax.training.clips import fingerprint, split_sources
from unimtd_jax.training.task import Metrics, Params, initial_params
from unimtd_jax.weights import Card, Variables

_VALIDATION_TRACKS = 4096
# Frames past the paper's lengths count a little, so that the filter stays sound on long streams.
_LATE_WEIGHT = 0.15


class FilterTask:
    """Trains on the paper's simulator, and on the tracks of any `sources` with faults added."""

    def __init__(
        self,
        config: Config,
        sources: Mapping[str, Sequence[Corpus]],
        init: tuple[Card, Variables] | None = None,
    ) -> None:
        if sources and config.filter.metres:
            raise InputError(
                "A filter in metres trains on the simulator alone. For --data, use --preset=online."
            )
        if config.filter.kind != "cycle" and not config.filter.metres:
            raise InputError("The reference models work in metres. Use --preset=pedestrian.")
        trained_on = (*(init[0].trained_on if init else ("simulated pedestrians",)), *sources)
        self.card, self._init, self.fine_tunes = (
            Card(config, None, trained_on),
            init,
            init is not None,
        )
        self.model, self._reference = cycle.Cycle(config.filter), Reference(config.filter)
        self._mesh = meshes.make_mesh(config.mesh)
        self.parts: Sequence[Footage | None] = [None]
        self._validation, self.fingerprint = None, ""
        if sources:
            training, validation = split_sources(config, sources, None)
            self.parts = make_footage(training, config.scenes.device_megabytes)
            self._validation = make_footage(validation, config.scenes.device_megabytes)[0]
            self.fingerprint = fingerprint(training)
            self._slots = max(len(clip.team) for clip in training + validation)
        self._score_tracks = jax.jit(self._score, out_shardings=meshes.replicated(self._mesh))

    def init(self, key: PRNGKeyArray) -> Params:
        config = self.card.config.filter
        tracks = simulator.pedestrians(key, 1, Faults(0, 0, 0), config.frames)
        frame = jax.tree.map(lambda leaf: leaf[0], tracks.frames())
        params = self.model.init(key, cycle.blank_state(config, 1), frame)["params"]
        if config.kind != "cycle":
            params["reference"] = self._reference.init(key, tracks.truth, tracks.seen)["params"]
        return initial_params(params, self._init)

    def draw(
        self, key: PRNGKeyArray, part: Footage | None, count: int | None = None
    ) -> NoisyTracks:
        config, count = self.card.config.filter, count or self.card.config.batch_size
        cell_key, walk_key, real_key, accident_key = jax.random.split(key, 4)
        simulated = count if part is None else count // 3
        cells = jax.random.choice(cell_key, jnp.array(list(simulator.PAPER_CELLS)), (simulated,))
        tracks = simulator.pedestrians(walk_key, simulated, Faults(*cells.T), config.frames)
        if config.kind != "cycle":
            return tracks
        tracks = tracks._replace(weight=jnp.maximum(tracks.weight, _LATE_WEIGHT))
        if part is not None:
            real = self._real_tracks(real_key, part, count - simulated)
            tracks = jax.tree.map(lambda *both: jnp.concatenate(both), tracks, real)
        return _with_accidents(accident_key, tracks, config.metres)

    def _real_tracks(self, key: PRNGKeyArray, part: Footage, count: int) -> NoisyTracks:
        cut_key, fault_key, observe_key = jax.random.split(key, 3)
        frames = self.card.config.filter.frames
        scenes = dataclasses.replace(self.card.config.scenes, agents=1)
        scene = jax.vmap(
            lambda key: cut_scene(key, part, scenes, frames, self._slots, favour_first=False)
        )(jax.random.split(cut_key, count))
        # Each track is moved back to begin at its first position, and ends at its first gap.
        first = scene.observed[..., 0].argmax(1)
        xy, known = jax.vmap(lambda *each: [jnp.roll(array, -each[0], 0) for array in each[1:]])(
            first, scene.xy[:, :, 0], scene.observed[..., 0]
        )
        known = jnp.cumprod(known, axis=1) * (jnp.arange(frames) < frames - first[:, None])
        truth = (xy - xy[:, :1]) * known[..., None]
        steps = jnp.linalg.norm(jnp.diff(truth, axis=1), axis=-1) * known[:, 1:]
        pace = steps.sum(1) / jnp.maximum(known[:, 1:].sum(1), 1)
        truth /= jnp.where(pace > 0, pace, 1)[:, None, None]
        level, drops, strays, size = jax.random.uniform(fault_key, (4, count))
        noise = 0.02 * 200**level
        faults = Faults(
            jnp.maximum(0.45 * drops - 0.15, 0),
            jnp.maximum(0.22 * strays - 0.07, 0),
            noise,
            noise * 5 * 12**size,
        )
        turns = jnp.linalg.norm(jnp.diff(truth, 2, axis=1), axis=-1) * known[:, 2:]
        unit = (
            noise
            + 0.1 * faults.outliers * faults.outlier_noise
            + 0.5 * turns.sum(1) / jnp.maximum(known[:, 2:].sum(1), 1)
        )
        return NoisyTracks(
            truth, *simulator.observe(observe_key, truth, faults), 0.5 * known, scene.fps, unit
        )

    def loss(
        self, params: Params, batch: NoisyTracks, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        """The paper's stages: the predictor on clean tracks, then on noisy ones; then all."""
        config = self.card.config.filter
        stage = (
            progress / config.pretraining
            if config.pretraining and not self.fine_tunes
            else jnp.array(2.0)
        )
        batch = batch._replace(observation=jnp.where(stage < 1, batch.truth, batch.observation))
        belief = self._believe(params, batch, trusting=stage < 2)
        terms = cycle_terms(batch, belief)
        if config.kind != "cycle":
            xy, covariance = self._refer(params, batch, belief)
            miss = to_vector(xy - batch.truth) / batch.unit[:, None]
            terms |= posterior_terms(
                miss, covariance / batch.unit[:, None, None] ** 2, batch.weight / batch.weight.sum()
            )
        update = terms["update"] + 5 * terms["ellipse"] + config.distance * terms["distance"]
        return terms["prediction"] + jnp.where(stage < 2, 0, update), terms

    def estimate(
        self, params: Params, tracks: NoisyTracks
    ) -> tuple[Float[Array, "tracks time 2"], Covariance]:
        belief = self._believe(params, tracks, trusting=False)
        if self.card.config.filter.kind != "cycle":
            return self._refer(params, tracks, belief)
        return tracks.held() + to_xy(belief.offset.T), belief.covariance.swapaxes(0, 1)

    def _believe(self, params: Params, tracks: NoisyTracks, trusting: Any) -> cycle.Belief:
        config = self.card.config.filter
        state = cycle.blank_state(config, len(tracks.seen))
        return cycle.run(
            self.model,
            {"params": params},
            state,
            tracks.frames(),
            trusting | (config.kind != "cycle"),
        )[1]

    def _refer(self, params: Params, tracks: NoisyTracks, belief: cycle.Belief) -> Any:
        """As in the paper, a reference model gets the predictor's guess for a missing frame."""
        imputed = jax.lax.stop_gradient(tracks.held() + to_xy(belief.offset.T))
        return self._reference.apply({"params": params["reference"]}, imputed, tracks.weight > 0)

    def validate(self, params: Params) -> tuple[dict[str, float], Variables]:
        part = meshes.put(self._validation, meshes.replicated(self._mesh))
        error, squared, weight, whole = jax.device_get(self._score_tracks(params, part))
        # The ellipse counts from the third frame on.
        squared, later = squared[:, 2:][weight[:, 2:] > 0], weight[:, 2:][weight[:, 2:] > 0]
        edge = np.quantile(np.nan_to_num(squared), 0.9, weights=later, method="inverted_cdf")
        measured = {"covariance_scale": np.float32(edge / ELLIPSE_90)}
        figures = {"score": float(np.average(error, weights=weight))}
        return figures, {"params": whole, "measured": measured}

    def _score(self, params: Params, part: Footage | None) -> tuple[Array, Array, Array, Params]:
        tracks = self.draw(jax.random.key(0), part, _VALIDATION_TRACKS)
        xy, covariance = self.estimate(params, tracks)
        miss = to_vector(xy - tracks.truth)
        error = jnp.abs(miss) / tracks.unit[:, None]
        return error, mahalanobis(miss, covariance)[0], tracks.weight, params


def _with_accidents(key: PRNGKeyArray, tracks: NoisyTracks, metres: bool) -> NoisyTracks:
    """Now and then a real jump, a wild observation, a long dropout, or an unknown frame rate."""
    draw_key, leap_key = jax.random.split(key)
    count, frames = tracks.seen.shape
    kind, when, size, rate = jax.random.uniform(draw_key, (4, count, 1))
    kind *= 3 if metres else 1
    time, start = jnp.arange(frames), (when * frames).astype(int)
    leap = (
        jax.random.normal(leap_key, (count, 1, 2))
        * (tracks.unit[:, None] * 10 * 100**size)[..., None]
    )
    jumped = (kind < 0.05) & (time > start)
    wild = (kind > 0.05) & (kind < 0.12) & (time == jnp.where(rate < 0.5, 0, start))
    blind = (kind > 0.12) & (kind < 0.24) & (time > start) & (time <= start + 20 * size)
    # These errors are huge whatever the filter does, so they must not drown the others.
    rare = jnp.where(kind < 0.12, 0.3 * 100**-size, jnp.where(blind, 0.2, 1))
    after = (time >= jnp.where(wild[:, :1], 0, start)) & (
        time <= jnp.where(wild[:, :1], 0, start) + 4
    )
    return tracks._replace(
        truth=tracks.truth + leap * jumped[..., None],
        observation=tracks.observation + leap * (jumped | wild)[..., None],
        seen=tracks.seen & ~blind,
        weight=tracks.weight * jnp.where(after | blind, rare, 1),
        fps=jnp.where(rate[:, 0] % 0.1 < 0.03, 0, tracks.fps),
    )
