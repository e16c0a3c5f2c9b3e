"""Mask families, drawn on the device: the benchmark's five, and two like those of real files."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from unimtd_jax.config import BENCHMARK_FAMILIES, FAMILIES
from unimtd_jax.scene import Scene

Mask = Bool[Array, "batch time agents"]
SceneXY = Float[Array, "batch time agents 2"]


def draw_masks(
    key: PRNGKeyArray, xy: SceneXY, known: Mask, odds: tuple[float, ...]
) -> tuple[Bool[Array, "batch time agents"], Int[Array, " batch"]]:
    """What is visible, and each scene's family. Only the camera family looks at `xy`."""
    family_key, *keys = jax.random.split(key, len(FAMILIES) + 1)
    family = jax.random.categorical(family_key, jnp.log(jnp.array(odds, float)), shape=(len(xy),))
    hidden = jnp.zeros_like(known)
    for index, name in enumerate(FAMILIES):
        if odds[index]:
            drawn = (
                _camera(keys[index], xy, known)
                if name == "camera"
                else _BLIND[name](keys[index], known)
            )
            hidden |= drawn & (family == index)[:, None, None]
    return ~hidden, family


def with_horizons(
    key: PRNGKeyArray, truth: Scene, visible: Mask, family: Int[Array, " batch"], share: float
) -> tuple[Scene, Mask]:
    """Makes a `share` of the forecasts as users ask for them: of all agents, to the scene's end."""
    batch, frames, _ = visible.shape
    chance, past, future = jax.random.uniform(key, (3, batch, 1, 1))
    chosen = (chance < share) & (family == FAMILIES.index("forecast"))[:, None, None]
    now = (frames * 0.1 * 8 ** (past**1.5)).astype(int)
    seen_so_far = (truth.observed & (_time(frames) < now)).sum(1, keepdims=True)
    there = ~chosen | (_time(frames) < now + frames * (0.1 + 0.4 * future)) & (seen_so_far > 1)
    truth = dataclasses.replace(
        truth, observed=truth.observed & there, present=truth.present & there
    )
    return truth, jnp.where(chosen, _time(frames) < now, visible)


def as_forecasts(truth: Scene, past: int) -> tuple[Scene, Mask, Int[Array, " batch"]]:
    """The agents that last through each scene; what is visible of them; and the family."""
    whole = truth.observed & truth.observed.all(1, keepdims=True)
    visible = jnp.broadcast_to(_time(whole.shape[1]) < past, whole.shape)
    family = jnp.full(len(whole), FAMILIES.index("forecast"))
    return dataclasses.replace(truth, observed=whole, present=whole), visible, family


def benchmark_masks(
    scenes: int, agents: int, frames: int = 50, seed: int = 0, past: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A fixed draw by the benchmark's rules, on the host: what is visible, and each family.

    With `past`, every scene is a forecast from that many frames.
    """
    shape = (scenes, frames, agents)
    if past:
        visible = np.broadcast_to(np.arange(frames)[:, None] < past, shape)
        return visible, np.full(scenes, FAMILIES.index("forecast"))
    odds = tuple(float(name in BENCHMARK_FAMILIES) for name in FAMILIES)
    draw = jax.jit(lambda key: draw_masks(key, jnp.zeros((*shape, 2)), jnp.ones(shape, bool), odds))
    return jax.device_get(draw(jax.random.key(seed)))


def _time(frames: int) -> Int[Array, "time 1"]:
    return jnp.arange(frames)[:, None]


def _forecast(key: PRNGKeyArray, known: Mask) -> Mask:
    batch, frames, agents = known.shape
    tenths = jax.random.randint(key, (batch, 1, agents), 5, 9)
    return _time(frames) >= tenths * frames // 10


def _holes(key: PRNGKeyArray, known: Mask) -> Mask:
    batch, frames, agents = known.shape
    count, size, place = jax.random.uniform(key, (3, 6, batch, 1, agents))
    length = 3 + (4 * size).astype(int)
    first = (place * (frames - length + 1)).astype(int)
    used = jnp.arange(6)[:, None, None, None] <= 6 * count[0]
    return (used & (_time(frames) >= first) & (_time(frames) < first + length)).any(0)


def _scatter(key: PRNGKeyArray, known: Mask) -> Mask:
    batch, frames, agents = known.shape
    draws = jax.random.uniform(key, (batch, frames + 1, agents))
    return draws[:, 1:] < 0.5 + 0.3 * draws[:, :1]


def _middle(key: PRNGKeyArray, known: Mask) -> Mask:
    batch, frames, agents = known.shape
    before, after = jax.random.randint(key, (2, batch, 1, agents), 12, 22) * frames // 50
    return (_time(frames) >= frames // 2 - before) & (_time(frames) < frames // 2 + after)


def _agents(key: PRNGKeyArray, known: Mask) -> Mask:
    batch, frames, agents = known.shape
    count = min(5, (agents - 1) // 2)  # Someone is always left to see.
    rank = jax.random.uniform(key, (batch, 1, agents)).argsort(-1)
    return jnp.broadcast_to((rank < count) | (jnp.arange(agents) < count), (batch, frames, agents))


def _occlusion(key: PRNGKeyArray, known: Mask) -> Mask:
    """Up to three gaps of any length, which may run past the window's ends."""
    batch, frames, agents = known.shape
    scene_key, gap_key = jax.random.split(key)
    chance, typical = jax.random.uniform(scene_key, (2, batch, 1, 1))
    used, size, place = jax.random.uniform(gap_key, (3, 3, batch, 1, agents))
    length = 1 + (0.8 * frames * (0.15 + 0.85 * typical) * size).astype(int)
    first = (place * (frames + length / 2) - 0.75 * length).astype(int)
    inside = (_time(frames) >= first) & (_time(frames) < first + length)
    hidden = ((used < 0.2 + 0.6 * chance) & inside).any(0)
    return hidden & ~_track_ends(jax.random.fold_in(key, 1), known)


def _track_ends(key: PRNGKeyArray, known: Mask) -> Mask:
    """Up to four frames where a track enters or leaves, which real files nearly always show."""
    batch, _, agents = known.shape
    count = jax.random.randint(key, (2, batch, 1, agents), 0, 5)
    first = (jnp.cumsum(known, 1) <= count[0]) & ~known[:, :1]
    last = (jnp.cumsum(known[:, ::-1], 1)[:, ::-1] <= count[1]) & ~known[:, -1:]
    return first | last


def _camera(key: PRNGKeyArray, xy: SceneXY, known: Mask) -> Mask:
    """Everything outside a box that follows the first agent, which in sport is the ball."""
    weight = known[..., None] * jnp.ones(xy.shape[2]).at[0].set(100)[:, None]
    frames = xy.shape[1]
    blur = jnp.exp(-0.5 * ((_time(frames) - _time(frames).T) / 1.5) ** 2)
    total, count = (jnp.einsum("st,btnc->bsc", blur, part) for part in (xy * weight, weight))
    away = jnp.abs(xy - (total / jnp.maximum(count, 1e-9))[:, :, None])
    typical = (away * known[..., None]).sum((1, 2)) / jnp.maximum(known.sum((1, 2)), 1)[:, None]
    half_size = typical * jax.random.uniform(key, (len(xy), 2), minval=0.9, maxval=2.6)
    return (away > half_size[:, None, None]).any(-1)


_BLIND = {
    "forecast": _forecast,
    "holes": _holes,
    "scatter": _scatter,
    "middle": _middle,
    "agents": _agents,
    "occlusion": _occlusion,
}
