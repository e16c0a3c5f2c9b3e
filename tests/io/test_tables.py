"""Long and wide tables in and out, through `unimtd complete`."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import curves, gappy, long_table
from tests.io.lines import by_lines, walkers, without
from unimtd_jax import InputError, io
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Result

TABLE = long_table(gappy())
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture(scope="module")
def expected():
    return TABLE.groupby("agent")[["x", "y"]].transform(lambda each: each.interpolate()).to_numpy()


def test_rows_columns_and_observed_text_are_kept_exactly(complete, expected):
    table = TABLE.assign(
        agent="00" + TABLE.agent.astype(str), note='=1+1, "é"', big=2**62 + 1, filled="mine"
    )
    table["x"] = table.x.map("{:.5f}".format).replace("nan", "")
    given = pd.read_csv(StringIO(table.to_csv(index=False)), dtype=str)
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
        (CLEAN.replace(",,", ",inf,-inf"), {}),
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


@pytest.mark.parametrize(
    "text, cause",
    [
        (CLEAN + "7,2,1.5,2.5\n", "row 39 and row 402 give two positions"),
        (CLEAN + "1e300,2,1.5,2.5\n", "row 402 lies too far"),
        (CLEAN + f"{-(2**63)},9,1.5,2.5\n", "row 402 lies too far"),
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


def test_the_input_is_never_written_over(cli):
    Path("in.csv").write_text(CLEAN)
    Path("link.csv").symlink_to("in.csv")
    for out in ("in.csv", "./link.csv"):
        assert "is the input" in cli("complete", "in.csv", f"--out={out}", fails=True)
    assert Path("in.csv").read_text() == CLEAN


def test_wide_tables_keep_their_layout(complete):
    xy = gappy()
    xy[:10, 3] = xy[60] = np.nan
    names = [f"p{agent}_{axis}" for agent in range(5) for axis in "xy"]
    out = complete(
        pd.DataFrame(xy.reshape(80, -1), columns=names).rename_axis("frame").reset_index().drop(60)
    )
    np.testing.assert_allclose(out[names], pd.DataFrame(xy.reshape(80, -1)).interpolate())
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


def test_parquet_and_data_frames_keep_their_types_with_the_model(unimtd, general):
    expected = general.complete(gappy()).xy.reshape(-1, 2)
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


def test_samples_and_a_horizon_add_rows(complete):
    out = complete(TABLE[(TABLE.agent != 4) | (TABLE.frame < 70)], "--samples=3", "--horizon=5")
    assert out.groupby("sample").size().tolist() == [390 + 4 * 5] * 3
    spread = out.groupby(["frame", "agent"]).agg(
        x=("x", "nunique"), filled=("filled", "all"), weight=("weight", "sum")
    )
    assert (spread.x[~spread.filled] == 1).all() and (spread.x[spread.filled] == 3).all()
    np.testing.assert_allclose(spread.weight, 1, rtol=1e-5)
    drawn = io.read(Path("out.csv"), ReadOptions()).as_result()
    assert drawn.departures.shape == (410, 3, 2) and drawn.changed.sum() == 13 + 20
    np.testing.assert_allclose(drawn.departures[drawn.changed, :, 0], [[-1, 0, 1]] * 33, atol=1e-6)


def test_the_reading_is_described_in_one_line(complete, cli):
    table = pd.concat([walkers().assign(period=period) for period in (1, 2)], ignore_index=True)
    table.loc[[3, 5], "agent"] = None
    complete(table.rename(columns={"agent": "Track ID"}), "--fps=25")
    assert cli.said.splitlines()[0] == (
        "Read 160 rows as 2 scenes and 4 tracks, at 25 fps: time from frame; agent from Track ID; "
        "scene from period; position from x, y. 2 rows without an id or time took no part."
    )


@pytest.mark.parametrize(
    "agents",
    [("Nan", "NA", "None", "Bob"), ("1.1", "1.10"), ("7", "07", "7.0"), (2**63, 2**63 + 1)],
)
def test_different_ids_are_never_merged_or_skipped(complete, agents):
    table = walkers(agents=[str(each) for each in agents])
    out = complete(without(table), dtype={"agent": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(
        *(
            each[list(table)].sort_values(["frame", "agent"], ignore_index=True)
            for each in (out, table)
        ),
        check_dtype=False,
    )


def test_a_blank_word_among_numbers_is_no_id(complete, cli):
    assert complete(without(walkers(agents=["1", "NA"]))).filled.sum() == 5
    assert "35 rows without an id" in cli.said


def test_a_counter_is_not_a_scene(complete):
    table = walkers()
    for counter in (table.index, table.frame):
        assert complete(without(table.assign(sequence=counter))).filled.sum() == 10
    assert not complete(without(table.assign(sequence=table.frame > 12))).filled.any()


def test_one_pair_of_columns_beside_ids_is_a_long_table(complete):
    table = walkers().rename(columns={"x": "center_x", "y": "center_y"})
    out = complete(without(table.assign(vel_x=2.0, vel_y=table.frame)))
    pd.testing.assert_frame_equal(out[list(table)], table)
    assert out.vel_y.isna().tolist() == out.filled.tolist()


def test_a_column_is_repeated_in_the_tracks_in_which_it_is_constant(complete):
    table = walkers()
    role = np.where((table.agent == "b") & (table.frame > 30), "keeper", "back")
    new = complete(without(table.assign(role=role))).query("filled")
    assert new.role.fillna("").tolist() == ["back", ""] * 5


def test_z_is_filled_and_a_flat_track_stays_flat(complete):
    table = walkers()
    table["z"] = table.frame.where(table.agent == "a") / 4
    pd.testing.assert_frame_equal(complete(without(table))[list(table)], table)
    stand_ins = table.copy()
    stand_ins.loc[table.frame.between(10, 14), ["x", "y", "z"]] = -999
    for flag in ("--missing=-999,-999,-999", "--missing=-999,-999"):
        out = complete(stand_ins[table.agent == "a"], flag)
        np.testing.assert_array_equal(out.z, np.arange(40) / 4)


def test_a_half_observed_point_keeps_its_half(complete):
    table = walkers()
    table.loc[20, ["x", "y"]] = np.nan, 10.25
    out = complete(table)
    assert out.loc[20, ["x", "y", "filled"]].tolist() == [30, 10.25, True]


def test_guesses_and_unsure_points_are_gaps(complete):
    table = walkers()
    wrong = table.frame.between(10, 14)
    given = table.assign(x=table.x + wrong)
    guessed, unsure = given.assign(is_detected=~wrong), given.assign(likelihood=0.9 - 0.5 * wrong)
    for out in (complete(guessed), complete(unsure, "--min_confidence=0.6")):
        assert out.x.tolist() == table.x.tolist() and out.filled.tolist() == wrong.tolist()
    for out in (complete(guessed, "--keep_estimates"), complete(unsure)):
        assert out.x.tolist() == given.x.tolist()


def test_present_says_who_is_there_in_long_and_wide_tables(complete, cli):
    table = walkers(agents=("a", "b", "bench"))
    table["present"] = (table.agent == "a") | ((table.agent == "b") & (table.frame < 20))
    table.loc[~table.present | (table.frame < 3), ["x", "y"]] = np.nan
    out = complete(without(table, 18, 22))
    assert out[out.x.notna()].groupby("agent").size().to_dict() == {"a": 40, "b": 18}
    assert "Never seen" not in cli.said
    complete(table.drop(columns="present"))
    assert "Never seen, and taken to be there: bench." in cli.said

    wide = table.pivot(index="frame", columns="agent")
    wide.columns = [f"{agent}_{name}" for name, agent in wide.columns]
    out = complete(wide.reset_index())
    assert out[["a_x", "b_x", "bench_x"]].count().tolist() == [40, 20, 0]


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_no_writer_blanks_a_given_position(fault):
    table = walkers()
    for given in (table, table.rename(columns={"x": "lon", "y": "lat"})):
        recording = io.from_table(given, ReadOptions())
        broken = np.full((80, 2), fault)
        out = recording.to_frame(Result(recording.tracks, broken, np.ones(80, bool), {}))
        pd.testing.assert_frame_equal(out, given)


def test_a_moved_box_keeps_its_size():
    boxes = walkers().rename(columns={"x": "x_min", "y": "y_min"}).eval("x_max = x_min + 4")
    boxes["y_max"] = boxes.y_min + 6
    recording = io.from_table(boxes, ReadOptions())
    moved = Result(
        recording.tracks, recording.tracks.position + np.array([1, 0]), np.ones(80, bool), {}
    )
    expected = boxes.assign(x_min=boxes.x_min + 1, x_max=boxes.x_max + 1)
    pd.testing.assert_frame_equal(recording.to_frame(moved), expected)


@pytest.mark.parametrize("names", [{}, {"frame": "time", "x": "lon", "y": "lat"}])
def test_the_truth_is_matched_by_scene_agent_and_time(names):
    def read(table, **options):
        return io.from_table(table.rename(columns=names), ReadOptions(**options))

    table = walkers(agents=(1, 2, 3))
    whole = pd.concat([table.assign(period=1), table.assign(period=2, x=table.x + 1)])
    part = whole.query("period == 2 and agent > 1 and 5 <= frame < 39")
    gappy, full = read(without(part), horizon=2), read(whole.astype(float)[::-1])
    truth = gappy.truth_from(full).reshape(2, 36, 2)
    expected = read(whole.query("period == 2 and agent > 1 and frame >= 5")).tracks.position
    np.testing.assert_allclose(truth[:, :35].reshape(-1, 2), expected, atol=1e-6)
    assert np.isnan(truth[:, 35]).all() and gappy.scene_labels == ["2"]
    with pytest.raises(InputError, match="no position for any"):
        gappy.truth_from(read(whole.assign(frame=whole.frame + 100)))


def test_a_narrow_frame_column_widens():
    table = walkers(128).astype({"frame": np.int8})
    recording = io.from_table(table, ReadOptions(horizon=3))
    assert recording.to_frame(by_lines(recording.tracks)).frame.tolist()[-3:] == [129, 130, 130]


@pytest.mark.parametrize("options", [{"horizon": -1}, {"max_gap": 1.5}, {"every": 0}, {"fps": -3}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        io.from_table(walkers(), ReadOptions(**options))
