"""Where each frame lies within its gap, and the interpolations that follow from that."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from unimtd_jax.model.arrays import Paths, PointFlags, PointValues

Frames = Int[Array, "batch agents time"]

# An extrapolated velocity holds for about this many frames.
_COASTING_FRAMES = 50


def at(paths: Paths, frames: Frames) -> Paths:
    return jnp.take_along_axis(paths, frames[:, :, None], axis=-1, mode="clip")


class Gaps(NamedTuple):
    """Per frame, the nearest observations. With one on a single side, both name that one."""

    before: Frames
    after: Frames
    previous: Frames  # The last observation strictly before; the frame itself if there is none.
    following: Frames

    @classmethod
    def of(cls, seen: PointFlags) -> "Gaps":
        frames = seen.shape[-1]
        time = jnp.arange(frames)
        last = lax.cummax(jnp.where(seen, time, -1), axis=2)
        first = lax.cummin(jnp.where(seen, time, frames), axis=2, reverse=True)
        previous = jnp.pad(last[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=-1)
        following = jnp.pad(first[..., 1:], ((0, 0), (0, 0), (0, 1)), constant_values=frames)
        before = jnp.where(last >= 0, last, jnp.where(first < frames, first, time))
        return cls(
            before=before,
            after=jnp.where(first < frames, first, before),
            previous=jnp.where(previous >= 0, previous, time),
            following=jnp.where(following < frames, following, time),
        )

    @property
    def since(self) -> Frames:
        """Frames since the last observation; 0 if there is none."""
        return jnp.maximum(jnp.arange(self.before.shape[-1]) - self.before, 0)

    @property
    def until(self) -> Frames:
        return jnp.maximum(self.after - jnp.arange(self.after.shape[-1]), 0)

    @property
    def depth(self) -> PointValues:
        """How far inside its gap a frame is: the variance of a Brownian bridge there."""
        since, until = self.since, self.until
        both = since * until / jnp.maximum(since + until, 1)
        return jnp.where(self.after > self.before, both, since + until)

    def line(self, paths: Paths) -> Paths:
        """Linear interpolation between observations, held at the ends."""
        return at(paths, self.before) + self.chord(paths) * self.since[:, :, None]

    def chord(self, paths: Paths) -> Paths:
        return _slope(paths, self.before, self.after)

    def edge_velocities(self, paths: Paths, observations: int) -> tuple[Paths, Paths]:
        """Into and out of each frame's gap, measured over that many `observations`."""
        earlier, later = self._beyond(observations)
        return _slope(paths, earlier, self.before), _slope(paths, self.after, later)

    def bends(self, paths: Paths, observations: int) -> tuple[Paths, Paths]:
        """What the velocity at each end adds to `line`, in a cubic Hermite curve."""
        earlier, later = self._beyond(observations)
        since, until = self.since, self.until
        span = jnp.maximum(self.after - self.before, 1)

        def shape(near: Frames, far: Frames, measured_over: Frames) -> Array:
            # A velocity measured over many frames says less about the gap's very edge.
            inside = near * (far / span) ** 2 * span / (span + measured_over)
            open_ended = near / (1 + near / _COASTING_FRAMES)
            return (jnp.where(far > 0, inside, open_ended) * (measured_over > 0))[:, :, None]

        chord = self.chord(paths)
        into, out_of = self.edge_velocities(paths, observations)
        return (
            (into - chord) * shape(since, until, self.before - earlier),
            (chord - out_of) * shape(until, since, later - self.after),
        )

    def _beyond(self, observations: int) -> tuple[Frames, Frames]:
        earlier, later = self.before, self.after
        for _ in range(observations):
            earlier = jnp.take_along_axis(self.previous, earlier, axis=-1, mode="clip")
            later = jnp.take_along_axis(self.following, later, axis=-1, mode="clip")
        return earlier, later


def _slope(paths: Paths, start: Frames, end: Frames) -> Paths:
    return (at(paths, end) - at(paths, start)) / jnp.maximum(end - start, 1)[:, :, None]
