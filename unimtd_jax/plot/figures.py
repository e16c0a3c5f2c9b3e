"""A picture laid out as a figure or an animation, and saved."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from unimtd_jax import files
from unimtd_jax.errors import InputError
from unimtd_jax.io import pitch as pitches
from unimtd_jax.plot import paths
from unimtd_jax.plot.picture import Picture
from unimtd_jax.plot.pitches import AnyPitch, draw_pitch

SUFFIXES = (".png", ".svg", ".pdf", ".gif")
_WIDTH_INCHES, _HEIGHT_INCHES, _Z_PANEL_INCHES = 9, 5.4, 1.6
_STILL_DPI, _ANIMATED_DPI = 130, 80
_ANIMATED_FPS, _MOST_ANIMATED_FRAMES = 12, 100
_GREY = "#444444"


def check_request(path: Path, pitch: str | Sequence[float] | None = None) -> None:
    """Refuses, before any work, what could not be drawn."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"A picture is written as {', '.join(SUFFIXES)}, not as {path.name}.")
    pitches.check(pitch)


def save(picture: Picture, path: Path, pitch: AnyPitch = None) -> None:
    check_request(path)
    with files.atomic(path) as scratch:
        if path.suffix.lower() == ".gif":
            animate(picture, pitch).save(scratch, PillowWriter(_ANIMATED_FPS), dpi=_ANIMATED_DPI)
        else:
            still(picture, pitch).savefig(scratch, dpi=_STILL_DPI)


def still(picture: Picture, pitch: AnyPitch = None) -> Figure:
    figure, axes = _canvas(picture)
    draw(axes, picture, pitch)
    _caption(axes, picture, picture.tracks.time.min(), picture.tracks.time.max())
    return figure


def animate(picture: Picture, pitch: AnyPitch = None) -> FuncAnimation:
    """Its frames are evenly spaced in time, whatever the times of the rows."""
    figure, axes = _canvas(picture)
    _frame(axes, picture, pitch)
    times = np.unique(picture.tracks.time)
    _caption(axes, picture, times[0])
    figure.draw_without_rendering()
    # "none" alone leaves a placeholder, for which Matplotlib would draw each frame twice.
    figure.set_layout_engine(None)
    figure.set_layout_engine("none")
    shown: list[Artist] = []

    def show(now: float) -> list[Artist]:
        for artist in shown:
            artist.remove()
        shown[:] = paths.from_above(axes, picture, now)
        shown.extend(panel.axvline(now, color=_GREY, linewidth=0.8) for panel in figure.axes[1:])
        _caption(axes, picture, now)
        return shown

    instants = np.linspace(times[0], times[-1], min(len(times), _MOST_ANIMATED_FRAMES))
    return FuncAnimation(figure, show, instants, interval=1000 // _ANIMATED_FPS)


def draw(axes: Axes, picture: Picture, pitch: AnyPitch = None) -> None:
    """The view from above, onto axes of your own."""
    _frame(axes, picture, pitch)
    paths.from_above(axes, picture)


def legend(figure: Figure, picture: Picture) -> None:
    """Of what the picture shows."""
    shows = {
        "observed": True,
        "filled": picture.filled.any(),
        "samples": len(picture.samples),
        "truth": picture.truth is not None,
    }
    keys = {kind: Line2D([], [], color=_GREY) for kind in shows if shows[kind]}
    for kind, key in keys.items():
        key.set(**paths.STYLES[kind])
    if picture.radius.any():
        keys["90% radius"] = Line2D(
            [], [], color=_GREY, alpha=0.2, marker="o", markersize=11, linestyle=""
        )
    figure.legend(
        keys.values(), keys.keys(), loc="outside lower center", ncols=len(keys), frameon=False
    )


def _canvas(picture: Picture) -> tuple[Figure, Axes]:
    """The axes for the view from above. Any z is drawn in a panel below them."""
    has_z = not np.isnan(picture.tracks.position[:, 2:]).all()
    sizes = [_HEIGHT_INCHES, _Z_PANEL_INCHES][: 1 + has_z]
    figure = Figure(figsize=(_WIDTH_INCHES, sum(sizes)), layout="constrained")
    legend(figure, picture)
    axes, *below = figure.subplots(len(sizes), height_ratios=sizes, squeeze=False)[:, 0]
    for panel in below:
        paths.heights(panel, picture)
        panel.set(xlabel="seconds" if picture.tracks.in_seconds else "frame", ylabel="z")
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _frame(axes: Axes, picture: Picture, pitch: AnyPitch) -> None:
    xy = picture.tracks.position[:, :2]
    axes.update_datalim(xy[~np.isnan(xy).any(1)])
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_aspect("equal")
    axes.margins(0.03)
    axes.locator_params(nbins=5)
    draw_pitch(axes, pitch, xy[~picture.filled])
    axes.autoscale_view()
    axes.set_autoscale_on(False)


def _caption(axes: Axes, picture: Picture, *times: float) -> None:
    span = " to ".join(f"{round(time, 2):,.12g}" for time in times)
    text = f"{span} s" if picture.tracks.in_seconds else f"frame{'s' * (len(times) > 1)} {span}"
    axes.set_title(text, loc="right", fontsize=9, color=_GREY)
