"""What the corrector and diffusion each add to the decoder's starts, on validation scenes.

python -m experiments.stages
"""

from absl import app

from experiments import runs
from unimtd_jax.evaluation import report

_STAGES = {
    "the starts": {"refine": False},
    "with the corrector": {"diffuse": False},
    "and with diffusion": {},
}
_HEADINGS = {
    "min_ade_agent": "minADE per agent",
    "min_ade_scene": "minADE per scene",
    "energy": "energy score",
    "step": "Step",
}


def main(_: list[str]) -> None:
    rows = {}
    for sport in ("soccer_u", "nba", "nfl"):
        for name, stages in _STAGES.items():
            scores = runs.scored(sport, sport, "validation", [], **stages)
            rows[f"`{sport}`: {name}"] = scores["samples"]
        rows[f"`{sport}`: the truth"] = scores["truth"]
    note = "The shipped models, on validation scenes. minADE is the best of 20."
    runs.publish("stages", "# The stages of sampling", note, report.table(rows, _HEADINGS, 3))


if __name__ == "__main__":
    app.run(main)
