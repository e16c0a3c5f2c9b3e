"""The scenes from which the network learns how far to trust the guides."""

import jax
import numpy as np
import pytest

from tests.helpers import curves
from unimtd_jax.data import simulate
from unimtd_jax.data.augment import augment_guided
from unimtd_jax.data.dataset import cut_clips
from unimtd_jax.data.occlusion import gappy_recording
from unimtd_jax.tracks import Tracks
from unimtd_jax.training.guided import scenes_of


def scenes(xy):
    hidden = np.zeros((4, 400), bool)
    hidden[0, 100:120] = hidden[2, 200:290] = True
    whole = Tracks.from_grid(xy[None])
    return scenes_of(whole, hidden.ravel(), 50, 4, np.random.default_rng(0))


@pytest.fixture(scope="module")
def body():
    """Four points that move as one, roughly."""
    return np.random.default_rng(0).normal(size=(400, 1, 2)).cumsum(0) + 9 * curves(4, 1)


def test_the_guides_find_a_shared_motion_and_never_see_the_truth(body):
    truth, visible = scenes(body)
    scored = truth.observed & ~visible
    assert scored.sum() >= 20 + 90 // 4
    np.testing.assert_allclose(truth.guidance.path[scored], truth.xy[scored], atol=2e-3)
    moved = body.copy()
    moved[100:120, 0] += 5
    other, _ = scenes(moved)
    jax.tree.map(np.testing.assert_array_equal, other.guidance, truth.guidance)
    assert (other.xy != truth.xy).any(-1).sum() == 20


def test_guides_are_turned_and_reversed_with_their_scene(body):
    truth, visible = scenes(body)
    truth.guidance.bends[..., 0, :] = truth.guidance.path
    changed, shown = jax.device_get(jax.jit(augment_guided)(jax.random.key(0), truth, visible, 1.0))
    np.testing.assert_array_equal(shown, visible[:, ::-1])
    assert np.abs(changed.xy[:, ::-1] - truth.xy).mean() > 0.05
    for path in (changed.guidance.path, changed.guidance.bends[..., 0, :]):
        np.testing.assert_allclose(path[changed.observed], changed.xy[changed.observed], atol=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_a_gappy_recording_has_a_track_for_each_stay_and_hides_only_part(seed):
    corpus = simulate.traffic(clips=6) if seed % 2 else simulate.sport(2, 600)
    clips = cut_clips(corpus, corpus.train_start, np.zeros(2), 1)
    tracks, hidden = gappy_recording(clips, np.random.default_rng(seed))
    assert tracks.observed.all() and 0 < hidden.mean() < 0.9


def test_simulated_teams_have_keepers_and_keep_their_lines():
    xy = simulate.matches(clips=4, frames=900).xy.reshape(4, 900, 23, 2)
    depth = np.stack([xy[:, :, 1:12, 0], -xy[:, :, 12:, 0]])  # [teams, clips, time, players]
    assert (depth[..., 0] < -25).all() and (depth.argmin(3) == 0).mean() > 0.8
    defenders, forwards = depth[..., 1:4].mean((2, 3)), depth[..., -2:].mean((2, 3))
    assert (forwards > defenders + 10).all()
    speed = 10 * np.linalg.norm(np.diff(xy[:, :, 1:], axis=1), axis=-1)
    assert 1 < speed.mean() < 3 and speed.max() < 7
