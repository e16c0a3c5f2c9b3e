"""A gated constant-velocity Kalman filter, tuned to its data: the baseline for the cycle."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize

TrackArray = Float[np.ndarray, "tracks time 2"]


class Kalman(NamedTuple):
    """Standard deviations in the data's unit, per frame."""

    noise: float
    acceleration: float
    first_speed: float
    outlier_noise: float  # Assumed for an observation beyond the gate.
    gate: float = 3.5  # In standard deviations of the innovation.

    def run(
        self, observation: TrackArray, seen: Bool[np.ndarray, "tracks time"]
    ) -> tuple[TrackArray, Float[np.ndarray, "tracks time"]]:
        """Means, and the variance of each coordinate. The first frame must be seen."""
        position, velocity = observation[:, 0].astype(float), np.zeros((len(seen), 2))
        # x and y share one covariance of position and velocity.
        pp, pv, vv = (
            np.full((len(seen), 1), each) for each in (self.noise**2, 0.0, self.first_speed**2)
        )
        strikes, kick = np.zeros_like(pp), self.acceleration**2
        means, variances = [position], [pp]
        for now, there in zip(observation.swapaxes(0, 1)[1:], seen.T[1:, :, None], strict=True):
            position = position + velocity
            pp, pv, vv = pp + 2 * pv + vv + kick / 4, pv + vv + kick / 2, vv + kick
            innovation = np.where(there, now - position, 0)
            squared = (innovation**2).sum(1, keepdims=True)
            beyond = squared > self.gate**2 * (pp + self.noise**2)
            strikes = np.where(there, (strikes + 1) * beyond, strikes)
            # Twice beyond the gate in a row, it is the filter that is lost.
            lost = beyond & (strikes >= 2)
            pp, vv = pp + lost * squared, vv + lost * self.first_speed**2
            weight = there / (pp + np.where(beyond & ~lost, self.outlier_noise, self.noise) ** 2)
            position, velocity = (
                position + pp * weight * innovation,
                velocity + pv * weight * innovation,
            )
            pp, pv, vv = pp - pp**2 * weight, pv - pp * pv * weight, vv - pv**2 * weight
            means.append(position)
            variances.append(pp)
        return np.stack(means, 1), np.stack(variances, 1)[..., 0]

    @classmethod
    def tuned(
        cls, truth: TrackArray, observation: TrackArray, seen: np.ndarray, weight: np.ndarray
    ) -> "Kalman":
        """The settings with the least mean error on these tracks, at the frames of `weight`."""

        def error(logs: np.ndarray) -> float:
            means, _ = cls(*np.exp(logs)).run(observation, seen)
            return float(np.average(np.linalg.norm(means - truth, axis=-1), weights=weight))

        noise = np.median(np.abs(observation - truth)[weight > 0]) * 1.5
        speed = np.average(np.linalg.norm(np.diff(truth, axis=1), axis=-1), weights=weight[:, 1:])
        guesses = [
            np.log([noise, speed * agility, speed, 30 * noise, gate])
            for agility in (0.03, 0.1, 0.3, 1)
            for gate in (3, 5, 50)
        ]
        start = min(guesses, key=error)
        simplex = np.vstack([start, start + 0.5 * np.eye(len(start))])
        found = minimize(
            error, start, method="Nelder-Mead", options={"maxfev": 200, "initial_simplex": simplex}
        )
        return cls(*np.exp(found.x))
