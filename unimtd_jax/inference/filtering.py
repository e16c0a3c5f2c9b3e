"""A trained filter, over whole recordings."""

import dataclasses
import functools
import heapq
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from unimtd_jax.data.formats.arrays import ArrayRecording
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks, checked_fps, count_within
from unimtd_jax.errors import InputError
from unimtd_jax.filter import cycle
from unimtd_jax.filter.simulator import FPS
from unimtd_jax.filter.stream import Tracker
from unimtd_jax.weights import Card, Variables

if TYPE_CHECKING:
    import pandas as pd

_LANES, _FRAMES_PER_CALL = (32, 256), 128


@dataclasses.dataclass(frozen=True)
class Filtered:
    xy: Float[np.ndarray, "scenes time agents 2"]
    covariance: Float[np.ndarray, "scenes time agents 2 2"]
    gain: Float[np.ndarray, "scenes time agents"]


class Filter:
    """`module` and `variables` are the plain Flax step, for `jit`, `vmap` and `grad`."""

    def __init__(self, card: Card, variables: Variables) -> None:
        if card.config.filter.kind != "cycle":
            raise InputError(
                f"The {card.config.filter.kind} model is a baseline, and cannot filter "
                "files or streams."
            )
        self.card, self.variables = card, jax.device_put(variables)
        self.module = cycle.Cycle(card.config.filter)

    def stream(self, fps: float | None = None, patience: int = 250) -> Tracker:
        """A live tracker, which forgets an id once it has not been named for `patience` frames."""
        return Tracker(self.module, self.variables, self._checked_rate(checked_fps(fps)), patience)

    def filter(self, xy: Any, present: Any = None, **options: Any) -> Filtered:
        """Filters `xy`, `[scenes, time, agents, 2]`, where NaN is a missing observation."""
        recording = ArrayRecording({"xy": xy, "present": present}, ReadOptions(**options))
        arrays = recording.to_arrays(self.filter_tracks(recording.tracks))
        return Filtered(arrays["xy"], arrays["covariance"], arrays["gain"])

    def filter_table(self, table: "pd.DataFrame", **options: Any) -> "pd.DataFrame":
        from unimtd_jax.data.formats import providers, sheet

        recording = providers.interpret(sheet.from_frame(table), ReadOptions(**options))
        return recording.to_frame(self.filter_tracks(recording.tracks))

    def filter_tracks(self, tracks: Tracks) -> Result:
        """Frames before a track's first observation stay empty."""
        fps, last = self._checked_rate(tracks.fps), tracks.nearest[0]
        held = np.where((last >= 0)[:, None], tracks.xy[last], np.nan)
        steps = np.diff(held, axis=0, prepend=held[:1])
        steps[tracks.start] = 0
        lanes, cell = _lanes(tracks)
        calls = cell.max() // (lanes * _FRAMES_PER_CALL) + 1

        def lay_out(points: np.ndarray, values: np.ndarray) -> np.ndarray:
            grid = np.zeros((calls * _FRAMES_PER_CALL * lanes, *values.shape[1:]), values.dtype)
            grid[points] = values
            return grid.reshape(calls, _FRAMES_PER_CALL, lanes, *values.shape[1:])

        step, seen = (
            lay_out(cell, np.nan_to_num(steps).astype(np.float32)),
            lay_out(cell, tracks.observed),
        )
        fresh = lay_out(cell[tracks.start], np.ones(len(tracks.start), bool))
        rate = np.full(seen.shape[1:], fps, np.float32)
        state, outputs = cycle.blank_state(self.module.config, lanes), []
        for call in tqdm(range(calls), desc="filter", unit="block", delay=3, leave=False):
            frames = cycle.Frame(step[call], seen[call], fresh[call], rate)  # type: ignore[arg-type]
            state, output = _scan(self.module, self.variables, state, frames)
            outputs.append(output)
        packed = np.concatenate(jax.device_get(outputs)).reshape(-1, 6)[cell]
        known = tracks.present & (last >= 0)
        packed[~known, :5] = np.nan
        columns = dict(zip(("var_x", "cov_xy", "var_y", "gain"), packed[:, 2:].T, strict=True))
        return Result(tracks, held + packed[:, :2], known, columns)

    def _checked_rate(self, fps: float) -> float:
        if self.module.config.metres and fps and not 0.6 < fps / FPS < 1.6:
            raise InputError(
                f"This filter is for pedestrians in metres at {FPS:g} fps, not "
                f"{fps:g}. Use 'online'."
            )
        return fps


@functools.partial(jax.jit, static_argnums=0)
def _scan(
    module: cycle.Cycle, variables: Variables, state: cycle.State, frames: cycle.Frame
) -> tuple[cycle.State, jax.Array]:
    state, belief = cycle.run(module, variables, state, frames)
    return state, belief.packed()


def _lanes(tracks: Tracks) -> tuple[int, np.ndarray]:
    """Queues tracks end to end in parallel lanes. Returns their number, and each point's cell."""
    lanes = _LANES[
        int(len(tracks.xy) > _LANES[1] // 2 * max(tracks.length.max(), _FRAMES_PER_CALL))
    ]
    queues = [(0, lane) for lane in range(lanes)]
    first_cell = np.zeros(len(tracks.length), int)
    for track in np.argsort(-tracks.length, kind="stable").tolist():
        time, lane = queues[0]
        first_cell[track] = time * lanes + lane
        heapq.heapreplace(queues, (time + int(tracks.length[track]), lane))
    return lanes, first_cell[tracks.owner] + lanes * count_within(tracks.length)
