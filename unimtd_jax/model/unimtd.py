"""The whole model: a scene in; an estimate, its radius and weighted samples out."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from unimtd_jax.config import Court, ModelConfig
from unimtd_jax.model import cdiff
from unimtd_jax.model.anchor import Anchor, Units, by_agent, make_anchor
from unimtd_jax.model.correction import Corrector, SamplePaths
from unimtd_jax.model.decoder import Decoder, Proposal, Starts
from unimtd_jax.model.encoder import Encoder, Encoding
from unimtd_jax.model.formation import STATS_PER_AGENT, Formation
from unimtd_jax.scene import Scene


class Prediction(NamedTuple):
    """Observed points are as given. Absent ones mean nothing."""

    xy: Float[Array, "batch time agents 2"]
    radius: Float[Array, "batch time agents"]
    samples: Float[Array, "batch samples time agents 2"]
    weight: Float[Array, "batch samples agents"]


class UniMTD(nn.Module):
    """With a `court`, positions are measured from its origin. Without, from anywhere near."""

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
        self.denoiser = cdiff.Denoiser(self.config, self.dtype)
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
        key: PRNGKeyArray,
        samples: int = 0,
        quantile: Float[Array, "batch agents samples"] | None = None,
        refine: bool = True,
    ) -> Prediction:
        """Completes `scene`. Every scene of the batch uses the same noise.

        Samples take the likeliest starts, and carry their weights. With `quantile`, in [0, 1), they
        take the start at that point of the cumulative weight instead, and are equally likely.
        `refine=False` returns the starts without CDiff.
        """
        units = self.units(scene)
        anchor, encoding = self.encode(scene, units)
        proposal = self.decoder(encoding.features[-1], encoding.context, anchor)
        if_seen, if_unseen = self.radius_scale.value
        scale = jnp.where(anchor.unseen, if_unseen, if_seen)
        proposal = proposal._replace(radius=proposal.radius * scale[..., None])

        def finish(paths: Array) -> Array:
            return jnp.where(
                (scene.observed & scene.present)[..., None], scene.xy, units.to_xy(paths)
            )

        choice_key, noise_key = jax.random.split(key)
        index, weight = self._choose_starts(proposal.logits, anchor, choice_key, samples, quantile)
        if samples and refine and self.config.cdiff:
            paths = self._refine(proposal, anchor, proposal.pick(index), noise_key)
        else:
            paths = proposal.paths(proposal.pick(index))
        return Prediction(
            xy=finish(proposal.estimate),
            radius=by_agent(proposal.radius * units.pace[:, None, None]),
            samples=jax.vmap(finish, 2, 1)(paths),
            weight=by_agent(weight),
        )

    def units(self, scene: Scene) -> Units:
        return Units.of(scene, self.court, self.config.symmetric)

    def anchor(self, scene: Scene, units: Units) -> Anchor:
        formation = None
        if self.slots:
            formation = Formation(self.formation_mean.value, self.formation_covariance.value)
        return make_anchor(scene, units, self.config, formation)

    def encode(self, scene: Scene, units: Units | None = None) -> tuple[Anchor, Encoding]:
        anchor = self.anchor(scene, self.units(scene) if units is None else units)
        return anchor, self.encoder(scene, anchor)

    def interchangeable(self, anchor: Anchor) -> Bool[Array, "batch agents"]:
        """Agents that the model cannot tell from their unseen team-mates."""
        return anchor.unseen & (not self.slots)

    def prepare_diffusion(
        self, proposal: Proposal, anchor: Anchor, starts: Starts
    ) -> tuple[cdiff.Chart, Array]:
        """CDiff's coordinates around `starts`, and its cache."""
        paths, features = self.corrector(proposal, anchor, lax.stop_gradient(starts))
        chart = cdiff.Chart.around(self.config, proposal, anchor, paths)
        return chart, self.denoiser.cache(proposal, features)

    def _refine(
        self, proposal: Proposal, anchor: Anchor, starts: Starts, key: PRNGKeyArray
    ) -> SamplePaths:
        config, schedule = self.config, cdiff.Schedule.of(self.config)
        chart, cache = self.prepare_diffusion(proposal, anchor, starts)
        _, agents, samples, *_ = starts.shape
        shape = (config.cdiff_steps, samples, 2, len(chart.waves))
        noise = jax.vmap(lambda key: jax.random.normal(key, shape), out_axes=1)(
            _key_per_agent(key, agents)
        )
        if self.is_initializing():  # Weights cannot be made inside a scan.
            self.denoiser(noise[0] * chart.free, jnp.array(0), cache)
        denoiser, weights = self.denoiser.unbind()

        def predict_noise(state: cdiff.State, step: cdiff.Step) -> cdiff.State:
            clean = jnp.asarray(denoiser.apply(weights, state, step, cache))
            return schedule.noise_in(state, clean, step)

        return chart.to_paths(cdiff.denoise(predict_noise, schedule, noise, chart.free))

    def _choose_starts(
        self, logits: Array, anchor: Anchor, key: PRNGKeyArray, samples: int, quantile: Array | None
    ) -> tuple[Int[Array, "batch agents samples"], Float[Array, "batch agents samples"]]:
        _, agents, count = logits.shape
        chance = nn.softmax(logits)
        if quantile is not None:
            index = (jnp.cumsum(chance, -1)[:, :, None, :-1] <= quantile[..., None]).sum(-1)
            return index, jnp.ones_like(quantile) / max(samples, 1)
        # Starts of one index were trained to fit together, so they stay in order if all are used.
        rank = logits if samples < count else -jnp.arange(count, dtype=float)
        # Noise sends interchangeable agents to different places within one sample.
        noise = jax.vmap(lambda key: jax.random.gumbel(key, (count,)))(_key_per_agent(key, agents))
        rank = jnp.where(self.interchangeable(anchor)[..., None], logits + noise, rank)
        turn = np.arange(samples) % count
        index = jnp.argsort(-rank, axis=-1)[..., turn]
        weight = jnp.take_along_axis(chance, index, -1) / np.bincount(turn)[turn]
        return index, weight / weight.sum(-1, keepdims=True)


def _key_per_agent(key: PRNGKeyArray, agents: int) -> PRNGKeyArray:
    """Keys that do not depend on how many agents pad the scene."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(agents))
