"""Observed and filled paths, samples and the radius, as a still picture or an animation."""

import os
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from unimtd_jax import files
from unimtd_jax.plot.figures import animate, check_request, draw, legend, save, still
from unimtd_jax.plot.picture import Picture
from unimtd_jax.plot.pitches import AnyPitch

__all__ = ["Picture", "animate", "check_request", "draw", "legend", "plot", "save", "still"]


def plot(
    completion: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    team: Any = None,
    scene: int = 0,
    truth: Any = None,
    pitch: AnyPitch = None,
    labels: Sequence[Any] | bool = True,
    frames: tuple[float, float] | None = None,
    seconds: tuple[float, float] | None = None,
    time: Any = None,
    **reading: Any,
) -> Figure:
    """Draws a completion.

    Args:
        completion: What `complete` or `complete_table` returned.
        out: Also saves to this `.png`, `.svg` or `.pdf`; a `.gif` animates.
        team: For arrays, each agent's team, which sets its colour.
        scene: Which scene, counted from 0.
        truth: For arrays, the true positions, in the shape of `completion.xy`.
        pitch: A pitch's name, its bounds `(xmin, ymin, xmax, ymax)`, or an `mplsoccer.Pitch`.
        labels: False for none; or, for arrays, a name for each agent in place of its number.
        frames: The first frame to show and the one after the last, from the scene's start. By
            default arrays are shown whole, and a table around its first gap.
        seconds: In place of `frames`, the first time and the last, from the scene's start.
        time: For arrays, each frame's time in seconds, as for `complete`.
        **reading: The flags for reading a file, such as `fps`.

    Returns:
        The still picture.
    """
    picture = Picture.of_completion(
        completion,
        team,
        scene,
        truth,
        labels=labels,
        frames=frames,
        seconds=seconds,
        time=time,
        **reading,
    )
    if out is not None:
        save(picture, files.local_path(out), pitch)
    return still(picture, pitch)
