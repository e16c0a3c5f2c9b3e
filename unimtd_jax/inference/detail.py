"""Gives samples the quick motion that a coarse window cannot show: strides, swerves and jitter.

Octave by octave, smooth noise is added until samples turn as sharply as their tracks are seen to.
"""

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.tracks import Positions, Tracks, count_within

# A gap takes detail only over spans this many times shorter than itself.
_LEAST_SPANS = 3
_MEASURED_ROWS, _MEASURED_SAMPLES = 200_000, 4
# A track's own roughness counts as much as the file's once it has been measured so many times.
_PRIOR_MEASUREMENTS = 10


def add_detail(
    tracks: Tracks,
    gaps: Gaps,
    position: Positions,
    departures: Float[np.ndarray, "gap_rows samples coordinates"],
    rng: np.random.Generator,
) -> None:
    """In place. `position` is the estimate at the gaps' rows."""
    gap = np.repeat(np.arange(len(gaps.track)), gaps.length)
    within, track = count_within(gaps.length), gaps.track[gap]
    to_edge = np.minimum(within + 1, gaps.length[gap] - within)
    axes = np.where(tracks.flat[:, None], np.arange(tracks.coordinates) < 2, True)
    span = 1
    while len(rows := np.flatnonzero((gaps.length >= _LEAST_SPANS * span)[gap])):
        roughness = _roughness(tracks, span) * axes
        inside = rows[to_edge[rows] > span]
        inside = inside[:: len(inside) // _MEASURED_ROWS + 1]
        noise = _smooth_noise(gap[rows], within[rows], span, departures.shape[1:], rng)
        fade = np.sin(np.pi / 2 * np.minimum(to_edge[rows] / (1.5 * span), 1)) ** 2
        noise *= (fade[:, None] * roughness[track[rows]]).astype(np.float32)[:, None]
        have = (
            _turn(departures[:, :_MEASURED_SAMPLES], inside, span)
            + _turn(position, inside, span)[:, None]
        )
        gain = _turn(noise[:, :_MEASURED_SAMPLES], np.searchsorted(rows, inside), span)
        wanted = np.linalg.norm(roughness[track[inside]], axis=1).sum() * have.shape[1]
        departures[rows] += _amplitude(np.nan_to_num(have), gain, wanted) * noise
        span *= 2


def _turn(path: np.ndarray, rows: np.ndarray, span: int) -> np.ndarray:
    return path[rows - span] - 2 * path[rows] + path[rows + span]


def _roughness(tracks: Tracks, span: int) -> Float[np.ndarray, "tracks coordinates"]:
    """The mean length of each track's turns over `span` rows, shared out over its axes."""
    rows = np.arange(span, len(tracks.time) - span, len(tracks.time) // _MEASURED_ROWS + 1)
    rows = rows[tracks.track[rows - span] == tracks.track[rows + span]]
    early, late = (np.abs(tracks.time[rows + shift] - tracks.time[rows]) for shift in (-span, span))
    turn = _turn(tracks.position, rows, span)
    # Uneven times would make steady motion look like a turn.
    kept = ~np.isnan(turn[:, 0]) & (np.abs(early - late) <= 0.02 * early)
    turn, track = turn[kept], tracks.track[rows[kept]]
    ground = np.hypot(turn[:, 0], turn[:, 1]) / np.sqrt(2)
    sizes = np.c_[ground, ground, np.abs(turn[:, 2:])]
    sums = np.stack([np.bincount(track, each, len(tracks.length)) for each in sizes.T], 1)
    usual = sums.sum(0) / max(len(track), 1)
    counts = np.bincount(track, minlength=len(tracks.length))[:, None]
    return (sums + _PRIOR_MEASUREMENTS * usual) / (counts + _PRIOR_MEASUREMENTS)


def _smooth_noise(
    gap: np.ndarray, within: np.ndarray, span: int, shape: tuple[int, ...], rng: np.random.Generator
) -> Float[np.ndarray, "rows samples coordinates"]:
    """A quadratic B-spline through random knots, `span` rows apart, and new in each gap."""
    knot, share = np.divmod(within + gap % span, span)
    knot = np.cumsum(np.where(np.diff(gap, prepend=-1), 3, np.diff(knot, prepend=0)))
    values = rng.standard_normal((knot[-1] + 3, *shape), np.float32)
    u = ((share + 0.5) / span).astype(np.float32)[:, None, None]
    return (
        (1 - u) ** 2 / 2 * values[knot]
        + (0.5 + u * (1 - u)) * values[knot + 1]
        + u**2 / 2 * values[knot + 2]
    )


def _amplitude(have: np.ndarray, gain: np.ndarray, wanted: float) -> float:
    """How much of `gain` brings the total length of the turns that samples `have` to `wanted`."""
    amplitudes = np.append(0, np.geomspace(0.03, 1.5, 12))
    totals = [np.linalg.norm(have + each * gain, axis=-1).sum() for each in amplitudes]
    return float(np.interp(wanted, np.maximum.accumulate(totals), amplitudes))
