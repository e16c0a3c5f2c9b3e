import dataclasses

import jax
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from unimtd_jax import InputError
from unimtd_jax.config import SceneConfig, preset
from unimtd_jax.data import interpolation, simulate
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.footage import cut_clips, cut_scene, make_footage
from unimtd_jax.data.masks import benchmark_masks, draw_masks
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.training.clips import split_sources


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_matches_numpy_and_scipy(seed):
    rng = np.random.default_rng(seed)
    xy, time = rng.normal(size=(30, 8, 2)), np.arange(30)
    xy[rng.random((30, 8)) > np.linspace(0, 0.9, 8)] = np.nan
    tracks = Tracks.from_arrays(xy)
    lines, splines = (
        tracks.to_arrays(fill(tracks))[0] for fill in (interpolation.linear, interpolation.spline)
    )
    assert np.isnan(lines[:, 0]).all()
    for agent in np.flatnonzero((~np.isnan(xy[..., 0])).sum(0) > 1):
        known = time[~np.isnan(xy[:, agent, 0])]
        np.testing.assert_allclose(lines[:, agent, 0], np.interp(time, known, xy[known, agent, 0]))
        natural = CubicSpline(known, xy[known, agent], bc_type="natural")
        np.testing.assert_allclose(
            splines[:, agent], natural(time.clip(known[0], known[-1])), atol=1e-9
        )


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
    parts = make_footage(cut_clips(corpus, corpus.train_start, np.zeros(2), 1), megabytes=0.04)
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
    length, first = np.array([30, 30, 30]), np.array([0, 60, 85])
    xy = np.repeat([[1.0, 1], [2, 2], [3, 3]], 30, axis=0)
    corpus = Corpus.from_tracks(
        Tracks(xy, np.ones(90, bool), length, first, np.zeros(3, int), np.full(3, 3))
    )
    np.testing.assert_array_equal(corpus.xy[[0, 60, 88], :, 0], [[1, np.nan], [np.nan, 2], [3, 2]])


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"xy": np.zeros((5, 3))}, "xy must be"),
        ({"team": np.zeros(4, int)}, "team is"),
        ({"train_start": np.array([10**6])}, "train_start must lie"),
        ({"format_version": 2}, "format version 2"),
        ({"unit": np.array({}, object)}, "Cannot read"),
    ],
)
def test_a_broken_corpus_is_refused(tmp_path, change, cause):
    path = tmp_path / "corpus.npz"
    simulate.sport(2, 60).save(path)
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        Corpus.load(path)
