"""Training steps, as one jitted program over the mesh."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int

from unimtd_jax import mesh as meshes
from unimtd_jax.compilation import hasty_options
from unimtd_jax.training.optimiser import make_optimiser
from unimtd_jax.training.task import Metrics, Params, Task

# Early on, the moving average spans about one step in this many, so it forgets the first weights.
_AVERAGING_WARMUP = 20


class TrainState(NamedTuple):
    step: Int[Array, ""]
    seed: Int[Array, ""]  # In the state, so that all seeds share one compiled program.
    params: Params
    average: Params
    optimiser: optax.OptState


class Stepper:
    """All randomness comes from the seed and the step, so a resumed run needs no loader state."""

    def __init__(self, task: Task, mesh: Mesh) -> None:
        self._task, self._mesh, self._config = task, mesh, task.card.config
        self._optimiser = make_optimiser(self._config)
        self._traced_first_state = jax.jit(self._first_state)  # For its shapes and its values.
        self.abstract_state = self._traced_first_state.eval_shape(0)
        self.shardings = meshes.by_weight(mesh, self.abstract_state)
        everywhere = meshes.replicated(mesh)
        self.advance = jax.jit(
            self._advance,
            in_shardings=(self.shardings, everywhere, everywhere),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=0,
            compiler_options=hasty_options(),
        )

    def begin(
        self, part: Any, state: TrainState | None = None
    ) -> tuple[TrainState, Callable[..., tuple[TrainState, Metrics]]]:
        """`state`, or a new one; and `advance` for parts like this. The two compile at once."""
        lowered = self.advance.lower(self.abstract_state, part, np.int32(1))
        with ThreadPoolExecutor(1) as pool:
            advance = pool.submit(lowered.compile)
            return state or self._new_state(), advance.result()

    def _new_state(self) -> TrainState:
        # This runs once, and takes far longer to optimise than to run.
        hasty = hasty_options() | {"xla_backend_optimization_level": 0}
        program = jax.jit(
            self._traced_first_state, out_shardings=self.shardings, compiler_options=hasty
        )
        return program(self._config.seed)

    def _first_state(self, seed: int) -> TrainState:
        params = self._task.init(jax.random.key(seed))
        return TrainState(
            jnp.array(0, jnp.int32),
            jnp.array(seed, jnp.int32),
            params,
            params,
            self._optimiser.init(params),
        )

    def _advance(
        self, state: TrainState, part: Any, count: Int[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        """Takes `count` steps without returning to Python, and averages their metrics."""
        step = jax.jit(self._step)  # Traced once, for the metrics' names and for the loop.

        def accumulate(_: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = step(carry[0], part)
            return state, optax.tree.add_scale(carry[1], 1 / count, metrics)

        zeros = optax.tree.zeros_like(step.eval_shape(state, part)[1])
        return jax.lax.fori_loop(0, count, accumulate, (state, zeros))

    def _draw(self, key: Array, part: Any, step: Int[Array, ""]) -> Any:
        @jax.jit
        def draw() -> Any:
            batch = self._task.draw(key, part)
            return jax.lax.with_sharding_constraint(batch, meshes.by_scene(self._mesh))

        if self._mesh.devices.flat[0].platform != "cpu":
            return draw()
        # On a CPU, XLA would draw again inside each kernel that reads the batch. It ignores a
        # barrier, but cannot fuse across a branch, even one that is always taken.
        return jax.lax.cond(step >= 0, draw, lambda: optax.tree.zeros_like(draw.eval_shape()))

    def _step(self, state: TrainState, part: Any) -> tuple[TrainState, Metrics]:
        config, task = self._config, self._task

        @jax.jit
        def gradient(key: Array) -> tuple[Params, Metrics]:
            batch_key, loss_key = jax.random.split(key)
            batch = self._draw(batch_key, part, state.step)
            (loss, metrics), grads = jax.value_and_grad(task.loss, has_aux=True)(
                state.params, batch, loss_key, state.step / config.steps
            )
            return grads, metrics | {"loss": loss}

        def add(total: Any, key: Array) -> tuple[Any, None]:
            return optax.tree.add_scale(total, 1 / config.accumulate, gradient(key)), None

        keys = jax.random.split(
            jax.random.fold_in(jax.random.key(state.seed), state.step), config.accumulate
        )
        if config.accumulate == 1:
            grads, metrics = gradient(keys[0])
        else:
            (grads, metrics), _ = jax.lax.scan(
                add, optax.tree.zeros_like(gradient.eval_shape(keys[0])), keys
            )
        updates, optimiser = self._optimiser.update(grads, state.optimiser, state.params)
        params = optax.apply_updates(state.params, updates)
        decay = jnp.minimum(config.averaging, (1 + state.step) / (_AVERAGING_WARMUP + state.step))
        average = optax.incremental_update(params, state.average, 1 - decay)
        metrics |= {"gradient_norm": optax.tree.norm(grads), "weight_norm": optax.tree.norm(params)}
        return TrainState(state.step + 1, state.seed, params, average, optimiser), metrics
