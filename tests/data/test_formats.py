"""Files in and out, through `unimtd complete`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import curves, gappy, long_table

TABLE = long_table(gappy())
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture
def complete(unimtd):
    def run(content, *flags, name="in.csv", fails=False, **reading):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        Path(name).write_bytes(text.encode())
        message = unimtd("complete", name, f"--out=out{Path(name).suffix}", *flags, fails=fails)
        if fails:
            assert not list(Path().glob("*out*"))
            return message
        return pd.read_csv(f"out{Path(name).suffix}", **reading)

    return run


@pytest.fixture(scope="module")
def expected(general):
    return general.complete(gappy()).xy.reshape(-1, 2)


def test_rows_columns_and_observed_text_are_kept_exactly(complete, expected):
    table = TABLE.assign(
        agent="00" + TABLE.agent.astype(str), note='=1+1, "é"', big=2**62 + 1, filled="mine"
    )
    table["x"] = table.x.map("{:.5f}".format).replace("nan", "")
    given = pd.read_csv(io.StringIO(table.to_csv(index=False)), dtype=str)
    out = complete(table, dtype=str)
    assert list(out) == [*given, "unimtd_filled", "radius"]
    pd.testing.assert_frame_equal(out[list(given)].where(given.notna()), given)
    assert (out.unimtd_filled == "True").tolist() == TABLE.x.isna().tolist()
    np.testing.assert_allclose(out[["x", "y"]].astype(float), expected)


@pytest.mark.parametrize(
    "text, reading",
    [
        (TABLE.to_csv(index=False, sep=";", decimal=","), {"sep": ";", "decimal": ","}),
        (TABLE.to_csv(index=False, sep="\t"), {"sep": "\t"}),
        (CLEAN.upper(), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n3,0", "\n\n,,,\n  \n3,0") + "\n\n", {}),
        ("Match report\nexported 2026-03-01, by hand\n\n" + CLEAN, {}),
        ("Match report,,,\n,,,\n" + CLEAN, {}),
        (CLEAN.replace(",", ", "), {}),
        (TABLE.to_csv(index=False, na_rep="N/A", quoting=1), {}),
        (TABLE.astype(float).to_csv(index=False), {}),
        (TABLE.assign(agent=TABLE.agent.map(dict(enumerate("ecadb")))).to_csv(index=False), {}),
        (TABLE.assign(frame=10 * TABLE.frame + 780).to_csv(index=False), {}),
        (TABLE.dropna().to_csv(index=False), {}),
        (CLEAN.replace(",,", ",inf,3"), {}),
        (CLEAN.replace(",,", ",1000.0,"), {}),
    ],
    ids=[
        "semicolons",
        "tabs",
        "upper",
        "bom",
        "empty",
        "title",
        "padded_title",
        "spaces",
        "quoted",
        "floats",
        "names",
        "step",
        "no_rows",
        "inf",
        "only_x",
    ],
)
def test_a_file_as_users_save_it_gives_the_clean_result(complete, expected, text, reading):
    np.testing.assert_allclose(complete(text, **reading).iloc[:, 2:4], expected, atol=1e-4)


def test_letter_case_splits_no_track_unless_both_ids_are_there_at_once(complete, expected):
    named = TABLE.assign(agent=TABLE.agent.map(dict(enumerate("abcde"))), team="home")
    clean = complete(named)[["x", "y"]]
    for column in ("agent", "team"):
        mixed = named.copy()
        mixed[column] = named[column].where(named.frame % 3 > 0, named[column].str.upper())
        np.testing.assert_allclose(complete(mixed)[["x", "y"]], clean, atol=1e-4)
    twins = TABLE.assign(agent=TABLE.agent.map(dict(enumerate("aAbBc"))))
    np.testing.assert_allclose(complete(twins)[["x", "y"]], expected, atol=1e-4)


def test_unsorted_and_repeated_rows_give_the_clean_result(complete, expected):
    shuffled = pd.concat([TABLE, TABLE[::7]]).sample(frac=1, random_state=0)
    np.testing.assert_allclose(complete(shuffled)[["x", "y"]], expected[shuffled.index], atol=1e-4)


@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: seconds + np.random.default_rng(0).uniform(-0.008, 0.008, len(seconds)),
        lambda seconds: (
            pd.Timestamp("2026-01-31 23:59:59") + pd.to_timedelta(seconds, "s")
        ).dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        lambda seconds: (
            pd.Timestamp("2026-01-31 23:59:59") + pd.to_timedelta(seconds, "s")
        ).dt.strftime("%d/%m/%Y %H:%M:%S.%f"),
        lambda seconds: (
            (pd.Timestamp("2026-01-31 10:59:59") + pd.to_timedelta(seconds, "s"))
            .dt.strftime("%M:%S.%f")
            .str[:-4]
        ),
    ],
    ids=["jitter", "iso", "day_first", "stopwatch"],
)
def test_times_stand_for_frames(complete, general, spell):
    table = TABLE.assign(frame=spell(TABLE.frame / 25)).rename(columns={"frame": "time"})
    out = complete(table.dropna())
    np.testing.assert_allclose(
        out[["x", "y"]], general.complete(gappy(), fps=25).xy.reshape(-1, 2), atol=1e-4
    )
    if table.time.dtype == float:
        np.testing.assert_allclose(out.time, table.time, atol=0.02)
    else:
        assert out.time.tolist() == table.time.tolist()


def test_new_rows_repeat_what_is_constant_and_nobody_is_invented(complete):
    table = TABLE.assign(name="p" + TABLE.agent.astype(str), speed=TABLE.frame % 7).dropna()
    out = complete(table[(table.agent != 3) | table.frame.between(30, 50)])
    new = out[out.filled]
    assert len(new) == 13 and new.speed.isna().all()
    assert new.name.tolist() == ["p1"] * 8 + ["p2"] * 5
    assert out[out.agent == 3].frame.tolist() == list(range(30, 51))
    assert out.frame.is_monotonic_increasing


def test_rows_without_an_id_are_kept_and_not_joined(complete, expected):
    strays = pd.DataFrame({"frame": [3, 3, 60], "x": [1.0, 2, np.nan], "y": 5.0})
    out = complete(pd.concat([TABLE, strays]))
    np.testing.assert_allclose(out[["x", "y"]][:400], expected)
    pd.testing.assert_frame_equal(out[list(strays)][400:].reset_index(drop=True), strays)
    assert not out.filled[400:].any()


def test_teams_may_share_shirt_numbers(complete):
    out = complete(
        TABLE.assign(agent=TABLE.agent % 3, team=np.where(TABLE.agent < 3, "red", "blue"))
    )
    assert np.abs(out[["x", "y"]].to_numpy() - curves().reshape(-1, 2)).max() < 0.3


@pytest.mark.parametrize("limit, filled", [(0, 0), (2, 2), (5, 7), (7, 7), (8, 15)])
def test_a_gap_longer_than_the_limit_is_left_whole(complete, limit, filled):
    xy = gappy()
    xy[:2, 0] = np.nan
    out = complete(long_table(xy), f"--max_gap={limit}")
    assert (out.filled.sum(), out.x.isna().sum(), out.radius.isna().sum()) == (
        filled,
        15 - filled,
        15 - filled,
    )


def test_a_stand_in_position_is_never_taken_as_real(complete, expected):
    assert "--missing=0,0" in complete(TABLE.fillna(0), fails=True)
    assert "--missing=-999,55" in complete(TABLE.fillna({"x": -999, "y": 55}), fails=True)
    np.testing.assert_allclose(complete(TABLE.fillna(0), "--missing=0,0")[["x", "y"]], expected)
    assert not complete(TABLE.fillna(0), "--keep_jumps").filled.any()


def test_a_ball_may_be_kicked_from_the_origin(complete):
    xy = gappy()
    xy[:, 0] = 4.0 * np.maximum(np.arange(80) - 10, 0)[:, None]
    assert complete(long_table(xy)).filled.sum() == 13


@pytest.mark.parametrize(
    "text, cause",
    [
        (CLEAN + "7,2,1.5,2.5\n", "row 39 and row 402 give two positions"),
        (CLEAN + f"{10**12},2,1.5,2.5\n", "row 402 lies too far"),
        (CLEAN + f"{10**12},9,1.5,2.5\n", "row 402 lies too far"),
        (CLEAN + "80,2,abc,2.5\n", "row 402 has 'abc' in column x"),
        (CLEAN + ",2,1.5,2.5\n", "row 402 has a position, but no frame"),
        (CLEAN + "80,2\n", "row 402 has 2 fields"),
        (CLEAN + "80,2,1e300,2\n", "limit"),
        (CLEAN.replace("x,y", "east,north"), "--x_column"),
        (CLEAN.replace("agent", "who"), "--agent_column"),
        (CLEAN.replace("frame", "when"), "--frame_column"),
        (CLEAN.partition("\n")[2], "no header"),
        ('frame,agent,x,y\n1,a,"1,234","2,345"\n', "--decimal"),
        ("frame,agent,x,y\n", "no rows"),
        ("frame,agent,x,y\n1,a,,\n", "No position is observed"),
        ("", "no table"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_input_gets_one_line_that_names_the_cause(complete, text, cause):
    assert cause in complete(text, fails=True)


def test_flags_name_other_columns(complete, expected):
    flags = ("--frame_column=when", "--agent_column=Who", "--x_column=east", "--y_column=north")
    out = complete(CLEAN.replace("frame,agent,x,y", "when,who,east,north"), *flags)
    np.testing.assert_allclose(out[["east", "north"]], expected)


def test_the_input_is_never_written_over(unimtd):
    Path("in.csv").write_text(CLEAN)
    Path("link.csv").symlink_to("in.csv")
    for out in ("in.csv", "./link.csv"):
        assert "is the input" in unimtd("complete", "in.csv", f"--out={out}", fails=True)
    assert Path("in.csv").read_text() == CLEAN


@pytest.mark.parametrize("meridian", [10.0, 179.9997])
def test_degrees_give_the_result_in_metres(complete, expected, meridian):
    def to_degrees(xy):
        east = (meridian + xy[:, 0] / 111_320 / np.cos(np.radians(60)) + 180) % 360 - 180
        return np.c_[east, 60 + xy[:, 1] / 111_320]

    table = TABLE[["frame", "agent"]].copy()
    table[["Longitude", "Latitude"]] = to_degrees(gappy().reshape(-1, 2))
    np.testing.assert_allclose(
        complete(table)[["Longitude", "Latitude"]], to_degrees(expected), rtol=0, atol=1e-8
    )


def test_wide_tables_keep_their_layout(complete, general):
    xy = gappy()
    xy[:10, 3] = xy[60] = np.nan
    names = [f"p{agent}_{axis}" for agent in range(5) for axis in "xy"]
    out = complete(
        pd.DataFrame(xy.reshape(80, -1), columns=names).rename_axis("frame").reset_index().drop(60)
    )
    present = np.ones((80, 5), bool)
    present[:10, 3] = False
    np.testing.assert_allclose(
        out[names], general.complete(xy, present).xy.reshape(80, -1), atol=1e-4
    )
    assert out.frame.tolist() == list(range(80))
    assert (out.p1_filled.sum(), out.p3_filled.sum()) == (9, 1)


def test_mot_text_stays_mot_text(complete, expected):
    rows = TABLE.assign(frame=TABLE.frame + 1, width=2 + TABLE.frame / 8, height=4)
    boxes = rows.assign(x=rows.x - rows.width / 2, y=rows.y - 2, score=0.9, a=-1, b=-1, c=-1)
    text = boxes.dropna().to_csv(header=False, index=False) + "5,-1,1,1,2,2,0.1,-1,-1,-1\n"
    out = complete(text, "--format=mot", name="in.txt", header=None)
    assert set(text.splitlines()) <= set(Path("out.txt").read_text().splitlines())
    assert out.shape == (401, 10) and out[0].dtype == out[1].dtype == int
    np.testing.assert_allclose(out.iloc[:400, 4:], boxes.iloc[:, 4:])
    np.testing.assert_allclose(out[2][:400] + out[4][:400] / 2, expected[:, 0], atol=1e-4)


def test_eth_text_stays_eth_text(complete):
    text = TABLE.assign(frame=10 * TABLE.frame).dropna().to_csv(sep="\t", header=False, index=False)
    out = complete(text, name="in.txt", sep="\t", header=None)
    assert out[0].tolist() == (10 * TABLE.frame).tolist() and out.shape == (400, 4)


def test_parquet_and_data_frames_keep_their_types(unimtd, general, expected):
    table = TABLE.assign(
        agent=pd.Categorical(TABLE.agent.astype(str)), count=2**60 + TABLE.frame
    ).dropna()
    before = table.copy()
    table.to_parquet("in.parquet")
    unimtd("complete", "in.parquet", "--out=out.parquet")
    for out in (pd.read_parquet("out.parquet"), general.complete_table(table)):
        np.testing.assert_allclose(out[["x", "y"]], expected)
        assert out.agent.dtype == "category" and out.frame.dtype == int
        assert out["count"].dropna().tolist() == table["count"].tolist()
    pd.testing.assert_frame_equal(table, before)


def test_samples_and_a_horizon_add_rows(complete, unimtd):
    out = complete(TABLE[(TABLE.agent != 4) | (TABLE.frame < 70)], "--samples=3", "--horizon=5")
    assert out.groupby("sample").size().tolist() == [390 + 4 * 5] * 3
    spread = out.groupby(["frame", "agent"]).agg(
        x=("x", "nunique"), filled=("filled", "all"), weight=("weight", "sum")
    )
    assert (spread.x[~spread.filled] == 1).all() and (spread.x[spread.filled] == 3).all()
    np.testing.assert_allclose(spread.weight, 1, rtol=1e-5)
    unimtd("plot", "out.csv", "--out=picture.png")
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


def test_soccertracks_missing_ball_is_filled(unimtd, data):
    unimtd("complete", data / "formats/soccertrack_pitch.csv", "--out=out.csv")
    given, out = (
        pd.read_csv(path, header=[0, 1, 2], index_col=0)
        for path in (data / "formats/soccertrack_pitch.csv", "out.csv")
    )
    assert (given == 0).sum().sum() > 600
    pd.testing.assert_frame_equal(out.where(given != 0), given.where(given != 0))
    assert out.notna().all().all() and not (out == 0).any().any()


def test_kloppy_keeps_the_providers_coordinates(unimtd, data):
    pytest.importorskip("kloppy")
    files = [data / f"formats/metrica_{side}.csv" for side in ("home", "away")]
    unimtd("complete", *files, "--format=kloppy:metrica", "--out=out.csv", "--horizon=2")
    out = pd.read_csv("out.csv").set_index(["frame", "agent"])
    np.testing.assert_allclose(
        out.loc[(1, "home_11"), ["x", "y"]].astype(float), [0.00082, 0.48238], atol=1e-9
    )
    assert out.filled.sum() >= 2 * 2 * 22
