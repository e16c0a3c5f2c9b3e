"""The benchmark's figures. docs/results.md defines them."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from unimtd_jax.config import BENCHMARK_FAMILIES

SceneArray = Float[np.ndarray, "scenes time agents 2"]
Samples = Float[np.ndarray, "scenes samples time agents 2"]
Weights = Float[np.ndarray, "scenes samples agents"]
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

    @property
    def given(self) -> SceneArray:
        """What a method may see: NaN where hidden."""
        return np.where(self.observed[..., None], self.truth, np.nan)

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

    @functools.cached_property
    def last_hidden(self) -> Bool[np.ndarray, "scenes time agents"]:
        """The last frame of each track that ends hidden, after it was seen: where FDE is taken."""
        ends = self.present & (np.cumsum(self.present[:, ::-1], 1)[:, ::-1] == 1)
        return ends & self.hidden & (self.present & self.observed).any(1, keepdims=True)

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
        final = {"fde": error[self.last_hidden].mean()} if self.last_hidden.any() else {}
        return self.pooled("ade", error) | final | self.motion(xy) | coverage

    def energy(self, samples: Samples, weight: Weights) -> float:
        """The energy score of an agent's hidden path, as one vector; the mean over agents."""
        total = 0.0
        for first in range(0, len(samples), _BATCH):
            some = slice(first, first + _BATCH)
            miss = np.where(
                self.hidden[some, None, ..., None], samples[some] - self.truth[some, None], 0
            )
            # [scenes, agents, samples, time * 2]
            miss = (
                np.moveaxis(miss, 3, 1)
                .astype(float)
                .reshape(*weight[some].shape[::2], len(miss[0]), -1)
            )
            products = miss @ miss.swapaxes(2, 3)
            squares = np.diagonal(products, axis1=2, axis2=3)
            apart = np.sqrt((squares[..., None] + squares[:, :, None] - 2 * products).clip(0))
            chance = weight[some].swapaxes(1, 2)
            total += (chance * (np.sqrt(squares) - (apart * chance[:, :, None]).sum(3) / 2)).sum()
        return total / self.hidden.any(1).sum()

    def score_samples(self, samples: Samples, weight: Weights) -> Figures:
        draws, points = samples.swapaxes(0, 1), self.hidden.sum()
        errors = ((error.sum(1), error[self.last_hidden]) for error in map(self.error, draws))
        by_agent, final = (np.stack(each, 1) for each in zip(*errors, strict=True))
        by_scene = by_agent.sum(2)
        by_batch = np.add.reduceat(by_scene, np.arange(0, len(by_scene), _BATCH))
        motions = [self.motion(draw) for draw in draws]
        return {
            "ade": (by_agent * weight).sum() / points,
            "min_ade_batch": by_batch.min(1).sum() / points,
            "min_ade_scene": by_scene.min(1).sum() / points,
            "min_ade_agent": by_agent.min(1).sum() / points,
            **({"min_fde_agent": final.min(1).mean()} if len(final) else {}),
            "energy": self.energy(samples, weight),
            **{name: float(np.mean([motion[name] for motion in motions])) for name in motions[0]},
        }
