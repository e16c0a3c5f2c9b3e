import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from tests.helpers import micro, random_scene, random_weights
from unimtd_jax.config import Court, LossConfig, preset
from unimtd_jax.model.losses import total_loss
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Guidance

KEY = jax.random.key(1)
COURT = Court((0, 0), 8.0, 0.2, 10.0, "m", (0, 1, 1, 2, 2, 2, 2), identities=False)
LITERAL = {
    "model__anchor": False,
    "model__patch": 1,
    "model__knots": 1,
    "model__hypotheses": 1,
    "model__cosines": 0,
    "model__nearness": False,
    "model__blockwise_router": True,
    "model__corrector": False,
    "model__radius_noise": False,
    "model__gated_denoiser": False,
}
GENERAL = {
    "model__relative": True,
    "model__turned": True,
    "model__precise": True,
    "model__guided": True,
}
VARIANTS = {
    "any unit": (micro(**GENERAL, model__blocks=3), None),
    "identities": (micro(), dataclasses.replace(COURT, identities=True)),
    "as printed": (micro(**LITERAL), COURT),
}


@functools.cache
def sampler(variant):
    config, court = VARIANTS[variant]
    model = UniMTD(config.model, court)
    variables = random_weights(model, random_scene(), KEY, 1)
    if model.slots:
        root = variables["measured"]["formation_covariance"]
        variables["measured"]["formation_covariance"] = 100 * root @ root.T
    return jax.jit(
        lambda scene, samples=6: model.apply(variables, scene, KEY, samples), static_argnums=1
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("junk", [np.nan, np.inf, -1e30])
def test_hidden_values_change_no_output_bit(variant, junk):
    scene = random_scene()
    spoiled = dataclasses.replace(
        scene, xy=np.where(scene.observed[..., None], scene.xy, np.float32(junk))
    )
    prediction = sampler(variant)(spoiled)
    chex.assert_tree_all_finite(prediction)
    chex.assert_trees_all_equal(prediction, sampler(variant)(scene))


@pytest.mark.parametrize("variant", VARIANTS)
def test_observed_values_come_back_bit_for_bit(variant):
    scene = random_scene()
    prediction = jax.device_get(sampler(variant)(scene))
    for paths in (prediction.xy, *prediction.samples.swapaxes(0, 1)):
        np.testing.assert_array_equal(paths[scene.observed], scene.xy[scene.observed])
    assert (prediction.radius[scene.observed] == 0).all()
    assert (prediction.radius[scene.hidden] > 0).all()
    np.testing.assert_allclose(prediction.weight.sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("variant", ["any unit", "as printed"])
@pytest.mark.parametrize("seed", range(4))
def test_reordering_agents_only_reorders_the_estimate(variant, seed):
    scene, order = random_scene(seed), np.random.default_rng(seed).permutation(7)
    moved = dataclasses.replace(
        scene,
        xy=scene.xy[:, :, order],
        observed=scene.observed[..., order],
        present=scene.present[..., order],
        team=scene.team[:, order],
    )
    first, second = sampler(variant)(scene), sampler(variant)(moved)
    np.testing.assert_allclose(second.xy, first.xy[:, :, order], atol=2e-3)
    np.testing.assert_allclose(second.radius, first.radius[:, :, order], rtol=2e-3)


def test_padding_and_the_rest_of_the_batch_change_nothing():
    scene, crowd = random_scene(), random_scene(5, batch=3, agents=10)
    crowd.xy[1, :, :7], crowd.team[1, :7] = scene.xy[0], scene.team[0]
    crowd.present[1], crowd.observed[1, :, :7] = (
        np.pad(scene.present[0], ((0, 0), (0, 3))),
        scene.observed[0],
    )
    alone, padded = jax.device_get((sampler("any unit")(scene), sampler("any unit")(crowd)))
    there = scene.present[0]
    np.testing.assert_allclose(padded.xy[1, :, :7][there], alone.xy[0][there], atol=2e-3)
    np.testing.assert_allclose(
        padded.samples[1, :, :, :7][:, there], alone.samples[0][:, there], rtol=2e-3, atol=5e-3
    )


def test_an_untrained_guided_model_answers_with_the_guides_own_fill():
    model, scene = UniMTD(micro(**GENERAL).model), random_scene()
    rng = np.random.default_rng(0)
    path, bends, traits = (rng.normal(size=each.shape) for each in Guidance.none(2, 50, 7))
    traits[..., 0] = np.arange(7) != 3
    guided = dataclasses.replace(scene, guidance=Guidance(path, bends, traits))

    @jax.jit
    def estimates():
        variables = model.init(KEY, scene, KEY)
        return [model.apply(variables, each, KEY).xy for each in (guided, scene)]

    with_guides, without = jax.device_get(estimates())
    has_guide = scene.hidden & scene.observed.any(1, keepdims=True) & (np.arange(7) != 3)
    np.testing.assert_allclose(with_guides[has_guide], path[has_guide], atol=1e-4)
    np.testing.assert_allclose(with_guides[:, :, 3], without[:, :, 3], atol=1e-4)


def test_unseen_team_mates_share_an_estimate_but_not_their_samples():
    prediction = sampler("any unit")(random_scene())
    np.testing.assert_allclose(prediction.xy[:, :, 1], prediction.xy[:, :, 2], atol=1e-3)
    assert np.abs(prediction.samples[..., 1, :] - prediction.samples[..., 2, :]).mean() > 0.1


def test_samples_beyond_the_starts_are_new_ones():
    samples = np.asarray(sampler("any unit")(random_scene()).samples)
    assert len(np.unique(samples[0].reshape(6, -1), axis=0)) == 6


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: {"xy": scene.xy[:, :40]},
        lambda scene: {"xy": scene.xy.swapaxes(1, 2)},
        lambda scene: {"xy": np.pad(scene.xy, ((0, 0), (0, 0), (0, 0), (0, 1)))},
        lambda scene: {"observed": scene.observed.astype(np.float32)},
        lambda scene: {"team": scene.team[0]},
        lambda scene: {"fps": np.float32(10)},
    ],
)
def test_a_scene_of_the_wrong_shape_or_type_is_refused_at_the_door(change):
    scene = random_scene()
    with pytest.raises(AssertionError, match="Chex"):
        sampler("any unit")(dataclasses.replace(scene, **change(scene)))


def test_paper_preset_has_the_papers_size():
    def millions(**changes):
        model = UniMTD(
            preset("paper", {f"model.{name}": value for name, value in changes.items()}).model,
            COURT,
        )
        shapes = jax.eval_shape(lambda: model.init(KEY, random_scene(), KEY, 1))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) / 1e6

    assert millions() == pytest.approx(37.19, rel=0.1)
    assert millions(experts=16) - millions(experts=4) == pytest.approx(41.93 - 27.71, rel=0.01)


def loss_of(model, measured):
    scene = random_scene()
    truth = dataclasses.replace(scene, observed=scene.present)

    config = LossConfig(twin_every=1, sparse=0.5, relative=0.5, final=0.2, endpoint=1)

    def loss(params):
        variables = {"params": params, "measured": measured}
        return model.apply(variables, truth, scene.observed, KEY, config, method=total_loss)[0]

    return loss


@pytest.mark.parametrize(
    "config, court, unused",
    [
        (micro(**GENERAL), None, set()),
        # Only our own additions read the summary.
        (micro(**LITERAL, model__remat=True, model__adaptive_router=False), COURT, {"summary"}),
        (preset("lstm", {"model.width": 8, "model.blocks": 1}), COURT, {"summary"}),
    ],
    ids=["any unit", "as printed", "lstm"],
)
def test_every_layer_has_a_gradient_and_a_step_down_it_lowers_the_loss(config, court, unused):
    model = UniMTD(config.model, court)
    variables = random_weights(model, random_scene(), KEY, 1)
    evaluate = jax.jit(jax.value_and_grad(loss_of(model, variables["measured"])))
    loss, gradient = jax.device_get(evaluate(variables["params"]))
    chex.assert_tree_all_finite(gradient)
    assert {path[1] for path, leaf in flatten_dict(gradient).items() if not leaf.any()} == unused
    rate = 1e-3 / np.sqrt(sum((leaf**2).sum() for leaf in jax.tree.leaves(gradient)))
    stepped = jax.tree.map(lambda old, slope: old - rate * slope, variables["params"], gradient)
    assert evaluate(stepped)[0] < loss


@pytest.mark.parametrize(
    "name, changes",
    [
        ("paper", {"model.from_noise": True, "model.cdiff_steps": 200}),
        ("transformer", {}),
        ("default", {"model.removal": False, "model.cdiff": False}),
    ],
)
def test_the_loss_stays_float32_when_the_layers_compute_in_bfloat16(name, changes):
    model = UniMTD(preset(name, changes).model, COURT, jax.numpy.bfloat16)
    variables = jax.eval_shape(lambda: model.init(KEY, random_scene(), KEY, 1))
    loss = jax.eval_shape(loss_of(model, {"radius_scale": np.ones(2)}), variables["params"])
    assert (loss.shape, loss.dtype) == ((), np.float32)
