"""A trained model that completes arrays, tables and tracks of any size."""

import dataclasses
import numbers
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from unimtd_jax import io
from unimtd_jax.config import MeshConfig
from unimtd_jax.errors import InputError
from unimtd_jax.inference import windows
from unimtd_jax.inference.court import fit_to_court
from unimtd_jax.inference.evidence import OPINIONS
from unimtd_jax.inference.fill import fill
from unimtd_jax.inference.network import Network
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.io.arrays import ArrayRecording
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.pitch import Pitch
from unimtd_jax.io.recording import Recording
from unimtd_jax.mesh import make_mesh
from unimtd_jax.model.unimtd import UniMTD
from unimtd_jax.scene import Scene
from unimtd_jax.tracks import NO_TEAM, Result, Tracks
from unimtd_jax.weights import Card, Variables

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLES = 1000
MAX_SAMPLED_POINTS = 400_000_000
# A larger crowd is split into neighbourhoods. More slots cost time, and gain only off camera.
_MOST_SLOTS, _LEAST_COURT_SLOTS = 12, 24


@dataclasses.dataclass(frozen=True)
class Completion:
    """Without the first axis if the input had none."""

    xy: Float[
        np.ndarray, "scenes time agents coordinates"
    ]  # Observed values are bit for bit as given.
    radius: Float[np.ndarray, "scenes time agents"]  # Holds the truth nine times in ten.
    samples: Float[np.ndarray, "scenes samples time agents coordinates"] | None = None
    weight: Float[np.ndarray, "scenes samples agents"] | None = None


class Completer:
    """`module` and `variables` are the plain Flax model, for `jit`, `vmap` and `grad`."""

    def __init__(
        self,
        card: Card,
        variables: Variables,
        mesh: MeshConfig | None = None,
        refine: bool = True,
        diffuse: bool = True,
        this_host: bool = False,
    ) -> None:
        self.card, self.variables = card, variables
        self.module = UniMTD(card.config.model, card.court)
        devices = make_mesh(mesh or MeshConfig(), this_host)
        self.sampler = Sampler(self.module, variables, devices, refine, diffuse)

    def complete(
        self,
        xy: Any,
        present: Any = None,
        team: Any = None,
        *,
        time: Any = None,
        samples: int = 0,
        seed: int = 0,
        **options: Any,
    ) -> Completion:
        """Fills each NaN of an array.

        Args:
            xy: Positions, `[scenes, time, agents, 2 or 3]`. The first axis is optional.
            present: `[scenes, time, agents]`, false where an agent is not there.
            team: `[agents]`: 0 for the ball, and 1 and 2 for the teams.
            time: Seconds, `[time]` or `[scenes, time]`, if the frames are uneven.
            samples: How many plausible completions to draw.
            seed: Seeds the samples.
            **options: Any flag for reading a file, such as `fps`, `horizon`, `max_gap` or `pitch`.

        Returns:
            The estimate, its radius, and any samples with their weights.
        """
        given = {"xy": xy, "present": present, "team": team, "time": time}
        recording = ArrayRecording(given, ReadOptions(**options))
        arrays = recording.to_arrays(self._complete_recording(recording, samples, seed))
        return Completion(
            arrays["xy"], arrays["radius"], arrays.get("samples"), arrays.get("weight")
        )

    def complete_table(
        self, table: "pd.DataFrame", *, samples: int = 0, seed: int = 0, **options: Any
    ) -> "pd.DataFrame":
        """Fills a long or wide table.

        Args:
            table: Rows of times, agents and positions, as `unimtd complete` reads them.
            samples: How many completions to draw. The table then stands once for each.
            seed: Seeds the samples.
            **options: Any flag for reading a file, such as `fps`, `horizon` or `agent_column`.

        Returns:
            A copy with the positions filled, any new rows, and the columns `filled` and `radius`.
        """
        recording = io.from_table(table, ReadOptions(**options))
        return recording.to_frame(self._complete_recording(recording, samples, seed))

    def complete_dataset(self, dataset: Any, **options: Any) -> Any:
        """Fills a soccer provider's tracking data.

        Args:
            dataset: A kloppy `TrackingDataset`.
            **options: Any flag for reading a file, such as `max_gap` or `keep_estimates`.

        Returns:
            A new `TrackingDataset`, in which everyone who is on the pitch has a position.
        """
        recording = io.from_dataset(dataset, ReadOptions(**options))
        return recording.to_dataset(self._complete_recording(recording, 0, 0))

    def scene(self, xy: Any, team: Any = None, fps: float | None = None) -> Scene:
        """Windows as `module` takes them.

        Args:
            xy: Positions, `[scenes, 50, agents, 2]`, with NaN where hidden.
            team: `[agents]`: 0 for the ball, and 1 and 2 for the teams.
            fps: Frames a second, if known.

        Returns:
            A `Scene`, centred and in float32.
        """
        xy, court = np.asarray(xy, float), self.card.court
        origin = court.origin if court else np.nanmean(xy, (1, 2), keepdims=True)
        observed = np.isfinite(xy).all(-1)
        teams = np.broadcast_to(NO_TEAM if team is None else team, observed.shape[::2])
        rate = np.full(len(xy), court.fps if court else fps or 0)
        arrays: tuple[Any, ...] = xy - origin, observed, np.ones_like(observed), teams, rate
        return jax.tree.map(jnp.asarray, Scene(*arrays))

    def complete_tracks(
        self,
        tracks: Tracks,
        samples: int = 0,
        seed: int = 0,
        pitch: Pitch | None = None,
        heard: Collection[str] = OPINIONS,
    ) -> Result:
        """Fills the wanted rows, from the opinions that are `heard`."""
        for name, value, most in (("samples", samples, MAX_SAMPLES), ("seed", seed, 2**32 - 1)):
            if not isinstance(value, numbers.Integral) or not 0 <= value <= most:
                raise InputError(f"{name} must be a whole number from 0 to {most:,}, not {value}.")
        if not tracks.observed.any():
            raise InputError("No position is observed, so there is nothing to go by.")
        if samples * len(tracks.time) > MAX_SAMPLED_POINTS:
            raise InputError(
                f"{samples} samples of {len(tracks.time):,} positions exceed the limit of "
                f"{MAX_SAMPLED_POINTS:,}."
            )
        court, frames, identity = self.card.court, self.module.config.window, None
        most, centred = _MOST_SLOTS, self.module.config.centred
        if court:
            tracks, identity = fit_to_court(tracks, court, centred)
            trained_on = min(len(court.team), self.card.config.scenes.agents)
            most = trained_on if centred else max(len(court.team), _LEAST_COURT_SLOTS)
        slots = self.module.slots or windows.slots_for(tracks, most)
        # Weights cannot describe many gaps at once, so longer scenes get equally likely samples.
        weighted = bool(windows.fits_one_window(tracks, frames).all())
        about = tracks.scenes if court and weighted else 2 + len(tracks.time) // (frames * slots)
        batch = self.sampler.batch_size(about)
        with tqdm(desc="complete", total=0, unit="window", delay=3, leave=False) as bar:
            network = Network(
                self.sampler, batch, slots, samples, weighted, int(seed), identity, bar
            )
            return fill(network, tracks, pitch, heard)

    def _complete_recording(self, recording: Recording, samples: int, seed: int) -> Result:
        return self.complete_tracks(recording.tracks, samples, seed, recording.pitch)
