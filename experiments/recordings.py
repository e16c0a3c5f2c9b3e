"""Scores `general` on real recordings that it was not trained on.

python -m experiments.recordings
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from scipy.stats import gmean

import unimtd_jax
from experiments import cases, runs
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.metrics import Figures
from unimtd_jax.evaluation.recording import score_on_trials, score_result
from unimtd_jax.inference.completer import Completer
from unimtd_jax.inference.evidence import GUIDES
from unimtd_jax.tracks import BALL, Positions, Result, Tracks

CHECKPOINT = flags.DEFINE_string("checkpoint", "general", "The model to score.")
PARTS = flags.DEFINE_list("parts", "validation,test,others", "Which tables to make.")

SAMPLES = 8
# Motion is measured over this many rows, so that a tracker's jitter does not count.
_STRIDE = 5
_SPRINT = 5.5  # m/s


def recordings(split: str) -> Iterator[tuple[str, Tracks, Positions]]:
    for path in sorted(Path(runs.data_path(f"recordings/{split}")).glob("*.parquet")):
        yield path.stem, *cases.read(pd.read_parquet(path))


def accuracy(result: Result, truth: Positions) -> Figures:
    found = score_result(result, truth)
    errors = {name: figures["ade"] for name, figures in found.scores.items()}
    worst = {"worst": found.worst[0][1]} if found.worst else {}
    return found.scores["estimate"] | errors | worst | {"rival": errors[found.rival]}


def realism(result: Result, truth: Positions) -> Figures:
    """Sampled paths over the true ones, on hidden rows."""
    known = ~np.isnan(truth[:, 0])
    draws = np.stack([draw.position[known] for draw in result.draws()])
    hidden, track, truth = result.tracks.wanted[known], result.tracks.track[known], truth[known]
    rows = np.flatnonzero(
        hidden[_STRIDE:-_STRIDE] & (track[: -2 * _STRIDE] == track[2 * _STRIDE :])
    )

    def size(vectors: np.ndarray) -> float:
        return np.linalg.norm(vectors, axis=-1).mean()

    def change(paths: np.ndarray, weights: tuple[int, ...]) -> float:
        return size(
            sum(each * paths[..., rows + lag * _STRIDE, :] for lag, each in enumerate(weights))
        )

    motion = {"travel": (0, -1, 1), "acceleration": (1, -2, 1)}
    return {
        name: change(draws, weights) / change(truth, weights) for name, weights in motion.items()
    } | {"spread": size(np.diff(draws[:, hidden], axis=0)) / size((draws - truth)[:, hidden])}


def distance_run(result: Result, truth: Positions) -> str:
    """Of each player, in all and above sprinting speed."""
    tracks = result.tracks
    counted = (np.diff(tracks.track) == 0) & ~np.isnan(np.diff(truth[:, 0]))
    players = tracks.team != BALL

    def run(position: Positions) -> np.ndarray:
        metres = np.where(counted, np.linalg.norm(np.diff(position, axis=0), axis=1), 0)
        fast = metres > _SPRINT * np.diff(tracks.time)
        return np.array(
            [np.bincount(tracks.track[1:], each)[players] for each in (metres, metres * fast)]
        )

    true, rows = run(truth), {}
    draws = np.mean([run(draw.position) for draw in result.draws()], 0)
    for name, (total, sprint) in {
        "truth": true,
        "mean of the samples": draws,
        "estimate": run(result.position),
    }.items():
        off = 100 * np.abs(total / true[0] - 1)
        rows[name] = {
            "total": total.mean(),
            "off": off.mean(),
            "most": off.max(),
            "sprint": sprint.mean(),
        }
    headings = {"total": "m a player", "off": "mean error, %", "most": "greatest error, %"}
    return report.table(rows, headings | {"sprint": f"m a player above {_SPRINT} m/s"})


def with_means(rows: dict[str, Figures], *keys: str) -> dict[str, Figures]:
    return rows | {
        "geometric mean": {key: gmean([row[key] for row in rows.values()]) for key in keys}
    }


def validation(model: Completer) -> Iterator[str]:
    rows = {}
    for name, tracks, truth in recordings("validation"):
        rows[name] = {
            part: accuracy(model.complete_tracks(tracks, heard=heard), truth)["ratio"]
            for part, heard in {
                "guides": GUIDES,
                "network": ["network"],
                "both": [*GUIDES, "network"],
            }.items()
        } | {"predicted": score_on_trials(model, tracks).scores["estimate"]["ratio"]}
    headings = {"guides": "the guides alone", "network": "the network alone", "both": "both"}
    yield "Mean error on hidden rows, over that of the best interpolation."
    yield report.table(
        with_means(rows, *headings, "predicted"),
        headings | {"predicted": "as `evaluate` predicts it"},
        digits=3,
    )


def test(model: Completer) -> Iterator[str]:
    rows, run = {}, ""
    for name, tracks, truth in recordings("test"):
        result = model.complete_tracks(tracks, SAMPLES)
        rows[name] = accuracy(result, truth) | realism(result, truth)
        run = distance_run(result, truth) if name == "match" else run
    headings = {
        "rival": "best interpolation",
        "estimate": "`general`",
        "ratio": "ratio",
        "worst": "worst large track",
    }
    headings |= {"coverage": "within radius"} | {
        name: name for name in ("travel", "acceleration", "spread")
    }
    yield f"Mean errors on hidden rows; and {SAMPLES} samples beside the truth."
    yield report.table(with_means(rows, "ratio"), headings, digits=3)
    yield "## Distance run on the match"
    yield run


def others(model: Completer) -> Iterator[str]:
    rows = {}
    for name, (tables, rates) in cases.with_gaps().items():
        given = (cases.read(table, fps) for table, fps in zip(tables, rates, strict=True))
        figures = [accuracy(model.complete_tracks(tracks), truth) for tracks, truth in given]
        rows[name] = {
            key: np.average(
                [each[key] for each in figures], weights=[each["points"] for each in figures]
            )
            for key in ("linear", "spline", "estimate", "coverage")
        }
    yield "Mean errors on hidden rows."
    headings = {
        "linear": "linear",
        "spline": "spline",
        "estimate": "`general`",
        "coverage": "within radius",
    }
    yield report.table(rows, headings, digits=3)

    truth = cases.forecasting_scenes(pd.read_parquet(runs.data_path("sdd/test.parquet")))
    given, past = truth.copy(), cases.FORECAST_PAST
    given[:, past:] = np.nan
    present = ~np.isnan(truth[..., 0])
    found = model.complete(given, present, fps=2.5, samples=20)
    assert found.samples is not None
    last, ahead = (
        truth[:, past - 1 : past],
        np.arange(1, cases.FORECAST_FRAMES - past + 1)[:, None, None],
    )
    guesses = {
        "constant velocity": (last + ahead * (last - truth[:, past - 2 : past - 1]))[:, None],
        "`general`": found.xy[:, None, past:],
        "`general`, best of 20 per agent": found.samples[:, :, past:],
    }
    forecasts = {}
    for name, guess in guesses.items():
        error = np.linalg.norm(
            guess - truth[:, None, past:], axis=-1
        )  # [scenes, guesses, time, agents]
        forecasts[name] = {
            key: each.min(1)[present[:, 0]].mean()
            for key, each in (("ade", error.mean(2)), ("fde", error[:, :, -1]))
        }
    yield "## Forecasts on the Stanford Drone Dataset"
    yield report.table(forecasts, {"ade": "ADE, px", "fde": "FDE, px"})


def main(_: list[str]) -> None:
    model = unimtd_jax.load(CHECKPOINT.value)
    for name in PARTS.value:
        title, part = {
            "validation": ("Real recordings: validation", validation),
            "test": ("Real recordings: test", test),
            "others": ("Other unseen data", others),
        }[name]
        runs.publish(f"recordings_{name}", f"# {title}", *part(model))


if __name__ == "__main__":
    app.run(main)
