"""An interpolation of the observed points, or the guides' fill, which the decoder corrects."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import ModelConfig
from unimtd_jax.model.arrays import Paths, PointFlags, PointValues, by_agent, mean_where, steps
from unimtd_jax.model.extensions.formation import Formation
from unimtd_jax.model.extensions.gaps import Gaps
from unimtd_jax.model.extensions.heading import Heading
from unimtd_jax.model.units import Units
from unimtd_jax.scene import Guidance, Scene

# Edge velocities are measured twice: over one observation, and over enough to average out noise.
SHORT_SPAN, LONG_SPAN = 1, 4
# With these too, the gates can work out an edge's acceleration, as a smooth path needs.
_PRECISE_SPANS = (2, 8)
_HEADING_SPAN = 2
# Untrained and without a guide, the estimate is close to a cubic Hermite curve.
HERMITE_BENDS, _FIRST_HERMITE_GATE = 2, 0.7
# Outside the gaps a frame counts this much towards the heading, so that every agent has one.
_HEADING_FLOOR = 0.01
# Deep in a gap, the correction scale grows by this many mean steps a frame. Within about
# `_EDGE_FRAMES` of an edge it is quadratic, so that a correction never puts a kink there.
_CORRECTION_GROWTH, _EDGE_FRAMES = 0.5, 1.5
# Typical distance of an agent that is never seen from its own mean position, in mean steps.
_UNSEEN_CORRECTION_SCALE = 8.0
# Such an agent's mean position is offset in units of the scene's spread over this.
_OFFSETS_PER_SPREAD = 3


class Anchor(NamedTuple):
    """The interpolation, and the ways in which the decoder may correct it."""

    path: Paths
    seen: PointFlags
    present: PointFlags
    gaps: Gaps
    bends: tuple[Paths, ...]  # Curves that the decoder may add, each times a gate.
    correction_scale: PointValues  # The unit of a free correction; 0 where observed.
    offset_scale: Float[Array, "batch agents"]  # The unit of an unseen agent's offset; else 0.
    spread: Float[Array, " batch"]
    heading: Heading | None = None
    guide_bends: tuple[Paths, ...] = ()  # As `bends`, and 0 for an agent without a guide.
    guide_traits: Float[Array, "batch agents traits"] | None = None

    @property
    def first_hermite_gate(self) -> Float[Array, "*#agents 1"] | float:
        """A guide's path is bent already."""
        guided = 0.0 if self.guide_traits is None else self.guide_traits[..., :1]
        return _FIRST_HERMITE_GATE * (1 - guided)

    def to_agent(self, vectors: Array) -> Array:
        """`[batch, agents, ..., 2, any]` along each agent's heading, if the model turns them."""
        return vectors if self.heading is None else self.heading.to_agent(vectors)

    def to_scene(self, vectors: Array) -> Array:
        return vectors if self.heading is None else self.heading.to_scene(vectors)

    @property
    def hidden(self) -> PointFlags:
        return self.present & ~self.seen

    @property
    def unseen(self) -> Bool[Array, "batch agents"]:
        return ~self.seen.any(-1)

    @property
    def error_scale(self) -> PointValues:
        """The size of error to expect, before looking at the motion."""
        return jnp.where(
            self.seen, 0, jnp.maximum(self.correction_scale, self.offset_scale[..., None])
        )

    def observed_steps(self) -> tuple[Paths, PointFlags]:
        """The step into each frame, where both of its ends are observed; and where that is."""
        both = self.seen & jnp.pad(self.seen[..., :-1], ((0, 0), (0, 0), (1, 0)))
        return steps(self.path) * both[:, :, None], both


def make_anchor(
    scene: Scene, units: Units, config: ModelConfig, formation: Formation | None = None
) -> Anchor:
    """Without `config.anchor`, hidden points start at the centre, as in the paper."""
    seen = by_agent(scene.observed & scene.present)
    present = by_agent(scene.present)
    observed = units.to_paths(scene)
    gaps = Gaps.of(seen)
    if not config.anchor:
        scale = ~seen * units.spread[:, None, None]
        no_offset = jnp.zeros(seen.shape[:2])
        return Anchor(observed, seen, present, gaps, (), scale, no_offset, units.spread)

    line, ever_seen = gaps.line(observed), seen.any(-1)
    if formation is None:
        guess = mean_where(observed, seen[:, :, None], (1, 3))[:, None, :, None]
    else:
        guess = formation.expect(line, ever_seen)
    hermite = gaps.bends(observed, SHORT_SPAN)
    alternatives = [
        bend - hermite[end]
        for span in (LONG_SPAN, *_PRECISE_SPANS * config.precise)
        for end, bend in enumerate(gaps.bends(observed, span))
    ]
    scale = _CORRECTION_GROWTH * gaps.depth**2 / (gaps.depth + _EDGE_FRAMES)
    heading = None
    if config.turned:  # That of the deepest gaps, where the error is.
        motion = gaps.chord(observed) + sum(gaps.edge_velocities(observed, _HEADING_SPAN)) / 2
        weight = (scale + _HEADING_FLOOR) * present
        heading = Heading.along(mean_where(motion, weight[:, :, None], 3))
    anchor = Anchor(
        path=jnp.where(ever_seen[..., None, None], line, guess),
        seen=seen,
        present=present,
        gaps=gaps,
        bends=(*hermite, *alternatives),
        correction_scale=jnp.where(ever_seen[..., None], scale, _UNSEEN_CORRECTION_SCALE),
        offset_scale=~ever_seen * units.spread[:, None] / _OFFSETS_PER_SPREAD,
        spread=units.spread,
        heading=heading,
    )
    if config.guided:
        return _guided(anchor, scene.guidance or Guidance.none(*scene.present.shape), units)
    return anchor


def _guided(anchor: Anchor, guidance: Guidance, units: Units) -> Anchor:
    """The guides' fill in place of the line. The first of its bends leads back to interpolation."""
    traits = guidance.traits * ~anchor.unseen[..., None]
    used = ((traits[..., :1] > 0) & anchor.hidden)[:, :, None]
    path = units.to_moves(guidance.path - units.centre[:, None, None])
    plain = anchor.path + _FIRST_HERMITE_GATE * sum(anchor.bends[:HERMITE_BENDS])
    bends = [plain - path, *map(units.to_moves, jnp.unstack(guidance.bends, axis=3))]
    return anchor._replace(
        path=jnp.where(used, path, anchor.path),
        guide_bends=tuple(jnp.where(used, bend, 0) for bend in bends),
        guide_traits=traits,
    )
