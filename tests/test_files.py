import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest

import unimtd_jax
from unimtd_jax import InputError, files, weights
from unimtd_jax.config import preset
from unimtd_jax.training.workdir import Workdir


def write(path, text):
    with files.atomic(path) as scratch:
        scratch.write_text(text)


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="No space"), files.atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


def test_a_symbolic_link_is_written_through(tmp_path):
    link, target = tmp_path / "latest.csv", tmp_path / "store" / "blob"
    link.symlink_to("store/blob")
    for text in ("the target is new", "the target is there"):
        with files.atomic(link) as scratch:
            assert scratch.suffix == ".csv"  # Writers choose their format by it.
            scratch.write_text(text)
        assert link.is_symlink() and target.read_text() == text
    assert list(target.parent.iterdir()) == [target]


def test_a_named_pipe_is_written_through(tmp_path):
    pipe = tmp_path / "out.csv"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe, "rows")
        assert reader.read() == "rows" and pipe.is_fifo()


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(
    "call",
    [unimtd_jax.load, unimtd_jax.load_filter, files.read_arrays, Workdir, lambda to: write(to, "")],
)
def test_a_url_is_refused(call, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="mount the bucket"):
        call(kind("gs://bucket/run"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/data/a.csv", "run 12:30/a.csv", "runs/lr:3/a.csv"])
def test_a_colon_alone_makes_no_url(path):
    assert files.local_path(path) == Path(path)


def test_an_archive_holds_just_its_arrays_whatever_their_names(tmp_path):
    path = tmp_path / "out.npz"
    files.write_arrays(path, {"file": np.arange(3), "a/b": "text"})
    assert {name: array.tolist() for name, array in np.load(path).items()} == {
        "file": [0, 1, 2],
        "a/b": "text",
    }
    with pytest.raises(ValueError, match="allow_pickle"):
        files.write_arrays(path, {"objects": np.array([{}])})


def test_json_has_null_for_what_is_not_finite():
    value = {"NaN": [1.5, np.nan, (np.float64("inf"), -np.inf)]}
    assert strict(files.to_json(value)) == {"NaN": [1.5, None, [None, None]]}


def test_logs_and_cards_are_valid_json(tmp_path):
    workdir = Workdir(tmp_path)
    workdir.start_logs(0)
    workdir.log(1, "train", {"loss": np.inf})
    assert strict((tmp_path / "log.jsonl").read_text())["loss"] is None

    config = preset("tiny", {"scenes.device_megabytes": np.inf})
    card = weights.Card(config, None, ("data",))
    weights.save(tmp_path / "model.npz", card, {"params": {"bias": np.ones(2)}})
    assert strict(str(np.load(tmp_path / "model.npz")["card"]))["trained_on"] == ["data"]
    assert weights.load(tmp_path)[0] == dataclasses.replace(card, config=preset("tiny"))
