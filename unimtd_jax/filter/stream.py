"""The cycle on a live stream, for ids that come and go."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from unimtd_jax.errors import InputError
from unimtd_jax.filter.cycle import Cycle, Frame, State, blank_state

MAX_TRACKS = 100_000
MAX_STEPS = 10_000
# Tracks go through in blocks of these sizes, both compiled up front, so new ids cause no stall.
_SMALL, _LARGE = 32, 256
_MAX_COORDINATE = 1e15
_NOWHERE = (np.nan, np.nan)


class Estimate(NamedTuple):
    """From `predict`, each field has the steps as a first axis."""

    mean: Float[np.ndarray, "... 2"]
    covariance: Float[np.ndarray, "... 2 2"]
    gain: Any  # From 0, which ignores the observation, to 1, which takes it as it is.


class Estimates(Mapping[Hashable, Estimate]):
    """By id. `mean`, `covariance` and `gain` hold all of them at once, in the ids' order."""

    def __init__(self, ids: list[Hashable], held: np.ndarray, packed: np.ndarray) -> None:
        self._ids = ids
        self.mean = held + packed[..., :2]
        self.covariance = packed[..., [2, 3, 3, 4]].reshape(*packed.shape[:-1], 2, 2).astype(float)
        self.gain = packed[..., 5].astype(float)

    @functools.cached_property
    def _row(self) -> dict[Hashable, int]:
        return {name: row for row, name in enumerate(self._ids)}

    def __getitem__(self, name: Hashable) -> Estimate:
        row = self._row[name]
        return Estimate(self.mean[row], self.covariance[row], self.gain[row])

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class Tracker:
    """Runs on the CPU: one frame is too little work to be worth a trip to an accelerator."""

    def __init__(self, module: Cycle, variables: Any, fps: float, patience: int) -> None:
        if patience < 1:
            raise InputError(f"patience must be at least 1 frame, not {patience}.")
        self.patience, self._fps, self._module = patience, np.float32(fps), module
        self._variables = jax.device_put(variables, jax.local_devices(backend="cpu")[0])
        columns = jax.eval_shape(lambda: _pack(blank_state(module.config, 1))).shape[1]
        # One row per live track, in the order of `_row`.
        self._row: dict[Hashable, int] = {}
        self._state = np.zeros((0, columns), np.float32)
        self._held = np.zeros((0, 2))  # The last observation, in float64.
        self._idle = np.zeros(0, int)
        for size in (_SMALL, _LARGE):
            self._advance(np.zeros((size, columns), np.float32), np.full((size, 2), np.nan))

    def __len__(self) -> int:
        return len(self._row)

    def update(self, observations: Mapping[Any, Any]) -> Estimates:
        """Takes one frame, and answers for the ids in it that have ever had a position.

        None or NaN is a missing observation, and so is a known id that is left out.
        """
        ids, xy = list(observations), positions(observations)
        rows = np.array([self._row.get(name, -1) for name in ids], int)
        if (rows < 0).any():
            new = np.flatnonzero((rows < 0) & ~np.isnan(xy[:, 0]))
            rows[new] = self._admit([ids[index] for index in new], xy[new])
            ids, xy, rows = (
                [ids[index] for index in np.flatnonzero(rows >= 0)],
                xy[rows >= 0],
                rows[rows >= 0],
            )
        steps = np.full_like(self._held, np.nan)
        steps[rows] = xy - self._held[rows]
        self._held[rows] = np.where(np.isnan(xy), self._held[rows], xy)
        self._state, packed = self._advance(self._state, steps)
        estimates = Estimates(ids, self._held[rows], packed[rows])
        self._idle += 1
        self._idle[rows] = 0
        if (self._idle >= self.patience).any():
            self._keep(self._idle < self.patience)
        return estimates

    def predict(self, steps: int = 1) -> Estimates:
        """Every live track over the next `steps` frames. The tracker itself does not move on."""
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"steps must lie between 1 and {MAX_STEPS:,}, not {steps}.")
        state, ahead = self._state, []
        for _ in range(steps):
            state, packed = self._advance(state, np.full_like(self._held, np.nan))
            ahead.append(packed)
        return Estimates(list(self._row), self._held[:, None], np.stack(ahead, 1))

    def _admit(self, ids: list[Hashable], xy: np.ndarray) -> np.ndarray:
        rows = len(self) + np.arange(len(ids))
        if len(self) + len(ids) > MAX_TRACKS:
            raise InputError(f"More than {MAX_TRACKS:,} tracks would be live. Lower the patience.")
        self._row.update(zip(ids, rows.tolist(), strict=True))
        self._state = np.pad(self._state, ((0, len(ids)), (0, 0)))
        self._held, self._idle = (
            np.append(self._held, xy, axis=0),
            np.pad(self._idle, (0, len(ids))),
        )
        return rows

    def _keep(self, kept: np.ndarray) -> None:
        names = [name for name, stays in zip(self._row, kept.tolist(), strict=True) if stays]
        self._row = {name: row for row, name in enumerate(names)}
        self._state, self._held, self._idle = self._state[kept], self._held[kept], self._idle[kept]

    def _advance(self, state: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A NaN step is a missing observation."""
        count, columns = state.shape
        size = _SMALL if count <= 3 * _SMALL else _LARGE
        inputs = np.zeros((max(-(-count // size), 1), size, columns + 2), np.float32)
        rows = inputs.reshape(-1, columns + 2)
        rows[:count, :columns], rows[:count, columns:] = state, steps
        outputs = np.concatenate(
            [_step(self._module, self._variables, block, self._fps) for block in inputs]
        )
        return outputs[:count, :columns], outputs[:count, columns:]


def positions(observations: Mapping[Any, Any]) -> Float[np.ndarray, "ids 2"]:
    try:
        xy = np.array(
            [_NOWHERE if each is None else each for each in observations.values()]
            or np.zeros((0, 2)),
            float,
        )
        if xy.shape != (len(observations), 2):
            raise ValueError
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError("Each observation must be a pair of numbers, or None.") from error
    xy[~np.isfinite(xy).all(1)] = np.nan
    if (np.abs(xy) > _MAX_COORDINATE).any():
        raise InputError(f"A coordinate exceeds the limit of {_MAX_COORDINATE:g}.")
    return xy


def _pack(state: State) -> Float[Array, "tracks columns"]:
    """One array, as each further one costs a live frame a transfer."""
    parts = [
        part
        for leaf in state
        for part in ((leaf.real, leaf.imag) if jnp.iscomplexobj(leaf) else (leaf,))
    ]
    return jnp.column_stack(parts)


def _unpack(columns: Float[Array, "tracks columns"], like: State) -> State:
    leaves, first = [], 0
    for leaf in like:
        width = 2 if jnp.iscomplexobj(leaf) else leaf[0].size
        part, first = columns[:, first : first + width], first + width
        leaves.append(
            part[:, 0] + 1j * part[:, 1] if jnp.iscomplexobj(leaf) else part.reshape(leaf.shape)
        )
    return State(*leaves)


@functools.partial(jax.jit, static_argnums=0)
def _step(module: Cycle, variables: Any, inputs: Array, fps: Array) -> Array:
    tracks, step = len(inputs), inputs[:, -2:]
    frame = Frame(
        jnp.nan_to_num(step), ~jnp.isnan(step[:, 0]), jnp.zeros(tracks, bool), jnp.full(tracks, fps)
    )
    state, belief = module.apply(
        variables, _unpack(inputs, blank_state(module.config, tracks)), frame
    )
    return jnp.append(_pack(state), belief.packed(), axis=1)  # type: ignore[union-attr]
