"""The `paper` preset against the paper's equations, written out."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy.special import softmax

from tests.helpers import random_scene, random_weights
from unimtd_jax.config import Court, preset
from unimtd_jax.model import cdiff
from unimtd_jax.model.unimtd import UniMTD

KEY = jax.random.key(0)
COURT = Court((0, 0), 8.0, 0.2, 10.0, "m", (), identities=False)
NARROW = {"width": 8, "heads": 1, "mlp_width": 8, "scorer_width": 4, "scorer_layers": 1}
NARROW |= {"expert_width": 4, "denoiser_width": 8}


def narrow(**changes):
    changes = {f"model.{name}": value for name, value in (NARROW | changes).items()}
    return UniMTD(preset("paper", changes).model, COURT)


def layers(model):
    shapes = jax.eval_shape(lambda: model.init(KEY, random_scene(), KEY, 1))
    return {name for path in flatten_dict(shapes["params"]) for name in path}


@pytest.mark.parametrize(
    "switch, layer", [("corrector",) * 2, ("nearness",) * 2, ("gated_denoiser", "from_state")]
)
def test_none_of_our_additions_is_there_unless_asked_for(switch, layer):
    assert layer not in layers(narrow())
    assert layer in layers(narrow(**{switch: True}))


def test_equation_5_takes_k_from_the_mask_that_removal_leaves():
    model, scene = narrow(), random_scene()
    variables = random_weights(model, scene, method="encode")
    _, encoding = jax.device_get(jax.jit(lambda: model.apply(variables, scene, method="encode"))())
    present, counts = scene.present.swapaxes(1, 2), []
    for is_open, routing in zip(encoding.is_open, encoding.routing, strict=True):
        shut_share = (present & ~is_open).sum(2) / present.sum(2)
        counts.append(routing.chosen.sum(2))
        np.testing.assert_array_equal(counts[-1], np.ceil((12 * shut_share).round(6)).clip(1))
        np.testing.assert_array_equal(routing.kept, routing.chosen)  # No expert has a capacity.
    assert (np.diff(np.sum(counts, (1, 2))) < 0).all()


def test_the_samples_are_those_of_equation_6(monkeypatch):
    model, scene = narrow(blocks=2), random_scene()
    variables, denoise = random_weights(model, scene, KEY, 1), cdiff.denoise
    noise = np.random.default_rng(0).normal(size=(5, 2, 7, 1, 2, 50)).astype(np.float32)
    monkeypatch.setattr(
        cdiff, "denoise", lambda *given: denoise(*given[:3], jax.numpy.array(noise), given[4])
    )
    prediction, z = jax.device_get(
        jax.jit(
            lambda: (
                model.apply(variables, scene, KEY, 1),
                model.apply(variables, scene, method="encode")[1].features[-1],
            )
        )()
    )
    weights = variables["params"]["denoiser"]

    def dense(layer, inputs):
        return inputs @ layer["kernel"] + layer.get("bias", 0)

    def attention_layer(x):
        tokens, layer = dense(weights["embed"], x) + weights["time"], weights["attention"]
        query, key, value = (dense(layer[name], tokens) for name in ("query", "key", "value"))
        return tokens + dense(layer["out"], softmax(query @ key.mT / 8**0.5, -1) @ value)

    def f_epsilon(x, features, level):
        when = np.broadcast_to([np.log(level) + 3.5, 10 * level], x.shape)
        hidden = dense(weights["head"]["Dense_0"], np.concatenate([x, features, when], -1))
        return dense(weights["head"]["Dense_1"], hidden.clip(0))

    # [batch, agents, time, 2], in spreads.
    x_0, m = prediction.xy.swapaxes(1, 2) / COURT.spread, ~scene.hidden.swapaxes(1, 2)[..., None]
    epsilon, alpha = noise[:, :, :, 0].swapaxes(-1, -2), 1 - np.linspace(1e-4, 0.05, 200)
    alpha_bar = np.cumprod(alpha)
    level = np.sqrt(1 - alpha_bar)
    x = np.sqrt(alpha_bar[4]) * x_0 + level[4] * (x_0 * m + epsilon[0] * (1 - m))
    for step in (4, 3, 2, 1, 0):
        predicted = f_epsilon(x_0 * m + x * (1 - m), attention_layer(x) + z, level[step])
        x = (x - (1 - alpha[step]) / level[step] * predicted) / np.sqrt(alpha[step])
        x += np.sqrt(1 - alpha[step]) * epsilon[step] * (step > 0)
    expected, found = COURT.spread * x.swapaxes(1, 2), prediction.samples[:, 0]
    np.testing.assert_allclose(found[scene.hidden], expected[scene.hidden], atol=1e-3)
    assert np.abs(found - prediction.xy)[scene.hidden].mean() > 0.1
