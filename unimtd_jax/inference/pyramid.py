"""Coarse to fine: long gaps are filled at a low frame rate, and finer levels anchor on that."""

import numpy as np
from jaxtyping import Bool, Int

from unimtd_jax.data import interpolation
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.inference.stitch import Estimate, Job, stitch

# Gaps share a few strides, as each one is a pass over the recording.
_GAP_STRIDES = np.array([1, 4, *2 ** np.arange(4, 32)])
# A whole scene should fill its window, so it has more choice.
_SCENE_STRIDES = np.unique([1, *np.outer(np.arange(2, 8), 4 ** np.arange(16)).flat])
# The longest gap, as a share of the window, that overlapping windows see with both its ends.
_LONGEST_GAP = 0.48
# A coarse level leaves this many of its frames at each edge to levels that see the edge better.
_MARGIN = 2


def strides(tracks: Tracks, frames: int) -> Int[np.ndarray, " points"]:
    """The finest stride at which each point's gap, or else its whole scene, fits a window."""
    of_gap = np.searchsorted(_GAP_STRIDES, tracks.gap_length / (_LONGEST_GAP * frames))
    of_scene = _SCENE_STRIDES[np.searchsorted(_SCENE_STRIDES, tracks.scene_frames / frames)]
    return np.minimum(_GAP_STRIDES[of_gap], of_scene[tracks.scene][tracks.owner])


def fill(
    job: Job, tracks: Tracks, wanted: Bool[np.ndarray, " points"], quantile: np.ndarray | None
) -> Estimate:
    stride_of_gap = strides(tracks, job.frames) * wanted
    if stride_of_gap.max() <= 1:
        return stitch(job, tracks, wanted, quantile)
    estimate, to_observed = Estimate.empty(tracks, job.samples), _frames_to_observed(tracks)
    own_strides = np.unique(stride_of_gap[wanted]).tolist()
    finer_strides = _GAP_STRIDES[own_strides[-1] > _GAP_STRIDES].tolist()
    for stride in sorted({*own_strides, *finer_strides}, reverse=True):
        grid = np.flatnonzero(tracks.frame % stride == 0) if stride > 1 else np.arange(len(wanted))
        coarse, kept = _thin(tracks, estimate.xy, grid, stride)
        # After its own stride, a gap passes through each finer one whose frames include its own.
        own = stride_of_gap[grid]
        due = (own == stride) | (stride in finer_strides) & (own > 0) & (own % stride == 0)
        due &= ~coarse.observed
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
