"""Random changes to whole scenes, on the device, before they are masked."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax.config import Court, SceneConfig
from unimtd_jax.scene import Guidance, Scene
from unimtd_jax.tracks import FIRST_TEAM, NO_TEAM, SECOND_TEAM

SceneXY = Float[Array, "batch time agents 2"]

# A camera's path is this many cosines, which fall off as a power of their order.
_CAMERA_COSINES, _LEAST_FALLOFF, _FALLOFF_RANGE = 16, 1.3, 1.5
# In mean steps, log-uniform: the least size, and the greatest over the least.
_LEAST_PAN, _PAN_RANGE = 2, 15
_LEAST_JITTER, _JITTER_RANGE = 0.02, 40
# Rounding to pixels of this size errs with a standard deviation of about 1.
_PIXEL_PER_JITTER = 3.5
# Shares of the scenes. Of those that keep their teams, half swap them.
_NO_TEAMS, _UNSWAPPED_TEAMS, _NO_RATE, _CUT_SHORT, _FEW_AGENTS = 0.3, 0.65, 0.25, 0.2, 0.08
# The least share of its frames that a short scene keeps, and the most agents in a sparse one.
_SHORTEST, _MOST_OF_FEW = 0.25, 5
_GUIDED_STRETCH = 0.2
_JITTER_SKEW = 4  # Most agents get next to no noise.


def augment(
    key: PRNGKeyArray, scene: Scene, config: SceneConfig, court: Court | None, centred: bool
) -> Scene:
    stretch_key, mirror_key, displace_key, shake_key, anywhere_key = jax.random.split(key, 5)
    batch, _, agents, _ = scene.xy.shape
    xy = scene.xy
    if config.stretch:
        centre = _mean(xy, scene.observed)
        factor = jnp.exp(
            config.stretch * jax.random.uniform(stretch_key, (batch, 1, 1, 2), minval=-1)
        )
        xy = centre + (xy - centre) * factor
    if court is None or centred:
        xy *= jax.random.rademacher(mirror_key, (batch, 1, 1, 2), float)
    if centred:
        xy = _turned(xy, jax.random.uniform(anywhere_key, (batch, 1)))
    if config.zoom:
        xy *= jnp.exp(config.zoom * jax.random.normal(jax.random.fold_in(key, 6), (batch, 1, 1, 1)))
    if court and config.jitter:
        level_key, noise_key = jax.random.split(jax.random.fold_in(key, 7))
        level = jax.random.uniform(level_key, (batch, 1, agents, 1)) ** _JITTER_SKEW
        xy += config.jitter * court.pace * level * jax.random.normal(noise_key, xy.shape)
    if court and court.identities and config.displace:
        # Without this, a network recognises each training formation and recalls it.
        xy += (
            config.displace
            * court.spread
            * jax.random.normal(displace_key, (batch, 1, agents, 2))
            / 2**0.5
        )
    if config.shaky:
        xy = _shake(shake_key, xy, scene.observed, config.shaky)
    observed, present = scene.observed, scene.present
    if config.backwards:
        xy, observed, present = _backwards(
            jax.random.fold_in(key, 5), (xy, observed, present), config.backwards
        )
    scene = Scene(xy, observed, present, scene.team, scene.fps)
    return scene if court else _from_anywhere(anywhere_key, scene)


def augment_guided(
    key: PRNGKeyArray, scene: Scene, visible: Array, backwards: float
) -> tuple[Scene, Array]:
    """Only changes that the guides would follow: any linear map, and playing it backwards."""
    assert scene.guidance is not None
    map_key, backwards_key, label_key = jax.random.split(key, 3)
    heading, mirror, stretch = jax.random.uniform(map_key, (3, len(visible)), minval=-1)
    cos, sin = jnp.cos(jnp.pi * heading), jnp.sin(jnp.pi * heading)
    across = jnp.where(mirror < 0, -1, 1) * jnp.exp(_GUIDED_STRETCH * stretch)

    def mapped(vectors: Array) -> Array:
        x, y = vectors[..., 0].T, vectors[..., 1].T * across
        return jnp.stack([(cos * x - sin * y).T, (sin * x + cos * y).T], -1)

    path, bends, traits = scene.guidance
    xy, path, bends, observed, present, visible = _backwards(
        backwards_key,
        (*map(mapped, (scene.xy, path, bends)), scene.observed, scene.present, visible),
        backwards,
    )
    teams, rate = jax.random.uniform(label_key, (2, len(visible), 1))
    team, fps = _relabelled(teams, rate, scene)
    return Scene(xy, observed, present, team, fps, Guidance(path, bends, traits)), visible


def _backwards(key: PRNGKeyArray, arrays: tuple[Array, ...], share: float) -> tuple[Array, ...]:
    chosen = jax.random.bernoulli(key, share, arrays[0].shape[:1])
    flip = jax.vmap(lambda flips, frames: jnp.where(flips, frames[::-1], frames))
    return tuple(flip(chosen, array) for array in arrays)


def _mean(values: Array, where: Array) -> Array:
    total = (values * where[..., None]).sum((1, 2), keepdims=True)
    return total / jnp.maximum(where.sum((1, 2)), 1)[:, None, None, None]


def _shake(key: PRNGKeyArray, xy: SceneXY, known: Array, share: float) -> SceneXY:
    """A camera that pans, zooms and bobs; and, apart from that, a tracker's jitter."""
    draw_key, path_key, noise_key = jax.random.split(key, 3)
    batch, frames, *_ = xy.shape
    steps = jnp.linalg.norm(jnp.diff(xy, axis=1), axis=-1, keepdims=True)
    mean_step = _mean(steps, known[:, 1:] & known[:, :-1])
    moves, force, roughness, jitters, level = jax.random.uniform(draw_key, (5, batch, 1, 1, 1))
    order = np.arange(1, _CAMERA_COSINES + 1)
    waves = np.cos(np.pi * order[:, None] * np.arange(frames) / frames)
    spectrum = order ** -(_LEAST_FALLOFF + _FALLOFF_RANGE * roughness[..., 0])
    pan_and_zoom = jax.random.normal(path_key, (batch, 3, _CAMERA_COSINES))
    path = jnp.einsum("bck,kt->btc", pan_and_zoom * spectrum, waves)
    path = path[:, :, None] * (moves < share) * _LEAST_PAN * _PAN_RANGE**force * mean_step
    away = xy - _mean(xy, known)
    spread = jnp.sqrt(_mean((away**2).sum(-1, keepdims=True), known))
    zoom = jnp.tanh(0.5 * path[..., 2:] / (spread + 1e-9)) / 2
    jitter = _LEAST_JITTER * _JITTER_RANGE**level * mean_step
    noise = jax.random.normal(noise_key, xy.shape) * (jitters < share) * jitter
    # A third of the jitter comes from whole pixels, which leave a slow agent still for many frames.
    pixel = jitter * _PIXEL_PER_JITTER + 1e-12
    xy += path[..., :2] + zoom * away
    return jnp.where(jitters < share / 3, jnp.round(xy / pixel) * pixel, xy + noise)


def _from_anywhere(key: PRNGKeyArray, scene: Scene) -> Scene:
    """Any heading, and sometimes no teams, no frame rate, few agents or a short recording."""
    batch, frames, agents, _ = scene.xy.shape
    heading, teams, rate, short, end, few, kept = jax.random.uniform(key, (7, batch, 1))
    team, fps = _relabelled(teams, rate, scene)
    shortened = (_SHORTEST + (1 - _SHORTEST) * end) * frames
    in_time = jnp.arange(frames) < jnp.where(short < _CUT_SHORT, shortened, frames)
    count = jnp.where(few < _FEW_AGENTS, 1 + (_MOST_OF_FEW - 1) * kept, agents)
    is_kept = jnp.arange(agents)[::-1] < count
    there = in_time[:, :, None] & is_kept[:, None]
    return Scene(
        xy=_turned(scene.xy, heading),
        observed=scene.observed & there,
        present=scene.present & there,
        team=team,
        fps=fps,
    )


def _turned(xy: SceneXY, turns: Float[Array, "batch 1"]) -> SceneXY:
    turned = jax.lax.complex(xy[..., 0], xy[..., 1]) * jnp.exp(2j * jnp.pi * turns[..., None])
    return jnp.stack([turned.real, turned.imag], -1)


def _relabelled(teams: Array, rate: Array, scene: Scene) -> tuple[Array, Array]:
    """The teams and the frame rate, which uniform draws, `[batch, 1]`, may swap or take away."""
    plays = (scene.team == FIRST_TEAM) | (scene.team == SECOND_TEAM)
    team = jnp.where(
        plays & (teams > _UNSWAPPED_TEAMS), FIRST_TEAM + SECOND_TEAM - scene.team, scene.team
    )
    return jnp.where(teams < _NO_TEAMS, NO_TEAM, team), jnp.where(
        rate[:, 0] < _NO_RATE, 0, scene.fps
    )
