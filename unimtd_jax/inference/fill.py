"""From tracks to a result: trials, guides and the network, and then back onto the rows given."""

import dataclasses
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from unimtd_jax import interpolation
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import bounds, camera, detail, evidence, steering, windows
from unimtd_jax.inference.blend import Fill
from unimtd_jax.inference.jitter import without_jitter
from unimtd_jax.inference.network import Network
from unimtd_jax.inference.readout import Answer
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.tracks import Result, Tracks

_TRIALS = 600
_WHOLE_TEAMS = 24


def fill(network: Network, given: Tracks, pitch: Pitch | None, heard: Collection[str]) -> Result:
    """`heard` names the opinions that may count. A model of one court hears only itself."""
    tracks = without_jitter(_whole_rows(given))
    gaps = Gaps.of(tracks, tracks.wanted)
    if not tracks.wanted.any():
        shape = (0, network.samples, tracks.coordinates)
        found = Fill(tracks.position[:0], np.zeros(0), np.zeros(shape))
        weight = np.full(
            (len(tracks.length), network.samples), 1 / max(network.samples, 1), np.float32
        )
    elif network.sampler.model.court:
        found, weight = _by_the_model_alone(network, tracks, gaps)
    else:
        found, weight = _with_guides(network, tracks, gaps, heard)
    if pitch and pitch.binding:
        paths = found.position[:, None] + np.pad(found.departures, ((0, 0), (1, 0), (0, 0)))
        bounds.bend_inside(tracks, gaps, paths, pitch)
        found = Fill(paths[:, 0], found.radius, paths[:, 1:] - paths[:, :1])
    return _onto_rows(given, gaps, found, weight if network.samples else None)


def _with_guides(
    network: Network, tracks: Tracks, gaps: Gaps, heard: Collection[str]
) -> tuple[Fill, np.ndarray]:
    """The guides steer the network, and the trials say how much of its correction to keep."""
    has_guides = bool(set(heard) & set(evidence.GUIDES))
    off_camera = camera.off_camera_share(tracks, gaps) * has_guides
    if off_camera:  # Where the whole team is shows where the others cannot be.
        network = dataclasses.replace(network, slots=windows.slots_for(tracks, _WHOLE_TEAMS))
    guided = has_guides and network.sampler.model.config.guided
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(network.compile, guided)
        lessons, tried = steering.study(tracks, gaps, heard, _TRIALS)
        compiling.result()

    def ask_the_network(tracks: Tracks, found: evidence.Evidence, off_camera: float) -> Answer:
        steered = lessons.steer(tracks, found, off_camera)
        # The guides know little beyond a track's end, and the network does better without them.
        steered.traits[found.gaps.edges < 2] = 0
        answer = network.answer(
            tracks, found.gaps, steered.path, found.smoothers, steered if guided else None
        )
        found.bends[:, -1] = np.nan_to_num(answer.position - steered.path[found.gaps.rows])
        found.bends[tracks.flat[tracks.track[found.gaps.rows]], -1, 2:] = 0
        return answer

    blend = prior = lessons.blend
    if "network" in heard:
        blend = prior = blend.with_network(guided)
    if tried:
        drawn, found = tried
        answer = ask_the_network(drawn.tracks, found, 0)
        if "network" in heard:
            blend = blend.weighed(drawn.tracks, found, drawn.truth, blend.heard)
        blend = blend.calibrated(drawn.tracks, found, answer, drawn.truth)
        del tried, drawn
    blend = blend.off_camera(off_camera, prior)
    found = evidence.gather(tracks, gaps, lessons.kernel, lessons.guides(off_camera))
    answer = ask_the_network(tracks, found, off_camera)
    filled = blend.apply(tracks, found, answer)
    if network.samples and not network.weighted:
        rng = np.random.default_rng([network.seed, 1])
        detail.add_detail(tracks, gaps, filled.position, filled.departures, rng)
    return filled, answer.weight


def _by_the_model_alone(network: Network, tracks: Tracks, gaps: Gaps) -> tuple[Fill, np.ndarray]:
    """Such a model knows no height, so a z is interpolated."""
    line = interpolation.linear(tracks)
    answer = network.answer(tracks.replace(position=tracks.position[:, :2]), gaps, line[:, :2], [])
    position = line[gaps.rows]
    answered = ~np.isnan(answer.position[:, 0])
    position[answered, :2] = answer.position[answered]
    position[answered, 2:] = np.nan_to_num(position[answered, 2:])
    departures = np.pad(answer.departures, ((0, 0), (0, 0), (0, tracks.coordinates - 2)))
    # Where a window shows nobody, the line may be as far out as anything is on the court.
    assert network.sampler.model.court is not None
    radius = np.where(answered, answer.radius, network.sampler.model.court.spread)
    return Fill(position, radius, np.nan_to_num(departures, copy=False)), answer.weight


def _whole_rows(tracks: Tracks) -> Tracks:
    """With a z of 0 in flat tracks, and no coordinate in a row that lacks any."""
    if (np.isnan(tracks.position) != tracks.observed[:, None]).all():
        return tracks
    position = np.where(tracks.observed[:, None], np.nan_to_num(tracks.position), np.nan)
    return tracks.replace(position=position)


def _onto_rows(tracks: Tracks, gaps: Gaps, found: Fill, weight: np.ndarray | None) -> Result:
    rows = gaps.rows
    kept = tracks.wanted[rows] & ~np.isnan(found.position[:, 0])
    rows = rows[kept]
    position, filled = tracks.position.copy(), np.zeros(len(tracks.time), bool)
    position[rows], filled[rows] = found.position[kept], True
    radius = np.where(tracks.observed, 0, np.nan).astype(np.float32)
    radius[rows] = found.radius[kept]
    departures = np.zeros((len(position), *found.departures.shape[1:]), np.float32)
    departures[rows] = found.departures[kept]

    for axis in np.flatnonzero(~np.isnan(tracks.position[rows]).all(0)):
        # Half-observed rows keep what was seen, and the rows between them follow.
        seen = ~np.isnan(tracks.position[:, axis])
        miss = np.nan_to_num(tracks.position[:, axis] - position[:, axis]) * seen
        position[rows, axis] += interpolation.linear(tracks, miss, seen)[rows]
        position[seen, axis] = tracks.position[seen, axis]
        pinned = interpolation.linear(tracks, departures[..., axis] * seen[:, None], seen)
        departures[rows, :, axis] -= pinned[rows]
    flat = tracks.flat[tracks.track]
    position[flat, 2:], departures[flat, :, 2:] = np.nan, 0
    columns = {"filled": filled, "radius": radius}
    return Result(tracks, position, filled, columns, None if weight is None else departures, weight)
