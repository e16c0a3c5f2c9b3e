"""A file checks the model: trial gaps set the blend with interpolation, and the radius's scale."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.data import interpolation
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.inference import pyramid, trials
from unimtd_jax.inference.stitch import Estimate, Job
from unimtd_jax.model.losses import COVERAGE

_TRIALS, _ROUNDS, _LEAST_TRIALS = 300, 3, 5
# A class's measured scale counts as much as the default once it has this many trials.
_PRIOR_TRIALS = 8
_SHORT_GAP, _CLASSES = 20, 3
# Shares of the model, the spline and the line.
_BLENDS = np.array(
    [
        (1 - share, share * cubic, share * (1 - cubic))
        for share in np.linspace(0, 1, 11)
        for cubic in (1, 0)
    ]
)


class Calibration(NamedTuple):
    """For short gaps, long gaps and open ends."""

    blend: Float[np.ndarray, "classes 3"]
    radius_scale: Float[np.ndarray, " classes"]

    def apply(self, tracks: Tracks, estimate: Estimate) -> None:
        """In place. Agents that were never seen have no interpolation, and stay as they are."""
        points = np.flatnonzero(~tracks.observed & (np.maximum(*tracks.nearest) >= 0))
        kind = _gap_class(tracks, points)
        estimate.radius[points] *= self.radius_scale[kind]
        model = estimate.xy[points]
        for share, interpolate in zip(
            self.blend.T[1:], (interpolation.spline, interpolation.linear), strict=True
        ):
            if share.any():
                estimate.xy[points] += share[kind, None] * (interpolate(tracks)[points] - model)


def calibrate(job: Job, tracks: Tracks, wanted: Bool[np.ndarray, " points"]) -> Calibration:
    calibration = Calibration(np.tile(_BLENDS[0], (_CLASSES, 1)), np.ones(_CLASSES))
    gaps = trials.real_gaps(tracks, wanted)
    if not len(gaps):
        return calibration
    tracks = trials.excerpt(tracks, gaps)
    job, rng = dataclasses.replace(job, samples=0), np.random.default_rng(0)
    rounds, made = [], 0
    for _ in range(_ROUNDS):
        trial = trials.draw_trials(tracks, gaps, _TRIALS - made, rng)
        points = np.flatnonzero(trial >= 0)
        if not len(points):
            break
        masked = tracks.hiding(trial >= 0)
        estimate = pyramid.fill(job, masked, trial >= 0, None)
        guesses = (estimate.xy, interpolation.spline(masked), interpolation.linear(masked))
        misses = np.stack([guess[points] - tracks.xy[points] for guess in guesses], -1)
        rounds.append(
            (made + trial[points], _gap_class(masked, points), misses, estimate.radius[points])
        )
        made += trial.max() + 1
    if not rounds:
        return calibration
    trial, kind, misses, radius = map(np.concatenate, zip(*rounds, strict=True))
    for index in range(_CLASSES):
        chosen = (kind == index) & (radius > 0)
        numbers, which = np.unique(trial[chosen], return_inverse=True)
        if len(numbers) >= _LEAST_TRIALS:
            errors = np.linalg.norm(misses[chosen] @ _BLENDS.T, axis=1)  # [points, blends]
            best = _best_blend(errors, which)
            measured = np.quantile(errors[:, best] / radius[chosen], COVERAGE)
            calibration.blend[index] = _BLENDS[best]
            calibration.radius_scale[index] = np.clip(measured, 0.02, 50) ** (
                len(numbers) / (len(numbers) + _PRIOR_TRIALS)
            )
    return calibration


def _best_blend(
    errors: Float[np.ndarray, "points blends"], trial: Int[np.ndarray, " points"]
) -> int:
    """The model alone, unless a blend beats it by more than chance would."""
    loss = np.stack([np.bincount(trial, each) for each in (errors - errors[:, :1]).T], 1)
    return int(np.argmin(loss.mean(0) + 0.5 * loss.std(0) / np.sqrt(len(loss))))


def _gap_class(tracks: Tracks, points: np.ndarray) -> np.ndarray:
    open_ended = np.minimum(*(nearest[points] for nearest in tracks.nearest)) < 0
    return np.where(open_ended, 2, tracks.gap_length[points] > _SHORT_GAP)
