"""usage: unimtd prepare SOURCE... --format=NAME --out=CORPUS.npz

Turns downloads (files, or folders of them) into a corpus with fixed test scenes. These formats
follow a benchmark's recipe: soccertrack (Soccer-U), basketball_u, sportvu, big_data_bowl
(Football-U), ngs, omni_mot (Vehicle-U), and for forecasts, eth_ucy and sdd. Any other format that
`complete` reads works too.

  unimtd prepare top_view/annotations --format=soccertrack --out=soccer_u.npz
  unimtd prepare pedestrians --format=eth_ucy --fold=zara1 --out=zara1.npz
"""

import sys
from pathlib import Path

from absl import flags

from unimtd_jax.cli import common
from unimtd_jax.errors import InputError


def define(values: flags.FlagValues) -> None:
    common.define(values, "out", str, "The .npz corpus to write.")
    common.define(
        values,
        "view",
        str,
        "Only files with this word in their path: easy, ordinary or hard, for Omni-MOT.",
    )
    common.define(
        values, "fold", str, "For eth_ucy, what to test on: eth, hotel, univ, zara1 or zara2."
    )
    common.define_reading(values)


def run(values: flags.FlagValues, inputs: list[str]) -> None:
    out = Path(common.required(values, "out"))
    if not inputs or out.suffix != ".npz":
        raise InputError("Name the files or folders to read, and an --out that ends in .npz.")

    from unimtd_jax import compilation, files
    from unimtd_jax.data import recipes

    compilation.use_cache()
    paths = [path for each in inputs for path in files.files_in(Path(each))]
    common.check_outputs(paths, out)
    corpus = recipes.prepare(
        recipes.in_view(paths, values.view) if values.view else paths,
        common.read_options(values),
        values.fold,
    )
    corpus.save(out)
    counts = f"{len(corpus.train_start):,} training and {len(corpus.test_start):,} test scenes"
    print(f"Wrote {out}: {len(corpus.clip_start):,} clips, with {counts}.", file=sys.stderr)
