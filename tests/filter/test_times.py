"""True times, three coordinates, and the tracks that are still seen."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import curves, long_table
from unimtd_jax import InputError
from unimtd_jax.data import simulate
from unimtd_jax.filter.gaussians import ELLIPSE_90
from unimtd_jax.inference.denoise import denoise
from unimtd_jax.inference.json_lines import serve
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Tracks


def error(xy, truth):
    return np.linalg.norm(np.asarray(xy) - np.asarray(truth), axis=-1)


def sensors(seed=0):
    """Gappy tracks at 25 Hz (with a z), at 10 Hz and at uneven times; and their truth."""
    rng, parts = np.random.default_rng(seed), []
    clocks = [
        np.arange(400) / 25,
        0.013 + np.arange(160) / 10,
        np.cumsum(rng.uniform(0.02, 0.2, 140)),
    ]
    for agent, time in enumerate(clocks):
        z = 1 + time / 4 if agent == 0 else np.nan
        xy = {"x": agent + 3 * time, "y": 4 * np.sin(time / 3)}
        parts.append(pd.DataFrame({"time": time, "agent": agent, **xy, "z": z}))
    truth = pd.concat(parts).sort_values("time", ignore_index=True)
    table, start = truth.copy(), 4 + 3 * truth.agent
    table[["x", "y", "z"]] += rng.normal(0, 0.002, (len(table), 3))
    table.loc[truth.time.between(start, start + 1), ["x", "y", "z"]] = np.nan
    return table, truth


def test_each_track_keeps_its_own_clock_and_only_some_have_a_z(online):
    table, truth = sensors()
    out = online.filter_table(table)
    assert len(out) == len(table)
    miss = error(out[["x", "y"]], truth[["x", "y"]])
    assert miss[table.x.notna()].max() < 0.1 and miss.max() < 0.6
    np.testing.assert_allclose(out.z, truth.z, atol=0.08)
    assert (out.var_z.notna() == (out.agent == 0)).all()


def test_a_stream_with_times_equals_the_file(online):
    table = sensors()[0]
    expected = online.filter_table(table)
    lines = [
        json.dumps({"time": 86_400 + time, "tracks": {agent: xyz if agent == 0 else xyz[:2]}})
        for time, agent, *xyz in table.itertuples(index=False)
    ]
    lines[50:50] = lines[48:50]
    answers, errors = io.StringIO(), io.StringIO()
    serve(online.stream(), io.BytesIO("\n".join(lines).encode()), answers, errors, ReadOptions())
    assert errors.getvalue().count("does not come after") == 2
    for line, row in zip(answers.getvalue().splitlines(), expected.itertuples(), strict=True):
        answer = json.loads(line)
        found = answer["tracks"][str(row.agent)]
        assert answer["time"] == 86_400 + row.time
        assert found["xy"] == pytest.approx([row.x, row.y, row.z][: 3 - bool(row.agent)], abs=0.02)
        assert found["covariance"][0][0] == pytest.approx(row.var_x, rel=0.05, abs=1e-5)


def test_times_must_be_numbers_and_cannot_come_and_go(online):
    tracker = online.stream()
    tracker.update({"a": (0, 0)}, time=5)
    assert list(tracker.update({"b": (1, 1)}, time=5)) == ["b"]
    for time, message in ((None, "every frame needs a time"), (np.nan, "number of"), (4, "after")):
        with pytest.raises(InputError, match=message):
            tracker.update({"a": (1, 0)}, time=time)


@pytest.mark.parametrize("cut", [0.3, 4.5, 7.7, 10.2])
def test_a_file_cut_short_gives_the_same_answers(online, cut):
    table = sensors()[0]
    early = table[table.time < cut]
    whole, part = (
        online.filter_table(each).set_index(["time", "agent"]) for each in (table, early)
    )
    rows = pd.MultiIndex.from_frame(early[["time", "agent"]])
    pd.testing.assert_frame_equal(part.loc[rows], whole.loc[rows], check_exact=True)


def test_rounded_times_are_not_mended_with_the_help_of_later_rows(online):
    table = long_table(curves(4, 300)).rename(columns={"frame": "time"})
    table.loc[table.time.between(20, 60) & (table.agent == 0), ["x", "y"]] = np.nan
    table["time"] = (table.time / 23.98).round(4)
    whole, part = online.filter_table(table), online.filter_table(table[:160])
    pd.testing.assert_frame_equal(part, whole[:160], check_exact=True)


def test_blank_rows_change_no_other_answer(online):
    table = sensors()[0]
    plain = online.filter_table(table).set_index(["time", "agent"])
    dense = online.filter_table(table, every=0.03).set_index(["time", "agent"])
    assert len(dense) > 2 * len(plain)
    pd.testing.assert_frame_equal(dense.loc[plain.index], plain, rtol=1e-4, atol=1e-6)


def test_scenes_tell_each_other_nothing(online):
    xy = np.stack([curves(5, 80, seed) for seed in (0, 1)])
    xy[:, 30:60, 0] = np.nan
    np.testing.assert_allclose(online.filter(xy).xy[1], online.filter(xy[1]).xy, atol=1e-4)


def test_an_id_that_takes_a_companions_slot_is_not_taken_for_it(online):
    xy = curves(4, 90)
    xy[30:, 0] = xy[40:, 1] = xy[:50, 2] = np.nan
    tracker = online.stream(patience=5)
    for frame in xy:
        named = {name: at for name, at in enumerate(frame) if name == 0 or not np.isnan(at[0])}
        found = tracker.update(named)[0].mean
    assert found == pytest.approx(online.filter(xy).xy[-1, 0], abs=1e-3)


def test_a_half_observed_point_is_used(online):
    truth = curves(4, 80)
    xy = truth.copy()
    xy[20:45, :, 0] = np.nan
    result = online.filter(xy)
    miss, covariance = np.abs(result.xy - truth), result.covariance
    assert miss[..., 1].max() < 0.05 and miss[45:, :, 0].max() < 0.15
    assert (covariance[44, :, 0, 0] > 100 * covariance[44, :, 1, 1]).all()


def test_hidden_players_move_with_those_still_seen(online):
    truth = simulate.sport(1, 1500, seed=7).xy
    hidden = np.zeros(truth.shape[:2], bool)
    for player in range(1, 11):
        hidden[:, player] = (np.arange(1500) + 40 * player) % 400 > 300
    hidden[:100] = False
    xy = np.where(hidden[..., None], np.nan, truth)
    result = online.filter(xy, fps=10)
    alone = online.filter(xy.swapaxes(0, 1)[:, :, None], fps=10).xy[:, :, 0].swapaxes(0, 1)
    assert error(result.xy, truth)[hidden].mean() < 0.75 * error(alone, truth)[hidden].mean()
    miss = (result.xy - truth)[hidden]
    squared = np.einsum("ri,rij,rj->r", miss, np.linalg.inv(result.covariance[hidden]), miss)
    assert 0.8 < (squared < ELLIPSE_90).mean() < 0.98


def test_a_track_at_rest_is_not_drawn_along(online):
    xy = curves(5, 100)
    xy[:, 0] = xy[0, 0]
    xy[40:, 0] = np.nan
    np.testing.assert_array_equal(online.filter(xy).xy[40:, 0], xy[:1, 0].repeat(60, 0))


def test_denoise_barely_moves_clean_tracks_that_rest_or_jump(online):
    xy = np.round(20 * curves(4, 400))
    xy[100:300, 0] = xy[100, 0]
    xy[300:, 0] += xy[100, 0] - xy[300, 0]
    xy[200:, 1] += 500
    xy[:, 2] = 7
    tracks = Tracks.from_grid(xy[None])
    clean = denoise(online, tracks)[0]
    assert clean.observed.mean() > 0.995
    assert np.nanmax(error(clean.position, tracks.position)) < 2


def test_denoise_makes_a_gap_of_a_held_position(unimtd):
    truth = curves(1, 120)
    xy = truth.copy()
    xy[60:75] = xy[59]
    long_table(xy).to_csv("in.csv", index=False)
    unimtd("complete", "in.csv", "--out=out.csv", "--denoise")
    out = pd.read_csv("out.csv")
    assert list(np.flatnonzero(out.filled)) == list(range(60, 75))
    assert error(out[["x", "y"]], truth[:, 0]).max() < 0.2 * error(xy, truth).max()


def test_denoise_keeps_the_real_boxes_of_a_clean_file(online, data):
    from unimtd_jax import io

    tracks = io.read(data / "mot17" / "02.txt", ReadOptions()).tracks
    clean = denoise(online, tracks)[0]
    assert clean.observed.sum() > 0.99 * tracks.observed.sum()
    assert np.nanmax(error(clean.position, tracks.position)) < 10
