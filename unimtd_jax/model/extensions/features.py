"""The encoder's input, computed from the anchor and so from observed points alone.

Each feature is scaled to a size of about 1. Stored weights depend on every one of these factors.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.arrays import Paths, PointFlags, arcsinh, dot, length, mean_where, steps
from unimtd_jax.model.extensions.anchor import LONG_SPAN, SHORT_SPAN, Anchor
from unimtd_jax.model.extensions.gaps import at
from unimtd_jax.model.extensions.neighbours import surroundings
from unimtd_jax.scene import Scene

# Typical sizes, in mean steps: of a move within a window, and of a scene's spread.
_TYPICAL_MOVE, _TYPICAL_SPREAD = 8, 50
# Accelerations and bends are far smaller than a step.
_ACCELERATION_GAIN, _BEND_GAIN = 3, 30
# The Hermite bends, and their alternatives over the long span.
_DESCRIBED_BENDS = 4
# In radians per half spread.
_POSITION_FREQUENCIES = np.array([2.0, 4.5], np.float32)
_LEAST_FPS, _TYPICAL_FPS, _MOST_FPS = 0.3, 5, 60
# In mean steps: a track with less acceleration than this counts as free of noise.
_LEAST_ACCELERATION = 0.01


def token_features(
    anchor: Anchor, scene: Scene, config: ModelConfig, fourier: bool
) -> Float[Array, "batch agents tokens features"]:
    """Per token: what changes quickly, frame by frame, and the mean of what changes slowly.

    `fourier` adds waves over the court, which tell places apart more sharply than x and y do.
    """
    path, patch = anchor.to_agent(anchor.path), config.patch
    position = 2 * anchor.path / anchor.spread[:, None, None, None]
    quick = [anchor.seen[:, :, None], anchor.present[:, :, None]]
    slow = [position]
    if config.anchor:
        motion, gaps = _motion_and_gaps(anchor, path, position)
        quick += motion
        slow += [*gaps, _track_traits(anchor, scene.fps)[..., None]]
        if config.precise:
            slow += [_on_log_scale(anchor, bend) for bend in anchor.bends[:_DESCRIBED_BENDS]]
        if anchor.guide_traits is not None:
            slow += [_on_log_scale(anchor, bend) for bend in anchor.guide_bends]
            slow.append(anchor.guide_traits[..., None])
    else:
        quick.append(_soften(anchor.observed_steps()[0]))

    batch, agents, _, frames = path.shape
    tokens = frames // patch
    # Patches are averaged by a matrix product, which beats a reduction over so short an axis.
    pool = np.kron(np.eye(tokens), np.ones((patch, 1)))
    present = anchor.present[:, :, None]
    share = present / jnp.maximum(anchor.present @ (pool @ pool.T), 1)[:, :, None]
    by_token = [
        *(
            (part * anchor.present[:, :, None]).reshape(batch, agents, -1, tokens, patch)
            for part in quick
        ),
        *(jnp.matmul(part * share, pool, precision="highest")[..., None] for part in slow),
    ]
    if fourier:
        phase = by_token[len(quick)] * _POSITION_FREQUENCIES
        by_token += [jnp.sin(phase), jnp.cos(phase)]
    if anchor.heading is not None:
        by_token.append(surroundings(anchor, anchor.heading, scene.team, pool, share)[..., None])
    return jnp.concatenate(
        [part.swapaxes(2, 3).reshape(batch, agents, tokens, -1) for part in by_token],
        -1,
        dtype=float,
    )


def _motion_and_gaps(
    anchor: Anchor, path: Paths, position: Paths
) -> tuple[list[Array], list[Array]]:
    """The quick features and the slow ones, each `[batch, agents, any, time]`."""
    gaps = anchor.gaps
    into, out_of = gaps.edge_velocities(path, SHORT_SPAN)
    in_gap = ~anchor.seen[:, :, None]
    crowd = mean_where(anchor.path, anchor.seen[:, :, None], (1, 3))[:, None, :, None]
    own_mean = mean_where(path, anchor.present[:, :, None], 3)[..., None]
    timing = jnp.stack([gaps.since, gaps.until, gaps.depth], 2)
    quick = [_soften(steps(path)), _soften(_ACCELERATION_GAIN * (out_of - into)) * ~in_gap]
    return quick, [
        anchor.to_agent(position - 2 * crowd / anchor.spread[:, None, None, None]),
        _soften((path - own_mean) / _TYPICAL_MOVE),
        *map(_soften, (into, out_of, *gaps.edge_velocities(path, LONG_SPAN))),
        _soften((at(path, gaps.before) - path) / _TYPICAL_MOVE),
        _soften((at(path, gaps.after) - path) / _TYPICAL_MOVE),
        jnp.log1p(timing) / 2,
        jnp.minimum(timing, 1),
        jnp.log1p(length(steps(path)))[:, :, None],
    ]


def _on_log_scale(anchor: Anchor, bend: Paths) -> Paths:
    """A smooth path bends a thousand times less than a rough one."""
    relative = _BEND_GAIN * anchor.to_agent(bend) / (1 + anchor.correction_scale[:, :, None])
    return arcsinh(relative) / 2


def _soften(vectors: Paths) -> Paths:
    """Keeps directions, and shrinks great lengths to their root."""
    return vectors * lax.rsqrt(1 + length(vectors)[:, :, None] / 2)


def _track_traits(anchor: Anchor, fps: Float[Array, " batch"]) -> Float[Array, "batch agents 8"]:
    """How noisy a track is, whether it moves with the others, and the scene's scales."""
    step, has_step = anchor.observed_steps()
    others = (step.sum(1, keepdims=True) - step) / jnp.maximum(
        has_step.sum(1, keepdims=True) - has_step, 1
    )[:, :, None]
    has_change = has_step & jnp.roll(has_step, 1, axis=-1)
    change, others_change = steps(step), steps(others)

    def correlation(first: Paths, second: Paths, where: PointFlags) -> Array:
        power = (dot(first, first) + dot(second, second)) / 2
        return mean_where(dot(first, second), where, 2) / (mean_where(power, where, 2) + 1e-3)

    traits = [
        jnp.log(mean_where(length(change), has_change, 2) + _LEAST_ACCELERATION) / 2 + 1,
        correlation(
            change, jnp.roll(change, 1, axis=-1), has_change & jnp.roll(has_change, 1, axis=-1)
        ),
        correlation(step, others, has_step),
        correlation(change, others_change, has_change),
        anchor.unseen,
        jnp.log(anchor.spread / _TYPICAL_SPREAD)[:, None],
        (fps > 0)[:, None],
        jnp.log(
            jnp.where(fps > 0, jnp.clip(fps, _LEAST_FPS, _MOST_FPS), _TYPICAL_FPS) / _TYPICAL_FPS
        )[:, None],
    ]
    return jnp.stack(jnp.broadcast_arrays(*traits), -1, dtype=float)
