"""The markings of pitches and courts, wherever their origin lies and whatever their unit."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox, BboxTransform

from unimtd_jax.errors import InputError
from unimtd_jax.io.pitch import SIZES, Pitch, resolve

_LINE = "#b9c0c7"
# The lengths and widths, in metres, that the laws allow a soccer pitch.
_SOCCER_SIZES = Bbox([[90, 45], [120, 90]])


@runtime_checkable
class StyledPitch(Protocol):
    """One of mplsoccer's, which know each provider's coordinates."""

    vertical: bool

    def draw(self, ax: Axes) -> Any: ...


AnyPitch = Pitch | StyledPitch | str | Sequence[float] | None


def draw_pitch(axes: Axes, pitch: AnyPitch, observed: np.ndarray) -> None:
    """A pitch that is only named has its origin where the `observed` positions fit it."""
    if isinstance(pitch, StyledPitch):
        if pitch.vertical:
            raise InputError("Paths are drawn with x across, so use Pitch, not VerticalPitch.")
        pitch.draw(ax=axes)
        return
    placed = pitch if isinstance(pitch, Pitch) else resolve(pitch, observed)
    if placed is None:
        return
    if placed.bounds is None:
        axes.invert_yaxis()
        return
    bounds = Bbox(placed.bounds.reshape(2, 2))
    size = tuple(bounds.size)
    # A soccer pitch in metres has markings of a fixed size. Any other is stretched as a whole.
    if placed.name and not (placed.name == "soccer" and _SOCCER_SIZES.contains(*size)):
        size = SIZES[placed.name][:2]
    marks = Path.make_compound_path(_box(0, 0, *size), *_MARKINGS[placed.name](*size))
    marks = marks.transformed(BboxTransform(Bbox.from_bounds(0, 0, *size), bounds))
    axes.add_patch(PathPatch(marks, fill=False, edgecolor=_LINE, linewidth=1, zorder=0))
    axes.set_aspect(bounds.width / size[0] * size[1] / bounds.height)
    if placed.name:
        axes.set_axis_off()


def _box(left: float, bottom: float, length: float, width: float) -> Path:
    return Path.unit_rectangle().transformed(
        Affine2D().scale(length, width).translate(left, bottom)
    )


def _arc(x: float, y: float, radius: float, first: float = 0, last: float = 360) -> Path:
    """The angles are in degrees."""
    return Path.arc(first, last).transformed(Affine2D().scale(radius).translate(x, y))


def _field(length: float, width: float, circle: float, end: list[Path]) -> list[Path]:
    """`end` is drawn from the middle of the goal line, and mirrored."""
    sides = (Affine2D(), Affine2D().scale(-1, 1).translate(length, 0))
    return [
        _box(length / 2, 0, 0, width),
        _arc(length / 2, width / 2, circle),
        *(
            mark.transformed(side + Affine2D().translate(0, width / 2))
            for side in sides
            for mark in end
        ),
    ]


def _area(depth: float, span: float) -> Path:
    return _box(0, -span / 2, depth, span)


def _soccer(length: float, width: float) -> list[Path]:
    penalty_area, goal_area, goal = _area(16.5, 40.32), _area(5.5, 18.32), _area(-1.5, 7.32)
    spot, penalty_arc = _arc(11, 0, 0.15), _arc(11, 0, 9.15, -53, 53)
    return _field(length, width, 9.15, [penalty_area, goal_area, goal, spot, penalty_arc])


def _basketball(length: float, width: float) -> list[Path]:
    key, basket = _area(19, 16), _arc(5.25, 0, 0.75)
    three_points = [_arc(5.25, 0, 23.75, -68, 68), _box(0, -22, 14, 0), _box(0, 22, 14, 0)]
    return _field(length, width, 6, [key, basket, *three_points])


_MARKINGS: dict[str, Callable[[float, float], list[Path]]] = {
    "": lambda *_: [],
    "soccer": _soccer,
    "futsal": lambda length, width: _field(length, width, 3, [_area(6, 15)]),
    "basketball": _basketball,
    "football": lambda _, width: [_box(yard, 0, 0, width) for yard in range(10, 120, 10)],
}
