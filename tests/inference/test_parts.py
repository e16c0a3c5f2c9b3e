"""The parts of inference that need no model."""

import numpy as np
import pytest
from scipy.optimize import minimize

from tests.helpers import curves, ragged_tracks
from unimtd_jax import interpolation
from unimtd_jax.data import simulate
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import bounds, camera, detail, regression, trials
from unimtd_jax.inference.windows import cut_windows
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.tracks import Tracks


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("fixed_step", [False, True])
def test_windows_cover_each_gap_and_never_mix_scenes(seed, fixed_step):
    tracks = ragged_tracks(np.random.default_rng(seed))
    gaps = Gaps.of(tracks, tracks.wanted)
    windows = cut_windows(tracks, gaps, interpolation.linear(tracks), 50, 6, fixed_step)
    np.testing.assert_array_equal(
        windows.track[windows.window, windows.slot], gaps.track[windows.gap]
    )
    assert all(len(set(tracks.scene[each[each >= 0]])) == 1 for each in windows.track)
    covered = np.zeros(len(tracks.time), bool)
    for gap, window in zip(windows.gap, windows.window, strict=True):
        rows = gaps.first[gap] + np.arange(gaps.length[gap])
        frame = (tracks.time[rows] - windows.begin[window]) / windows.step[window]
        covered[rows[(frame > -0.5) & (frame < 49.5)]] = True
    np.testing.assert_array_equal(covered, tracks.wanted)
    if not fixed_step:  # So that a long gap is one draw, and not an average of several.
        assert (np.bincount(windows.gap)[gaps.edges > 0] == 1).all()


def test_short_gaps_share_the_fewest_windows_that_leave_each_some_context():
    xy = curves(3, 1000)
    firsts = np.arange(100, 900, 12)
    for place, first in enumerate(firsts):
        xy[first : first + 2, place % 3] = np.nan
    tracks = Tracks.from_grid(xy[None])
    gaps = Gaps.of(tracks, tracks.wanted)
    windows = cut_windows(tracks, gaps, interpolation.linear(tracks), 50, 6)
    # Four gaps span 39 frames from edge to edge, and five would need 51.
    assert len(windows.begin) == -(-len(firsts) // 4)
    begin = windows.begin[windows.window]
    assert (gaps.begin[windows.gap] - begin).min() >= 4
    assert (begin + 49 - gaps.end[windows.gap]).min() >= 4


@pytest.mark.parametrize("seed", range(5))
def test_trials_hide_observed_rows_of_the_tracks_that_have_gaps(seed):
    xy = curves(8, 2000)
    xy[100:110, 2] = xy[300:340, 5] = np.nan
    tracks = Tracks.from_grid(xy[None])
    pattern = trials.Pattern.of(Gaps.of(tracks, tracks.wanted))
    drawn = trials.draw_trials(tracks, pattern, 20, np.random.default_rng(seed))
    gaps = Gaps.of(drawn.tracks, drawn.hidden)
    assert len(gaps.track) == 20
    assert set(zip(drawn.source[gaps.track], gaps.length, strict=True)) == {(2, 10), (5, 40)}
    assert np.isnan(drawn.tracks.position[drawn.hidden]).all()
    np.testing.assert_array_equal(drawn.truth[drawn.hidden], tracks.position[drawn.hidden])


def test_least_distance_agrees_with_a_general_optimiser_and_keeps_to_its_prior_without_trials():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(3000, 3, 2))
    target = design.swapaxes(1, 2) @ [0.8, -0.5, 0.3] + 0.3 * rng.standard_t(2, (3000, 2))
    prior = np.full(3, 0.2)
    found = regression.least_distance(design, target, np.arange(3000), prior, np.eye(3))
    best = minimize(
        lambda weights: np.linalg.norm(design.swapaxes(1, 2) @ weights - target, axis=1).mean(),
        prior,
        bounds=[(0, None)] * 3,
    )
    np.testing.assert_allclose(found, best.x, atol=0.01)
    one_trial = regression.least_distance(
        design, target, np.zeros(3000, int), prior, 0.01 * np.eye(3)
    )
    np.testing.assert_allclose(one_trial, prior, atol=0.03)


def test_quantile_regression_finds_a_known_quantile():
    rng = np.random.default_rng(0)
    terms = np.c_[np.ones(20_000), rng.normal(size=20_000)]
    target = 2 * terms[:, 1] + rng.normal(size=20_000)
    found = regression.quantile(terms, target, np.arange(20_000), 0.9, np.eye(2))
    np.testing.assert_allclose(found, [1.2816, 2], atol=0.04)


def test_detail_makes_a_straight_sample_as_rough_as_its_track():
    truth = np.random.default_rng(0).normal(5, 1, (1, 3000, 4, 2)).cumsum(1)
    xy = truth.copy()
    xy[:, 1000:2000] = np.nan
    tracks = Tracks.from_grid(xy)
    gaps = Gaps.of(tracks, tracks.wanted)
    line, departures = interpolation.linear(tracks)[gaps.rows], np.zeros((4000, 3, 2), np.float32)
    detail.add_detail(tracks, gaps, line, departures, np.random.default_rng(1))
    paths = departures.reshape(4, 1000, 3, 2)
    for span in (1, 4, 8):
        turns = np.linalg.norm(np.diff(paths[:, ::span], 2, axis=1), axis=-1).mean()
        assert turns == pytest.approx(np.sqrt(np.pi * span), rel=0.3)  # That of a random walk.
    assert np.abs(paths[:, [0, -1]]).max() < 4 and not np.allclose(paths[0], paths[1])


def test_paths_bend_smoothly_inside_the_margin_unless_their_ends_lie_outside():
    xy = np.full((1, 200, 2, 2), np.nan)
    xy[0, [0, -1]] = [[5, 5], [15, 5]]
    tracks = Tracks.from_grid(xy)
    gaps = Gaps.of(tracks, tracks.wanted)
    paths = interpolation.linear(tracks)[gaps.rows, None].reshape(2, 198, 1, 2)
    paths[..., 0] += 12 * np.sin(np.linspace(0, np.pi, 198))[:, None]
    before = paths.copy()
    pitch = Pitch("", np.array([0.0, 0, 10, 10]), np.full(2, 2.0))
    bounds.bend_inside(tracks, gaps, paths.reshape(-1, 1, 2), pitch)
    assert 11.8 < paths[0, ..., 0].max() < 12 and paths[1, ..., 0].max() < 17
    np.testing.assert_array_equal(paths[before < 10], before[before < 10])
    np.testing.assert_allclose(paths[1, [0, -1]], before[1, [0, -1]])
    assert np.abs(np.diff(paths, 2, axis=1)).max() < 0.03


def test_a_cameras_gaps_are_told_from_gaps_at_random():
    xy = simulate.sport(1, 2000).xy
    behind_a_camera = np.abs(xy - xy[:, :1])[..., 0] > 14
    at_random = np.roll(behind_a_camera, (700, 3), (0, 1))
    for hidden, expected in ((behind_a_camera, 1), (at_random, 0)):
        tracks = Tracks.from_grid(np.where(hidden[..., None], np.nan, xy)[None])
        assert camera.off_camera_share(tracks, Gaps.of(tracks, tracks.wanted)) == expected
