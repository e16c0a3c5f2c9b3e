"""Every opinion on a recording's gaps: the interpolations, the guides and the network."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax import interpolation
from unimtd_jax.guides import companions, precedents, smooth, velocity
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.tracks import Positions, Tracks

GUIDES = ("linear", "pchip", "velocity", *companions.KINDS, *precedents.KINDS)
OPINIONS = (*GUIDES, "network")


class Evidence(NamedTuple):
    gaps: Gaps
    smoothers: list[smooth.Smoother]
    filled: Positions  # The smooth fill, at every row. NaN in a track that is never seen.
    # Each guide's, from the smooth fill; and last, once it is asked, the network's correction.
    bends: Float[np.ndarray, "gap_rows opinions coordinates"]
    unexplained: Float[np.ndarray, " gaps"]  # By the companions.


def gather(
    tracks: Tracks,
    gaps: Gaps,
    kernel: smooth.Kernel,
    heard: Collection[str],
    every_gap: Gaps | None = None,
) -> Evidence:
    """From the guides. Those that are not among `heard` are spared, and bend nothing.

    If `gaps` are trials, `every_gap` has the real ones too, as companions need those filled.
    """
    rows, smoothers = gaps.rows, smooth.smoothers(tracks, gaps, kernel)
    cubic = interpolation.pchip(tracks)[rows] if "pchip" in heard else None  # While memory is free.
    every_smoother = smoothers if every_gap is None else smooth.smoothers(tracks, every_gap, kernel)
    filled, unexplained = interpolation.linear(tracks), np.ones(len(gaps.track))
    line = filled[rows]
    open_ends = np.flatnonzero(np.repeat(gaps.edges == 1, gaps.length))
    ahead = velocity.constant_velocity(tracks, gaps.take(gaps.edges == 1), filled)
    filled = smooth.smooth(tracks, every_smoother, filled)
    bends = np.zeros((len(rows), len(OPINIONS), tracks.coordinates), np.float32)

    def of(*kinds: str) -> slice:
        return slice(OPINIONS.index(kinds[0]), OPINIONS.index(kinds[-1]) + 1)

    bends[:, OPINIONS.index("linear")] = line - filled[rows]
    bends[open_ends, OPINIONS.index("velocity")] = ahead - filled[rows[open_ends]]
    if cubic is not None:
        bends[:, OPINIONS.index("pchip")] = cubic - filled[rows]
    if any(kind in heard for kind in precedents.KINDS):
        bends[:, of(*precedents.KINDS)] = precedents.precedents(tracks, gaps, smoothers, filled)
    if any(kind in heard for kind in companions.KINDS):
        followed, unexplained = companions.companions(
            tracks, every_gap or gaps, every_smoother, filled
        )
        if every_gap:
            followed = followed[np.searchsorted(every_gap.rows, rows)]
            unexplained = unexplained[np.searchsorted(every_gap.first, gaps.first, "right") - 1]
        bends[:, of(*companions.KINDS)] = followed
    bends[tracks.flat[tracks.track[rows]], :, 2:] = 0
    bends[np.isnan(bends)] = 0
    return Evidence(gaps, smoothers, filled, bends, unexplained)
