"""Scores a model on a corpus's scenes, or on trial gaps in a file that has no truth."""

from collections.abc import Iterable

import numpy as np

from unimtd_jax.data import interpolation
from unimtd_jax.data.corpus import SCENE_FRAMES, Corpus
from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError
from unimtd_jax.evaluation.baselines import BASELINES, complete_with
from unimtd_jax.evaluation.metrics import Benchmark, Figures
from unimtd_jax.inference import trials
from unimtd_jax.inference.completer import Completer

_VALIDATION_SCENES = 1024
_TRIALS = 1000
# For a file without gaps of its own.
_USUAL_GAPS = np.array([(length, trials.INNER) for length in (2, 3, 5, 8, 12, 20, 30)])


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
    truth = corpus.xy[starts[::every, None] + np.arange(SCENE_FRAMES)]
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


def score_recording(model: Completer, tracks: Tracks, seed: int = 0) -> dict[str, Figures]:
    """Hides observed points in gaps like the file's own. The model's own check never sees them."""
    gaps = trials.real_gaps(tracks, tracks.hidden)
    gaps = gaps if len(gaps) else _USUAL_GAPS
    tracks = trials.excerpt(tracks, gaps)
    rng = np.random.default_rng([seed, 1])
    trial = trials.draw_trials(tracks, gaps, _TRIALS, rng)
    if trial.max() < 0:  # Its own gaps are longer than anything that it shows.
        trial = trials.draw_trials(tracks, _USUAL_GAPS, _TRIALS, rng)
    hidden = trial >= 0
    if not hidden.any():
        raise InputError("The tracks are too short to hide any of their points.")
    masked = tracks.hiding(hidden)
    result = model.complete_tracks(masked)
    guesses = {
        "linear": interpolation.linear(masked),
        "spline": interpolation.spline(masked),
        "estimate": result.xy,
    }
    errors = {name: np.hypot(*(guess - tracks.xy)[hidden].T) for name, guess in guesses.items()}
    scores = {name: {"ade": float(error.mean())} for name, error in errors.items()}
    scores["estimate"] |= {
        "coverage": float((errors["estimate"] <= result.columns["radius"][hidden]).mean()),
        "gaps": int(trial.max() + 1),
        "points": int(hidden.sum()),
    }
    return scores
