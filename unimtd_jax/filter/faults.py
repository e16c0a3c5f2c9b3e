"""Training tracks: real paths with a tracker's faults added, and the accidents of any stream."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from unimtd_jax.filter.losses import NoisyTracks
from unimtd_jax.filter.simulator import Faults, observe

_NOISE = (0.005, 4.0)  # In mean steps: from none to speak of, to more than the motion itself.
_OUTLIER_NOISE = (5.0, 60.0)  # Over the usual noise.
# A track's chance of each fault is drawn from these ranges, and is 0 where the draw is negative.
_MISSING, _OUTLIERS = (-0.15, 0.3), (-0.1, 0.15)
# Some tracks lose so many frames that their times are as good as irregular.
_SPARSE_SHARE, _SPARSE_MISSING = 0.12, 0.6
_REAL_WEIGHT = 0.5  # Beside a simulated track's 1.

# The shares of tracks with a real jump, a wild observation, and a long dropout.
_JUMPS, _WILD, _DROPOUTS = 0.04, 0.05, 0.12
_ACCIDENTS_IN_METRES = 1 / 3  # A filter for the paper's table gets this share of those.
_LEAP = (10.0, 300.0)  # In typical errors.
_LONGEST_DROPOUT, _RECOVERY_FRAMES = 20, 4
_LEAP_WEIGHT = 3.0  # Over the leap's size: the error is huge whatever the filter does.
_UNKNOWN_RATES = 0.3


def with_faults(
    key: PRNGKeyArray,
    path: Float[Array, "tracks time 2"],
    known: Bool[Array, "tracks time"],
    fps: Float[Array, " tracks"],
) -> NoisyTracks:
    """`path` is the truth, and is `known` from its first frame to some later one."""
    draw_key, observe_key = jax.random.split(key)
    truth = (path - path[:, :1]) * known[..., None]
    mean_step = _mean_difference(truth, known, 1)
    truth /= jnp.where(mean_step > 0, mean_step, 1)[:, None, None]
    level, drops, strays, size, sparse = jax.random.uniform(draw_key, (5, len(path)))
    noise = _geometric(level, *_NOISE)
    faults = Faults(
        jnp.where(sparse < _SPARSE_SHARE, _SPARSE_MISSING, _chance(drops, *_MISSING)),
        _chance(strays, *_OUTLIERS),
        noise,
        noise * _geometric(size, *_OUTLIER_NOISE),
    )
    observation, seen = observe(observe_key, truth, faults)
    # A height is filtered as a track along one axis, and has no noise across it.
    observation *= (truth != 0).any(1, keepdims=True) | (mean_step == 0)[:, None, None]
    unit = faults.typical_error + _mean_difference(truth, known, 2) / 2
    return NoisyTracks(truth, observation, seen, _REAL_WEIGHT * known, fps, unit)


def with_accidents(key: PRNGKeyArray, tracks: NoisyTracks, metres: bool) -> NoisyTracks:
    """Now and then a real jump, a wild observation, a long dropout, or an unknown frame rate."""
    draw_key, leap_key = jax.random.split(key)
    count, frames = tracks.seen.shape
    draw, when, size, first, rate = jax.random.uniform(draw_key, (5, count, 1))
    draw /= _ACCIDENTS_IN_METRES if metres else 1
    kind = jnp.searchsorted(jnp.cumsum(jnp.array([_JUMPS, _WILD, _DROPOUTS])), draw)
    jumps, is_wild, drops_out = kind == 0, kind == 1, kind == 2
    # Half the wild observations are a track's first, which nothing can reject.
    since = jnp.arange(frames) - jnp.where(is_wild & (first < 0.5), 0, (when * frames).astype(int))
    length = _geometric(size, *_LEAP)
    leap = jax.random.normal(leap_key, (count, 1, 2)) * (tracks.unit[:, None] * length)[..., None]
    jumped, wild = jumps & (since > 0), is_wild & (since == 0)
    recovering = (jumps | is_wild) & (since >= 0) & (since <= _RECOVERY_FRAMES)
    return tracks._replace(
        truth=tracks.truth + leap * jumped[..., None],
        observation=tracks.observation + leap * (jumped | wild)[..., None],
        seen=tracks.seen & ~(drops_out & (since > 0) & (since <= _LONGEST_DROPOUT * size)),
        weight=tracks.weight * jnp.where(recovering, _LEAP_WEIGHT / length, 1),
        fps=jnp.where(rate[:, 0] < _UNKNOWN_RATES, 0, tracks.fps),
    )


def _mean_difference(path: Array, known: Array, order: int) -> Float[Array, " tracks"]:
    sizes = jnp.linalg.norm(jnp.diff(path, order, axis=1), axis=-1) * known[:, order:]
    return sizes.sum(1) / jnp.maximum(known[:, order:].sum(1), 1)


def _geometric(share: Array, low: float, high: float) -> Array:
    return low * (high / low) ** share


def _chance(share: Array, low: float, high: float) -> Array:
    return jnp.maximum(low + share * (high - low), 0)
