"""Scores a model on a user's own file: on its real gaps if the truth is known, else on trials."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax import interpolation
from unimtd_jax.errors import InputError
from unimtd_jax.evaluation.metrics import Figures
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import trials
from unimtd_jax.inference.completer import Completer
from unimtd_jax.tracks import Positions, Result, RowFlags, Tracks

RIVALS = {
    "linear": interpolation.linear,
    "spline": interpolation.spline,
    "pchip": interpolation.pchip,
}
_TRIALS = 1000
# Figures are split by the gap's rows, at powers of this.
_LENGTH_BASE = 4
# A track counts as large once it holds this share of the interpolation's error.
_LARGE_SHARE, _WORST_NAMED = 0.02, 3


class RecordingScores(NamedTuple):
    scores: dict[str, Figures]  # Of each interpolation, and of the `estimate`.
    rival: str  # The best interpolation.
    lengths: list[str]  # The ranges of gap length that the scores are split by.
    worst: list[tuple[int, float]]  # Large tracks, with their error over the rival's.
    untested: float | None = None  # The share of the hidden rows in gaps like no trial.


def score_on_trials(model: Completer, tracks: Tracks, seed: int = 0) -> RecordingScores:
    """Hides observed rows in gaps like the file's own, and weighs them as those occur."""
    real, rng = Gaps.of(tracks, tracks.wanted), np.random.default_rng([seed, 1])
    drawn = trials.draw_trials(tracks, trials.Pattern.of(real), _TRIALS, rng)
    if not (drawn := drawn or trials.draw_trials(tracks, trials.Pattern.usual(), _TRIALS, rng)):
        raise InputError("The tracks are too short to hide any of their points.")
    result, scored = model.complete_tracks(drawn.tracks), drawn.hidden

    def classes(gaps: Gaps) -> np.ndarray:
        """Per row: its gap's octave of length, and how many edges that has."""
        return np.repeat(3 * np.log2(gaps.length).astype(int) + gaps.edges, gaps.length)

    gaps = Gaps.of(drawn.tracks, drawn.tracks.wanted)
    of_trial, of_real = classes(gaps)[scored[gaps.rows]], classes(real)
    size = max(of_trial.max(), of_real.max(initial=0)) + 1
    tried, occur = np.bincount(of_trial, minlength=size), np.bincount(of_real, minlength=size)
    weight = (
        (occur / np.maximum(tried, 1))[of_trial]
        if occur[tried > 0].any()
        else np.ones(len(of_trial))
    )
    untested = float(occur[tried == 0].sum() / max(occur.sum(), 1))
    found = score_result(result, drawn.truth, scored, weight, drawn.source)
    found.scores["estimate"]["untested"] = untested
    return found._replace(untested=untested)


def score_against(model: Completer, tracks: Tracks, truth: Positions) -> RecordingScores:
    """`truth` has the rows of `tracks`, and NaN where it is unknown."""
    return score_result(model.complete_tracks(tracks), truth)


def score_result(
    result: Result,
    truth: Positions,
    scored: RowFlags | None = None,
    weight: Float[np.ndarray, " scored"] | None = None,
    source: np.ndarray | None = None,
) -> RecordingScores:
    """On the filled rows that have a `truth`. `source` renumbers the tracks."""
    tracks = result.tracks
    # No interpolation can place a track that is never seen.
    seen = np.logical_or.reduceat(tracks.observed, tracks.start)[tracks.track]
    known = result.columns["filled"] & seen & ~np.isnan(truth[:, :2]).any(1)
    rows = np.flatnonzero(known if scored is None else scored)
    if not len(rows):
        raise InputError("The truth has no position in any gap of a track that is seen.")
    weight = np.ones(len(rows)) if weight is None else weight
    gaps = Gaps.of(tracks, tracks.wanted)
    gap = np.searchsorted(gaps.first, rows, "right") - 1
    power = (np.log2(gaps.length[gap]) // np.log2(_LENGTH_BASE)).astype(int)
    lengths = {
        f"{_LENGTH_BASE**each}-{_LENGTH_BASE ** (each + 1) - 1}": power == each
        for each in np.unique(power[weight > 0])
    }

    def error(position: Positions) -> np.ndarray:
        position = np.where(np.isnan(tracks.position[rows]), position[rows], tracks.position[rows])
        return np.linalg.norm(np.nan_to_num(position - truth[rows]), axis=1)

    errors = {name: error(fill(tracks)) for name, fill in RIVALS.items()} | {
        "estimate": error(result.position)
    }
    parts = {"ade": weight} | {f"ade_{name}": weight * chosen for name, chosen in lengths.items()}
    scores = {
        name: {key: float(np.average(each, weights=part)) for key, part in parts.items()}
        for name, each in errors.items()
    }
    rival = min(RIVALS, key=lambda name: scores[name]["ade"])
    scores["estimate"] |= {
        "ratio": scores["estimate"]["ade"] / (scores[rival]["ade"] or np.nan),
        "coverage": float(
            np.average(errors["estimate"] <= result.columns["radius"][rows], weights=weight)
        ),
        "gaps": len(np.unique(gap)),
        "points": len(rows),
    }
    track = tracks.track[rows] if source is None else source[tracks.track[rows]]
    ours, theirs = (np.bincount(track, weight * errors[name]) for name in ("estimate", rival))
    large = np.flatnonzero(theirs > _LARGE_SHARE * theirs.sum())
    worst = sorted(
        ((int(each), float(ours[each] / theirs[each])) for each in large), key=lambda pair: -pair[1]
    )
    return RecordingScores(scores, rival, list(lengths), worst[:_WORST_NAMED])
