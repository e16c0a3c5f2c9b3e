"""Every opinion on a recording's gaps: the interpolations, the guides and the network."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax import interpolation
from unimtd_jax.guides import companions, precedents, smooth, velocity
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference.network import Network
from unimtd_jax.inference.readout import Answer
from unimtd_jax.tracks import Positions, RowFlags, Tracks

GUIDES = ("linear", "pchip", "velocity", *companions.KINDS, *precedents.KINDS)
OPINIONS = (*GUIDES, "network")


class Evidence(NamedTuple):
    gaps: Gaps
    smooth: Positions  # At the gaps' rows; the network's answer for a track that is never seen.
    bends: Float[np.ndarray, "gap_rows opinions coordinates"]  # Each one's, from the smooth fill.
    unexplained: Float[np.ndarray, " gaps"]  # By the companions.
    answer: Answer


def gather(
    network: Network, tracks: Tracks, asked: RowFlags, kernel: smooth.Kernel, heard: Collection[str]
) -> Evidence:
    """On the rows `asked`. Guides that are not among `heard` are spared, and bend nothing."""
    every_gap = gaps = Gaps.of(tracks, tracks.wanted)
    every_smoother = smoothers = smooth.smoothers(tracks, every_gap, kernel)
    line = interpolation.linear(tracks)
    filled = smooth.smooth(tracks, smoothers, line)
    if asked is not tracks.wanted:
        gaps = Gaps.of(tracks, asked)
        smoothers = smooth.smoothers(tracks, gaps, kernel)
    rows = gaps.rows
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

    # The guides are mostly NumPy, which lets the network's thread run beside them.
    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(each) for each in (ask_companions, ask_the_other_guides)]
        answer = network.answer(tracks, gaps, filled, smoothers)
        for each in asking:
            each.result()
    bends[:, of("network")] = (answer.position - base)[:, None]
    bends[tracks.flat[tracks.track[rows]], :, 2:] = 0
    base = np.where(np.isnan(base), answer.position, base)
    return Evidence(gaps, base, np.nan_to_num(bends, copy=False), unexplained, answer)
