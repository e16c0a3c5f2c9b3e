"""Scores as tables that read well both in a terminal and as Markdown."""

from collections.abc import Mapping

from tabulate import tabulate

from unimtd_jax.config import BENCHMARK_FAMILIES

Scores = Mapping[str, Mapping[str, float]]

ERRORS = {"ade": "ADE", **{f"ade_{family}": family for family in BENCHMARK_FAMILIES}}
BEST_OF = {f"min_ade_{reading}": f"minADE per {reading}" for reading in ("batch", "scene", "agent")}
MOTION = {
    "oob": "OOB",
    "step": "Step",
    "path_l": "Path-L",
    "path_d": "Path-D",
    "edge_step": "edge step",
}
COVERAGE = {
    "coverage": "within radius",
    **{f"coverage_{family}": family for family in BENCHMARK_FAMILIES},
}


def table(scores: Scores, headings: Mapping[str, str]) -> str:
    """Leaves out the rows and columns that would be empty."""
    keys = [key for key in headings if any(key in figures for figures in scores.values())]
    rows = [
        [name, *(_spell(figures.get(key)) for key in keys)]
        for name, figures in scores.items()
        if figures.keys() & keys
    ]
    return (
        tabulate(rows, ["", *(headings[key] for key in keys)], "github", disable_numparse=True)
        if rows
        else ""
    )


def benchmark_report(scores: Scores) -> str:
    return "\n\n".join(
        filter(None, (table(scores, each) for each in (ERRORS, BEST_OF, MOTION, COVERAGE)))
    )


def verdict(scores: Scores) -> str:
    best = min(("linear", "spline"), key=lambda name: scores[name]["ade"])
    if not scores[best]["ade"]:
        return f"Here, {best} interpolation is already exact."
    ratio = scores["estimate"]["ade"] / scores[best]["ade"]
    return f"The model's error is {ratio:.2f} times that of the better interpolation, {best}."


def _spell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if abs(value) >= 0.5 or not value else f"{value:.3g}"
