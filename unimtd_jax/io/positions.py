"""The positions that a table gives: read from their columns, and one for each slot."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.errors import InputError
from unimtd_jax.io import cells, placeholders
from unimtd_jax.io.columns import Point
from unimtd_jax.io.formats import Layout
from unimtd_jax.io.timeline import Timeline


class Given(NamedTuple):
    """What the rows say of one of their positions."""

    point: Point
    values: Float[np.ndarray, "rows columns"]  # NaN for a gap, such as a stand-in or a guess.
    is_there: Bool[np.ndarray, " rows"]  # Anything is written, or `present` is true.
    present: Int[np.ndarray, " rows"]  # 1, 0, or -1 where nothing says.
    doubted: int  # How many positions became gaps by their confidence, or as guesses.


def read_point(layout: Layout, point: Point, decimal: str) -> Given:
    table, names, options = layout.sheet.cells, layout.sheet.names or [], layout.options

    def numbers(index: int) -> np.ndarray:
        return cells.numbers(table[index], names[index], decimal)

    def flags(role: str) -> np.ndarray:
        """A column with a usual name and other values is not one of flags."""
        nonlocal point
        if (index := getattr(point, role)) is not None:
            with contextlib.suppress(*[InputError] * (not getattr(options, f"{role}_column"))):
                return cells.flags(table[index], names[index])
        unused: dict[str, Any] = {role: None}
        point = point._replace(**unused)
        return np.full(len(table), -1, np.int8)

    if len(point.axes) == 3 and not options.z_column:
        try:
            has_z = not np.isnan(numbers(point.axes[2])).all()
        except InputError as error:
            raise InputError(
                f"{error} If it is no coordinate, pass --z_column= to ignore it."
            ) from error
        point = point if has_z else point._replace(axes=point.axes[:2])
    values = np.stack([numbers(index) for index in point.columns], 1)
    is_written = ~(np.isnan(values[:, 0]) & np.isnan(values[:, 1]))
    axes = values[:, : len(point.axes)]
    is_named = is_written & np.isnan(placeholders.blank_unusable(axes, options)).all(1)
    values[np.isinf(values)] = np.nan
    if point.degrees:
        from unimtd_jax.io import globe

        globe.blank_unavailable(axes)
    doubted = (flags("detected") == 0) & (not options.keep_estimates)
    if point.confidence is not None and options.min_confidence is not None:
        doubted |= numbers(point.confidence) < options.min_confidence
    present = flags("present")
    values[is_named | doubted | (present == 0)] = np.nan
    if len(point.axes) == 3 and _is_level(values):
        point = point._replace(axes=point.axes[:2], carried=point.axes[2:])
    count = int((doubted & is_written & (present != 0)).sum())
    return Given(point, values, is_written | (present == 1), present, count)


def _is_level(values: np.ndarray) -> bool:
    """Whether z is one number throughout, as TrackMate writes for a flat image."""
    z = values[~np.isnan(values[:, 0]), 2]
    return len(z) > 0 and bool((z == z[0]).all())


def by_slot(values: np.ndarray, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Per-row `values`, `[rows, columns]`, for each slot: the first that its rows give.

    Also returns the rows that give another value than that.
    """
    found = values.take(timeline.row, axis=0)
    found[timeline.is_new] = np.nan
    is_repeat = timeline.slot_of_row >= 0
    is_repeat[timeline.row] = False
    rows = np.flatnonzero(is_repeat)
    slots = timeline.slot_of_row[rows]
    for column, repeated in enumerate(values[rows].T):
        fills = np.flatnonzero(np.isnan(found[slots, column]) & ~np.isnan(repeated))
        first = fills[np.unique(slots[fills], return_index=True)[1]]
        found[slots[first], column] = repeated[first]
    return found, rows[((values[rows] != found[slots]) & ~np.isnan(values[rows])).any(1)]
