"""The guides against independent maths, and on recordings built so that one of them is exact."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.spatial.transform import Rotation

from tests.helpers import curves
from unimtd_jax import interpolation
from unimtd_jax.guides import companions, neighbours, precedents, smooth, velocity
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.guides.neighbours import nearest_tracks
from unimtd_jax.tracks import Tracks


def hide(truth, *gaps):
    """Tracks from `[scenes, time, agents, coordinates]`, with gaps (scene, agent, first, end)."""
    xy = truth.copy()
    for scene, agent, first, end in gaps:
        xy[scene, first:end, agent] = np.nan
    return Tracks.from_grid(xy), Tracks.from_grid(truth).position


def smoothed(tracks, kernel=None):
    gaps = Gaps.of(tracks, tracks.wanted)
    smoothers = smooth.smoothers(tracks, gaps, kernel or smooth.Kernel.usual(tracks))
    return gaps, smoothers, smooth.smooth(tracks, smoothers, interpolation.linear(tracks))


def error(position, truth):
    return np.linalg.norm(position - truth, axis=-1).mean()


def test_gaps_know_their_edges():
    tracks, _ = hide(
        curves(3, 40)[None], (0, 0, 0, 3), (0, 0, 10, 15), (0, 1, 36, 40), (0, 2, 0, 40)
    )
    gaps = Gaps.of(tracks, tracks.wanted)
    found = np.c_[gaps.track, gaps.length, gaps.begin, gaps.end, gaps.edges]
    assert found.tolist() == [
        [0, 3, 0, 3, 1],
        [0, 5, 9, 15, 2],
        [1, 4, 35, 39, 1],
        [2, 40, 0, 39, 0],
    ]


@pytest.mark.parametrize("smoothness", range(3))
def test_the_variogram_is_that_of_an_integrated_matern_velocity(smoothness):
    def velocity(lag):
        return np.exp(-lag / 2) * np.polyval([1 / 3, 1, 1][2 - smoothness :], lag / 2)

    kernel = smooth.Kernel(smoothness, 2.0, 0, 0, 0)
    for lag in (0.3, 2, 9):
        expected = quad(lambda each, lag=lag: (lag - each) * velocity(each), 0, lag)[0] / 2**2
        assert kernel.variogram(np.array(lag)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_smooth_is_the_gaussian_conditional_mean_at_uneven_times(seed):
    rng = np.random.default_rng(seed)
    tracks, _ = hide(rng.normal(size=(1, 13, 1, 3)).cumsum(1), (0, 0, 5, 9))
    time = np.cumsum(rng.uniform(0.3, 2, 13))
    kernel = smooth.Kernel(seed % 3, 3.0, 0.5, 0.1, 0.01)
    filled = smoothed(tracks.replace(time=time), kernel)[2]
    # The process starts long before, from a place that is all but unknown.
    start = kernel.variogram(time + 50)
    covariance = start + start[:, None] - kernel.variogram(time - time[:, None]) + 1e7
    seen = tracks.observed
    weights = np.linalg.solve(
        covariance[seen][:, seen] + 0.01 * np.eye(9), covariance[seen][:, ~seen]
    )
    np.testing.assert_allclose(filled[~seen], weights.T @ tracks.position[seen], atol=1e-4)


@pytest.mark.parametrize("noise, limit", [(0, 0.2), (0.05, 0.7)])
def test_the_chosen_kernel_beats_a_spline(noise, limit):
    xy = curves(20, 200)[None] + np.random.default_rng(0).normal(0, noise, (1, 200, 20, 2))
    tracks, truth = hide(xy, *((0, agent, 40, 65) for agent in range(20)))
    kernel = smooth.choose_kernel(tracks, Gaps.of(tracks, tracks.wanted), truth)
    tracks, truth = hide(xy, *((0, agent, 120, 145) for agent in range(20)))
    assert error(smoothed(tracks, kernel)[2], truth) < limit * error(
        interpolation.spline(tracks), truth
    )


def test_companions_recover_a_marker_on_a_rigid_body():
    rng = np.random.default_rng(0)
    turns = Rotation.from_rotvec(rng.normal(0, 0.1, (600, 3)).cumsum(0)).as_matrix()
    xyz = np.einsum("tij,mj->tmi", turns, rng.normal(size=(6, 3))) + rng.normal(
        size=(600, 1, 3)
    ).cumsum(0)
    tracks, truth = hide(xyz[None], (0, 2, 300, 340))
    gaps, smoothers, filled = smoothed(tracks)
    found = companions.companions(tracks, gaps, smoothers, filled)
    assert error(filled[gaps.rows], truth[gaps.rows]) > 1
    assert error(filled[gaps.rows] + found.bends[:, 0], truth[gaps.rows]) < 0.01
    assert found.unexplained[0] < 1e-3


def walkers_round_a_bend(rng, scenes=1):
    along = np.arange(80)[:, None] + rng.uniform(-5, 5, (scenes, 1, 30))
    return np.stack([along, 6 * np.exp(-(((along - 40) / 4) ** 2))], -1)


def test_precedents_take_the_bend_that_others_took():
    tracks, truth = hide(walkers_round_a_bend(np.random.default_rng(0)), (0, 0, 22, 58))
    gaps, smoothers, filled = smoothed(tracks)
    bend = precedents.precedents(tracks, gaps, smoothers, filled)[:, 0]
    before, after = (error(filled[gaps.rows] + each, truth[gaps.rows]) for each in (0, bend))
    assert after < 0.2 * before


def test_no_guide_sees_another_scene():
    """The second scene shows all that the first one hides."""
    xy = np.tile(walkers_round_a_bend(np.random.default_rng(0)), (2, 1, 1, 1))
    bends = []
    for shift in (0, 1e3):
        tracks, _ = hide(xy + np.reshape([0, shift], (2, 1, 1, 1)), (0, 0, 22, 58))
        gaps, smoothers, filled = smoothed(tracks)
        found = companions.companions(tracks, gaps, smoothers, filled).bends
        bends.append(np.append(found, precedents.precedents(tracks, gaps, smoothers, filled), 1))
    np.testing.assert_allclose(*bends, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_nearest_tracks_equal_a_search_of_all(seed):
    rng = np.random.default_rng(seed)
    xy = rng.normal(size=(2, 30, 15, 2)).cumsum(1)
    enters, leaves = np.sort(rng.integers(0, 30, (2, 2, 1, 15)), 0)
    there = (np.arange(30)[:, None] >= enters) & (np.arange(30)[:, None] <= leaves)
    tracks = Tracks.from_grid(xy, there)
    tracks = tracks.select(tracks.present)
    rows = rng.integers(len(tracks.time), size=40)
    near, _ = nearest_tracks(tracks, tracks.position, tracks.track[rows], tracks.time[rows], 0, 6)
    for row, found in zip(rows, near, strict=True):
        scene, agent = divmod(tracks.track[row], 15)
        now = int(tracks.time[row])
        order = np.argsort(np.linalg.norm(xy[scene, now] - xy[scene, now, agent], axis=1))
        assert (
            found[found >= 0].tolist()
            == (15 * scene + order[there[scene, now, order]][:6]).tolist()
        )


def test_the_search_stays_small_for_many_long_lives_with_few_rows(monkeypatch):
    """Ships at anchor along a line, each asked about at times of its own."""
    xy = np.zeros((2, 3, 500, 2)) + np.arange(500)[:, None] ** 1.1
    tracks, rng, sizes = Tracks.from_grid(xy), np.random.default_rng(0), []
    tree = neighbours.cKDTree
    monkeypatch.setattr(
        neighbours,
        "cKDTree",
        lambda points, **more: sizes.append(len(points)) or tree(points, **more),
    )
    track = rng.integers(1000, size=5000)
    near, _ = nearest_tracks(tracks, tracks.position, track, rng.uniform(0, 2, 5000), 0, 2)
    assert sizes[0] < 400_000
    np.testing.assert_array_equal(near, np.c_[track, np.where(track % 500, track - 1, track + 1)])


def test_constant_velocity_carries_a_steady_walk_on_at_both_ends():
    truth = np.arange(60.0)[None, :, None, None] * np.array([[1, -2], [0.5, 0]])
    tracks, truth = hide(truth, (0, 0, 0, 25), (0, 1, 30, 60))
    gaps = Gaps.of(tracks, tracks.wanted)
    found = velocity.constant_velocity(tracks, gaps, interpolation.linear(tracks))
    np.testing.assert_allclose(found, truth[gaps.rows], atol=1e-9)
