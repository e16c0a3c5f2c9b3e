import numpy as np
import pandas as pd
import pytest

import unimtd_jax
from tests.helpers import curves, gappy, ragged_tracks
from unimtd_jax import InputError, weights
from unimtd_jax.data import simulate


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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_any_tracks_are_filled_where_asked_and_nowhere_else(general, seed):
    """Mixed clocks, rest, whole pixels, any unit, absences, flat tracks and half-seen points."""
    rng = np.random.default_rng(seed)
    tracks = ragged_tracks(rng, rng.choice([3, 9]))
    rows, track = len(tracks.time), tracks.track
    speed = rng.choice([0, 0.02, 1], len(tracks.length))[track, None]
    position = (speed * rng.normal(0.3, seed % 2, (rows, 2 + seed % 3 // 2))).cumsum(0)
    position = (position.round() if seed % 4 > 1 else position) * 10.0 ** rng.integers(-9, 10)
    position[track == 0, 2:] = np.nan
    present = np.cumsum(rng.random(rows) < 0.005) % 3 < 2
    position[tracks.wanted | ~present] = position[rng.random(position.shape) < 0.02] = np.nan
    tracks = tracks.replace(position=position, present=present)
    tracks = tracks.replace(wanted=tracks.hidden & (rng.random(rows) < 0.98))
    result = general.complete_tracks(tracks, samples=3)

    filled, given = result.columns["filled"], ~np.isnan(position)
    is_seen = np.logical_or.reduceat(tracks.observed, tracks.start)[track]
    np.testing.assert_array_equal(filled[is_seen], tracks.wanted[is_seen])
    has_axis = np.arange(tracks.coordinates) < np.where(tracks.flat, 2, 3)[track, None]
    for draw in (result, *result.draws()):
        np.testing.assert_array_equal(draw.position[given], position[given])
        np.testing.assert_array_equal(
            np.isfinite(draw.position), given | filled[:, None] & has_axis
        )
    extent = np.nanmax(np.abs(position))
    assert np.nanmax(np.abs(result.position)) <= 30 * extent
    assert (result.columns["radius"][filled] >= 0).all()


def test_different_gaps_draw_different_noise(general):
    xy = np.tile(curves(1, 200), (2, 1, 1))
    xy[90:110] = xy[290:310] = np.nan
    result = general.complete(xy, samples=3)
    first, second = ((result.samples - result.xy)[:, start : start + 20] for start in (90, 290))
    assert np.abs(first - second).mean() > 0.3 * np.abs(first).mean() > 0


def test_each_track_is_filled_at_its_own_times(general):
    rng = np.random.default_rng(0)
    clocks = [
        np.arange(0, 20, 0.04),
        np.arange(0.03, 20, 0.1),
        np.cumsum(rng.uniform(0.02, 0.3, 120)),
    ]
    table = pd.concat(
        pd.DataFrame({"time": time, "agent": agent, "x": 3 * time, "y": np.sin(time / 2) + agent})
        for agent, time in enumerate(clocks)
    ).reset_index(drop=True)
    hidden = table.time.between(8, 9) | (rng.random(len(table)) < 0.1) & table.time.between(1, 17)
    out = general.complete_table(table.assign(x=table.x.mask(hidden), y=table.y.mask(hidden)))
    assert out.filled.tolist() == hidden.tolist() and (out.radius[hidden] > 0).all()
    np.testing.assert_allclose(out[["x", "y"]], table[["x", "y"]], atol=0.01)


def test_a_jittery_clock_is_not_taken_for_motion(general):
    xy = gappy()
    time = np.arange(80) / 25 + np.random.default_rng(0).uniform(-0.006, 0.006, 80)
    hidden = np.isnan(xy[..., 0])
    assert distance(general.complete(xy, time=time).xy, curves())[hidden].mean() < 0.01


def test_height_is_filled_and_flat_tracks_stay_flat(general):
    truth = np.append(curves(), curves(seed=1)[..., :1] / 5, -1)
    truth[:, 2, 2] = np.nan
    xyz = truth.copy()
    xyz[20:28, 1:3] = xyz[50:56, 0, 2] = np.nan
    result = general.complete(xyz, samples=3)
    np.testing.assert_allclose(result.xy, truth, atol=0.02)
    assert result.samples[:, 24, 1, 2].std() > 0 and np.isnan(result.samples[:, :, 2, 2]).all()
    assert (result.samples[:, 50:56, 0, :2] == truth[50:56, 0, :2]).all()


def test_a_half_observed_point_keeps_its_half(general):
    xy = gappy()
    xy[24, 1, 1] = 1.0 + curves()[24, 1, 1]
    result = general.complete(xy)
    assert result.xy[24, 1, 1] == xy[24, 1, 1]
    assert result.xy[24, 1, 0] == pytest.approx(curves()[24, 1, 0], abs=0.02)
    assert result.xy[23, 1, 1] - curves()[23, 1, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("seen_at_rest", [20, 0])
def test_a_car_that_is_parked_at_both_ends_of_a_long_gap_stays_parked(general, seen_at_rest):
    speed = np.r_[np.full(335 - seen_at_rest, 15.0), np.zeros(seen_at_rest)]
    along = np.cumsum(np.r_[speed, np.zeros(30_000), speed[::-1]])
    truth = np.c_[along, 300 * np.sin(along / 500)][:, None]
    xy = truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    xy[335:-335] = np.nan
    assert distance(general.complete(xy, fps=1).xy, truth).max() < 20


def test_fills_and_samples_stay_within_two_metres_of_the_pitch(general):
    xy = curves(5, 300) - (10, 10)
    xy[:, 0] = np.c_[np.minimum(np.arange(300) * 0.19, 60), np.full(300, 10)]
    xy[200:, 0] = np.nan
    free, bound = (general.complete(xy, samples=3, pitch=pitch) for pitch in (None, "0,0,40,20"))
    assert free.samples[..., 0, 0].max() > 43
    assert max(bound.xy[..., 0].max(), bound.samples[..., 0].max()) <= 42


def test_a_model_of_one_court_fills_a_gap_longer_than_its_window():
    truth = curves(11, 300) * 1.5
    xy = truth.copy()
    xy[60:200, 3] = xy[220:280] = np.nan
    result = unimtd_jax.load("nba").complete(xy, team=np.repeat([0, 1, 2], [1, 5, 5]), samples=2)
    assert np.isfinite(result.samples).all() and (result.radius[np.isnan(xy[..., 0])] > 0).all()
    assert distance(result.xy[1:220], result.xy[:219]).max() < 5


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
        assert not any(not_for_profit in trained_on for not_for_profit in ("kitti", "sdd", "video"))
