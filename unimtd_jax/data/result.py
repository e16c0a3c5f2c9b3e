"""What completing or filtering gives back, point by point."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from unimtd_jax.data.tracks import Tracks


@dataclasses.dataclass(frozen=True)
class Result:
    tracks: Tracks  # The input, with any forecast frames added.
    xy: Float[np.ndarray, "points 2"]  # NaN where there is still no position.
    changed: Bool[np.ndarray, " points"]
    columns: dict[str, np.ndarray]  # One value per point, such as `radius`.
    departures: Float[np.ndarray, "points samples 2"] | None = None  # Of each sample from `xy`.
    weight: Float[np.ndarray, "tracks samples"] | None = None

    def draws(self) -> list["Result"]:
        """Each sample as a result of its own; without samples, just this one."""
        if self.departures is None or self.weight is None:
            return [self]
        return [
            Result(
                self.tracks,
                self.xy + self.departures[:, index],
                self.changed,
                self.columns | {"weight": weight[self.tracks.owner]},
            )
            for index, weight in enumerate(self.weight.T)
        ]
