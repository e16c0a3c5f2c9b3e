"""Runs each notebook from its install cell on. Use a scratch environment with Colab's versions."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent
BLANK = 'PROJECT = ""'


def run(path: Path) -> None:
    uninstall = [sys.executable, "-m", "pip", "--quiet", "uninstall", "--yes", "unimtd-jax"]
    subprocess.run(uninstall, check=True, capture_output=True)
    notebook = nbformat.read(path, as_version=4)
    (install,) = (cell for cell in notebook.cells if BLANK in cell.source)
    install.source = install.source.replace(BLANK, f"PROJECT = {str(ROOT)!r}")
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", ()))
    warnings = [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert not warnings, warnings
    for line in (ROOT / ".ci" / "colab.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, version = line.split("==")
            assert importlib.metadata.version(name) == version, f"The install changed {name}."


if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # They mostly compile.
    for path in sorted(ROOT.glob("experiments/colab/*.ipynb")):
        run(path)
        print(f"{path.name} ran.")
