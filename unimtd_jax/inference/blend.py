"""Trial gaps weigh the opinions on a file, and scale its radius and its samples.

Only these few numbers are pooled over a file's scenes.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import regression
from unimtd_jax.inference.evidence import OPINIONS, Evidence
from unimtd_jax.tracks import Positions, Tracks

COVERAGE = 0.9
# Weights are kept for short gaps, long gaps and open ends. These hold before any trial.
_INNER_PRIOR = {
    "network": 0.6,
    "pchip": 0.15,
    "cautious companions": 0.2,
    "cautious precedents": 0.3,
}
_PRIOR = (_INNER_PRIOR, _INNER_PRIOR, {"network": 0.65, "velocity": 0.35})
_PRIOR_SPREAD = (1, 1, 0.9)  # Of the samples, over the network's own.
# The weights' prior covariance: short gaps and long ones differ less than files do.
_WEIGHT_COVARIANCE = np.array([[0.5, 0.36, 0], [0.36, 0.5, 0], [0, 0, 0.15]])
# That of the log radius's terms: one for each kind of gap, and then those of `_radius_terms`.
_RADIUS_COVARIANCE = np.diag([0.09, 0.09, 0.3, 0.09, 0.09, 0.09])
_RADIUS_COVARIANCE[:2, :2] += 0.5
# Off camera, people move less than trials in view suggest. These weights, in the order of
# `OPINIONS`, were fitted to the real gaps behind four cameras over the validation match.
_OFF_CAMERA_WEIGHTS = np.array(
    [
        [0.0, 0.05, 0.0, 0.0, 0.12, 0.25, 0.18, 0.12, 0.13, 0.32],
        [0.17, 0.3, 0.0, 0.0, 0.03, 0.34, 0.18, 0.05, 0.12, 0.26],
        [0.19, 0.19, 0.0, 0.04, 0.04, 0.23, 0.15, 0.1, 0.1, 0.51],
    ]
)
_OFF_CAMERA_TRUST = 0.8  # How far those replace the trials' weights.
# A safe estimate travels less than anyone does, so samples take back this share of that change.
_LIVELINESS = 0.6
_SHORT_AND_LONG = (0.15, 0.85)  # As quantiles of the hidden rows' gaps.
_FITTED_ROWS_PER_TRIAL = 12
# An opinion that weighs less than this in every kind of gap is not worth working out.
_NEGLIGIBLE = 0.05
# The radius between two of a window's frames, in the track's mean steps.
_LEAST_RADIUS = 0.01
# The samples' measured spread counts as much as the network's own after so many trials.
_SPREAD_PRIOR_TRIALS = 4
# The rest of it comes from the detail that is added later, and from drawing starts by strata.
_COARSE_SPREAD = 0.84
# Nothing has shown how motion goes on through a gap of more than these steps, and so many times the
# longest trial. It tends to the straight line, so that a car is not sent on a trip while it is off.
_ALWAYS_TRUSTED_STEPS, _TRUSTED_TRIALS = 1500, 4
_TINY = 1e-300


class Fill(NamedTuple):
    """For the rows of some gaps."""

    position: Positions
    radius: Float[np.ndarray, " gap_rows"]
    departures: Float[np.ndarray, "gap_rows samples coordinates"]


class Blend(NamedTuple):
    weights: Float[np.ndarray, "kinds opinions"]
    log_lengths: Float[np.ndarray, " 2"]  # Of a short gap and a long one, in steps.
    radius_weights: Float[np.ndarray, " terms"]
    log_spread: Float[np.ndarray, " kinds"]
    longest_trial: float = 0.0  # In steps.
    for_samples: Float[np.ndarray, "kinds opinions"] | None = None  # Added to their weights.

    @classmethod
    def prior(cls, heard: Collection[str]) -> "Blend":
        weights = [[each.get(name, 0.0) * (name in heard) for name in OPINIONS] for each in _PRIOR]
        return cls(
            np.array(weights),
            np.array([1.0, 4.0]),
            np.zeros(len(_RADIUS_COVARIANCE)),
            np.log(_PRIOR_SPREAD),
        )

    @property
    def heard(self) -> list[str]:
        return [name for name, each in zip(OPINIONS, self.weights.T, strict=True) if each.any()]

    def off_camera(self, share: float, heard: Collection[str]) -> "Blend":
        """This blend, for a file whose gaps are that `share` of the way to a camera's."""
        usual = _OFF_CAMERA_WEIGHTS * np.isin(OPINIONS, list(heard))
        change = share * _OFF_CAMERA_TRUST * (usual - self.weights)
        return self._replace(weights=self.weights + change, for_samples=-_LIVELINESS * change)

    def apply(self, tracks: Tracks, evidence: Evidence) -> Fill:
        kind = self._kind(tracks, evidence.gaps)
        bend = _bend(kind, self.weights, evidence)
        base, terms = _radius_terms(tracks, evidence, kind, bend)
        scale = np.exp(terms @ self.radius_weights)
        departures = np.nan_to_num(evidence.answer.departures)
        departures *= (scale * np.exp(kind @ self.log_spread)).astype(np.float32)[:, None, None]
        if self.for_samples is not None and self.for_samples.any() and departures.size:
            departures += _bend(kind, self.for_samples, evidence)[:, None]
        gaps = evidence.gaps
        limit = max(_ALWAYS_TRUSTED_STEPS, _TRUSTED_TRIALS * self.longest_trial)
        beyond = (gaps.duration / tracks.step[gaps.track] / limit) ** 4 * (gaps.edges == 2)
        to_line = np.repeat(beyond / (1 + beyond), gaps.length)[:, None]
        bend += to_line * (evidence.bends[:, OPINIONS.index("linear")] - bend)
        return Fill(evidence.smooth + bend, base * scale, departures)

    def fit(
        self, tracks: Tracks, evidence: Evidence, truth: Positions, heard: Collection[str]
    ) -> "Blend":
        """This blend as the prior, updated by the trial gaps in `evidence`."""
        gaps = evidence.gaps
        low, high = np.quantile(
            _log_length(tracks, gaps), _SHORT_AND_LONG, weights=gaps.length, method="inverted_cdf"
        )
        blend = self._replace(
            log_lengths=np.array([low - 0.2, high + 0.2]),
            longest_trial=np.exp(_log_length(tracks, gaps).max()),
        )
        kind, target = blend._kind(tracks, gaps), truth[gaps.rows] - evidence.smooth
        rows = np.flatnonzero(~np.isnan(target[:, 0]) & kind.any(1))
        rows = rows[:: len(rows) // (_FITTED_ROWS_PER_TRIAL * len(gaps.track)) + 1]
        trial = np.repeat(np.arange(len(gaps.track)), gaps.length)[rows]

        hears, weights = np.isin(OPINIONS, list(heard)), self.weights.copy()
        for kinds in (slice(2), slice(2, 3)):  # Open ends would drown the gaps inside tracks.
            some = kind[rows, kinds].any(1)
            design = (
                kind[rows[some], kinds, None, None] * evidence.bends[rows[some]][:, None, hears]
            )
            weights[kinds, hears] = regression.least_distance(
                design.reshape(len(design), weights[kinds, hears].size, tracks.coordinates),
                target[rows[some]],
                trial[some],
                weights[kinds, hears].ravel(),
                np.kron(_WEIGHT_COVARIANCE[kinds, kinds], np.eye(hears.sum())),
            ).reshape(-1, hears.sum())
        blend = blend._replace(weights=weights * (weights.max(0) >= _NEGLIGIBLE))

        bend = _bend(kind, blend.weights, evidence)
        base, terms = (each[rows] for each in _radius_terms(tracks, evidence, kind, bend))
        error, some = np.linalg.norm(target - bend, axis=1)[rows], base > 0
        excess = np.log(np.maximum(error[some] / base[some], 1e-3))
        blend = blend._replace(
            radius_weights=regression.quantile(
                terms[some], excess, trial[some], COVERAGE, _RADIUS_COVARIANCE
            )
        )
        if not evidence.answer.departures.size:
            return blend
        # Calibrated samples lie as far from the estimate as the truth does.
        size = np.linalg.norm(blend.apply(tracks, evidence).departures[rows], axis=-1).mean(1)
        counts = np.array(
            [regression.effective_count(trial, share * size) for share in kind[rows].T]
        )
        errors, sizes = error @ kind[rows], size.astype(float) @ kind[rows]
        measured = np.clip(_COARSE_SPREAD * errors / np.where(sizes > 0, sizes, np.inf), 0.2, 5)
        return blend._replace(
            log_spread=np.log(measured) * counts / (counts + _SPREAD_PRIOR_TRIALS)
        )

    def _kind(self, tracks: Tracks, gaps: Gaps) -> Float[np.ndarray, "gap_rows kinds"]:
        """How far each row's gap is short, long or open. A track never seen is none of these."""
        long, inner = (
            np.interp(_log_length(tracks, gaps), self.log_lengths, [0, 1]),
            gaps.edges == 2,
        )
        kind = np.stack([inner * (1 - long), inner * long, gaps.edges == 1], 1, dtype=np.float32)
        return np.repeat(kind, gaps.length, 0)


def _bend(kind: np.ndarray, weights: np.ndarray, evidence: Evidence) -> Positions:
    return np.einsum("ro,roc->rc", kind @ weights.astype(np.float32), evidence.bends)


def _log_length(tracks: Tracks, gaps: Gaps) -> Float[np.ndarray, " gaps"]:
    return np.log1p(gaps.duration / tracks.step[gaps.track])


def _radius_terms(
    tracks: Tracks, evidence: Evidence, kind: np.ndarray, bend: Positions
) -> tuple[Float[np.ndarray, " gap_rows"], Float[np.ndarray, "gap_rows terms"]]:
    """The network's radius, and what may show it to be too large or too small.

    That is the kind of gap, what the companions explain, the network's dissent, and a near edge.
    """
    gaps = evidence.gaps
    travel = np.linalg.norm(np.diff(tracks.position[gaps.support], axis=1), axis=-1)
    paired = (gaps.support[:, 1:] >= 0) & (gaps.support[:, :-1] >= 0)
    steps = np.diff(tracks.time[gaps.support]) / tracks.step[gaps.track, None]
    mean_step = np.where(paired, travel / np.maximum(steps, 1), 0).sum(1) / np.maximum(
        paired.sum(1), 1
    )
    begin, end, step, inner, mean_step, unexplained = (
        np.repeat(each, gaps.length)
        for each in (
            gaps.begin,
            gaps.end,
            tracks.step[gaps.track],
            gaps.edges == 2,
            mean_step,
            evidence.unexplained,
        )
    )
    time = tracks.time[gaps.rows]
    progress = (time - begin) / (end - begin + _TINY)
    depth = np.where(inner, progress * (1 - progress) * (end - begin) / step, 1)
    base = np.hypot(
        np.nan_to_num(evidence.answer.radius), _LEAST_RADIUS * mean_step * np.sqrt(depth)
    )
    dissent = np.linalg.norm(evidence.bends[:, -1] - bend, axis=1) / np.where(
        base > 0, base, np.inf
    )
    terms = np.c_[
        kind,
        np.log(unexplained) / 2,
        np.log1p(np.minimum(dissent, 3) ** 2),
        inner * (2 * progress - 1) ** 4,
    ]
    return base, terms * kind.any(1, keepdims=True)
