import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unimtd_jax
from tests.helpers import MICRO, as_flags, assert_same_weights, curves, finish, launch, long_table
from unimtd_jax import weights
from unimtd_jax.cli.main import main
from unimtd_jax.data import simulate

pytestmark = pytest.mark.slow


def command(corpus, workdir, *more):
    return [
        "train",
        f"--data={corpus}",
        f"--workdir={workdir}",
        "--preset=tiny",
        "--steps=60",
        "--save_every=30",
        *as_flags(MICRO),
        *more,
    ]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "corpus.npz"
    simulate.sport(30, 80).save(path)
    return path


@pytest.fixture(scope="module")
def run(corpus):
    assert main(command(corpus, corpus.parent / "run")) == 0
    return corpus.parent / "run"


def test_training_beats_its_anchor_and_logs_it(run):
    log = pd.read_json(run / "log.jsonl", lines=True)
    validation = log.query("split == 'validation'")
    assert validation.step.tolist() == [30, 60]
    assert validation.score.iloc[-1] < validation.anchor_score.iloc[-1]
    assert {"distance", "alignment", "scorer", "balance", "overflow", "denoising"} <= set(log)
    assert any((run / "tensorboard").iterdir())


def test_a_new_process_samples_from_the_folder_alone(run, tmp_path):
    xy, team = simulate.sport(1, 50, seed=9).xy, np.repeat([0, 1, 2], [1, 5, 5])
    xy[20:30] = np.nan
    np.savez(tmp_path / "in.npz", xy=xy, team=team)
    finish(
        launch(
            "-m",
            "unimtd_jax",
            "complete",
            "in.npz",
            "--out=out.npz",
            f"--checkpoint={run}",
            "--samples=5",
            cwd=tmp_path,
        )
    )
    np.testing.assert_array_equal(
        np.load(tmp_path / "out.npz")["samples"],
        unimtd_jax.load(run).complete(xy, team=team, samples=5).samples,
    )


def test_a_resumed_run_matches_an_unbroken_one(unimtd, corpus, run):
    unimtd(*command(corpus, "again", "--stop_at=13"))
    assert weights.load("again")[0].step == 13
    unimtd(*command(corpus, "again"))
    assert_same_weights("again", run)


def test_a_folder_with_another_run_is_left_alone(unimtd, corpus, run):
    before = snapshot(run)
    assert "model.width was 16, and is now 32" in unimtd(
        *command(corpus, run, "--model.width=32"), fails=True
    )
    assert "data was" in unimtd(*command("simulated_sport", run), fails=True)
    assert snapshot(run) == before


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(unimtd, corpus, run, monkeypatch):
    from unimtd_jax.training import loop

    shutil.copytree(run, "run")
    shutil.rmtree("run/checkpoints/60")
    before, put = (
        snapshot("run/checkpoints") | {"model": Path("run/model.npz").read_bytes()},
        loop.meshes.put,
    )
    monkeypatch.setattr(
        loop.meshes,
        "put",
        lambda part, sharding: put((part[0]._replace(xy=part[0].xy * 1e37), None), sharding),
    )
    with np.errstate(over="ignore"):
        assert "not finite by step 32" in unimtd(*command(corpus, "run"), fails=True)
    assert snapshot("run/checkpoints") | {"model": Path("run/model.npz").read_bytes()} == before


def test_a_broken_or_later_model_file_is_refused(unimtd, run):
    np.savez("in.npz", xy=curves())
    Path("cut.npz").write_bytes((run / "model.npz").read_bytes()[:5000])
    np.savez("later.npz", **dict(np.load(run / "model.npz")) | {"format_version": 2})
    for name, cause in (
        ("cut.npz", "Cannot read"),
        ("later.npz", "format version 2"),
        ("in.npz", "not a model"),
        (".", "holds no"),
    ):
        assert cause in unimtd(
            "complete", "in.npz", "--out=out.npz", f"--checkpoint={name}", fails=True
        )
    assert not Path("out.npz").exists()


def test_general_fine_tunes_on_a_file_with_gaps_and_unequal_clips(unimtd):
    clips = [
        long_table(curves(agents, frames, frames)).assign(scene=frames)
        for agents, frames in ((3, 400), (2, 35), (4, 120))
    ]
    pd.concat(clips).sample(frac=0.9, random_state=0).to_csv("mine.csv", index=False)
    unimtd(
        "train",
        "--data=mine.csv",
        "--workdir=tuned",
        "--init=general",
        "--steps=60",
        "--batch_size=4",
        "--scenes.recordings=3",
    )
    scores = [
        line["score"]
        for line in map(json.loads, Path("tuned/log.jsonl").read_text().splitlines())
        if "score" in line
    ]
    card = weights.load("tuned")[0]
    assert scores[1] < scores[0] and card.config.keep_best
    assert (
        card.trained_on == (*weights.load("general")[0].trained_on, "mine.csv")
        and card.court is None
    )
