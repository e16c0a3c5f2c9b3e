"""Small models and data that many tests share."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd

from unimtd_jax.config import preset
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import Tracks, count_within

MICRO = {
    "model.width": 16,
    "model.mlp_width": 16,
    "model.hypotheses": 4,
    "model.cosines": 4,
    "batch_size": 8,
    "loss.twin_every": 1,
    "log_every": 2,
}
MICRO_FILTER = {"filter.width": 8, "filter.frames": 20, "batch_size": 8, "log_every": 2}


def micro(**changes):
    return preset(
        "tiny", MICRO | {name.replace("__", "."): value for name, value in changes.items()}
    )


def as_flags(changes):
    return [f"--{name}={value}" for name, value in changes.items()]


def curves(agents=5, frames=80, seed=0):
    """Smooth paths, `[time, agents, 2]`, with steps of about 0.2."""
    rng = np.random.default_rng(seed)
    phase = rng.uniform(0, 7, (agents, 2)) + np.arange(frames)[:, None, None] * rng.uniform(
        0.02, 0.06, (agents, 2)
    )
    return 20 + rng.uniform(-10, 10, (agents, 2)) + 5 * np.sin(phase)


def long_table(xy):
    rows = pd.MultiIndex.from_product(map(range, xy.shape[:2]), names=["frame", "agent"])
    return pd.DataFrame(xy.reshape(-1, 2), rows, ["x", "y"]).reset_index()


def gappy(agents=5, frames=80):
    xy = curves(agents, frames).round(3)
    xy[20:28, 1] = xy[40:45, 2] = np.nan
    return xy


def ragged_tracks(rng, count=60):
    """Three rates, any start, and gaps of any length."""
    length, step = rng.integers(3, 400, count), rng.choice([0.04, 0.1, 1.0], count)
    time = np.repeat(rng.uniform(0, 20, count), length) + count_within(length) * np.repeat(
        step, length
    )
    hidden = (
        np.cumsum(rng.random(len(time)) < np.repeat(rng.uniform(0, 0.3, count) ** 2, length)) % 2
        == 1
    )
    position = np.where(hidden[:, None], np.nan, rng.normal(size=(len(time), 2)))
    scene, team = np.sort(np.arange(count) % 3), np.zeros(count, int)
    regular = rng.random(count) < 0.8
    return Tracks(
        time,
        position,
        hidden | True,
        hidden,
        length,
        scene,
        np.arange(count),
        team,
        step,
        regular,
        True,
    )


def random_scene(seed=0, batch=2, agents=7):
    """Has gaps, an open end, a late entry, and two team-mates who are never seen."""
    rng = np.random.default_rng(seed)
    xy = np.stack([curves(agents, 50, seed + each) - 20 for each in range(batch)]).astype(
        np.float32
    )
    observed = np.repeat(rng.random((batch, 5, agents)) < 0.6, 10, axis=1) & (
        rng.random((batch, 50, agents)) < 0.9
    )
    observed[:, :, 1:3], observed[:, 30:, 3], observed[:, :12, 0] = False, False, True
    present = np.ones_like(observed)
    present[:, :15, 4] = False
    team = np.tile([0, 1, 1, *[2] * (agents - 3)], (batch, 1))
    return Scene(xy, observed & present, present, team, np.full(batch, 10, np.float32))


def random_weights(module, *arguments, **keywords):
    """Noise in place of the initial weights, many of which are zeros that would hide a leak."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *arguments, **keywords))
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)
    if "measured" in variables:
        variables["measured"]["radius_scale"] = np.ones(2, np.float32)
    return variables


def launch(*arguments, devices=1, **keywords):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, **streams | keywords
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err[-3000:]
    return out


def assert_same_weights(first, second, tolerance=0.0):
    from unimtd_jax import weights

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 0, tolerance),
        weights.load(first)[1],
        weights.load(second)[1],
    )
