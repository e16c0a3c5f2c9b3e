"""What the guides learn from a recording's trials, and pass on to the network."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides import smooth
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference import evidence, trials
from unimtd_jax.inference.blend import Blend
from unimtd_jax.inference.evidence import GUIDES, OPINIONS, Evidence
from unimtd_jax.tracks import Positions, Tracks

# The fewest trials inside tracks that can choose a kernel, and how many are drawn to make up.
_KERNEL_TRIALS = (15, 100)
# Beside the guides' blend, the network may add more or less of each of these.
_GATED = [OPINIONS.index(name) for name in ("cautious companions", "crowd", "home", "precedents")]
_MOST_SPEED_STEPS = 200_000


class Steering(NamedTuple):
    """`scene.Guidance`, before it is cut into windows."""

    path: Positions  # At every row.
    bends: Float[np.ndarray, "gap_rows bends coordinates"]
    traits: Float[np.ndarray, "gaps traits"]


class Lessons(NamedTuple):
    """Only these few numbers are pooled over a file's scenes."""

    kernel: smooth.Kernel
    blend: Blend  # Of the guides alone.
    # On the trials, the log of the error over the line's: of the blend, and of the smooth fill.
    log_errors: Float[np.ndarray, " 2"]

    def guides(self, off_camera: float) -> list[str]:
        """Those that are worth working out."""
        return self.blend.off_camera(off_camera, self.blend).heard

    def steer(self, tracks: Tracks, found: Evidence, off_camera: float = 0.0) -> Steering:
        """Stored weights depend on each bend and trait, and on their order."""
        gaps, blend = found.gaps, self.blend.off_camera(off_camera, self.blend)
        bend, path = blend.bend(tracks, found), found.filled.copy()
        path[gaps.rows] += bend
        bends = np.zeros((len(bend), 1 + len(_GATED), tracks.coordinates), np.float32)
        bends[:, 0] = bend
        for place, opinion in enumerate(_GATED, 1):
            if blend.weights[:, opinion].any():  # Or it is spared in the real gaps.
                bends[:, place] = found.bends[:, opinion]
        weights = blend.kind(tracks, gaps) @ blend.weights
        of_file = (1, *self.log_errors, off_camera)
        traits = np.c_[
            np.tile(of_file, (len(gaps.track), 1)),
            np.log(found.unexplained) / 2,
            *(
                weights[:, [name in each for each in OPINIONS]].sum(1)
                for name in ("companions", "precedents")
            ),
            _log_restlessness(tracks)[gaps.track],
        ]
        return Steering(path, bends, traits.astype(np.float32))


def study(
    tracks: Tracks, gaps: Gaps, heard: Collection[str], count: int
) -> tuple[Lessons, tuple[trials.Trials, Evidence] | None]:
    """From up to `count` trials like `gaps`; which it returns too, if the guides were tried."""
    rng = np.random.default_rng(0)
    drawn = for_kernel = trials.draw_trials(tracks, trials.Pattern.of(gaps), count, rng)
    if drawn is None or (drawn.gaps.edges == 2).sum() < _KERNEL_TRIALS[0]:
        usual = trials.draw_trials(tracks, trials.Pattern.usual(), _KERNEL_TRIALS[1], rng)
        for_kernel = usual or drawn
    kernel, guides = smooth.Kernel.usual(tracks), [name for name in GUIDES if name in heard]
    if for_kernel:
        kernel = smooth.choose_kernel(for_kernel.tracks, for_kernel.gaps, for_kernel.truth)
    if not (drawn and guides):
        return Lessons(kernel, Blend.prior(guides), np.zeros(2)), None
    every_gap = Gaps.of(drawn.tracks, drawn.tracks.wanted)
    found = evidence.gather(drawn.tracks, drawn.gaps, kernel, guides, every_gap)
    blend = Blend.prior(guides).weighed(drawn.tracks, found, drawn.truth, guides)
    target = (drawn.truth - found.filled)[found.gaps.rows]
    line, *errors = (
        np.nansum(np.linalg.norm(target - bend, axis=1)) + 1e-300
        for bend in (found.bends[:, OPINIONS.index("linear")], blend.bend(drawn.tracks, found), 0)
    )
    return Lessons(kernel, blend, np.log(np.divide(errors, line)).clip(-4, 1)), (drawn, found)


def _log_restlessness(tracks: Tracks) -> Float[np.ndarray, " tracks"]:
    """Each track's mean step over that of its scene, which tells a keeper from a winger."""
    rows = np.arange(1, len(tracks.time), len(tracks.time) // _MOST_SPEED_STEPS + 1)
    step = np.linalg.norm(tracks.position[rows] - tracks.position[rows - 1], axis=1)
    counted = (tracks.track[rows] == tracks.track[rows - 1]) & ~np.isnan(step)
    total, count = (
        np.bincount(tracks.track[rows[counted]], each, len(tracks.length))
        for each in (step[counted], None)
    )
    of_scene = np.bincount(tracks.scene, total) / np.maximum(np.bincount(tracks.scene, count), 1)
    usual = of_scene[tracks.scene] + 1e-300
    return np.log((total / usual + 1) / (count + 1)).clip(-3, 3)
