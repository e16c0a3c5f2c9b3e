import types
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.helpers import curves, long_table
from unimtd_jax import InputError, io, plot
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.plot import paths


def completion(xy):
    """As if frames 20 to 27 of agent 1 had been filled."""
    radius = np.zeros(xy.shape[:2])
    radius[20:28, 1] = 0.5
    return types.SimpleNamespace(xy=xy, radius=radius)


def lines(axes, kind):
    found = (each for each in axes.collections if each.get_label() == f"_{kind}")
    return [line for each in found for line in each.get_segments()]


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def table(**times):
    """Each agent is at x = its time, on a line of its own."""
    return pd.concat(
        pd.DataFrame({"time": time, "agent": agent, "x": time, "y": float(line)})
        for line, (agent, time) in enumerate(times.items())
    )


def markers(picture, now):
    axes = plot.still(picture).axes[0]
    (scatter,) = (each for each in paths.from_above(axes, picture, now) if each.zorder == 3)
    return scatter.get_offsets().filled(np.nan)


def test_a_gap_is_drawn_from_one_observation_to_the_next_with_its_truth_and_samples():
    xy = curves(3, 50)
    result = completion(xy)
    result.samples, result.weight = np.stack([xy + 1, xy + 2]), np.full((2, 3), 0.5)
    (axes,) = plot.plot(result, truth=xy - 1).axes
    np.testing.assert_array_equal(lines(axes, "filled"), [xy[19:29, 1]])
    np.testing.assert_array_equal(lines(axes, "truth"), [xy[19:29, 1] - 1])
    np.testing.assert_allclose(lines(axes, "samples"), result.samples[:, 19:29, 1])
    assert [len(line) for line in lines(axes, "observed")] == [50, 20, 22, 50]


def test_a_stretch_of_seconds_takes_each_track_at_its_own_times():
    mixed = table(fast=np.arange(250) / 25, slow=np.arange(100) / 10)
    (axes,) = plot.plot(mixed, seconds=(2, 3)).axes
    fast, slow = (line[:, 0] for line in lines(axes, "observed"))
    np.testing.assert_allclose(fast, np.linspace(2, 3, 26))
    np.testing.assert_allclose(slow, np.linspace(2, 3, 11))
    assert axes.get_title("right") == "2 to 3 s"


def test_an_animation_shows_every_track_at_one_instant():
    mixed = table(fast=np.arange(250) / 25, slow=np.arange(10.0), late=5 + np.arange(10.0))
    picture = plot.Picture.of_completion(mixed, seconds=(0, 20))
    np.testing.assert_allclose(np.sort(markers(picture, 2.5)[:, 0]), [2.5, 2.5, np.nan])


@pytest.mark.parametrize("settings", [{}, {"figure.autolayout": True}])
def test_an_animation_keeps_its_layout_whatever_the_settings(settings):
    picture = plot.Picture.of_completion(table(car=np.arange(2.0)))
    with matplotlib.rc_context(settings):
        animation = plot.animate(picture)
        axes = animation._fig.axes[0]
        before = axes.get_position().bounds
        animation.to_jshtml()
    assert axes.get_position().bounds == before


def test_nothing_is_drawn_across_a_long_break():
    time = np.append(np.arange(50.0), 1e9 + np.arange(50))
    picture = plot.Picture.of_completion(table(car=time), seconds=(0, 2e9))
    assert [len(line) for line in lines(plot.still(picture).axes[0], "observed")] == [50, 50]
    assert np.isnan(markers(picture, 5e8)).all()


def test_the_default_stretch_shows_the_first_gap():
    full = long_table(curves(2, 1000)).assign(radius=0.0, filled=False)
    full.loc[full.frame.between(600, 610), ["radius", "filled"]] = 1.0, True
    result = io.from_table(full, ReadOptions()).as_result()
    assert plot.still(plot.Picture.of(result)).axes[0].get_title("right") == "frames 580 to 729"


def test_z_is_drawn_against_time_for_the_tracks_that_have_it():
    xyz = np.dstack([curves(3, 50), np.full((50, 3), np.nan)])
    xyz[:, 1, 2] = np.sin(np.arange(50) / 10)
    _, below = plot.plot(completion(xyz), fps=10).axes
    expected = np.c_[np.arange(19, 29) / 10, xyz[19:29, 1, 2]]
    np.testing.assert_allclose(lines(below, "filled"), [expected])


def test_an_agent_is_labelled_once_and_a_lone_one_by_its_keypoints():
    parts = table(a=np.arange(20.0), b=np.arange(20.0)).rename(columns={"agent": "keypoint"})
    mice = pd.concat([parts.assign(agent="mouse 1"), parts.assign(agent="mouse 2", y=parts.y + 5)])
    assert texts(plot.plot(mice)) == ["mouse 1", "mouse 2"]
    assert texts(plot.plot(parts)) == ["a", "b"]
    assert texts(plot.plot(mice, labels=False)) == []


def test_a_label_stays_text(tmp_path):
    names = [r"$\nonsense{$", "$x^2$", "<script>&--"]
    figure = plot.plot(completion(curves(3, 50)), tmp_path / "out.svg", labels=names)
    assert texts(figure) == names
    assert "<script>" not in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize(
    "shift, pitch, bounds, aspect",
    [
        (0, "soccer", [0, 0, 105, 68], 1),
        (-30, "soccer", [-52.5, -34, 52.5, 34], 1),
        (0, "basketball", [0, 0, 94, 50], 1),
        (0, (-5, 0, 50, 40), [-5, 0, 50, 40], 1),
        (0, Pitch("soccer", np.array([0, 0, 100, 64]), np.ones(2)), [0, 0, 100, 64], 1),
        (0, Pitch("soccer", np.array([0, 0, 100, 100]), np.ones(2)), [0, 0, 100, 100], 68 / 105),
    ],
)
def test_the_pitch_lies_where_the_players_are(shift, pitch, bounds, aspect):
    (axes,) = plot.plot(completion(curves(3, 50) + shift), pitch=pitch).axes
    touchlines = axes.patches[0].get_path().vertices[:4]
    np.testing.assert_allclose([*touchlines.min(0), *touchlines.max(0)], bounds, atol=1e-9)
    assert axes.get_aspect() == pytest.approx(aspect)
    assert axes.get_xlim()[0] <= bounds[0] and axes.get_xlim()[1] >= bounds[2]


def test_y_points_down_in_an_image():
    assert plot.plot(completion(curves(3, 50)), pitch="image").axes[0].yaxis_inverted()


def test_a_pitch_of_mplsoccer_keeps_its_providers_coordinates():
    mplsoccer = pytest.importorskip("mplsoccer")
    pitch = mplsoccer.Pitch(pitch_type="statsbomb", pad_left=4, pad_right=4)
    (axes,) = plot.plot(completion(curves(3, 50)), pitch=pitch).axes
    assert axes.get_xlim() == (-4, 124) and axes.yaxis_inverted()
    assert len(lines(axes, "filled")) == 1


def test_the_command_animates_the_chosen_frames(unimtd):
    long_table(curves(3, 50)).assign(z=lambda rows: rows.frame / 9).to_csv("in.csv", index=False)
    unimtd("plot", "in.csv", "--out=out.gif", "--frames=18,22")
    with Image.open("out.gif") as animation:
        assert animation.n_frames == 4


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--seconds=1,2", "Give --fps"),
        ("--seconds=100,200 --fps=10", "50 frames, over 4.9 seconds"),
        ("--seconds=1,2 --frames=1,2", "not by both"),
        ("--frames=9,3", "two rising numbers"),
        ("--scene=1", "no scene 1"),
        ("--pitch=socer", "Did you mean 'soccer'"),
    ],
)
def test_a_stretch_that_cannot_be_drawn_is_refused(unimtd, flags, cause):
    np.savez("in.npz", xy=curves(3, 50))
    assert cause in unimtd("plot", "in.npz", "--out=out.png", *flags.split(), fails=True)
    assert not Path("out.png").exists()


@pytest.mark.parametrize(
    "keywords, cause",
    [
        ({"labels": ["one"]}, "a name for each agent"),
        ({"truth": np.zeros((50, 2, 2))}, "truth must have"),
        ({"out": "gs://bucket/out.png"}, "is a URL"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        plot.plot(completion(curves(3, 50)), **keywords)
