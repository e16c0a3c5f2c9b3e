"""Beside PyPOTS's imputers, each trained on the very file for ten times as long as we take on it.

pip install ".[benchmark]"
python -m experiments.imputers
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from jaxtyping import Float

import unimtd_jax
from experiments import cases, runs
from experiments.timing import command
from unimtd_jax import interpolation
from unimtd_jax.evaluation import report
from unimtd_jax.evaluation.metrics import Figures
from unimtd_jax.evaluation.recording import score_result
from unimtd_jax.tracks import Positions, Result, Tracks

# Small enough to learn in a minute of a CPU.
SIZES: dict[str, dict[str, Any]] = {
    "SAITS": {"n_layers": 2, "d_model": 128, "n_heads": 4, "d_k": 32, "d_v": 32, "d_ffn": 128},
    "BRITS": {"rnn_hidden_size": 128},
    "iTransformer": {
        "n_layers": 2,
        "d_model": 64,
        "n_heads": 4,
        "d_k": 16,
        "d_v": 16,
        "d_ffn": 128,
    },
    "TimesNet": {"n_layers": 1, "top_k": 2, "d_model": 64, "d_ffn": 32, "n_kernels": 2},
    "HELIX": {"d_model": 32, "n_heads": 2, "n_layers": 1, "dropout": 0.0},
    "ImputeFormer": {
        "n_layers": 1,
        "d_input_embed": 16,
        "d_learnable_embed": 16,
        "d_proj": 8,
        "d_ffn": 32,
        "n_temporal_heads": 2,
    },
}
PEERS = flags.DEFINE_list("imputers", "SAITS,TimesNet", f"Any of: {', '.join(SIZES)}.")
SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "Which recordings.")
FACTOR = flags.DEFINE_float("factor", 10, "Each imputer's time to train, over ours to complete.")

_WINDOW, _BATCH, _BATCHES_PER_FIT = 96, 8, 4


def imputed(name: str, tracks: Tracks, seconds: float) -> Positions:
    """Each coordinate of a track is a feature. Windows are centred, which serves all of them."""
    import torch
    from pypots import imputation

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    frame = np.rint(tracks.time / np.median(tracks.step)).astype(int)
    scene = tracks.scene[tracks.track]
    slot = tracks.track - np.searchsorted(tracks.scene, scene)
    shape = (tracks.scenes, max(frame.max() + 1, _WINDOW), slot.max() + 1, tracks.coordinates)

    def windows(position: Positions) -> Float[np.ndarray, "scenes starts time features"]:
        grid = np.full(shape, np.nan, np.float32)
        grid[scene, frame, slot] = position - np.nanmean(tracks.position, 0)
        flat = grid.reshape(*shape[:2], -1)
        return np.lib.stride_tricks.sliding_window_view(flat, _WINDOW, 1).swapaxes(2, 3)

    given, line = windows(tracks.position), windows(interpolation.linear(tracks))
    last_start = (np.rint(tracks.duration / np.median(tracks.step)) - _WINDOW + 1).clip(0)

    def centre(index: tuple) -> np.ndarray:
        return np.ma.masked_invalid(line[index]).mean(1, keepdims=True).filled(0)

    def drawn(count: int) -> tuple[np.ndarray, np.ndarray]:
        scenes = rng.choice(tracks.scenes, count, p=(last_start + 1) / (last_start + 1).sum())
        return scenes, rng.integers(last_start[scenes] + 1)

    scale = np.nanstd(given[(some := drawn(200))] - centre(some))

    def inputs(index: tuple) -> dict[str, np.ndarray]:
        return {"X": ((given[index] - centre(index)) / scale).astype(np.float32)}

    model = getattr(imputation, name)(
        _WINDOW, given.shape[-1], **SIZES[name], batch_size=_BATCH, epochs=1, verbose=False
    )
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        model.fit(inputs(drawn(_BATCH * _BATCHES_PER_FIT)))

    total, weight = np.zeros((*shape[:2], given.shape[-1])), np.zeros((*shape[:2], 1))
    taper = np.hanning(_WINDOW + 2)[1:-1, None]
    for number, last in enumerate(last_start.astype(int)):
        starts = np.append(np.arange(0, last, _WINDOW // 4), last)
        index = np.full(len(starts), number), starts
        for start, answer in zip(
            starts, model.impute(inputs(index)) * scale + centre(index), strict=True
        ):
            total[number, start : start + _WINDOW] += taper * answer
            weight[number, start : start + _WINDOW] += taper
    mean = (total / np.maximum(weight, 1e-12)).reshape(shape)
    return mean[scene, frame, slot] + np.nanmean(tracks.position, 0)


def compared(table: pd.DataFrame, folder: Path) -> Figures:
    tracks, truth = cases.read(table)
    cases.as_given(table).to_parquet(folder / "given.parquet")
    line = "complete given.parquet --out=full.parquet"
    command(folder, line)  # Fills the compilation cache.
    seconds, _ = command(folder, line)
    ours = unimtd_jax.load().complete_tracks(tracks)

    def ratio(position: Positions) -> float:
        position = np.where(tracks.observed[:, None], tracks.position, position)
        result = Result(tracks, position, ours.changed, ours.columns)
        return score_result(result, truth).scores["estimate"]["ratio"]

    theirs = {name: ratio(imputed(name, tracks, FACTOR.value * seconds)) for name in PEERS.value}
    return {"seconds": seconds, "ours": ratio(ours.position)} | theirs


def main(_: list[str]) -> None:
    paths = {
        name: runs.data_path(f"recordings/{SPLIT.value}/{name}.parquet")
        for name in ("match", "markers", "herd")
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = {name: compared(pd.read_parquet(path), Path(folder)) for name, path in paths.items()}
    headings = {"seconds": "`unimtd complete`, s", "ours": "`general`"}
    runs.publish(
        f"imputers_{SPLIT.value}",
        f"# Beside PyPOTS: {SPLIT.value}",
        "Mean error on hidden rows, over that of the best interpolation. Each imputer trained on "
        f"the file for {FACTOR.value:g} times our seconds.",
        report.table(rows, headings | {name: name for name in PEERS.value}, digits=3),
    )


if __name__ == "__main__":
    app.run(main)
