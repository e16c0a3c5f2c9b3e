"""For any finite input, the output is finite from a track's first observation on."""

import io
import json

import jax
import numpy as np
import pytest

import unimtd_jax
from tests.helpers import curves
from unimtd_jax.inference.json_lines import serve
from unimtd_jax.io.options import ReadOptions


def filtered(model, xy, **keywords):
    result = model.filter(xy, keep_jumps=True, **keywords)
    begun = np.logical_or.accumulate(np.isfinite(xy).all(-1))
    covariance = result.covariance[begun]
    assert np.isfinite(result.xy[begun]).all() and np.isfinite(covariance).all()
    assert ((result.gain >= 0) & (result.gain <= 1)).all()
    assert (np.linalg.eigvalsh(covariance)[:, 0] >= -1e-5 * covariance.max((1, 2))).all()
    return result


def error(xy, truth):
    return np.linalg.norm(xy - truth, axis=-1)


def hostile(rng, frames=600, agents=20):
    """Stretches of rest, motion, noise, dropouts and jumps, whose sizes span `10**±6`."""
    stretch = np.cumsum(rng.random((frames, agents)) < 0.04, 0)

    def per_stretch(values):
        return np.take_along_axis(values, stretch, 0)[..., None]

    def sizes(chance):
        size = 10 ** rng.uniform(-6, 6, stretch.shape)
        return per_stretch(size * (rng.random(stretch.shape) < chance))

    xy = np.cumsum(sizes(0.5) * np.sign(rng.normal(size=(agents, 2))), 0)
    xy += sizes(0.4) * rng.normal(size=xy.shape)
    xy[per_stretch(rng.random(stretch.shape) < 0.25)[..., 0]] = np.nan
    xy[rng.random(xy.shape) < 0.03] = np.nan
    return xy


@pytest.mark.parametrize("name", ["online", "pedestrian"])
@pytest.mark.parametrize("seed, unit", list(enumerate([1e-300, 1e-38, 1e-25, 1e-9, 1, 1e6])))
def test_any_mixture_of_rest_noise_jumps_and_dropouts_in_any_unit(name, seed, unit):
    xy = hostile(np.random.default_rng(seed))
    filtered(unimtd_jax.load_filter(name), xy * unit)
    filtered(unimtd_jax.load_filter(name), np.round(xy))


@pytest.mark.parametrize("seed", range(3))
def test_any_times(online, seed):
    rng = np.random.default_rng(seed)
    intervals = 10 ** rng.uniform(-5, 7, 60).repeat(10) * rng.uniform(0.1, 1, 600)
    filtered(online, hostile(rng), time=np.cumsum(intervals))


@pytest.mark.parametrize("unit", [1e-20, 1e12])
def test_huge_and_tiny_units_give_the_same_answer(online, unit):
    xy = curves(5, 80) + np.random.default_rng(0).normal(0, 0.05, (80, 5, 2))
    xy[30:60, 0] = np.nan
    plain, scaled = filtered(online, xy), filtered(online, xy * unit)
    np.testing.assert_allclose(scaled.xy / unit, plain.xy, atol=1e-2)
    np.testing.assert_allclose(scaled.covariance / unit**2, plain.covariance, rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("speed", [0.02, 0.3, 1, 7])
def test_whole_pixels_are_followed_into_rest_and_out_again(online, speed):
    moving = np.arange(2000) % 1000 < 60
    xy = np.round(100 + np.cumsum(speed * moving)[:, None, None] * [[1, 0.4], [-1, 0]])
    miss = error(filtered(online, xy).xy, xy)
    assert miss.max() <= 1.5 + 1.1 * speed
    np.testing.assert_array_equal(miss[100:1000], 0)


def test_an_hour_of_frames(online):
    rng, frames = np.random.default_rng(0), 90_000
    moving = np.arange(frames) % 30_000 < 20_000
    truth = 5e6 + 30 * np.sin(np.cumsum(moving)[:, None, None] * rng.uniform(1e-3, 1e-2, (2, 2)))
    xy = truth + rng.normal(0, 0.05, truth.shape) * [[1], [0]]
    miss = error(filtered(online, xy, fps=25).xy, truth)
    assert miss.max() < 0.6 and miss[-5000:, 0].mean() < 0.04 and miss[:, 1].mean() < 0.005


def test_a_long_dropout_stays_near_and_ends_at_once(online):
    truth = curves(5, 6000)
    xy = truth.copy()
    xy[300:5900, 0] = np.nan
    miss = error(filtered(online, xy, fps=10).xy, truth)[:, 0]
    assert miss.max() < 60 and miss[5900:].max() < 0.2


@pytest.mark.parametrize("name", ["online", "pedestrian"])
@pytest.mark.parametrize("at_rest", [False, True])
def test_a_single_wild_point_is_rejected_at_any_size(name, at_rest):
    sizes = 10.0 ** np.arange(1, 15)
    truth = curves(len(sizes), 60)[:1].repeat(60, 0) if at_rest else curves(len(sizes), 60) / 3
    xy = truth + np.random.default_rng(0).normal(0, 0.02 * (not at_rest), truth.shape)
    xy[30, :, 0] += sizes
    result = filtered(unimtd_jax.load_filter(name), xy)
    assert error(result.xy, truth)[5:].max() < 0.2 and (result.gain[30] == 0).all()


@pytest.mark.parametrize("moves", [1, 0])
@pytest.mark.parametrize("frame", [0, 1, 2])
def test_a_wild_point_at_the_start_is_soon_forgotten(online, frame, moves):
    sizes = 10.0 ** np.arange(2, 15)
    truth = moves * curves(len(sizes), 30)
    xy = truth + moves * np.random.default_rng(0).normal(0, 0.02, truth.shape)
    xy[frame, :, 1] -= sizes
    assert error(filtered(online, xy).xy, truth)[frame + 3 :].max() < 0.3


def test_a_stream_that_parks_writes_strict_json(online):
    def refuse(constant):
        raise AssertionError(constant)

    places = [[min(frame, 20) + max(frame - 280, 0), 50] for frame in range(300)]
    lines = "\n".join(json.dumps({"tracks": {"a": at, "b": [1, None]}}) for at in places)
    answers = io.StringIO()
    serve(online.stream(), io.BytesIO(lines.encode()), answers, answers, ReadOptions())
    tracks = [
        json.loads(line, parse_constant=refuse)["tracks"]
        for line in answers.getvalue().splitlines()
    ]
    assert error(np.array([each["a"]["xy"] for each in tracks]), places).max() < 1.5
    assert all(each["b"] is None for each in tracks)


def test_loading_a_filter_puts_nothing_on_a_device():
    leaves = jax.tree.leaves(unimtd_jax.load_filter().variables)
    assert leaves and all(isinstance(leaf, np.ndarray) for leaf in leaves)
