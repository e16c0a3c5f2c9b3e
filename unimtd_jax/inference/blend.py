"""Trial gaps weigh the opinions on a file, and scale its radius and its samples."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import regression
from unimtd_jax.inference.evidence import OPINIONS, Evidence
from unimtd_jax.inference.readout import Answer
from unimtd_jax.tracks import Positions, Tracks

COVERAGE = 0.9
# Weights are kept for short gaps, long gaps and open ends. These hold before any trial.
_INNER_PRIOR = {"pchip": 0.15, "cautious companions": 0.2, "cautious precedents": 0.3}
_PRIOR = (_INNER_PRIOR, _INNER_PRIOR, {"velocity": 1.0})
# That of the network's correction, if it has seen the guides and if it has not.
_GUIDED_PRIOR, _UNGUIDED_PRIOR = (0.8, 0.8, 0.65), (0.5, 0.5, 0.65)
_PRIOR_SPREAD = (1, 1, 0.9)  # Of the samples, over the network's own.
# The weights' prior covariance: short gaps and long ones differ less than files do.
_WEIGHT_COVARIANCE = np.array([[0.5, 0.36, 0], [0.36, 0.5, 0], [0, 0, 0.15]])
# The guides have been weighed once by the time that the network is, so this much of it is left.
_SECOND_WEIGHING = 0.4
# That of the log radius's terms: one for each kind of gap, and then those of `_radius_terms`.
_RADIUS_COVARIANCE = np.diag([0.09, 0.09, 0.3, 0.09, 0.09, 0.09])
_RADIUS_COVARIANCE[:2, :2] += 0.5
# Off camera, people move less than trials in view suggest. These weights, in the order of
# `GUIDES`, were fitted to the real gaps behind cameras over Soccer-U's training clips.
_OFF_CAMERA_WEIGHTS = np.array(
    [
        [0.0, 0.07, 0.0, 0.0, 0.27, 0.41, 0.1, 0.06, 0.19],
        [0.12, 0.18, 0.0, 0.0, 0.28, 0.41, 0.12, 0.08, 0.16],
        [0.14, 0.14, 0.0, 0.0, 0.15, 0.44, 0.0, 0.0, 0.0],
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

    def with_network(self, guided: bool) -> "Blend":
        """These guides, and a part of the network's correction to them; without any, all of it."""
        prior = _GUIDED_PRIOR if guided else _UNGUIDED_PRIOR
        weight = prior if self.heard else np.ones(len(prior))
        return self._replace(weights=np.c_[self.weights[:, :-1], weight])

    def off_camera(self, share: float, prior: "Blend") -> "Blend":
        """This blend, for a file whose gaps are that `share` of the way to a camera's."""
        usual = np.c_[_OFF_CAMERA_WEIGHTS, prior.weights[:, -1]]
        change = share * _OFF_CAMERA_TRUST * (usual - self.weights)
        return self._replace(weights=self.weights + change, for_samples=-_LIVELINESS * change)

    def bend(
        self, tracks: Tracks, evidence: Evidence, weights: np.ndarray | None = None
    ) -> Float[np.ndarray, "gap_rows coordinates"]:
        """From the smooth fill. `weights` stand in for the blend's own."""
        gaps = evidence.gaps
        of_gap = self.kind(tracks, gaps) @ (self.weights if weights is None else weights)
        of_row = np.repeat(of_gap.astype(np.float32), gaps.length, 0)
        return np.einsum("ro,roc->rc", of_row, evidence.bends)

    def apply(self, tracks: Tracks, evidence: Evidence, answer: Answer) -> Fill:
        gaps, bend = evidence.gaps, self.bend(tracks, evidence)
        kind = np.repeat(self.kind(tracks, gaps), gaps.length, 0)
        base, terms = _radius_terms(tracks, evidence, answer, kind)
        scale = np.exp(terms @ self.radius_weights)
        departures = np.nan_to_num(answer.departures)
        departures *= (scale * np.exp(kind @ self.log_spread)).astype(np.float32)[:, None, None]
        if self.for_samples is not None and self.for_samples.any() and departures.size:
            departures += self.bend(tracks, evidence, self.for_samples)[:, None]
        limit = max(_ALWAYS_TRUSTED_STEPS, _TRUSTED_TRIALS * self.longest_trial)
        beyond = (gaps.duration / tracks.step[gaps.track] / limit) ** 4 * (gaps.edges == 2)
        to_line = np.repeat(beyond / (1 + beyond), gaps.length)[:, None]
        bend += to_line * (evidence.bends[:, OPINIONS.index("linear")] - bend)
        position = evidence.filled[gaps.rows] + bend
        never_seen = np.repeat(gaps.edges == 0, gaps.length)
        position[never_seen] = answer.position[never_seen]
        return Fill(position, base * scale, departures)

    def weighed(
        self, tracks: Tracks, evidence: Evidence, truth: Positions, heard: Collection[str]
    ) -> "Blend":
        """This blend as the prior, with the weights of `heard` updated by the trials."""
        gaps = evidence.gaps
        low, high = np.quantile(
            _log_length(tracks, gaps), _SHORT_AND_LONG, weights=gaps.length, method="inverted_cdf"
        )
        blend = self._replace(
            log_lengths=np.array([low - 0.2, high + 0.2]),
            longest_trial=np.exp(_log_length(tracks, gaps).max()),
        )
        rows, trial, target = _fitted_rows(evidence, truth)
        kind = blend.kind(tracks, gaps)[trial]
        hears, weights = np.isin(OPINIONS, list(heard)), self.weights.copy()
        covariance = _WEIGHT_COVARIANCE * (_SECOND_WEIGHING if "network" in heard else 1)
        for kinds in (slice(2), slice(2, 3)):  # Open ends would drown the gaps inside tracks.
            some = kind[:, kinds].any(1)
            design = kind[some, kinds, None, None] * evidence.bends[rows[some]][:, None, hears]
            weights[kinds, hears] = regression.least_distance(
                design.reshape(len(design), weights[kinds, hears].size, tracks.coordinates),
                target[some],
                trial[some],
                weights[kinds, hears].ravel(),
                np.kron(covariance[kinds, kinds], np.eye(hears.sum())),
            ).reshape(-1, hears.sum())
        return blend._replace(weights=weights * (weights.max(0) >= _NEGLIGIBLE))

    def calibrated(
        self, tracks: Tracks, evidence: Evidence, answer: Answer, truth: Positions
    ) -> "Blend":
        """With the radius and the samples scaled to this blend's error in the trials."""
        rows, trial, target = _fitted_rows(evidence, truth)
        kind = np.repeat(self.kind(tracks, evidence.gaps), evidence.gaps.length, 0)
        base, terms = (each[rows] for each in _radius_terms(tracks, evidence, answer, kind))
        error, some = np.linalg.norm(target - self.bend(tracks, evidence)[rows], axis=1), base > 0
        excess = np.log(np.maximum(error[some] / base[some], 1e-3))
        weights = regression.quantile(
            terms[some], excess, trial[some], COVERAGE, _RADIUS_COVARIANCE
        )
        if not answer.departures.size:
            return self._replace(radius_weights=weights)
        # Calibrated samples lie as far from the estimate as the truth does.
        size = np.linalg.norm(np.nan_to_num(answer.departures[rows]), axis=-1).mean(1)
        size, kind = size * np.exp(terms @ weights), kind[rows]
        counts = np.array([regression.effective_count(trial, share * size) for share in kind.T])
        errors, sizes = error @ kind, size @ kind
        measured = np.clip(_COARSE_SPREAD * errors / np.where(sizes > 0, sizes, np.inf), 0.2, 5)
        log_spread = np.log(measured) * counts / (counts + _SPREAD_PRIOR_TRIALS)
        return self._replace(radius_weights=weights, log_spread=log_spread)

    def kind(self, tracks: Tracks, gaps: Gaps) -> Float[np.ndarray, "gaps kinds"]:
        """How far each gap is short, long or open. A track never seen is none of these."""
        long = np.interp(_log_length(tracks, gaps), self.log_lengths, [0, 1])
        inner = gaps.edges == 2
        return np.stack([inner * (1 - long), inner * long, gaps.edges == 1], 1, dtype=np.float32)


def _fitted_rows(evidence: Evidence, truth: Positions) -> tuple[np.ndarray, np.ndarray, Positions]:
    """Some rows among the gaps', each one's trial, and its truth from the smooth fill."""
    gaps = evidence.gaps
    trial = np.repeat(np.arange(len(gaps.track)), gaps.length)
    target = truth[gaps.rows] - evidence.filled[gaps.rows]
    rows = np.flatnonzero(~np.isnan(target[:, 0]))
    rows = rows[:: len(rows) // (_FITTED_ROWS_PER_TRIAL * len(gaps.track)) + 1]
    return rows, trial[rows], target[rows]


def _log_length(tracks: Tracks, gaps: Gaps) -> Float[np.ndarray, " gaps"]:
    return np.log1p(gaps.duration / tracks.step[gaps.track])


def _radius_terms(
    tracks: Tracks, evidence: Evidence, answer: Answer, kind: np.ndarray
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
    base = np.hypot(np.nan_to_num(answer.radius), _LEAST_RADIUS * mean_step * np.sqrt(depth))
    dissent = np.linalg.norm(evidence.bends[:, -1], axis=1) / np.where(base > 0, base, np.inf)
    terms = np.c_[
        kind,
        np.log(unexplained) / 2,
        np.log1p(np.minimum(dissent, 3) ** 2),
        inner * (2 * progress - 1) ** 4,
    ]
    return base, terms * kind.any(1, keepdims=True)
