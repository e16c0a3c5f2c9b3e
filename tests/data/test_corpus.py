import dataclasses

import jax
import numpy as np
import pytest

from tests.helpers import random_scene
from unimtd_jax import InputError
from unimtd_jax.config import FAMILIES, SceneConfig, preset
from unimtd_jax.data import simulate
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.dataset import cut_clips, cut_scene, make_datasets
from unimtd_jax.data.grid import regular_grid
from unimtd_jax.data.masks import benchmark_masks, draw_masks, with_horizons
from unimtd_jax.tracks import NO_TEAM, Tracks
from unimtd_jax.training.clips import split_sources


def tracks_at(times, position_at, regular=True):
    """One scene, with a track for each array of `times`, in seconds."""
    time, length = np.concatenate(times), np.array([len(each) for each in times])
    track = np.repeat(np.arange(len(times)), length)
    return Tracks(
        time,
        position_at(time, track),
        present=np.ones(len(time), bool),
        wanted=np.zeros(len(time), bool),
        length=length,
        scene=np.zeros(len(times), int),
        agent=np.arange(len(times)),
        team=np.full(len(times), NO_TEAM),
        step=np.array([np.median(np.diff(each)) for each in times]),
        regular=np.full(len(times), regular),
        in_seconds=True,
    )


def time_and_track(time, track):
    return np.stack([time, track], -1)


def test_masks_follow_the_benchmarks_rules():
    visible, family = benchmark_masks(2000, 23)
    assert np.bincount(family).min() > 340
    forecast, holes, scatter, middle, agents = (~visible[family == index] for index in range(5))
    assert set(forecast.argmax(1).flat) == {25, 30, 35, 40}
    assert (np.diff(forecast.astype(int), axis=1) >= 0).all()
    assert (holes.sum(1).min(), holes.mean()) == (3, pytest.approx(0.271, abs=0.01))
    assert scatter.mean() == pytest.approx(0.65, abs=0.01)
    assert set(middle[:, :25].sum(1).flat) == set(middle[:, 25:].sum(1).flat) == set(range(12, 22))
    assert agents[..., :5].all() and (agents.all(1) == agents.any(1)).all()
    assert agents.mean() == pytest.approx((5 + 18 * 5 / 23) / 23, abs=0.01)


def test_occlusions_mostly_spare_the_frames_where_a_track_enters_and_leaves():
    known = np.zeros((500, 50, 4), bool)
    known[:, 10:40] = True
    odds = (0, 0, 0, 0, 0, 1, 0)
    visible, _ = draw_masks(jax.random.key(0), np.zeros((*known.shape, 2)), known, odds)
    hidden = 1 - np.mean(visible, (0, 2))
    assert max(hidden[10], hidden[39]) < 0.3 * hidden[14:36].min()


def test_a_horizon_hides_everyone_from_one_frame_on_and_only_in_forecasts():
    truth = random_scene(batch=40)
    family = np.tile([FAMILIES.index("forecast"), FAMILIES.index("holes")], 20)
    drawn = np.random.default_rng(0).random(truth.observed.shape) < 0.5
    cut, visible = jax.device_get(with_horizons(jax.random.key(0), truth, drawn, family, 1.0))
    np.testing.assert_array_equal(visible[1::2], drawn[1::2])
    np.testing.assert_array_equal(cut.observed[1::2], truth.observed[1::2])
    now = visible[::2, :, 0].sum(1)
    assert (visible[::2] == (np.arange(50) < now[:, None])[..., None]).all()
    assert len(set(now)) > 5 and (cut.observed <= truth.observed).all()
    # Only agents that have shown a velocity are forecast.
    assert ((cut.observed & visible)[::2].sum(1) > 1)[cut.present[::2].any(1)].all()
    assert (cut.present & ~visible)[::2].any((1, 2)).all()


@pytest.mark.parametrize("simulator", simulate.SIMULATORS.values())
def test_a_simulator_is_finite_moves_and_follows_its_seed(simulator):
    first, again, other = (simulator(4, 80, seed) for seed in (0, 0, 1))
    assert np.isfinite(first.xy[first.present]).all() and len(first.clip_start) == 4
    assert np.nanmax(np.abs(first.xy[79] - first.xy[0])) > 1
    np.testing.assert_array_equal(first.xy, again.xy)
    assert np.nanmax(np.abs(first.xy - other.xy)) > 1


def test_simulated_roads_are_smooth_and_simulated_bodies_hold_together():
    roads = simulate.roads(1, 300).xy
    speed, acceleration = (np.linalg.norm(np.diff(roads, n, axis=0), axis=-1) for n in (1, 2))
    assert acceleration.mean() < 0.05 * speed.mean()
    animals = simulate.bodies(1, 300).xy.reshape(300, 2, 6, 2)
    centre = animals.mean(2, keepdims=True)
    assert np.linalg.norm(animals - centre, axis=-1).std(0).max() < 0.25 * centre.std(0).max()


def test_training_validation_and_test_frames_never_meet():
    corpus = simulate.sport(20, 60)
    numbered = np.broadcast_to(np.arange(1200.0)[:, None, None], corpus.xy.shape)
    corpus = dataclasses.replace(
        corpus,
        xy=numbered,
        bounds=np.zeros(4),
        train_start=corpus.train_start[corpus.train_start < 900],
    )
    training, validation = (
        {frame for clip in clips for frame in clip.xy.flat}
        for clips in split_sources(preset("tiny"), {"": [corpus]}, None)
    )
    assert validation and not training & validation
    assert training | validation == set(range(900))


def test_scenes_cut_on_the_device_are_windows_of_the_corpus():
    corpus = simulate.traffic(6, 120)
    parts = make_datasets(cut_clips(corpus, corpus.train_start, np.zeros(2), 1), megabytes=0.04)
    assert len(parts) == 3
    windows = np.nan_to_num(corpus.xy[corpus.train_start[:, None] + np.arange(50)]).astype(
        np.float32
    )
    cut = jax.jit(
        jax.vmap(lambda key, part: cut_scene(key, part, SceneConfig(), 50, 12), (0, None))
    )
    clips = set()
    for part in parts:
        for xy in np.asarray(cut(jax.random.split(jax.random.key(0), 20), part).xy):
            (start,) = corpus.train_start[(windows == xy).all((1, 2, 3))]
            clips.add(start // 120)
    assert clips == set(range(6))


def test_a_slot_is_reused_only_a_whole_scene_later():
    times = [first + np.arange(30.0) for first in (0, 60, 85)]
    corpus = Corpus.from_tracks(tracks_at(times, time_and_track))
    np.testing.assert_array_equal(corpus.xy[[0, 60, 88], :, 1], [[0, np.nan], [np.nan, 1], [2, 1]])


def test_mixed_rates_meet_on_one_clock():
    times = [np.arange(250) / 25, 0.02 + np.arange(100) / 10]
    corpus = Corpus.from_tracks(tracks_at(times, time_and_track))
    assert corpus.fps == 25
    for slot, time in enumerate(times):
        known = np.flatnonzero(~np.isnan(corpus.xy[:, slot, 0]))
        assert len(known) >= len(time)
        np.testing.assert_allclose(corpus.xy[known, slot, 0], known / 25, atol=0.021)


def test_a_gap_stays_a_gap_on_the_grid():
    tracks = tracks_at([np.arange(100) / 10], time_and_track)
    gap = (np.arange(100) >= 40) & (np.arange(100) < 45)
    grid = regular_grid(tracks.hiding(gap), 50)
    np.testing.assert_array_equal(np.isnan(grid.position[:, 0]), gap)
    assert grid.present.all() and grid.fps == 10


def test_a_long_break_shrinks_to_one_empty_frame():
    time = np.append(np.arange(60.0), 1e7 + np.arange(60))
    grid = regular_grid(tracks_at([time], time_and_track), 50)
    assert (grid.first_frame.tolist(), grid.scene_frames.tolist()) == ([0, 61], [121])
    np.testing.assert_array_equal(grid.position[:, 0], time)


def test_a_corpus_of_sparse_tracks_grows_with_the_rows_and_not_with_the_time_span():
    times = [150_000.0 * track + np.arange(20) for track in range(2000)]
    corpus = Corpus.from_tracks(tracks_at(times, time_and_track))
    assert (~np.isnan(corpus.xy[..., 0])).sum() == 40_000
    assert corpus.present.size < 5 * 40_000


def test_height_is_trained_on_as_a_scene_of_its_own():
    tracks = tracks_at([np.arange(60.0)], lambda time, _: np.outer(time, [1, 2, 3]))
    corpus = Corpus.from_tracks(tracks)
    ground, height = cut_clips(corpus, corpus.train_start, np.zeros(2), 1)
    np.testing.assert_array_equal(ground.xy[10, 0], [10, 20])
    np.testing.assert_array_equal(height.xy[10, 0], [30, 0])


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"xy": np.zeros((5, 3))}, "xy must be"),
        ({"team": np.zeros(4, int)}, "team is"),
        ({"train_start": np.array([10**6])}, "train_start must lie"),
        ({"format_version": 3}, "format version 3"),
        ({"unit": np.array({}, object)}, "Cannot read"),
    ],
)
def test_a_broken_corpus_is_refused(tmp_path, change, cause):
    path = tmp_path / "corpus.npz"
    simulate.sport(2, 60).save(path)
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        Corpus.load(path)
