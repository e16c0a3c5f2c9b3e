"""The whole model: a scene in; an estimate, its radius and weighted samples out."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Key, PRNGKeyArray

from unimtd_jax.config import Court, ModelConfig
from unimtd_jax.model import cdiff
from unimtd_jax.model.arrays import Paths, SamplePaths, by_agent
from unimtd_jax.model.decoder import Decoder
from unimtd_jax.model.encoder import Encoder, Encoding
from unimtd_jax.model.extensions import hypotheses
from unimtd_jax.model.extensions.anchor import Anchor, make_anchor
from unimtd_jax.model.extensions.corrector import Corrector
from unimtd_jax.model.extensions.denoiser import GatedDenoiser
from unimtd_jax.model.extensions.formation import STATS_PER_AGENT, Formation
from unimtd_jax.model.extensions.local_basis import LocalBasis
from unimtd_jax.model.layers import normalise
from unimtd_jax.model.proposal import Proposal, Starts
from unimtd_jax.model.units import Units
from unimtd_jax.scene import Scene


class Prediction(NamedTuple):
    """Observed points are as given. Absent ones mean nothing."""

    xy: Float[Array, "batch time agents 2"]
    radius: Float[Array, "batch time agents"]  # Holds the truth nine times in ten; 0 if observed.
    samples: Float[Array, "batch samples time agents 2"]
    weight: Float[Array, "batch samples agents"]  # Sums to 1 over the samples.


class UniMTD(nn.Module):
    """The model on one window, as a pure Flax module.

    Attributes:
        config: Its sizes and parts.
        court: With one, positions are measured from its origin. Without, from anywhere near.
        dtype: What the layers compute in. Weights and positions are always float32.
    """

    config: ModelConfig
    court: Court | None = None
    dtype: DTypeLike = jnp.float32

    @property
    def slots(self) -> int:
        """How many agents have an identity; 0 if they are interchangeable."""
        return len(self.court.team) if self.court and self.court.identities else 0

    def setup(self) -> None:
        self.encoder = Encoder(self.config, self.slots, self.dtype)
        self.decoder = Decoder(self.config, self.dtype)
        self.corrector = Corrector(2 * self.config.width, self.dtype)
        denoiser = GatedDenoiser if self.config.gated_denoiser else cdiff.Denoiser
        self.denoiser = denoiser(self.config, self.dtype)
        # Measured rather than trained. Radii are scaled for seen and for unseen agents.
        self.radius_scale = self.variable("measured", "radius_scale", jnp.ones, 2)
        if self.slots:
            stats = self.slots * STATS_PER_AGENT
            self.formation_mean = self.variable("measured", "formation_mean", jnp.zeros, stats)
            self.formation_covariance = self.variable(
                "measured", "formation_covariance", jnp.eye, stats
            )

    def __call__(
        self,
        scene: Scene,
        key: PRNGKeyArray | Key[Array, " batch"],
        samples: int = 0,
        quantile: Float[ArrayLike, "batch agents samples"] | None = None,
        refine: bool = True,
        diffuse: bool = True,
    ) -> Prediction:
        """Completes `scene`.

        Args:
            scene: A batch of windows of `config.window` frames.
            key: Draws the samples' noise: one key for each scene, or one that they share. The
                estimate and its radius do not depend on it.
            samples: How many completions to draw. They take the likeliest starts, and carry their
                weights.
            quantile: In [0, 1). With it, each sample takes the start at that point of the
                cumulative weight instead, and all are equally likely.
            refine: False returns the starts, without the corrector or diffusion.
            diffuse: False stops after the corrector.

        Returns:
            The estimate, its 90% radius, the samples and their weights, in the scene's unit.
        """
        scene = checked(scene, self)
        units = self.units(scene)
        anchor, encoding = self.encode(scene, units)
        proposal = self.decoder(encoding.features[-1], encoding.context, anchor)
        if_seen, if_unseen = self.radius_scale.value
        scale = jnp.where(anchor.unseen, if_unseen, if_seen)
        proposal = proposal._replace(radius=proposal.radius * scale[..., None])

        def finish(paths: Paths) -> Float[Array, "batch time agents 2"]:
            return jnp.where(
                (scene.observed & scene.present)[..., None], scene.xy, units.to_xy(paths)
            )

        scene_keys = key if jax.random.key_data(key).ndim > 1 else key[None]
        choice_key, noise_key = jax.vmap(jax.random.split, out_axes=1)(scene_keys)
        batch, agents = scene.team.shape
        if quantile is None:
            keys, alike = _key_per_agent(choice_key, agents), self.interchangeable(anchor)
            index, weight = hypotheses.likeliest(proposal.logits, alike, keys, samples)
        else:
            chex.assert_shape(quantile, (batch, agents, samples))
            index, weight = hypotheses.at_quantiles(proposal.logits, jnp.asarray(quantile))
        starts = hypotheses.pick(proposal, index)
        if samples and refine and self.config.cdiff:
            local_basis, cache = self.prepare_diffusion(proposal, anchor, starts)
            paths = self._diffuse(local_basis, cache, noise_key) if diffuse else local_basis.origin
        else:
            paths = hypotheses.to_paths(proposal, starts)
        return Prediction(
            xy=finish(proposal.estimate),
            radius=by_agent(proposal.radius * units.mean_step[:, None, None]),
            samples=jax.vmap(finish, 2, 1)(paths),
            weight=by_agent(weight),
        )

    def units(self, scene: Scene) -> Units:
        return Units.of(checked(scene, self), self.court, self.config)

    def anchor(self, scene: Scene, units: Units) -> Anchor:
        formation = None
        if self.slots:
            formation = Formation(self.formation_mean.value, self.formation_covariance.value)
        return make_anchor(scene, units, self.config, formation)

    def encode(self, scene: Scene, units: Units | None = None) -> tuple[Anchor, Encoding]:
        """Runs the encoder alone.

        Args:
            scene: A batch of windows of `config.window` frames.
            units: By default the court's, or those of the scene's observed points.

        Returns:
            The anchor, and each block's features, open tokens and routing.
        """
        scene = checked(scene, self)
        anchor = self.anchor(scene, self.units(scene) if units is None else units)
        return anchor, self.encoder(scene, anchor)

    def interchangeable(self, anchor: Anchor) -> Bool[Array, "batch agents"]:
        """Agents that the model cannot tell from their unseen team-mates."""
        return anchor.unseen & (not self.slots)

    def prepare_diffusion(
        self, proposal: Proposal, anchor: Anchor, starts: Starts
    ) -> tuple[LocalBasis, Array]:
        """CDiff's basis around `starts`, once they are corrected; and its cache."""
        starts = lax.stop_gradient(starts)
        if self.config.corrector:
            paths, features = self.corrector(proposal, anchor, starts)
        else:
            paths = hypotheses.to_paths(proposal, starts)
            features = normalise(proposal.summary)[:, :, None]
        local_basis = LocalBasis.around(self.config, proposal, anchor, paths)
        return local_basis, self.denoiser.cache(proposal, features)

    def _diffuse(self, local_basis: LocalBasis, cache: Array, keys: Array) -> SamplePaths:
        config, start = self.config, local_basis.start
        shape = (config.cdiff_steps, *start.shape[2:])
        draw = jax.vmap(lambda key: jax.random.normal(key, shape), out_axes=1)
        noise = jax.vmap(draw, out_axes=1)(_key_per_agent(keys, start.shape[1]))
        if self.is_initializing():  # Weights cannot be made inside a scan.
            self.denoiser(start, start, jnp.array(0), cache)
        denoiser, weights = self.denoiser.unbind()
        predict_noise: Any = functools.partial(denoiser.apply, weights, cache=cache)
        schedule = cdiff.Schedule.of(config)
        return local_basis.to_paths(
            cdiff.denoise(predict_noise, schedule, start, noise, local_basis.free)
        )


def checked(scene: Scene, model: UniMTD) -> Scene:
    """`scene` as JAX arrays, once its shapes and types are those that `model` takes."""
    scene = jax.tree.map(jnp.asarray, scene)
    chex.assert_shape(scene.xy, (None, model.config.window, model.slots or None, 2))
    batch, frames, agents, _ = scene.xy.shape
    chex.assert_shape([scene.observed, scene.present], (batch, frames, agents))
    chex.assert_shape([scene.team, scene.fps], [(batch, agents), (batch,)])
    dtypes = [each.dtype for each in (scene.xy, scene.observed, scene.present, scene.team)]
    chex.assert_type(dtypes, [float, bool, bool, int])
    # With positions that `jit` has closed over, JAX 0.7.2 folds the anchor to wrong constants.
    xy = lax.optimization_barrier(scene.xy)
    return dataclasses.replace(scene, xy=xy, fps=scene.fps.astype(float))


def _key_per_agent(keys: Array, agents: int) -> Array:
    """`[batch, agents]` keys, which do not depend on how many agents pad the scene."""
    fold_in_agents = jax.vmap(jax.random.fold_in, (None, 0))
    return jax.vmap(fold_in_agents, (0, None))(keys, jnp.arange(agents))
