"""Lines and cubics through every track at once, at the true times. All hold at a track's ends."""

import numpy as np

from unimtd_jax.tracks import Positions, RowFlags, Tracks


def linear(
    tracks: Tracks, values: np.ndarray | None = None, known: RowFlags | None = None
) -> np.ndarray:
    """Fills `values` (the positions), `[rows, ...]`, from the rows `known` (the observed ones).

    A track with no such row stays as it is.
    """
    filled = (tracks.position if values is None else values).copy()
    rows, before, after = _between(tracks, tracks.observed if known is None else known)
    share, _ = _progress(tracks, rows, before, after)
    share = share.reshape(-1, *[1] * (filled.ndim - 1)).astype(filled.dtype)
    filled[rows] = filled[before] + share * (filled[after] - filled[before])
    return filled


def spline(tracks: Tracks) -> Positions:
    """The natural cubic spline."""
    from scipy.linalg import solve_banded

    knots, span, slope, joined = _segments(tracks)
    if len(knots) < 3:
        return linear(tracks)
    # One tridiagonal system gives the velocity at every knot of every track.
    pull = joined / span
    total = np.append(pull, 0) + np.append(0, pull)
    bands = np.stack([np.append(0, pull), np.where(total > 0, 2 * total, 1), np.append(pull, 0)])
    pulled = 3 * slope * pull[:, None]
    target = np.pad(pulled, ((0, 1), (0, 0))) + np.pad(pulled, ((1, 0), (0, 0)))
    return _hermite(tracks, knots, solve_banded((1, 1), bands, target))


def pchip(tracks: Tracks) -> Positions:
    """The cubic of Fritsch and Butland, which never overshoots."""
    knots, span, slope, joined = _segments(tracks)
    if len(knots) < 3:
        return linear(tracks)
    # Only the knots beside a gap need a velocity. For each, the two segments before and after it.
    edges = np.flatnonzero(
        (np.diff(knots, prepend=-1) > 1) | (np.diff(knots, append=len(tracks.time)) > 1)
    )
    segments = [edges + shift for shift in (-2, -1, 0, 1)]
    spans = [span.take(each, mode="clip")[:, None] for each in segments]
    slopes = [slope.take(each, 0, mode="clip") for each in segments]
    exists = [
        (joined.take(each, mode="clip") & (each >= 0) & (each < len(span)))[:, None]
        for each in segments
    ]
    slopes = [each * there for each, there in zip(slopes, exists, strict=True)]
    early, late = 2 * spans[2] + spans[1], spans[2] + 2 * spans[1]
    product = slopes[1] * slopes[2]
    inner = np.divide(
        (early + late) * product,
        early * slopes[2] + late * slopes[1],
        out=np.zeros_like(product),
        where=product > 0,
    )

    def at_end(near: int, far: int) -> np.ndarray:
        own = slopes[near]
        turn = (own - slopes[far]) * spans[near] / (spans[near] + spans[far]) * exists[far]
        return np.sign(own) * np.clip((own + turn) * np.sign(own), 0, 3 * np.abs(own))

    velocity = np.where(exists[1], np.where(exists[2], inner, at_end(1, 0)), at_end(2, 3))
    return _hermite(tracks, knots[edges], velocity)


def _segments(tracks: Tracks) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The observed rows; and from each to the next: the time, the slope, and if in one track."""
    knots = np.flatnonzero(tracks.observed)
    joined = np.diff(tracks.track[knots]) == 0
    span = np.where(joined, np.diff(tracks.time[knots]), 1)
    slope = np.nan_to_num(np.diff(tracks.position[knots], axis=0)) * (joined / span)[:, None]
    return knots, span, slope, joined


def _hermite(tracks: Tracks, knots: np.ndarray, velocity: np.ndarray) -> Positions:
    filled = linear(tracks)
    rows, before, after = _between(tracks, tracks.observed)
    share, width = (each[:, None] for each in _progress(tracks, rows, before, after))
    into, out_of = (width * velocity[np.searchsorted(knots, end)] for end in (before, after))
    chord = filled[after] - filled[before]
    filled[rows] += share * (1 - share) * ((1 - share) * (into - chord) + share * (chord - out_of))
    return filled


def _between(tracks: Tracks, known: RowFlags) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The other rows, and the known ones around them: the same one twice at a track's end."""
    before, after = tracks.nearest(known)
    rows = np.flatnonzero(~known & ((before >= 0) | (after >= 0)))
    before, after = before[rows], after[rows]
    return rows, np.where(before >= 0, before, after), np.where(after >= 0, after, before)


def _progress(
    tracks: Tracks, rows: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each row is through its gap, from 0 to 1, and the gap's duration."""
    width = tracks.time[after] - tracks.time[before]
    since = tracks.time[rows] - tracks.time[before]
    return np.divide(since, width, out=np.zeros(len(rows)), where=width > 0), width
