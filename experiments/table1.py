"""The paper's table 1: the shipped models, beside simple, learned and published baselines.

python -m experiments.table1
"""

from pathlib import Path

from absl import app, flags

from experiments import runs
from unimtd_jax import weights
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.baselines import BASELINES
from unimtd_jax.evaluation.metrics import Figures

CORPORA = flags.DEFINE_list("corpora", "soccer_u,nba,nfl", "Corpora in --data.")
STEPS = flags.DEFINE_integer("steps", 600, "Steps for each model that has to be trained.")

# From table 1 of Yang et al. (2025), which does not say which minADE it reports.
_QUOTED_COLUMNS = ("quoted", "oob", "step", "path_l", "path_d")
_QUOTED = {
    "soccer_u": {
        "LSTM": (186.93, 4.74e-5, 7.50, 652.98, 4542.78),
        "Transformer": (170.94, 6.59e-5, 6.66, 566.14, 4269.08),
        "SSSD": (118.71, 4.51e-5, 5.11, 425.98, 3252.66),
        "UniTraj": (94.59, 1.29e-5, 4.52, 349.73, 2805.79),
        "UniMTD": (13.65, 0, 0.95, 124.39, 1688.11),
    }
}
_COLUMNS = {"ade": "ADE", **report.BEST_OF, "quoted": "minADE, as published", **report.MOTION}


def as_printed() -> dict[str, Figures]:
    """The `paper` preset at a narrow width, and `default` on the very same number of scenes."""
    printed = runs.trained("table1/paper", {"flagfile": Path(__file__).with_name("paper.flags")})
    config = weights.load(printed)[0].config
    budget = {"steps": config.steps, "batch_size": config.batch_size}
    ours = runs.trained("table1/default", {"data": runs.data_path("soccer_u.npz")} | budget)
    return {
        f"{name}, {config.steps:,} steps": runs.headline(runs.scored(workdir, "soccer_u", "test"))
        for name, workdir in (("UniMTD as printed", printed), ("`default`", ours))
    }


def table(corpus: str) -> str:
    def train(preset: str) -> str:
        settings = {
            "data": runs.data_path(f"{corpus}.npz"),
            "preset": preset,
            "steps": STEPS.value,
            "batch_size": 16,
        }
        return str(runs.trained(f"table1/{corpus}_{preset}", settings))

    checkpoint = corpus if corpus in weights.SHIPPED else train("default")
    ours = runs.scored(checkpoint, corpus, "test", list(BASELINES))
    rows = {name: ours[name] for name in BASELINES}
    for name in ("LSTM", "Transformer"):
        rows[f"{name}, {STEPS.value} steps"] = runs.scored(train(name.lower()), corpus, "test")[
            "estimate"
        ]
    for name, figures in _QUOTED.get(corpus, {}).items():
        rows[f"{name} (quoted)"] = dict(zip(_QUOTED_COLUMNS, figures, strict=True))
    if corpus == "soccer_u":
        rows |= as_printed()
    rows |= {"this project": runs.headline(ours), "truth": ours["truth"]}
    details = {name: ours[name] for name in ("linear", "spline", "estimate", "samples")}
    tables = (
        report.table(rows, _COLUMNS),
        report.table(details, report.ERRORS),
        report.table(details, report.COVERAGE),
    )
    return "\n\n".join((f"## {corpus}", *tables))


def main(_: list[str]) -> None:
    note = "Test scenes. minADE is the best of 20. The samples' ADE is their weighted mean error."
    runs.publish("table1", "# Table 1", note, *map(table, CORPORA.value))


if __name__ == "__main__":
    app.run(main)
