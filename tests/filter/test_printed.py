import jax
import numpy as np
from scipy.special import expit

from tests.helpers import MICRO_FILTER, as_flags, random_weights
from unimtd_jax import weights
from unimtd_jax.config import FilterConfig
from unimtd_jax.filter.printed import PrintedCycle


def test_the_printed_cycle_equals_equations_1_and_2():
    rng, model = np.random.default_rng(0), PrintedCycle(FilterConfig(width=6))
    z, seen = rng.normal(size=(7, 3, 2)).astype(np.float32), rng.random((7, 3)) < 0.6
    state = model.blank_state(3)
    variables, step = random_weights(model, state, z[0], seen[0]), jax.jit(model.apply)
    memory = {name: np.zeros((2, 3, 6)) for name in ("predictor", "updater")}

    def network(name, *inputs):
        layers, (cell, hidden) = variables["params"][name], memory[name]

        def dense(layer, values):
            return values @ layer["kernel"] + layer.get("bias", 0)

        embedded = dense(layers["embed"], np.column_stack(inputs)).clip(0)
        i, f, g, o = (
            dense(layers["lstm"][f"i{gate}"], embedded) + dense(layers["lstm"][f"h{gate}"], hidden)
            for gate in "ifgo"
        )
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        memory[name] = cell, expit(o) * np.tanh(cell)
        return dense(layers["head"], dense(layers["mix"], memory[name][1]).clip(0))

    def covariance(out):
        x, y = np.exp(out[:, :2]).T
        return np.c_[x * x, np.tanh(out[:, 2]) * x * y, y * y]

    estimate, before = np.zeros((3, 2)), np.zeros((3, 1))
    for observation, m in zip(z, seen[..., None], strict=True):
        out = network("predictor", estimate * before, before)
        prior = out[:, :2], covariance(out[:, 2:])
        out = network("updater", *prior, observation * m, m)
        k_obs = np.log1p(np.exp(out[:, :1]))
        estimate, before = (1 - k_obs) * prior[0] + k_obs * observation * m, m
        state, found = step(variables, state, np.where(m, observation, np.nan), m[:, 0])
        for ours, theirs in zip(
            (*found[0], *found[1]), (estimate, covariance(out[:, 1:]), *prior), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_printed_cycle_trains(unimtd):
    flags = as_flags(MICRO_FILTER | {"steps": 400, "save_every": 100, "log_every": 100})
    unimtd("train", "--preset=filter_paper", "--workdir=run", "--learning_rate=0.01", *flags)
    assert weights.load("run")[0].step > 100  # The best weights come after the pretraining.
