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
from unimtd_jax.data.dataset import DeviceDataset, cut_scene, make_datasets
from unimtd_jax.errors import InputError
from unimtd_jax.filter import cycle, simulator
from unimtd_jax.filter.faults import with_accidents, with_faults
from unimtd_jax.filter.gaussians import ELLIPSE_90, Covariance, mahalanobis, to_vector, to_xy
from unimtd_jax.filter.losses import (
    NoisyTracks,
    cycle_terms,
    posterior,
    posterior_terms,
    scored_weight,
)
from unimtd_jax.filter.references import Reference
from unimtd_jax.filter.simulator import Faults
from unimtd_jax.training.clips import fingerprint, split_sources
from unimtd_jax.training.task import Metrics, Params, initial_params
from unimtd_jax.weights import Card, Variables

_VALIDATION_TRACKS = 4096
# Frames past the paper's lengths count a little, so that the filter stays sound on long streams.
_LATE_WEIGHT = 0.15
_SIMULATED_SHARE = 1 / 3  # Of a batch, where there are real tracks too.
_ELLIPSE_WEIGHT = 5.0  # Enough for the ellipse's edge to win over the likelihood's tails.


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
        self.reads_tracking_files = any(
            corpus.from_tracking_file for corpora in sources.values() for corpus in corpora
        )
        self._mesh = meshes.make_mesh(config.mesh)
        self.parts: Sequence[DeviceDataset | None] = [None]
        self._validation, self.fingerprint = None, ""
        if sources:
            training, validation = split_sources(config, sources, None)
            self.parts = make_datasets(training, config.scenes.device_megabytes)
            self._validation = make_datasets(validation, config.scenes.device_megabytes)[0]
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
        self, key: PRNGKeyArray, part: DeviceDataset | None, count: int | None = None
    ) -> NoisyTracks:
        config, count = self.card.config.filter, count or self.card.config.batch_size
        cell_key, walk_key, real_key, accident_key = jax.random.split(key, 4)
        simulated = count if part is None else int(count * _SIMULATED_SHARE)
        cells = jax.random.choice(cell_key, jnp.array(list(simulator.PAPER_CELLS)), (simulated,))
        tracks = simulator.pedestrians(walk_key, simulated, Faults(*cells.T), config.frames)
        if config.kind != "cycle":
            return tracks
        tracks = tracks._replace(weight=jnp.maximum(tracks.weight, _LATE_WEIGHT))
        if part is not None:
            real = self._real_tracks(real_key, part, count - simulated)
            tracks = jax.tree.map(lambda *both: jnp.concatenate(both), tracks, real)
        return with_accidents(accident_key, tracks, config.metres)

    def _real_tracks(self, key: PRNGKeyArray, part: DeviceDataset, count: int) -> NoisyTracks:
        cut_key, fault_key = jax.random.split(key)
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
        return with_faults(fault_key, xy, known > 0, scene.fps)

    def staged(self, batch: NoisyTracks, progress: Float[Array, ""]) -> tuple[NoisyTracks, Array]:
        """The paper's stages: the predictor on clean tracks, then on noisy ones; then all.

        Returns the batch for this stage, and whether the predictor trains alone.
        """
        share = 0 if self.fine_tunes else self.card.config.filter.pretraining
        observation = jnp.where(progress < share, batch.truth, batch.observation)
        return batch._replace(observation=observation), progress < 2 * share

    def loss(
        self, params: Params, batch: NoisyTracks, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        config = self.card.config.filter
        batch, pretraining = self.staged(batch, progress)
        belief, prior = self._run(params, batch, teacher_forcing=pretraining)
        terms = cycle_terms(batch, belief, prior)
        if config.kind != "cycle":
            xy, covariance = self._refer(params, batch, belief)
            miss = to_vector(xy - batch.truth) / batch.unit[:, None]
            terms |= posterior_terms(
                miss, covariance / batch.unit[:, None, None] ** 2, batch.weight / batch.weight.sum()
            )
        update = (
            terms["update"]
            + _ELLIPSE_WEIGHT * terms["ellipse"]
            + config.distance * terms["distance"]
        )
        return terms["prediction"] + jnp.where(pretraining, 0, update), terms

    def estimate(
        self, params: Params, tracks: NoisyTracks
    ) -> tuple[Float[Array, "tracks time 2"], Covariance, Float[Array, "tracks time"]]:
        """The mean, the covariance, and the weight of the frames that the model answers for."""
        belief = self._run(params, tracks, teacher_forcing=False)[0]
        if self.card.config.filter.kind != "cycle":
            xy, covariance = self._refer(params, tracks, belief)
            return xy, covariance, tracks.weight
        mean, covariance = posterior(belief)
        return to_xy(mean.T), covariance.swapaxes(0, 1), scored_weight(tracks, belief).T

    def _run(
        self, params: Params, tracks: NoisyTracks, teacher_forcing: Any
    ) -> tuple[cycle.Belief, cycle.Mixture]:
        config = self.card.config.filter
        state = cycle.blank_state(config, len(tracks.seen))
        forced = teacher_forcing | (config.kind != "cycle")
        return cycle.run(self.model, {"params": params}, state, tracks.frames(), forced)[1]

    def _refer(self, params: Params, tracks: NoisyTracks, belief: cycle.Belief) -> Any:
        """As in the paper, a reference model gets the predictor's guess for a missing frame."""
        imputed = jax.lax.stop_gradient(to_xy(posterior(belief)[0].T))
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

    def _score(
        self, params: Params, part: DeviceDataset | None
    ) -> tuple[Array, Array, Array, Params]:
        tracks = self.draw(jax.random.key(0), part, _VALIDATION_TRACKS)
        xy, covariance, weight = self.estimate(params, tracks)
        miss = to_vector(xy - tracks.truth)
        error = jnp.abs(miss) / tracks.unit[:, None]
        return error, mahalanobis(miss, covariance)[0], weight, params
