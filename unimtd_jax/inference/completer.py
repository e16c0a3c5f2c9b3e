"""A trained model that completes arrays, tables and tracks of any size."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from unimtd_jax.config import MeshConfig
from unimtd_jax.data.formats.arrays import ArrayRecording
from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.result import Result
from unimtd_jax.data.tracks import Tracks
from unimtd_jax.errors import InputError
from unimtd_jax.inference import check, pyramid
from unimtd_jax.inference.court import fit_to_court
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.inference.stitch import Estimate, Job, stitch
from unimtd_jax.inference.windows import most_at_once
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import NO_TEAM
from unimtd_jax.weights import Card, Variables

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLES = 1000
MAX_SAMPLED_POINTS = 400_000_000
_SEATS = (6, 12, 24)


@dataclasses.dataclass(frozen=True)
class Completion:
    """Without the first axis if the input had none."""

    xy: Float[np.ndarray, "scenes time agents 2"]  # Observed values are bit for bit as given.
    radius: Float[np.ndarray, "scenes time agents"]  # Holds the truth nine times in ten.
    samples: Float[np.ndarray, "scenes samples time agents 2"] | None = None
    weight: Float[np.ndarray, "scenes samples agents"] | None = None


class Completer:
    """`module` and `variables` are the plain Flax model, for `jit`, `vmap` and `grad`."""

    def __init__(
        self, card: Card, variables: Variables, mesh: MeshConfig | None = None, refine: bool = True
    ) -> None:
        self.card, self.variables = card, variables
        self.module = UniMTD(card.config.model, card.court)
        self.sampler = Sampler(self.module, variables, mesh, refine)

    def complete(
        self,
        xy: Any,
        present: Any = None,
        team: Any = None,
        *,
        samples: int = 0,
        horizon: int = 0,
        max_gap: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Completion:
        """Fills each NaN of `xy`, `[scenes, time, agents, 2]`. `options` include `fps`."""
        recording = ArrayRecording(
            {"xy": xy, "present": present, "team": team}, ReadOptions(**options)
        )
        arrays = recording.to_arrays(
            self.complete_tracks(recording.tracks, samples, horizon, max_gap, seed)
        )
        return Completion(
            arrays["xy"], arrays["radius"], arrays.get("samples"), arrays.get("weight")
        )

    def complete_table(
        self,
        table: "pd.DataFrame",
        *,
        samples: int = 0,
        horizon: int = 0,
        max_gap: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> "pd.DataFrame":
        """A completed copy of a long or wide table. `options` are the fields of `ReadOptions`."""
        from unimtd_jax.data.formats import providers, sheet

        recording = providers.interpret(sheet.from_frame(table), ReadOptions(**options))
        return recording.to_frame(
            self.complete_tracks(recording.tracks, samples, horizon, max_gap, seed)
        )

    def scene(self, xy: Any, team: Any = None, fps: float | None = None) -> Scene:
        """Windows, `[scenes, time, agents, 2]` with NaN where hidden, as `module` takes them."""
        xy, court = np.asarray(xy, float), self.card.court
        origin = court.origin if court else np.nanmean(xy, (1, 2), keepdims=True)
        observed = np.isfinite(xy).all(-1)
        teams = np.broadcast_to(NO_TEAM if team is None else team, observed.shape[::2])
        rate = np.full(len(xy), court.fps if court else fps or 0)
        return Scene(
            *map(jnp.asarray, (xy - origin, observed, np.ones_like(observed), teams, rate))
        )

    def complete_tracks(
        self,
        tracks: Tracks,
        samples: int = 0,
        horizon: int = 0,
        max_gap: int | None = None,
        seed: int = 0,
    ) -> Result:
        for name, value, most in (
            ("samples", samples, MAX_SAMPLES),
            ("horizon", horizon, 10**6),
            ("max_gap", max_gap or 0, 2**62),
            ("seed", seed, 2**32 - 1),
        ):
            if not isinstance(value, numbers.Integral) or not 0 <= value <= most:
                raise InputError(f"{name} must be a whole number from 0 to {most:,}, not {value}.")
        if not tracks.observed.any():
            raise InputError("No position is observed, so there is nothing to go by.")
        wanted = tracks.hidden
        if max_gap is not None:
            _, lengths = tracks.runs(wanted)
            wanted[wanted] = np.repeat(lengths <= max_gap, lengths)
        if horizon:
            tracks, forecast = tracks.extended(horizon)
            asked, wanted = wanted, forecast & tracks.present
            wanted[~forecast] = asked
        if samples * len(wanted) > MAX_SAMPLED_POINTS:
            raise InputError(
                f"{samples} samples of {len(wanted):,} positions exceed the limit of "
                f"{MAX_SAMPLED_POINTS:,}."
            )

        with tqdm(desc="complete", total=0, unit="window", delay=3, leave=False) as bar:
            estimate = self._estimate(tracks, wanted, samples, seed, bar)
        known = ~np.isnan(estimate.xy[:, 0])
        columns = {
            "filled": wanted & known,
            "radius": np.where(known, estimate.radius, np.nan).astype(np.float32),
        }
        draws = (estimate.departures, estimate.weight) if samples else (None, None)
        return Result(tracks, estimate.xy, wanted & known, columns, *draws)

    def _estimate(
        self, tracks: Tracks, wanted: np.ndarray, samples: int, seed: int, bar: Any
    ) -> Estimate:
        court, frames, slot = self.card.court, self.module.config.window, None
        if court:
            tracks, slot = fit_to_court(tracks, court)
        one_window = tracks.scene_frames.max() <= frames
        crowd = most_at_once(
            tracks, int(min(tracks.scene_frames.max(), max(frames, 10 * tracks.gap_length.max())))
        )
        sizes = (*_SEATS, max(len(court.team), _SEATS[-1])) if court else _SEATS
        seats = self.module.slots or next((size for size in sizes if size >= crowd), sizes[-1])
        windows = (
            len(tracks.scene_frames)
            if one_window and crowd <= seats
            else 2 + 2 * len(wanted) // (frames * seats)
        )
        job = Job(self.sampler, self.sampler.batch_size(windows), seats, samples, seed, slot, bar)
        quantile = None
        if samples and not one_window:
            # Weights cannot describe many gaps at once, so samples are drawn to be equally likely.
            strata = np.tile(
                (np.arange(samples, dtype=np.float32) + 0.5) / samples, (len(tracks.length), 1)
            )
            quantile = np.random.default_rng(seed).permuted(strata, axis=1)
        if court:
            return stitch(job, tracks, wanted, quantile)
        estimate = pyramid.fill(job, tracks, wanted, quantile)
        check.calibrate(job, tracks, wanted).apply(tracks, estimate)
        return estimate
