"""Every opinion on a recording's gaps: the interpolations, the guides and the network."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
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


def gather(tracks: Tracks, gaps: Gaps, kernel: smooth.Kernel, heard: Collection[str]) -> Evidence:
    """From the guides. Those that are not among `heard` are spared, and bend nothing."""
    every_gap, rows = gaps, gaps.rows
    every_smoother = smoothers = smooth.smoothers(tracks, gaps, kernel)
    if tracks.wanted[rows].sum() < tracks.wanted.sum():  # These are trials, beside the real gaps.
        every_gap = Gaps.of(tracks, tracks.wanted)
        every_smoother = smooth.smoothers(tracks, every_gap, kernel)
    line = interpolation.linear(tracks)
    filled = smooth.smooth(tracks, every_smoother, line)
    base, unexplained = filled[rows], np.ones(len(gaps.track))
    bends = np.zeros((len(rows), len(OPINIONS), tracks.coordinates), np.float32)

    def of(*kinds: str) -> slice:
        return slice(OPINIONS.index(kinds[0]), OPINIONS.index(kinds[-1]) + 1)

    def ask_companions() -> None:
        if any(kind in heard for kind in companions.KINDS):
            found = companions.companions(tracks, every_gap, every_smoother, filled)
            bends[:, of(*companions.KINDS)] = found.bends[np.searchsorted(every_gap.rows, rows)]
            unexplained[:] = found.unexplained[
                np.searchsorted(every_gap.first, gaps.first, "right") - 1
            ]

    def ask_the_other_guides() -> None:
        bends[:, of("linear")] = (line[rows] - base)[:, None]
        if len(open_ends := np.flatnonzero(np.repeat(gaps.edges == 1, gaps.length))):
            ahead = velocity.constant_velocity(tracks, gaps.take(gaps.edges == 1), line)
            bends[open_ends, OPINIONS.index("velocity")] = ahead - base[open_ends]
        if "pchip" in heard:
            bends[:, of("pchip")] = (interpolation.pchip(tracks)[rows] - base)[:, None]
        if any(kind in heard for kind in precedents.KINDS):
            bends[:, of(*precedents.KINDS)] = precedents.precedents(tracks, gaps, smoothers, filled)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask_companions)
        ask_the_other_guides()
        asking.result()
    bends[tracks.flat[tracks.track[rows]], :, 2:] = 0
    return Evidence(gaps, smoothers, filled, np.nan_to_num(bends, copy=False), unexplained)
