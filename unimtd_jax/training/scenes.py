"""Masked scenes from corpora, for any model that completes them."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from unimtd_jax.config import FAMILIES, Config, Court
from unimtd_jax.data.augment import augment
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.dataset import Clip, DeviceDataset, cut_scene, make_datasets
from unimtd_jax.data.masks import as_forecasts, draw_masks, with_horizons
from unimtd_jax.scene import Guidance
from unimtd_jax.training.clips import fingerprint, split_sources
from unimtd_jax.training.guided import Batch, draw_guided, guided_scenes

Part = tuple[DeviceDataset, Batch | None]  # The clips, and any scenes that have guides.

KINDS = (*FAMILIES, "guided")
VALIDATION_BATCHES = 32
_RECORDINGS_PER_VALIDATED = 12


class MaskedScenes:
    """Holds the data on the host, and draws batches from a part of them on the device."""

    def __init__(
        self, config: Config, sources: Mapping[str, Sequence[Corpus]], court: Court | None
    ) -> None:
        self._config, self._court = config, court
        corpora = [corpus for source in sources.values() for corpus in source]
        self._slots = max(len(corpus.team) for corpus in corpora)
        self.clips, held_out = split_sources(config, sources, court)
        self.fingerprint = fingerprint(self.clips)
        recordings = config.scenes.recordings
        self.parts = self._parts(self.clips, recordings)
        self.validation = self._parts(held_out, -(-recordings // _RECORDINGS_PER_VALIDATED))[0]

    def _parts(self, clips: Sequence[Clip], recordings: int) -> list[Part]:
        config, guided = self._config, None
        if config.model.guided and config.scenes.guided:
            slots = min(self._slots, config.scenes.agents)
            guided = guided_scenes(clips, config, slots, recordings)
        return [(part, guided) for part in make_datasets(clips, config.scenes.device_megabytes)]

    def draw(
        self, key: PRNGKeyArray, part: Part, training: bool = True
    ) -> tuple[Batch, Int[Array, " batch"]]:
        """A batch, and each scene's place in `KINDS`."""
        config, (clips, guided) = self._config, part
        if guided is None:
            return self._masked(key, clips, config.batch_size, training)
        count = min(round(config.scenes.guided * config.batch_size), config.batch_size - 1)
        (truth, visible), family = self._masked(key, clips, config.batch_size - count, training)
        plain = dataclasses.replace(truth, guidance=Guidance.none(*visible.shape)), visible
        steered = draw_guided(jax.random.fold_in(key, 4), guided, count, config.scenes.backwards)
        both = (plain, family), (steered, jnp.full(count, KINDS.index("guided")))
        return jax.tree.map(lambda *each: jnp.concatenate(each), *both)

    def _masked(
        self, key: PRNGKeyArray, part: DeviceDataset, count: int, training: bool
    ) -> tuple[Batch, Array]:
        config, court = self._config, self._court
        scenes = config.scenes
        if not training and court:
            equal = tuple(float(odds > 0) for odds in scenes.masks)
            scenes = dataclasses.replace(
                scenes,
                masks=equal,
                stretch=0,
                displace=0,
                shaky=0,
                slowest=1,
                lowest_fps=0,
                zoom=0,
                jitter=0,
            )
        if court and court.identities:
            scenes = dataclasses.replace(scenes, agents=self._slots)
        cut_key, augment_key, mask_key = jax.random.split(key, 3)
        keys = jax.random.split(cut_key, count)
        truth = jax.vmap(
            lambda key: cut_scene(key, part, scenes, config.model.window, self._slots)
        )(keys)
        truth = augment(augment_key, truth, scenes, court, config.model.centred)
        if scenes.past:
            truth, visible, family = as_forecasts(truth, scenes.past)
            return (truth, visible), family
        visible, family = draw_masks(mask_key, truth.xy, truth.observed, scenes.masks)
        if scenes.horizons:
            horizon_key = jax.random.fold_in(key, 3)
            truth, visible = with_horizons(horizon_key, truth, visible, family, scenes.horizons)
        return (truth, visible), family
