import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import curves, gappy, long_table
from unimtd_jax.config import BENCHMARK_FAMILIES
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.evaluation import report, scoring
from unimtd_jax.evaluation.baselines import complete_with
from unimtd_jax.evaluation.kalman import Kalman


def test_the_truth_moves_as_in_the_papers_table(data):
    benchmark = scoring.benchmark_of(Corpus.load(data / "soccer_u.npz"))
    row = report.benchmark_report({"truth": benchmark.motion(benchmark.truth)}).splitlines()[-1]
    assert [cell.strip() for cell in row.split("|")[3:6]] == ["0.52", "112.92", "951.00"]


def test_evaluate_agrees_with_the_outside_scorer(unimtd, data, score):
    score.make("nba", "in.npz", every=5)
    unimtd("complete", "in.npz", "--out=out.npz", "--checkpoint=nba", "--samples=20")
    outside = score.check("nba", "out.npz", every=5)
    unimtd(
        "evaluate",
        f"--data={data / 'nba.npz'}",
        "--checkpoint=nba",
        "--every=5",
        "--out=scores.json",
    )
    ours = json.loads(Path("scores.json").read_text())
    pairs = [(ours["samples"]["ade"], outside["weighted_sample_ade"])]
    pairs.append(
        (ours["samples"]["edge_step"] / ours["truth"]["edge_step"], outside["edge_step_over_truth"])
    )
    pairs += [
        (ours["samples"][name], outside[name])
        for name in ("oob", "min_ade_batch", "min_ade_scene", "min_ade_agent")
    ]
    for row, name in (("estimate", "ade"), ("linear", "linear"), ("spline", "cubic")):
        pairs.append((ours[row]["ade"], outside[name]))
        pairs += [
            (ours[row][f"ade_{family}"], outside[f"{name}_by_family"][family])
            for family in BENCHMARK_FAMILIES
        ]
    pairs += [
        (ours["estimate"][f"coverage_{family}"], outside["coverage"][family])
        for family in BENCHMARK_FAMILIES
    ]
    for row, name in (("samples", "sample_motion"), ("truth", "true_motion")):
        pairs += [(ours[row][figure], value) for figure, value in outside[name].items()]
    np.testing.assert_allclose(*zip(*pairs, strict=True), rtol=1e-4)
    assert outside["observed_moved_by"] == 0
    assert all(
        outside["ade_by_family"][family] < outside["cubic_by_family"][family]
        for family in BENCHMARK_FAMILIES
    )


def test_simple_baselines():
    xy = np.full((1, 5, 3, 2), np.nan)
    xy[0, [0, 1, 3], 0], xy[0, :, 1] = [[0], [1], [8]], 10
    line = np.polyval(np.polyfit([0, 1, 3], [0, 1, 8], 1), 4)
    for name, value in (("mean", 3), ("median", 1), ("linear fit", line), ("linear", 8)):
        np.testing.assert_allclose(
            complete_with(name, xy)[0, 4, :, 0], [value, 10, (value + 10) / 2]
        )


def test_a_users_file_is_scored_on_points_that_it_shows(unimtd):
    long_table(gappy(frames=400)).to_csv("in.csv", index=False)
    assert "times that of" in unimtd("evaluate", "--data=in.csv", "--out=scores.json")
    scores = json.loads(Path("scores.json").read_text())
    assert 0 < scores["estimate"]["ade"] < scores["linear"]["ade"]
    assert scores["estimate"]["gaps"] > 30 and scores["estimate"]["untested"] == 0
    assert {"ade_4-15"} <= scores["pchip"].keys()


def test_evaluate_says_what_it_could_not_imitate(unimtd):
    xy = gappy(frames=400)
    xy[:, 3] = np.nan
    long_table(xy).to_csv("in.csv", index=False)
    assert "97% of what is really hidden" in unimtd("evaluate", "--data=in.csv")


def test_the_worst_tracks_are_named_with_their_scene(unimtd):
    truth = curves(5, 80).round(3)
    for name, second in (("in.csv", gappy()), ("full.csv", truth)):
        scenes = [long_table(truth).assign(scene="a"), long_table(second).assign(scene="b")]
        pd.concat(scenes).to_csv(name, index=False)
    text = unimtd("evaluate", "--data=in.csv", "--truth=full.csv")
    assert "1 in scene b (" in text and "scene a" not in text


def test_the_real_gaps_are_scored_against_a_truth(unimtd, general):
    truth, xy = curves(5, 80).round(3), gappy()
    long_table(xy).dropna().query("frame > 0").to_csv("in.csv", index=False)
    long_table(truth).to_csv("full.csv", index=False)
    text = unimtd("evaluate", "--data=in.csv", "--truth=full.csv", "--out=scores.json")
    assert "Scored 13 hidden points, in 2 gaps" in text and "worst on" in text
    scores, hidden = json.loads(Path("scores.json").read_text()), np.isnan(xy[1:, :, 0])
    line = pd.DataFrame(xy.reshape(80, -1)).interpolate().to_numpy().reshape(xy.shape)[1:]
    for name, guess in (("linear", line), ("estimate", general.complete(xy[1:]).xy)):
        error = np.linalg.norm(guess - truth[1:], axis=-1)[hidden].mean()
        assert scores[name]["ade"] == pytest.approx(error, rel=1e-3)


def test_the_kalman_baseline_equals_the_matrix_equations():
    rng = np.random.default_rng(0)
    observation, seen = rng.normal(size=(1, 20, 2)), (np.arange(20) % 4 != 2)[None]
    means, variances = Kalman(0.5, 0.2, 1.0, 9.0, gate=1e6).run(observation, seen)
    move, push = np.array([[1.0, 1], [0, 1]]), 0.2 * np.array([[0.5], [1]])
    state, covariance = np.array([observation[0, 0], [0, 0]]), np.diag([0.25, 1])
    for time in range(1, 20):
        state, covariance = move @ state, move @ covariance @ move.T + push @ push.T
        if seen[0, time]:
            gain = covariance[:, :1] / (covariance[0, 0] + 0.25)
            state, covariance = (
                state + gain * (observation[0, time] - state[0]),
                covariance - gain @ covariance[:1],
            )
        assert (*means[0, time], variances[0, time]) == pytest.approx((*state[0], covariance[0, 0]))
