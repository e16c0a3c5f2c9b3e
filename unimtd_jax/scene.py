"""The one pytree that models take."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

GUIDE_BENDS, GUIDE_TRAITS = 5, 8


class Guidance(NamedTuple):
    """What the rest of a recording says of a window's gaps. See `inference/steering.py`."""

    path: Float[Array, "batch time agents 2"]  # The guides' own fill.
    bends: Float[Array, "batch time agents bends 2"]  # Ways in which that fill may be wrong.
    traits: Float[Array, "batch agents traits"]  # The first is 1 if the agent has a guide, else 0.

    @classmethod
    def none(cls, batch: int, frames: int, agents: int) -> "Guidance":
        points = (batch, frames, agents)
        shapes = (*points, 2), (*points, GUIDE_BENDS, 2), (batch, agents, GUIDE_TRAITS)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))  # type: ignore[arg-type]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scene:
    """A batch of windows. Hidden (there, but unseen) and absent (padding) are different."""

    xy: Float[Array, "batch time agents 2"]  # Means nothing where it is not observed.
    observed: Bool[Array, "batch time agents"]
    present: Bool[Array, "batch time agents"]
    team: Int[Array, "batch agents"]  # The codes in `tracks.py`.
    fps: Float[Array, " batch"]  # 0 where unknown.
    guidance: Guidance | None = None

    @property
    def hidden(self) -> Bool[Array, "batch time agents"]:
        return self.present & ~self.observed

    def showing(self, visible: Bool[Array, "batch time agents"]) -> "Scene":
        """This scene with every point outside `visible` hidden."""
        return dataclasses.replace(self, observed=self.observed & visible)


def planes(position: np.ndarray, origin: np.ndarray) -> list[np.ndarray]:
    """Positions `[..., coordinates]` as models see them: x and y from `origin`, then any z apart.

    Height rarely moves on the scale of the ground, so it is a scene of its own, along one axis.
    """
    ground = position[..., :2] - origin
    return [ground] if position.shape[-1] == 2 else [ground, position[..., 2:] * [1, 0]]
