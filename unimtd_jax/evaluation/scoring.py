"""Scores a model on a corpus's scenes."""

from collections.abc import Iterable

import numpy as np

from unimtd_jax.data.corpus import SCENE_FRAMES, Corpus
from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.errors import InputError
from unimtd_jax.evaluation.baselines import BASELINES, complete_with
from unimtd_jax.evaluation.metrics import Benchmark, Figures
from unimtd_jax.inference.completer import Completer

_VALIDATION_SCENES = 1024


def benchmark_of(
    corpus: Corpus, validation_share: float | None = None, every: int = 1
) -> Benchmark:
    """The fixed test scenes; or, given a share, validation scenes under a fixed draw of masks."""
    starts, observed, family = corpus.test_start, corpus.test_observed, corpus.test_family
    if validation_share is not None:
        starts = corpus.train_start[corpus.held_out(validation_share)]
        starts = starts[starts + SCENE_FRAMES <= corpus.clip_end[corpus.clip_of(starts)]]
        starts = starts[
            np.linspace(0, len(starts) - 1, min(len(starts), _VALIDATION_SCENES)).astype(int)
        ]
        observed, family = benchmark_masks(len(starts), len(corpus.team))
    truth = corpus.xy[starts[::every, None] + np.arange(SCENE_FRAMES), :, :2]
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
    given = np.where(benchmark.observed[..., None], benchmark.truth, np.nan)
    result = model.complete(
        given,
        benchmark.present,
        corpus.team,
        fps=corpus.fps,
        samples=samples,
        seed=seed,
        keep_jumps=True,
    )
    scores = {name: benchmark.score_estimate(complete_with(name, given)) for name in baselines}
    scores["estimate"] = benchmark.score_estimate(result.xy, result.radius)
    if result.samples is not None and result.weight is not None:
        scores["samples"] = benchmark.score_samples(result.samples, result.weight)
    scores["truth"] = benchmark.motion(benchmark.truth)
    return {
        name: {key: float(value) for key, value in figures.items()}
        for name, figures in scores.items()
    }
