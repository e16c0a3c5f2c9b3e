"""Tells a clock's jitter from real uneven times."""

import numpy as np

from unimtd_jax.tracks import Tracks


def without_jitter(tracks: Tracks) -> Tracks:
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
