"""Runs the manual's examples, as a user would."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.helpers import finish, launch
from unimtd_jax.cli import main as cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "WORKSPACE.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    found = [re.match(r"(?:\w+=\S+ +|\s)*unimtd (.*?)&?$", line) for line in lines]
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert cli.main(["demo", f"--out={folder}"]) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_examples_run(page, unimtd, request, demo):
    """Blocks marked `sh` and `python` run, in a folder that has the demo's files."""
    if "$UNIMTD_DATA" in "".join(blocks(page, "sh")):
        data = request.getfixturevalue("data")
    shutil.copytree(demo, "demo")
    for block in blocks(page, "sh"):
        for words in commands(block):
            unimtd(
                *(
                    word.replace("$UNIMTD_DATA", str(data)) if "$" in word else word
                    for word in words
                )
            )
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_long_commands_parse_and_links_lead_somewhere(page, unimtd, monkeypatch):
    """Blocks marked `bash` need hours, a cluster or a download, so only their flags are checked."""
    for command in cli.COMMANDS:
        monkeypatch.setattr(f"unimtd_jax.cli.{command}.run", lambda *_: None)
    monkeypatch.chdir(ROOT)
    for block in blocks(page, "bash"):
        for words in commands(block):
            unimtd(*words)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_experiments_import():
    """In one process, where a flag that two scripts both define takes the later definition."""
    code = (
        "import functools, importlib, pkgutil, experiments; from absl import flags; "
        "flags.Flag.__init__ = functools.partialmethod(flags.Flag.__init__, allow_override=True); "
        "[print(importlib.import_module(each.name).__doc__) "
        "for each in pkgutil.iter_modules(experiments.__path__, 'experiments.')]"
    )
    usage = finish(launch("-c", code, cwd=ROOT))
    manual = "".join(page.read_text() for page in PAGES)
    for command in set(re.findall(r"python -m experiments\.\w+", manual)):
        assert command in usage
