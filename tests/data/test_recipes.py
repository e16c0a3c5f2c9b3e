import json

import numpy as np
import pandas as pd

from tests.helpers import curves, long_table
from unimtd_jax.data.corpus import Corpus


def prepare(unimtd, tmp_path, *arguments):
    unimtd("prepare", *arguments, "--out=corpus.npz")
    return Corpus.load(tmp_path / "corpus.npz")


def test_soccertrack_gives_the_published_clip_and_split(unimtd, tmp_path, data):
    published = Corpus.load(data / "soccer_u.npz")
    lines = (data / "formats/soccertrack_boxes.csv").read_text().splitlines(keepends=True)
    whole = prepare(
        unimtd, tmp_path, data / "formats/soccertrack_boxes.csv", "--format=soccertrack"
    )
    (first,) = [
        start for start in published.clip_start if np.allclose(published.xy[start], whole.xy[0])
    ]
    np.testing.assert_allclose(whole.xy, published.xy[first : first + 900], atol=3e-3)
    assert whole.train_start.tolist() == list(range(0, 851, 4))
    assert (whole.identities, whole.fps, whole.team.tolist()) == (True, 30, published.team.tolist())

    (tmp_path / "files").mkdir()
    for index in range(60):
        (tmp_path / f"files/{index:02}.csv").write_text("".join(lines[:54]))
    split = prepare(unimtd, tmp_path, "files", "--format=soccertrack")
    np.testing.assert_array_equal(split.clip_is_test, published.clip_is_test)
    assert split.test_observed.shape == (12, 50, 23)


def test_basketball_u_keeps_its_split_and_leaves_out_scenes_off_the_court(unimtd, tmp_path):
    scenes = np.stack([curves(11, 50, seed) for seed in range(7)])
    scenes[1, 20, 3, 0], scenes[6, 0, 0, 1] = 94.5, -0.1
    np.savez(tmp_path / "train.npz", data=scenes[:4].reshape(-1, 50, 22))
    np.savez(tmp_path / "test.npz", data=scenes[4:].reshape(-1, 50, 22))
    corpus = prepare(unimtd, tmp_path, "train.npz", "test.npz", "--format=basketball_u")
    for starts, kept in ((corpus.train_start, [0, 2, 3]), (corpus.test_start, [4, 5])):
        np.testing.assert_allclose(
            corpus.xy[starts[:, None] + np.arange(50)], scenes[kept], rtol=1e-6
        )


def test_sportvu_joins_overlapping_events_and_puts_the_attack_first(unimtd, tmp_path):
    xy = curves(11, 300)
    xy[:, 0] = xy[:, 8] + 0.1
    teams = [-1, *[10] * 5, *[20] * 5]
    moments = [
        [
            1,
            10**12 + 40 * frame,
            720 - frame / 25,
            24,
            None,
            [[team, agent - (not agent), *xy[frame, agent], 0] for agent, team in enumerate(teams)],
        ]
        for frame in range(300)
    ]
    (tmp_path / "game.json").write_text(
        json.dumps({"events": [{"moments": moments[:200]}, {"moments": moments[120:]}]})
    )
    corpus = prepare(unimtd, tmp_path, "game.json", "--format=sportvu")
    np.testing.assert_allclose(corpus.xy, xy[::4, np.r_[0, 6:11, 1:6]], rtol=1e-6)


def test_big_data_bowl_keeps_whole_plays_in_scenes_that_do_not_overlap(unimtd, tmp_path):
    def play(number, agents):
        table = long_table(curves(agents, 120, number))
        ball = table.agent == 0
        team = np.select([ball, table.agent < 12], ["ball", "away"], "home")
        name = ("Player " + table.agent.astype(str)).mask(ball, "football")
        columns = {
            "nflId": (table.agent + 100).mask(ball),
            "displayName": name,
            "team": team,
            "frame.id": table.frame + 1,
        }
        return table[["x", "y"]].assign(**columns, gameId=2017090700, playId=number)

    pd.concat([play(1, 23), play(2, 22)]).to_csv(tmp_path / "game.csv", index=False, na_rep="NA")
    corpus = prepare(unimtd, tmp_path, "game.csv", "--format=big_data_bowl")
    assert corpus.train_start.tolist() == [0, 50]
    np.testing.assert_allclose(corpus.xy, curves(23, 120, 1), rtol=1e-6)


def test_next_gen_stats_puts_the_ball_first(unimtd, tmp_path, data):
    corpus = prepare(unimtd, tmp_path, data / "formats/nfl_next_gen_stats.tsv", "--format=ngs")
    assert corpus.xy[0, 0, 0] == 76.75
    assert corpus.train_start.tolist() == list(range(0, 181, 10))
    first = pd.read_csv(data / "formats/nfl_next_gen_stats.tsv", sep="\t").query(
        "frame == 0 and possessionFlag == 1"
    )
    np.testing.assert_allclose(np.sort(corpus.xy[0, 1:12, 0]), np.sort(first.x), rtol=1e-6)


def test_omni_mot_keeps_one_view_and_cars_that_come_and_go(unimtd, tmp_path, data):
    source = data / "formats/omni_mot.csv"
    for name in ("train/Easy_Camera_0", "test/Easy_Camera_1", "train/Hard_Camera_0"):
        (tmp_path / "omni" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"omni/{name}.csv").write_bytes(source.read_bytes())
    corpus = prepare(unimtd, tmp_path, "omni", "--format=omni_mot", "--view=easy")
    assert corpus.clip_is_test.tolist() == [True, False]
    assert len(set(corpus.present.sum(1))) > 1
    boxes = pd.read_csv(source)
    np.testing.assert_allclose(
        np.sort(corpus.xy[:77, :, 0], None)[: len(boxes)], np.sort((boxes.l + boxes.r) / 2)
    )
    assert "estimate" in unimtd("evaluate", "--data=corpus.npz", "--samples=0")
