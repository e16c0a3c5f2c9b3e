"""The benchmark's figures. docs/results.md defines them."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.config import BENCHMARK_FAMILIES

SceneArray = Float[np.ndarray, "scenes time agents 2"]
Figures = dict[str, float]

# UniTraj's code picks one best sample for each batch of this many scenes.
_BATCH = 256


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    truth: SceneArray  # NaN where an agent is absent.
    observed: Bool[np.ndarray, "scenes time agents"]
    family: Int[np.ndarray, " scenes"]
    bounds: Float[np.ndarray, " 4"]

    @functools.cached_property
    def present(self) -> Bool[np.ndarray, "scenes time agents"]:
        return ~np.isnan(self.truth[..., 0])

    @functools.cached_property
    def hidden(self) -> Bool[np.ndarray, "scenes time agents"]:
        return self.present & ~self.observed

    def error(self, xy: SceneArray) -> Float[np.ndarray, "scenes time agents"]:
        return np.where(self.hidden, _length(xy.astype(float) - self.truth), 0)

    def pooled(self, name: str, values: np.ndarray) -> Figures:
        """The mean over hidden points: of all scenes, and of each family that has any."""
        total, count = np.where(self.hidden, values, 0).sum((1, 2)), self.hidden.sum((1, 2))
        figures = {name: total.sum() / count.sum()}
        for index, family in enumerate(BENCHMARK_FAMILIES):
            if (chosen := self.family == index).any():
                figures[f"{name}_{family}"] = total[chosen].sum() / max(count[chosen].sum(), 1)
        return figures

    def motion(self, xy: SceneArray) -> Figures:
        moves = self.present[:, 1:] & self.present[:, :-1]
        step = np.where(moves, _length(np.diff(xy.astype(float), axis=1)), 0)
        path = step.sum(1)[moves.any(1)]
        x, y = xy[..., 0], xy[..., 1]
        outside = (
            (x < self.bounds[0])
            | (y < self.bounds[1])
            | (x > self.bounds[2])
            | (y > self.bounds[3])
        )
        edges = moves & (self.observed[:, 1:] != self.observed[:, :-1])
        return {
            "oob": outside[self.hidden].mean(),
            "step": np.abs(np.diff(step, axis=1))[moves[:, 1:] & moves[:, :-1]].mean(),
            "path_l": path.mean(),
            "path_d": np.ptp(path),
            "edge_step": step[edges].sum() / max(edges.sum(), 1),
        }

    def score_estimate(self, xy: SceneArray, radius: np.ndarray | None = None) -> Figures:
        error = self.error(xy)
        coverage = {} if radius is None else self.pooled("coverage", error <= radius)
        return self.pooled("ade", error) | self.motion(xy) | coverage

    def score_samples(
        self,
        samples: Float[np.ndarray, "scenes samples time agents 2"],
        weight: Float[np.ndarray, "scenes samples agents"],
    ) -> Figures:
        draws, points = samples.swapaxes(0, 1), self.hidden.sum()
        by_agent = np.stack([self.error(draw).sum(1) for draw in draws], 1)
        by_scene = by_agent.sum(2)
        by_batch = np.add.reduceat(by_scene, np.arange(0, len(by_scene), _BATCH))
        motions = [self.motion(draw) for draw in draws]
        return {
            "ade": (by_agent * weight).sum() / points,
            "min_ade_batch": by_batch.min(1).sum() / points,
            "min_ade_scene": by_scene.min(1).sum() / points,
            "min_ade_agent": by_agent.min(1).sum() / points,
            **{name: float(np.mean([motion[name] for motion in motions])) for name in motions[0]},
        }
