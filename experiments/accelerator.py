"""All that should be checked on a GPU or TPU, in one command.

python -m experiments.accelerator --peak_tflops=989

It compares the device's results with the CPU's, trains briefly in bfloat16 with a resume, and takes
the timings. It needs no data. It fails if the results differ, or the training does not learn.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import unimtd_jax
from experiments import runs, timing
from experiments.speed import device
from unimtd_jax import files
from unimtd_jax.data import simulate
from unimtd_jax.evaluation import report

ANSWERS = flags.DEFINE_string("answers", None, "Only write this process's results to this file.")
STEPS = flags.DEFINE_integer("steps", 400, "Steps of the short training run.")

# The mean distance from the CPU's answer, as a share of that from the truth.
_MOST_DIFFERENCE = 0.02


def answers() -> dict[str, np.ndarray]:
    """Each model's errors, as vectors, at the hidden points of simulated plays."""
    plays, found = simulate.sport(4, 600), {}
    for name, size, frames, samples in (("general", 1, 600, 0), ("nba", 2.3, 50, 20)):
        truth = size * plays.xy.reshape(-1, frames, *plays.xy.shape[1:])
        hidden = (np.arange(frames)[:, None] + 7 * np.arange(len(plays.team))) % 50 >= 35
        given = np.where(hidden[..., None], np.nan, truth)
        result = unimtd_jax.load(name).complete(given, team=plays.team, samples=samples)
        found[f"`{name}`, estimate"] = (result.xy - truth)[:, hidden]
        if result.samples is not None:
            found[f"`{name}`, samples"] = (result.samples - truth[:, None])[:, :, hidden]
        else:
            filtered = unimtd_jax.load_filter().filter(given, fps=plays.fps)
            found["`online`"] = np.nan_to_num(filtered.xy - truth)[:, hidden]
    return found


def trained(folder: Path) -> dict[str, float]:
    """The last validation of a run that is stopped halfway and resumed."""
    command = ["train", "--data=simulated_sport", f"--workdir={folder}", "--preset=tiny"]
    command += ["--precision=bfloat16", f"--steps={STEPS.value}"]
    runs.unimtd(*command, f"--stop_at={STEPS.value // 2}")
    runs.unimtd(*command)
    return json.loads((folder / "log.jsonl").read_text().splitlines()[-1])


def main(_: list[str]) -> str | None:
    if ANSWERS.value:
        files.write_arrays(Path(ANSWERS.value), answers())
        return None
    kind = jax.devices()[0].device_kind  # This starts JAX, before any thread does.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-m", __spec__.name, f"--answers={folder / 'cpu.npz'}"]
        # Nearly all of the time goes on compiling, which threads can share.
        with (
            subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}),
            ThreadPoolExecutor() as pool,
        ):
            jobs = pool.submit(answers), pool.submit(device.compiled)
            last = trained(folder / "run")
            ours, works = (job.result() for job in jobs)
        on_cpu = files.read_arrays(folder / "cpu.npz")
    timings = timing.table(device.timed(works))

    def size(vectors: np.ndarray) -> float:
        return float(np.linalg.norm(vectors, axis=-1).mean())

    rows = {name: {"share": size(ours[name] - cpu) / size(cpu)} for name, cpu in on_cpu.items()}
    runs.publish(
        "accelerator",
        f"# On {kind}, with JAX {jax.__version__}",
        report.table(rows, {"share": "distance from the CPU's answer, over its error"}),
        f"In bfloat16 and resumed halfway, {last['step']} steps of `tiny` validate at "
        f"{last['score']:.3f} m, and interpolation at {last['anchor_score']:.3f} m.",
        timings,
    )
    if not all(row["share"] < _MOST_DIFFERENCE for row in rows.values()):
        return "The device's results differ from the CPU's."
    return None if last["score"] < last["anchor_score"] else "The run has not learned."


if __name__ == "__main__":
    app.run(main)
