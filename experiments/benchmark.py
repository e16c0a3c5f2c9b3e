"""Times every feature, through the command line and Python, beside its peers.

pip install ".[benchmark]"
git worktree add ../released 5f98a27
python -m experiments.benchmark --released=../released

On an accelerator, run `python -m experiments.accelerator` first.
"""

import json
import tempfile
from pathlib import Path

import jax
from absl import app, flags

from experiments import runs
from experiments.speed import device, features, peers, scaling, targets
from experiments.timing import table
from unimtd_jax import threads

TABLES = {
    "targets": targets.targets,
    "features": features.features,
    "scaling": scaling.scaling,
    "peers": peers.against_peers,
    "device": device.device,
}
PARTS = flags.DEFINE_list("parts", list(TABLES), "Which tables to make.")


def main(_: list[str]) -> None:
    hardware = json.dumps(
        {"jax": jax.__version__, "device": jax.devices()[0].device_kind, "cores": threads.CORES}
    )
    for name in PARTS.value:
        with tempfile.TemporaryDirectory() as folder:
            found = table(TABLES[name](Path(folder)))
        runs.publish(f"speed_{name}", f"# Speed: {name}", f"`{hardware}`", found)


if __name__ == "__main__":
    app.run(main)
