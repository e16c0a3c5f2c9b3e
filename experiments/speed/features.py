"""Each feature, through the command line and through Python, on a small and a large recording."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import unimtd_jax
from experiments.speed import workloads
from experiments.speed.workloads import FPS, TEAM
from experiments.timing import Row, command
from unimtd_jax import plot
from unimtd_jax.data import recipes
from unimtd_jax.evaluation.recording import score_against, score_on_trials
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Tracks

_FRAMES = {"20 s": 20 * FPS, "10 min": 600 * FPS}

# The command, and the same work in Python, on data in memory; if there is such a call.
Feature = tuple[str, Callable[[], Any] | None]


def features(folder: Path) -> Iterator[Row]:
    yield "seconds", *(f"{way}, {size}" for size in _FRAMES for way in ("command", "Python"))
    rows: dict[str, list[str]] = {}
    for frames in _FRAMES.values():
        for name, (line, call) in _prepared(folder, frames).items():
            stdin = (folder / "frames.jsonl").read_bytes() if " - " in line else b""

            def run(line: str = line, stdin: bytes = stdin) -> None:
                shutil.rmtree(folder / "out", ignore_errors=True)
                command(folder, line, stdin=stdin)

            rows.setdefault(name, []).extend(
                f"{_once_compiled(each, folder):.2f}" if each else "" for each in (run, call)
            )
    yield from ((name, *times) for name, times in rows.items())


def _once_compiled(work: Callable[[], Any], folder: Path) -> float:
    """The time of a run in which no program had to be compiled or loaded for the first time."""
    import jax

    def programs() -> tuple[int, int]:
        return len(list(folder.glob("cache/*"))), len(jax.devices()[0].client.live_executables())

    for _ in range(2):
        before, started = programs(), time.perf_counter()
        work()
        elapsed = time.perf_counter() - started
        if programs() == before:
            break
    return elapsed


def _prepared(folder: Path, frames: int) -> dict[str, Feature]:
    """Writes the files that the commands name."""
    from kloppy import metrica

    model, online = unimtd_jax.load(), unimtd_jax.load_filter()
    xy, whole = workloads.match(frames), workloads.wandering(frames)
    table, wide = workloads.long_table(xy), workloads.wide_table(xy)
    body, fixes = workloads.keypoint_table(xy), workloads.fix_table(xy)
    tables = {"long": table, "truth": workloads.long_table(whole), "body": body, "fixes": fixes}
    (folder / "season").mkdir(exist_ok=True)
    for name, each in (tables | {f"season/{number}": table for number in range(3)}).items():
        each.to_csv(folder / f"{name}.csv", index=False)
    wide.to_excel(folder / "wide.xlsx", index=False)
    np.savez(folder / "arrays.npz", xy=xy, team=TEAM, fps=FPS)
    workloads.write_metrica(xy, folder)
    dataset = metrica.load_tracking_csv(folder / "home.csv", folder / "away.csv")
    live = [
        {agent: point for agent, point in enumerate(frame) if point[0] == point[0]}
        for frame in xy.tolist()
    ]
    lines = (json.dumps({"frame": number, "tracks": each}) for number, each in enumerate(live))
    (folder / "frames.jsonl").write_text("\n".join(lines))
    full = model.complete_table(table, fps=FPS)
    full.to_csv(folder / "full.csv", index=False)
    tracks, truth = (Tracks.from_grid(each[None], fps=FPS) for each in (xy, whole))
    pitch = ",".join(map(str, [*whole.min((0, 1)), *whole.max((0, 1))]))

    def complete(**options: Any) -> Feature:
        flags = " ".join(f"--{name}={value}" for name, value in options.items())
        line = f"complete long.csv --out=out/full.csv --fps={FPS} {flags}"
        return line, lambda: model.complete_table(table, fps=FPS, **options)

    def stream() -> None:
        tracker = online.stream(FPS)
        for frame in live:
            tracker.update(frame)

    def picture(suffix: str) -> Feature:
        line = f"plot full.csv --out=out/play.{suffix} --frames=100,150"
        return line, lambda: plot.plot(full, folder / f"play.{suffix}", frames=(100, 150))

    return {
        "a long table": complete(),
        "5 samples": complete(samples=5),
        "a forecast of 2 s": complete(horizon=2 * FPS),
        "within a pitch": complete(pitch=pitch),
        "denoised": (complete(denoise=True)[0], None),
        "arrays": (
            "complete arrays.npz --out=out/full.npz",
            lambda: model.complete(xy, team=TEAM, fps=FPS),
        ),
        "a wide table, as a workbook": (
            f"complete wide.xlsx --out=out/full.xlsx --fps={FPS}",
            lambda: model.complete_table(wide, fps=FPS),
        ),
        "keypoints in 3-D, with confidence": (
            f"complete body.csv --out=out/full.parquet --fps={FPS} --min_confidence=0.5",
            lambda: model.complete_table(body, fps=FPS, min_confidence=0.5),
        ),
        "uneven GPS fixes, with `every`": (
            "complete fixes.csv --out=out/full.csv --every=300",
            lambda: model.complete_table(fixes, every=300),
        ),
        "a provider's match, through kloppy": (
            "complete home.csv away.csv --format=kloppy:metrica --out=out/full.parquet",
            lambda: model.complete_dataset(dataset),
        ),
        "a folder of three files": (f"complete season --out=out --fps={FPS}", None),
        "`filter`": (
            f"filter long.csv --out=out/clean.csv --fps={FPS}",
            lambda: online.filter_table(table, fps=FPS),
        ),
        "`filter`, as a stream": (f"filter - --fps={FPS}", stream),
        "`evaluate`": (
            f"evaluate --data=long.csv --fps={FPS}",
            lambda: score_on_trials(model, tracks),
        ),
        "`evaluate --truth`": (
            f"evaluate --data=long.csv --truth=truth.csv --fps={FPS}",
            lambda: score_against(model, tracks, truth.position),
        ),
        "`prepare`": (
            f"prepare long.csv --out=out/corpus.npz --fps={FPS}",
            lambda: recipes.prepare([folder / "long.csv"], ReadOptions(fps=FPS)),
        ),
        "`plot`, 50 frames": picture("png"),
        "`plot`, animated": picture("gif"),
    }
