import jax
import numpy as np
import pytest

from tests.helpers import finish, launch
from unimtd_jax.compilation import TracedOnce, hasty_options

TRACES = []


def scaled(factor, values):
    TRACES.append(factor)
    return (factor * values["x"],)


@pytest.fixture
def cache(tmp_path):
    earlier = jax.config.jax_compilation_cache_dir
    jax.jit(lambda: 0)()  # JAX's own cache settles on its folder at the first compilation.
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "cache"))
    TRACES.clear()
    yield tmp_path / "cache"
    jax.config.update("jax_compilation_cache_dir", earlier)


def test_a_function_is_traced_again_only_for_other_statics_or_shapes(cache):
    for factor, size in ((2, 3), (2, 3), (5, 3), (2, 4), (5, 3)):
        (found,) = TracedOnce(scaled, factor)({"x": np.ones(size, np.float32)})
        np.testing.assert_array_equal(found, np.full(size, factor))
    assert TRACES == [2, 5, 2]


def test_a_second_run_finds_the_program_that_the_first_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    code = (
        "import numpy, unimtd_jax; xy = numpy.arange(40.0).reshape(20, 1, 2); xy[9:] = numpy.nan; "
        "unimtd_jax.load_filter().filter(xy)"
    )
    finish(launch("-c", code))
    first = set(tmp_path.iterdir())
    finish(launch("-c", code))
    assert set(tmp_path.iterdir()) == first and any("jit_call" in each.name for each in first)


def test_a_cache_that_cannot_be_written_stops_nothing(cache):
    cache.write_text("A file, where the folder should be")
    assert TracedOnce(scaled, 3)({"x": np.ones((), np.float32)}) == (3,)


def test_this_jax_takes_the_hasty_options(cache, monkeypatch):
    assert not hasty_options()  # The tests have chosen a level of their own.
    monkeypatch.delenv("XLA_FLAGS")
    assert hasty_options()
    assert TracedOnce(scaled, 7)({"x": np.ones((), np.float32)}) == (7,)
