"""One stretch of one scene, as rows that are ready to draw."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from unimtd_jax import io
from unimtd_jax.errors import InputError
from unimtd_jax.io.arrays import ArrayRecording
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.recording import Recording
from unimtd_jax.tracks import Positions, Result, RowFlags, Tracks

Span = tuple[float, float]

# By default a picture shows this many frames, and begins this many before the first gap.
USUAL_FRAMES, LEAD_FRAMES = 150, 20
MAX_ARRAY_FRAMES, MAX_ROWS, MAX_SAMPLES = 5000, 2_000_000, 20
# In a track's own steps: two observations further apart have a break between them.
_REGULAR_BREAK, _IRREGULAR_BREAK = 1.5, 1000


@dataclasses.dataclass(frozen=True)
class Picture:
    tracks: Tracks  # With the filled positions in place.
    filled: RowFlags
    radius: Float[np.ndarray, " rows"]  # 0 where observed.
    samples: Float[np.ndarray, "samples rows coordinates"]
    labels: Sequence[str]  # One for each track, or none.
    truth: Positions | None = None

    @functools.cached_property
    def joined(self) -> RowFlags:
        """Rows from which a line leads to the next row."""
        tracks = self.tracks
        longest = np.where(tracks.regular, _REGULAR_BREAK, _IRREGULAR_BREAK) * tracks.step
        joined = np.diff(tracks.time, append=np.inf) <= longest[tracks.track]
        joined |= self.filled | np.roll(self.filled, -1)
        joined[tracks.last] = False
        return joined

    @classmethod
    def of(
        cls,
        result: Result,
        scene: int = 0,
        frames: Span | None = None,
        *,
        seconds: Span | None = None,
        labels: Sequence[str] = (),
        truth: Positions | None = None,
    ) -> "Picture":
        """`labels` and `truth` go with the tracks and the rows of `result`."""
        tracks = result.tracks
        if not 0 <= scene < tracks.scenes:
            raise InputError(
                f"There is no scene {scene}: they are numbered 0 to {tracks.scenes - 1}."
            )
        radius = np.nan_to_num(result.columns["radius"]) * result.changed
        filled = result.columns.get("filled", radius > 0)
        in_scene = (tracks.scene == scene)[tracks.track]
        rows = in_scene & _stretch(tracks, scene, filled & in_scene, frames, seconds)
        placed = rows & ~np.isnan(result.position[:, :2]).any(1)
        shown = np.logical_or.reduceat(placed, tracks.start)
        rows &= shown[tracks.track]
        if not 0 < rows.sum() <= MAX_ROWS:
            raise InputError(
                f"A picture needs 1 to {MAX_ROWS:,} positions, and this stretch has "
                f"{rows.sum():,}. The scene has {_extent(tracks, scene)}."
            )
        position = result.position[rows]
        samples = np.zeros((0, *position.shape))
        if result.departures is not None:
            samples = position + result.departures[rows, :MAX_SAMPLES].swapaxes(0, 1)
        return cls(
            tracks.select(rows).replace(position=position),
            filled[rows],
            radius[rows],
            samples,
            [labels[track] for track in np.flatnonzero(shown).tolist()] if len(labels) else (),
            None if truth is None else truth[rows],
        )

    @classmethod
    def of_completion(
        cls,
        completion: Any,
        team: Any = None,
        scene: int = 0,
        truth: Any = None,
        *,
        labels: Sequence[Any] | bool = True,
        frames: Span | None = None,
        seconds: Span | None = None,
        time: Any = None,
        **reading: Any,
    ) -> "Picture":
        """The arguments are those of `plot`."""
        reading.setdefault("keep_jumps", True)
        options = ReadOptions(**reading)
        recording: Recording
        if hasattr(completion, "columns"):
            if not (team is None and truth is None and time is None and isinstance(labels, bool)):
                raise InputError("team, truth, time and a list of labels go with arrays only.")
            recording = io.from_table(completion, options)
        else:
            given = vars(completion) | {"team": team} | ({} if time is None else {"time": time})
            recording = ArrayRecording(given, options)
            frames = frames or (None if seconds else (0, MAX_ARRAY_FRAMES))
        names, scenes = recording.labels if labels is True else [], recording.tracks.scenes
        if not isinstance(labels, bool):
            names = [str(label) for label in labels] * scenes
            if len(names) != len(recording.labels):
                raise InputError(f"labels needs a name for each agent, and has {len(labels)}.")
        if truth is not None:
            if np.shape(truth) != completion.xy.shape:
                raise InputError(f"truth must have the shape {list(completion.xy.shape)}.")
            truth = Tracks.from_grid(np.reshape(truth, (scenes, *np.shape(truth)[-3:]))).position
        result = recording.as_result()
        return cls.of(result, scene, frames, seconds=seconds, labels=names, truth=truth)


def frame_step(tracks: Tracks, scene: int = 0) -> float:
    """Where rates differ, a frame is the step of most of the scene's rows."""
    own = tracks.scene == scene
    return np.quantile(tracks.step[own], 0.5, weights=tracks.length[own], method="inverted_cdf")


def _stretch(
    tracks: Tracks, scene: int, filled: RowFlags, frames: Span | None, seconds: Span | None
) -> RowFlags:
    """The rows, of any scene, whose time is to be shown."""
    if seconds is not None:
        if frames is not None:
            raise InputError("Choose the stretch by frames or by seconds, not by both.")
        if not tracks.in_seconds:
            raise InputError("The frame rate is unknown. Give --fps, or choose by --frames.")
        # To the nanosecond, so that 0.3 takes in three steps of 0.1.
        return (tracks.time >= seconds[0] - 1e-9) & (tracks.time <= seconds[1] + 1e-9)
    step = frame_step(tracks, scene)
    frame = np.rint(tracks.time / step)
    if frames is None:
        first_gap = frame[filled].min() if filled.any() else 0
        latest = round(tracks.duration[scene] / step) + 1 - USUAL_FRAMES
        first = max(min(first_gap - LEAD_FRAMES, latest), 0)
        frames = (first, first + USUAL_FRAMES)
    return (frame >= frames[0]) & (frame < frames[1])


def _extent(tracks: Tracks, scene: int) -> str:
    duration = tracks.duration[scene]
    frames = f"{round(duration / frame_step(tracks, scene)) + 1:,} frames"
    return f"{frames}, over {duration:g} seconds" if tracks.in_seconds else frames
