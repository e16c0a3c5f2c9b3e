"""usage: unimtd demo [--out=DIR]

Hides parts of simulated five-a-side plays, completes them with weights that have never seen this
game, prints the errors beside interpolation, and saves a picture and a table to try commands on.

  unimtd demo --out=demo
"""

from pathlib import Path

from absl import flags

import unimtd_jax
from unimtd_jax.cli import common

_SCENES, _FRAMES = 40, 50


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The folder for demo.png and plays.csv.", "demo")


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    common.expect_inputs(inputs, 0)

    import numpy as np
    import pandas as pd

    from unimtd_jax import files, plot
    from unimtd_jax.data import masks, simulate
    from unimtd_jax.evaluation import report, scoring
    from unimtd_jax.evaluation.metrics import Benchmark

    model, out = unimtd_jax.load(), Path(values.out)
    corpus = simulate.sport(_SCENES, _FRAMES)
    truth = corpus.xy.reshape(_SCENES, _FRAMES, -1, 2)
    observed, family = masks.benchmark_masks(_SCENES, len(corpus.team))
    benchmark = Benchmark(truth, observed, family, corpus.bounds)
    scores = scoring.score_benchmark(
        model, corpus, benchmark, samples=0, baselines=("linear", "spline")
    )
    print(f"Mean error on hidden points, in metres:\n\n{report.table(scores, report.ERRORS)}\n")

    given, scene = np.where(observed[..., None], truth, np.nan), int(np.argmax(family == 3))
    completion = model.complete(given, team=corpus.team, fps=corpus.fps)
    plot.plot(
        completion, out / "demo.png", team=corpus.team, scene=scene, truth=truth, pitch="futsal"
    )
    rows = pd.MultiIndex.from_product(map(range, observed.shape), names=["scene", "frame", "agent"])
    table = pd.DataFrame(given.reshape(-1, 2).round(3), rows, ["x", "y"]).reset_index()
    with files.atomic(out / "plays.csv") as scratch:
        table.assign(team=corpus.team[table["agent"]]).to_csv(scratch, index=False)
    print(
        f"Saved {out / 'demo.png'}. Next, try:\n  unimtd complete {out / 'plays.csv'} "
        f"--out={out / 'full.csv'} --fps=10"
    )
