"""Muon for the hidden layers' matrices and Adam for the rest, with a long linear decay."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from unimtd_jax.config import Config
from unimtd_jax.training.task import Params

# The rate rises over a tenth of the steps, up to this many.
_MOST_WARMUP_STEPS = 100
# It falls over this last share of the steps, to this share of its peak.
_DECAY_SHARE, _FINAL_RATE = 0.7, 0.01
# A narrower matrix has too few directions for Muon to even out, and is left to Adam.
_LEAST_MUON_SIDE = 16
# The size of Adam's updates, so that one learning rate serves both.
_MUON_RMS = 0.2
_ADAM_B2, _MOST_GRADIENT_NORM = 0.99, 5.0


def make_optimiser(config: Config) -> optax.GradientTransformation:
    """Its state has the layout of `optax.contrib.muon`'s, which is that of the checkpoints."""
    warmup = min(_MOST_WARMUP_STEPS, config.steps // 10 + 1)

    def rate(step: Any) -> Array:
        decay = jnp.clip((1 - step / config.steps) / _DECAY_SHARE, _FINAL_RATE, 1)
        return config.learning_rate * jnp.minimum((step + 1) / warmup, decay)

    muon = optax.chain(
        _muon_in_stacks(),
        optax.stateless_with_tree_map(lambda update, _: update * _muon_scale(update)),
        optax.add_decayed_weights(config.weight_decay),
        optax.scale_by_learning_rate(rate),
    )
    adam = optax.adamw(rate, b2=_ADAM_B2, weight_decay=0.0, nesterov=True)
    return optax.chain(
        optax.clip_by_global_norm(_MOST_GRADIENT_NORM),
        optax.partition({"muon": muon, "adam": adam}, _methods),
    )


def _methods(params: Params) -> Any:
    def choose(path: Any, leaf: Array) -> str:
        name = jax.tree_util.keystr(path)
        hidden = "kernel" in name and not any(part in name for part in ("head", "scorer"))
        return "muon" if hidden and min(leaf.shape) >= _LEAST_MUON_SIDE else "adam"

    return jax.tree_util.tree_map_with_path(choose, params)


def _muon_scale(matrix: Array) -> float:
    return _MUON_RMS * max(matrix.shape[:2]) ** 0.5


def _muon_in_stacks() -> optax.GradientTransformation:
    """Matrices of one shape go together. One by one, a GPU would idle between their small loops."""
    stacked = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.scale_by_muon(
        weight_dimension_numbers=lambda stacks: dict.fromkeys(stacks, stacked)
    )

    def update(gradients: Params, state: Any, params: Params = None) -> tuple[Params, Any]:
        def stack(tree: Params) -> dict[tuple, Array]:
            alike: dict[tuple, list[Array]] = {}
            for matrix in jax.tree.leaves(tree):
                alike.setdefault(matrix.shape, []).append(matrix)
            return {shape: jnp.stack(matrices) for shape, matrices in alike.items()}

        def unstack(stacks: dict[tuple, Array]) -> Params:
            left = {shape: iter(jnp.unstack(each)) for shape, each in stacks.items()}
            return jax.tree.map(lambda matrix: next(left[matrix.shape]), gradients)

        updates, state = muon.update(stack(gradients), state._replace(mu=stack(state.mu)))
        return unstack(updates), state._replace(mu=unstack(state.mu))

    return optax.GradientTransformation(muon.init, update)
