import json
import subprocess
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import unimtd_jax
from tests.helpers import curves, launch, long_table
from unimtd_jax import InputError
from unimtd_jax.filter import simulator


def noisy(agents=4, frames=60, noise=0.05):
    rng = np.random.default_rng(1)
    xy = curves(agents, frames) + rng.normal(0, noise, (frames, agents, 2))
    xy[1:][rng.random((frames - 1, agents)) < 0.15] = np.nan
    return xy


def error(xy, truth):
    return np.linalg.norm(xy - truth, axis=-1)


@pytest.mark.parametrize("agents", [4, 300])
def test_the_stream_equals_the_batch(online, agents):
    xy = noisy(agents, 150) + 4e6
    xy[:9, 1] = xy[40:90, 2] = xy[60:140, 3] = xy[100:110] = np.nan
    xy[30, 0] += 1e4
    batch, tracker = online.filter(xy, fps=16), online.stream(fps=16)
    for time, frame in enumerate(xy):
        # A missing observation may be NaN, None, or left out.
        estimates = tracker.update(
            {
                name: None if np.isnan(at[0]) and time % 2 else at
                for name, at in enumerate(frame)
                if name or not np.isnan(at[0])
            }
        )
        assert (1 in estimates) == (not np.isnan(batch.xy[time, 1, 0]))
        ids = list(estimates)
        np.testing.assert_allclose(estimates.mean, batch.xy[time, ids], rtol=0, atol=1e-3)
        np.testing.assert_allclose(
            estimates.covariance, batch.covariance[time, ids], rtol=0.01, atol=1e-5
        )
        assert estimates[2].gain == pytest.approx(batch.gain[time, 2], abs=1e-3)


def test_a_later_observation_never_changes_an_earlier_output(online):
    xy = noisy()
    changed = np.concatenate([xy[:30], 3 * xy[30:]])
    first, second = online.filter(xy), online.filter(changed)
    for name in ("xy", "covariance", "gain"):
        np.testing.assert_array_equal(getattr(first, name)[:30], getattr(second, name)[:30])


@pytest.mark.parametrize("name", ["online", "pedestrian"])
def test_without_an_observation_the_gain_is_0_and_the_covariance_grows(name):
    xy = noisy()
    xy[30:45, 0] = np.nan
    xy[20, 1] = np.inf
    result, missing = unimtd_jax.load_filter(name).filter(xy), ~np.isfinite(xy).all(-1)
    assert (result.gain[missing] == 0).all() and ((result.gain >= 0) & (result.gain <= 1)).all()
    assert error(result.xy, curves(4, 60))[20:, 1].max() < 0.5
    assert (np.diff(np.linalg.det(result.covariance[29:45, 0])) > 0).all()


@pytest.mark.parametrize("scale, turn", [(1e-4, 0), (1e4, 2.0)])
def test_online_has_no_unit_origin_or_direction(online, scale, turn):
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    plain, moved = online.filter(noisy()), online.filter(scale * noisy() @ rotation + 1e3)
    np.testing.assert_allclose((moved.xy - 1e3) @ rotation.T / scale, plain.xy, atol=1e-3)
    np.testing.assert_allclose(
        rotation @ moved.covariance @ rotation.T / scale**2, plain.covariance, rtol=0.01, atol=1e-5
    )


@pytest.mark.parametrize("name", ["online", "pedestrian"])
def test_it_recovers_from_a_wrong_start_follows_a_jump_and_ignores_an_outlier(name):
    truth = np.array(simulator.walk(jax.random.key(0), 30, 60)).swapaxes(0, 1)
    truth[30:] += 3
    xy = truth + np.random.default_rng(0).normal(0, 0.02, truth.shape)
    xy[0] += 5
    xy[50] += 2
    miss = error(unimtd_jax.load_filter(name).filter(xy, fps=16).xy, truth).mean(1)
    assert miss[5:30].max() < 0.1 and miss[35:].max() < 0.1


def test_a_still_track_stays_still_and_can_move_again(online):
    xy = (
        np.concatenate([np.zeros((3000, 1, 2)), np.arange(20.0)[:, None, None] * np.ones((1, 2))])
        + 5
    )
    result = online.filter(xy)
    np.testing.assert_array_equal(result.xy[:3000], 5)
    assert error(result.xy, xy)[-10:].max() < 0.2


def test_predict_equals_missing_frames_and_changes_nothing(online):
    tracker = online.stream()
    for frame in noisy():
        tracker.update(dict(enumerate(frame)))
    ahead = tracker.predict(8)[2]
    for step in range(8):
        estimate = tracker.update({2: None})[2]
        np.testing.assert_array_equal(estimate.mean, ahead.mean[step])
        np.testing.assert_array_equal(estimate.covariance, ahead.covariance[step])


def test_memory_stays_flat_as_ids_pass(online):
    tracker = online.stream(patience=5)
    for frame in range(500):
        estimates = tracker.update({frame: (0, frame), "stays": (frame, 0)})
    assert len(tracker) == 6
    assert estimates["stays"].mean == pytest.approx((499, 0), abs=0.1)
    with pytest.raises(InputError, match="two or three numbers"):
        tracker.update({"stays": (1, 2, 3, 4)})


def test_a_stream_answers_each_line_at_once_and_survives_bad_ones(online):
    xy = noisy(1, 12)
    xy[6:8] = np.nan
    expected = online.filter(xy).xy[:, 0]
    process = launch("-m", "unimtd_jax", "filter", "-", stdin=subprocess.PIPE)
    bad = [
        "nonsense",
        "[1]",
        '{"frame": 90, "tracks": {"a": [1]}}',
        '{"frame": 0, "tracks": {}}',
        '{"frame": "x", "tracks": {}}',
    ]
    for frame in (0, 1, 2, 3, 4, 5, 8, 9):
        at = None if np.isnan(xy[frame, 0, 0]) else xy[frame, 0].tolist()
        print(
            *(bad if frame == 4 else ()),
            json.dumps({"frame": frame, "tracks": {"a": at, "b": None}}),
            sep="\n",
            file=process.stdin,
            flush=True,
        )
        answer = json.loads(process.stdout.readline())
        assert (answer["frame"], answer["tracks"]["b"]) == (frame, None)
        np.testing.assert_allclose(answer["tracks"]["a"]["xy"], expected[frame], atol=1e-4)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.count("is skipped")) == (0, len(bad))


def test_files_are_filtered_as_arrays_are(unimtd, online):
    xy = noisy()
    expected = online.filter(xy)
    long_table(xy).to_csv("in.csv", index=False)
    np.savez("in.npz", xy=xy)
    unimtd("filter", "in.csv", "--out=out.csv")
    unimtd("filter", "in.npz", "--out=out.npz")
    out = pd.read_csv("out.csv")
    assert list(out)[4:] == ["var_x", "cov_xy", "var_y", "gain"]
    np.testing.assert_allclose(out[["x", "y"]], expected.xy.reshape(-1, 2))
    np.testing.assert_allclose(out.cov_xy, expected.covariance[..., 0, 1].ravel(), rtol=1e-6)
    np.testing.assert_array_equal(np.load("out.npz")["covariance"], expected.covariance)


def test_denoise_makes_gaps_of_outliers(unimtd):
    truth, xy = curves(4, 200), noisy(4, 200)
    xy[15:190:25] = truth[15:190:25] + 4
    long_table(xy).to_csv("in.csv", index=False)
    unimtd("complete", "in.csv", "--out=out.csv", "--denoise")
    out = pd.read_csv("out.csv")
    miss, filled = (
        error(out[["x", "y"]].to_numpy().reshape(truth.shape), truth),
        out.filled.to_numpy().reshape(200, 4),
    )
    assert filled[15:190:25].all() and filled.mean() < 0.25
    assert miss.max() < 0.4 and miss.mean() < 0.8 * np.nanmedian(error(xy, truth))


def test_the_simulator_follows_the_paper():
    tracks = simulator.pedestrians(jax.random.key(0), 4000, simulator.Faults(0.1, 0.1, 0.01))
    speed = error(tracks.truth[:, 1], tracks.truth[:, 0]) * 16
    assert (speed.mean(), speed.std()) == pytest.approx((1.38, 0.37), abs=0.02)
    assert set(np.asarray(tracks.weight.sum(1))) == set(range(8, 21))
    assert tracks.seen[:, 0].all() and tracks.seen[:, 1:].mean() == pytest.approx(0.9, abs=0.01)
    assert (error(tracks.observation, tracks.truth) > 0.06).mean() == pytest.approx(0.1, abs=0.01)
    steps = np.diff(simulator.walk(jax.random.key(1), 4000, 80) @ np.array([1, 1j]))
    turned = np.degrees(np.abs(np.angle(steps[:, -1] / steps[:, 0])))
    assert 98 < turned.max() < 100.1


@pytest.mark.parametrize("kind", ["cycle", "one_to_one", "encoder"])
def test_the_cycle_and_its_references_train_through_the_one_loop(unimtd, tmp_path, kind):
    flags = (
        "--preset=pedestrian",
        f"--filter.kind={kind}",
        "--filter.frames=20",
        "--filter.width=8",
        "--batch_size=16",
        "--steps=150",
    )
    unimtd("train", f"--workdir={tmp_path}", *flags)
    log = pd.read_json(Path(tmp_path / "log.jsonl"), lines=True).query("split == 'train'")
    error = log["update" if kind == "cycle" else "distance"]  # Untrained, the cycle already tracks.
    assert error.iloc[-1] < 0.8 * error.iloc[0]
