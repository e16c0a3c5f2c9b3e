"""The energy score, forecasts, and other people's predictions."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.helpers import MICRO, as_flags, curves, long_table
from unimtd_jax.data import simulate
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.evaluation import scoring
from unimtd_jax.evaluation.metrics import Benchmark


def test_the_energy_score_equals_its_definition():
    rng = np.random.default_rng(0)
    truth, samples = rng.normal(size=(3, 6, 4, 2)), rng.normal(size=(3, 5, 6, 4, 2))
    observed, weight = rng.random((3, 6, 4)) < 0.7, rng.dirichlet(np.ones(5), (3, 4)).mT
    truth[0, :2, 1] = samples[0, :, :2, 1] = np.nan
    benchmark, scores = Benchmark(truth, observed, np.zeros(3, int), np.zeros(4)), []
    for scene, agent in np.argwhere(benchmark.hidden.any(1)):
        frames, chance = benchmark.hidden[scene, :, agent], weight[scene, :, agent]
        paths = samples[scene][:, frames, agent].reshape(5, -1)
        to_truth = cdist(paths, truth[scene, frames, agent].reshape(1, -1))[:, 0]
        scores.append(chance @ to_truth - chance @ cdist(paths, paths) @ chance / 2)
    assert benchmark.energy(samples, weight) == pytest.approx(np.mean(scores))


def test_the_energy_score_unlike_the_best_of_20_does_not_reward_mere_spread():
    rng = np.random.default_rng(0)
    truth, draws = rng.normal(size=(3000, 1, 1, 2)), rng.normal(size=(3000, 20, 1, 1, 2))
    benchmark = Benchmark(truth, np.zeros((3000, 1, 1), bool), np.zeros(3000, int), np.zeros(4))
    weight = np.full((3000, 20, 1), 0.05)
    narrow, right, wide = (benchmark.energy(scale * draws, weight) for scale in (0.6, 1, 1.4))
    assert right < min(narrow, wide)


@pytest.fixture
def given(unimtd):
    simulate.sport(12, 60).save(Path("corpus.npz"))
    unimtd("evaluate", "--data=corpus.npz", "--write_scenes=given.npz")
    return dict(np.load("given.npz"))


def scores(unimtd, *flags, corpus="corpus.npz"):
    unimtd("evaluate", f"--data={corpus}", "--out=scores.json", *flags)
    return json.loads(Path("scores.json").read_text())


def test_predictions_score_as_the_model_that_made_them(unimtd, given):
    unimtd("complete", "given.npz", "--out=mine.npz", "--samples=3", "--keep_jumps")
    theirs = scores(unimtd, "--predictions=mine.npz", "--checkpoint=general")
    ours = scores(unimtd, "--samples=3")
    for row in ("estimate", "samples"):
        assert theirs[row] == pytest.approx(ours[row], rel=1e-4)


def test_samples_alone_count_alike_and_only_where_hidden(unimtd, given):
    truth = scoring.benchmark_of(Corpus.load(Path("corpus.npz")), 0.08).truth
    samples = np.stack([truth + np.array([3, 4]), truth - np.array([3, 4])], 1)
    np.savez("mine.npz", samples=np.where(np.isnan(given["xy"])[:, None], samples, np.nan))
    found = scores(unimtd, "--predictions=mine.npz")
    assert found["samples"]["min_fde_agent"] == found["samples"]["ade"] == pytest.approx(5)
    assert found["estimate"]["ade"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "arrays, cause",
    [
        (lambda xy: {"xy": xy}, "values at hidden points"),
        (lambda xy: {"xy": xy[1:]}, "Check --split"),
        (lambda xy: {"paths": xy}, "needs xy or samples"),
        (lambda xy: {"samples": np.zeros(3)}, "samples is float64 of shape [3]"),
        (
            lambda xy: {
                "samples": np.nan_to_num(xy)[:, None],
                "weight": -np.ones((len(xy), 1, 11)),
            },
            "weights must be",
        ),
    ],
)
def test_predictions_that_do_not_fit_are_refused(unimtd, given, arrays, cause):
    np.savez("mine.npz", **arrays(given["xy"]))
    assert cause in unimtd("evaluate", "--data=corpus.npz", "--predictions=mine.npz", fails=True)


@pytest.mark.parametrize(
    "case, agents", [("eth", 364), ("hotel", 1197), ("univ", 24334), ("zara1", 2356), ("sdd", 2829)]
)
def test_forecasting_corpora_test_the_published_agents(unimtd, data, case, agents):
    source = [data / "pedestrians", "--format=eth_ucy", f"--fold={case}"]
    unimtd("prepare", *([data / "sdd", "--format=sdd"] if case == "sdd" else source), "--out=c.npz")
    corpus = Corpus.load(Path("c.npz"))
    benchmark = scoring.benchmark_of(corpus)
    assert benchmark.hidden.sum() == 12 * agents and not benchmark.hidden[:, :8].any()
    assert not corpus.clip_is_test[corpus.clip_of(corpus.train_start + 19)].any()


def test_a_fold_trains_and_is_scored_beside_constant_velocity(unimtd):
    Path("walkers").mkdir()
    for seed, name in enumerate(["crowds_zara01", "biwi_hotel", "uni_examples"]):
        table = long_table(curves(3, 60, seed) + 1000 * seed)
        table.assign(frame=10 * table.frame).to_csv(
            f"walkers/{name}.txt", sep="\t", header=False, index=False
        )
    prepare = ("prepare", "walkers", "--format=eth_ucy", "--out=fold.npz")
    assert "needs a --fold" in unimtd(*prepare, fails=True)
    assert "needs biwi_eth*" in unimtd(*prepare, "--fold=eth", fails=True)
    unimtd(*prepare, "--fold=zara1")
    unimtd(
        "train",
        "--data=fold.npz",
        "--workdir=run",
        "--preset=forecast",
        *as_flags(MICRO | {"steps": 60, "model.blocks": 1}),
    )
    found = scores(unimtd, "--checkpoint=run", corpus="fold.npz")
    assert (np.load("run/model.npz")["measured/radius_scale"] == 1).all()
    xy = curves(3, 60)
    now = np.arange(7, 48)
    miss = xy[now] + 12 * (xy[now] - xy[now - 1]) - xy[now + 12]
    assert found["constant velocity"]["fde"] == pytest.approx(np.linalg.norm(miss, axis=-1).mean())
    assert found["estimate"]["fde"] < found["linear"]["fde"] / 2
