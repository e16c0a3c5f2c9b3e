"""What every reader gives: tracks, and the way back to where they came from."""

import abc
from pathlib import Path

import numpy as np

from unimtd_jax.errors import InputError
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.tracks import Positions, Result, Tracks

_MOST_NAMES = 8


class Recording(abc.ABC):
    tracks: Tracks
    options: ReadOptions  # As given, with what the format itself implies.
    pitch: Pitch | None
    labels: list[str]  # What the file calls each track.
    scene_labels: list[str]
    breaks = 0  # How many long breaks got no rows.
    _given_time: np.ndarray | None = None  # If `tracks` has the times with their rounding undone.

    @property
    def causal_tracks(self) -> Tracks:
        """At the times as given: undoing their rounding goes by the whole file, its future too."""
        time = self._given_time
        return self.tracks if time is None else self.tracks.replace(time=time)

    @abc.abstractmethod
    def describe(self) -> str:
        """One line on how the file was read."""

    @abc.abstractmethod
    def as_result(self) -> Result:
        """What `complete` wrote into this file, if anything."""

    @abc.abstractmethod
    def check_output(self, path: Path, samples: int) -> None:
        """Refuses, before any work, a path that `write` could not serve."""

    @abc.abstractmethod
    def write(self, path: Path, result: Result) -> None: ...

    @abc.abstractmethod
    def truth_from(self, full: "Recording") -> Positions:
        """The positions that `full` gives for this recording's rows; NaN where it gives none."""

    def _as_truth(self, position: Positions) -> Positions:
        """With this recording's coordinates."""
        if np.isnan(position).all():
            raise InputError(
                "The truth has no position for any scene, agent and time of the data. Both need "
                "the same ids and clock."
            )
        return np.c_[position, np.full(len(position), np.nan)][:, : self.tracks.coordinates]

    def labels_with_scenes(self) -> list[str]:
        """Ids may repeat from scene to scene, so these name the scene if there are several."""
        if self.tracks.scenes == 1:
            return self.labels
        pairs = zip(self.labels, self.tracks.scene.tolist(), strict=True)
        return [f"{label} in scene {self.scene_labels[scene]}" for label, scene in pairs]

    def never_seen(self) -> list[str]:
        """The labels of the tracks that are asked for, and have no observed coordinate."""
        tracks = self.tracks
        seen = np.logical_or.reduceat(~np.isnan(tracks.position), tracks.start).any(1)
        unseen = np.flatnonzero(np.logical_or.reduceat(tracks.wanted, tracks.start) & ~seen)
        return list(dict.fromkeys(self.labels[track] for track in unseen))

    def _rate(self) -> str:
        tracks = self.tracks
        if not tracks.in_seconds:
            return ""
        steps = tracks.step[tracks.regular]
        parts = []
        if len(steps):
            is_slow = steps.min() > 1
            rates = steps if is_slow else 1 / steps
            span = " to ".join(dict.fromkeys(f"{each:.5g}" for each in (rates.min(), rates.max())))
            parts.append(f"steps of {span} s" if is_slow else f"{span} fps")
        parts += [] if tracks.regular.all() else ["uneven times"]
        return f", at {' and '.join(parts)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str]) -> str:
    """On one line, however many there are."""
    shown = ", ".join(" ".join(name.split()) for name in names[:_MOST_NAMES])
    return shown + (f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else "")
