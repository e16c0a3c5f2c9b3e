"""True times: rates, irregular fixes, long breaks, new rates, and how new times are spelt."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from tests.io.lines import assert_on_the_line, at_times, by_lines, walkers, without
from unimtd_jax import io
from unimtd_jax.io.options import ReadOptions

START = pd.Timestamp("2026-01-31 23:59:59")
SECONDS = np.arange(80) / 25
KEPT = np.r_[:20, 28:80]


def tracks_of(table, **options):
    return io.from_table(table, ReadOptions(**options)).tracks


def dates(seconds, style):
    return (START + pd.to_timedelta(np.round(seconds * 1000), "ms")).strftime(style)


@pytest.mark.parametrize(
    "times",
    [
        SECONDS.round(2),
        (1_700_000_000 + SECONDS).round(2),
        1_700_000_000_000 + 40 * np.arange(80),
        1_700_000_000_000_000 + 40_000 * np.arange(80),
        1_700_000_000_000_000_001 + 40_000_000 * np.arange(80),
        dates(SECONDS, "%Y-%m-%dT%H:%M:%S.%fZ"),
        dates(SECONDS, "%Y-%m-%d %H:%M:%S.%f+01:00"),
        dates(SECONDS, "%d/%m/%Y %H:%M:%S.%f"),
        dates(SECONDS, "%H:%M:%S.%f").str[:-3],
        dates(SECONDS, "%M:%S.%f").str[:-4],
    ],
    ids=lambda times: str(times[1]),
)
def test_missing_times_are_spelt_like_the_others(complete, cli, times):
    out = complete(at_times(SECONDS).assign(time=times).iloc[KEPT])
    assert out.time.tolist() == list(times) and "at 25 fps" in cli.said
    assert_on_the_line(out, SECONDS)


def test_a_time_with_an_exponent_is_no_date(complete):
    table = at_times(SECONDS).assign(time=[f"{each:.3E}" for each in SECONDS + 0.04])
    assert_on_the_line(complete(table.iloc[KEPT]), SECONDS)


def test_spreadsheet_days_read_back(complete, cli):
    table = at_times(SECONDS).assign(time=45_000 + SECONDS / 86_400)
    out = complete(table.iloc[KEPT])
    np.testing.assert_allclose((out.time - 45_000) * 86_400, SECONDS, atol=1e-5)
    assert not complete(out[list(table)]).filled.any() and "at 25 fps" in cli.said


def test_each_track_keeps_its_own_rate(complete):
    fast, slow = np.arange(100) / 25, 0.013 + np.arange(40) / 10
    table = pd.concat([at_times(fast, "fast"), at_times(slow, "slow")], ignore_index=True)
    out = complete(table.drop([50, 120]).round(6), "--horizon=3")
    for agent, times, step in (("fast", fast, 0.04), ("slow", slow, 0.1)):
        own = out[out.agent == agent]
        np.testing.assert_allclose(own.time, [*times, *(times[-1] + step * np.arange(1, 4))])
        assert_on_the_line(own[:-3], times)


def test_a_short_track_takes_the_files_rate():
    table = pd.concat([at_times(np.arange(50) / 10), at_times([1.0, 1.3, 1.9], "short")])
    assert tracks_of(table).length.tolist() == [50, 10]
    assert tracks_of(at_times([1.0, 1.1, 1.4])).length.tolist() == [5]


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_a_regular_track_with_most_rows_missing_is_still_regular(share):
    kept = np.r_[True, np.random.default_rng(0).random(498) > share, True]
    tracks = tracks_of(at_times((np.arange(500) / 10)[kept]))
    np.testing.assert_allclose(tracks.time, np.arange(500) / 10)


@pytest.mark.parametrize("digits", [0, 4])
def test_an_irregular_track_gains_no_rows_and_fills_its_blanks(complete, digits):
    times = np.cumsum(np.random.default_rng(0).uniform(60, 600, 60)).round(digits)
    table = at_times(times)
    table.loc[[7, 30, 31], ["x", "y"]] = np.nan
    assert_on_the_line(complete(table), times)
    assert complete(table, "--horizon=1").time.iloc[-1] == pytest.approx(
        times[-1] + np.median(np.diff(times)), abs=0.5
    )
    assert not complete(table, "--max_gap=0").filled.any()


def test_jitter_is_kept_and_new_rows_share_their_frames_time(complete):
    times = (SECONDS + np.random.default_rng(0).uniform(-0.004, 0.004, 80)).round(5)
    table = pd.concat([at_times(times).iloc[KEPT], at_times(times, "b")])
    out = complete(table)
    assert out.time.tolist() == 2 * times.tolist()
    np.testing.assert_allclose(tracks_of(table).time[80:], times - times[0], atol=1e-12)


@pytest.mark.parametrize("fps, digits", [(15, 4), (30, 2), (30_000 / 1001, 3)])
def test_mere_rounding_is_undone_whatever_follows(fps, digits):
    table = at_times((np.arange(900) / fps).round(digits))
    whole, cut = tracks_of(table), tracks_of(table[:500])
    np.testing.assert_allclose(whole.time, np.arange(900) / fps, atol=1e-9)
    np.testing.assert_array_equal(cut.time, whole.time[:500])


def test_unsteady_times_beside_frames_are_the_true_ones(complete):
    times = np.cumsum(np.where(np.arange(40) < 20, 0.1, 0.3)).round(1)
    out = complete(without(at_times(times).assign(frame=np.arange(40)), 18, 18).drop(30))
    assert out.time.tolist() == times.tolist()
    assert_on_the_line(out, times)
    slow = at_times(times).assign(frame=np.arange(40))
    slow.loc[18:21, ["x", "y"]] = np.nan
    assert_on_the_line(complete(slow), times)


def test_a_countdown_goes_on_down(complete):
    table = at_times(SECONDS).assign(time=(600 - SECONDS).round(2))
    out = complete(table.iloc[KEPT], "--countdown", "--horizon=1")
    assert out.time.tolist() == [*table.time, 596.8]


def test_every_adds_rows_at_the_clocks_own_multiples(complete):
    seconds = np.array([211, 434, 601, 1127, 2500, 2999])  # 601 is ten past midnight.
    table = at_times(seconds).assign(time=dates(seconds, "%Y-%m-%d %H:%M:%S"))
    assert len(complete(table)) == 6
    out = complete(table, "--every=600")
    assert out.time[out.filled].str[11:].tolist() == ["00:20:00", "00:30:00", "00:40:00"]
    assert_on_the_line(out, np.sort([*seconds, 1201, 1801, 2401]))


def test_every_replaces_missing_steps_and_may_be_finer_than_the_file(complete):
    out = complete(without(walkers(agents="a")), "--fps=10", "--every=0.25")
    assert out.frame[out.filled].tolist() == [2.5, 7.5, 10, 12.5, 17.5, 22.5, 27.5, 32.5, 37.5]
    assert_on_the_line(out, out.frame)


def test_no_rows_are_added_across_a_long_break(complete, cli):
    twice = at_times(np.r_[:300, 1400:1700], clock="frame")
    assert len(complete(twice)) == 600 and "1 long break" in cli.said
    assert len(complete(twice, "--max_gap=1100")) == 1700
    assert len(complete(twice, "--max_gap=1099")) == 600
    assert len(complete(at_times(np.r_[:300, 1300:1600], clock="frame"))) == 1600

    # While others are seen, it takes ten times all that is seen of the track.
    other = at_times(np.arange(1700), "b", "frame")
    assert complete(pd.concat([twice, other])).filled.sum() == 1100
    reused = at_times(np.r_[:50, 1400:1450], clock="frame")
    assert not complete(pd.concat([reused, other])).filled.any()

    blank = at_times(np.r_[:50, 2500, 5000:5050], clock="frame")
    blank.loc[50, ["x", "y"]] = np.nan
    assert complete(blank).query("filled").frame.tolist() == [2500]


def test_cost_follows_the_rows_and_not_the_time_span():
    days = np.arange(90)[:, None] * 86_400
    # The second logger stops a little later each day.
    table = pd.concat(
        [at_times((days + np.arange(end)).ravel(), end).assign(x=1.0) for end in (100, 110)]
    )
    tracemalloc.start()
    recording = io.from_table(table, ReadOptions())
    out = recording.to_frame(by_lines(recording.tracks))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(out) == len(table) and recording.breaks == 2 * 89
    assert peak < 1000 * len(table)


@pytest.mark.parametrize(
    "longitude, latitude", [(10, 60), (179.999, -30), (359.999, 0), (40, 89.9)]
)
def test_degrees_become_metres_and_come_back(complete, longitude, latitude):
    from pyproj import Geod

    metres = 10.0 * np.arange(40)
    start = (np.full(40, each) for each in (longitude, latitude, 70.0))
    lon, lat, _ = Geod(ellps="WGS84").fwd(*start, metres)
    lon = lon % 360 if longitude > 180 else lon
    table = pd.DataFrame({"frame": np.arange(40), "Longitude": lon, "Latitude": lat})
    np.testing.assert_allclose(np.hypot(*tracks_of(table).position.T), metres, atol=1e-6)
    np.testing.assert_allclose(complete(without(table))[list(table)], table, rtol=0, atol=1e-9)


def test_an_agent_across_the_world_is_in_true_metres_too():
    table = walkers().eval("lon = x / 1e4 + 179 * (agent == 'b')").assign(lat=0.0)
    steps = np.diff(tracks_of(table.drop(columns=["x", "y"])).position.reshape(2, 40, 2), axis=1)
    np.testing.assert_allclose(np.hypot(*steps.T), 22.264, atol=1e-3)


def test_ais_not_available_is_a_gap(complete):
    table = walkers(agents="a").eval("lon = x / 1e4").assign(lat=0.0).drop(columns=["x", "y"])
    given = table.copy()
    given.loc[7, ["lon", "lat"]] = 181, 91
    np.testing.assert_allclose(complete(given)[["lon", "lat"]], table[["lon", "lat"]], atol=1e-9)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_real_recordings_are_read_at_their_true_times(data, split):
    paths = sorted((data / "recordings" / split).glob("*.parquet"))
    assert paths
    for path in paths:
        table = pd.read_parquet(path)
        tracks = io.read(path, ReadOptions()).tracks
        since = table.time - table.groupby("scene").time.transform("min")
        np.testing.assert_allclose(np.sort(tracks.time[tracks.observed]), np.sort(since), atol=2e-4)
        keys = [name for name in ("scene", "agent", "keypoint") if name in table]
        assert len(tracks.length) == table.groupby(keys).ngroups
