"""From tracks to a result: trials, guides and the network, and then back onto the rows given."""

import dataclasses
from collections.abc import Collection

import numpy as np

from unimtd_jax import interpolation
from unimtd_jax.guides import smooth
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import bounds, camera, detail, evidence, trials, windows
from unimtd_jax.inference.blend import Blend, Fill
from unimtd_jax.inference.network import Network
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.tracks import Result, Tracks

_TRIALS = 600
_WHOLE_TEAMS = 24
# The fewest trials inside tracks that can choose a kernel, and how many are drawn to make up.
_KERNEL_TRIALS = (15, 100)


def fill(network: Network, given: Tracks, pitch: Pitch | None, heard: Collection[str]) -> Result:
    """`heard` names the opinions that may count. A model of one court hears only itself."""
    tracks = _without_jitter(_whole_rows(given))
    if not tracks.wanted.any():
        shape = (0, network.samples, tracks.coordinates)
        gaps, found = (
            Gaps.of(tracks, tracks.wanted),
            Fill(tracks.position[:0], np.zeros(0), np.zeros(shape)),
        )
        weight = np.full(
            (len(tracks.length), network.samples), 1 / max(network.samples, 1), np.float32
        )
    elif network.sampler.model.court:
        gaps, found, weight = _by_the_model_alone(network, tracks)
    else:
        off_camera = camera.off_camera_share(tracks, Gaps.of(tracks, tracks.wanted))
        if off_camera:  # Where the whole team is shows where the others cannot be.
            network = dataclasses.replace(network, slots=windows.slots_for(tracks, _WHOLE_TEAMS))
        kernel, blend = _learn(network, tracks, heard, off_camera)
        gathered = evidence.gather(network, tracks, tracks.wanted, kernel, blend.heard)
        gaps, found, weight = gathered.gaps, blend.apply(tracks, gathered), gathered.answer.weight
        if network.samples and not network.weighted:
            rng = np.random.default_rng([network.seed, 1])
            detail.add_detail(tracks, gaps, found.position, found.departures, rng)
    if pitch and pitch.binding:
        paths = found.position[:, None] + np.pad(found.departures, ((0, 0), (1, 0), (0, 0)))
        bounds.bend_inside(tracks, gaps, paths, pitch)
        found = Fill(paths[:, 0], found.radius, paths[:, 1:] - paths[:, :1])
    return _onto_rows(given, gaps, found, weight if network.samples else None)


def _learn(
    network: Network, tracks: Tracks, heard: Collection[str], off_camera: float
) -> tuple[smooth.Kernel, Blend]:
    gaps, rng = Gaps.of(tracks, tracks.wanted), np.random.default_rng(0)
    drawn = for_kernel = trials.draw_trials(tracks, trials.Pattern.of(gaps), _TRIALS, rng)
    if drawn is None or (Gaps.of(drawn.tracks, drawn.hidden).edges == 2).sum() < _KERNEL_TRIALS[0]:
        for_kernel = (
            trials.draw_trials(tracks, trials.Pattern.usual(), _KERNEL_TRIALS[1], rng) or drawn
        )
    kernel, blend = smooth.Kernel.usual(tracks), Blend.prior(heard)
    if for_kernel:
        hidden = Gaps.of(for_kernel.tracks, for_kernel.hidden)
        kernel = smooth.choose_kernel(for_kernel.tracks, hidden, for_kernel.truth)
    if not set(heard) & set(evidence.GUIDES):
        return kernel, blend._replace(weights=np.sign(blend.weights))
    if drawn:
        gathered = evidence.gather(network, drawn.tracks, drawn.hidden, kernel, heard)
        blend = blend.fit(drawn.tracks, gathered, drawn.truth, heard)
    return kernel, blend.off_camera(off_camera, heard)


def _by_the_model_alone(network: Network, tracks: Tracks) -> tuple[Gaps, Fill, np.ndarray]:
    """Such a model knows no height, so a z is interpolated."""
    gaps, line = Gaps.of(tracks, tracks.wanted), interpolation.linear(tracks)
    answer = network.answer(tracks.replace(position=tracks.position[:, :2]), gaps, line[:, :2], [])
    position = line[gaps.rows]
    answered = ~np.isnan(answer.position[:, 0])
    position[answered, :2] = answer.position[answered]
    position[answered, 2:] = np.nan_to_num(position[answered, 2:])
    departures = np.pad(answer.departures, ((0, 0), (0, 0), (0, tracks.coordinates - 2)))
    # Where a window shows nobody, the line may be as far out as anything is on the court.
    assert network.sampler.model.court is not None
    radius = np.where(answered, answer.radius, network.sampler.model.court.spread)
    return gaps, Fill(position, radius, np.nan_to_num(departures, copy=False)), answer.weight


def _whole_rows(tracks: Tracks) -> Tracks:
    """With a z of 0 in flat tracks, and no coordinate in a row that lacks any."""
    position = np.where(tracks.observed[:, None], np.nan_to_num(tracks.position), np.nan)
    return tracks.replace(position=position)


def _without_jitter(tracks: Tracks) -> Tracks:
    """Regular tracks on their grids, if motion is smoother so: the jitter was then the clock's."""
    if tracks.evenly_spaced:
        return tracks
    step, first = tracks.step[tracks.track], tracks.start[tracks.track]
    steps = np.diff(tracks.time, prepend=0) / step
    steps[tracks.start] = 1
    whole = np.maximum(np.rint(steps), 1)
    if np.abs(steps - whole)[tracks.regular[tracks.track]].max(initial=0) < 1e-6:
        return tracks
    elapsed = np.cumsum(whole)
    shift = (elapsed - elapsed[first]) * step - tracks.time
    shift -= (np.add.reduceat(shift, tracks.start) / tracks.length)[tracks.track]
    on_grid = tracks.regular & (np.maximum.reduceat(np.abs(shift) / step, tracks.start) < 0.5)
    time = tracks.time + shift * on_grid[tracks.track]
    seen = np.flatnonzero(tracks.observed)
    in_one_track = tracks.track[seen[2:]] == tracks.track[seen[:-2]]

    def roughness(time: np.ndarray) -> float:
        elapsed = np.where(np.diff(tracks.track[seen]), 1, np.diff(time[seen]))
        velocity = np.diff(tracks.position[seen], axis=0) / elapsed[:, None]
        return np.abs(np.diff(velocity, axis=0))[in_one_track].sum()

    if roughness(time) >= roughness(tracks.time):
        return tracks
    scene_start = np.full(tracks.scenes, np.inf)
    np.minimum.at(scene_start, tracks.scene, time[tracks.start])
    return tracks.replace(time=time - scene_start[tracks.scene][tracks.track])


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
