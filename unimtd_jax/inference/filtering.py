"""A trained filter, for arrays, tables and streams."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from unimtd_jax.errors import InputError
from unimtd_jax.filter.cycle import PAPER_FPS, Cycle
from unimtd_jax.inference.posterior import combine, planes
from unimtd_jax.inference.replay import replay
from unimtd_jax.inference.stream import Tracker
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Result, Tracks, checked_fps
from unimtd_jax.weights import Card, Variables

if TYPE_CHECKING:
    import pandas as pd

# The rates, over the paper's, at which a filter in metres still works.
_RATE_RANGE = (0.6, 1.6)


@dataclasses.dataclass(frozen=True)
class Filtered:
    """Without the first axis if the input had none. NaN before a track's first observation."""

    xy: Float[np.ndarray, "scenes time agents coordinates"]
    covariance: Float[np.ndarray, "scenes time agents coordinates coordinates"]
    gain: Float[np.ndarray, "scenes time agents"]  # 0 ignores the observation; 1 takes it as it is.


class Filter:
    """`module` and `variables` are the plain Flax step, for `jit`, `vmap` and `grad`.

    The variables stay on the host, so that loading a filter takes no memory on an accelerator.
    """

    def __init__(self, card: Card, variables: Variables) -> None:
        if card.config.filter.kind != "cycle":
            raise InputError(
                f"The {card.config.filter.kind} model is a baseline, and cannot filter "
                "files or streams."
            )
        self.card, self.variables, self.module = card, variables, Cycle(card.config.filter)

    def stream(self, fps: float | None = None, patience: int = 250) -> Tracker:
        """Starts a live tracker.

        Args:
            fps: Frames a second, if known. It is not needed if each frame comes with its time.
            patience: An id is forgotten once it has not been named for this many frames.

        Returns:
            A tracker with no tracks yet.
        """
        return Tracker(self.module, self.variables, self._checked_rate(checked_fps(fps)), patience)

    def filter(self, xy: Any, present: Any = None, time: Any = None, **options: Any) -> Filtered:
        """Filters arrays.

        Args:
            xy: `[time, agents, 2 or 3]`, or with scenes as a first axis. NaN is not observed.
            present: `[time, agents]`, or with scenes; false where an agent is not there.
            time: `[time]` or `[scenes, time]`, in seconds, where frames are uneven.
            **options: Fields of `ReadOptions`, such as `fps`.

        Returns:
            The mean, the covariance and the gain at each frame, from that frame and earlier ones.
        """
        from unimtd_jax.io.arrays import ArrayRecording

        arrays = {"xy": xy, "present": present, "time": time}
        recording = ArrayRecording(arrays, ReadOptions(**options))
        arrays = recording.to_arrays(self.filter_tracks(recording.causal_tracks))
        return Filtered(arrays["xy"], arrays["covariance"], arrays["gain"])

    def filter_table(self, table: "pd.DataFrame", **options: Any) -> "pd.DataFrame":
        """Filters a table.

        Args:
            table: In any layout that `unimtd filter` reads.
            **options: Fields of `ReadOptions`, such as `fps` or `agent_column`.

        Returns:
            A copy with filtered positions, and columns for the covariance and the gain.
        """
        from unimtd_jax import io

        recording = io.from_table(table, ReadOptions(**options))
        return recording.to_frame(self.filter_tracks(recording.causal_tracks))

    def filter_tracks(self, tracks: Tracks) -> Result:
        """Rows before a track's first whole observation stay as they are."""
        self._checked_rate(float(np.median(tracks.fps)))
        mean, covariance, gain = combine(
            *(
                replay(self.module, self.variables, tracks, plane)
                for plane in planes(tracks.position)
            )
        )
        answered = (tracks.observed | tracks.wanted) & ~np.isnan(mean[:, 0])
        mean[~answered], covariance[~answered] = tracks.position[~answered], np.nan
        entries = {"var_x": (0, 0), "cov_xy": (0, 1), "var_y": (1, 1)}
        if tracks.coordinates == 3:
            entries |= {"cov_xz": (0, 2), "cov_yz": (1, 2), "var_z": (2, 2)}
        columns = {name: covariance[:, row, column] for name, (row, column) in entries.items()}
        return Result(tracks, mean, answered, columns | {"gain": gain})

    def _checked_rate(self, fps: float) -> float:
        slowest, fastest = _RATE_RANGE
        if self.module.config.metres and fps and not slowest < fps / PAPER_FPS < fastest:
            raise InputError(
                f"This filter is for pedestrians in metres at {PAPER_FPS:g} fps, not "
                f"{fps:g}. Use 'online'."
            )
        return fps
