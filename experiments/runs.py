"""What the papers' experiments share: train a variant unless it is done, score it, and report."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags, logging

from unimtd_jax import compilation, files, weights
from unimtd_jax.cli.main import main
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.evaluation import scoring
from unimtd_jax.evaluation.metrics import Figures
from unimtd_jax.inference.completer import Completer

DATA = flags.DEFINE_string("data", os.environ.get("UNIMTD_DATA"), "The folder of corpora.")
RUNS = flags.DEFINE_string("runs", "runs", "Where to train. Finished runs are reused.")
OUT = flags.DEFINE_string("out", str(Path(__file__).parent / "results"), "Where results go.")

logging.set_verbosity(logging.WARNING)  # Orbax would bury the results.
compilation.use_cache()


def data_path(name: str) -> Path:
    if not DATA.value:
        raise SystemExit("Name the folder of corpora, with --data or UNIMTD_DATA.")
    return Path(DATA.value) / name


def unimtd(*arguments: object) -> None:
    if main([str(each) for each in arguments]):
        raise SystemExit(f"`unimtd {arguments[0]}` stopped. The same command resumes.")


def trained(name: str, settings: Mapping[str, Any], folder: str | None = None) -> Path:
    """The folder of a finished `unimtd train` with these flags, within `folder` or `--runs`."""
    workdir = Path(folder or RUNS.value) / name.replace(" ", "_")
    unimtd(
        "train", f"--workdir={workdir}", *(f"--{key}={value}" for key, value in settings.items())
    )
    return workdir


def scored(
    checkpoint: str | Path,
    corpus_name: str | Path,
    split: str,
    baselines: Sequence[str] = (),
    **stages: bool,
) -> dict[str, Figures]:
    """On the test or validation scenes, with 20 samples. `stages` are `refine` and `diffuse`."""
    is_shipped = isinstance(corpus_name, str)
    corpus = Corpus.load(data_path(f"{corpus_name}.npz") if is_shipped else Path(corpus_name))
    model = Completer(*weights.load(checkpoint), mesh=None, **stages)
    share = model.card.config.scenes.validation if split == "validation" else None
    benchmark = scoring.benchmark_of(corpus, share)
    return scoring.score_benchmark(model, corpus, benchmark, baselines=baselines)


def headline(scores: Mapping[str, Figures]) -> Figures:
    """The estimate's errors, with the samples' best of 20 and their motion."""
    return scores["samples"] | {
        key: value for key, value in scores["estimate"].items() if key.startswith("ade")
    }


def mean_of(repeats: Sequence[Figures]) -> Figures:
    return {key: float(np.mean([each[key] for each in repeats])) for key in repeats[0]}


def remembered(path: Path, measure: Any) -> Any:
    """`measure()`, kept as JSON, so that an interrupted experiment does not repeat it."""
    if not path.exists():
        figures = measure()
        with files.atomic(path) as scratch:
            scratch.write_text(json.dumps(figures))
    return json.loads(path.read_text())


def publish(name: str, *parts: str) -> None:
    text = "\n\n".join(parts) + "\n"
    print(text)
    with files.atomic(Path(OUT.value) / f"{name}.md") as scratch:
        scratch.write_text(text)
