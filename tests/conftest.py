import gc
import importlib.metadata
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import jaxtyping._import_hook
import pytest

# Tests compile far more than they compute. Subprocesses inherit these settings.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
# Where the product uses this preset. JAX itself must not be imported before these settings.
if tuple(map(int, importlib.metadata.version("jaxlib").split(".")[:2])) >= (0, 10):
    os.environ["XLA_FLAGS"] += " --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", f"{tempfile.gettempdir()}/unimtd-tests-{os.getuid()}"
)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
gc.set_threshold(30_000)  # As the command does. Tracing is much faster so.

# The import hook of jaxtyping 0.3.11 has two signatures that Python 3.15's importlib has changed.
_hook, _to_code = jaxtyping._import_hook, jaxtyping._import_hook._JaxtypingLoader.source_to_code
_hook._JaxtypingLoader.source_to_code = lambda self, data, path, *_: _to_code(self, data, path)
_hook.cache_from_source = lambda path, *_, optimization: importlib.util.cache_from_source(
    path, optimization=optimization
)
# The model's shape annotations are checked at every call.
jaxtyping.install_import_hook("unimtd_jax.model", "beartype.beartype")


def pytest_sessionstart():
    """Starts JAX, or `train` would give more devices to the worker that happens to run it first."""
    import jax

    jax.devices()


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers finish together."""
    slowest = (
        "test_scale.py",
        "test_manual.py",
        "test_faults.py",
        "test_loop.py",
        "test_stored.py",
    )
    items.sort(key=lambda item: (*slowest, item.path.name).index(item.path.name))


@pytest.fixture(scope="session")
def data():
    if "UNIMTD_DATA" not in os.environ:
        pytest.skip("UNIMTD_DATA does not name the folder of real tracking data")
    return Path(os.environ["UNIMTD_DATA"]).resolve()


@pytest.fixture(scope="session")
def score(data):
    """The benchmark's own scorer, which lies beside the data."""
    path = data.parent / "tools" / "score.py"
    if not path.exists():
        pytest.skip("the benchmark's scorer is not beside the data")
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("score", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def general():
    import unimtd_jax

    return unimtd_jax.load("general")


@pytest.fixture(scope="session")
def online():
    import unimtd_jax

    return unimtd_jax.load_filter("online")


@pytest.fixture
def unimtd(capsys, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder. With `fails`, returns its one line of error."""
    from unimtd_jax.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status = main([str(each) for each in arguments])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            message = err[err.index("unimtd: ") :]
            assert message.count("\n") == 1
            return message
        return out

    return run
