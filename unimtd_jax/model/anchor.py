"""All that the network is told, computed from observed points alone.

Inside the model, positions are `[batch, agents, 2, time]`, in paces (mean steps) from a centre.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from unimtd_jax.config import Court, ModelConfig
from unimtd_jax.model.basis import dot, length, root
from unimtd_jax.model.formation import Formation
from unimtd_jax.model.gaps import Gaps, Paths, at
from unimtd_jax.model.heading import Heading
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import BALL

# Edge velocities are measured twice: sharply, and over enough observations to calm noise.
_SHARP, _CALM = 1, 4
# With these too, the gates can work out an edge's acceleration, as a smooth path needs.
_PRECISE_SPANS = (2, 8)
# How sharply each average over the neighbours favours the nearest, as a power of the distance.
_NEIGHBOUR_FALLOFFS = (1.0, 4.0)
# How far, in paces, an unseen agent's path typically strays from its mean position.
_UNSEEN_REACH = 8.0


def mean_where(values: Array, where: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The mean weighted by `where`; 0 if there is nothing to average."""
    where = jnp.broadcast_to(where, jnp.broadcast_shapes(values.shape, where.shape))
    return (values * where).sum(axis) / jnp.maximum(where.sum(axis), 1e-9)


def by_agent(flags: Array) -> Array:
    """`[batch, time, agents]` to `[batch, agents, time]`, or back."""
    return flags.swapaxes(1, 2)


class Units(NamedTuple):
    centre: Float[Array, "batch 2"]
    pace: Float[Array, " batch"]  # 0 if the scene shows no scale at all.
    spread: Float[Array, " batch"]  # In paces.
    mirror: Float[Array, "batch 2"]  # -1 on an axis that is turned over, else 1.

    @classmethod
    def of(cls, scene: Scene, court: Court | None, symmetric: bool = False) -> "Units":
        """The court's units, or without one, those of each scene's observed points."""
        seen = by_agent(scene.observed & scene.present)
        paths = jnp.where(seen[:, :, None], scene.xy.transpose(0, 2, 3, 1), 0)
        centre = mean_where(paths, seen[:, :, None], (1, 3))
        mirror = jnp.ones_like(centre)
        if court is not None:
            pace = jnp.full(len(centre), court.pace)
            # Turning all play into one quarter of the court leaves a quarter as much to learn.
            mirror = jnp.where(symmetric & (centre < 0), -1, mirror)
            return cls(jnp.zeros_like(centre), pace, court.spread / pace, mirror)
        squares = ((paths - centre[:, None, :, None]) ** 2).sum(2)
        spread = root(mean_where(squares, seen, (1, 2)))
        previous = Gaps.of(seen).previous
        elapsed = jnp.arange(seen.shape[-1]) - previous
        travel = paths - at(paths, previous)
        speed = root(dot(travel, travel)) / jnp.maximum(elapsed, 1)
        moved = seen & (elapsed > 0)
        pace = jnp.where(moved.any((1, 2)), mean_where(speed, moved, (1, 2)), spread / 30)
        pace = jnp.maximum(pace, spread / 3000)
        return cls(centre, pace, jnp.maximum(spread / jnp.where(pace > 0, pace, 1), 10), mirror)

    def to_paths(self, scene: Scene) -> Paths:
        """Observed positions in the model's layout and units; 0 elsewhere."""
        xy = jnp.where(
            (scene.observed & scene.present)[..., None], scene.xy - self.centre[:, None, None], 0
        )
        unit = self.mirror * jnp.where(self.pace > 0, self.pace, 1)[:, None]
        return xy.transpose(0, 2, 3, 1) / unit[:, None, :, None]

    def to_xy(self, paths: Paths) -> Float[Array, "batch time agents 2"]:
        unit = self.mirror * self.pace[:, None]
        scaled = paths * unit[:, None, :, None] + self.centre[:, None, :, None]
        return scaled.transpose(0, 3, 1, 2)


class Anchor(NamedTuple):
    """An interpolation, and the ways in which the decoder may correct it."""

    path: Paths
    seen: Bool[Array, "batch agents time"]
    present: Bool[Array, "batch agents time"]
    gaps: Gaps
    bends: tuple[Paths, ...]
    reach: Float[Array, "batch agents time"]  # The unit of a free correction; 0 where observed.
    roam: Float[Array, "batch agents"]  # The unit of an unseen agent's offset; else 0.
    spread: Float[Array, " batch"]
    heading: Heading | None = None

    def to_agent(self, vectors: Array) -> Array:
        """`[batch, agents, ..., 2, any]` along each agent's heading, if the model turns them."""
        return vectors if self.heading is None else self.heading.to_agent(vectors)

    def to_scene(self, vectors: Array) -> Array:
        return vectors if self.heading is None else self.heading.to_scene(vectors)

    @property
    def hidden(self) -> Bool[Array, "batch agents time"]:
        return self.present & ~self.seen

    @property
    def unseen(self) -> Bool[Array, "batch agents"]:
        return ~self.seen.any(-1)

    @property
    def doubt(self) -> Float[Array, "batch agents time"]:
        """The size of error to expect, before looking at the motion."""
        return jnp.where(self.seen, 0, jnp.maximum(self.reach, self.roam[..., None]))

    def observed_steps(self) -> tuple[Paths, Bool[Array, "batch agents time"]]:
        """The step into each frame, where both of its ends are observed; and where that is."""
        both = self.seen & jnp.pad(self.seen[..., :-1], ((0, 0), (0, 0), (1, 0)))
        return steps(self.path) * both[:, :, None], both


def steps(paths: Paths) -> Paths:
    return jnp.diff(paths, prepend=paths[..., :1])


def make_anchor(
    scene: Scene, units: Units, config: ModelConfig, formation: Formation | None = None
) -> Anchor:
    seen = by_agent(scene.observed & scene.present)
    present = by_agent(scene.present)
    observed = units.to_paths(scene)
    gaps = Gaps.of(seen)
    if not config.anchor:
        reach = ~seen * units.spread[:, None, None]
        no_roam = jnp.zeros(seen.shape[:2])
        return Anchor(observed, seen, present, gaps, (), reach, no_roam, units.spread)

    line, ever_seen = gaps.line(observed), seen.any(-1)
    if formation is None:
        guess = mean_where(observed, seen[:, :, None], (1, 3))[:, None, :, None]
    else:
        guess = formation.expect(line, ever_seen)
    sharp = gaps.bends(observed, _SHARP)
    calmer = [
        bend - sharp[end]
        for span in (_CALM, *_PRECISE_SPANS * config.precise)
        for end, bend in enumerate(gaps.bends(observed, span))
    ]
    # Quadratic at a gap's edge, so that a correction never puts a kink there.
    reach = 0.5 * gaps.depth**2 / (gaps.depth + 1.5)
    heading = None
    if config.turned:  # That of the deepest gaps, where the error is.
        motion = gaps.chord(observed) + sum(gaps.edge_velocities(observed, 2)) / 2
        heading = Heading.along(mean_where(motion, ((reach + 0.01) * present)[:, :, None], 3))
    return Anchor(
        path=jnp.where(ever_seen[..., None, None], line, guess),
        seen=seen,
        present=present,
        gaps=gaps,
        bends=(*sharp, *calmer),
        reach=jnp.where(ever_seen[..., None], reach, _UNSEEN_REACH),
        roam=~ever_seen * units.spread[:, None] / 3,
        spread=units.spread,
        heading=heading,
    )


def token_features(
    anchor: Anchor, scene: Scene, config: ModelConfig, landmarks: bool
) -> Float[Array, "batch agents tokens features"]:
    """Per token: what changes quickly, frame by frame, and the mean of what changes slowly."""
    path, gaps, patch = anchor.to_agent(anchor.path), anchor.gaps, config.patch
    position = 2 * anchor.path / anchor.spread[:, None, None, None]
    quick = [anchor.seen[:, :, None], anchor.present[:, :, None]]
    slow = [position]
    if config.anchor:
        into, out_of = gaps.edge_velocities(path, _SHARP)
        in_gap = ~anchor.seen[:, :, None]
        crowd = mean_where(anchor.path, anchor.seen[:, :, None], (1, 3))[:, None, :, None]
        own_mean = mean_where(path, anchor.present[:, :, None], 3)[..., None]
        timing = jnp.stack([gaps.since, gaps.until, gaps.depth], 2)
        quick += [_soften(steps(path)), _soften(3 * (out_of - into)) * ~in_gap]
        slow += [
            anchor.to_agent(position - 2 * crowd / anchor.spread[:, None, None, None]),
            _soften((path - own_mean) / 8),
            *(_soften(velocity) for velocity in (into, out_of, *gaps.edge_velocities(path, _CALM))),
            _soften((at(path, gaps.before) - path) / 8),
            _soften((at(path, gaps.after) - path) / 8),
            jnp.log1p(timing) / 2,
            jnp.minimum(timing, 1),
            jnp.log1p(length(steps(path)))[:, :, None],
            _track_traits(anchor, scene.fps)[..., None],
        ]
        if config.precise:  # On a log scale, as a smooth path turns a thousand times less.
            slow += [
                jnp.arcsinh(30 * anchor.to_agent(bend) / (1 + anchor.reach[:, :, None])) / 2
                for bend in anchor.bends[:4]
            ]
    else:
        quick.append(_soften(anchor.observed_steps()[0]))

    batch, agents, _, frames = path.shape
    tokens = frames // patch
    share = (
        anchor.present[:, :, None]
        / jnp.maximum(anchor.present @ np.kron(np.eye(tokens), np.ones((patch, patch))), 1)[
            :, :, None
        ]
    )
    # Patches are averaged by a matrix product, which beats a reduction over so short an axis.
    pool = np.kron(np.eye(tokens), np.ones((patch, 1)))
    by_token = [
        *(
            (part * anchor.present[:, :, None]).reshape(batch, agents, -1, tokens, patch)
            for part in quick
        ),
        *(jnp.matmul(part * share, pool, precision="highest")[..., None] for part in slow),
    ]
    if landmarks:  # Waves over the court, which tell places apart more sharply than x and y do.
        phase = by_token[len(quick)] * np.array([2.0, 4.5], np.float32)
        by_token += [jnp.sin(phase), jnp.cos(phase)]
    if anchor.heading is not None:
        by_token.append(_surroundings(anchor, anchor.heading, scene.team, pool, share)[..., None])
    return jnp.concatenate(
        [part.swapaxes(2, 3).reshape(batch, agents, tokens, -1) for part in by_token],
        -1,
        dtype=float,
    )


def _surroundings(
    anchor: Anchor, heading: Heading, team: Array, pool: np.ndarray, share: Array
) -> Float[Array, "batch agents features tokens"]:
    """The heading; and where the neighbours, those in view and the ball are and go, along it."""
    motion = jnp.stack([anchor.path, steps(anchor.path)], 2)  # [batch, agents, 2, 2, time]
    motion = jnp.matmul(motion * share[:, :, None], pool, precision="highest")
    in_view = (anchor.seen * share[:, :, 0]) @ pool  # [batch, agents, tokens]
    place = motion[:, :, 0]
    apart = dot(place[:, :, None] - place[:, None], place[:, :, None] - place[:, None])
    counts = in_view[:, None] * ~jnp.eye(place.shape[1], dtype=bool)[..., None]
    closeness = (1 + apart / 4) ** -0.5
    weights = [counts * closeness**falloff for falloff in _NEIGHBOUR_FALLOFFS]
    weight = jnp.stack([*weights, counts, counts * (team == BALL)[:, None, :, None]], 2)
    weight /= weight.sum(3, keepdims=True) + 1e-12  # [batch, agents, kinds, others, tokens]
    others = jnp.einsum("bnkmp,bmqcp->bnkqcp", weight, motion, precision="highest")
    relative = others - weight.sum(3)[:, :, :, None, None] * motion[:, :, None]
    relative = jnp.arcsinh(heading.to_agent(relative) * np.array([0.1, 2.0])[:, None, None])
    direction = jnp.stack(heading, 2)[..., None] * jnp.ones(place.shape[-1])
    return jnp.append(relative.reshape(*place.shape[:2], -1, place.shape[-1]), direction, 2)


def _soften(vectors: Paths) -> Paths:
    """Keeps directions, and shrinks great lengths to their root."""
    return vectors * (1 + length(vectors)[:, :, None] / 2) ** -0.5


def _track_traits(anchor: Anchor, fps: Float[Array, " batch"]) -> Float[Array, "batch agents 8"]:
    """How noisy a track is, whether it moves with the others, and the scene's scales."""
    step, stepped = anchor.observed_steps()
    others = (step.sum(1, keepdims=True) - step) / jnp.maximum(
        stepped.sum(1, keepdims=True) - stepped, 1
    )[:, :, None]
    turned = stepped & jnp.roll(stepped, 1, axis=-1)
    turn, others_turn = steps(step), steps(others)

    def agreement(first: Paths, second: Paths, where: Array) -> Array:
        power = (dot(first, first) + dot(second, second)) / 2
        return mean_where(dot(first, second), where, 2) / (mean_where(power, where, 2) + 1e-3)

    traits = [
        jnp.log(mean_where(length(turn), turned, 2) + 0.01) / 2 + 1,
        agreement(turn, jnp.roll(turn, 1, axis=-1), turned & jnp.roll(turned, 1, axis=-1)),
        agreement(step, others, stepped),
        agreement(turn, others_turn, turned),
        anchor.unseen,
        jnp.log(anchor.spread / 50)[:, None],
        (fps > 0)[:, None],
        jnp.log(jnp.where(fps > 0, jnp.clip(fps, 0.3, 60), 5) / 5)[:, None],
    ]
    return jnp.stack(jnp.broadcast_arrays(*traits), -1, dtype=float)
