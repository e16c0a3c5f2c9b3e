"""Longitude and latitude as metres east and north, on an azimuthal equidistant map."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from pyproj import Geod

from unimtd_jax.errors import InputError
from unimtd_jax.io.placeholders import spelt
from unimtd_jax.tracks import Positions, Tracks

_EARTH = Geod(ellps="WGS84")
# The map stretches distances by 0.4% this many metres from its centre, and soon by much more.
_FAR = 1e6
_AIS_NO_LONGITUDE, _AIS_NO_LATITUDE = 181, 91
_MOST = 0.9


def blank_unavailable(degrees: Positions) -> None:
    """Makes, in place, a gap of what AIS writes for "not available"."""
    longitude, latitude = degrees[:, 0], degrees[:, 1]
    runs_to_360 = ((longitude > 180) & (longitude != _AIS_NO_LONGITUDE)).any()
    no_latitude = latitude == _AIS_NO_LATITUDE
    longitude[(longitude == _AIS_NO_LONGITUDE) & (no_latitude | ~runs_to_360)] = np.nan
    latitude[no_latitude] = np.nan


class Globe(NamedTuple):
    """A scene's map is centred on its first position, so that later rows do not change it.

    A track that starts far from there has a centre of its own, set in its place on the scene's map.
    """

    centre: Float[np.ndarray, "tracks 2"]  # In degrees.
    offset: Float[np.ndarray, "tracks 2"]  # In metres.
    west: float  # Where the file's longitudes begin: -180 or 0.

    @classmethod
    def around(cls, tracks: Tracks) -> "Globe":
        degrees = tracks.position[:, :2]
        wrong = (np.abs(degrees) > (360, 90)).any(1)
        if wrong.any():
            longitude, latitude = degrees[wrong][0]
            advice = f"--missing={spelt(degrees[wrong][0])} if it stands for a missing position"
            if wrong.sum() > _MOST * np.isfinite(degrees).all(1).sum():
                advice = "--degrees=false if the positions are not in degrees"
            raise InputError(
                f"({longitude:g}, {latitude:g}) is not a longitude and latitude. Pass {advice}."
            )
        first = tracks.nearest(~np.isnan(degrees).any(1))[1][tracks.start]
        own = np.where(first[:, None] >= 0, degrees[first], 0)
        order = np.lexsort((np.where(first >= 0, tracks.time[first], np.inf), tracks.scene))
        shared = own[order[np.searchsorted(tracks.scene, tracks.scene)]]
        offset = _project(shared, own)
        far = (np.hypot(*offset.T) > _FAR) & (first >= 0)
        west = 0 if (degrees[:, 0] > 180).any() else -180
        return cls(np.where(far[:, None], own, shared), offset * far[:, None], west)

    def to_metres(self, track: np.ndarray, position: Positions) -> Positions:
        flat = _project(self.centre[track], position) + self.offset[track]
        return np.c_[flat, position[:, 2:]]

    def to_degrees(self, track: np.ndarray, position: Positions) -> Positions:
        east, north = (position[:, :2] - self.offset[track]).T
        bearing = np.degrees(np.arctan2(east, north))
        longitude, latitude = _solve(
            _EARTH.fwd, *self.centre[track].T, bearing, np.hypot(east, north)
        )[:2]
        return np.c_[
            np.where(longitude < self.west, longitude + 360, longitude), latitude, position[:, 2:]
        ]


def _project(centre: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    bearing, _, distance = _solve(_EARTH.inv, *centre.T, degrees[:, 0], degrees[:, 1])
    return distance[:, None] * np.c_[np.sin(np.radians(bearing)), np.cos(np.radians(bearing))]


def _solve(problem: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """pyproj takes an array of one element for a scalar, which NumPy warns of."""
    return np.array(problem(*(np.append(each, [0, 0]) for each in arrays)))[:, :-2]
