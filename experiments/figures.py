"""The paper's figures 3 to 5, on `nba` test scenes.

python -m experiments.figures

Figure 5 compares two runs of table 3, and trains them if they are not there.
"""

import dataclasses
import functools
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from absl import app
from matplotlib.figure import Figure

import unimtd_jax
from experiments import runs, table3
from unimtd_jax import plot
from unimtd_jax.config import BENCHMARK_FAMILIES
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.evaluation import scoring
from unimtd_jax.evaluation.baselines import complete_with
from unimtd_jax.evaluation.metrics import Benchmark
from unimtd_jax.inference.completer import Completer
from unimtd_jax.model.encoder import Encoding


def completions(model: Completer, benchmark: Benchmark, team: np.ndarray) -> Figure:
    """The first test scene of three families. Only three agents are drawn, to keep paths apart."""
    families = ("forecast", "middle", "agents")
    scenes = [
        int(np.argmax(benchmark.family == BENCHMARK_FAMILIES.index(name))) for name in families
    ]
    truth, shown = benchmark.truth[scenes], [1, 5, 8]
    given = np.where(benchmark.observed[scenes, ..., None], truth, np.nan)
    result, spline = model.complete(given, team=team, samples=20), complete_with("spline", given)
    figure = Figure(figsize=(13, 7.6), layout="constrained")
    for row, panels in enumerate(figure.subplots(3, 3)):
        picture = functools.partial(_picture, row, shown, truth, result.radius)
        full = picture(result.xy, result.samples)
        no_radius = {"radius": 0 * full.radius}
        pictures = {
            "spline": dataclasses.replace(picture(spline), **no_radius),
            "estimate and radius": picture(result.xy),
            "20 samples": dataclasses.replace(full, **no_radius),
        }
        for axes, (name, picture) in zip(panels, pictures.items(), strict=True):
            plot.draw(axes, picture, "basketball")
            axes.set_title(f"{families[row]}: {name}")
    plot.legend(figure, full)
    return figure


def _picture(
    scene: int,
    agents: list[int],
    truth: np.ndarray,
    radius: np.ndarray,
    xy: np.ndarray,
    samples: np.ndarray | None = None,
) -> plot.Picture:
    part = SimpleNamespace(xy=xy[scene][:, agents], radius=radius[scene][:, agents])
    if samples is not None:
        part.samples = samples[scene][:, :, agents]
        part.weight = np.ones((len(part.samples), len(agents)))
    return plot.Picture.of_completion(part, truth=truth[scene][:, agents], labels=False)


def encoded(
    model: Completer, benchmark: Benchmark, team: np.ndarray, observed: np.ndarray
) -> Encoding:
    scene = model.scene(np.where(observed[..., None], benchmark.truth, np.nan), team)
    return jax.device_get(
        jax.jit(lambda: model.module.apply(model.variables, scene, method="encode")[1])()
    )


def routing(encoding: Encoding, team: np.ndarray) -> Figure:
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    tenths = np.ceil(encoding.context.hidden_share * 5).astype(int)
    groups = {
        "agent": dict(
            zip(
                ("ball", "attack", "defence"),
                (np.broadcast_to(team == each, tenths.shape) for each in range(3)),
                strict=True,
            )
        ),
        "hidden share, up to": {f"{20 * each}%": tenths == each for each in range(6)},
    }
    for panels, (label, members) in zip(
        figure.subplots(2, len(encoding.routing)), groups.items(), strict=True
    ):
        for block, (axes, each) in enumerate(zip(panels, encoding.routing, strict=True)):
            image = axes.imshow(
                np.stack([each.weight[chosen].mean(0) for chosen in members.values()], 1),
                vmin=0,
                vmax=1,
                aspect="auto",
            )
            axes.set(
                title=f"block {block + 1}",
                xlabel=label,
                ylabel="expert",
                yticks=range(each.weight.shape[-1]),
            )
            axes.set_xticks(range(len(members)), members)
    figure.colorbar(image, ax=figure.axes, label="mean routing weight")
    return figure


def feature_shift(models: dict[str, Completer], benchmark: Benchmark, team: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, (name, model) in enumerate(models.items()):
        masked, whole = (
            encoded(model, benchmark, team, each).features[-1]
            for each in (benchmark.observed, benchmark.present)
        )
        shift = np.abs(masked - whole).mean(-1)
        seen = benchmark.observed.swapaxes(1, 2).reshape(*shift.shape, -1).any(-1)
        bars = axes.bar(
            np.arange(2) + 0.4 * index, [shift[seen].mean(), shift[~seen].mean()], 0.38, label=name
        )
        axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks([0.2, 1.2], ["observed tokens", "hidden tokens"])
    axes.set_ylabel("mean L1 shift of a feature")
    axes.legend(frameon=False)
    return figure


def main(_: list[str]) -> None:
    corpus, model = Corpus.load(runs.data_path("nba.npz")), unimtd_jax.load("nba")
    benchmark, team = scoring.benchmark_of(corpus, every=3), corpus.team
    pair = {
        "unidirectional attention": "and without experts",
        "plain attention": "and without masking",
    }
    models = {name: unimtd_jax.load(table3.trained(variant, 0)) for name, variant in pair.items()}
    for name, figure in {
        "figure3": completions(model, benchmark, team),
        "figure4": routing(encoded(model, benchmark, team, benchmark.observed), team),
        "figure5": feature_shift(models, benchmark, team),
    }.items():
        figure.savefig(Path(runs.OUT.value) / f"{name}.png", dpi=90)


if __name__ == "__main__":
    app.run(main)
