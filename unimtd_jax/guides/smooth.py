"""A Gaussian process at the true times, on which the other guides build.

Velocity is a Matérn process, so a long gap tends to a straight line, and rest stays rest.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize

from unimtd_jax import threads
from unimtd_jax.guides.gaps import Batch, Gaps
from unimtd_jax.tracks import Positions, Tracks

# The variogram of an integrated Matérn 1/2, 3/2 and 5/2 is a r - b + (b + c r + d r²) exp(-r).
_INTEGRATED_MATERN = ((1, 1, 0, 0), (2, 3, 1, 0), (8 / 3, 5, 7 / 3, 1 / 3))
_FAST_SPEEDUP = 6
_LEAST_NOISE = 1e-13
_SEARCH_ROWS, _SEARCH_GAPS = 5, 400
# The error at a gap's first and last rows counts too, or a kernel could jump there at little cost.
_EDGE_POWER = 0.1
# Below 1, so that a few wild trials do not choose the kernel.
_TRIAL_POWER = 0.75
# Where searches start: the memory for each smoothness, in gaps, and the noise.
_FIRST_MEMORIES, _FIRST_NOISES = (1, 0.4, 0.3), (1e-8, 1e-5, 1e-3)
_SEARCH_FACTORS = (2, 10, 10, 10)
_SHORT_SEARCH, _LONG_SEARCH = 25, 50
_LARGEST_LOG = 40
_ROUNDING = 1e-9  # Of a lag, in steps.


class Kernel(NamedTuple):
    """The three variances are relative to that of the main motion."""

    smoothness: int  # How many times velocity can be differentiated, from 0 to 2.
    memory: float  # The time over which velocity is forgotten.
    fast: float  # Of a velocity that is forgotten sooner, as in a stride or a swerve.
    drift: float  # Of a random walk.
    noise: float  # Of each observation.

    @classmethod
    def usual(cls, tracks: Tracks) -> "Kernel":
        """For tracks too short for any trial: near a cubic spline, but for a little noise."""
        return cls(0, 8 * float(np.median(tracks.step)), 1e-4, 1e-3, 1e-4)

    def variogram(self, lag: np.ndarray) -> np.ndarray:
        """Half the expected squared change of position over `lag`, without the noise."""
        r = np.abs(lag) / self.memory
        a, b, c, d = _INTEGRATED_MATERN[self.smoothness]
        decay = np.exp(-r)
        fast = self.fast / _FAST_SPEEDUP**2
        linear = a + self.drift + fast * _FAST_SPEEDUP
        return linear * r + (b + r * (c + d * r)) * decay - b + fast * np.expm1(-_FAST_SPEEDUP * r)


class _Kriging(NamedTuple):
    """Ordinary kriging of some gaps. The last equation makes the weights sum to 1."""

    exists: Bool[np.ndarray, "batch support"]
    # From the support to itself and to the rows asked for; 0 where either does not exist.
    lag: Float[np.ndarray, "batch support support+length"] | Float[np.ndarray, " distinct"]
    which: Int[np.ndarray, "batch support support+length"] | None = None  # Of the distinct lags.

    @classmethod
    def of(cls, tracks: Tracks, batch: Batch) -> "_Kriging":
        time, exists = tracks.time[batch.support_and_rows], batch.gaps.support >= 0
        counts = np.c_[exists, np.ones(batch.rows.shape, bool)]
        lag = np.abs(time[:, : exists.shape[1], None] - time[:, None])
        lag *= exists[..., None] & counts[:, None]
        # Regular tracks have few distinct lags, and each then needs working out only once.
        step = tracks.step[batch.gaps.track[0]]
        which = np.rint(in_steps := lag / step)
        if which.max() < lag.size and np.abs(in_steps - which).max() < _ROUNDING:
            return cls(exists, np.arange(which.max() + 1) * step, which.astype(int))
        return cls(exists, lag)

    def sides(self, kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
        """The matrix, and a right-hand side for each row."""
        variogram = kernel.variogram(self.lag)
        if self.which is not None:
            variogram = variogram.take(self.which)
        count, size, columns = variogram.shape
        both = np.ones((count, size + 1, columns + 1))
        both[:, :-1, :size], both[:, :-1, size + 1 :] = variogram[..., :size], variogram[..., size:]
        both[:, range(size), range(size)] = -np.where(self.exists, kernel.noise + _LEAST_NOISE, 1)
        both[:, -1, :size] = both[:, :-1, size] = self.exists
        both[:, -1, size] = 0
        return both[..., : size + 1], both[..., size + 1 :]


class Smoother(NamedTuple):
    """The process's mean in some gaps, as a weighted sum of their support."""

    batch: Batch
    weights: Float[np.ndarray, "batch length support"]
    observed: Float[np.ndarray, "batch support coordinates"]

    @classmethod
    def of(cls, tracks: Tracks, batch: Batch, kernel: Kernel) -> "Smoother":
        matrix, asked = _Kriging.of(tracks, batch).sides(kernel)
        weights = np.linalg.solve(matrix, asked)[:, :-1].swapaxes(1, 2)
        return cls(batch, weights, tracks.position[batch.support])

    def fill(self, values: np.ndarray) -> Float[np.ndarray, "batch length columns"]:
        """From `values` at the support, `[batch, support, columns]`."""
        origin = values[:, :1]
        return origin + self.weights @ (values - origin)

    def bend(self, path: np.ndarray) -> Float[np.ndarray, "batch length columns"]:
        """What `path`, at the support and then the rows, does in the gap that `fill` would miss.

        Adding it to the smooth fill follows `path`, and fills what that leaves unexplained.
        """
        size = self.weights.shape[-1]
        return path[:, size:] - self.fill(path[:, :size])


def smoothers(tracks: Tracks, gaps: Gaps, kernel: Kernel) -> list[Smoother]:
    return list(threads.in_order(lambda batch: Smoother.of(tracks, batch, kernel), gaps.batches()))


def smooth(tracks: Tracks, smoothers: list[Smoother], elsewhere: Positions) -> Positions:
    """`elsewhere`, with the process's mean in these gaps."""
    filled = elsewhere.copy()
    for smoother in smoothers:
        filled[smoother.batch.rows] = smoother.fill(smoother.observed)
    return filled


def choose_kernel(tracks: Tracks, trials: Gaps, truth: Positions) -> Kernel:
    """The kernel with the least error in the `trials`."""
    trials = trials.take(np.flatnonzero(trials.edges == 2))
    trials = trials.take(np.arange(0, len(trials.track), len(trials.track) // _SEARCH_GAPS + 1))
    batches = [
        batch._replace(
            rows=np.c_[batch.gaps.first, batch.gaps.first + batch.gaps.length - 1, batch.rows]
        )
        for batch in trials.batches(_SEARCH_ROWS)
    ]
    problems = []
    for batch in batches:
        origin = tracks.position[batch.support[:, :1]]
        observed = np.pad(tracks.position[batch.support] - origin, ((0, 0), (0, 1), (0, 0)))
        problems.append((batch, _Kriging.of(tracks, batch), observed, truth[batch.rows] - origin))

    @functools.cache
    def error(kernel: Kernel) -> float:
        throughout = at_edges = 0.0
        for batch, system, observed, target in problems:
            matrix, asked = system.sides(kernel)
            # Solving for the coordinates, rather than for the rows, takes fewer columns.
            miss = np.linalg.norm(asked.mT @ np.linalg.solve(matrix, observed) - target, axis=-1)
            totals = np.nansum(miss[:, 2:], 1) * batch.gaps.length / (miss.shape[1] - 2)
            throughout += (totals**_TRIAL_POWER).sum()
            at_edges += np.nansum(miss[:, :2])
        return throughout ** (1 / _TRIAL_POWER) * at_edges**_EDGE_POWER

    if not batches:
        return Kernel.usual(tracks)
    typical = float(np.average(trials.duration, weights=trials.length))
    starts = [
        Kernel(smoothness, typical * memory, 100 * noise, noise, noise)
        for smoothness, memory in enumerate(_FIRST_MEMORIES)
        for noise in _FIRST_NOISES
    ]

    def refined(kernel: Kernel, evaluations: int) -> Kernel:
        def at(steps: np.ndarray) -> Kernel:
            logs = np.log(kernel[1:]) + steps * np.log(_SEARCH_FACTORS)
            return Kernel(kernel.smoothness, *np.exp(logs.clip(-_LARGEST_LOG, _LARGEST_LOG)))

        options = {"initial_simplex": np.eye(5, 4, -1), "maxfev": evaluations}
        return at(
            minimize(
                lambda steps: error(at(steps)), np.zeros(4), method="Nelder-Mead", options=options
            ).x
        )

    def briefly_refined(smoothness: int) -> Kernel:
        start = min((each for each in starts if each.smoothness == smoothness), key=error)
        return refined(start, _SHORT_SEARCH)

    # Each smoothness gets a short search, and the best of them a longer one.
    found = threads.in_order(briefly_refined, range(len(_INTEGRATED_MATERN)))
    return refined(min(found, key=error), _LONG_SEARCH)
