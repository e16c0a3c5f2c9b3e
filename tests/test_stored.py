"""Files in format version 1, as a user would have stored them. Never regenerate these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import unimtd_jax
from unimtd_jax import weights
from unimtd_jax.data.corpus import Corpus

STORED = Path(__file__).parent / "stored" / "version_1"


def test_a_stored_corpus_and_model_give_the_stored_result():
    corpus = Corpus.load(STORED / "corpus.npz")
    assert (corpus.xy.shape, corpus.unit, corpus.fps) == ((240, 11, 2), "m", 10)
    xy = corpus.xy[:50].copy()
    xy[10:30, 1:4] = xy[:, 8] = np.nan
    result = unimtd_jax.load(STORED / "run").complete(xy, team=corpus.team)
    for name, expected in np.load(STORED / "result.npz").items():
        np.testing.assert_allclose(getattr(result, name), expected, atol=1e-3)


@pytest.fixture
def resume(unimtd):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    return lambda **keywords: unimtd("train", "--flagfile=run.flags", "--steps=22", **keywords)


def test_a_stored_run_resumes(resume):
    resume()
    lines = Path("run/log.jsonl").read_text().splitlines()
    assert lines[:-2] == (STORED / "run/log.jsonl").read_text().splitlines()
    assert json.loads(lines[-1])["score"] == pytest.approx(
        weights.load(STORED / "run")[0].validation["score"], rel=0.02
    )


def test_a_run_of_a_later_format_is_refused(resume):
    record = Path("run/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    assert "format version 2" in resume(fails=True)
