"""Corpora as training and validation clips, and what is measured on them before training."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from unimtd_jax.config import Config, Court
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.dataset import Clip, cut_clips
from unimtd_jax.errors import InputError
from unimtd_jax.model.extensions.formation import Formation

_FORMATION_SCENES = 20_000
# Data whose step or spread differs from a model's by more than this factor are of another kind.
_MOST_MISMATCH = 3


def fingerprint(clips: Sequence[Clip]) -> str:
    return f"{functools.reduce(lambda crc, clip: zlib.crc32(clip.xy.tobytes(), crc), clips, 0):08x}"


def split_sources(
    config: Config, sources: Mapping[str, Sequence[Corpus]], court: Court | None
) -> tuple[list[Clip], list[Clip]]:
    """Training clips and validation clips, weighted so that each source has its share."""
    shares = config.scenes.shares or (1,) * len(sources)
    if len(shares) != len(sources) or min(shares) <= 0:
        raise InputError(
            f"--scenes.shares needs a positive number for each of {len(sources)} sources."
        )
    training: list[Clip] = []
    validation: list[Clip] = []
    for share, (name, corpora) in zip(shares, sources.items(), strict=True):
        held = [corpus.held_out(config.scenes.validation) for corpus in corpora]
        if not any(scenes.any() for scenes in held):
            raise InputError(f"{name} is too short to train on: it needs two clips, or 100 frames.")
        for clips, chosen in ((training, [~scenes for scenes in held]), (validation, held)):
            odds = share / sum(scenes.sum() for scenes in chosen)
            for corpus, scenes in zip(corpora, chosen, strict=True):
                origin = np.array(court.origin) if court else _middle(corpus)
                clips += cut_clips(corpus, corpus.train_start[scenes], origin, odds)
    return training, validation


def _middle(corpus: Corpus) -> np.ndarray:
    return np.reshape(corpus.bounds, (2, 2)).mean(0, dtype=np.float64)


def measure_court(corpora: Sequence[Corpus], config: Config) -> Court:
    """Measured on the training clips of the first corpus."""
    first = corpora[0]
    if any((corpus.unit, corpus.fps) != (first.unit, first.fps) for corpus in corpora):
        raise InputError("The data differ in unit or frame rate. Use --preset=general to mix them.")
    origin = _middle(first)
    clips = cut_clips(first, first.train_start, origin, 1)
    steps = np.concatenate(
        [np.linalg.norm(np.diff(clip.xy, axis=0), axis=-1).ravel() for clip in clips] or [[0]]
    )
    if not (steps > 0).any():
        raise InputError("Nothing moves from one frame to the next in the training scenes.")
    squares = np.concatenate([(clip.xy**2).sum(-1).ravel() for clip in clips])
    identities = (
        first.identities
        and config.model.identities
        and len(corpora) == 1
        and not config.model.centred
    )
    return Court(
        origin=tuple(origin.tolist()),
        spread=float(np.sqrt(np.nanmean(squares, dtype=np.float64))),
        pace=float(np.nanmean(steps, dtype=np.float64)),
        fps=first.fps,
        unit=first.unit,
        team=tuple(first.team.tolist()),
        identities=identities,
    )


def carry_court(trained: Court, new: Court) -> Court:
    """The court for fine-tuning: the trained scales, at the new data's origin."""
    if trained.identities and (not new.identities or new.team != trained.team):
        raise InputError(
            "The --init model knows each player, and these data hold others. Use --init=general."
        )
    ratios = (new.pace / trained.pace, new.spread / trained.spread)
    if not all(1 / _MOST_MISMATCH < ratio < _MOST_MISMATCH for ratio in ratios):
        raise InputError(
            "The --init model has another unit or frame rate than these data. Use --init=general."
        )
    return dataclasses.replace(trained, origin=new.origin, fps=new.fps)


def fit_formation(clips: Sequence[Clip], window: int, court: Court) -> Formation:
    every = sum(len(clip.starts) for clip in clips) // _FORMATION_SCENES + 1
    scenes = [clip.xy[start : start + window] for clip in clips for start in clip.starts[::every]]
    whole = [xy for xy in scenes if len(xy) == window and not np.isnan(xy).any()]
    if len(whole) < 2:
        raise InputError(
            "Learning identities needs scenes without gaps. Use --model.identities=false."
        )
    return jax.device_get(
        Formation.fit(jnp.asarray(np.stack(whole).transpose(0, 2, 3, 1) / court.pace))
    )
