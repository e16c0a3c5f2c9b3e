"""Where a track is long after it was last seen, from its own past and from the tracks still seen.

The estimate is a weighted sum of plain guesses: that the track keeps its velocity, moves with its
companions or with the crowd, or returns to its usual place. Small networks choose the weights.

Time counts in the track's steps. Lengths count in its mean step, from its last sighting, with its
heading along the first axis. Vectors have their two coordinates on axis 1.
"""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# A history has three levels, each with so many of the latest sightings, this many sightings apart.
LEVELS = ((16, 1), (16, 8), (32, 128))
FINE, MIDDLE, COARSE = slice(0, 16), slice(16, 32), slice(32, 64)
HISTORY = COARSE.stop
# The entries of a history from which velocities are taken: about 1, 2, 4 ... 120 sightings back.
LAGS = np.array([0, 1, 2, 4, 8, 15, 20, 24, 31])
COMPANIONS = 8

_HEADS = 2  # Weighted means of the companions.
# The guesses in each group that has a gate: the track's own motion, a correction of the cycle's
# estimate, each mean of the companions, the crowd, and the usual place.
_GROUPS = (9, 4, *[6] * _HEADS, 5, 7)
_WIDTH, _COMPANION_WIDTH, _CODE_WIDTH = 96, 32, 48
_RECENT, _STEADY, _SETTLED, _LASTING = 2, 3, 4, 6  # Velocities over 4, 8, 15 and 64 sightings.
_FASTEST = 6.0  # Others cannot draw a track along at more than this many times its own speed.
# Steps over which a guess at a fixed place fades in, and a correction of the cycle's estimate.
_ONSET, _QUICK_ONSET = 8.0, 0.3
_LOG_LONGEST = 9.0  # Of the most steps that a velocity is followed, or that are told apart.
_SLOW_SECONDS = 1800.0  # With fixes further apart than this, few tracks keep their velocity.
_RIDGE = 0.1


class Gaps(NamedTuple):
    """What is known when tracks pass the cycle's horizon. Histories go back in time."""

    # The rows are time, position, the crowd's drift from its present one, and the crowd's centre.
    history: Float[Array, "gaps 7 history"]
    companions: Float[Array, "gaps 3 companions lags"]  # Time and position.
    centre: Float[Array, "gaps 2"]  # Of the crowd.
    estimate: Float[Array, "gaps 2"]  # The cycle's, at its horizon.
    variance: Float[Array, " gaps"]  # The cycle's there, along one axis.
    sightings: Float[Array, " gaps"]
    fps: Float[Array, " gaps"]  # 0 where unknown.


class Plan(NamedTuple):
    """What is worked out once for a gap."""

    code: Float[Array, "gaps code"]
    attention: Float[Array, "gaps 4 heads companions"]  # Weights of the four terms of a logit.
    companions: Float[Array, "gaps 2 4 companions"]  # Three velocities, and the position.
    velocities: Float[Array, "gaps 2 velocities"]
    places: Float[Array, "gaps 2 places"]
    loadings: Float[Array, "gaps 2 2 2"]  # Of the position on the crowd's drift, and its centre.
    log_deviation: Float[
        Array, "gaps 2 2 knots"
    ]  # Of two parts: the start, then slopes over log age.


# The time that has passed and the displacement since the horizon: of each companion when it was
# last seen, of the crowd's drift (with the gap's age), and of the crowd's centre.
News = Float[Array, "gaps 3 companions+2"]


class Coasting(nn.Module):
    def __call__(self, gaps: Gaps, news: News) -> tuple[Array, Array]:
        """`follow`, where `news` has the same number of rows for each gap, gap by gap."""
        repeats = len(news) // len(gaps.fps)
        return self.follow(Plan._make(each.repeat(repeats, 0) for each in self.plan(gaps)), news)

    def setup(self) -> None:
        self.track_network = _Perceptron((_WIDTH, _WIDTH))
        self.companion_network = _Perceptron((_COMPANION_WIDTH, _COMPANION_WIDTH))
        self.query = nn.Dense(_COMPANION_WIDTH)
        self.gap_network = _Perceptron((_WIDTH,))
        self.code = nn.Dense(_CODE_WIDTH)
        self.attention_head = _head(4 * _HEADS)
        self.deviation_head = _head(2 * 2 * (1 + int(_LOG_LONGEST)))
        self.news = nn.Dense(_CODE_WIDTH)
        self.news_network = _Perceptron((_CODE_WIDTH,))
        self.weight_head = _head(2 + 2 * (len(_GROUPS) + sum(_GROUPS)))

    def plan(self, gaps: Gaps) -> Plan:
        count = len(gaps.fps)
        chex.assert_shape(gaps.history, (count, 7, HISTORY))
        chex.assert_shape(gaps.companions, (count, 3, COMPANIONS, len(LAGS)))
        time, position = gaps.history[:, :1], gaps.history[:, 1:3]
        drift, centre = gaps.history[:, 3:5], gaps.history[:, 5:]
        velocity = _lag_velocities(time[..., LAGS], position[..., LAGS])
        crowd = _lag_velocities(time[..., LAGS], drift[..., LAGS])[..., (_STEADY, _LASTING)]
        steady = velocity[..., _STEADY, None]
        changes = jnp.delete(velocity, _STEADY, -1) - steady
        levels = [
            _roughness(time[..., each], position[..., each]) for each in (FINE, MIDDLE, COARSE)
        ]
        roughness = levels[0][:, 1:].mean(-1) + 0.2 * levels[1][:, 1] + 1e-3

        # The track's usual place, and how that has moved with the crowd.
        distinct = jnp.diff(time[..., COARSE], prepend=1.0) < 0
        share = distinct / distinct.sum(-1, keepdims=True)
        usual = [(each[..., COARSE] * share).sum(-1) for each in (position, drift, centre)]
        own, *others = (
            each[..., COARSE] - mean[..., None]
            for each, mean in zip((position, drift, centre), usual, strict=True)
        )
        loadings = jnp.stack([_regress(own, other, share) for other in others], 1)
        residuals = [own - loadings[:, index] @ other for index, other in enumerate(others)]
        spreads = [(_length(each) * share[:, 0]).sum(-1) for each in (own, *others, *residuals)]
        places = jnp.stack(
            [
                position[..., MIDDLE].mean(-1),
                usual[0],
                gaps.centre,
                -usual[1],
                gaps.centre - usual[2],
                position[..., FINE].mean(-1),
                gaps.estimate,
            ],
            -1,
        )
        known = gaps.fps > 0
        scalars = [
            _log(gaps.sightings),
            known,
            known * _log(jnp.clip(gaps.fps, 1, 60) / 10),
            2 * known / (1 + (_SLOW_SECONDS * gaps.fps) ** 2),
            _log(gaps.variance) / 2,
            _log(-time[:, 0, LAGS[1:]] / np.array([1, 2, 4, 8, 15, 35, 67, 123])),
            *map(_log, levels + spreads),
            jnp.tanh(loadings),
        ]
        vectors = [_vector(each) for each in (steady, crowd, crowd - steady)]
        vectors += [_vector(changes / roughness[:, None, None]), _vector(places / 30)]
        track = self.track_network(_joined(scalars + vectors))

        theirs = _lag_velocities(gaps.companions[:, :1], gaps.companions[:, 1:])
        where = gaps.companions[:, 1:, :, :1]
        their_changes = theirs - theirs[..., _LASTING, None]
        own_changes = (velocity - velocity[..., _LASTING, None])[:, :, None]
        features = jnp.concatenate(
            [
                _log(_length(theirs - velocity[:, :, None])),
                _log(_length(theirs))[..., ::2],
                _cosine(their_changes, own_changes)[..., :_LASTING],
                _cosine(theirs, velocity[:, :, None])[..., 1::2],
                *jnp.unstack(_vector(where / 30), axis=1),
                *jnp.unstack(_vector(theirs[..., _STEADY, None]), axis=1),
                _log(_length(where) / (_length(where).mean(1, keepdims=True) + 1e-3)),
                jnp.tanh(gaps.companions[:, 0, :, :1]),
            ],
            -1,
        )
        companions = self.companion_network(features, self.query(track)[:, None])
        attention = self.attention_head(companions).reshape(count, COMPANIONS, 4, _HEADS)
        attention = jnp.moveaxis(attention, 1, -1)
        pooled = nn.softmax(2 * attention[:, 0]) @ companions
        gap = track + self.gap_network(_joined([track, pooled]))
        start, slopes = jnp.split(self.deviation_head(gap).reshape(count, 2, 2, -1), [1], -1)
        # The error starts from the track's own roughness, and ends at the size of its world.
        world = spreads[0] + spreads[1] + 0.1 * _length(where).mean((1, 2)) + 1
        log_sizes = jnp.log(jnp.stack([roughness, world / 100], -1))[:, None, :, None]
        slow = steady - velocity[..., _RECENT, None]
        direct = jnp.broadcast_to(roughness[:, None, None], steady.shape)
        return Plan(
            self.code(gap),
            attention,
            jnp.append(theirs[..., (_RECENT, _SETTLED, _LASTING)], where, -1).swapaxes(-1, -2),
            jnp.concatenate([steady, changes, direct, slow, crowd], -1),
            places,
            loadings,
            jnp.append(2 * start + log_sizes, 2 * nn.sigmoid(slopes - 0.5), -1),
        )

    def follow(self, plan: Plan, news: News) -> tuple[Array, Array]:
        """The displacement from the cycle's last estimate, and the variances to add to its own."""
        chex.assert_shape(news, (len(plan.code), 3, COMPANIONS + 2))
        age, seen_for = news[:, 0, COMPANIONS, None], news[:, 0, :COMPANIONS]
        moved = news[:, 1:]
        moved /= jnp.sqrt(1 + _square(moved) / (_FASTEST * (age + 1)) ** 2)[:, None]
        moved, drift, centre = jnp.split(moved, [COMPANIONS, COMPANIONS + 1], -1)
        log_age = jnp.minimum(jnp.log1p(age), _LOG_LONGEST)

        # Companions count for less once they are lost too, or stray from their own course.
        coverage = (seen_for + 0.1) / (age + 0.1)
        strayed = _length(moved - plan.companions[:, :, 1] * seen_for[:, None]) / (seen_for + 1)
        base, ageing, lost, straying = jnp.unstack(plan.attention, axis=1)
        share = nn.softmax(
            2 * base
            + ageing * log_age[..., None] / 2
            + (lost + 1) * jnp.log(coverage)[:, None]
            + 2 * straying * jnp.log1p(strayed)[:, None]
        )

        def mean(values: Array) -> Array:  # [gaps, ..., companions] to [gaps, ..., heads]
            return jnp.einsum("g...c,ghc->g...h", values, share)

        together = mean(moved)
        scatter = (share * _length(moved[:, :, None] - together[..., None])).sum(-1)
        velocities = jnp.concatenate([together, drift, centre], -1) / (age[..., None] + 1)
        features = [
            log_age / 2,
            jnp.tanh(log_age - np.arange(1.0, 7.0)),
            mean(coverage),
            _log(mean(strayed)),
            _log(scatter / (age + 1)),
            _vector(velocities),
            _vector((plan.places[..., 2:3] + centre) / 30),
        ]
        hidden = nn.silu(plan.code + self.news(_joined(features)))
        out = self.weight_head(hidden + self.news_network(hidden))
        memory, gates, weights = jnp.split(out, [2, 2 + 2 * len(_GROUPS)], -1)
        gates = nn.sigmoid(3 * gates.reshape(len(out), 2, -1))
        weights = weights.reshape(len(out), 2, -1)
        # The steps for which the track's own velocity lasts, and that of its companions.
        memory = jnp.exp(jnp.minimum(4 + 3 * memory, _LOG_LONGEST))[..., None]

        def travel(time: Array, which: int) -> Array:
            return (time / (1 + time / memory[:, which]))[:, None]

        quick_onset = age / (age + _QUICK_ONSET)
        onset, own_travel = (age / (age + _ONSET))[:, None], travel(age, 0)
        steady, changes, slowing, crowd = jnp.split(plan.velocities, [1, 9, 10], -1)
        companion_guesses = jnp.concatenate(
            [
                together[:, :, None],
                mean(plan.companions[:, :, :3] * travel(seen_for, 1)[:, None]),
                mean(plan.companions[:, :, 3:]) * onset[..., None] / 4,
                (steady * mean(travel(seen_for, 1)))[:, :, None],
            ],
            2,
        )
        to_usual_centre = plan.places[..., 4:5] * onset + centre
        groups = [
            jnp.append(changes, slowing * own_travel / (_ONSET + own_travel / 8), -1) * own_travel,
            jnp.append(plan.places[..., 6:], changes[..., :3], -1) * quick_onset[:, None],
            *jnp.unstack(companion_guesses, axis=-1),
            jnp.concatenate(
                [drift, centre, crowd * travel(age, 1), plan.loadings[:, 0] @ drift], -1
            ),
            jnp.append(plan.places[..., :6] * onset, plan.loadings[:, 1] @ to_usual_centre, -1),
        ]
        edges = np.cumsum(_GROUPS)[:-1]
        sums = [
            (group * weight).sum(-1)
            for group, weight in zip(groups, jnp.split(weights, edges, -1), strict=True)
        ]
        displacement = (steady * own_travel)[..., 0] + (jnp.stack(sums, -1) * gates).sum(-1)

        calibration = self.get_variable("measured", "covariance_scale", 1.0)
        # The slopes are positive, so the variance always grows. These sums are spelled out, as
        # XLA in JAX 0.10 gets nested reductions wrong in large batches on a CPU.
        log_deviation, *slopes = jnp.unstack(plan.log_deviation, axis=-1)
        for knot, slope in enumerate(slopes):
            log_deviation += slope * jnp.clip(log_age - knot, 0, 1)[:, None]
        variances = jnp.exp(2 * log_deviation[..., 0]) + jnp.exp(2 * log_deviation[..., 1])
        return displacement, variances * quick_onset**2 * calibration


class _Perceptron(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, features: Array, bias: Array | float = 0.0) -> Array:
        for width in self.widths:
            features, bias = nn.silu(nn.Dense(width)(features) + bias), 0.0
        return features


def _head(outputs: int) -> nn.Dense:
    return nn.Dense(outputs, kernel_init=nn.initializers.normal(0.01))


def _lag_velocities(time: Array, position: Array) -> Array:
    """From each earlier entry of the last axis to its first."""
    return _rate(position[..., :1] - position[..., 1:], time[..., :1] - time[..., 1:])


def _rate(change: Array, interval: Array) -> Array:
    """0 between the repeated entries of a short history."""
    return change / jnp.maximum(interval, 1e-3)


def _roughness(time: Array, position: Array) -> Float[Array, "gaps 4"]:
    """The mean speed, and the mean change of velocity over 1, 2 and 4 entries."""
    interval = -jnp.diff(time)
    velocity, real = _rate(-jnp.diff(position), interval), interval[:, 0] > 0
    sizes = [(_length(velocity), real)] + [
        (_length(velocity[..., lag:] - velocity[..., :-lag]), real[:, lag:]) for lag in (1, 2, 4)
    ]
    return jnp.stack(
        [(size * counts).sum(-1) / jnp.maximum(counts.sum(-1), 1) for size, counts in sizes], -1
    )


def _regress(target: Array, source: Array, share: Array) -> Float[Array, "gaps 2 2"]:
    """A ridge regression of centred `[gaps, 2, samples]`, solved by hand as LAPACK can deadlock."""
    weighted = (source * share).swapaxes(1, 2)
    gram = source @ weighted
    size = (gram[:, 0, 0] + gram[:, 1, 1])[:, None, None] + 1
    gram = gram / size + _RIDGE * np.eye(2)
    adjugate = gram[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    determinant = gram[:, 0, 0] * gram[:, 1, 1] - gram[:, 0, 1] ** 2
    loading = target @ weighted / size @ adjugate / determinant[:, None, None]
    return loading / jnp.sqrt(1 + (loading**2).sum((1, 2), keepdims=True) / 9)


def _square(vectors: Array) -> Array:
    return vectors[:, 0] ** 2 + vectors[:, 1] ** 2


def _length(vectors: Array) -> Array:
    return jnp.sqrt(_square(vectors) + 1e-12)


def _cosine(first: Array, second: Array) -> Array:
    return (first * second).sum(1) / (_length(first) * _length(second) + 1e-6)


def _log(size: Array) -> Array:
    return jnp.log(jnp.clip(size, 1e-4, 1e4) + 1e-3) / 3


def _vector(vectors: Array) -> Array:
    """Features of any vector: its two coordinates, saturating, and the log of its length."""
    length = _length(vectors)[:, None]
    return jnp.append(2 * vectors / (1 + length), _log(length), 1)


def _joined(features: list[Array]) -> Float[Array, "gaps features"]:
    return jnp.concatenate([each.reshape(len(each), -1) for each in features], -1, jnp.float32)
