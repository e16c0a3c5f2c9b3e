"""One stretch of one scene, as arrays that are ready to draw."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from unimtd_jax.data.formats.arrays import ArrayRecording
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.errors import InputError

USUAL_FRAMES, MAX_FRAMES, MAX_SAMPLES = 150, 5000, 20


@dataclasses.dataclass(frozen=True)
class Picture:
    xy: Float[np.ndarray, "time agents 2"]  # NaN where an agent is not there.
    radius: Float[np.ndarray, "time agents"]  # 0 where observed.
    team: Int[np.ndarray, " agents"]
    samples: Float[np.ndarray, "samples time agents 2"]
    truth: Float[np.ndarray, "time agents 2"] | None = None

    @classmethod
    def of(cls, result: Result, scene: int = 0, frames: tuple[int, int] | None = None) -> "Picture":
        """`frames` count from the scene's start. By default they show its first filled gap."""
        tracks = result.tracks
        if not 0 <= scene < len(tracks.scene_frames):
            raise InputError(
                f"There is no scene {scene}: they are numbered 0 to {len(tracks.scene_frames) - 1}."
            )
        inside, length = tracks.scene[tracks.owner] == scene, int(tracks.scene_frames[scene])
        radius = np.nan_to_num(result.columns["radius"]) * result.changed
        if frames is None:
            filled = tracks.frame[inside & (radius > 0)]
            first = max(min(filled.min() - 20, length - USUAL_FRAMES), 0) if len(filled) else 0
            frames = (first, first + USUAL_FRAMES)
        first, end = frames[0], min(frames[1], length)
        points = np.flatnonzero(
            inside & (tracks.frame >= first) & (tracks.frame < end) & ~np.isnan(result.xy[:, 0])
        )
        if not len(points) or end - first > MAX_FRAMES:
            raise InputError(
                f"Frames {frames[0]} to {frames[1]} must show a position, and be at most "
                f"{MAX_FRAMES}; the scene has {length}."
            )
        shown, agent = np.unique(tracks.owner[points], return_inverse=True)

        def spread(values: np.ndarray) -> np.ndarray:
            grid = np.full((end - first, len(shown), *values.shape[1:]), np.nan)
            grid[tracks.frame[points] - first, agent] = values
            return grid

        departures = (
            np.zeros((len(points), 0, 2))
            if result.departures is None
            else result.departures[points, :MAX_SAMPLES]
        )
        samples = np.moveaxis(spread(result.xy[points, None] + departures), 2, 0)
        return cls(spread(result.xy[points]), spread(radius[points]), tracks.team[shown], samples)

    @classmethod
    def of_completion(
        cls, completion: Any, team: Any = None, scene: int = 0, truth: Any = None
    ) -> "Picture":
        """From what `complete` returned. `truth` has the shape of its `xy`."""
        result = ArrayRecording(
            vars(completion) | {"team": team}, ReadOptions(keep_jumps=True)
        ).as_result()
        picture = cls.of(result, scene, (0, MAX_FRAMES))
        if truth is None:
            return picture
        shown = ~np.isnan(completion.xy.reshape(-1, *completion.xy.shape[-3:])[scene]).all((0, 2))
        return dataclasses.replace(
            picture, truth=np.reshape(truth, (-1, *np.shape(truth)[-3:]))[scene][:, shown]
        )
