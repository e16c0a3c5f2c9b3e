"""Refusals: what they call the file, and that each piece of advice works when it is followed."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unimtd_jax.io
from tests.io.lines import walkers, without
from unimtd_jax.io.arrays import ArrayRecording
from unimtd_jax.io.options import ReadOptions

WHOLE = walkers()
GAPPY = without(WHOLE)
IN_GAP = WHOLE.frame.between(10, 14)
DEGREES = WHOLE.assign(x=WHOLE.x / 1e4, y=WHOLE.y / 1e4).rename(columns={"x": "lon", "y": "lat"})


def standing_in(*place, rows=IN_GAP, table=WHOLE):
    table = table.copy()
    table.loc[rows, table.columns[2 : 2 + len(place)]] = place
    return table


def headerless(table):
    return table.assign(agent=table.agent.map({"a": 1, "b": 2})).to_csv(index=False, header=False)


BOXES = WHOLE.rename(columns={"x": "left", "y": "top"}).assign(width=30.0, height=60.0)
FAR = WHOLE.assign(x=WHOLE.x + 500)
# The input, the flags that it is given, the advice with any value that it leaves to the user, and
# how many positions following it fills.
CASES = {
    "x and y": (GAPPY.rename(columns={"x": "e", "y": "n"}), "", "--x_column=e --y_column=n", 10),
    "frames": (GAPPY.rename(columns={"frame": "when"}), "", "--frame_column=when", 10),
    "times": (GAPPY.rename(columns={"frame": "when"}), "", "--time_column=when", 10),
    "twins": (GAPPY.assign(X=0), "", "--x_column=x", 10),
    "ids": (GAPPY.rename(columns={"agent": "bird"}), "", "--agent_column=bird", 10),
    "ids with repeats": (
        GAPPY.rename(columns={"agent": "bird"}),
        "--repeats=first",
        "--agent_column=bird",
        10,
    ),
    "ids in turn": (
        GAPPY.assign(frame=GAPPY.frame + 50 * (GAPPY.agent == "b")).rename(
            columns={"agent": "bird"}
        ),
        "",
        "--agent_column=bird",
        10,
    ),
    "few ids": (WHOLE[:4].rename(columns={"agent": "bird"}), "", "--agent_column=bird", 0),
    "row ids": (
        GAPPY.rename(columns={"agent": "bird"}).assign(id=GAPPY.index),
        "",
        "--agent_column=bird",
        10,
    ),
    "no ids": (GAPPY[::2].assign(agent=GAPPY.index[::2]), "", "--agent_column=", 5),
    "scenes": (
        pd.concat([GAPPY.assign(run=1), GAPPY.assign(run=2, x=3)]),
        "",
        "--scene_column=run",
        20,
    ),
    "keypoints": (
        pd.concat([GAPPY.assign(part=1), GAPPY.assign(part=2, x=3)]),
        "",
        "--keypoint_column=part",
        20,
    ),
    "repeats": (pd.concat([GAPPY, GAPPY[:1].assign(x=3)]), "", "--repeats=first", 10),
    "one agent twice": (
        pd.concat([GAPPY[::2], GAPPY[:1].assign(x=3)]).drop(columns="agent"),
        "",
        "--repeats=first",
        5,
    ),
    "z": (GAPPY.assign(z="left"), "", "--z_column=", 10),
    "confidence": (
        WHOLE.assign(sure=1 - IN_GAP),
        "--min_confidence=0.5",
        "--confidence_column=sure",
        10,
    ),
    "decimal": ('frame,x,y\n1,"1,234","2,345"\n2,,\n3,"1,236","2,347"', "", "--decimal=,", 1),
    "encoding": (
        GAPPY.assign(n="é").to_csv(index=False).encode("cp1252"),
        "",
        "--encoding=cp1252",
        10,
    ),
    "utf-16": (GAPPY.to_csv(index=False).encode("utf-16"), "", "--encoding=utf-16", 10),
    "no header": (headerless(GAPPY), "", "--format=eth", 10),
    "stand-in": (standing_in(0, 0, table=FAR), "", "--missing=0,0", 10),
    "real place": (standing_in(0, 0, table=FAR), "", "--keep_jumps", 0),
    "once": (
        standing_in(-352.5, -34, rows=IN_GAP & (WHOLE.agent == "a")),
        "",
        "--missing=-352.5,-34",
        5,
    ),
    "one row": (standing_in(-1, -1, rows=20, table=FAR), "", "--missing=-1,-1", 1),
    "at the end": (standing_in(-9999, -9999, rows=79), "", "--missing=-9999,-9999", 1),
    "at the start": (standing_in(700, 55, rows=[0, 2, 4]), "", "--missing=700,55", 3),
    "half the rows": (
        standing_in(0, 0, rows=WHOLE.frame % 2 == 1, table=FAR),
        "",
        "--missing=0,0",
        40,
    ),
    "box": (standing_in(-999, -999, -1, -1, table=BOXES), "", "--missing=-999,-999", 10),
    "with z": (standing_in(0, 0, 0, table=FAR.assign(z=FAR.y)), "", "--missing=0,0,0", 10),
    "null island": (
        standing_in(0, 0, table=DEGREES.assign(lat=DEGREES.lat + 50)),
        "",
        "--missing=0,0",
        10,
    ),
    "off the globe": (standing_in(400, 95, rows=7, table=DEGREES), "", "--missing=400,95", 1),
    "huge": (standing_in(1e30, 2), "", "--missing=1e+30,2", 10),
    "not degrees": (
        without(FAR).rename(columns={"x": "lon", "y": "lat"}),
        "",
        "--degrees=false",
        10,
    ),
    "rate": (GAPPY, "--every=0.1", "--fps=10", 10),
    "pitch": (without(FAR), "--pitch=soccer", "--pitch=500,-30,600,30", 10),
}


@pytest.mark.parametrize("content, flags, advice, filled", CASES.values(), ids=CASES)
def test_advice_works(complete, content, flags, advice, filled):
    message = complete(content, *flags.split(), fails=True)
    for flag in advice.split():
        name = flag.partition("=")[0]
        is_left_to_the_user = re.search(rf"{name}([ .,;]|=[A-Z]{{4}})", message)
        assert is_left_to_the_user or re.search(rf"{re.escape(flag)}[ .,]", message), message
    out = complete(content, *flags.split(), *advice.split(), name="in.csv")
    assert (out.filled.sum() if "filled" in out else len(out) + 1 - len(GAPPY)) == filled


def test_every_flag_that_an_error_names_is_tried():
    raised = [
        node
        for path in Path(unimtd_jax.io.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "InputError"
    ]
    named = {flag for node in raised for flag in re.findall(r"--[a-z_]+", ast.unparse(node))}
    tried = set(re.findall(r"--[a-z_]+", " ".join(" ".join(case[1:3]) for case in CASES.values())))
    assert len(named) > 10 and named - tried == {"--out"}


def test_advice_on_the_output_and_on_too_many_rows_works(cli):
    Path("in.txt").write_text(headerless(GAPPY))
    assert ".parquet" in cli("complete", "in.txt", "--out=out.json", fails=True)
    assert ".tsv" in cli("complete", "in.txt", "--out=out.txt", "--samples=2", fails=True)
    cli("complete", "in.txt", "--out=out.tsv", "--samples=2")
    assert len(pd.read_csv("out.tsv", sep="\t")) == 160
    assert "--every=1e-08 would make" in cli(
        "complete", "in.txt", "--out=o.txt", "--every=1e-8", fails=True
    )


def test_kick_offs_and_outliers_are_no_stand_ins(complete):
    frame = np.arange(300)
    ball = pd.DataFrame(
        {"frame": frame, "agent": "ball", "x": 3.0 * np.maximum(frame % 50 - 10, 0)}
    )
    players = walkers(300).assign(x=lambda table: table.x / 50, y=lambda table: table.y / 50)
    players.loc[100, ["x", "y"]] = 1e6, 1e6
    assert not complete(pd.concat([ball.assign(y=0.0), players])).filled.any()


def test_real_files_hold_no_stand_ins(data):
    paths = [
        path for name in ("kitti", "mot17", "pedestrians") for path in (data / name).glob("*.txt")
    ]
    assert len(paths) > 30
    for path in paths:
        assert unimtd_jax.io.read(path, ReadOptions()).tracks.observed.any()
    assert unimtd_jax.io.read(data / "sdd/train.parquet", ReadOptions()).tracks.observed.any()


@pytest.mark.parametrize("name", ["soccer_u", "nba", "nfl"])
def test_benchmark_scenes_hold_no_stand_ins(data, name):
    with np.load(data / f"{name}.npz") as corpus:
        xy = corpus["xy"][corpus["test_start"][:, None] + np.arange(50)]
        xy[~corpus["test_observed"]] = np.nan
    assert ArrayRecording({"xy": xy}, ReadOptions()).tracks.scenes == len(xy)


@pytest.mark.parametrize(
    "name, content, kind",
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"),
        ("a.gpx", b'<?xml version="1.0"?>\n<gpx version="1.1" a="b" c="d"></gpx>', "GPX"),
        ("a.c3d", b"\x02\x50\x1a\x00" + bytes(508), "C3D"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "old Excel"),
        ("a.json", b'[{"frame": 1, "x": 2, "y": 3}]', "JSON"),
        ("a.bin", b"\xf7\x00\x00\x00\xee\x17", "binary"),
        ("a.csv.gz", b"\x1f\x8b\x08\x00", "not a whole .gz"),
        ("a.xlsx", b"PK\x03\x04", "not a whole .xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_called_what_they_are(complete, name, content, kind):
    message = complete(content, name=name, fails=True)
    assert kind in message and "--encoding" not in message
