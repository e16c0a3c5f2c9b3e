"""What `--data` names: corpora, tracking files, folders of either, and simulators."""

import os
from collections.abc import Sequence
from pathlib import Path

from unimtd_jax import files
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.data.simulate import SIMULATORS
from unimtd_jax.io.options import ReadOptions

# A recording is cut into at least this many clips, so that some can be held out.
_LEAST_CLIPS = 12


def as_corpus(path: Path) -> Corpus | None:
    """The corpus at `path`, or a simulator's; None for any other kind of file."""
    if str(path) in SIMULATORS:
        return SIMULATORS[str(path)]()
    arrays = files.read_arrays(path) if path.suffix.lower() == ".npz" else {}
    return (
        Corpus.from_archive(arrays, path)
        if {"clip_start", "format_version"} & set(arrays)
        else None
    )


def load_sources(names: Sequence[str], options: ReadOptions) -> dict[str, list[Corpus]]:
    """By short name, which is all that a model's card records. `$VARIABLES` are expanded."""
    sources: dict[str, list[Corpus]] = {}
    for name in names:
        path = Path(os.path.expandvars(name))
        corpora = [
            _load(each, options)
            for each in ([path] if name in SIMULATORS else files.files_in(path))
        ]
        sources.setdefault(path.resolve().name, []).extend(corpora)
    return sources


def _load(path: Path, options: ReadOptions) -> Corpus:
    if corpus := as_corpus(path):
        return corpus
    from unimtd_jax import io  # Imports pandas, which a corpus does not need.

    return Corpus.from_tracks(io.read(path, options).tracks, _LEAST_CLIPS)
