import numpy as np
import pytest

from tests.io.lines import by_lines
from unimtd_jax import InputError
from unimtd_jax.io import pitch
from unimtd_jax.io.arrays import ArrayRecording
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Result

TIME = np.cumsum(np.random.default_rng(0).uniform(0.1, 1, 20))
TRUTH = (TIME[:, None, None] * [1, -2, 3] + np.array([[0], [5]])).astype(np.float32)


def completed(arrays, **options):
    recording = ArrayRecording(arrays, ReadOptions(**options))
    return recording.to_arrays(by_lines(recording.tracks, 2))


def test_three_coordinates_at_uneven_times():
    xy = TRUTH.copy()
    xy[5:9, 0] = xy[12, 1, 0] = np.nan
    out = completed({"xy": xy, "time": TIME}, horizon=2)
    np.testing.assert_allclose(out["xy"][:20], TRUTH, atol=1e-5)
    np.testing.assert_allclose(np.diff(out["time"])[-2:], np.median(np.diff(TIME)))
    assert out["samples"].shape == (2, 22, 2, 3) and out["xy"].dtype == np.float32
    np.testing.assert_array_equal(out["samples"][1, 12, 1, 1:], TRUTH[12, 1, 1:])


def test_each_scene_may_have_its_own_times():
    arrays = {"xy": np.stack([TRUTH, TRUTH]), "time": np.stack([TIME, 100 + np.arange(20) / 25])}
    tracks = ArrayRecording(arrays, ReadOptions()).tracks
    assert tracks.regular.tolist() == [False, False, True, True] and tracks.step[3] == 0.04


def test_a_long_gap_stays_empty_and_the_forecast_does_not():
    xy = TRUTH.copy()
    xy[5:7, 0] = xy[17:, 1] = np.nan
    out = completed({"xy": xy}, max_gap=2, horizon=4)["xy"]
    assert np.argwhere(np.isnan(out[..., 0])).tolist() == [[17, 1], [18, 1], [19, 1]]


def test_the_truth_has_the_same_rows():
    recording = ArrayRecording({"xy": TRUTH[:15, :, :2]}, ReadOptions(horizon=6))
    truth = recording.tracks.to_grid(
        recording.truth_from(ArrayRecording({"xy": TRUTH}, ReadOptions()))
    )
    np.testing.assert_array_equal(truth[0, :20], TRUTH[..., :2])
    assert np.isnan(truth[0, 20]).all()
    with pytest.raises(InputError, match="same scenes and agents"):
        recording.truth_from(ArrayRecording({"xy": TRUTH[:, :1]}, ReadOptions()))


def test_a_given_position_never_comes_back_blank():
    recording = ArrayRecording({"xy": TRUTH}, ReadOptions())
    broken = Result(recording.tracks, np.full((40, 3), np.nan), np.ones(40, bool), {})
    np.testing.assert_array_equal(recording.to_arrays(broken)["xy"], TRUTH)


@pytest.mark.parametrize("time", [TIME[1:], TIME[::-1], TIME.astype(str), TIME * np.nan])
def test_bad_times_are_refused(time):
    with pytest.raises(InputError, match="time must"):
        ArrayRecording({"xy": TRUTH, "time": time}, ReadOptions())


def test_a_named_pitch_is_placed_by_the_positions():
    xy = np.random.default_rng(0).uniform(0, (94, 50), (100, 2))
    corner, centre = pitch.resolve("basketball", xy), pitch.resolve("basketball", xy - (47, 25))
    assert corner.bounds.tolist() == [0, 0, 94, 50] and centre.bounds.tolist() == [-47, -25, 47, 25]
    np.testing.assert_allclose(corner.margin, 6.5617, atol=1e-4)
    with pytest.raises(InputError, match="XMIN,YMIN,XMAX,YMAX"):
        pitch.resolve("basketball", 100 * xy)
    assert pitch.resolve(None, 100 * xy, implied="basketball") is None
    assert pitch.resolve("-1,0,2,3", xy).bounds.tolist() == [-1, 0, 2, 3]
    for wrong in ("1,2,3", "3,0,1,5", "socer"):
        with pytest.raises(InputError, match="pitch"):
            pitch.resolve(wrong, xy)
