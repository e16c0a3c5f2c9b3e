"""The paper's pedestrians, and the faults of a tracker, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax.filter.cycle import PAPER_FPS
from unimtd_jax.filter.gaussians import to_xy
from unimtd_jax.filter.losses import NoisyTracks

SHORTEST, LONGEST = 8, 20
OUTLIER_METRES = 0.5
# The paper's walkers: the mean and deviation of the speed and of a turn's seconds, and its degrees.
_SPEED, _TURN_SECONDS, _TURN_DEGREES = (1.38, 0.37), (1.83, 0.29), (45, 100)
_LATEST_TURN = LONGEST / PAPER_FPS


class Faults(NamedTuple):
    """Numbers, or one per track."""

    missing: float | Array  # The chance that a frame has no observation.
    outliers: float | Array  # The chance that an observation has the outliers' noise.
    noise: float | Array  # Standard deviations.
    outlier_noise: float | Array = OUTLIER_METRES

    @property
    def typical_error(self) -> float | Array:
        """Roughly a good filter's, which lets a tenth of each outlier through."""
        return self.noise + 0.1 * self.outliers * self.outlier_noise


# The cells of the paper's table 1, and its errors in metres.
PAPER_CELLS = {
    Faults(0.0, 0.0, 0.01): 0.011,
    Faults(0.0, 0.0, 0.05): 0.051,
    Faults(0.0, 0.1, 0.01): 0.038,
    Faults(0.0, 0.1, 0.05): 0.083,
    Faults(0.1, 0.0, 0.01): 0.021,
    Faults(0.1, 0.0, 0.05): 0.060,
    Faults(0.1, 0.1, 0.01): 0.039,
    Faults(0.1, 0.1, 0.05): 0.090,
}


def walk(key: PRNGKeyArray, tracks: int, frames: int) -> Float[Array, "tracks time 2"]:
    """Walks at a steady speed, with one turn that starts up to 1.25 s in, or has begun already."""
    normal_key, uniform_key = jax.random.split(key)
    speed, duration = jax.random.normal(normal_key, (2, tracks, 1))
    facing, size, side, when = jax.random.uniform(uniform_key, (4, tracks, 1))
    speed, duration = _SPEED[0] + _SPEED[1] * speed, _TURN_SECONDS[0] + _TURN_SECONDS[1] * duration
    least, most = _TURN_DEGREES
    turn = jnp.radians(least + (most - least) * size) * jnp.sign(side - 0.5)
    begins = -duration + when * (duration + _LATEST_TURN)
    heading = 2 * jnp.pi * facing + turn * jnp.clip(
        (jnp.arange(frames) / PAPER_FPS - begins) / duration, 0, 1
    )
    return to_xy(jnp.cumsum(speed / PAPER_FPS * jnp.exp(1j * heading), axis=1))


def observe(
    key: PRNGKeyArray, truth: Float[Array, "tracks time 2"], faults: Faults
) -> tuple[Array, Array]:
    """Noisy observations, and which frames have one. The first always has."""
    chance_key, noise_key = jax.random.split(key)
    missing, outliers, noise, outlier_noise = (jnp.reshape(each, (-1, 1)) for each in faults)
    drop, stray = jax.random.uniform(chance_key, (2, *truth.shape[:2]))
    deviation = jnp.where(stray < outliers, outlier_noise, noise)
    seen = (drop >= missing).at[:, 0].set(True)
    return truth + deviation[..., None] * jax.random.normal(noise_key, truth.shape), seen


def pedestrians(
    key: PRNGKeyArray, tracks: int, faults: Faults, frames: int = LONGEST
) -> NoisyTracks:
    walk_key, fault_key, length_key = jax.random.split(key, 3)
    truth = walk(walk_key, tracks, frames)
    within = jnp.arange(frames) < jax.random.randint(length_key, (tracks, 1), SHORTEST, LONGEST + 1)
    typical = jnp.broadcast_to(faults.typical_error, tracks)
    return NoisyTracks(
        truth,
        *observe(fault_key, truth, faults),
        within.astype(float),
        jnp.full(tracks, PAPER_FPS),
        typical,
    )
