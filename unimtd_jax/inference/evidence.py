"""Every opinion on a recording's gaps: the interpolations, the guides and the network."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax import interpolation
from unimtd_jax.guides import companions, precedents, smooth
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.inference.network import Answer, Network
from unimtd_jax.tracks import Positions, RowFlags, Tracks

GUIDES = ("linear", "pchip", *companions.KINDS, *precedents.KINDS)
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
    every_gap = Gaps.of(tracks, tracks.wanted)
    smoothers = smooth.smoothers(tracks, every_gap, kernel)
    line = interpolation.linear(tracks)
    filled = smooth.smooth(tracks, smoothers, line)
    refined = filled
    if with_companions := any(kind in heard for kind in companions.KINDS):
        # Companions have gaps too, so a first round fills those.
        refined = filled.copy()
        refined[every_gap.rows] += companions.companions(
            tracks, every_gap, smoothers, filled
        ).bends[:, 1]
    gaps = every_gap
    if asked is not tracks.wanted:
        gaps = Gaps.of(tracks, asked)
        smoothers = smooth.smoothers(tracks, gaps, kernel)

    rows = gaps.rows
    base, unexplained = filled[rows], np.ones(len(gaps.track))
    bends = np.zeros((len(rows), len(OPINIONS), tracks.coordinates), np.float32)

    def of(*kinds: str) -> slice:
        return slice(OPINIONS.index(kinds[0]), OPINIONS.index(kinds[-1]) + 1)

    bends[:, of("linear")] = (line[rows] - base)[:, None]
    if "pchip" in heard:
        bends[:, of("pchip")] = (interpolation.pchip(tracks)[rows] - base)[:, None]
    if with_companions:
        bends[:, of(*companions.KINDS)], unexplained = companions.companions(
            tracks, gaps, smoothers, refined
        )
    if any(kind in heard for kind in precedents.KINDS):
        bends[:, of(*precedents.KINDS)] = precedents.precedents(tracks, gaps, smoothers, filled)
    answer = network.answer(tracks, gaps, filled, smoothers)
    bends[:, of("network")] = (answer.position - base)[:, None]
    bends[tracks.flat[tracks.track[rows]], :, 2:] = 0
    base = np.where(np.isnan(base), answer.position, base)
    return Evidence(gaps, base, np.nan_to_num(bends, copy=False), unexplained, answer)
