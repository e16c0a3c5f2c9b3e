"""The filter paper's table 1 and its figures 2 and 3; and `online` on real tracks.

python -m experiments.filter_paper
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags
from matplotlib.figure import Figure
from scipy.stats import gmean

import unimtd_jax
from experiments import runs
from unimtd_jax import io, weights
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.kalman import Kalman
from unimtd_jax.filter import simulator
from unimtd_jax.filter.gaussians import ELLIPSE_90
from unimtd_jax.filter.losses import NoisyTracks
from unimtd_jax.filter.simulator import PAPER_CELLS, Faults
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.plot import filtering
from unimtd_jax.training.filtering import FilterTask
from unimtd_jax.training.printed_filter import PrintedFilterTask

TRACKS = flags.DEFINE_integer("tracks", 10_000, "Simulated test tracks in each cell.")
STEPS = flags.DEFINE_integer("steps", 2500, "Steps of training each reference model.")

# Training draws its keys from a seed of 0.
_TEST_KEY, _TUNING_KEY = 1001, 1002
# Every simulated walk starts at the origin, and a model that sees positions can learn that.
_ELSEWHERE = np.array([0.6, 0.8], np.float32)
_REAL_FAULTS = {
    "ETH, noise 0.05 m": ("eth", Faults(0.1, 0.1, 0.05, 0.5)),
    "ETH, noise 0.15 m": ("eth", Faults(0.1, 0.1, 0.15, 1.5)),
    "Soccer-U, noise 2 px": ("soccer_u", Faults(0.1, 0.1, 2.0, 40.0)),
    "Soccer-U, noise 8 px": ("soccer_u", Faults(0.1, 0.1, 8.0, 80.0)),
}


def error(xy: Any, tracks: NoisyTracks) -> float:
    return float(np.average(np.linalg.norm(xy - tracks.truth, axis=-1), weights=tracks.weight))


def filtered(name: str, tracks: NoisyTracks, scale: float = 1.0) -> tuple[float, float]:
    """The error, and how often the 90% ellipse holds the truth from the third frame on."""
    given = np.where(tracks.seen[..., None], tracks.observation.astype(float), np.nan).swapaxes(
        0, 1
    )
    result = unimtd_jax.load_filter(name).filter(
        scale * given, fps=float(tracks.fps[0]), keep_jumps=True
    )
    xy, covariance = (
        result.xy.swapaxes(0, 1) / scale,
        result.covariance.swapaxes(0, 1)[:, 2:].astype(float) / scale**2,
    )
    miss = (xy - tracks.truth)[:, 2:]
    squared = np.einsum(
        "...i,...ij,...j", miss, np.linalg.inv(covariance + 1e-18 * np.eye(2)), miss
    )
    return error(xy, tracks), float(np.average(squared <= ELLIPSE_90, weights=tracks.weight[:, 2:]))


def kalman_error(tuning: NoisyTracks, tracks: NoisyTracks) -> float:
    kalman = Kalman.tuned(*tuning[:4])
    return error(kalman.run(tracks.observation, tracks.seen)[0], tracks)


def reference(kind: str) -> Any:
    settings = {
        "preset": "pedestrian",
        "filter.kind": kind,
        "filter.frames": 20,
        "steps": STEPS.value,
    }
    if kind == "printed":  # As many steps as `pedestrian` had.
        settings = {"preset": "filter_paper", "steps": weights.load("pedestrian")[0].step}
    card, variables = weights.load(runs.trained(f"filter/{kind}", settings))
    task = (PrintedFilterTask if kind == "printed" else FilterTask)(card.config, {})
    return jax.jit(lambda tracks: task.estimate(variables["params"], tracks)[0])


def simulated_table() -> str:
    references = {kind: reference(kind) for kind in ("printed", "one_to_one", "encoder")}
    rows = {}
    for faults, published in PAPER_CELLS.items():
        tracks, tuning = (
            jax.device_get(simulator.pedestrians(jax.random.key(key), count, faults))
            for key, count in ((_TEST_KEY, TRACKS.value), (_TUNING_KEY, 2000))
        )
        row = {"paper": published, "kalman": kalman_error(tuning, tracks)}
        row |= {
            kind: error(np.asarray(estimate(tracks)), tracks)
            for kind, estimate in references.items()
        }
        moved = tracks._replace(observation=tracks.observation + _ELSEWHERE)
        row["moved"] = error(np.asarray(references["printed"](moved)) - _ELSEWHERE, tracks)
        for name in ("pedestrian", "online"):
            row[name], row[f"{name}_inside"] = filtered(name, tracks)
        row["millimetres"] = filtered("online", tracks, scale=1000)[0]
        rows[
            f"{faults.missing:.0%} missing, {faults.outliers:.0%} outliers, noise {faults.noise}"
        ] = row
    errors = {
        "paper": "paper (quoted)",
        "printed": "the cycle as printed",
        "moved": "the same, 1 m away",
        "one_to_one": "one-to-one",
        "encoder": "encoder",
        "kalman": "Kalman, tuned per cell",
        "pedestrian": "pedestrian",
        "online": "online",
        "millimetres": "online, run in mm",
    }
    ratios = {key: gmean([row["paper"] / row[key] for row in rows.values()]) for key in errors}
    inside = {
        f"{name}_inside": f"{name}: inside the 90% ellipse" for name in ("pedestrian", "online")
    }
    summary = {"times better than the paper (geometric mean)": ratios}
    return f"{report.table(rows | summary, errors)}\n\n{report.table(rows, inside)}"


def real_paths(source: str) -> tuple[list[np.ndarray], float]:
    """Test tracks, which no shipped model was trained on."""
    if source == "eth":
        tracks = io.read(runs.data_path("pedestrians/biwi_eth.txt"), ReadOptions()).tracks
        paths = np.split(tracks.position, tracks.start[1:])
        return [path for path in paths if len(path) >= simulator.SHORTEST], tracks.fps[0]
    corpus = Corpus.load(runs.data_path("soccer_u.npz"))
    firsts = [
        first + offset
        for first in corpus.clip_start[corpus.clip_is_test]
        for offset in (0, 300, 600)
    ]
    return [
        path for first in firsts for path in corpus.xy[first : first + 300].swapaxes(0, 1)
    ], corpus.fps


def with_faults(paths: list[np.ndarray], fps: float, faults: Faults, key: int) -> NoisyTracks:
    paths = [path - path[0] for path in paths if not np.isnan(path).any()]
    frames, lengths = max(map(len, paths)), np.array([len(path) for path in paths])
    truth = np.stack([np.pad(path, ((0, frames - len(path)), (0, 0)), "edge") for path in paths])
    observation, seen = jax.device_get(simulator.observe(jax.random.key(key), truth, faults))
    within, ones = np.arange(frames) < lengths[:, None], np.ones(len(paths))
    return NoisyTracks(truth, observation, seen & within, within.astype(float), fps * ones, ones)


def real_table() -> str:
    rows = {}
    for name, (source, faults) in _REAL_FAULTS.items():
        paths, fps = real_paths(source)
        tracks, tuning = (with_faults(paths, fps, faults, key) for key in (_TEST_KEY, _TUNING_KEY))
        found, inside = filtered("online", tracks)
        rows[f"{name}, outliers {faults.outlier_noise:g}"] = {
            "kalman": kalman_error(tuning, tracks),
            "online": found,
            "inside": inside,
        }
    return report.table(
        rows,
        {
            "kalman": "Kalman, tuned for each",
            "online": "online",
            "inside": "inside the 90% ellipse",
        },
    )


def figures() -> dict[str, Figure]:
    paths, fps = real_paths("eth")
    predictions, model = (
        Figure(figsize=(11, 4), layout="constrained"),
        unimtd_jax.load_filter("online"),
    )
    walks = [
        path[:14] for path in paths if len(path) >= 14 and np.linalg.norm(path[13] - path[0]) > 5
    ]
    for axes, truth in zip(predictions.subplots(2, 1), walks, strict=False):
        given, tracker, ahead = truth.copy(), model.stream(fps), []
        given[[6, 7, 11]] = np.nan
        for position in given:
            tracker.update({0: position})
            ahead.append(tracker.predict()[0])
        filtering.draw_predictions(
            axes,
            truth,
            given,
            np.concatenate([each.mean for each in ahead]),
            np.concatenate([each.covariance for each in ahead]),
        )
    gains, model = (
        Figure(figsize=(11, 4), layout="constrained"),
        unimtd_jax.load_filter("pedestrian"),
    )
    tracks = jax.device_get(
        simulator.pedestrians(jax.random.key(_TEST_KEY), 3, Faults(0.2, 0, 0.01))
    )
    for axes, observation, seen in zip(
        gains.subplots(3, 1), tracks.observation, tracks.seen, strict=True
    ):
        filtering.draw_gain(
            axes,
            model.filter(np.where(seen[:, None], observation, np.nan)[:, None]).gain[:, 0],
            seen,
        )
    for figure in (predictions, gains):
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=4,
            frameon=False,
        )
    return {"filter_figure2": predictions, "filter_figure3": gains}


def main(_: list[str]) -> None:
    runs.publish(
        "filter",
        "# The filter",
        "## The paper's simulator\n\nADE in metres over every frame, missing ones too, of "
        f"{TRACKS.value:,} tracks a cell.",
        simulated_table(),
        "## Real test tracks\n\n10% of frames are dropped, and 10% have the outliers' noise. The "
        "Kalman filter is "
        "tuned on the same tracks, with another draw of the noise.",
        real_table(),
    )
    for name, figure in figures().items():
        figure.savefig(Path(runs.OUT.value) / f"{name}.png", dpi=90)


if __name__ == "__main__":
    app.run(main)
