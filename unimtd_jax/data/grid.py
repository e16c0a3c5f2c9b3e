"""Tracks on one regular grid of frames, as a corpus holds them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax import interpolation
from unimtd_jax.tracks import Tracks, check_size, ranges


class Grid(NamedTuple):
    """A stay is a track from one long break to the next, with a point at each frame."""

    track: Int[np.ndarray, " stays"]
    first_frame: Int[np.ndarray, " stays"]  # With the scenes end to end.
    length: Int[np.ndarray, " stays"]
    position: Float[np.ndarray, "points coordinates"]
    present: Bool[np.ndarray, " points"]
    scene_frames: Int[np.ndarray, " scenes"]
    fps: float


def regular_grid(tracks: Tracks, window: int) -> Grid:
    """Where a scene has no row for longer than `window` frames, one empty frame stands for that."""
    step = np.quantile(tracks.step, 0.5, weights=tracks.length, method="inverted_cdf")
    frame = np.rint(tracks.time / step).astype(int)
    begins = np.diff(frame, prepend=0) > window * np.maximum(tracks.step / step, 1)[tracks.track]
    begins[tracks.start] = True
    first_row = np.flatnonzero(begins)
    track, first = tracks.track[first_row], frame[first_row]
    length = frame[np.append(first_row[1:], len(frame)) - 1] - first + 1
    check_size(length.sum(), "At one frame rate, these tracks")
    point_track, time = np.repeat(track, length), ranges(first, length) * step
    observed, present = tracks.seen_at(point_track, time, step)
    position = tracks.values_at(interpolation.linear(tracks), point_track, time)
    position[~observed] = np.nan

    scene, scene_span = tracks.scene[track], np.rint(tracks.duration / step).astype(int) + 1
    first = first + (np.cumsum(scene_span) - scene_span)[scene]
    order = np.argsort(first, kind="stable")
    empty = first[order] - np.append(0, np.maximum.accumulate((first + length)[order])[:-1])
    first[order] -= np.cumsum(np.where(empty > window, empty - 1, 0))
    scene_end = np.zeros(tracks.scenes, int)
    np.maximum.at(scene_end, scene, first + length)
    fps = float(f"{tracks.in_seconds / step:.6g}")
    return Grid(track, first, length, position, present, np.diff(scene_end, prepend=0), fps)
