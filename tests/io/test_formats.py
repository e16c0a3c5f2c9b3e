"""Other tools' tables are read with no flags, and written back in their own layout."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.io.lines import by_lines, walkers, without
from unimtd_jax import io
from unimtd_jax.io.options import ReadOptions

WHOLE = walkers(agents=(1, 2))


def assert_completed(complete, table, *flags):
    """`table` has the rows of `WHOLE`, and comes back whole from those outside a gap."""
    out = complete(table[~WHOLE.frame.between(10, 14)], *flags)
    pd.testing.assert_frame_equal(out[list(table)], table, check_dtype=False, rtol=1e-7)
    return out


def test_supervision(complete):
    boxes = {"x_min": WHOLE.x, "y_min": WHOLE.y, "x_max": WHOLE.x * 2, "y_max": WHOLE.y + 9}
    rest = {
        "confidence": 0.8,
        "tracker_id": WHOLE.agent,
        "class_name": "car",
        "frame_index": WHOLE.frame,
    }
    assert_completed(complete, pd.DataFrame(boxes | rest))


def test_sleap(complete):
    columns = {
        "track": "track_" + WHOLE.agent.astype(str),
        "frame_idx": WHOLE.frame,
        "instance.score": 0.9,
    }
    for node, shift in (("head", 0), ("tail base", 3)):
        columns |= {f"{node}.x": WHOLE.x + shift, f"{node}.y": WHOLE.y, f"{node}.score": 0.8}
    table = pd.DataFrame(columns)
    assert assert_completed(complete, table).head_filled.sum() == 10
    assert (
        complete(without(table[::2].assign(track=None, frame=WHOLE.frame))).head_filled.sum() == 5
    )
    table.loc[40, ["head.x", "head.score"]] = 0, 0.1
    assert complete(table, "--min_confidence=0.5")["head.x"][40] == WHOLE.x[40]


@pytest.mark.parametrize(
    "names",
    [
        ("timestamp", "individual-local-identifier", "location-long", "location-lat"),
        ("BaseDateTime", "MMSI", "LON", "LAT"),
        ("ais_pos_timestamp", "ID", "longitude", "latitude"),
    ],
    ids=["movebank", "us_ais", "ais"],
)
def test_movebank_and_ais(complete, names):
    times = (pd.Timestamp("2021-03-20") + pd.to_timedelta(WHOLE.frame, "min")).astype(str)
    values = (times, WHOLE.agent, 5 + WHOLE.x / 1e5, 52 + WHOLE.y / 1e5)
    assert_completed(complete, pd.DataFrame(dict(zip(names, values, strict=True))))


def test_a_date_beside_a_time_of_day_counts(complete):
    moments = pd.Timestamp("2021-03-20") + pd.to_timedelta(4 * WHOLE.frame, "h")
    table = WHOLE.drop(columns="frame").assign(date=moments.dt.strftime("%Y-%m-%d"))
    assert_completed(complete, table.assign(time=moments.dt.strftime("%H:%M:%S")))


def test_trackmate(complete):
    header = [
        "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,RADIUS",
        "Spot ID,Track ID,X,Y,Z,T,Frame,Radius",
        "Spot ID,Track ID,X,Y,Z,T,Frame,R",
        ",,(micron),(micron),(micron),(sec),,(micron)",
    ]
    rows = [
        f"{row.Index},{row.agent},{row.x},{row.y},0.0,{30.0 * row.frame},{row.frame},2.5"
        for row in without(WHOLE).itertuples()
    ]
    out = complete("\n".join(header + rows), skiprows=[1, 2, 3])
    lines = Path("out.csv").read_text().splitlines()
    assert all(line.startswith(start) for line, start in zip(lines, header, strict=False))
    expected = np.c_[WHOLE[["x", "y"]], 0 * WHOLE.x, 30 * WHOLE.frame]
    np.testing.assert_array_equal(out.filter(like="POSITION"), expected)


@pytest.mark.parametrize("individuals", [[], [["mouse 1", "mouse 2"]]], ids=["single", "multi"])
def test_deeplabcut(complete, cli, individuals):
    levels = [["net"], *individuals, ["snout", "tail"], ["x", "y", "likelihood"]]
    names = ["scorer", *["individuals"] * len(individuals), "bodyparts", "coords"]
    header = pd.MultiIndex.from_product(levels, names=names)
    table = pd.DataFrame(np.arange(30.0)[:, None] + np.arange(len(header)), columns=header)
    table.iloc[:, 2::3] = 0.9
    table.iloc[7, 2] = 0.1
    given = table.copy()
    given.iloc[7, :2] = 3.0
    given.iloc[12, 3:5] = np.nan
    out = complete(
        given.to_csv(), "--min_confidence=0.6", header=list(range(len(names))), index_col=0
    )
    pd.testing.assert_frame_equal(out, table)
    assert f"{len(header) // 3} tracks" in cli.said

    recording = io.from_table(given, ReadOptions(min_confidence=0.6))
    out = recording.to_frame(by_lines(recording.tracks, samples=1))
    pd.testing.assert_frame_equal(out[header], table)
    assert out[(*header[0][:-1], "filled")].tolist() == [frame == 7 for frame in range(30)]


def test_eth_as_first_published_has_y_in_its_fifth_column(complete):
    table = WHOLE.assign(z=0, vx=2, vz=0, vy=-1)[
        ["frame", "agent", "x", "z", "y", "vx", "vz", "vy"]
    ]
    np.savetxt("given.txt", without(table), "%16.7e")
    out = complete(
        Path("given.txt").read_text(), "--format=eth", name="in.txt", sep=" ", header=None
    )
    np.testing.assert_allclose(out, table)


def test_kitti_gets_a_new_3d_location(complete):
    def line(row):
        box = f"{row.x} {row.y} {row.x + 9} {row.y + 7}"
        return (
            f"{row.frame} {row.agent} Van 0 0 -1.7 {box} 2 1.8 4.4 {row.x / 4} 1.8 {row.y / 2} -2.1"
        )

    text = "\n".join(map(line, without(WHOLE).itertuples()))
    out = complete(text, "--horizon=1", name="in.txt", sep=" ", header=None)
    ahead = walkers(41)
    np.testing.assert_allclose(out[[13, 15]], np.c_[ahead.x / 4, ahead.y / 2])
    assert out.shape == (82, 17) and (out[2] == "Van").all()


@pytest.mark.parametrize(
    "names",
    [
        ("gameId", "playId", "frameId", "nflId", "displayName"),
        ("game_id", "play_id", "frame_id", "nfl_id", "player_name"),
    ],
)
def test_big_data_bowl_goes_by_id_and_knows_the_ball(complete, names):
    table = walkers(agents=(101, 102, np.nan))
    name = np.where(table.agent.isna(), "football", "Same Name")
    table = pd.DataFrame(
        dict(zip(names, (7, 44, table.frame, table.agent, name), strict=True))
    ).join(table[["x", "y"]])
    out = complete(table[~table[names[2]].between(10, 14)], "--format=big_data_bowl")
    pd.testing.assert_frame_equal(out[list(table)], table, check_dtype=False)


def test_soccertracks_missing_ball_is_filled(cli, data):
    cli("complete", data / "formats/soccertrack_pitch.csv", "--out=out.csv")
    given, out = (
        pd.read_csv(path, header=[0, 1, 2], index_col=0)
        for path in (data / "formats/soccertrack_pitch.csv", "out.csv")
    )
    assert (given == 0).sum().sum() > 600
    pd.testing.assert_frame_equal(out.where(given != 0), given.where(given != 0))
    assert out.notna().all().all() and not (out == 0).any().any()


def test_real_exports(cli, data):
    def complete(name, *flags, **more):
        return cli("complete", data / "formats" / name, "--out=out.csv", *flags, **more)

    assert "2 tracks" in complete("movebank.csv.gz")
    assert "--repeats=first" in complete("ais_boats.csv", fails=True)
    assert "time from ais_pos_timestamp; agent from ID" in complete(
        "ais_boats.csv", "--repeats=first"
    )
    complete("deeplabcut_maze.csv", "--min_confidence=0.6")
    given, out = (
        pd.read_csv(path, header=[0, 1, 2], index_col=0)
        for path in (data / "formats/deeplabcut_maze.csv", "out.csv")
    )
    unsure = given.iloc[:, 2::3].to_numpy() < 0.6
    np.testing.assert_array_equal((out != given).iloc[:, ::3], unsure & ~unsure.all(0))
