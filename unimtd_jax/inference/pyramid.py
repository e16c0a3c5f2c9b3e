"""Coarse to fine: long gaps are filled at a low frame rate, and finer levels anchor on that."""

import numpy as np
from jaxtyping import Bool, Int

from unimtd_jax.data import interpolation
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.inference.stitch import Estimate, Job, stitch

_FACTOR = 4
# The longest gap, as a share of the window, that overlapping windows see with both its ends.
_LONGEST_GAP = 0.48
# A coarse level leaves this many of its frames at each edge to levels that see the edge better.
_MARGIN = 2


def strides(tracks: Tracks, frames: int) -> Int[np.ndarray, " points"]:
    """The finest stride at which each point's gap, or else its whole scene, fits a window."""
    needed = np.minimum(
        tracks.gap_length / (_LONGEST_GAP * frames),
        (tracks.scene_frames / frames)[tracks.scene][tracks.owner],
    )
    ladder = _FACTOR ** np.arange(16)
    return ladder[np.searchsorted(ladder, needed)]


def fill(
    job: Job, tracks: Tracks, wanted: Bool[np.ndarray, " points"], quantile: np.ndarray | None
) -> Estimate:
    stride_of_gap = strides(tracks, job.frames) * wanted
    stride = int(stride_of_gap.max())
    if stride <= 1:
        return stitch(job, tracks, wanted, quantile)
    estimate, to_observed = Estimate.empty(tracks, job.samples), _frames_to_observed(tracks)
    while stride:
        grid = np.flatnonzero(tracks.frame % stride == 0) if stride > 1 else np.arange(len(wanted))
        coarse, kept = _thin(tracks, estimate.xy, grid, stride)
        due = (stride_of_gap[grid] >= stride) & ~coarse.observed
        if stride > 1:
            due &= to_observed[grid] >= _MARGIN * stride
            coarse = _with_brief_sightings(coarse, tracks, grid, to_observed[grid] < stride)
        if due.any():
            level = stitch(job, coarse, due, None if quantile is None else quantile[kept])
            at = grid[due]
            # What is unsure about the coarser anchors carries over to the points between them.
            radius = interpolation.linear(coarse, estimate.radius[grid])[due]
            estimate.xy[at], estimate.radius[at] = (
                level.xy[due],
                np.hypot(radius, level.radius[due]),
            )
            if job.samples:
                inherited = interpolation.linear(coarse, estimate.departures[grid])[due]
                estimate.departures[at] = inherited + level.departures[due]
        stride //= _FACTOR
    return estimate


def _frames_to_observed(tracks: Tracks) -> np.ndarray:
    index, (before, after) = np.arange(len(tracks.xy)), tracks.nearest
    return np.minimum(
        np.where(before >= 0, index - before, np.inf), np.where(after >= 0, after - index, np.inf)
    )


def _thin(
    tracks: Tracks, xy: np.ndarray, grid: np.ndarray, stride: int
) -> tuple[Tracks, np.ndarray]:
    """The tracks at the points `grid`, and which of them have any."""
    length = np.bincount(tracks.owner[grid], minlength=len(tracks.length))
    kept = np.flatnonzero(length)
    first_frame = -(-tracks.first_frame[kept] // stride)
    coarse = Tracks(
        xy[grid],
        tracks.present[grid],
        length[kept],
        first_frame,
        tracks.scene[kept],
        tracks.team[kept],
        tracks.fps / stride,
    )
    return coarse, kept


def _with_brief_sightings(
    coarse: Tracks, tracks: Tracks, grid: np.ndarray, near: np.ndarray
) -> Tracks:
    """Interpolates onto the grid what was seen only between its frames, and would be lost."""
    before, after = coarse.nearest
    index = np.arange(len(grid))
    lost = np.flatnonzero(
        near
        & coarse.present
        & ~coarse.observed
        & ((before != index - 1) | (before < 0))
        & (after != index + 1)
    )
    if not len(lost):
        return coarse
    xy = coarse.xy.copy()
    xy[lost] = interpolation.linear(tracks)[grid[lost]]
    return coarse.with_xy(xy)
