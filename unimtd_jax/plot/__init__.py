"""Observed and filled paths, samples and the radius, as a still picture or an animation."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from unimtd_jax import files
from unimtd_jax.errors import InputError, unknown_name
from unimtd_jax.plot.picture import Picture
from unimtd_jax.plot.pitches import PITCHES, draw_pitch
from unimtd_jax.tracks import NO_TEAM

__all__ = ["Picture", "animate", "draw", "plot", "save"]

SUFFIXES = (".png", ".svg", ".pdf", ".gif")
_TEAM_COLOURS = to_rgba_array(["#e69f00", "#0072b2", "#c23b22"])
_MOST_ANIMATED_FRAMES = 100


def plot(
    completion: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    team: Any = None,
    scene: int = 0,
    truth: Any = None,
    pitch: str | None = None,
) -> Figure:
    """Draws what `complete` returned, and saves it to `out` if given; `.gif` animates."""
    picture = Picture.of_completion(completion, team, scene, truth)
    if out is not None:
        save(picture, Path(out), pitch)
    return still(picture, pitch)


def check_request(path: Path, pitch: str | None) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"A picture is written as {', '.join(SUFFIXES)}, not as {path.name}.")
    if pitch and pitch not in PITCHES:
        raise unknown_name("pitch", pitch, PITCHES)


def save(picture: Picture, path: Path, pitch: str | None = None) -> None:
    check_request(path, pitch)
    with files.atomic(path) as scratch:
        if path.suffix.lower() == ".gif":
            animate(picture, pitch).save(scratch, PillowWriter(fps=12), dpi=80)
        else:
            still(picture, pitch).savefig(scratch, dpi=130)


def still(picture: Picture, pitch: str | None = None) -> Figure:
    figure, axes = _canvas(picture)
    draw(axes, picture, pitch)
    return figure


def animate(picture: Picture, pitch: str | None = None) -> FuncAnimation:
    figure, axes = _canvas(picture)
    _frame(axes, picture, pitch)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    shown: list[Artist] = []

    def show(now: int) -> list[Artist]:
        for artist in shown:
            artist.remove()
        shown[:] = _paths(axes, picture, now)
        return shown

    frames = len(picture.xy)
    return FuncAnimation(
        figure, show, range(0, frames, -(-frames // _MOST_ANIMATED_FRAMES)), interval=80
    )


def draw(axes: Axes, picture: Picture, pitch: str | None = None) -> None:
    """Onto axes of your own."""
    _frame(axes, picture, pitch)
    _paths(axes, picture, None)


def legend(figure: Figure, picture: Picture) -> None:
    grey = "#444444"
    keys = {
        "observed": Line2D([], [], color=grey, linewidth=2),
        "filled": Line2D([], [], color=grey, linewidth=2, linestyle=(0, (1, 1))),
        "90% radius": Line2D(
            [], [], color=grey, alpha=0.2, marker="o", markersize=11, linestyle=""
        ),
    }
    if len(picture.samples):
        keys["samples"] = Line2D([], [], color=grey, alpha=0.35, linewidth=0.7)
    if picture.truth is not None:
        keys["truth"] = Line2D([], [], color="black", linewidth=0.8)
    figure.legend(
        keys.values(), keys.keys(), loc="outside lower center", ncols=len(keys), frameon=False
    )


def _canvas(picture: Picture) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    legend(figure, picture)
    return figure, figure.subplots()


def _frame(axes: Axes, picture: Picture, pitch: str | None) -> None:
    axes.update_datalim(picture.xy[~np.isnan(picture.xy[..., 0])])
    axes.spines[["top", "right"]].set_visible(False)
    if pitch:
        draw_pitch(axes, pitch)
    axes.margins(0.03)
    axes.autoscale_view()
    axes.set(aspect="equal", autoscale_on=False)


def _paths(axes: Axes, picture: Picture, now: int | None) -> list[Artist]:
    """Whole paths, with each agent's greatest radius; or their recent past at the frame `now`."""
    span = slice(None) if now is None else slice(max(now - 25, 0), now + 1)
    xy, radius, agents = (
        picture.xy[span],
        np.nan_to_num(picture.radius[span]),
        np.arange(len(picture.team)),
    )
    colours = np.where(
        (picture.team == NO_TEAM)[:, None],
        colormaps["tab10"](agents % 10),
        _TEAM_COLOURS[picture.team % NO_TEAM],
    )
    filled = radius > 0
    bridged = filled | np.pad(filled[1:], ((0, 1), (0, 0))) | np.pad(filled[:-1], ((1, 0), (0, 0)))

    def lines(paths: np.ndarray, where: np.ndarray, **style: Any) -> Artist:
        return axes.add_collection(
            LineCollection(list(np.where(where[..., None], paths, np.nan).swapaxes(0, 1)), **style),
            autolim=False,
        )

    artists = [
        lines(sample[span], bridged, colors=colours, alpha=0.2, linewidths=0.7)
        for sample in picture.samples
    ]
    if picture.truth is not None:
        artists.append(lines(picture.truth[span], bridged, colors="black", linewidths=0.8))
    artists.append(lines(xy, bridged, colors=colours, linewidths=2, linestyles=[(0, (1, 1))]))
    artists.append(lines(xy, ~filled, colors=colours, linewidths=2))
    last = len(xy) - 1 - (~np.isnan(xy[::-1, :, 0])).argmax(0) * (now is None)
    widest = radius.argmax(0) if now is None else last
    size, centres = 2 * radius[widest, agents], np.nan_to_num(xy[widest, agents])
    discs = EllipseCollection(
        size,
        size,
        0,
        units="xy",
        offsets=centres,
        offset_transform=axes.transData,
        facecolors=colours,
        alpha=0.1,
    )
    faces = np.where(filled[last, agents, None], 1.0, colours)
    return [
        *artists,
        axes.add_collection(discs, autolim=False),
        axes.scatter(
            xy[last, agents, 0],
            xy[last, agents, 1],
            s=42,
            facecolors=faces,
            edgecolors=list(map(tuple, colours)),
            linewidths=1.5,
            zorder=3,
        ),
    ]
