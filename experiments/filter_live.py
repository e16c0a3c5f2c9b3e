"""`online` on the hidden rows of real recordings, beside holding the position or the velocity.

python -m experiments.filter_live --split=validation
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from scipy.stats import gmean

import unimtd_jax
from experiments import cases, runs
from unimtd_jax.evaluation import report
from unimtd_jax.filter.gaussians import ELLIPSE_90
from unimtd_jax.inference.filtering import Filter

SPLIT = flags.DEFINE_enum("split", "test", ("validation", "test"), "Which recordings.")

_COLUMNS = {
    "error": "mean error",
    "over_hold": "over holding the position",
    "ratio": "over the better of that and constant velocity",
    "inside": "inside the 90% ellipse",
}


def figures(model: Filter, path: Path) -> dict[str, float]:
    truth = pd.read_parquet(path)
    axes = [name for name in "xyz" if name in truth]
    track = [name for name in ("scene", "agent", "keypoint") if name in truth]
    truth = truth.sort_values([*track, "time"], ignore_index=True)
    key = [*track, "time"]
    out = truth[key].merge(model.filter_table(cases.as_given(truth)), "left", on=key)

    group = truth.groupby(track).ngroup()
    seen = truth.loc[truth.observed, ["time", *axes]]
    steps = seen.groupby(group).diff()
    latest = seen.join(steps[axes].div(steps.time, axis=0).fillna(0).add_prefix("v"))
    latest = latest.reindex(truth.index).groupby(group).ffill()
    scored = ~truth.observed & latest.time.notna()
    travel = latest[[f"v{name}" for name in axes]].mul(truth.time - latest.time, axis=0).to_numpy()
    error, hold, coast = (
        np.linalg.norm((guess - truth[axes])[scored], axis=1).mean()
        for guess in (out[axes], latest[axes], latest[axes] + travel)
    )
    x, y = out.x - truth.x, out.y - truth.y
    determinant = out.var_x * out.var_y - out.cov_xy**2
    inside = out.var_y * x**2 - 2 * out.cov_xy * x * y + out.var_x * y**2 < ELLIPSE_90 * determinant
    values = error, error / hold, error / min(hold, coast), inside[scored].mean()
    return dict(zip(_COLUMNS, values, strict=True))


def main(_: list[str]) -> None:
    model = unimtd_jax.load_filter("online")
    paths = sorted(runs.data_path(f"recordings/{SPLIT.value}").glob("*.parquet"))
    rows = {path.stem: figures(model, path) for path in paths}
    means = {key: gmean([row[key] for row in rows.values()]) for key in ("over_hold", "ratio")}
    runs.publish(
        f"filter_live_{SPLIT.value}",
        f"# The filter on the {SPLIT.value} recordings",
        "On hidden rows after a track's first observation, in each recording's own unit.",
        report.table(rows | {"geometric mean": means}, _COLUMNS),
    )


if __name__ == "__main__":
    app.run(main)
