"""Scores a model, or anyone's predictions, on a corpus's scenes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unimtd_jax import files
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.errors import InputError
from unimtd_jax.evaluation.baselines import BASELINES, complete_with
from unimtd_jax.evaluation.metrics import Benchmark, Figures
from unimtd_jax.inference.completer import Completer, Completion

_VALIDATION_SCENES = 1024


def benchmark_of(
    corpus: Corpus, validation_share: float | None = None, every: int = 1
) -> Benchmark:
    """The fixed test scenes; or, given a share, validation scenes under a fixed draw of masks."""
    starts, observed, family = corpus.test_start, corpus.test_observed, corpus.test_family
    frames = corpus.scene_frames
    if validation_share is not None:
        starts = corpus.train_start[corpus.held_out(validation_share)]
        starts = starts[starts + frames <= corpus.clip_end[corpus.clip_of(starts)]]
        starts = starts[
            np.linspace(0, len(starts) - 1, min(len(starts), _VALIDATION_SCENES)).astype(int)
        ]
        observed, family = benchmark_masks(len(starts), len(corpus.team), frames, past=corpus.past)
    truth = corpus.xy[starts[::every, None] + np.arange(frames), :, :2]
    if corpus.past:  # Only agents that last through a forecast count.
        truth = np.where(np.isnan(truth).any((1, 3), keepdims=True), np.nan, truth)
    usable = (observed[::every] & ~np.isnan(truth[..., 0])).any((1, 2))
    if not usable.any():
        raise InputError(
            f"The corpus has no {'test' if validation_share is None else 'validation'} "
            "scenes. See --split."
        )
    return Benchmark(
        truth[usable], observed[::every][usable], family[::every][usable], corpus.bounds
    )


def score_benchmark(
    model: Completer,
    corpus: Corpus,
    benchmark: Benchmark,
    samples: int = 20,
    seed: int = 0,
    baselines: Iterable[str] = BASELINES,
) -> dict[str, Figures]:
    result = model.complete(
        benchmark.given,
        benchmark.present,
        corpus.team,
        fps=corpus.fps,
        samples=samples,
        seed=seed,
        keep_jumps=True,
    )
    return score_completion(result, benchmark, baselines)


def read_predictions(path: Path, benchmark: Benchmark) -> Completion:
    """Anyone's answers, as `complete` writes them. Samples without weights count alike."""
    arrays, (scenes, frames, agents, _) = files.read_arrays(path), benchmark.truth.shape
    if not {"xy", "samples"} & set(arrays):
        raise InputError(f"{path} needs xy or samples, and has only: {', '.join(arrays)}.")
    count = (*arrays["samples"].shape, 0, 0)[1] if "samples" in arrays else 0
    hidden = benchmark.hidden
    # Each array's shape, and where its values are scored.
    layout = {
        "xy": ((scenes, frames, agents, 2), hidden[..., None]),
        "radius": ((scenes, frames, agents), hidden),
        "samples": ((scenes, count or 1, frames, agents, 2), hidden[:, None, ..., None]),
        "weight": ((scenes, count, agents), hidden.sum(1)[:, None] > 0),
    }
    for name in layout.keys() & arrays.keys():
        array, (shape, scored) = arrays[name], layout[name]
        if array.shape != shape or array.dtype.kind not in "fiu":
            raise InputError(
                f"In {path}, {name} is {array.dtype} of shape {list(array.shape)}, and these "
                f"scenes need numbers of shape {list(shape)}. Check --split and --every."
            )
        if lacking := (scored & ~np.isfinite(array)).sum():
            raise InputError(f"In {path}, {name} lacks {lacking:,} values at hidden points.")
    xy, radius, samples, weight = (arrays.get(name) for name in layout)
    if samples is not None:
        weight = np.where(
            layout["weight"][1], np.ones(layout["weight"][0]) if weight is None else weight, 1
        )
        if (weight < 0).any() or not weight.sum(1).all():
            raise InputError(f"In {path}, each agent's weights must be positive, or 0 for some.")
        weight = weight / weight.sum(1, keepdims=True)
        samples = np.where(layout["samples"][1], samples, benchmark.truth[:, None])
        xy = np.einsum("bstnc,bsn->btnc", samples, weight) if xy is None else xy
    return Completion(np.where(layout["xy"][1], xy, benchmark.truth), radius, samples, weight)  # type: ignore[arg-type]


def score_completion(
    result: Completion, benchmark: Benchmark, baselines: Iterable[str] = BASELINES
) -> dict[str, Figures]:
    given = benchmark.given
    scores = {name: benchmark.score_estimate(complete_with(name, given)) for name in baselines}
    scores["estimate"] = benchmark.score_estimate(result.xy, result.radius)
    if result.samples is not None and result.weight is not None:
        scores["samples"] = benchmark.score_samples(result.samples, result.weight)
    scores["truth"] = benchmark.motion(benchmark.truth)
    return {
        name: {key: float(value) for key, value in figures.items()}
        for name, figures in scores.items()
    }
