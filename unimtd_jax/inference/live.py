"""The filter's memory of a live stream, in one plane. Each track has a slot in every array."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from unimtd_jax.filter import cycle
from unimtd_jax.filter.coasting import HISTORY, LAGS, LEVELS
from unimtd_jax.inference import coasting
from unimtd_jax.inference.coasting import POSITION, TIME, Anchors, Coaster
from unimtd_jax.inference.packing import in_blocks, pack, unpack
from unimtd_jax.inference.posterior import COLUMNS, Posterior
from unimtd_jax.mesh import on_cpu

Slots = Int[np.ndarray, " tracks"]

# All are compiled up front, so that new ids and new gaps cause no stall.
_STEP_SIZES, _PLAN_SIZES, _FOLLOW_SIZES = (32, 512), (8,), (24, 128)
# Each level of a history is a ring.
_LEVEL_SIZES = [size for size, _ in LEVELS]
_RING_SIZE = np.repeat(_LEVEL_SIZES, _LEVEL_SIZES)
_RING_START = np.repeat(np.cumsum(_LEVEL_SIZES) - _LEVEL_SIZES, _LEVEL_SIZES)
_FRAME_COLUMNS = 2 * cycle.PARTS + 2


class _TrackTable(NamedTuple):
    state: Float[np.ndarray, "slots columns"]  # The cycle's, packed.
    given_at: Float[np.ndarray, " slots"]  # The time of the last frame with a coordinate.
    last: Complex[np.ndarray, "slots 2"]  # The time and position of the last sighting.
    observations: Int[np.ndarray, " slots"]
    history: Complex[np.ndarray, "slots history 4"]
    tenant: Int[np.ndarray, " slots"]  # Counts the tracks that have had the slot.
    coasts: Bool[np.ndarray, " slots"]  # It is past the cycle's horizon, and its gap has a plan.


class _GapTable(NamedTuple):
    anchors: Anchors
    plan: Float[np.ndarray, "slots plan"]
    companions: Int[np.ndarray, "slots companions"]  # Their slots, and their tenancies of them.
    tenant: Int[np.ndarray, "slots companions"]
    last: Complex[np.ndarray, "slots companions 2"]


class LivePlane:
    """Runs on the CPU: one frame is too little work to be worth a trip to an accelerator."""

    def __init__(self, module: cycle.Cycle, variables: Any) -> None:
        self._step = functools.partial(_step, module, on_cpu(variables))
        self._coaster = Coaster(_PLAN_SIZES, _FOLLOW_SIZES, live=True)
        self.in_seconds = False
        self._crowd, self._crowd_time = np.zeros(2, complex), 0.0  # Its drift and its centre.
        columns = jax.eval_shape(pack, cycle.blank_state(module.config, 1)).shape[1]
        self._tracks = _TrackTable(
            state=np.zeros((1, columns), np.float32),
            given_at=np.zeros(1),
            last=np.zeros((1, 2), complex),
            observations=np.zeros(1, int),
            history=np.zeros((1, HISTORY, 4), complex),
            tenant=np.zeros(1, int),
            coasts=np.zeros(1, bool),
        )
        self._gaps = self._warm_up()

    def admit(self, slots: Slots) -> None:
        """Gives these slots to new tracks."""
        size = len(self._tracks.state)
        if (lacking := slots.max(initial=0) + 1 - size) > 0:
            self._tracks, self._gaps = jax.tree.map(
                lambda array: np.pad(
                    array, [(0, max(lacking, size))] + [(0, 0)] * (array.ndim - 1)
                ),
                (self._tracks, self._gaps),
            )
        tracks = self._tracks
        tracks.state[slots], tracks.observations[slots], tracks.coasts[slots] = 0, 0, False
        tracks.given_at[slots] = -np.inf
        tracks.tenant[slots] += 1

    def was_given(self, slots: Slots, time: float) -> bool:
        return bool((self._tracks.given_at[slots] == time).any())

    def update(
        self, slots: Slots, position: Float[np.ndarray, "tracks 2"], time: float
    ) -> Posterior:
        """Takes one frame of all the live tracks."""
        state, posterior = self._ask(slots, position, time)
        given = ~(np.isnan(position[:, 0]) & np.isnan(position[:, 1]))
        self._tracks.state[slots], self._tracks.given_at[slots[given]] = state, time
        if posterior.used.all():
            self._record(slots, posterior, time)
            return posterior
        far = self._far(slots, posterior, time)
        starting = far[~self._tracks.coasts[slots[far]]]
        if len(starting):
            self._begin_gaps(slots[starting], posterior.take(starting), slots)
            self._tracks.coasts[slots[starting]] = True
        if posterior.used.any():
            self._record(slots[posterior.used], posterior.take(posterior.used), time)
        if len(far):
            self._watch_companions(slots[far])
            posterior.mean[far], posterior.covariance[far] = self._follow(slots[far], time)
        return posterior

    def predict(self, slots: Slots, times: np.ndarray) -> list[Posterior]:
        """What `update` would answer at each of the rising `times`, if nothing more were seen."""
        nowhere, planned, ahead = np.full((len(slots), 2), np.nan), self._tracks.coasts[slots], []
        for time in times:
            posterior = self._ask(slots, nowhere, time)[1]
            far = self._far(slots, posterior, time)
            # These plans are not marked as begun, so `update` makes its own when it is time.
            if len(starting := far[~planned[far]]):
                self._begin_gaps(slots[starting], posterior.take(starting), slots)
                planned[starting] = True
            if len(far):
                posterior.mean[far], posterior.covariance[far] = self._follow(slots[far], time)
            ahead.append(posterior)
        return ahead

    def _ask(self, slots: Slots, position: np.ndarray, time: float) -> tuple[np.ndarray, Posterior]:
        frame = np.empty((len(slots), _FRAME_COLUMNS), np.float32)
        frame[:, :-2] = cycle.split(position).reshape(len(slots), -1)
        frame[:, -2], frame[:, -1] = time - self._tracks.given_at[slots], self.in_seconds
        out = in_blocks(self._step, _STEP_SIZES, self._tracks.state.take(slots, 0), frame)
        return out[:, :-COLUMNS], Posterior.unpack(out[:, -COLUMNS:])

    def _far(self, slots: Slots, posterior: Posterior, time: float) -> np.ndarray:
        horizon = coasting.horizon_time(self._tracks.last[slots, TIME].real, posterior.step)
        return np.flatnonzero(~posterior.used & (time > horizon))

    def _record(self, slots: Slots, sighted: Posterior, time: float) -> None:
        last = self._tracks.last.take(slots, 0)
        moved, interval = sighted.mean - last[:, POSITION], time - last[:, TIME].real
        velocity, centre = coasting.crowd(np.zeros_like(slots), 1, sighted, moved, interval)
        self._crowd = np.append(self._crowd[0] + velocity * (time - self._crowd_time), centre)
        self._crowd_time = time
        sightings = np.empty((len(slots), 4), complex)
        sightings[:, TIME], sightings[:, POSITION], sightings[:, 2:] = (
            time,
            sighted.mean,
            self._crowd,
        )
        self._tracks.last[slots], self._tracks.coasts[slots] = sightings[:, :2], False
        self._tracks.observations[slots] = sighted.observations
        number, start = sighted.observations - 1, 0
        for size, stride in LEVELS:
            if stride > 1:
                due = np.flatnonzero(number % stride == 0)
                slots, number, sightings = slots[due], number[due], sightings[due]
                if not len(due):
                    break
            self._tracks.history[slots, start + number // stride % size] = sightings
            start += size

    def _recall(self, slots: np.ndarray, entries: Any = slice(None)) -> np.ndarray:
        number = (
            coasting.remembered(self._tracks.observations[slots], entries)
            // coasting.STRIDE[entries]
        )
        return self._tracks.history[
            slots[..., None], _RING_START[entries] + number % _RING_SIZE[entries]
        ]

    def _begin_gaps(self, slots: Slots, at_horizon: Posterior, live: Slots) -> None:
        live = live[self._tracks.observations[live] > 0]
        time, position = self._tracks.last[live].T
        lost_at, group = np.unique(self._tracks.last[slots, TIME].real, return_inverse=True)
        seen_since, found = np.nonzero(time.real > lost_at[:, None])
        near = coasting.nearest(
            position[found], seen_since, self._tracks.last[slots, POSITION], group
        )
        companions = np.where(near < len(found), np.append(live[found], 0)[near], slots[:, None])
        begun = self._plan(slots, companions, at_horizon)
        for stored, new in zip(jax.tree.leaves(self._gaps), jax.tree.leaves(begun), strict=True):
            stored[slots] = new

    def _plan(self, slots: Slots, companions: np.ndarray, at_horizon: Posterior) -> _GapTable:
        anchors, described = coasting.describe(
            self._recall(slots),
            self._recall(companions, LAGS)[..., :2],
            np.tile(self._crowd, (len(slots), 1)),
            at_horizon,
            self.in_seconds,
        )
        plan, tenant = self._coaster.plan(described), self._tracks.tenant[companions]
        return _GapTable(anchors, plan, companions, tenant, anchors.companions)

    def _watch_companions(self, slots: Slots) -> None:
        """Keeps each one's last sighting, which outlasts the companion's own slot."""
        gaps, companions = self._gaps, self._gaps.companions[slots]
        same = self._tracks.tenant[companions] == gaps.tenant[slots]
        gaps.last[slots] = np.where(
            same[..., None], self._tracks.last[companions], gaps.last[slots]
        )

    def _follow(self, slots: Slots, time: float) -> tuple[np.ndarray, np.ndarray]:
        anchors = self._gaps.anchors.take(slots)
        news = coasting.news(anchors, time, self._gaps.last[slots], self._crowd)
        return self._coaster.follow(anchors, self._gaps.plan[slots], news)

    def _warm_up(self) -> _GapTable:
        """Runs every program once, on the first slot. Returns a table of gaps with that one row."""
        slot = np.zeros(1, int)
        for size in _STEP_SIZES:
            posterior = self._ask(slot.repeat(size), np.zeros((size, 2)), 0)[1]
        at_horizon = posterior.take(slot)._replace(step=np.ones(1))
        companions = np.zeros_like(coasting.nearest(slot, slot, slot, slot))
        self._gaps = jax.tree.map(np.array, self._plan(slot, companions, at_horizon))
        for size in _FOLLOW_SIZES:
            self._follow(slot.repeat(size), cycle.HORIZON)
        return self._gaps


@functools.partial(jax.jit, static_argnums=0)
def _step(module: cycle.Cycle, variables: Any, state: Array, frame: Array) -> Array:
    position = frame[:, :-2].reshape(-1, cycle.PARTS, 2)
    following, (belief, _) = module.apply(
        variables,
        unpack(state, cycle.blank_state(module.config, 1)),
        cycle.Frame(position, frame[:, -2], frame[:, -1] > 0, jnp.zeros(len(frame), bool)),
    )
    return pack((following, belief))
