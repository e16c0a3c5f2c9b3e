import os
import socket
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers import finish, gappy, launch, long_table
from unimtd_jax.io import saving

NAMES = ["a.csv", "away/b.csv", "c.parquet"]


@pytest.fixture
def season(unimtd):
    Path("season/away").mkdir(parents=True)
    Path("season/.git").mkdir()
    Path("season/.git/HEAD").write_text("Not tracks")
    for index, name in enumerate(NAMES):
        table = long_table(gappy(frames=60 + 10 * index))
        (table.to_csv if name.endswith("csv") else table.to_parquet)(f"season/{name}", index=False)


def written(folder="out"):
    """A file that is written again gets a new inode or time."""
    stats = {name: Path(folder, name).stat() for name in NAMES if Path(folder, name).exists()}
    return {name: (stat.st_ino, stat.st_mtime_ns) for name, stat in stats.items()}


def rewritten(before):
    return [name for name, stamp in written().items() if before.get(name) != stamp]


@pytest.mark.parametrize("command", ["complete", "filter"])
def test_each_file_comes_out_as_it_would_alone_and_a_bad_one_stops_nothing(unimtd, season, command):
    Path("season/a_note.csv").write_text("hello\nworld\n")
    message = unimtd(command, "season", "--out=season/out", fails=True)
    assert "Left out 1 file: a_note.csv" in message
    for name in NAMES:
        alone = Path("alone").with_suffix(Path(name).suffix)
        unimtd(command, f"season/{name}", f"--out={alone}")
        assert alone.read_bytes() == Path("season/out", name).read_bytes()
    Path("season/a_note.csv").unlink()
    unimtd(command, "season", "--out=season/out")
    assert not Path("season/out/out").exists()


def test_a_rerun_does_only_what_is_unfinished_or_has_changed(unimtd, season, monkeypatch):
    save = saving.save

    def stop_at_b(path, *rest):
        if path.name == "b.csv":
            path.parent.mkdir()
            path.with_name(".partial-1-b.csv").write_text("As a kill leaves it")
            raise KeyboardInterrupt
        save(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(saving, "save", stop_at_b)
        unimtd("filter", "season", "--out=out")
    before = written()
    unimtd("filter", "season", "--out=out")
    assert list(before) == NAMES[:1] and rewritten(before) == NAMES[1:]
    assert [path.name for path in Path("out/away").iterdir()] == ["b.csv"]

    before = written()
    os.utime("season/c.parquet", (0, 0))
    Path("out/a.csv").unlink()
    unimtd("filter", "season", "--out=out")
    assert rewritten(before) == ["a.csv", "c.parquet"]
    for change in (["--fps=16"], ["--fps=16", "--checkpoint=pedestrian"]):
        before = written()
        unimtd("filter", "season", "--out=out", *change)
        assert rewritten(before) == NAMES


@pytest.mark.parametrize(
    "line, cause",
    [
        ("season --out=season", "never written over"),
        ("season/away --out=season", "never written over"),
        ("season --out=season/a.csv", "must be one too"),
        ("season --out=out --plot=out.png", "draws one file"),
        ("season --out=out --checkpoint=genral", "Did you mean"),
        ("season/a.csv --out=out.csv --distributed", "name a folder"),
    ],
)
def test_a_mistake_is_refused_before_any_file(unimtd, season, line, cause):
    assert cause in unimtd("complete", *line.split(), fails=True)
    assert [path.name for path in Path().iterdir()] == ["season"]


def test_two_hosts_share_the_files_out(unimtd, season):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        hosts = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    processes = [
        launch(
            "-m",
            "unimtd_jax",
            "complete",
            "season",
            f"--out=out{index}",
            *hosts,
            f"--process_id={index}",
        )
        for index in range(2)
    ]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
    first, second = written("out0"), written("out1")
    assert first and second and sorted([*first, *second]) == NAMES
    unimtd("complete", "season/a.csv", "--out=alone.csv")
    shared = pd.read_csv("out0/a.csv" if "a.csv" in first else "out1/a.csv")
    pd.testing.assert_frame_equal(shared, pd.read_csv("alone.csv"))
