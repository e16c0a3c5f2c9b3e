"""Two small regressions on the rows of trial gaps, which shrink to a prior when trials are few.

The rows of one trial err together, so it is the trials that count as observations.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import nnls

# How many independent errors a trial is worth, for the distance and for a quantile.
_DISTANCE_FREEDOM, _QUANTILE_FREEDOM = 1.5, 3.0
_DISTANCE_ROUNDS, _QUANTILE_ROUNDS = 8, 40

Trial = Int[np.ndarray, " rows"]


def effective_count(trial: Trial, size: np.ndarray) -> float:
    """Kish's number of trials, given that a few large ones may rule."""
    totals = np.bincount(trial, size / (size.max(initial=0) or 1))
    return float(totals.sum() ** 2 / ((totals**2).sum() or 1))


def least_distance(
    design: Float[np.ndarray, "rows terms coordinates"],
    target: Float[np.ndarray, "rows coordinates"],
    trial: Trial,
    prior: Float[np.ndarray, " terms"],
    covariance: Float[np.ndarray, "terms terms"],
) -> Float[np.ndarray, " terms"]:
    """Weights, none negative, with the least mean distance; by reweighted least squares."""
    unit = np.abs(design).max(initial=0)
    if not unit:
        return prior
    design, target = design.swapaxes(1, 2).astype(float) / unit, target / unit
    precision, found = np.linalg.inv(covariance), prior
    for _ in range(_DISTANCE_ROUNDS):
        error = np.linalg.norm(target - design @ found, axis=1) + 1e-7
        weight = 1 / (error + 0.05 * error.mean())
        weight *= _DISTANCE_FREEDOM * effective_count(trial, error) / (weight @ error**2)
        root_weight, root_precision = np.sqrt(weight)[:, None], np.linalg.cholesky(precision).T
        rows = np.concatenate([design, target[..., None]], 2) * root_weight[..., None]
        stacked = np.r_[
            rows.reshape(-1, len(prior) + 1), np.c_[root_precision, root_precision @ prior]
        ]
        triangle = np.asarray(np.linalg.qr(stacked, "r"))
        found = nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * len(prior))[0]
    return found


def quantile(
    terms: Float[np.ndarray, "rows terms"],
    target: Float[np.ndarray, " rows"],
    trial: Trial,
    level: float,
    covariance: Float[np.ndarray, "terms terms"],
) -> Float[np.ndarray, " terms"]:
    """Weights with the least pinball loss, and a prior of 0; by Hunter and Lange's iteration."""
    per_row = _QUANTILE_FREEDOM * effective_count(trial, np.ones(len(trial))) / max(len(trial), 1)
    precision, found = np.linalg.inv(covariance), np.zeros(len(covariance))
    for _ in range(_QUANTILE_ROUNDS):
        weight = per_row / 2 / np.maximum(np.abs(target - terms @ found), 0.02)
        pull = terms.T @ (weight * target + per_row * (level - 0.5))
        found = np.linalg.solve((terms.T * weight) @ terms + precision, pull)
    return found
