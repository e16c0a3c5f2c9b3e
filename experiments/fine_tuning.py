"""What fine-tuning `general` on a gappy file gains on that file's real gaps.

python -m experiments.fine_tuning
"""

from pathlib import Path

import pandas as pd
from absl import app, flags

import unimtd_jax
from experiments import cases, runs
from unimtd_jax import files
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.recording import score_against

CASES = flags.DEFINE_list("cases", "match,traffic,corridor", "Which validation recordings.")


def ratios(name: str) -> dict[str, float]:
    table = pd.read_parquet(runs.data_path(f"recordings/validation/{name}.parquet"))
    given = Path(runs.RUNS.value) / f"fine_tuning/{name}.parquet"
    with files.atomic(given) as scratch:
        cases.as_given(table).to_parquet(scratch)
    tuned = runs.trained(f"fine_tuning/{name}", {"data": given, "init": "general"})
    tracks, truth = cases.read(table)
    return {
        column: score_against(unimtd_jax.load(each), tracks, truth).scores["estimate"]["ratio"]
        for column, each in {"before": "general", "after": tuned}.items()
    }


def main(_: list[str]) -> None:
    runs.publish(
        "fine_tuning",
        "# Fine-tuning",
        "Mean error on the hidden rows of validation recordings, over the best interpolation.",
        report.table(
            {name: ratios(name) for name in CASES.value},
            {"before": "`general`", "after": "fine-tuned on the file's observed rows"},
            digits=3,
        ),
    )


if __name__ == "__main__":
    app.run(main)
