"""Training clips on the device, and random scenes cut from them inside the jitted step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from unimtd_jax.config import SceneConfig
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.scene import Scene, planes

_BYTES_PER_POINT = 13
# Who is in a window is looked up at about this many of its frames.
_PROBES = 7
# Added to a draw between 0 and 1, when agents compete for a scene's slots.
_FIRST_AGENT_BONUS, _PRESENT_BONUS = 0.8, 2
# The share of scenes that are slowed down, and the share that are not sped up.
_SLOWED, _NOT_SPED_UP = 0.08, 0.3
# A stride leaves its clip at least this many frames. Where the rate is unknown, it has a limit.
_LEAST_FRAMES, _LONGEST_BLIND_STRIDE = 30, 16


class Clip(NamedTuple):
    xy: Float[np.ndarray, "frames slots 2"]  # float32, from a nearby origin.
    present: Bool[np.ndarray, "frames slots"]
    team: Int[np.ndarray, " slots"]
    fps: float
    starts: Int[np.ndarray, " scenes"]
    odds: float  # Of each of its scenes.


def cut_clips(corpus: Corpus, starts: np.ndarray, origin: np.ndarray, odds: float) -> list[Clip]:
    """The clips that hold the scenes at `starts`. No other frame is taken from the corpus."""
    starts = np.sort(starts)
    clips, first_scene = np.unique(corpus.clip_of(starts), return_index=True)
    spans = zip(corpus.clip_start[clips], corpus.clip_end[clips], strict=True)
    return [
        Clip(
            plane.astype(np.float32),
            corpus.present[first:end],
            corpus.team,
            corpus.fps,
            scenes - first,
            odds,
        )
        for (first, end), scenes in zip(spans, np.split(starts, first_scene)[1:], strict=True)
        for plane in planes(corpus.xy[first:end], origin)
        if not np.isnan(plane).all()
    ]


class DeviceDataset(NamedTuple):
    """Clips flattened end to end, so that they may differ in length and in agents."""

    xy: Float[Array, "points 2"]
    track: Int[Array, " points"]  # Numbers each stay of an agent in its slot; 0 where absent.
    team: Int[Array, " points"]
    clip_point: Int[Array, " clips"]
    clip_slots: Int[Array, " clips"]
    clip_frames: Int[Array, " clips"]
    clip_fps: Float[Array, " clips"]
    clip_scene: Int[Array, " clips"]  # Its first entry in `scene_frame`.
    clip_scenes: Int[Array, " clips"]
    cumulative_odds: Float[Array, " clips"]
    scene_frame: Int[Array, " scenes"]


def make_datasets(clips: Sequence[Clip], megabytes: float) -> list[DeviceDataset]:
    """Host arrays, in as many parts of one shape as it takes for each to fit in `megabytes`."""
    size = sum(clip.present.size for clip in clips) * _BYTES_PER_POINT
    count = min(math.ceil(size / (megabytes * 2**20)), len(clips))
    parts = [_join(clips[part::count]) for part in range(count)]

    def pad_alike(*arrays: np.ndarray) -> list[np.ndarray]:
        longest = max(map(len, arrays))
        return [a if len(a) == longest else a.take(range(longest), 0, mode="clip") for a in arrays]

    return [DeviceDataset(*part) for part in zip(*map(pad_alike, *parts), strict=True)]


def _join(clips: Sequence[Clip]) -> tuple[np.ndarray, ...]:
    def stays(present: np.ndarray) -> np.ndarray:
        enters = np.diff(present.astype(np.int8), axis=0, prepend=0) > 0
        return (np.cumsum(enters, axis=0, dtype=np.int32) * present).ravel()

    frames, slots = np.array([clip.present.shape for clip in clips], np.int32).T
    scenes = np.array([len(clip.starts) for clip in clips], np.int32)
    odds = np.cumsum(scenes * [clip.odds for clip in clips])
    return (
        np.concatenate([clip.xy.reshape(-1, 2) for clip in clips]),
        np.concatenate([stays(clip.present) for clip in clips]),
        np.concatenate([np.tile(clip.team.astype(np.int8), len(clip.xy)) for clip in clips]),
        np.cumsum(frames * slots, dtype=np.int32) - frames * slots,
        slots,
        frames,
        np.array([clip.fps for clip in clips], np.float32),
        np.cumsum(scenes, dtype=np.int32) - scenes,
        scenes,
        (odds / odds[-1]).astype(np.float32),
        np.concatenate([clip.starts for clip in clips]).astype(np.int32),
    )


def cut_scene(
    key: PRNGKeyArray,
    dataset: DeviceDataset,
    config: SceneConfig,
    frames: int,
    slots: int,
    favour_first: bool = True,
) -> Scene:
    """One scene, without the batch axis. `slots` is the most that any clip has.

    Where only some agents fit, `favour_first` nearly always keeps the first, which is the ball.
    """
    (clip_draw, scene_draw, kind, size), draws = jnp.split(
        jax.random.uniform(key, (4 + slots,)), [4]
    )
    clip = (dataset.cumulative_odds < clip_draw).sum()
    clip_frames, clip_slots, fps = (
        dataset.clip_frames[clip],
        dataset.clip_slots[clip],
        dataset.clip_fps[clip],
    )
    scene = dataset.clip_scene[clip] + (scene_draw * dataset.clip_scenes[clip]).astype(int)
    first, stride = dataset.scene_frame[scene], _stride(kind, size, fps, clip_frames, config)
    # A long window moves back rather than hang over the clip's end.
    first = jnp.clip(clip_frames - jnp.ceil((frames - 1) * stride).astype(int) - 1, 0, first)
    offset = jnp.arange(frames) * stride
    early, late = first + jnp.floor(offset).astype(int), first + jnp.ceil(offset).astype(int)

    def points(frame: Array, slot: Array) -> Array:  # [time, agents]
        row = jnp.minimum(frame, clip_frames - 1)[:, None] * clip_slots
        return dataset.clip_point[clip] + row + jnp.minimum(slot, clip_slots - 1)

    slot = jnp.arange(slots)
    probed = points(early[:: max(frames // _PROBES, 1)], slot)
    probes = dataset.track[probed]
    stay = jnp.where(slot < clip_slots, probes.max(0), 0)
    if config.past:  # Only agents that last through a forecast are scored.
        stay *= (probes == stay).all(0)
    if slots > config.agents:
        priority = draws
        if config.nearby:
            is_stay = (probes == stay)[..., None]
            place = jnp.nanmean(jnp.where(is_stay, dataset.xy[probed], jnp.nan), 0)
            away = jnp.linalg.norm(place - place[jnp.argmax(draws + (stay > 0))], axis=-1)
            nearness = jnp.nan_to_num(1 - away / jnp.nanmax(away))
            keeps_neighbours = jax.random.bernoulli(jax.random.fold_in(key, 1), config.nearby)
            priority = jnp.where(keeps_neighbours, nearness, draws)
        priority = priority.at[0].add(
            _FIRST_AGENT_BONUS * (favour_first and not config.past)
        ) + _PRESENT_BONUS * (stay > 0)
        slot = jnp.sort(jnp.argsort(-priority)[: config.agents])
    before, after, stay = points(early, slot), points(late, slot), stay[slot]
    present = (dataset.track[before] == stay) & (dataset.track[after] == stay) & (stay > 0)
    present &= (late < clip_frames)[:, None]
    xy = dataset.xy[before] + (offset % 1)[:, None, None] * (dataset.xy[after] - dataset.xy[before])
    known = present & ~jnp.isnan(xy[..., 0])
    team = dataset.team[before[0]].astype(int)
    return Scene(jnp.where(known[..., None], xy, 0), known, present, team, fps / stride)


def _stride(kind: Array, size: Array, fps: Array, clip_frames: Array, config: SceneConfig) -> Array:
    """Source frames per scene frame: sometimes below 1, often 1, and otherwise whole."""
    longest = jnp.array(1.0)
    if config.lowest_fps:
        by_rate = jnp.where(fps > 0, fps / config.lowest_fps, _LONGEST_BLIND_STRIDE)
        longest = jnp.clip(by_rate, 1, clip_frames / _LEAST_FRAMES)
    fast = jnp.maximum(jnp.round(longest ** (size ** (1 / config.haste))), 1)
    slow = 1 / jnp.round(config.slowest ** -(0.5 + size / 2))
    return jnp.where(kind < _SLOWED, slow, jnp.where(kind < _NOT_SPED_UP, 1, fast))
