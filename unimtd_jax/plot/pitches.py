"""The markings of pitches and courts, each in its sport's usual unit and from its corner."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.patches import Arc, Circle, Patch, Rectangle

from unimtd_jax.errors import unknown_name

_LINE = "#b9c0c7"


def _field(length: float, width: float, circle: float, *boxes: tuple[float, float]) -> list[Patch]:
    marks: list[Patch] = [
        Rectangle((0, 0), length, width),
        Rectangle((0, 0), length / 2, width),
        Circle((length / 2, width / 2), circle),
    ]
    for depth, span in boxes:
        marks += [
            Rectangle((left, (width - span) / 2), depth, span) for left in (0, length - depth)
        ]
    return marks


def _basketball() -> list[Patch]:
    marks = _field(94, 50, 6, (19, 16))
    for basket, baseline, angle in ((5.25, 0, 0), (88.75, 80, 180)):
        marks += [
            Circle((basket, 25), 0.75),
            Arc((basket, 25), 47.5, 47.5, angle=angle, theta1=-68, theta2=68),
        ]
        marks += [Rectangle((baseline, side), 14, 0) for side in (3, 47)]
    return marks


PITCHES: dict[str, Callable[[], list[Patch]]] = {
    "soccer": lambda: _field(105, 68, 9.15, (16.5, 40.32), (5.5, 18.32)),
    "futsal": lambda: _field(40, 20, 3, (6, 15)),
    "basketball": _basketball,
    "football": lambda: [Rectangle((yard, 0), 10, 53.3) for yard in range(0, 120, 10)],
    "image": list,
}


def draw_pitch(axes: Axes, name: str) -> None:
    if name not in PITCHES:
        raise unknown_name("pitch", name, PITCHES)
    for mark in PITCHES[name]():
        mark.set(fill=False, edgecolor=_LINE, linewidth=1, zorder=0)
        axes.add_patch(mark)
    if name == "image":
        axes.invert_yaxis()
    else:
        axes.set_axis_off()
