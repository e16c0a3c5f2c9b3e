"""The one loop under faults. It trains the model whose start-up is the quickest."""

import json
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import MICRO_FILTER, as_flags, assert_same_weights, finish, launch
from unimtd_jax.cli.main import main

pytestmark = pytest.mark.slow

STEPS = 240


def command(workdir, *more):
    return [
        "train",
        f"--workdir={workdir}",
        "--preset=pedestrian",
        "--filter.kind=one_to_one",
        f"--steps={STEPS}",
        "--save_every=10",
        *as_flags(MICRO_FILTER),
        *more,
    ]


def saved_steps(workdir):
    return sorted(
        int(path.name) for path in Path(workdir).glob("checkpoints/*") if path.name.isdigit()
    )


def start_and_wait(workdir):
    """A run that has got past its start-up."""
    log = workdir / "log.jsonl"
    begun, process = time.time_ns(), launch("-m", "unimtd_jax", *command(workdir))
    resumed_from = max(saved_steps(workdir), default=0)
    while not (
        log.exists()
        and log.stat().st_mtime_ns > begun
        and f'"step": {resumed_from + 2},' in log.read_text()
    ):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert main(command(workdir)) == 0
    return workdir


def test_repeated_kills_end_with_the_weights_of_an_unbroken_run(tmp_path, unbroken):
    rng, cut_saves = np.random.default_rng(0), 0
    for kill in range(5):
        process = start_and_wait(tmp_path)
        if kill % 2 == 0:  # These wait for a save to begin.
            while not any(tmp_path.glob("checkpoints/*tmp*")) and process.poll() is None:
                time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.3 if kill % 2 else 0.02))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        cut_saves += any(tmp_path.glob("checkpoints/*tmp*"))
    assert cut_saves
    assert main(command(tmp_path)) == 0
    assert_same_weights(tmp_path, unbroken)
    losses = [
        [
            line.get("loss")
            for line in map(json.loads, (each / "log.jsonl").read_text().splitlines())
        ]
        for each in (tmp_path, unbroken)
    ]
    assert losses[0] == losses[1]
    assert not [*tmp_path.glob(".partial*"), *tmp_path.glob("checkpoints/*tmp*")]


def test_sigterm_saves_first_and_a_second_run_is_refused(tmp_path, unimtd):
    process = start_and_wait(tmp_path)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "Another run is training" in unimtd(*command(tmp_path), fails=True)
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
    _, errors = process.communicate(timeout=100)
    reached = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["step"]
    assert saved_steps(tmp_path)[-1] == reached < STEPS
    assert "The same command resumes" in errors and process.returncode


def cut_off(checkpoint):
    for path in checkpoint.rglob("*"):
        if path.is_file() and "d" in path.parts:
            path.write_bytes(path.read_bytes()[:40])


def test_a_cut_off_checkpoint_gives_way_to_the_last_whole_one(unimtd, unbroken):
    run = Path(shutil.copytree(unbroken, "run"))
    cut_off(run / f"checkpoints/{STEPS}")
    unimtd(*command(run))
    assert_same_weights(run, unbroken)
    for step in saved_steps(run):
        cut_off(run / f"checkpoints/{step}")
    assert "is whole" in unimtd(*command(run), fails=True)
    assert_same_weights(run, unbroken)


def test_a_full_disk_loses_nothing(tmp_path, unbroken):
    assert main(command(tmp_path, "--stop_at=13")) == 0
    model = (tmp_path / "model.npz").read_bytes()
    for stop in (17, 20):  # The first fails on a checkpoint, and the second on the model.
        process = launch("-m", "unimtd_jax", *command(tmp_path, f"--stop_at={stop}"))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (6000, 6000))
        _, errors = process.communicate(timeout=300)
        assert process.returncode == 2 and "Traceback" not in errors
        assert errors.splitlines()[-1].startswith("unimtd: Cannot")
        assert saved_steps(tmp_path) == [10, 13] and (tmp_path / "model.npz").read_bytes() == model
        assert not [*tmp_path.glob(".partial*"), *tmp_path.glob("checkpoints/*tmp*")]
    finish(launch("-m", "unimtd_jax", *command(tmp_path)))
    assert_same_weights(tmp_path, unbroken)
