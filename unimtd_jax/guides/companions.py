"""A ridge regression of a track's bends on those of the tracks near it.

It is fitted anew around each gap, at that gap's time scale, with one weight for all axes. It finds
a team that shifts as one, the markers that share a bone, and a camera that moves.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax import threads
from unimtd_jax.guides.gaps import EDGES, Gaps
from unimtd_jax.guides.neighbours import nearest_tracks
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.tracks import Positions, Tracks, without_nan

# A close fit, a cautious one, the neighbours' mean, and a drift back to the usual place among them.
KINDS = ("companions", "cautious companions", "crowd", "home")
_MOST_COMPANIONS = 24
# Bends are sampled at these spacings, as shares of the gap; over so many samples; so many a side.
_SCALES = ((1 / 4, 2, 36), (1 / 8, 2, 28), (1 / 16, 1, 16))
# Of the close fit and the cautious one, in units of the share of the bends that is unexplained.
_RIDGES = (3.0, 40.0)
# The share of a hidden companion's bends that is taken to be noise.
_HIDDEN_NOISE = 0.3
# The prior: how a weight shrinks with a companion's rank, and the variance that all weights share.
_FALLOFF, _SHARED_VARIANCE = 0.6, 30.0
_OUTLIER_DAMPING = 0.3
_LEAST_PAIRS = 10
_LEAST_BENDS = 1e-6  # As a share of the companions' own.
# Where less than this is unexplained, the companions' own gaps are much of what is left.
_WORTH_REFITTING = 0.5
_REFIT_EFFORT = 3  # A second fit takes this many times the samples.
_TINY = 1e-300

Weights = Float[np.ndarray, "batch companions"]


class Companions(NamedTuple):
    bends: Float[np.ndarray, "gap_rows kinds coordinates"]  # To add to the smooth fill.
    unexplained: Float[np.ndarray, " gaps"]  # The share of the track's bends that the fit missed.


def companions(
    tracks: Tracks, gaps: Gaps, smoothers: list[Smoother], filled: Positions
) -> Companions:
    """`filled` is the smooth fill of these gaps, with NaN for tracks that are never seen."""
    shape = (gaps.length.sum(), len(KINDS), tracks.coordinates)
    found = Companions(np.zeros(shape, np.float32), np.ones(len(gaps.track)))
    near = _choose(tracks, gaps, filled)
    filled = without_nan(filled)
    smoothers = [each for each in smoothers if (near[each.batch.number, 0] >= 0).any()]
    refined = filled.copy()

    def fit_to(smoother: Smoother, filled: Positions, effort: int = 1) -> _Fit:
        return _Fit.of(tracks, smoother.batch.gaps, near[smoother.batch.number], filled, effort)

    def first_round(smoother: Smoother) -> tuple[Smoother, _Fit]:
        """Companions have gaps too, so it fills those."""
        fit = fit_to(smoother, filled)
        bends, _ = _follow(tracks, smoother, fit.others, fit.weights[:, :1], filled)
        refined[smoother.batch.rows] += bends[:, :, 0]
        return smoother, fit

    def second_round(fitted: tuple[Smoother, _Fit]) -> None:
        smoother, fit = fitted
        batch = smoother.batch
        if np.median(fit.unexplained) < _WORTH_REFITTING:
            fit = fit_to(smoother, refined, _REFIT_EFFORT)
        bends, at_support = _follow(tracks, smoother, fit.others, fit.weights, refined)
        offset = smoother.fill(smoother.observed - at_support[:, :, 1])
        homewards = fit.homewards(offset, batch.gaps, tracks.time[batch.rows])
        found.bends[batch.gap_rows] = np.append(bends, homewards[:, :, None], 2)
        found.unexplained[batch.number] = fit.unexplained

    threads.each(second_round, list(threads.in_order(first_round, smoothers)))
    return found


def _follow(
    tracks: Tracks, smoother: Smoother, others: np.ndarray, weights: np.ndarray, filled: Positions
) -> tuple[Float[np.ndarray, "batch length kinds coordinates"], np.ndarray]:
    """The bends of the weighted companions in each gap, and their positions at its support."""
    batch = smoother.batch
    time = tracks.time[batch.support_and_rows]
    paths = tracks.values_at(filled, others[..., None], time[:, None])
    guides = _weighted(weights, paths).swapaxes(1, 2)
    bends = smoother.bend(guides.reshape(*time.shape, -1))
    return bends.reshape(*batch.rows.shape, *guides.shape[2:]), guides[:, : batch.support.shape[1]]


class _Fit(NamedTuple):
    others: Int[np.ndarray, "batch companions"]  # -1 for none.
    weights: Float[np.ndarray, "batch 3 companions"]  # For the first three `KINDS`.
    unexplained: Float[np.ndarray, " batch"]
    home: Float[np.ndarray, "batch 1 coordinates"]  # The mean offset from the cautious fit.
    return_rate: Float[np.ndarray, " batch"]

    @classmethod
    def of(
        cls,
        tracks: Tracks,
        gaps: Gaps,
        near: np.ndarray,
        filled: Positions,
        effort: int,
    ) -> "_Fit":
        others = near[:, : (near >= 0).sum(1).max()]
        edges = np.c_[gaps.begin, gaps.end][:, None]
        so_far = tracks.values_at(tracks.unobserved_so_far, others[..., None], edges)[..., 0]
        hidden = np.diff(so_far)[..., 0]
        hidden_share = (hidden * tracks.step[others] / gaps.duration[:, None]).clip(0, 1)
        series = [
            _Series.around(tracks, gaps, others, filled, share, lag, effort * per_side)
            for share, lag, per_side in _SCALES
        ]
        weights, unexplained = _regress(series, others >= 0, hidden_share)
        return cls(others, weights, unexplained, *series[0].home(weights[:, 1:2]))

    def homewards(
        self, offset: np.ndarray, gaps: Gaps, time: np.ndarray
    ) -> Float[np.ndarray, "batch length coordinates"]:
        """How an `offset` from the companions returns to its mean: an Ornstein-Uhlenbeck bridge."""
        rate = (self.return_rate * (gaps.edges == 2))[:, None]
        since, until = (
            np.exp(-rate * np.abs(time - edge[:, None])) for edge in (gaps.begin, gaps.end)
        )
        return (self.home - offset) * (1 - (since + until) / (1 + since * until))[..., None]


def _choose(tracks: Tracks, gaps: Gaps, filled: Positions) -> Int[np.ndarray, "gaps companions"]:
    """The nearest tracks that last through each gap; then -1."""
    # At an edge, where the track's own place is known.
    edge = np.where(gaps.support[:, EDGES[0]] >= 0, gaps.begin, gaps.end)
    near, _ = nearest_tracks(tracks, filled, gaps.track, edge, 0, _MOST_COMPANIONS + 1)
    slack = tracks.step[near] / 2
    usable = (
        (near >= 0)
        & (near != gaps.track[:, None])
        & (tracks.time[tracks.start[near]] <= gaps.begin[:, None] + slack)
        & (tracks.time[tracks.last[near]] >= gaps.end[:, None] - slack)
        & ~np.isnan(filled[tracks.start[near], 0])
    )
    ends = np.c_[gaps.begin, gaps.end]
    apart = tracks.values_at(filled, near[..., None], ends[:, None])
    apart -= tracks.values_at(filled, gaps.track[:, None], ends)[:, None]
    distance = np.linalg.norm(apart, axis=-1).sum(-1)
    order = np.argsort(np.where(usable, distance, np.inf), axis=1, kind="stable")
    return np.take_along_axis(np.where(usable, near, -1), order, 1)


class _Series(NamedTuple):
    """A track and its companions at evenly spaced times on both sides of its gap."""

    own: Float[np.ndarray, "batch samples coordinates"]  # NaN where it is not observed.
    theirs: Float[np.ndarray, "batch companions samples coordinates"]
    there: Bool[np.ndarray, "batch companions samples"]
    before_gap: Bool[np.ndarray, "batch samples"]
    spacing: Float[np.ndarray, " batch"]
    lag: int

    @classmethod
    def around(
        cls,
        tracks: Tracks,
        gaps: Gaps,
        others: np.ndarray,
        filled: Positions,
        share: float,
        lag: int,
        per_side: int,
    ) -> "_Series":
        step, begin, end = (
            each[:, None] for each in (tracks.step[gaps.track], gaps.begin, gaps.end)
        )
        first, last = (tracks.time[each[gaps.track, None]] for each in (tracks.start, tracks.last))
        spacing = step * np.maximum(
            np.rint(np.minimum(end - begin, (last - first) / 3) * share / step), 1
        )
        # Samples that one side has no room for go to the other.
        room_before, room_after = (
            np.floor(room / spacing + 1e-6) + 1 for room in (begin - first, last - end)
        )
        before = np.minimum(room_before, np.maximum(per_side, 2 * per_side - room_after))
        index = np.arange(2 * per_side) - before
        time = np.where(index < 0, begin + (index + 1) * spacing, end + index * spacing)
        own = tracks.values_at(tracks.position, gaps.track[:, None], time)
        own[time > last + step / 2] = np.nan
        enters, leaves = (tracks.time[each[others, None]] for each in (tracks.start, tracks.last))
        there = (
            np.abs(time[:, None] - (enters + leaves) / 2) <= (leaves - enters + step[:, None]) / 2
        )
        theirs = tracks.values_at(filled, others[..., None], time[:, None])
        return cls(own, theirs, there & (others >= 0)[..., None], index < 0, spacing[:, 0], lag)

    def bends(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The companions' bends and the track's, flat and of like size; and how many count."""
        early, middle, late = (
            slice(-2 * self.lag),
            slice(self.lag, -self.lag),
            slice(2 * self.lag, None),
        )
        own, theirs = (
            2 * path[..., middle, :] - path[..., early, :] - path[..., late, :]
            for path in (self.own, self.theirs)
        )
        counts = ~np.isnan(own[..., 0]) & (self.before_gap[:, early] == self.before_gap[:, late])
        own[~counts] = 0
        square = (own**2).sum(-1)
        usual = square.sum(1, keepdims=True) / np.maximum(counts.sum(1, keepdims=True), 1)
        # A track that runs straight bends only by rounding, which must not be blown up.
        usual += _LEAST_BENDS * np.einsum("bmsc,bmsc->b", theirs, theirs)[:, None] / theirs[0].size
        scale = counts * (usual > 0) / np.sqrt(usual + _OUTLIER_DAMPING * (square - usual) + _TINY)
        theirs *= (scale[:, None] * (self.there[..., early] & self.there[..., late]))[..., None]
        own *= scale[..., None]
        return theirs.reshape(*theirs.shape[:2], -1), own.reshape(len(own), -1, 1), counts.sum(1)

    def home(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The track's mean offset from its weighted companions, and the rate of return to it."""
        offsets = self.own - _weighted(weights, self.theirs)[:, 0]
        seen = ~np.isnan(offsets[..., :1])
        home = np.nansum(offsets, 1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1)
        early, late = slice(-self.lag), slice(self.lag, None)
        paired = seen[:, early] & seen[:, late]
        paired &= (self.before_gap[:, early] == self.before_gap[:, late])[..., None]
        one, other = (np.where(paired, offsets[:, side] - home, 0) for side in (early, late))
        correlation = 2 * (one * other).sum((1, 2)) / ((one**2 + other**2).sum((1, 2)) + _TINY)
        rate = -np.log(correlation.clip(0.05, 1)) / (self.spacing * self.lag)
        return home, rate * (paired.sum((1, 2)) > _LEAST_PAIRS)


def _regress(
    series: list[_Series], exists: np.ndarray, hidden_share: Weights
) -> tuple[Float[np.ndarray, "batch 3 companions"], Float[np.ndarray, " batch"]]:
    """The weights of the close fit, the cautious fit and the crowd; and the unexplained share."""
    theirs, own, counts = zip(*(each.bends() for each in series), strict=True)
    gram = sum(each @ each.swapaxes(1, 2) for each in theirs)
    cross = sum(each @ target for each, target in zip(theirs, own, strict=True))
    total, count = (np.concatenate(own, 1) ** 2).sum((1, 2)) + 1e-9, sum(counts)
    energy, identity = np.einsum("bcc->bc", gram), np.eye(exists.shape[1])
    gram = gram + (_HIDDEN_NOISE * hidden_share**2 * energy)[..., None] * identity

    # A restless companion, such as a ball, is expected to weigh little, and so is a distant one.
    calm = exists / np.maximum(energy / total[:, None], 0.5)
    nearness = (1 + np.arange(exists.shape[1])) ** -_FALLOFF
    near, everyone = (
        each / (each.sum(1, keepdims=True) + _TINY)
        for each in (calm * nearness, calm * (1 - hidden_share / 2))
    )
    shared = sum(each[:, :, None] * each[:, None] for each in (near, everyone))
    prior = (calm * nearness**0.5)[..., None] * identity + _SHARED_VARIANCE * shared
    system, target = prior @ gram, prior @ cross
    rounding = 1e-12 * np.abs(system).max((1, 2))

    def solve(ridge: np.ndarray) -> np.ndarray:
        return np.linalg.solve(system + (ridge + rounding)[:, None, None] * identity, target)

    # The better the fit, the less it needs a ridge: markers on one bone need none.
    unexplained = np.full(len(total), 0.3)
    for _ in range(2):
        weights = solve(unexplained)
        gain = (weights * (2 * cross - gram @ weights)).sum((1, 2))
        unexplained = (1 - gain / total).clip(1e-6, 1) ** (count / (count + 3))
    fits = [solve(ridge * unexplained)[..., 0] for ridge in _RIDGES]
    return np.stack([*fits, near], 1), unexplained


def _weighted(
    weights: Float[np.ndarray, "batch kinds companions"],
    paths: Float[np.ndarray, "batch companions time coordinates"],
) -> Float[np.ndarray, "batch kinds time coordinates"]:
    mixed = weights @ paths.reshape(*paths.shape[:2], -1)
    return mixed.reshape(*weights.shape[:2], *paths.shape[2:])
