import os
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from tests.helpers import finish, gappy, launch
from unimtd_jax.cli.main import COMMANDS
from unimtd_jax.config import Config, flatten


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_the_commands_own_flags_and_an_example(unimtd, command):
    text = unimtd(command, "--help")
    assert f"\n  unimtd {command} " in text and "\n  --" in text
    assert "logtostderr" not in text and command in unimtd("--help")


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from unimtd_jax.cli.main import COMMANDS, main; "
        "[main([name, '--help']) for name in COMMANDS]; print(sorted(sys.modules))"
    )
    modules = finish(launch("-c", code)).splitlines()[-1]
    assert not any(f"'{heavy}'" in modules for heavy in ("jax", "numpy", "pandas", "matplotlib"))


def test_every_config_field_is_a_flag(unimtd):
    text = unimtd("train", "--help")
    assert all(f"--{name} " in text for name in flatten(Config()))


@pytest.mark.parametrize(
    "line, cause",
    [
        ("compleet", "Did you mean 'complete'"),
        ("complete in.npz --out=out.npz --sampels=3", "Did you mean 'samples'"),
        ("complete in.npz --out=out.npz --checkpoint=soccer", "Did you mean 'soccer_u'"),
        ("complete in.npz --out=out.npz --samples=many", "--samples=many"),
        ("complete in.npz --out=out.npz --plot=out.bmp", "out.bmp"),
        ("complete in.npz --out=out.csv", ".npz"),
        ("complete in.npz", "--out is needed"),
        ("complete --out=out.npz", "Name the file"),
        ("complete nothing.csv --out=out.csv", "no file nothing.csv"),
        ("train --workdir=out --data=nothing.npz", "no file or folder nothing.npz"),
        ("train --workdir=out --data=in.npz", "too short"),
        ("train --workdir=out --width=8", "Did you mean 'model.width'"),
        ("train --workdir=out --preset=tinny", "Did you mean 'tiny'"),
        ("train --workdir=out --model.patch=7", "must divide"),
        ("train --workdir=out --steps=0", "--steps must lie"),
        ("train --workdir=out --data=simulated_sport --mesh.expert=3", "number of devices"),
        ("train --flagfile=nothing.flags", "nothing.flags"),
        ("train --data=simulated_sport --workdir=gs://bucket/run", "gcsfuse"),
        ("train --data=in.npz,s3://bucket/more.npz --workdir=out", "s3://bucket/more.npz is a URL"),
        ("train --flagfile=gs://bucket/run.flags", "is a URL"),
        ("complete gs://bucket/in.npz --out=out.npz", "is a URL"),
        ("complete in.npz --out=out.npz --plot gs://bucket/out.png", "is a URL"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(unimtd, line, cause):
    np.savez("in.npz", xy=gappy())
    assert cause in unimtd(*line.split(), fails=True)
    assert [path.name for path in Path().iterdir()] == ["in.npz"]


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    process = launch("-m", "unimtd_jax", "train", "--help", stdout=writer)
    os.close(writer)
    assert (process.communicate(timeout=100)[1], process.returncode) == ("", 141)


def test_the_demo_beats_interpolation_and_draws(unimtd):
    rows = [line.split("|") for line in unimtd("demo").splitlines() if line.startswith("| ")]
    errors = {row[1].strip(): float(row[2]) for row in rows[1:]}
    assert errors["estimate"] < min(errors["linear"], errors["spline"])
    red, _, blue = imread("demo/demo.png")[..., :3].T
    assert (blue > red + 0.5).any() and (red > blue + 0.5).any()  # Both teams are there.


def test_pictures_show_what_was_filled(unimtd):
    np.savez("in.npz", xy=gappy(frames=50))
    unimtd("complete", "in.npz", "--out=out.npz", "--plot=direct.png", "--pitch=basketball")
    unimtd("plot", "out.npz", "--out=later.png", "--pitch=basketball")
    unimtd("plot", "in.npz", "--out=before.png", "--pitch=basketball")
    np.testing.assert_array_equal(imread("direct.png"), imread("later.png"))
    assert (imread("direct.png") != imread("before.png")).any()
