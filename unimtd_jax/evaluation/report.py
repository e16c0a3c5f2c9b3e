"""Scores as tables that read well both in a terminal and as Markdown."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

from unimtd_jax.config import BENCHMARK_FAMILIES
from unimtd_jax.evaluation.recording import RecordingScores

Scores = Mapping[str, Mapping[str, float]]

ERRORS = {"ade": "ADE", **{f"ade_{family}": family for family in BENCHMARK_FAMILIES}, "fde": "FDE"}
BEST_OF = {f"min_ade_{reading}": f"minADE per {reading}" for reading in ("batch", "scene", "agent")}
SAMPLES = BEST_OF | {"min_fde_agent": "minFDE per agent", "energy": "energy score"}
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


def table(scores: Scores, headings: Mapping[str, str], digits: int = 2) -> str:
    """Leaves out the rows and columns that would be empty."""
    keys = [key for key in headings if any(key in figures for figures in scores.values())]
    rows = [
        [name, *(_spell(figures.get(key), digits) for key in keys)]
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
        filter(None, (table(scores, each) for each in (ERRORS, SAMPLES, MOTION, COVERAGE)))
    )


def recording_report(report: RecordingScores, labels: Sequence[str]) -> str:
    """`labels` name the tracks."""
    estimate = report.scores["estimate"]
    verb = "Hid {points:,} observed" if report.untested is not None else "Scored {points:,} hidden"
    parts = [(verb + " points, in {gaps:,} gaps.").format(**estimate)]
    lengths = {f"ade_{name}": f"{name} rows" for name in report.lengths}
    parts.append(table(report.scores, {"ade": "ADE", **lengths, "coverage": "within radius"}))
    if not report.scores[report.rival]["ade"]:
        parts.append(f"Here, {report.rival} interpolation is already exact.")
        return "\n\n".join(parts)
    lines = [
        f"The model's error is {estimate['ratio']:.2f} times that of the best interpolation, "
        f"{report.rival}."
    ]
    if report.worst:
        named = ", ".join(
            f"{' '.join(labels[track].split())} ({ratio:.2f})" for track, ratio in report.worst
        )
        lines.append(f"Of the tracks with much error, it does worst on: {named}.")
    if report.untested is not None:
        lines.append(
            f"{report.untested:.0%} of what is really hidden lies in gaps that could not be "
            "imitated, and these figures say nothing of it."
        )
    return "\n\n".join([*parts, "\n".join(lines)])


def _spell(value: float | None, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:.{digits}f}" if abs(value) >= 0.5 or not value else f"{value:.3g}"
