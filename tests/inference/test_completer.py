import numpy as np
import pytest

import unimtd_jax
from tests.helpers import curves, gappy
from unimtd_jax import InputError, weights
from unimtd_jax.data import simulate
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.inference.windows import cut_windows


def distance(first, second):
    return np.linalg.norm(first - second, axis=-1)


@pytest.mark.parametrize("scale, shift", [(1e-6, 0), (3.28, 5e6), (1e5, -1e9)])
def test_the_result_moves_and_scales_with_the_input(general, scale, shift):
    xy = gappy(frames=300)
    xy[100:220, 0] = np.nan
    plain, moved = general.complete(xy), general.complete(xy * scale + shift)
    np.testing.assert_allclose((moved.xy - shift) / scale, plain.xy, atol=2e-3)
    np.testing.assert_allclose(moved.radius / scale, plain.radius, atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_observed_values_are_kept_and_absent_ones_stay_empty(general, dtype):
    xy = (gappy() + 1e3 * np.pi).astype(dtype)
    present = np.ones(xy.shape[:2], bool)
    present[:30, 4] = present[22:25, 1] = False
    result = general.complete(xy, present, samples=3)
    kept = present & ~np.isnan(xy[..., 0])
    for paths in (result.xy, *result.samples):
        assert paths.dtype == dtype and paths[kept].tobytes() == xy[kept].tobytes()
        np.testing.assert_array_equal(np.isnan(paths[..., 0]), ~present)
    np.testing.assert_array_equal(result.radius > 0, present & ~kept)


def test_long_gaps_are_filled_without_jumps(general):
    truth = simulate.sport(1, 1500, seed=3).xy[:, 1:]
    xy = truth.copy()
    for agent, (first, end) in enumerate(
        [(100, 130), (200, 290), (300, 700), (1300, 1500), (0, 75)]
    ):
        xy[first:end, agent] = np.nan
    result = general.complete(xy, fps=10, samples=3)
    longest = distance(truth[1:], truth[:-1]).max()
    for paths, slack in ((result.xy, 1), *((sample, 2) for sample in result.samples)):
        assert distance(paths[1:], paths[:-1]).max() <= slack * longest
    hidden = np.isnan(xy[..., 0])
    assert (distance(result.xy, truth) <= result.radius)[hidden].mean() > 0.75
    assert result.radius[500, 2] > 5 * result.radius[301, 2]


def test_data_unlike_its_own_fall_back_on_interpolation(general):
    time = np.arange(600)[:, None, None]
    truth = np.sin(time * np.array([[0.9, 0.8], [0.7, 0.85]]))  # Far too quick a wobble.
    xy = truth.copy()
    xy[10:590:13] = np.nan
    assert distance(general.complete(xy).xy, truth)[10:590:13].mean() < 0.06


@pytest.mark.parametrize("frames, agents", [(2, 1), (7, 1), (51, 2), (60, 300)])
def test_any_number_of_frames_and_agents(general, frames, agents):
    truth = curves(agents, frames)
    xy = truth.copy()
    xy[frames // 2] = np.nan
    assert distance(general.complete(xy).xy, truth).max() < 0.5


def test_still_and_never_seen_agents(general):
    still = np.full((30, 1, 2), 7.0)
    still[10:20] = np.nan
    np.testing.assert_array_equal(general.complete(still).xy, 7)
    xy = gappy(frames=400)
    xy[:, 3] = np.nan
    result = general.complete(xy)
    assert np.abs(result.xy[:, 3] - 20).max() < 20 and result.radius[:, 3].min() > 2


def test_a_forecast_continues_the_motion(general):
    truth = curves(5, 90)
    result = general.complete(truth[:80], horizon=10)
    assert distance(result.xy, truth)[80:].mean() < 0.4 * distance(truth[79], truth[80:]).mean()
    assert (result.radius[89] > result.radius[80]).all()


def test_no_position_passes_between_scenes():
    model, xy = unimtd_jax.load("nba"), np.stack([curves(11, 50, seed) for seed in range(3)]) * 1.5
    xy[:, 20:30] = np.nan
    team = np.repeat([0, 1, 2], [1, 5, 5])
    first, second = (model.complete(xy[order], team=team, samples=2) for order in ([0, 1], [2, 0]))
    np.testing.assert_allclose(first.samples[0], second.samples[1], atol=1e-4)


def test_the_seed_sets_the_samples(general):
    first, again, other = (
        general.complete(gappy(), samples=3, seed=seed).samples for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("seed", range(10))
def test_windows_cover_each_wanted_point_and_never_mix_scenes(seed):
    rng = np.random.default_rng(seed)
    length, first, scene = (
        rng.integers(3, 200, 60),
        rng.integers(0, 150, 60),
        np.sort(rng.integers(0, 3, 60)),
    )
    xy = rng.normal(size=(length.sum(), 2))
    xy[1::2] = np.nan
    tracks = Tracks(xy, np.ones(len(xy), bool), length, first, scene, np.zeros(60, int))
    windows = cut_windows(tracks, tracks.hidden, 50, 6, None, bystanders=False)
    point, present = windows.points(tracks, 50)
    assert np.isin(np.flatnonzero(tracks.hidden), point[present]).all()
    assert all(len(set(scene[seating[seating >= 0]])) == 1 for seating in windows.track)
    frame = np.broadcast_to(
        windows.first_frame[:, None, None] + np.arange(50)[:, None], point.shape
    )
    np.testing.assert_array_equal(tracks.frame[point[present]], frame[present])


@pytest.mark.parametrize(
    "name, keywords, cause",
    [
        ("general", {"xy": np.zeros((5, 3))}, "shape"),
        ("general", {"team": [1, 2]}, "team must"),
        ("general", {"present": np.ones(3)}, "present must"),
        ("general", {"fps": -1}, "fps must"),
        ("general", {"samples": -1}, "samples must"),
        ("general", {"horizon": 10**9}, "horizon must"),
        ("nba", {"fps": 25}, "works at 6.25 fps"),
        ("nba", {"xy": gappy() * 100}, "expects positions in ft"),
        ("nba", {}, "needs each agent's team"),
        ("soccer_u", {"xy": gappy() * 20 + 1000}, "knows 23 agents"),
        ("genral", {}, "Did you mean 'general'"),
        ("online", {}, "is a model for `filter`"),
    ],
)
def test_bad_requests_name_the_cause(name, keywords, cause):
    with pytest.raises(InputError, match=cause):
        unimtd_jax.load(name).complete(**{"xy": gappy()} | keywords)


def test_shipped_weights_are_small_and_say_what_they_were_trained_on():
    assert set(weights.SHIPPED) == {"general", "soccer_u", "nba", "nfl", "online", "pedestrian"}
    for name, path in weights.SHIPPED.items():
        trained_on = " ".join(weights.load(name)[0].trained_on)
        assert path.stat().st_size < 8e6 and trained_on
        assert not any(test_only in trained_on for test_only in ("biwi_eth", "zara01", "mot17"))
