"""A corpus: clips end to end, with the scenes to train and test on. See docs/training.md."""

import dataclasses
import heapq
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax import files
from unimtd_jax.data.grid import regular_grid
from unimtd_jax.errors import InputError
from unimtd_jax.tracks import NO_TEAM, Tracks, check_size, checked_fps, ranges

FORMAT_VERSION = 2
SCENE_FRAMES = 50


@dataclasses.dataclass(frozen=True)
class Corpus:
    xy: Float[np.ndarray, "frames agents coordinates"]  # NaN where the source has no position.
    present: Bool[np.ndarray, "frames agents"]
    clip_start: Int[np.ndarray, " clips"]
    clip_is_test: Bool[np.ndarray, " clips"]
    train_start: Int[np.ndarray, " train_scenes"]
    test_start: Int[np.ndarray, " test_scenes"]
    test_observed: Bool[np.ndarray, "test_scenes time agents"]
    test_family: Int[np.ndarray, " test_scenes"]
    team: Int[np.ndarray, " agents"]
    bounds: Float[np.ndarray, " 4"]  # Least x and y, then greatest.
    fps: float
    unit: str
    identities: bool
    past: int = 0  # In a corpus of forecasts, how many frames of a scene are seen.
    from_tracking_file: bool = False  # Cut from one just now, and not stored.

    @property
    def scene_frames(self) -> int:
        return self.test_observed.shape[1]

    @property
    def clip_end(self) -> Int[np.ndarray, " clips"]:
        return np.append(self.clip_start[1:], len(self.xy))

    def clip_of(self, frames: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.clip_start, frames, side="right") - 1

    def held_out(self, share: float) -> Bool[np.ndarray, " train_scenes"]:
        """Training scenes in the validation clips. Scenes overlap, so whole clips are held out."""
        clip = self.clip_of(self.train_start)
        clips = np.unique(clip)
        count = max(round(share * len(clips)), 1) if len(clips) > 1 else 0
        chosen = clips[((np.arange(count) + 0.5) * len(clips) / max(count, 1)).astype(int)]
        return np.isin(clip, chosen)

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in _STORED}
        if self.present.all():
            del arrays["present"]
        files.write_arrays(path, arrays | {"format_version": FORMAT_VERSION})

    @classmethod
    def load(cls, path: Path) -> "Corpus":
        return cls.from_archive(files.read_arrays(path), path)

    @classmethod
    def from_archive(cls, arrays: Mapping[str, np.ndarray], path: Path) -> "Corpus":
        files.check_format_version(path, int(arrays.get("format_version", 1)), FORMAT_VERSION)
        if lacking := [name for name in _STORED if name not in arrays and name not in _OPTIONAL]:
            raise InputError(f"{path} is not a corpus: it lacks {', '.join(lacking)}.")
        xy = arrays["xy"]
        if xy.ndim != 3 or xy.shape[2] not in (2, 3) or xy.dtype.kind != "f":
            raise InputError(f"In {path}, xy must be floats of shape [frames, agents, 2 or 3].")
        present = arrays.get("present", np.ones(xy.shape[:2], bool))
        past = arrays.get("past", np.array(0))
        _check_layout({**arrays, "present": present, "past": past}, path)
        scalars = {
            "fps": checked_fps(arrays["fps"]),
            "unit": str(arrays["unit"]),
            "past": int(past),
            "identities": bool(arrays["identities"]),
        }
        known = np.isfinite(xy[..., :2]).all(-1) & present
        cleaned = {"xy": np.where(known[..., None], xy, np.nan), "present": present}
        return cls(**{name: arrays.get(name) for name in _STORED} | scalars | cleaned)  # type: ignore[arg-type]

    @classmethod
    def from_clips(
        cls,
        clips: Sequence[Float[np.ndarray, "frames agents coordinates"]],
        present: Sequence[Bool[np.ndarray, "frames agents"]],
        team: np.ndarray,
        fps: float,
    ) -> "Corpus":
        """All for training, with a scene at every frame that shows something."""
        xy, lengths = np.concatenate(clips), np.array([len(clip) for clip in clips])
        known = ~np.isnan(xy[..., 0])
        if not known.any():
            raise InputError("The data hold no position.")
        left = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(xy))
        fits = left >= np.repeat(np.minimum(lengths, SCENE_FRAMES), lengths)
        seen_so_far = np.append(0, np.cumsum(known.any(1)))
        ends = np.arange(len(xy)) + np.minimum(left, SCENE_FRAMES)
        return cls(
            xy=xy,
            present=np.concatenate(present),
            clip_start=np.cumsum(lengths) - lengths,
            clip_is_test=np.zeros(len(clips), bool),
            train_start=np.flatnonzero(fits & (seen_so_far[ends] - seen_so_far[:-1] > 2)),
            test_start=np.zeros(0, int),
            test_observed=np.zeros((0, SCENE_FRAMES, len(team)), bool),
            test_family=np.zeros(0, int),
            team=team,
            bounds=np.append(xy[known].min(0)[:2], xy[known].max(0)[:2]),
            fps=fps,
            unit="",
            identities=False,
        )

    @classmethod
    def from_tracks(cls, tracks: Tracks, least_clips: int = 1) -> "Corpus":
        """A clip per scene, cut further if that gives fewer than `least_clips`.

        Tracks are resampled at the rate of most rows. Long stretches with no row are left out.
        """
        grid = regular_grid(tracks, SCENE_FRAMES)
        slot, team = _pack(
            grid.first_frame, grid.length, tracks.scene[grid.track], tracks.team[grid.track]
        )
        frames = grid.scene_frames
        check_size(frames.sum() * len(team), "As a corpus, these tracks")
        xy = np.full((frames.sum(), len(team), tracks.coordinates), np.nan)
        present = np.zeros(xy.shape[:2], bool)
        cell = ranges(grid.first_frame, grid.length), np.repeat(slot, grid.length)
        xy[cell], present[cell] = grid.position, grid.present
        # A clip no longer than a scene would hold just that one, so a short file gives fewer.
        roomy = np.clip(frames.sum() // 4, SCENE_FRAMES, 3 * SCENE_FRAMES)
        longest = max(frames.sum() // least_clips, roomy)
        cuts = np.concatenate(
            [
                np.linspace(end - count, end, max(count // longest, 1), endpoint=False).astype(int)
                for count, end in zip(frames, np.cumsum(frames), strict=True)
                if count
            ]
        )[1:]
        corpus = cls.from_clips(np.split(xy, cuts), np.split(present, cuts), team, grid.fps)
        return dataclasses.replace(corpus, from_tracking_file=True)


_STORED = [field.name for field in dataclasses.fields(Corpus) if field.name != "from_tracking_file"]
_OPTIONAL = ("present", "past")


def _check_layout(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    frames, agents, _ = arrays["xy"].shape
    clips, tests = arrays["clip_start"].size, arrays["test_start"].size
    scene_frames = (*arrays["test_observed"].shape, SCENE_FRAMES, SCENE_FRAMES)[1]
    # Each array's shape, its kinds of dtype, and its greatest value.
    layout: dict[str, tuple[tuple[int, ...], str, int | None]] = {
        "present": ((frames, agents), "b", None),
        "clip_start": ((clips,), "iu", frames - 1),
        "clip_is_test": ((clips,), "b", None),
        "train_start": ((arrays["train_start"].size,), "iu", frames - 1),
        "test_start": ((tests,), "iu", frames - scene_frames),
        "test_observed": ((tests, scene_frames, agents), "b", None),
        "test_family": ((tests,), "iu", 4),
        "team": ((agents,), "iu", NO_TEAM),
        "bounds": ((4,), "iuf", None),
        "identities": ((), "b", None),
        "past": ((), "iu", scene_frames - 1),
    }
    for name, (shape, kinds, limit) in layout.items():
        array = arrays[name]
        if array.shape != shape or (array.size and array.dtype.kind not in kinds):
            raise InputError(
                f"In {path}, {name} is {array.dtype} of shape {list(array.shape)}, which does not "
                f"fit the corpus layout: its shape should be {list(shape)}."
            )
        if limit is not None and ((array < 0) | (array > limit)).any():
            raise InputError(f"In {path}, {name} must lie between 0 and {limit}.")


def _pack(
    first_frame: np.ndarray, length: np.ndarray, scene: np.ndarray, team: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each stay's slot, and each slot's team. No window has two stays in one slot."""
    within_team = np.zeros(len(team), int)
    busy: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for stay in np.argsort(first_frame, kind="stable"):
        slots = busy.setdefault((scene[stay], team[stay]), [])
        first = first_frame[stay]
        slot = heapq.heappop(slots)[1] if slots and slots[0][0] <= first else len(slots)
        heapq.heappush(slots, (first + length[stay] + SCENE_FRAMES, slot))
        within_team[stay] = slot
    sizes = np.zeros(NO_TEAM + 1, int)
    np.maximum.at(sizes, team, within_team + 1)
    return (np.cumsum(sizes) - sizes)[team] + within_team, np.repeat(np.arange(len(sizes)), sizes)
