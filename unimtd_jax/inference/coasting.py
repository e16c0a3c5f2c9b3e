"""The coasting model on the host: all that files and streams share. Points are complex numbers.

A *sighting* is the cycle's estimate at an observation that it used. The *crowd* is the tracks that
are sighted at one time in one scene, and its *drift* is the running sum of their mean displacement.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Complex, Float, Int

from unimtd_jax import files
from unimtd_jax.compilation import TracedOnce
from unimtd_jax.filter.coasting import (
    COARSE,
    COMPANIONS,
    FINE,
    HISTORY,
    LAGS,
    LEVELS,
    MIDDLE,
    Coasting,
    Gaps,
)
from unimtd_jax.filter.cycle import HORIZON
from unimtd_jax.inference.packing import in_blocks, pack, unpack
from unimtd_jax.inference.posterior import Posterior
from unimtd_jax.mesh import on_cpu

WEIGHTS = Path(__file__).with_name("coasting.npz")
# The fields of a sighting. Time is complex only so that one array holds them all.
TIME, POSITION, DRIFT, CENTRE = range(4)

STRIDE = np.repeat(*np.transpose(LEVELS)[::-1])
_BACK = np.concatenate([np.arange(size) for size, _ in LEVELS])
_SETTLED = 4  # Before so many observations, a displacement may be that of a wild point.
_HEADING_LAG = 4
_LIMIT = 1e6  # Of any input to the network.
_GAP_SHAPES = ((7, HISTORY), (3, COMPANIONS, len(LAGS)), (2,), (2,), (), (), ())
_ONE_GAP = Gaps._make(jax.ShapeDtypeStruct((1, *shape), np.float32) for shape in _GAP_SHAPES)


def remembered(observations: np.ndarray, entries: Any = slice(None)) -> Int[np.ndarray, "... n"]:
    """Which of a track's sightings, counted from 0, make up these entries of its history."""
    stride = STRIDE[entries]
    return np.maximum((observations[..., None] - 1) // stride - _BACK[entries], 0) * stride


def horizon_time(sighted: np.ndarray, step: np.ndarray) -> np.ndarray:
    """When coasting takes over from the cycle. A track that was seen only once is just held."""
    return np.where(step > 0, sighted + HORIZON * step, np.inf)


def crowd(
    frame: np.ndarray, frames: int, sighted: Posterior, moved: np.ndarray, interval: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The crowd's velocity and centre in each frame, from each sighting and the one before it."""

    def mean(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        real, imaginary, count = (
            np.bincount(frame, each, frames) for each in (values.real, values.imag, counts)
        )
        return (real + 1j * imaginary) / np.maximum(count, 1)

    steady = (sighted.observations > _SETTLED) & (interval < HORIZON * sighted.step)
    rate = np.divide(1, interval, out=np.zeros(len(frame)), where=steady)
    return mean(moved * rate, steady), mean(sighted.mean, np.ones(len(frame)))


def nearest(
    points: np.ndarray, group: np.ndarray, places: np.ndarray, place_group: np.ndarray
) -> Int[np.ndarray, "places companions"]:
    """The nearest `points` of each place's own group; `len(points)` where there are too few."""
    from scipy.spatial import KDTree

    # Groups lie apart along a third axis, further than any two points of one group.
    apart = 4 * max(np.abs(points).max(initial=0), np.abs(places).max(), 1)
    tree = KDTree(np.c_[points.real, points.imag, apart * group], balanced_tree=False)
    asked = np.c_[places.real, places.imag, apart * place_group]
    return tree.query(asked, COMPANIONS, distance_upper_bound=apart / 1.5)[1]


class Anchors(NamedTuple):
    """Where gaps stood at the cycle's horizon, and the frames of reference of their networks."""

    time: Float[np.ndarray, " gaps"]
    step: Float[np.ndarray, " gaps"]
    axis: Complex[np.ndarray, " gaps"]  # The heading, as long as the mean step; 0 if at rest.
    mean: Complex[np.ndarray, " gaps"]
    covariance: Float[np.ndarray, "gaps 3"]
    companions: Complex[np.ndarray, "gaps companions 2"]  # The time and position of each.
    crowd: Complex[np.ndarray, "gaps 2"]  # Its drift and its centre.

    def take(self, gaps: np.ndarray) -> "Anchors":
        return Anchors(*(field[gaps] for field in self))


def describe(
    history: Complex[np.ndarray, "gaps history 4"],
    companions: Complex[np.ndarray, "gaps companions lags 2"],
    crowd: Complex[np.ndarray, "gaps 2"],
    at_horizon: Posterior,
    in_seconds: bool,
) -> tuple[Anchors, Float[np.ndarray, "gaps columns"]]:
    """The gaps' anchors, and their packed `Gaps`. A track stands in for a companion it lacks."""
    count, step = len(history), at_horizon.step
    time, position = history[..., TIME].real, history[..., POSITION]
    lengths, intervals = np.abs(np.diff(position)), -np.diff(time)
    speeds = [
        lengths[:, pairs].sum(1) / np.maximum(intervals[:, pairs].sum(1), step)
        for pairs in (slice(level.start, level.stop - 1) for level in (FINE, MIDDLE, COARSE))
    ]
    heading = np.exp(1j * np.angle(position[:, 0] - position[:, _HEADING_LAG]))
    axis = heading * step * np.mean(speeds, 0)
    inverse, origin = _inverse(axis)[:, None], position[:, :1]

    def vectors(points: np.ndarray, start: np.ndarray = origin) -> list[np.ndarray]:
        local = (points.reshape(count, -1) - start) * inverse
        return [local.real, local.imag]

    def steps(times: np.ndarray) -> np.ndarray:
        return (times.real.reshape(count, -1) - time[:, :1]) / step[:, None]

    variance = at_horizon.covariance[:, ::2].mean(1) * np.abs(inverse[:, 0]) ** 2
    packed = np.column_stack(
        [
            steps(time),
            *vectors(position),
            *vectors(history[..., DRIFT], crowd[:, :1]),
            *vectors(history[..., CENTRE]),
            steps(companions[..., TIME]),
            *vectors(companions[..., POSITION]),
            *vectors(crowd[:, 1]),
            *vectors(at_horizon.mean),
            variance,
            at_horizon.observations,
            in_seconds / step,
        ]
    )
    anchors = Anchors(
        horizon_time(time[:, 0], step),
        step,
        axis,
        at_horizon.mean,
        at_horizon.covariance,
        companions[:, :, 0],
        crowd,
    )
    return anchors, _limited(packed)


def news(
    anchors: Anchors, time: Any, companions: np.ndarray, crowd: np.ndarray
) -> Float[np.ndarray, "gaps 3 companions+2"]:
    """The model's `News`, from the companions' last sightings and the crowd at `time`."""
    change, age = companions - anchors.companions, (time - anchors.time)[:, None]
    moved = np.concatenate([change[..., POSITION], crowd - anchors.crowd], 1)
    moved *= _inverse(anchors.axis)[:, None]
    passed = np.concatenate([change[..., TIME].real, age, age], 1) / anchors.step[:, None]
    return _limited(np.stack([passed, moved.real, moved.imag], 1))


def unpack_gaps(packed: Any) -> Gaps:
    return unpack(packed, _ONE_GAP)


class Coaster:
    """The shipped coasting model, for every filter. `live` starts later, but answers sooner."""

    def __init__(
        self, plan_sizes: tuple[int, ...], sizes: tuple[int, ...], live: bool = False
    ) -> None:
        self._variables = on_cpu(shipped_variables())
        self._plan_sizes, self._sizes = plan_sizes, sizes
        programs: tuple[Any, Any] = _JITTED if live else _TRACED_ONCE
        self._plan, self._follow = programs

    def plan(self, gaps: Float[np.ndarray, "gaps columns"]) -> Float[np.ndarray, "gaps plan"]:
        return in_blocks(
            lambda *block: self._plan(self._variables, *block)[0], self._plan_sizes, gaps
        )

    def follow(
        self, anchors: Anchors, plans: np.ndarray, news: np.ndarray
    ) -> tuple[Complex[np.ndarray, " gaps"], Float[np.ndarray, "gaps 3"]]:
        """The mean and the covariance."""
        out = in_blocks(
            lambda *block: self._follow(self._variables, *block)[0], self._sizes, plans, news
        )
        forward, sideways, along, across = out.T
        x, y = anchors.axis.real, anchors.axis.imag
        added = [
            along * x**2 + across * y**2,
            (along - across) * x * y,
            along * y**2 + across * x**2,
        ]
        mean = anchors.mean + anchors.axis * (forward + 1j * sideways)
        return mean, anchors.covariance + np.stack(added, -1)


@functools.cache
def shipped_variables() -> Any:
    return traverse_util.unflatten_dict(files.read_arrays(WEIGHTS), sep="/")


def _plan(variables: Any, gaps: Array) -> tuple[Array]:
    return (pack(Coasting().apply(variables, unpack_gaps(gaps), method="plan")),)


def _follow(variables: Any, plans: Array, news: Array) -> tuple[Array]:
    plan = functools.partial(Coasting().apply, method="plan")
    like = jax.eval_shape(plan, variables, _ONE_GAP)
    return (pack(Coasting().apply(variables, unpack(plans, like), news, method="follow")),)


_JITTED = jax.jit(_plan), jax.jit(_follow)
_TRACED_ONCE = TracedOnce(_plan, platform="cpu"), TracedOnce(_follow, platform="cpu")


def _inverse(axis: np.ndarray) -> np.ndarray:
    return np.divide(1, axis, out=np.zeros_like(axis), where=np.abs(axis) > 1e-100)


def _limited(values: np.ndarray) -> np.ndarray:
    return values.clip(-_LIMIT, _LIMIT).astype(np.float32)
