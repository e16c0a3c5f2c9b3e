"""Simulated recordings of the kinds that the coasting model has few or no real ones of.

Paths are complex numbers, `[scenes, tracks, frames]`. Each scene draws its own temper.
"""

from typing import Any

import numpy as np
from scipy.signal import lfilter

from unimtd_jax.tracks import BALL, NO_TEAM, Tracks


class _Draws:
    def __init__(self, seed: int, *shape: int) -> None:
        self.rng, self.shape = np.random.default_rng(seed), shape

    def per_scene(self, low: float, high: float) -> np.ndarray:
        return low * (high / low) ** self.rng.random((self.shape[0], 1, 1))

    def vectors(self, *shape: int) -> np.ndarray:
        return self.rng.normal(size=(*(shape or self.shape), 2)) @ [1, 1j]

    def legs(self, chance: Any, values: np.ndarray) -> np.ndarray:
        """Holds each value until the next change, which has this chance at each frame."""
        leg = np.cumsum(self.rng.random(values.shape) < chance, -1)
        return np.take_along_axis(values, leg.clip(max=values.shape[-1] - 1), -1)


def _eased(values: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Two lags in a row, at each scene's `rate`."""
    return np.stack(
        [
            lfilter([own**2], np.poly([1 - own] * 2), scene - scene[:, :1]) + scene[:, :1]
            for scene, own in zip(values, rate.ravel(), strict=True)
        ]
    )


def _tracks(path: np.ndarray, fps: float, team: np.ndarray | None = None) -> Tracks:
    xy = np.stack([path.real, path.imag], -1).swapaxes(1, 2)
    return Tracks.from_grid(xy, team=team, fps=fps)


def matches(seed: int, frames: int = 4000) -> Tracks:
    """Eleven a side in metres: players keep their places as play shifts, and keepers stay back."""
    draws = _Draws(seed, 1, 23, frames)
    rng, fps = draws.rng, draws.rng.uniform(10, 30)

    def roaming(tracks: int, seconds: float, lag: float) -> np.ndarray:
        targets = draws.legs(1 / (seconds * fps), draws.vectors(1, tracks, frames))
        return _eased(targets, 1 / (lag * fps * draws.per_scene(0.7, 1.4)))

    def pitch(points: np.ndarray, length: Any, width: Any) -> np.ndarray:
        return length * points.real + 1j * width * points.imag

    play = roaming(1, 15, 3.5)
    play = np.tanh(play.real) + 1j * np.tanh(play.imag)
    home = pitch(draws.vectors(1, 23, 1), 9, 13)
    follows = rng.uniform(0.7, 1.1, home.shape)
    freedom = draws.per_scene(0.7, 1.4) * rng.uniform(0.7, 1.3, home.shape)
    home[0, :3, 0] = 0, -42, 42
    follows[0, :3, 0], freedom[0, :3, 0] = (1.3, *rng.uniform(0.15, 0.4, 2)), (1.5, 0.25, 0.25)
    own = 5 * roaming(23, 14, 3.5) + 2.5 * roaming(23, 3, 1.3) + 2.5 * roaming(23, 60, 8)
    path = home + follows * (pitch(play, 32, 13) + 3 * roaming(1, 4, 1.5)) + freedom * own
    return _tracks(path, fps, np.array([BALL] + [NO_TEAM] * 22))


def voyages(seed: int) -> Tracks:
    """Aircraft and ships: straight legs, turns, circling and moorings, with stale fixes."""
    draws = _Draws(seed, 25, 10, 300)
    rng, shape, varied = draws.rng, draws.shape, draws.per_scene
    nudges = (rng.random(shape) < varied(0.005, 0.08)) * rng.standard_t(2, shape)
    circles = rng.random((*shape[:2], 1)) < 0.15
    rates = (rng.random(shape) < 0.35) * rng.normal(0, varied(0.1, 0.5), shape)
    turns = nudges * varied(0.03, 0.3) + circles * draws.legs(varied(0.07, 0.3), rates)
    heading = _eased(np.cumsum(turns, -1), varied(0.3, 1)) + rng.uniform(0, 7, circles.shape)
    moored = rng.uniform(-1.5, 1, (shape[0], 1, 1))
    under_way = draws.legs(varied(0.005, 0.05), rng.random(shape) > moored)
    cruise = np.exp(draws.legs(0.03, rng.normal(0, varied(0.01, 0.3), shape)))
    velocity = _eased(under_way * cruise, varied(0.15, 1)) * np.exp(1j * heading)
    jitter = varied(3e-4, 0.02) * (rng.standard_t(3, (*shape, 2)) @ [1, 1j])
    swing = varied(3e-4, 0.01) * lfilter([1], [1, -0.95], draws.vectors())
    # Each track is in range for a while, and its first fixes are the likeliest to be stale.
    since = np.arange(shape[2]) - rng.integers(-100, 200, circles.shape).clip(0)
    in_range = (since >= 0) & (since < rng.integers(40, 400, circles.shape))
    stale = rng.random(shape) < varied(0.002, 0.08) + varied(0.05, 0.5) * (since < 3)
    late = varied(0.003, 0.1) * rng.standard_t(3, shape) + stale * rng.uniform(0.2, 1, shape)
    path = 60 * draws.vectors(*circles.shape) + np.cumsum(velocity, -1) - late * velocity
    return _tracks(np.where(in_range, path + jitter + swing, np.nan), 0.05)


def foragers(seed: int) -> Tracks:
    """Collared animals: bouts of rest and of wandering, within a home range."""
    draws = _Draws(seed, 20, 4, 600)
    varied = draws.per_scene
    effort = np.exp(draws.legs(varied(0.1, 0.8), draws.rng.normal(0, varied(0.5, 2), draws.shape)))
    steps = effort * _eased(draws.vectors(), varied(0.6, 1))
    path = np.stack(
        [
            lfilter([1], [1, pull - 1], scene)
            for scene, pull in zip(steps, varied(0.003, 0.2).ravel(), strict=True)
        ]
    )
    return _tracks(path + 30 * draws.vectors(*draws.shape[:2], 1), 1 / 3600)
