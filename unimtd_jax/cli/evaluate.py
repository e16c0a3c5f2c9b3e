"""usage: unimtd evaluate --data=PATH [--checkpoint=NAME_OR_DIR]

On a corpus: the benchmark's figures, beside the baselines and the truth. On your own file: hides
observed points in gaps like its real ones, and says how the model compares with interpolation.

  unimtd evaluate --data=match.csv
  unimtd evaluate --data=match.csv --truth=full_match.csv
  unimtd evaluate --data=soccer_u.npz --checkpoint=soccer_u
"""

import sys
from pathlib import Path

from absl import flags

from unimtd_jax import config as configs
from unimtd_jax.cli import common
from unimtd_jax.errors import InputError, unknown_name

_MESH_FIELDS = configs.fields(configs.MeshConfig(), "mesh.")


def define(values: flags.FlagValues) -> None:
    common.define(values, "data", tuple, "A corpus, a tracking file, or simulated_sport.")
    common.define(values, "truth", tuple, "The same tracks without the gaps, to score those.")
    common.define(values, "checkpoint", str, "A shipped name or a training folder.", "general")
    common.define(
        values,
        "split",
        str,
        "A corpus's test or validation scenes. By default test, if it has any.",
    )
    common.define(values, "samples", int, "Samples to take the best of.", 20)
    common.define(values, "refine", bool, "False scores the starts, without CDiff.", True)
    common.define(values, "every", int, "Score one scene in this many.", 1)
    common.define(values, "seed", int, "Seeds the samples, or the points that are hidden.", 0)
    common.define(values, "out", str, "Also write every figure to this JSON file.")
    for name, (default, metadata) in _MESH_FIELDS.items():
        common.define(values, name, int, metadata["doc"], default)
    common.define_reading(values)
    common.define_hosts(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    data = inputs or common.required(values, "data")
    common.check_outputs([*data, *(values.truth or ())], values.out)
    if values.split not in (None, "test", "validation"):
        raise unknown_name("split", values.split, ("test", "validation"))
    if values.every < 1 or values.seed < 0:
        raise InputError("--every must be at least 1, and --seed at least 0.")
    mesh = configs.preset("default", {name: values[name].value for name in _MESH_FIELDS}).mesh
    common.join_hosts(values)

    import jax

    from unimtd_jax import compilation, files, weights
    from unimtd_jax.data.sources import as_corpus
    from unimtd_jax.evaluation import report, scoring
    from unimtd_jax.evaluation.recording import score_against, score_on_trials
    from unimtd_jax.inference.completer import Completer

    compilation.use_cache()
    model = Completer(*weights.load(values.checkpoint, "complete"), mesh, values.refine)
    if corpus := as_corpus(Path(data[0])):
        common.expect_inputs(data, 1)
        if values.truth:
            raise InputError(
                "A corpus holds its own truth, so --truth is only for a tracking file."
            )
        split = values.split or ("test" if len(corpus.test_start) else "validation")
        share = model.card.config.scenes.validation if split == "validation" else None
        benchmark = scoring.benchmark_of(corpus, share, values.every)
        scores = scoring.score_benchmark(model, corpus, benchmark, values.samples, values.seed)
        text = f"{len(benchmark.truth):,} {split} scenes, in {corpus.unit or 'their own unit'}."
        if values.samples:
            text += (
                f" minADE is the best of {values.samples}; the samples' ADE is their weighted mean."
            )
        text += f"\n\n{report.benchmark_report(scores)}"
    else:
        recording = common.read_recording(values, data)
        print(recording.describe(), file=sys.stderr)
        if values.truth:
            truth = recording.truth_from(common.read_recording(values, values.truth))
            found = score_against(model, recording.tracks, truth)
        else:
            found = score_on_trials(model, recording.tracks, values.seed)
        scores, text = found.scores, report.recording_report(found, recording.labels)
    if jax.process_index() == 0:
        print(text)
        if values.out:
            with files.atomic(Path(values.out)) as scratch:
                scratch.write_text(files.to_json(scores, indent=1))
