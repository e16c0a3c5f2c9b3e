"""Whole recordings with gaps like users' own, cut from training clips on the host."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter1d

from unimtd_jax.data.dataset import Clip
from unimtd_jax.data.simulate import log_uniform
from unimtd_jax.tracks import BALL, RowFlags, Tracks, ranges

_MOST_ROWS, _MOST_SCENES = 120_000, 100
# Shares of the recordings. A camera hides players far more often than it hides anything else.
_FORECASTS, _OFF_CAMERA_IN_SPORT, _OFF_CAMERA_ELSEWHERE, _SHAKY, _NOISY = 0.1, 0.6, 0.04, 0.15, 0.15
_LEAST_FPS, _MOST_STRIDE, _LEAST_STRIDED_FRAMES = 4, 4, 250
_LEAST_CAMERA_FRAMES = 200
# In rows: the range of a recording's typical gap, and what is left at each end of a track.
_TYPICAL_GAP, _SEEN_AT_ENDS = (4, 90), 2

ClipXY = Float[np.ndarray, "frames slots 2"]


def gappy_recording(clips: Sequence[Clip], rng: np.random.Generator) -> tuple[Tracks, RowFlags]:
    """Consecutive clips of one source as the scenes of a recording, and the rows to hide."""
    first = clips[0]
    strides = min(first.fps / _LEAST_FPS or _MOST_STRIDE, len(first.xy) / _LEAST_STRIDED_FRAMES)
    stride = round(np.clip(strides, 1, _MOST_STRIDE) ** rng.random())
    forecast, shaky, noisy = rng.random(3) < (_FORECASTS, _SHAKY, _NOISY)
    odds = _OFF_CAMERA_IN_SPORT if BALL in first.team else _OFF_CAMERA_ELSEWHERE
    off_camera = not forecast and len(first.xy) >= _LEAST_CAMERA_FRAMES and rng.random() < odds
    if forecast:
        stride = max(round(stride * rng.uniform(1, 3)), 1)
    past, future = rng.integers(5, 25), rng.integers(5, 26)
    jitter, view = log_uniform(rng, 0.03, 0.7) * noisy, rng.uniform((0.8, 1.2), (2.2, 4))

    scenes, hidden, room = [], [], _MOST_ROWS
    for index in range(_MOST_SCENES if forecast else min(len(clips), _MOST_SCENES)):
        clip = clips[index % len(clips)]
        xy, present = clip.xy[::stride].astype(float), clip.present[::stride]
        frames = past + future if forecast else int(room / max(present.sum(1).mean(), 1e-9))
        begin = rng.integers(max(len(xy) - frames, 0) + 1)
        xy, present = xy[begin : begin + frames], present[begin : begin + frames]
        steps = np.linalg.norm(np.diff(xy, axis=0), axis=-1)
        if not (steps > 0).any():
            continue
        unseen = np.zeros_like(present)
        if forecast:
            unseen[past:], present = True, present & (present[:past].sum(0) > 1)
        elif off_camera:
            unseen = _out_of_view(xy, clip.team, view, rng)
        elif shaky:
            xy = xy + _pan(len(xy), rng) * np.nanmean(steps)
        xy = xy + rng.normal(0, jitter * np.nanmean(steps), xy.shape)
        grid = Tracks.from_grid(xy[None], present[None], clip.team, clip.fps / stride)
        start, length = grid.runs(grid.present)
        if len(start):  # A slot holds one agent after another.
            rows = ranges(start, length)
            scenes.append(grid.take(rows, length, grid.track[start], np.zeros(len(start), int)))
            hidden.append(unseen.T.ravel()[rows])
            room -= len(rows)
        if room < _MOST_ROWS / 10:
            break
    if not scenes:
        return Tracks.from_grid(np.zeros((1, 1, 1, 2))), np.zeros(1, bool)
    tracks = Tracks.concatenate(scenes)
    return tracks, np.concatenate(hidden) if forecast or off_camera else _occluded(tracks, rng)


def _occluded(tracks: Tracks, rng: np.random.Generator) -> RowFlags:
    """Gaps around one typical length, inside the tracks."""
    longest = np.clip(np.average(tracks.length, weights=tracks.length) / 4, *_TYPICAL_GAP)
    typical, share = log_uniform(rng, _TYPICAL_GAP[0], longest), rng.uniform(0.12, 0.4)
    first = np.flatnonzero(rng.random(len(tracks.time)) < share / typical)
    length = (typical * rng.uniform(0.3, 1.7, len(first))).astype(int)
    track = tracks.track[first]
    inside = (first >= tracks.start[track] + _SEEN_AT_ENDS) & (
        first + length <= tracks.last[track] + 1 - _SEEN_AT_ENDS
    )
    hidden = np.zeros(len(tracks.time), bool)
    hidden[ranges(first[inside], length[inside])] = True
    return hidden


def _out_of_view(
    xy: ClipXY, team: np.ndarray, view: np.ndarray, rng: np.random.Generator
) -> Bool[np.ndarray, "frames slots"]:
    """Outside a box that follows the ball. `view` is its half size, in mean distances from that."""
    weight = ~np.isnan(xy) * np.where(team == BALL, 100.0, 1)[:, None]
    lag = log_uniform(rng, 3, 20)
    total, count = (
        gaussian_filter1d(each.sum(1), lag, axis=0) for each in (np.nan_to_num(xy) * weight, weight)
    )
    away = np.abs(xy - (total / np.maximum(count, 1e-9))[:, None])
    return (away > view * np.nanmean(away, (0, 1))).any(-1)


def _pan(frames: int, rng: np.random.Generator) -> Float[np.ndarray, "frames 1 2"]:
    """A camera's path, in the tracks' mean steps."""
    velocity = gaussian_filter1d(rng.normal(size=(frames, 1, 2)), log_uniform(rng, 2, 25), axis=0)
    return np.cumsum(velocity / velocity.std() * log_uniform(rng, 0.4, 2) * (1, 0.4), 0)
