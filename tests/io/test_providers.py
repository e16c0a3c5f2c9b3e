"""Soccer providers' files, kloppy's datasets, and who is on the pitch."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.io.lines import by_lines
from unimtd_jax import io
from unimtd_jax.io.lineups import Member, on_pitch
from unimtd_jax.io.options import ReadOptions

# Each provider's files, and how many frames they hold.
SAMPLES = {
    "metrica": ("../metrica_home.csv ../metrica_away.csv", 6),
    "metrica_epts": ("epts_metrica_metadata.xml epts_metrica_tracking.txt", 100),
    "pff": ("pff_metadata_10517.json pff_rosters_10517.json pff_10517.jsonl", 200),
    "secondspectrum": ("second_spectrum_fake_metadata.xml second_spectrum_fake_data.jsonl", 376),
    "signality": ("signality_meta_data.json signality_p1_raw_data_subset.json "
                  "signality_p2_raw_data_subset.json signality_venue_information.json", 10),
    "skillcorner": ("skillcorner_meta_data.json skillcorner_v3_raw_data.jsonl", 27),
    "sportec": ("sportec_meta.xml sportec_positional.xml", 202),
    "statsperform": ("statsperform_tracking_ma1.xml statsperform_tracking_ma25.txt", 92),
    "tracab": ("tracab_meta.xml tracab_raw.dat", 7),
}  # fmt: skip


@pytest.fixture
def files(data):
    pytest.importorskip("kloppy")
    return lambda name: [data / "formats/kloppy" / each for each in SAMPLES[name][0].split()]


def completed(cli, name, paths, *flags):
    cli("complete", *paths, f"--format=kloppy:{name}", "--out=out.parquet", *flags)
    return pd.read_parquet("out.parquet")


@pytest.mark.parametrize("name", SAMPLES)
def test_every_frame_is_read_with_eleven_a_side(cli, files, name):
    counts = completed(cli, name, files(name)).groupby(["frame", "team"]).size().unstack()
    assert counts[["ball", "home", "away"]].to_numpy().tolist() == [[1, 11, 11]] * SAMPLES[name][1]


def test_the_providers_coordinates_and_columns_are_kept(cli, files):
    assert "--format=kloppy:metrica" in cli(
        "complete", files("metrica")[1], "--out=o.csv", fails=True
    )
    out = completed(cli, "metrica", files("metrica"), "--horizon=2").set_index(["frame", "agent"])
    assert out.loc[(1, "home_11"), ["x", "y"]].tolist() == [0.00082, 0.48238]
    assert out.loc[(5, "home_11"), "timestamp"] == 0.2

    out = completed(cli, "tracab", files("tracab"))
    ball = out.set_index(["frame", "agent"]).loc[(1848509, "ball")]
    assert ball[["period", "timestamp", "x", "y", "z"]].tolist() == [1, 0.04, 2710, 3722, 11]
    assert set(out.ball_state) == {"alive", "dead"} and set(out.ball_owning_team) <= {
        "home",
        "away",
    }
    pitch = io.read(files("tracab"), ReadOptions(format="kloppy:tracab", pitch="soccer")).pitch
    assert pitch.bounds.tolist() == [-5250, -3400, 5250, 3400] and pitch.margin.tolist() == [
        200,
        200,
    ]


@pytest.mark.parametrize(
    "name, mark", [("skillcorner", '"is_detected": false'), ("pff", "ESTIMATED")]
)
def test_the_providers_guesses_are_refilled(cli, files, name, mark):
    kept, out = (completed(cli, name, files(name), *flags) for flags in (["--keep_estimates"], []))
    is_guess = ~kept.detected & ~kept.filled & kept.x.notna()
    # PFF gives each position twice: as measured, and smoothed.
    marks = files(name)[-1].read_text().count(mark) / (2 if name == "pff" else 1)
    assert is_guess.sum() == pytest.approx(marks, rel=0.05)
    is_ever_seen = out.groupby(["period", "agent"]).detected.transform("any")
    assert out.filled[is_guess & is_ever_seen].all() and not out.filled[out.detected].any()


def test_a_player_who_is_sent_off_stays_off(cli, files):
    meta, raw = files("skillcorner")
    match = json.loads(meta.read_text())
    player = next(each for each in match["players"] if each["id"] == 70)
    player |= {"red_card": 1, "end_time": "01:10:00"}
    Path("meta.json").write_text(json.dumps(match))
    out = completed(cli, "skillcorner", ["meta.json", raw]).query("agent == '70' and period == 2")
    assert len(out) == 3 and not out.detected.any()  # The provider's guesses stay in the table.
    assert not out.present.any() and not out.filled.any()


@pytest.mark.parametrize("coordinates", [None, "opta", "tracab"])
def test_a_dataset_comes_back_in_its_own_coordinates(files, coordinates):
    from kloppy import pff

    dataset = pff.load_tracking(*files("pff"), coordinates=coordinates, limit=20)
    player = next(iter(dataset[0].players_data))
    ends = [dataset[frame].players_data[player].coordinates for frame in (4, 6)]
    heights = [dataset[frame].ball_coordinates.z for frame in (8, 10)]
    del dataset[5].players_data[player], dataset[0].players_data[player]
    dataset[9].ball_coordinates = None
    recording = io.from_dataset(dataset, ReadOptions())
    out = recording.to_dataset(by_lines(recording.tracks))

    assert np.ptp(recording.pitch.bounds.reshape(2, 2), axis=0) == pytest.approx([105, 68])
    filled = out[5].players_data[player]
    middle = np.mean([(each.x, each.y) for each in ends], 0)
    assert (filled.coordinates.x, filled.coordinates.y) == pytest.approx(middle, rel=1e-3)
    assert filled.other_data == {"filled": True, "radius": 1} and player in out[0].players_data
    assert out[9].ball_coordinates.z == pytest.approx(np.mean(heights), rel=1e-2)
    assert out[7].players_data == dataset[7].players_data and out[7].next_record is out[8]
    assert player not in dataset[5].players_data and len(out.to_df()) == 20


def test_the_model_completes_a_dataset(files, general):
    from kloppy import pff

    dataset = pff.load_tracking(*files("pff"), coordinates="pff", limit=20)
    player = next(iter(dataset[0].players_data))
    truth = dataset[9].players_data.pop(player).coordinates
    filled = general.complete_dataset(dataset)[9].players_data[player].coordinates
    assert filled.distance_to(truth) < 0.1


def lives(members, sightings, patience=300):
    """For a match of two halves, at a frame a minute: each player's first frame and end."""
    listed = np.zeros((94, len(members)), bool)
    for player, frames in enumerate(sightings):
        listed[frames, player] = True
    period, minute = np.divmod(np.arange(94), 47)
    there = on_pitch(members, listed, period + 1, 60.0 * minute, patience)
    return [(each.argmax(), each.argmax() + each.sum()) for each in there.T]


def test_sightings_tell_substitutions_and_red_cards():
    starter, reserve = Member("home", starts=True), Member("home")
    members = [starter._replace(keeps_goal=True), starter, reserve, reserve, starter, starter]
    sightings = [[20, 90], [0, 57], [60, 93], [], [0, 30], np.arange(94)]
    assert lives(members, sightings) == [(0, 94), (0, 60), (60, 94), (0, 0), (0, 31), (0, 94)]


def test_the_line_ups_times_come_before_sightings():
    half_time, hour = 46.5 * 60, 60 * 60
    members = [
        Member("home", starts=True, goes_off=half_time),
        Member("home", comes_on=half_time),
        Member("home", starts=True, goes_off=hour),
        Member("home", comes_on=hour),
    ]
    sightings = [[5], [47, 93], [3, 50], [80, 93]]
    assert lives(members, sightings) == [(0, 47), (47, 94), (0, 62), (62, 94)]
