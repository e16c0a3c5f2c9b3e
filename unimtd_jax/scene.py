"""The one pytree that models take."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scene:
    """A batch of windows. Hidden (there, but unseen) and absent (padding) are different."""

    xy: Float[Array, "batch time agents 2"]  # Means nothing where it is not observed.
    observed: Bool[Array, "batch time agents"]
    present: Bool[Array, "batch time agents"]
    team: Int[Array, "batch agents"]  # The codes in `tracks.py`.
    fps: Float[Array, " batch"]  # 0 where unknown.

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
