import jax
import numpy as np
import optax

from unimtd_jax.config import preset
from unimtd_jax.training.optimiser import make_optimiser


def test_stacked_matrices_move_as_in_the_plain_muon_of_optax():
    rng, config = np.random.default_rng(0), preset("default", {"steps": 5})
    shapes = {"a": (16, 24), "b": (24, 16), "c": (16, 24), "d": (16, 17, 18), "narrow": (16, 3)}

    def draw():
        return {
            name: {"kernel": rng.normal(0, 0.01, shape).astype(np.float32)}
            for name, shape in shapes.items()
        }

    matrix = optax.contrib.MuonDimensionNumbers()
    plain = optax.contrib.muon(
        lambda _: config.learning_rate,
        weight_decay=config.weight_decay,
        adam_b2=0.99,
        muon_weight_dimension_numbers=dict.fromkeys("abcd", matrix) | {"narrow": None},
        consistent_rms=0.2,
    )
    params, first, second = draw(), draw(), draw()

    def two_steps(optimiser):
        _, state = optimiser.update(first, optimiser.init(params), params)
        return optimiser.update(second, state, params)

    updates, (_, state) = jax.jit(lambda: two_steps(make_optimiser(config)))()
    expected = jax.jit(lambda: two_steps(plain))()
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-7, rtol=1e-3),
        (updates, state),
        expected,
    )
