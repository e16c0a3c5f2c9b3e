"""Files in format version 1, as a user would have stored them. Never regenerate these."""

import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import unimtd_jax
from unimtd_jax import weights
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.scene import Scene
from unimtd_jax.training import loop

STORED = Path(__file__).parent / "stored" / "version_1"


def test_a_stored_corpus_opens():
    corpus = Corpus.load(STORED / "corpus.npz")
    assert (corpus.xy.shape, corpus.unit, corpus.fps) == ((240, 11, 2), "m", 10)
    np.testing.assert_array_equal(corpus.xy, np.load(STORED / "corpus.npz")["xy"])


@pytest.mark.parametrize("name", ["run", "tuned"])
def test_a_stored_model_gives_the_stored_prediction(name):
    """`run` knows one court, and `tuned` is a fine-tuned model of the `general` preset."""
    model, stored = unimtd_jax.load(STORED / name), np.load(STORED / f"{name}_prediction.npz")
    scene = Scene(**{key[6:]: stored[key] for key in stored if key.startswith("scene_")})
    predict = jax.jit(lambda: model.module.apply(model.variables, scene, jax.random.key(0), 2))
    for field, found in predict()._asdict().items():
        np.testing.assert_allclose(found, stored[field], atol=1e-3, err_msg=field)


def test_a_stored_filter_gives_the_stored_result():
    stored = np.load(STORED / "filter_result.npz")
    filtered = unimtd_jax.load_filter(STORED / "filter").filter(stored["given"], fps=10)
    unbroken = ~np.isnan(stored["given"]).any((0, 2))
    np.testing.assert_allclose(filtered.xy[:, unbroken], stored["xy"][:, unbroken], atol=1e-3)
    np.testing.assert_allclose(filtered.gain[:, unbroken], stored["gain"][:, unbroken], atol=5e-3)
    # Through a dropout, a track is carried by weights that are not in the file.
    np.testing.assert_allclose(filtered.xy, stored["xy"], atol=0.5)


def test_the_stray_key_that_old_numpy_stored_is_ignored(tmp_path):
    path = shutil.copy(STORED / "run/model.npz", tmp_path / "model.npz")
    with zipfile.ZipFile(path, "a") as archive, archive.open("allow_pickle.npy", "w") as member:
        np.save(member, False)
    card, variables = weights.load(path)
    assert card == weights.load(STORED / "run")[0] and set(variables) == {"params", "measured"}


@pytest.fixture
def resume(unimtd):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    return lambda name, *more, **keywords: unimtd(
        "train", f"--flagfile={name}.flags", *more, **keywords
    )


def edit_record(name, **changes):
    record = Path(name, "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))


def added_lines(name):
    earlier, lines = ((top / name / "log.jsonl").read_text() for top in (STORED, Path()))
    assert lines.startswith(earlier)
    return [json.loads(line) for line in lines.removeprefix(earlier).splitlines()]


def test_a_stored_run_on_a_corpus_resumes(resume):
    resume("run", "--steps=22")
    train, validation = added_lines("run")
    assert train["step"] == validation["step"] == 22
    assert validation["score"] == pytest.approx(
        weights.load(STORED / "run")[0].validation["score"], rel=0.02
    )


@pytest.mark.parametrize(
    "name, steps, more", [("tuned", 22, ["--init=general"]), ("filter", 42, [])]
)
def test_a_stored_run_on_a_tracking_file_resumes_and_is_then_held_to_its_data(
    resume, name, steps, more
):
    """The shipped `general` is not the model that `tuned` began from, and must not replace it."""
    edit_record(name, data="00000000")  # As where the file is now cut into other clips.
    resume(name, f"--steps={steps}", *more)
    assert [line["step"] for line in added_lines(name)] == [steps, steps]
    assert json.loads(Path(name, "run.json").read_text())["format_version"] == 2
    edit_record(name, data="00000000")
    assert "data was 00000000" in resume(name, f"--steps={steps}", *more, fails=True)


def test_a_stored_run_refuses_other_data(resume):
    edit_record("run", data="00000000")
    assert "data was 00000000" in resume("run", fails=True)
    Path("other.csv").write_text(Path("plays.csv").read_text().replace("1.", "2."))
    assert "data was" in resume("tuned", "--data=other.csv", fails=True)


def test_a_stored_run_of_the_earlier_paper_preset_keeps_that_model(resume, monkeypatch):
    as_paper = ("run", "--preset=paper", "--model.cosines=0", "--model.heads=2")
    assert "another config" in resume(*as_paper, fails=True)
    earlier = {"model.anchor": False, "model.patch": 1, "model.knots": 1, "model.cosines": 0}
    edit_record("run", **earlier)
    tasks = []
    monkeypatch.setattr(
        loop, "train", lambda task, *_: tasks.append(task) or SimpleNamespace(step=99)
    )
    resume(*as_paper)
    model = tasks[0].card.config.model
    assert model.corrector and model.gated_denoiser and not model.blockwise_router


def test_a_run_of_a_later_format_is_refused(resume):
    edit_record("run", format_version=3)
    assert "format version 3" in resume("run", fails=True)
