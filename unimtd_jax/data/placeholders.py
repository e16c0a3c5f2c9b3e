"""Fixed positions, such as (0, 0), that a tracker writes when it has none."""

import numpy as np

from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError

# A jump is this many typical steps long, and this many times the step on its far side.
_OVER_TYPICAL, _OVER_NEIGHBOUR = 15, 4


def blank_named(xy: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Makes, in place, a gap of each position `[..., 2]` that `options.missing` names."""
    if options.missing is not None:
        named = np.atleast_1d(options.missing)
        if named.shape not in ((1,), (2,)):
            raise InputError(f"--missing takes X,Y, not {options.missing}.")
        xy[(xy.astype(np.float32) == named.astype(np.float32)).all(-1)] = np.nan
    return xy


def refuse_unnamed(tracks: Tracks, options: ReadOptions) -> None:
    points = np.flatnonzero(tracks.observed)
    if options.keep_jumps or len(points) < 4:
        return
    xy, owner = tracks.xy[points], tracks.owner[points]
    step = np.hypot(*np.diff(xy, axis=0).T) / np.diff(points) * (owner[1:] == owner[:-1])
    if not step.any():
        return
    long = np.flatnonzero(step > _OVER_TYPICAL * np.median(step[step > 0]))
    padded = np.pad(step, 1)
    arrivals = long[step[long] > _OVER_NEIGHBOUR * padded[long]] + 1
    departures = long[step[long] > _OVER_NEIGHBOUR * padded[long + 2]]
    ends = np.append(arrivals, departures)
    # Counted by scene, as overlapping scenes repeat each other's glitches.
    places, jumps = np.unique(
        np.c_[xy[ends], tracks.scene[owner[ends]]], axis=0, return_counts=True
    )
    x, y = places[:, 0], places[:, 1]
    needed = np.select([(x == 0) & (y == 0), x == y], [1, 2], 4)
    if (jumps >= needed).any():
        worst = np.argmax(jumps / needed)
        place = f"{x[worst]:.10g},{y[worst]:.10g}"
        raise InputError(
            f"Tracks keep jumping to exactly ({place.replace(',', ', ')}), which looks like a "
            f"stand-in for a missing position. Pass --missing={place} if it is, or --keep_jumps if "
            "it is a real place."
        )
