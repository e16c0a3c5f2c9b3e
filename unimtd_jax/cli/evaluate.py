"""usage: unimtd evaluate --data=PATH [--checkpoint=NAME_OR_DIR]

On a corpus: the benchmark's figures, beside the baselines and the truth. On your own file: hides
observed points in gaps like its real ones, and says how the model compares with interpolation.

  unimtd evaluate --data=match.csv
  unimtd evaluate --data=match.csv --truth=full_match.csv
  unimtd evaluate --data=soccer_u.npz --checkpoint=soccer_u
  unimtd evaluate --data=soccer_u.npz --write_scenes=given.npz
  unimtd evaluate --data=soccer_u.npz --predictions=mine.npz
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from unimtd_jax import config as configs
from unimtd_jax.cli import common
from unimtd_jax.errors import InputError, unknown_name

if TYPE_CHECKING:
    from unimtd_jax.data.corpus import Corpus
    from unimtd_jax.inference.completer import Completer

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
    common.define(values, "write_scenes", str, "Only write a corpus's masked scenes to this .npz.")
    common.define(
        values, "predictions", str, "Score this .npz of those scenes, in place of a model."
    )
    common.define(values, "samples", int, "Samples to take the best of.", 20)
    common.define(values, "refine", bool, "False scores the starts, without CDiff.", True)
    common.define(values, "diffuse", bool, "False stops after the corrector.", True)
    common.define(values, "every", int, "Score one scene in this many.", 1)
    common.define(values, "seed", int, "Seeds the samples, or the points that are hidden.", 0)
    common.define(values, "out", str, "Also write every figure to this JSON file.")
    for name, (default, metadata) in _MESH_FIELDS.items():
        common.define(values, name, int, metadata["doc"], default)
    common.define_reading(values)
    common.define_hosts(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    data = inputs or common.required(values, "data")
    read = [*data, *(values.truth or ()), *filter(None, [values.predictions])]
    common.check_outputs(read, values.out, values.write_scenes)
    if values.split not in (None, "test", "validation"):
        raise unknown_name("split", values.split, ("test", "validation"))
    if values.every < 1 or values.seed < 0:
        raise InputError("--every must be at least 1, and --seed at least 0.")
    mesh = configs.preset("default", {name: values[name].value for name in _MESH_FIELDS}).mesh
    common.join_hosts(values)

    import jax

    from unimtd_jax import compilation, files, weights
    from unimtd_jax.data.sources import as_corpus
    from unimtd_jax.evaluation import report
    from unimtd_jax.evaluation.recording import score_against, score_on_trials
    from unimtd_jax.inference.completer import Completer

    compilation.use_cache()
    stored = weights.load(values.checkpoint, "complete")
    model = Completer(*stored, mesh, values.refine, values.diffuse)
    if corpus := as_corpus(Path(data[0])):
        common.expect_inputs(data, 1)
        scores, text = _on_corpus(values, corpus, model)
    elif values.predictions or values.write_scenes:
        raise InputError("--predictions and --write_scenes need a corpus. See `unimtd prepare`.")
    else:
        recording = common.read_recording(values, data)
        print(recording.describe(), file=sys.stderr)
        if values.truth:
            truth = recording.truth_from(common.read_recording(values, values.truth))
            found = score_against(model, recording.tracks, truth)
        else:
            found = score_on_trials(model, recording.tracks, values.seed)
        scores, text = found.scores, report.recording_report(found, recording.labels_with_scenes())
    if jax.process_index() == 0:
        print(text)
        if values.out:
            with files.atomic(Path(values.out)) as scratch:
                scratch.write_text(files.to_json(scores, indent=1))


def _on_corpus(
    values: flags.FlagValues, corpus: "Corpus", model: "Completer"
) -> tuple[dict[str, dict[str, float]], str]:
    """The scores, and the report on them."""
    from unimtd_jax import files
    from unimtd_jax.evaluation import report, scoring

    if values.truth:
        raise InputError("A corpus holds its own truth, so --truth is only for a tracking file.")
    split = values.split or ("test" if len(corpus.test_start) else "validation")
    # Another method is taken to have held out what `train` does by default.
    foreign = (values.predictions or values.write_scenes) and not values["checkpoint"].present
    share = (configs.SceneConfig() if foreign else model.card.config.scenes).validation
    benchmark = scoring.benchmark_of(corpus, share if split == "validation" else None, values.every)
    text = f"{len(benchmark.truth):,} {split} scenes, in {corpus.unit or 'their own unit'}."
    if values.write_scenes:
        if values.predictions or values.out:
            raise InputError("--write_scenes scores nothing. Leave out --predictions and --out.")
        arrays = {"xy": benchmark.given, "present": benchmark.present, "team": corpus.team}
        files.write_arrays(Path(values.write_scenes), arrays | {"fps": corpus.fps})
        return {}, f"Wrote {values.write_scenes}: {text}"
    samples = values.samples
    if values.predictions:
        predictions = scoring.read_predictions(Path(values.predictions), benchmark)
        scores = scoring.score_completion(predictions, benchmark)
        samples = 0 if predictions.samples is None else predictions.samples.shape[1]
    else:
        scores = scoring.score_benchmark(model, corpus, benchmark, samples, values.seed)
    if samples:
        text += f" minADE is the best of {samples}; the samples' ADE is their weighted mean."
    return scores, f"{text}\n\n{report.benchmark_report(scores)}"
