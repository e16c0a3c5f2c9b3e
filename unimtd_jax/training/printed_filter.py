"""The task of training the filter as printed: on its simulator, by its two likelihoods alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from unimtd_jax.filter.gaussians import Covariance, mahalanobis, to_vector
from unimtd_jax.filter.losses import NoisyTracks
from unimtd_jax.filter.printed import Gaussian, PrintedCycle, PrintedState
from unimtd_jax.training.filtering import FilterTask
from unimtd_jax.training.task import Metrics, Params, initial_params


class PrintedFilterTask(FilterTask):
    def init(self, key: PRNGKeyArray) -> Params:
        model = PrintedCycle(self.card.config.filter)
        state = model.blank_state(1)
        return initial_params(
            model.init(key, state, state.estimate, state.seen)["params"], self._init
        )

    def loss(
        self, params: Params, batch: NoisyTracks, key: PRNGKeyArray, progress: Float[Array, ""]
    ) -> tuple[Float[Array, ""], Metrics]:
        batch, pretraining = self.staged(batch, progress)

        def negative_log_likelihood(found: Gaussian) -> Array:
            squared, log_size = mahalanobis(to_vector(found.mean - batch.truth), found.covariance)
            return jnp.average(squared / 2 + log_size, weights=batch.weight)

        update, prediction = map(negative_log_likelihood, self._cycle(params, batch, pretraining))
        terms = {"update": update, "prediction": prediction}
        return prediction + jnp.where(pretraining, 0, update), terms

    def estimate(
        self, params: Params, tracks: NoisyTracks
    ) -> tuple[Float[Array, "tracks time 2"], Covariance, Float[Array, "tracks time"]]:
        return *self._cycle(params, tracks, teacher_forcing=False)[0], tracks.weight

    def _cycle(
        self, params: Params, tracks: NoisyTracks, teacher_forcing: Array | bool
    ) -> tuple[Gaussian, Gaussian]:
        """The posteriors and the priors, `[tracks, time, ...]`."""
        model = PrintedCycle(self.card.config.filter)

        def step(state: PrintedState, frame: tuple[Array, Array]) -> tuple:
            return model.apply({"params": params}, state, *frame, teacher_forcing)  # type: ignore[return-value]

        frames = tracks.observation.swapaxes(0, 1), tracks.seen.T
        found: tuple = jax.lax.scan(step, model.blank_state(len(tracks.seen)), frames)[1]
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
