"""Trains the coasting model on gaps that are cut into whole recordings, behind a trained cycle.

`experiments.online` runs it. The inputs come from the code that filters files, so they are alike.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from scipy.signal import lfilter
from tqdm import tqdm

from experiments import runs, worlds
from unimtd_jax import files, io
from unimtd_jax.config import Config
from unimtd_jax.data import simulate
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.filter.coasting import Coasting
from unimtd_jax.filter.cycle import HORIZON
from unimtd_jax.filter.gaussians import to_vector
from unimtd_jax.filter.losses import posterior_terms
from unimtd_jax.inference import coasting, replay
from unimtd_jax.inference.filtering import Filter
from unimtd_jax.inference.posterior import planes
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import BALL, Tracks, count_within, ranges
from unimtd_jax.training.optimiser import make_optimiser

TRAINING = Config(steps=5000, batch_size=256, learning_rate=2e-3, weight_decay=0.5)
_ASKED = 6  # Rows of each gap that are scored.
_ROWS_PER_DRAW, _GAPS_PER_DRAW = 60_000, 1000
_STEPS_PER_CALL = 250
# Recordings that it has not seen need wider ellipses. Chosen on the validation recordings.
_COVARIANCE_SCALE = np.float32(1.4)


class Source(NamedTuple):
    load: Callable[[int], Tracks]  # From a seed.
    share: float
    draws: int  # Each has its own rate, faults and gaps. Long gaps are few, and need many.
    longest_stride: int = 1
    camera: float = 0.0  # The share of draws whose gaps lie outside a camera's view.
    irregular: float = 0.15
    alone: float = 0.0  # The share in which each track is a scene of its own.


class Examples(NamedTuple):
    """In the frames of reference of `filter.coasting`."""

    gaps: np.ndarray  # [gaps, columns]
    news: np.ndarray  # [gaps, asked, 3, companions + 2]
    truth: np.ndarray  # [gaps, asked, 2], from the cycle's last estimate.
    weight: (
        np.ndarray
    )  # [gaps], of the distance: one over the draw's mean error of holding or coasting.
    odds: np.ndarray  # [gaps]


def sources(soccer: Path) -> dict[str, Source]:
    def stored(path: Path) -> Callable[[int], Tracks]:
        @functools.cache
        def read() -> Tracks:
            if path.suffix == ".npz":
                return training_tracks(Corpus.load(path))
            return io.read(path, ReadOptions()).tracks

        return lambda _: read()

    def recording(name: str) -> Callable[[int], Tracks]:
        return stored(runs.data_path(f"recordings/train/{name}.parquet"))

    def simulated(simulator: Callable[..., Corpus], clips: int) -> Callable[[int], Tracks]:
        return lambda seed: training_tracks(simulator(clips, seed=seed))

    return {
        "soccer": Source(stored(soccer), 45, 170, 4, 0.85, 0.03),
        "matches": Source(worlds.matches, 25, 110, 1, 0.9, 0.03),
        "nba": Source(stored(runs.data_path("nba.npz")), 7, 8, 1, 0.5),
        "nfl": Source(stored(runs.data_path("nfl.npz")), 4, 5, 1, 0.2),
        "basketball3x3": Source(recording("basketball3x3"), 12, 16, 2, 0.2),
        "ultimate": Source(recording("ultimate"), 5, 8, 1, 0.5),
        "campus": Source(recording("campus"), 14, 18, 3),
        "corridor": Source(recording("corridor"), 14, 18, 3),
        "hall": Source(recording("hall"), 12, 14, 2),
        "herd": Source(recording("herd"), 12, 16, 3),
        "joints": Source(recording("joints"), 16, 24, 2),
        "pose": Source(recording("pose"), 8, 14, 2),
        "wildlife": Source(recording("wildlife"), 5, 6, 2),
        "traffic": Source(simulated(simulate.traffic, 20), 10, 14, 4, 0, 0.4, 0.25),
        "roads": Source(simulated(simulate.roads, 20), 20, 24, 3, 0, 0.3, 0.25),
        "bodies": Source(simulated(simulate.bodies, 16), 8, 12, 2),
        "voyages": Source(worlds.voyages, 36, 60, 2, 0, 0.4, 0.25),
        "foragers": Source(worlds.foragers, 7, 10, 2, 0, 0.5, 0.25),
    }


def training_tracks(corpus: Corpus) -> Tracks:
    """A scene for each training clip. Clips that follow on without a jump are one scene."""
    clips: list[np.ndarray] = []
    for clip in np.flatnonzero(~corpus.clip_is_test):
        xy = corpus.xy[corpus.clip_start[clip] : corpus.clip_end[clip]]
        usual = np.nanmean(np.abs(np.diff(xy, axis=0))) if corpus.unit else 0
        if (
            clips
            and np.median(np.nan_to_num(np.abs(xy[0] - clips[-1][-1]), nan=np.inf)) < 5 * usual
        ):
            xy = np.concatenate([clips.pop(), xy])
        clips.append(xy)
    scenes = [Tracks.from_grid(xy[None], None, corpus.team, corpus.fps) for xy in clips]
    return Tracks.concatenate(scenes)


def draw_truth(rng: np.random.Generator, whole: Tracks, source: Source) -> Tracks:
    """Some scenes, at another rate or at uneven times, mirrored, or seen by a moving camera."""
    stride = rng.integers(1, source.longest_stride + 1)
    kept = whole.observed & (np.rint(whole.time / whole.step[whole.track]) % stride == 0)
    if rng.random() < source.irregular:
        chance = rng.uniform(0.1, 0.6) * np.exp(rng.normal(0, 0.4, len(whole.length)))
        # Some sensors are silent for a while.
        silent = np.cumsum(rng.random(len(kept)) < 0.03) % 7 == 0
        kept &= (rng.random(len(kept)) < chance[whole.track]) & ~(silent & (rng.random() < 0.5))
    scene, order = whole.scene[whole.track], rng.permutation(whole.scenes)
    rows = np.bincount(scene[kept], minlength=whole.scenes)[order]
    tracks = whole.select(kept & np.isin(scene, order[np.cumsum(rows) - rows < _ROWS_PER_DRAW]))
    position = tracks.position.copy()
    if tracks.coordinates == 3:
        position = position[:, rng.permutation(3)]
    *_, position = planes(position)[: 1 + (rng.random() < 0.3)]
    points = position @ [1, 1j * rng.choice([-1, 1])]
    within = tracks.track[1:] == tracks.track[:-1]
    mean_step = np.abs(np.diff(points))[within].mean()
    if not source.camera or rng.random() < 0.6:
        points += (rng.random() < 0.15) * mean_step * 0.3 * rng.random() * _noise(rng, len(points))
    if tracks.scenes > 1 and rng.random() < (0.3 if source.camera else 0.07):
        frame = np.rint(tracks.time / np.median(np.diff(tracks.time)[within])).astype(int)
        frame += 1000 * tracks.scene[tracks.track]
        pan = lfilter([1], np.poly([rng.uniform(0.9, 0.99), 0.7]), _noise(rng, frame.max() + 1))
        points += np.cumsum(pan * mean_step * rng.uniform(0.3, 2) / np.abs(pan).mean())[frame]
    if rng.random() < source.alone:
        tracks = tracks.replace(scene=np.arange(len(tracks.scene)))
    time = tracks.time
    if source.camera:
        # There is so little sport that its long gaps would be learnt by heart.
        points += rng.normal(0, 0.12) * points.conj()
        wander = lfilter([1], np.poly([0.997, 0.95]), _noise(rng, len(points)))
        points += rng.uniform(0, 0.08) * points.std() * wander / np.abs(wander).mean()
        if rng.random() < 0.4:
            mirror = tracks.last[tracks.track] - count_within(tracks.length)
            time, points = time.max() - time[mirror], points[mirror]
    return tracks.replace(
        time=time * np.exp(rng.normal(0, 0.15)),
        position=np.c_[points.real, points.imag],
        in_seconds=tracks.in_seconds and rng.random() < 0.75,
    )


def draw_gaps(rng: np.random.Generator, tracks: Tracks, source: Source) -> np.ndarray:
    rows = len(tracks.time)
    if rng.random() < source.camera:
        return _off_camera(rng, tracks)
    longest = min(np.median(tracks.length) / 2, 200) ** rng.uniform(0.6, 1) + 3
    count = int(rows * rng.uniform(0.08, 0.3) / (longest / 2)) + 1
    first, length = rng.integers(rows, size=count), rng.integers(1, longest, count, endpoint=True)
    hidden = np.zeros(rows, bool)
    hidden[ranges(first, np.minimum(length, tracks.last[tracks.track[first]] - first + 1))] = True
    hidden |= rng.random(rows) < rng.uniform(-0.3, 0.15)
    if rng.random() < 0.1:  # A forecast: nobody is seen.
        share = tracks.time / tracks.duration[tracks.scene[tracks.track]].clip(1e-9)
        hidden |= share > rng.uniform(0.7, 0.9)
    return hidden


def _off_camera(rng: np.random.Generator, tracks: Tracks) -> np.ndarray:
    """Outside a box that follows the ball, or else the crowd, a little late."""
    stamps = tracks.scene[tracks.track] + 1j * tracks.time
    frame = np.unique(stamps, return_inverse=True)[1]
    weight = np.where(tracks.team == BALL, rng.choice([20, 1000]), 1)[tracks.track]
    rate, away = rng.uniform(0.03, 0.3), []
    for along in tracks.position.T:
        focus = np.bincount(frame, weight * along) / np.bincount(frame, weight)
        focus = lfilter([rate], [1, rate - 1], focus - focus[0]) + focus[0]
        away.append(np.abs(along - focus[frame]))
    distance = np.maximum(away[0], away[1] * rng.uniform(-0.5, 1.2))
    return distance > np.quantile(distance, rng.uniform(0.5, 0.8))


def _noise(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.normal(size=(count, 2)) @ [1, 1j]


def examples(
    rng: np.random.Generator, model: Filter, truth: Tracks, hidden: np.ndarray
) -> Iterator[Examples]:
    tracks, points = truth.hiding(hidden), truth.position @ [1, 1j]
    given = tracks.position.copy()
    if rng.random() < 0.15:  # A noisy tracker.
        step = np.median(np.abs(np.diff(points)))
        noise = step * 0.05 * 30 ** rng.random() * rng.standard_t(3, given.shape)
        given += noise * given.any(0)
    posterior = replay.cycle_posterior(model.module, model.variables, tracks, given)
    log = replay.SightingLog(tracks, posterior)
    if not len(log.first):
        return
    gaps = rng.permutation(len(log.first))[:_GAPS_PER_DRAW]
    anchors, described, companions = log.describe(gaps)
    length = log.length[gaps]
    shares = (np.arange(_ASKED)[:, None] + rng.random((_ASKED, len(gaps)))) / _ASKED
    rows = log.first[gaps] + (shares * length).astype(int)
    news = np.stack([log.news(anchors, companions, each) for each in rows], 1)
    moved, unit = (points[rows] - anchors.mean).T, np.abs(anchors.axis)
    age = news[:, :, 0, -1]
    sane = unit > 1e-4 * np.median(unit)
    local = moved / np.where(sane, anchors.axis, 1)[:, None]
    estimate = (coasting.unpack_gaps(described).estimate @ [1, 1j])[:, None]
    # Long gaps hold most of the rows, but the rows of one gap say much the same.
    odds = sane * length**0.75
    rival = min(
        np.average(np.abs(miss).mean(1) * unit, weights=odds)
        for miss in (local + estimate, local - estimate / HORIZON * age)
    )
    targets = np.stack([local.real, local.imag], -1).astype(np.float32)
    yield Examples(described, news, targets, (unit / rival).astype(np.float32), odds / odds.sum())


def draw_examples(model: Filter, soccer: Path) -> Examples:
    rng, drawn = np.random.default_rng(0), []
    for source in tqdm(sources(soccer).values(), desc="gaps"):
        for seed in range(source.draws):
            truth = draw_truth(rng, source.load(seed), source)
            for found in examples(rng, model, truth, draw_gaps(rng, truth, source)):
                drawn.append(found._replace(odds=found.odds * source.share / source.draws))
    return Examples(*map(np.concatenate, zip(*drawn, strict=True)))


def loss(params: Any, batch: Examples) -> tuple[jax.Array, dict[str, jax.Array]]:
    gaps = coasting.unpack_gaps(batch.gaps)
    news = batch.news.reshape(-1, *batch.news.shape[2:])
    outputs = Coasting().apply({"params": params}, gaps, news)
    mean, variances = (each.reshape(batch.truth.shape) for each in outputs)
    miss = to_vector(mean - batch.truth)
    distance = jnp.sqrt(((mean - batch.truth) ** 2).sum(-1) + 1e-6) * batch.weight[:, None]
    along, across = jnp.unstack(variances + gaps.variance[:, None, None], axis=-1)
    covariance = jnp.stack([along, 0 * along, across], -1)
    terms = posterior_terms(jax.lax.stop_gradient(miss), covariance, 1 / miss.size)
    # Tempered, so that one track that sails away does not rule its batch.
    terms["distance"] = (10 * jnp.log1p(distance / 10)).mean()
    return 3 * terms["distance"] + 2 * terms["ellipse"] + 0.05 * terms["update"], terms


def fit(data: Examples, config: Config = TRAINING) -> Any:
    optimiser, rng = make_optimiser(config), np.random.default_rng(config.seed)
    first = coasting.unpack_gaps(data.gaps[:1]), data.news[:1, 0]
    params = jax.jit(Coasting().init)(jax.random.key(config.seed), *first)["params"]

    @jax.jit
    def step(state: Any, batch: Examples) -> Any:
        params, moments = state
        grads, terms = jax.grad(loss, has_aux=True)(params, batch)
        updates, moments = optimiser.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), terms

    state = params, optimiser.init(params)
    with tqdm(range(config.steps // _STEPS_PER_CALL), desc="coasting") as bar:
        for _ in bar:
            size = (_STEPS_PER_CALL, config.batch_size)
            recent = []
            for chosen in rng.choice(len(data.odds), size, p=data.odds / data.odds.sum()):
                state, terms = step(state, Examples(*(field[chosen] for field in data)))
                recent.append(jax.device_get(terms))
            bar.set_postfix(runs.mean_of(recent))
    return {"params": state[0], "measured": {"covariance_scale": _COVARIANCE_SCALE}}


def train(model: Filter, soccer: Path, out: Path) -> None:
    variables = fit(draw_examples(model, soccer))
    files.write_arrays(out, traverse_util.flatten_dict(jax.device_get(variables), sep="/"))
