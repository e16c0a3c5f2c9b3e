"""Readers and writers are tested with straight lines in place of the model, which is quick."""

import types
from pathlib import Path

import pandas as pd
import pytest

from tests.io.lines import by_lines


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder, and returns what it says."""
    from unimtd_jax.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "unimtd_jax.load", lambda _, this_host: types.SimpleNamespace(complete_tracks=by_lines)
    )

    def run(*arguments, fails=False):
        status = main([str(each) for each in arguments])
        run.said = capsys.readouterr().err
        assert bool(status) == fails, run.said
        if fails:
            assert run.said[run.said.index("unimtd: ") :].count("\n") == 1
        return run.said

    return run


@pytest.fixture
def complete(cli):
    """Completes a table or text. Returns the output, or with `fails` the error."""

    def run(content, *flags, name="in.csv", fails=False, **reading):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        out = Path("out" + (".txt" if name.endswith(".txt") else ".csv"))
        out.unlink(missing_ok=True)
        message = cli("complete", name, f"--out={out}", *flags, fails=fails)
        if fails:
            assert not list(Path().glob("*out*"))
            return message
        return pd.read_csv(out, **reading)

    return run
