"""Training scenes that have guides, which run on the host and so cannot run at every step."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray
from tqdm import tqdm

from unimtd_jax import threads
from unimtd_jax.config import Config
from unimtd_jax.data.augment import augment_guided
from unimtd_jax.data.dataset import Clip
from unimtd_jax.data.occlusion import gappy_recording
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import camera, evidence, steering
from unimtd_jax.inference.resampling import Resampler
from unimtd_jax.inference.windows import cut_windows
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import RowFlags, Tracks

# The truth, and what of it the model may see.
Batch = tuple[Scene, Bool[Array, "batch time agents"]]

_TRIALS, _WINDOWS_PER_RECORDING = 200, 320


def guided_scenes(
    clips: Sequence[Clip], config: Config, slots: int, recordings: int
) -> Batch | None:
    """Windows just as inference cuts them, from gappy recordings; None if the clips give none."""
    odds = np.cumsum([clip.odds * len(clip.starts) for clip in clips])
    # Evenly spread, so that every source has its share even of a few recordings.
    firsts = np.searchsorted(odds, (np.arange(recordings) + 0.5) / recordings * odds[-1])

    def from_recording(index: int) -> Batch | None:
        rng, first = np.random.default_rng(index), clips[firsts[index]]
        alike = itertools.takewhile(
            lambda clip: (clip.odds, clip.fps) == (first.odds, first.fps), clips[firsts[index] :]
        )
        tracks, hidden = gappy_recording(list(alike), rng)
        if (hidden & tracks.observed).any() and (~hidden & tracks.observed).any():
            return scenes_of(tracks, hidden, config.model.window, slots, rng)
        return None

    batches = threads.in_order(from_recording, range(recordings))
    bar = tqdm(batches, "guides", recordings, unit="recording", delay=3, leave=False)
    found = [batch for batch in bar if batch]
    return jax.tree.map(lambda *each: np.concatenate(each), *found) if found else None


def draw_guided(key: PRNGKeyArray, scenes: Batch, count: int, backwards: float) -> Batch:
    pick_key, augment_key = jax.random.split(key)
    index = jax.random.randint(pick_key, (count,), 0, len(scenes[1]))
    truth, visible = jax.tree.map(lambda leaf: leaf[index], scenes)
    return augment_guided(augment_key, truth, visible, backwards)


def scenes_of(
    whole: Tracks, hidden: RowFlags, frames: int, slots: int, rng: np.random.Generator
) -> Batch:
    """Some windows around the `hidden` rows, which the guides fill without seeing them."""
    tracks = whole.hiding(hidden)
    gaps = Gaps.of(tracks, tracks.wanted)
    off_camera = camera.off_camera_share(tracks, gaps)
    lessons, _ = steering.study(tracks, gaps, evidence.GUIDES, _TRIALS)
    found = evidence.gather(tracks, gaps, lessons.kernel, lessons.guides(off_camera))
    steered = lessons.steer(tracks, found, off_camera)
    windows = cut_windows(tracks, gaps, steered.path, frames, slots)
    resampler = Resampler(tracks, gaps, windows, frames, steered.path, steered)
    count = min(len(windows.begin), _WINDOWS_PER_RECORDING)
    window = rng.integers(len(windows.begin) - count + 1) + np.arange(count)

    scene, _, origin, scale = next(resampler.planes(window))
    truth = resampler.values(whole.position, window) - origin[:, None, None]
    truth = (truth / np.where(scale > 0, scale, np.nan)[:, None, None, None]).astype(np.float32)
    # A gap that the window cuts off is never read from it, so it is not scored.
    gap, (begin, end) = resampler.gap_at(window), windows.times(window, np.array([-1, frames])).T
    inside = (gaps.begin[gap] > begin[:, None, None]) & (gaps.end[gap] < end[:, None, None])
    scored = scene.present & ~scene.observed & (gap >= 0) & inside & ~np.isnan(truth[..., 0])
    assert scene.guidance is not None
    guidance = scene.guidance._replace(bends=scene.guidance.bends.astype(jnp.bfloat16))
    xy: Any = np.where(scored[..., None], truth, scene.xy)
    known = dataclasses.replace(scene, xy=xy, observed=scene.observed | scored, guidance=guidance)
    return known, scene.observed
