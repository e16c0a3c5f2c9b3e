"""`.npz` files and Python arrays: `xy`, and optionally `present`, `team`, `time` and `fps`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unimtd_jax import files
from unimtd_jax.errors import InputError
from unimtd_jax.io import pitch, placeholders, rates
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.recording import Recording, counted
from unimtd_jax.io.timeline import wanted_rows
from unimtd_jax.tracks import NO_TEAM, Positions, Result, Tracks, check_size, checked_fps

_OUTPUTS = ("xy", "radius", "samples", "weight", "covariance", "gain")
_COVARIANCE = np.array(
    [["var_x", "cov_xy", "cov_xz"], ["cov_xy", "var_y", "cov_yz"], ["cov_xz", "cov_yz", "var_z"]]
)


class ArrayRecording(Recording):
    """Arrays keep their shape: they gain frames for a horizon, and no others."""

    def __init__(self, arrays: Mapping[str, Any], options: ReadOptions) -> None:
        if "xy" not in arrays:
            raise InputError(f"The file has no array named xy, only: {', '.join(arrays)}.")
        if "clip_start" in arrays:
            raise InputError("The file is a corpus of separate clips, for `train` and `evaluate`.")
        if options.every is not None:
            raise InputError("Arrays keep their frames. For `every`, give the tracks as a table.")
        self.options, self._arrays, xy = options, arrays, np.asarray(arrays["xy"])
        present, team = _checked(xy, arrays.get("present"), arrays.get("team"))
        self._one_scene = xy.ndim == 3
        self._dtype = np.promote_types(xy.dtype, np.float32)
        if self._one_scene:
            xy, present = xy[None], present[None]
        frames, horizon = xy.shape[1], options.horizon or 0
        if horizon:
            check_size(present.size / frames * (frames + horizon), f"A horizon of {horizon}")
            later = np.full((len(xy), horizon, *xy.shape[2:]), np.nan, self._dtype)
            xy = np.concatenate([xy, later], 1)
            present = np.pad(present, ((0, 0), (0, horizon), (0, 0)), "edge")
        fps = checked_fps(arrays.get("fps") if options.fps is None else options.fps)
        tracks = Tracks.from_grid(xy, present, team, fps)
        # A new value, as `from_grid` has noted which rows are observed.
        tracks = tracks.replace(position=placeholders.blank_unusable(tracks.position, options))
        self._time = None
        if arrays.get("time") is not None:
            tracks, self._time = _at_times(tracks, np.asarray(arrays["time"]), frames)
        is_forecast = np.tile(np.arange(frames + horizon) >= frames, len(tracks.length))
        self.tracks = tracks.replace(wanted=wanted_rows(tracks, options.max_gap, is_forecast))
        placeholders.refuse_unnamed(tracks, tracks.position, options)
        self.pitch = pitch.resolve(options.pitch, tracks.position)
        self.labels = [str(agent) for agent in range(len(team))] * len(xy)
        self.scene_labels = [str(scene) for scene in range(len(xy))]

    def describe(self) -> str:
        shape = list(np.shape(self._arrays["xy"]))
        clock = "" if self._time is None else " at the times in time"
        scenes, tracks = counted(self.tracks.scenes, "scene"), counted(len(self.labels), "track")
        return f"Read xy, of shape {shape},{clock} as {scenes} and {tracks}{self._rate()}."

    def to_arrays(self, result: Result) -> dict[str, np.ndarray]:
        tracks, columns = self.tracks, dict(result.columns)
        size = tracks.coordinates
        columns.pop("filled", None)
        if "cov_xy" in columns:
            entries = [columns[name] for name in _COVARIANCE[:size, :size].flat]
            covariance = np.stack(entries, -1).reshape(-1, size, size)
            columns = {"covariance": covariance, "gain": columns["gain"]}
        out = {name: tracks.to_grid(values) for name, values in columns.items()}
        # Whatever the result holds, a position that was given never comes back blank.
        position = np.where(np.isfinite(result.position), result.position, tracks.position)
        out["xy"] = tracks.to_grid(position.astype(self._dtype))
        if result.departures is not None and result.weight is not None:
            scenes, frames, agents, _ = out["xy"].shape
            samples = result.weight.shape[1]
            departures = np.moveaxis(tracks.to_grid(result.departures), 3, 1)
            out["samples"] = np.empty((scenes, samples, frames, agents, size), self._dtype)
            np.add(out["xy"][:, None], np.nan_to_num(departures), out=out["samples"])
            out["weight"] = result.weight.reshape(scenes, agents, samples).swapaxes(1, 2)
        if self._arrays.get("present") is not None:
            out["present"] = tracks.to_grid(tracks.present)
        out = {name: array[0] if self._one_scene else array for name, array in out.items()}
        return out if self._time is None else out | {"time": self._time}

    def as_result(self) -> Result:
        tracks, given = self.tracks, self._arrays
        scenes, frames, agents, size = (xy := tracks.to_grid(tracks.position)).shape
        try:
            radius = np.reshape(given.get("radius", np.zeros(xy.shape[:3])), xy.shape[:3])
            radius = radius.swapaxes(1, 2).ravel()
            result = Result(tracks, tracks.position, radius > 0, {"radius": radius})
            if given.get("samples") is None:
                return result
            samples = np.reshape(given["samples"], (scenes, -1, frames, agents, size)) - xy[:, None]
            weight = np.reshape(given["weight"], (scenes, -1, agents))
        except (ValueError, KeyError) as error:
            raise InputError(f"radius, samples and weight do not fit xy: {error}.") from error
        return dataclasses.replace(
            result,
            departures=samples.transpose(0, 3, 2, 1, 4).reshape(len(radius), -1, size),
            weight=weight.swapaxes(1, 2).reshape(scenes * agents, -1),
        )

    def truth_from(self, full: Recording) -> Positions:
        own = self.tracks.to_grid(self.tracks.time).shape
        truth = (
            full.tracks.to_grid(full.tracks.position) if isinstance(full, ArrayRecording) else None
        )
        if truth is None or truth.shape[:3:2] != own[::2]:
            raise InputError("The truth for arrays must be arrays with the same scenes and agents.")
        lacking = max(own[1] - truth.shape[1], 0)
        truth = np.pad(
            truth[:, : own[1]], ((0, 0), (0, lacking), (0, 0), (0, 0)), constant_values=np.nan
        )
        return self._as_truth(truth.swapaxes(1, 2).reshape(-1, truth.shape[-1]))

    def check_output(self, path: Path, samples: int) -> None:
        if path.suffix.lower() != ".npz":
            raise InputError(f"Arrays are written as .npz, so --out cannot be {path.name}.")

    def write(self, path: Path, result: Result) -> None:
        others = {name: array for name, array in self._arrays.items() if name not in _OUTPUTS}
        files.write_arrays(path, others | self.to_arrays(result))


def _checked(xy: np.ndarray, present: Any, team: Any) -> tuple[np.ndarray, np.ndarray]:
    """`present` and `team`, or their defaults."""
    if xy.dtype.kind not in "fiu":
        raise InputError(f"xy must hold numbers, not {xy.dtype}.")
    if xy.ndim not in (3, 4) or xy.shape[-1] not in (2, 3) or not xy.size:
        raise InputError(
            "xy must have the shape [scenes, time, agents, 2] or [time, agents, 2], or 3 in place "
            f"of 2, and it has {list(xy.shape)}."
        )
    check_size(xy.size / xy.shape[-1], "xy")
    present = np.ones(xy.shape[:-1], bool) if present is None else np.asarray(present)
    if present.shape != xy.shape[:-1] or not (
        present.dtype == bool or np.isin(present, (0, 1)).all()
    ):
        raise InputError(
            f"present must be true or false, with the shape {list(xy.shape[:-1])}, and it has "
            f"{list(present.shape)}."
        )
    agents = xy.shape[-2]
    team = np.full(agents, NO_TEAM) if team is None else np.asarray(team)
    if team.shape != (agents,) or not np.isin(team, range(NO_TEAM + 1)).all():
        raise InputError(f"team must give 0 (ball), 1 or 2 for each of the {agents} agents.")
    return present.astype(bool), team.astype(int)


def _at_times(tracks: Tracks, given: np.ndarray, frames: int) -> tuple[Tracks, np.ndarray]:
    """The tracks at the `given` seconds of their first `frames`; and those with the forecast's."""
    scenes, horizon = tracks.scenes, tracks.length[0] - frames
    if given.dtype.kind not in "fiu" or given.shape not in ((frames,), (scenes, frames)):
        raise InputError(
            f"time must hold seconds, with the shape [{frames}] or [{scenes}, {frames}], and it "
            f"has {given.dtype} {list(given.shape)}."
        )
    time = np.atleast_2d(given).astype(float)
    if not (np.isfinite(time).all() and (np.diff(time) > 0).all()):
        raise InputError("time must be finite, and rise from each frame to the next.")
    step, regular, *_ = rates.of_times((time - time[:, :1]).ravel(), np.full(len(time), frames))
    time = np.c_[time, time[:, -1:] + step[:, None] * np.arange(1, horizon + 1)]
    clock = tracks.scene % len(time)
    timed = tracks.replace(
        time=(time - time[:, :1])[clock].ravel(),
        step=step[clock],
        regular=regular[clock],
        in_seconds=True,
    )
    return timed, time.reshape(*given.shape[:-1], -1) if horizon else given
