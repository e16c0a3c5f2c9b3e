"""`.npz` files and Python arrays: `xy`, and optionally `present`, `team` and `fps`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unimtd_jax import files
from unimtd_jax.data import placeholders
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError

_OUTPUTS = ("xy", "radius", "samples", "weight", "covariance", "gain")


class ArrayRecording:
    def __init__(self, arrays: Mapping[str, Any], options: ReadOptions) -> None:
        if "xy" not in arrays:
            raise InputError(f"The file has no array named xy, only: {', '.join(arrays)}.")
        if "clip_start" in arrays:
            raise InputError("The file is a corpus of separate clips, for `train` and `evaluate`.")
        self.options, self._arrays, xy = options, arrays, np.asarray(arrays["xy"])
        fps = arrays.get("fps") if options.fps is None else options.fps
        self.tracks = Tracks.from_arrays(xy, arrays.get("present"), arrays.get("team"), fps)
        placeholders.blank_named(self.tracks.xy, options)
        placeholders.refuse_unnamed(self.tracks, options)
        self._one_scene = xy.ndim == 3
        self._dtype = np.promote_types(xy.dtype, np.float32)

    def to_arrays(self, result: Result) -> dict[str, np.ndarray]:
        tracks, columns = result.tracks, dict(result.columns)
        columns.pop("filled", None)
        if "cov_xy" in columns:
            entries = [columns[name] for name in ("var_x", "cov_xy", "cov_xy", "var_y")]
            columns = {
                "covariance": np.stack(entries, -1).reshape(-1, 2, 2),
                "gain": columns["gain"],
            }
        out = {name: tracks.to_arrays(values) for name, values in columns.items()}
        out["xy"] = tracks.to_arrays(result.xy.astype(self._dtype))
        if result.departures is not None and result.weight is not None:
            scenes, frames, agents, _ = out["xy"].shape
            samples = result.weight.shape[1]
            departures = np.moveaxis(tracks.to_arrays(result.departures), 3, 1)
            out["samples"] = np.empty((scenes, samples, frames, agents, 2), self._dtype)
            np.add(out["xy"][:, None], departures, out=out["samples"])
            out["weight"] = result.weight.reshape(scenes, agents, samples).swapaxes(1, 2)
        if self._arrays.get("present") is not None:
            out["present"] = tracks.to_arrays(tracks.present)
        return {name: array[0] if self._one_scene else array for name, array in out.items()}

    def as_result(self) -> Result:
        tracks, given = self.tracks, self._arrays
        try:
            scenes, frames, agents, _ = (xy := tracks.to_arrays(tracks.xy)).shape
            radius = (
                np.reshape(given.get("radius", np.zeros(xy.shape[:3])), xy.shape[:3])
                .swapaxes(1, 2)
                .ravel()
            )
            result = Result(tracks, tracks.xy, radius > 0, {"radius": radius})
            if given.get("samples") is None:
                return result
            samples = np.reshape(given["samples"], (scenes, -1, frames, agents, 2)) - xy[:, None]
            weight = (
                np.reshape(given["weight"], (scenes, -1, agents))
                .swapaxes(1, 2)
                .reshape(scenes * agents, -1)
            )
        except (ValueError, KeyError) as error:
            raise InputError(f"radius, samples and weight do not fit xy: {error}.") from error
        departures = samples.transpose(0, 3, 2, 1, 4).reshape(len(radius), -1, 2)
        return dataclasses.replace(result, departures=departures, weight=weight)

    def check_output(self, path: Path, samples: int) -> None:
        if path.suffix.lower() != ".npz":
            raise InputError(f"Arrays are written as .npz, so --out cannot be {path.name}.")

    def write(self, path: Path, result: Result) -> None:
        others = {name: array for name, array in self._arrays.items() if name not in _OUTPUTS}
        files.write_arrays(path, others | self.to_arrays(result))
