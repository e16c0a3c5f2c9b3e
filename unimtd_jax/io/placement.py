"""Where each track of a table lies: in which series, columns and slots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from unimtd_jax.errors import InputError
from unimtd_jax.io.positions import Given, by_slot
from unimtd_jax.io.timeline import Timeline
from unimtd_jax.tracks import check_size, ranges


class Placement(NamedTuple):
    series: Int[np.ndarray, " tracks"]
    point: Int[np.ndarray, " tracks"]  # Which of a row's positions it is.
    first_slot: Int[np.ndarray, " tracks"]
    length: Int[np.ndarray, " tracks"]

    @classmethod
    def of(cls, timeline: Timeline, given: Sequence[Given]) -> "Placement":
        """A row with one position asks for it.

        Of several agents in a row, each is there from its first written cell to its last, and has
        those keypoints that are ever written.
        """
        first = np.tile(timeline.start[:, None], len(given))  # [series, points]
        last = np.tile(timeline.last[:, None], len(given))
        if given[0].point.name:
            marks = np.stack([np.where(each.is_there, 1, np.nan) for each in given], 1)
            there = by_slot(marks, timeline)[0] == 1
            slot = np.arange(len(there))[:, None]
            early = np.minimum.reduceat(np.where(there, slot, len(there)), timeline.start)
            late = np.maximum.reduceat(np.where(there, slot, -1), timeline.start)
            agents = np.array([each.point.agent for each in given])
            for agent in set(agents) - {""}:
                own = agents == agent
                first[:, own] = early[:, own].min(1, keepdims=True)
                end = late[:, own].max(1)
                last[:, own] = np.where(end == timeline.last_given, timeline.last, end)[:, None]
            last[late < 0] = -1
        series, point = np.nonzero(last >= 0)
        if not len(series):
            raise InputError("the table holds no position.")
        length = (last - first + 1)[series, point]
        check_size(length.sum(), "The table")
        return cls(series, point, first[series, point], length)

    def slots(self) -> np.ndarray:
        """The slot of each row of the tracks."""
        return ranges(self.first_slot, self.length)

    def rows_of_point(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of that point's tracks, and their slots."""
        own, start = self.point == index, np.cumsum(self.length) - self.length
        return ranges(start[own], self.length[own]), ranges(self.first_slot[own], self.length[own])

    def by_row(self, by_point: Sequence[np.ndarray]) -> np.ndarray:
        """From each point's `[slots, columns]`, with NaN for the columns that a point lacks."""
        if len(by_point) == 1 and self.length.sum() == len(by_point[0]):
            return by_point[0]
        found = np.full((self.length.sum(), max(each.shape[1] for each in by_point)), np.nan)
        for index, values in enumerate(by_point):
            rows, slots = self.rows_of_point(index)
            found[rows, : values.shape[1]] = values[slots]
        return found
