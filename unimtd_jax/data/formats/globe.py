"""Longitude and latitude on a flat map around each scene, in degrees of latitude."""

from typing import NamedTuple

import numpy as np

from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError


class Globe(NamedTuple):
    meridian: np.ndarray  # Per scene.
    narrowing: np.ndarray  # The length of a degree of longitude there.
    west: float  # Where the file's longitudes begin: -180 or 0.

    @classmethod
    def around(cls, tracks: Tracks) -> "Globe":
        degrees, scene = tracks.xy[tracks.observed], tracks.scene[tracks.owner[tracks.observed]]
        if (np.abs(degrees) > (360, 90)).any():
            raise InputError(
                "some latitudes or longitudes are not degrees. If none are, pass --degrees=false."
            )
        longitude, latitude = np.radians(degrees).T

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(scene, values, len(tracks.scene_frames))

        meridian = np.degrees(np.arctan2(total(np.sin(longitude)), total(np.cos(longitude))))
        narrowing = np.maximum(total(np.cos(latitude)) / np.maximum(total(None), 1), 1e-6)
        return cls(meridian, narrowing, 0 if (degrees[:, 0] > 180).any() else -180)

    def flatten(self, tracks: Tracks) -> Tracks:
        scene = tracks.scene[tracks.owner]
        east = (tracks.xy[:, 0] - self.meridian[scene] + 180) % 360 - 180
        return tracks.with_xy(np.c_[east * self.narrowing[scene], tracks.xy[:, 1]])

    def restore(self, tracks: Tracks, xy: np.ndarray) -> np.ndarray:
        scene = tracks.scene[tracks.owner]
        longitude = xy[:, 0] / self.narrowing[scene] + self.meridian[scene]
        return np.c_[(longitude - self.west) % 360 + self.west, xy[:, 1].clip(-90, 90)]
