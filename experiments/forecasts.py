"""The field's forecasting test: ETH/UCY's five folds and SDD, all with the `forecast` preset.

python -m experiments.forecasts --cases=zara1,sdd --workdir=runs/forecasts

Each case is trained from scratch on its own training files, and leaves its checkpoint in
WORKDIR/CASE. The same command again resumes.
"""

from pathlib import Path

import jax
from absl import app, flags

from experiments import runs
from unimtd_jax.data.recipes import FOLDS
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.metrics import Figures

ALL_CASES = [*FOLDS, "sdd"]
CASES = flags.DEFINE_list("cases", ALL_CASES, "Which to train and score.")
WORKDIR = flags.DEFINE_string("workdir", "runs/forecasts", "Where corpora and checkpoints go.")
SPLIT = flags.DEFINE_enum("split", "test", ["test", "validation"], "The scenes to score.")
TRAIN = flags.DEFINE_list("train", [], "More settings for training, such as steps=100.")

_HEADINGS = {
    "min_ade_agent": "best of 20: ADE",
    "min_fde_agent": "FDE",
    "ade": "estimate: ADE",
    "fde": "FDE",
    "constant_ade": "constant velocity: ADE",
    "constant_fde": "FDE",
    "coverage": "within radius",
}


def measure(case: str) -> Figures:
    corpus = Path(WORKDIR.value) / f"{case}.npz"
    if case == "sdd":
        runs.unimtd("prepare", runs.data_path("sdd"), "--format=sdd", f"--out={corpus}")
    else:
        source = runs.data_path("pedestrians")
        runs.unimtd("prepare", source, "--format=eth_ucy", f"--fold={case}", f"--out={corpus}")
    settings = {"data": corpus, "preset": "forecast"} | dict(
        each.split("=") for each in TRAIN.value
    )
    workdir = runs.trained(case, settings, WORKDIR.value)
    scores = runs.scored(workdir, corpus, SPLIT.value, ["constant velocity"])
    jax.clear_caches()
    constant = {f"constant_{key}": scores["constant velocity"][key] for key in ("ade", "fde")}
    return scores["samples"] | scores["estimate"] | constant


def main(_: list[str]) -> None:
    if unknown := set(CASES.value) - set(ALL_CASES):
        raise app.UsageError(f"No case is named {unknown.pop()}: choose from {ALL_CASES}.")
    rows = {case: measure(case) for case in CASES.value}
    if set(FOLDS) <= set(rows):
        folds = {fold: rows.pop(fold) for fold in FOLDS}
        rows = folds | {"ETH/UCY mean": runs.mean_of(list(folds.values()))} | rows
    note = (
        f"{SPLIT.value.capitalize()} scenes: 12 frames from 8, in metres, or pixels for `sdd`. The "
        "best of 20 is picked for each agent, and for ADE and FDE apart."
    )
    table = report.table(rows, _HEADINGS, digits=3)
    if set(CASES.value) == set(ALL_CASES) and SPLIT.value == "test" and not TRAIN.value:
        runs.publish("forecasts", "# Forecasts", note, table)
    else:  # A part must not replace the whole table.
        print(note, table, sep="\n\n")


if __name__ == "__main__":
    app.run(main)
