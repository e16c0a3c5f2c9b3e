"""Times every command, through the command line and Python, cold and warm, beside its peers.

pip install ".[benchmark]"
python -m experiments.benchmark

On an accelerator, run `python -m experiments.accelerator` first.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags
from tabulate import tabulate

import unimtd_jax
from experiments import peers, runs
from experiments.timing import model_call, seconds
from unimtd_jax import mesh as meshes
from unimtd_jax.config import preset
from unimtd_jax.data import recipes, simulate
from unimtd_jax.evaluation.recording import score_on_trials
from unimtd_jax.inference.completer import Completer
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Tracks
from unimtd_jax.training.completion import CompletionTask
from unimtd_jax.training.step import Stepper

PARTS = flags.DEFINE_list("parts", "commands,python,scaling,peers,device", "Which tables to make.")
MINUTES = flags.DEFINE_integer("minutes", 90, "Length of the large match.")
PEAK = flags.DEFINE_float(
    "peak_tflops", 0, "The device's peak, such as 989 for an H100 in bfloat16."
)

Row = tuple[str, ...]
# A small go-between, as a child's peak memory starts from its parent's.
_PROBE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_TEAM = np.repeat([0, 1, 2], [1, 11, 11])


def match(frames: int, agents: int = 23) -> np.ndarray:
    """Players who wander at 25 fps, each hidden for a third of the time, in gaps of up to 20 s."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(frames + agents)
    pushes = rng.normal(size=(frames, agents, 2)) + 0.7 * rng.normal(size=(frames, 1, 2))
    xy = rng.uniform(0, 80, (agents, 2)) + lfilter([0.012], np.poly([0.98, 0.998]), pushes, axis=0)
    for path in xy.swapaxes(0, 1):
        lengths = np.exp(rng.uniform(0, np.log(min(500, frames / 5)), (frames // 5 + 2, 1))) * [
            2,
            1,
        ]
        path[np.searchsorted(np.cumsum(lengths) + 2, np.arange(frames)) % 2 == 1] = np.nan
    return xy.round(2)


def table_of(xy: np.ndarray) -> pd.DataFrame:
    rows = pd.MultiIndex.from_product(map(range, xy.shape[:2]), names=["frame", "agent"])
    table = pd.DataFrame(xy.reshape(-1, 2), rows, ["x", "y"]).reset_index()
    return table.assign(team=_TEAM[table["agent"]])


def process(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds and peak gigabytes of a new process, whose compilation cache is in `folder`."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    command = [sys.executable, "-c", _PROBE, sys.executable, *arguments]
    elapsed, kilobytes = subprocess.run(
        command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.split()
    return float(elapsed), int(kilobytes) / 1e6


def commands(folder: Path) -> Iterator[Row]:
    yield "command", "first run, s", "second run, s", "peak GB"
    table_of(match(500)).to_csv(folder / "small.csv", index=False)
    table_of(match(MINUTES.value * 1500)).to_csv(folder / "match.csv", index=False)
    lines = ["--help", "demo"]
    for name in ("small", "match"):
        lines += [
            f"complete {name}.csv --out=out.csv --fps=25",
            f"filter {name}.csv --out=out.csv --fps=25",
            f"evaluate --data={name}.csv --fps=25",
            f"prepare {name}.csv --out={name}.npz --fps=25",
        ]
    lines += [
        f"train --data={name}.npz --preset=tiny --steps=100 --workdir={name}RUN"
        for name in ("small", "match")
    ]
    for line in lines:
        with tempfile.TemporaryDirectory() as cache:
            (folder / "cache").symlink_to(cache)
            (cold, _), (warm, memory) = (
                process(folder, "-m", "unimtd_jax", *line.replace("RUN", run).split())
                for run in "12"
            )
            (folder / "cache").unlink()
        yield (
            f"`unimtd {line.split(' --out')[0].split(' --workdir')[0]}`",
            f"{cold:.2f}",
            f"{warm:.2f}",
            f"{memory:.2f}",
        )
    elapsed, memory = process(folder, "-c", peers.PANDAS)
    yield "pandas: read, interpolate and write match.csv", "", f"{elapsed:.2f}", f"{memory:.2f}"


def python(folder: Path) -> Iterator[Row]:
    yield "call", "first, s", "again, s"
    model, online = unimtd_jax.load(), unimtd_jax.load_filter()
    for frames in (500, 15_000):
        xy, path = match(frames), folder / "python.csv"
        table = table_of(xy)
        table.to_csv(path, index=False)
        calls = {
            "complete": lambda xy=xy: model.complete(xy, team=_TEAM, fps=25),
            "complete, 20 samples": lambda xy=xy: model.complete(
                xy, team=_TEAM, fps=25, samples=20
            ),
            "complete_table": lambda table=table: model.complete_table(table, fps=25),
            "filter": lambda xy=xy: online.filter(xy, fps=25),
            "evaluate": lambda xy=xy: score_on_trials(model, Tracks.from_grid(xy[None])),
            "prepare": lambda path=path: recipes.prepare([path], ReadOptions()),
        }
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            yield (
                f"{name}, {frames:,} frames of 23 agents",
                f"{time.perf_counter() - started:.3f}",
                f"{seconds(call, 0.3):.3f}",
            )


def scaling(_: Path) -> Iterator[Row]:
    yield "call", "2,000 frames of 23 agents, s", "ten times the frames", "ten times the agents"
    for name, call in (
        ("complete", unimtd_jax.load().complete),
        ("filter", unimtd_jax.load_filter().filter),
    ):
        base, *larger = (
            seconds(lambda xy=xy, call=call: call(xy, fps=25))
            for xy in (match(2000), match(20_000), match(2000, 230))
        )
        yield name, f"{base:.3f}", *(f"{each / base:.1f} times" for each in larger)


def against_peers(_: Path) -> Iterator[Row]:
    yield "work", "this project", "beside", "ratio"

    def row(work: str, ours: float, other: str, theirs: float) -> Row:
        return (
            work,
            f"{1e3 * ours:.3g} ms",
            f"{other}: {1e3 * theirs:.4g} ms",
            f"{theirs / ours:.3g}",
        )

    for name, agents in (("nba", 11), ("soccer_u", 23)):
        model = unimtd_jax.load(name)
        for scenes in (1, 16):
            sampled, alone = (
                seconds(model_call(model, scenes, agents, samples)) / scenes for samples in (20, 0)
            )
            yield row(
                f"`{name}`, a scene's estimate, in batches of {scenes}",
                alone,
                "with 20 samples",
                sampled,
            )
    xy = simulate.sport(1, 50).xy * 2
    xy[15:35] = np.nan
    nba, team = unimtd_jax.load("nba"), np.repeat([0, 1, 2], [1, 5, 5])
    if importlib.util.find_spec("pypots"):
        ours = seconds(lambda: nba.complete(xy, team=team, samples=20))
        yield row(
            "`complete`, 20 samples of 50 frames and 11 agents",
            ours,
            "PyPOTS CSDI",
            seconds(peers.csdi(xy, 20)),
        )
    for tracks in (23, 1000):
        frames = [
            dict(enumerate(frame.tolist()))
            for frame in np.random.default_rng(0).normal(size=(50, tracks, 2)).cumsum(0)
        ]
        tracker, clock = unimtd_jax.load_filter().stream(25), iter(range(10**9))
        ours = seconds(lambda t=tracker, f=frames, c=clock: t.update(f[next(c) % 50]).mean)
        if importlib.util.find_spec("filterpy"):
            yield row(
                f"one live frame of {tracks:,} tracks",
                ours,
                "filterpy IMM",
                seconds(peers.imm(frames)),
            )
    tracker, times = unimtd_jax.load_filter().stream(25, patience=10), []
    for frame in range(2000):
        started = time.perf_counter()
        tracker.update({frame + index: (frame, index) for index in range(23)})
        times.append(time.perf_counter() - started)
    yield row(
        "a frame of 23 tracks with a new id, median",
        float(np.median(times)),
        "the slowest of 2,000",
        max(times),
    )


def device(_: Path) -> Iterator[Row]:
    yield (
        "11 agents",
        "one scene, 20 samples, ms",
        "sampling, scenes/s",
        "training, scenes/s",
        "training, TFLOP/s",
    )
    on_cpu = jax.default_backend() == "cpu"
    for name, batch in (("default", 32 if on_cpu else 1024), ("paper", 1 if on_cpu else 64)):
        batch *= jax.device_count()
        config = preset(name, {"batch_size": batch})
        task, mesh = CompletionTask(config, {"": [simulate.sport()]}), meshes.make_mesh(config.mesh)
        stepper, part, steps = (
            Stepper(task, mesh),
            meshes.put(task.parts[0], meshes.replicated(mesh)),
            np.int32(2 if on_cpu else 20),
        )
        state = [stepper.first_state()]
        advance = stepper.advance.lower(state[0], part, steps).compile()
        model = Completer(
            task.card,
            {
                "params": jax.device_get(state[0].params),
                "measured": {"radius_scale": np.ones(2, np.float32)},
            },
        )

        def train(
            state: list = state,
            advance: jax.stages.Compiled = advance,
            inputs: tuple = (part, steps),
        ) -> object:
            state[0], metrics = advance(state[0], *inputs)
            return metrics

        step_seconds = seconds(train) / steps
        # XLA counts the body of a loop once, which is one step.
        flops = (
            stepper.advance.lower(state[0], part, steps).cost_analysis()["flops"]
            / step_seconds
            / 1e12
        )
        one, many = (
            seconds(model_call(model, scenes, 11, 20)) for scenes in (jax.device_count(), batch)
        )
        share = f" ({flops / PEAK.value / jax.device_count():.0%} of peak)" if PEAK.value else ""
        yield (
            f"`{name}`",
            f"{1e3 * one:.3g}",
            f"{batch / many:.4g}",
            f"{batch / step_seconds:.4g}",
            f"{flops:.3g}{share}",
        )


TABLES = {
    "commands": commands,
    "python": python,
    "scaling": scaling,
    "peers": against_peers,
    "device": device,
}


def table(name: str, folder: Path) -> str:
    return tabulate(list(TABLES[name](folder)), "firstrow", "github", disable_numparse=True)


def main(_: list[str]) -> None:
    hardware = json.dumps(
        {
            "jax": jax.__version__,
            "device": jax.devices()[0].device_kind,
            "cores": len(os.sched_getaffinity(0)),
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in PARTS.value:
            found = table(name, Path(folder))
            runs.publish(f"speed_{name}", f"# Speed: {name}", f"`{hardware}`", found)


if __name__ == "__main__":
    app.run(main)
