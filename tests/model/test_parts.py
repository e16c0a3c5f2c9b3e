import dataclasses

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

from tests.helpers import micro, random_scene, random_weights
from unimtd_jax.config import Court
from unimtd_jax.model.arrays import arcsinh
from unimtd_jax.model.attention import UnidirectionalAttention
from unimtd_jax.model.encoder import Block, Context
from unimtd_jax.model.experts import GlobalExperts
from unimtd_jax.model.extensions.formation import Formation
from unimtd_jax.model.extensions.gaps import Gaps
from unimtd_jax.model.extensions.heading import Heading
from unimtd_jax.model.removal import open_most_confident
from unimtd_jax.model.unimtd import UniMTD


def test_attention_equals_a_softmax_over_open_tokens_and_itself():
    tokens = jnp.array(np.random.default_rng(0).normal(size=(6, 8)))
    is_open = jnp.array([1, 0, 1, 0, 0, 1], bool)
    layer = UnidirectionalAttention(heads=1)
    variables = random_weights(layer, tokens, is_open)
    query, key, value, out = (
        variables["params"][name]["kernel"] for name in ("query", "key", "value", "out")
    )
    for row, found in enumerate(layer.apply(variables, tokens, is_open)):
        sources = tokens[is_open | (np.arange(6) == row)]
        weight = np.exp(sources @ key @ (tokens[row] @ query) / np.sqrt(8))
        np.testing.assert_allclose(found, weight / weight.sum() @ sources @ value @ out, atol=1e-5)


def test_nothing_flows_from_a_hidden_token_to_another():
    rng = np.random.default_rng(0)
    tokens, is_open = rng.normal(size=(1, 4, 5, 16)).astype(np.float32), rng.random((1, 4, 5)) < 0.5
    is_open[..., 0] = True
    context = Context(
        np.ones_like(is_open), np.full((1, 4), 0.5), np.ones((1, 4), int), np.ones((1, 5, 4, 4))
    )
    is_open, context = jax.device_put((is_open, context))
    block = Block(micro().model, jnp.float32)
    variables = random_weights(block, jnp.array(tokens), is_open, context)

    @jax.jit
    def twice(tokens):
        return block.apply(
            variables, block.apply(variables, tokens, is_open, context)[0], is_open, context
        )[0]

    for token in np.ndindex(is_open.shape):
        poked = tokens.copy()
        poked[token] += rng.normal(size=16)
        moved = np.array(twice(poked) != twice(tokens)).any(-1)
        assert moved[token]
        assert (moved.sum() > 1) == is_open[token]


@pytest.mark.parametrize("removal", [False, True])
def test_the_most_confident_tokens_open_after_each_block(removal):
    court = Court((0, 0), 8.0, 0.2, 10.0, "m", (), identities=False)
    model = UniMTD(micro(model__blocks=4, model__removal=removal).model, court)
    scene = random_scene()
    scene = dataclasses.replace(scene, team=np.tile([0, 1, 3, 2, 2, 2, 2], (2, 1)))  # No ties.
    variables = random_weights(model, scene, method="encode")
    _, encoding = jax.device_get(jax.jit(lambda: model.apply(variables, scene, method="encode"))())
    for index in range(2):
        present = encoding.context.present[index]
        expected = scene.observed[index].T.reshape(7, 5, 10).any(-1)
        quota = -(-(present & ~expected).sum() // 3)
        for block in range(4):
            np.testing.assert_array_equal(encoding.is_open[block][index], expected)
            if removal and block < 3:
                shut = np.flatnonzero(present & ~expected)
                expected.flat[
                    shut[np.argsort(encoding.predicted_distance[block][index].flat[shut])[:quota]]
                ] = True
        assert (expected == present).all() == removal


def test_tokens_that_tie_across_the_cut_stay_shut():
    distance, shut = jnp.array([[[0.1, 0.5, 0.5, 0.9, 0.0]]]), jnp.array([[[1, 1, 1, 1, 0]]], bool)
    opened = [
        open_most_confident(distance, shut, jnp.array([count]))[0, 0].tolist()
        for count in (0, 2, 3, 5)
    ]
    assert opened == [[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 0]]


@pytest.mark.parametrize("adaptive", [True, False])
def test_expert_dispatch_equals_a_plain_loop(adaptive):
    rng = np.random.default_rng(0)
    config = micro(model__experts=5, model__capacity=0.4, model__adaptive_router=adaptive).model
    pooled, share = rng.normal(size=(3, 9, 16)).astype(np.float32), rng.integers(0, 51, (3, 9)) / 50
    pooled[:, 1], share[:, 1] = pooled[:, 0], share[:, 0]  # A tie.
    inputs = (pooled, share, share, np.ones((3, 9), int), np.arange(9) < np.array([[9], [6], [2]]))
    layer = GlobalExperts(config)
    variables = random_weights(layer, *jax.device_put(inputs))
    factor, routing = jax.device_get(jax.jit(layer.apply)(variables, *inputs))

    weights, expected, overflowed = variables["params"], np.ones_like(pooled), 0
    for scene, present in enumerate(inputs[4]):
        agents, score = np.flatnonzero(present), routing.score[scene]
        counts = (
            np.maximum(np.ceil(np.round(share[scene] * 5, 6)), 1).astype(int)
            if adaptive
            else [2] * 9
        )
        choices = {agent: np.argsort(-score[agent])[: counts[agent]] for agent in agents}
        for agent, experts in choices.items():
            for expert in experts:
                as_good = [
                    other
                    for other in agents
                    if expert in choices[other]
                    and score[other, expert] >= score[agent, expert] - 1e-6
                ]
                if len(as_good) > np.ceil(0.4 * len(agents)):
                    overflowed += 1
                    continue
                hidden = np.maximum(
                    pooled[scene, agent] @ weights["expert_in"][expert]
                    + weights["expert_bias"][expert],
                    0,
                )
                expected[scene, agent] += (
                    score[agent, expert]
                    / score[agent, experts].sum()
                    * hidden
                    @ weights["expert_out"][expert]
                )
    assert overflowed == (routing.chosen & ~routing.kept).sum() > 0
    np.testing.assert_allclose(factor, expected, atol=1e-5)


def test_the_anchor_is_a_line_and_its_bends_make_a_hermite_curve():
    path = jnp.array(np.random.default_rng(0).normal(size=(1, 1, 2, 30)))
    time = np.arange(30)
    seen = (time > 2) & (time < 27) & ((time < 10) | (time > 19))
    gaps, (x, _) = Gaps.of(jnp.array(seen[None, None])), np.array(path[0, 0])
    np.testing.assert_allclose(
        gaps.line(path)[0, 0, 0], np.interp(time, time[seen], x[seen]), atol=1e-6
    )
    # The slope of the parabola through the three points at each edge.
    slopes = [
        np.polyval(np.polyder(np.polyfit(at, x[at], 2)), edge)
        for at, edge in (([8, 9, 20], 9), ([9, 20, 21], 20))
    ]
    curve = gaps.line(path) + sum(gaps.bends(path, 1))
    np.testing.assert_allclose(
        curve[0, 0, 0, 9:21], CubicHermiteSpline([9, 20], x[[9, 20]], slopes)(time[9:21]), atol=1e-4
    )


def test_an_agents_own_axes_point_along_its_heading():
    heading = Heading.along(jnp.array([[[0.0, 3.0], [0.0, 0.0]]]))
    north = jnp.broadcast_to(jnp.array([[0.0], [2.0]]), (1, 2, 2, 1))
    own = heading.to_agent(north)
    np.testing.assert_allclose(own[0, ..., 0], [[2, 0], [0, 2]], atol=1e-3)  # One is at rest.
    np.testing.assert_allclose(heading.to_scene(own), north, atol=1e-3)


def test_the_shape_annotations_are_checked_in_these_tests():
    with pytest.raises(jaxtyping.TypeCheckError):
        Heading.along(jnp.zeros((1, 2, 3)))


def test_the_formation_gives_the_conditional_mean_without_a_factorisation():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(92, 92)) * 100 / np.arange(1, 93)
    covariance, stats = root @ root.T, rng.normal(0, 100, (30, 92))
    seen = rng.random((30, 23)) < np.linspace(0, 1, 30)[:, None]
    ramp = np.stack([np.ones(50), np.linspace(-0.2, 0.2, 50)])
    expect = jax.jit(Formation(np.zeros(92), covariance).expect)
    paths = stats.reshape(30, 23, 2, 2) @ ramp
    noise = 0.25**2 * covariance.diagonal()[::2].mean() * np.eye(92)
    for found, given, known in zip(expect(paths, seen), stats, seen.repeat(4, 1), strict=True):
        pull = np.linalg.solve((covariance + noise)[known][:, known], given[known])
        exact = (covariance[:, known] @ pull).reshape(23, 2, 2) @ ramp
        np.testing.assert_allclose(found, exact, atol=0.05)
    assert "lapack" not in expect.lower(paths, seen).as_text()  # Two at once can deadlock a CPU.


def test_the_formation_places_an_unseen_agent_beside_the_one_it_follows():
    rng = np.random.default_rng(0)
    leader, stranger = rng.normal(0, 50, (2, 2000, 2, 1))
    paths = jnp.stack([leader, leader + 7, stranger], 1) * np.ones(50, np.float32)
    guess = Formation.fit(paths).expect(paths[:20], jnp.array([[True, False, True]] * 20))
    shrunk = paths[:20, 0] / (1 + 0.25**2) + 7
    np.testing.assert_allclose(guess[:, 1], shrunk, atol=1.5)


def test_arcsinh_and_its_slope_are_numpys():
    values = np.float32([-1e12, -300, -1, -1e-3, 0, 1e-3, 1, 300, 1e12])
    np.testing.assert_allclose(arcsinh(jnp.array(values)), np.arcsinh(values), 1e-6, 2e-7)
    np.testing.assert_allclose(jax.vmap(jax.grad(arcsinh))(values), 1 / np.hypot(1, values), 1e-5)
