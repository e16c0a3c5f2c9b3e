"""Provider downloads to a corpus, by each benchmark's published recipe."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unimtd_jax import io
from unimtd_jax.data.corpus import SCENE_FRAMES, Corpus
from unimtd_jax.data.masks import benchmark_masks
from unimtd_jax.errors import InputError, unknown_name
from unimtd_jax.io import basketball
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Tracks, check_size, count_within, ranges

_TEST_SHARE = 0.2


class Recipe(NamedTuple):
    stride: int  # Frames between one scene's start and the next.
    unit: str = ""
    size: tuple[float, float] | None = None
    fps: float = 0.0
    side: int = 0  # Players in each team; 0 where agents come and go.
    stays_inside: bool = False  # Scenes in which anyone leaves the court are left out.
    identities: bool = False
    frames: int = SCENE_FRAMES
    past: int = 0  # Frames seen, if every scene is a forecast of the agents that last through it.
    longest_clip: int = 0  # Training clips are cut to this, so that few need be held out.


RECIPES = {
    "soccertrack": Recipe(4, "px", (3840, 2160), 30, side=11, identities=True),
    "basketball_u": Recipe(50, "ft", (94, 50), 6.25, side=5, stays_inside=True),
    "sportvu": Recipe(10, "ft", (94, 50), 6.25, side=5, stays_inside=True),
    "big_data_bowl": Recipe(50, "yd", (120, 53.5), 10, side=11, stays_inside=True),
    "ngs": Recipe(10, "yd", (120, 53.3), 10, side=11),
    "omni_mot": Recipe(50, "px", (1920, 1080)),
    "eth_ucy": Recipe(1, "m", fps=2.5, frames=20, past=8, longest_clip=300),
    "sdd": Recipe(1, "px", fps=2.5, frames=20, past=8),
}
_ANY_FORMAT = Recipe(10, longest_clip=1000)
# What the names of each fold's test files hold.
FOLDS = {
    "eth": "biwi_eth",
    "hotel": "biwi_hotel",
    "univ": "students00",
    "zara1": "crowds_zara01",
    "zara2": "crowds_zara02",
}


def prepare(paths: Sequence[Path], options: ReadOptions, fold: str | None = None) -> Corpus:
    recipe = RECIPES.get(options.format or "", _ANY_FORMAT)
    test_files = _test_files(paths, options.format, fold)
    if recipe.past:  # These are plain tables, which are taken as they are published.
        options = dataclasses.replace(options, format=None).with_defaults(keep_jumps=True)
    progress = tqdm(paths, desc="prepare", unit="file", delay=3, leave=False)
    if recipe.side:
        team = np.repeat([0, 1, 2], [1, recipe.side, recipe.side])
        by_file = [_full_clips(path, options, team) for path in progress]
        clips = [clip for each in by_file for clip in each]
        if not clips:
            raise InputError(f"No play has the ball and {recipe.side} players a side.")
        corpus = Corpus.from_clips(
            clips, [np.ones(clip.shape[:2], bool) for clip in clips], team, recipe.fps
        )
        counts = list(map(len, by_file))
    else:
        recordings = [io.read(path, options).tracks for path in progress]
        corpus = Corpus.from_tracks(_joined(recordings), least_clips=1 if len(paths) > 1 else 10)
        counts = (
            [each.scenes for each in recordings] if len(paths) > 1 else [len(corpus.clip_start)]
        )
    is_test = np.repeat(test_files, counts) if len(paths) > 1 else _shuffled_fifth(counts[0])
    if recipe.longest_clip:
        corpus, is_test = _with_shorter_clips(corpus, is_test, recipe.longest_clip)
    starts = _scene_starts(corpus, recipe)
    if not len(starts):
        raise InputError(
            f"The files hold no scene of {recipe.frames} frames that the recipe keeps."
        )
    tested = is_test[corpus.clip_of(starts)]
    observed, family = benchmark_masks(
        int(tested.sum()), len(corpus.team), recipe.frames, past=recipe.past
    )
    return dataclasses.replace(
        corpus,
        clip_is_test=is_test,
        train_start=starts[~tested],
        test_start=starts[tested],
        test_observed=observed,
        test_family=family,
        bounds=np.append([0, 0], recipe.size) if recipe.size else corpus.bounds,
        unit=recipe.unit,
        identities=recipe.identities,
        fps=recipe.fps or corpus.fps,
        past=recipe.past,
    )


def in_view(paths: Sequence[Path], view: str) -> list[Path]:
    """The files that have the word `view` in their name, or in that of a folder near them."""
    chosen = [
        path
        for path in paths
        if view.lower() in re.findall("[a-z]+", "/".join(path.parts[-4:]).lower())
    ]
    if not chosen:
        raise InputError(f"No file or folder is named after the view '{view}'.")
    return chosen


def _full_clips(path: Path, options: ReadOptions, team: np.ndarray) -> list[np.ndarray]:
    """Each scene that has the whole line-up, as `[frames, agents, 2]`."""
    if options.format == "basketball_u":
        return basketball.read_sequences(path)
    if options.format == "sportvu":
        return basketball.read_sportvu(path)
    # A recipe takes the data as they are published, glitches included.
    recording = io.read(path, options.with_defaults(keep_jumps=True, repeats="first", z_column=""))
    if options.format == "soccertrack" and not (
        recording.pitch and recording.pitch.name == "image"
    ):
        raise InputError(f"{path} holds pitch positions, and Soccer-U is made from the box files.")
    tracks, clips = recording.tracks, []
    frame = np.rint(tracks.time / tracks.step[tracks.track]).astype(int)
    for members in np.split(
        np.arange(len(tracks.scene)), np.flatnonzero(np.diff(tracks.scene)) + 1
    ):
        members = members[np.argsort(tracks.team[members], kind="stable")]
        if np.array_equal(tracks.team[members], team):
            rows = ranges(tracks.start[members], tracks.length[members])
            slot = np.repeat(np.arange(len(team)), tracks.length[members])
            check_size((frame[rows].max() + 1.0) * len(team), f"As a clip, {path}")
            clips.append(np.full((frame[rows].max() + 1, len(team), 2), np.nan, np.float32))
            clips[-1][frame[rows], slot] = np.where(
                tracks.observed[rows, None], tracks.position[rows], np.nan
            )
    return clips


def _joined(recordings: Sequence[Tracks]) -> Tracks:
    if len({each.in_seconds for each in recordings}) > 1:
        raise InputError("Only some of the files have a frame rate. Pass --fps.")
    if len({each.coordinates for each in recordings}) > 1:
        raise InputError("Only some of the files have a z. Pass --z_column= to leave it out.")
    return Tracks.concatenate(recordings)


def _test_files(paths: Sequence[Path], name: str | None, fold: str | None) -> np.ndarray:
    """The fold's; or by name, if the download has a train and a test part; else a fifth of them."""
    if (name == "eth_ucy") != (fold is not None):
        raise InputError(f"--format=eth_ucy, and no other, needs a --fold: {', '.join(FOLDS)}.")
    if fold is not None:
        if fold not in FOLDS:
            raise unknown_name("fold", fold, FOLDS)
        tested = np.array([FOLDS[fold] in path.name.lower() for path in paths])
        if tested.all() or not tested.any():
            raise InputError(f"The fold {fold} needs {FOLDS[fold]}*, and other files to train on.")
        return tested

    def side(path: Path) -> str:
        parts = map(str.lower, reversed(path.with_suffix("").parts))
        return next((part for part in parts if part in ("train", "validation", "test")), "")

    sides = np.array([side(path) for path in paths])
    if all(sides) and 0 < (sides == "test").sum() < len(paths):
        return sides == "test"
    if name == "sdd":
        raise InputError(
            "--format=sdd needs the usual split: files or folders named train and test."
        )
    return _shuffled_fifth(len(paths))


def _with_shorter_clips(
    corpus: Corpus, is_test: np.ndarray, longest: int
) -> tuple[Corpus, np.ndarray]:
    frames = corpus.clip_end - corpus.clip_start
    parts = np.where(is_test, 1, -(-frames // longest))
    starts = np.repeat(corpus.clip_start, parts) + count_within(parts) * np.repeat(
        frames // parts, parts
    )
    return dataclasses.replace(corpus, clip_start=starts), np.repeat(is_test, parts)


def _shuffled_fifth(count: int) -> np.ndarray:
    """The published splits: NumPy's legacy shuffle from seed 0, of which the end is for testing."""
    order = np.random.RandomState(0).permutation(count)
    return np.isin(np.arange(count), order[count - round(_TEST_SHARE * count) :])


def _scene_starts(corpus: Corpus, recipe: Recipe) -> np.ndarray:
    known = ~np.isnan(corpus.xy[..., 0])
    good = known.all(1) if recipe.side else known.any(1)
    if recipe.stays_inside:
        good &= ((corpus.xy > 0) & (corpus.xy < recipe.size)).all((1, 2))
    spans = zip(corpus.clip_start, corpus.clip_end - recipe.frames + 1, strict=True)
    starts = np.concatenate([np.arange(first, end, recipe.stride) for first, end in spans])
    so_far = np.pad(
        np.cumsum(known if recipe.past else good[:, None], 0, np.int32), ((1, 0), (0, 0))
    )
    needed = recipe.frames if recipe.side or recipe.past else recipe.frames // 2
    return starts[(so_far[starts + recipe.frames] - so_far[starts] >= needed).any(1)]
