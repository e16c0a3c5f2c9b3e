"""Gives samples the quick motion that a coarse window cannot show: strides, swerves and jitter.

Octave by octave, smooth noise is added until samples turn as sharply, for their speed, as their
tracks are seen to.
"""

import numpy as np
from jaxtyping import Float

from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.tracks import Positions, Tracks, count_within

# A gap takes detail only over spans this many times shorter than itself. Beyond so many rows, only
# over those that its window cannot show: the network's own travel is right for the rest.
_LEAST_SPANS, _QUICK_ROWS, _SPANS_PER_WINDOW = 6, 8, 100
_MEASURED_ROWS, _MEASURED_SAMPLES = 100_000, 3
# A tracker's jumps are not motion to imitate, so turns are cut off at this quantile.
_UNTRIMMED = 0.98
# A track's own motion counts as much as the file's once it has been measured so many times.
_PRIOR_MEASUREMENTS = 10
# Who is off camera is calmer than who is on it. These bound a gap's speed over its track's.
_ACTIVITY = (0.3, 1.25)
# The finer octaves, which come later, add about this share of their own squared turns.
_FINER_SHARE = 0.75


def add_detail(
    tracks: Tracks,
    gaps: Gaps,
    position: Positions,
    departures: Float[np.ndarray, "gap_rows samples coordinates"],
    rng: np.random.Generator,
) -> None:
    """In place. `position` is the estimate at the gaps' rows."""
    gap = np.repeat(np.arange(len(gaps.track)), gaps.length)
    within = count_within(gaps.length)
    to_edge = np.minimum(within + 1, gaps.length[gap] - within)
    # Coarse to fine, as slow swerves show in quick turns far more than the other way round.
    longest = np.maximum(
        np.minimum(gaps.length // _LEAST_SPANS, _QUICK_ROWS), gaps.length // _SPANS_PER_WINDOW
    )
    spans = [2**power for power in range(int(longest.max()).bit_length())]
    motion = {span: _motion(tracks, span) for span in spans}
    for span in spans[::-1]:
        rows = np.flatnonzero((longest >= span)[gap])
        inside = rows[to_edge[rows] > span]
        inside = inside[:: len(inside) // _MEASURED_ROWS + 1]
        early, middle, late = (
            np.nan_to_num(position[each, None] + departures[each, :_MEASURED_SAMPLES])
            for each in (inside - span, inside, inside + span)
        )
        usual_travel, roughness = (each[gaps.track] for each in motion[span])
        if span > 1:
            roughness = np.sqrt(
                np.maximum(roughness**2 - _FINER_SHARE * motion[span // 2][1][gaps.track] ** 2, 0)
            )
        travel = _means(
            gap[inside], np.linalg.norm(late - early, axis=-1).mean(1), len(gaps.track), 0
        )
        activity = np.divide(
            travel, usual_travel, out=np.ones_like(travel), where=travel * usual_travel > 0
        )
        roughness *= activity.clip(*_ACTIVITY)[:, None] ** 2

        noise = _smooth_noise(gap[rows], within[rows], span, departures.shape[1:], rng)
        fade = np.sin(np.pi / 2 * np.minimum(to_edge[rows] / (1.5 * span), 1)) ** 2
        noise *= (fade[:, None] * roughness[gap[rows]]).astype(np.float32)[:, None]
        gain = _turn(noise[:, :_MEASURED_SAMPLES], np.searchsorted(rows, inside), span)
        wanted = np.linalg.norm(roughness[gap[inside]], axis=1).sum() * gain.shape[1]
        departures[rows] += (
            _amplitude((early - 2 * middle + late).astype(np.float32), gain, wanted) * noise
        )


def _turn(path: np.ndarray, rows: np.ndarray, span: int) -> np.ndarray:
    return path[rows - span] - 2 * path[rows] + path[rows + span]


def _motion(
    tracks: Tracks, span: int
) -> tuple[Float[np.ndarray, " tracks"], Float[np.ndarray, "tracks coordinates"]]:
    """Each track's mean travel over two spans; and its mean turn, shared out over its axes."""
    rows = np.arange(span, len(tracks.time) - span, len(tracks.time) // _MEASURED_ROWS + 1)
    rows = rows[tracks.track[rows - span] == tracks.track[rows + span]]
    early, late = (np.abs(tracks.time[rows + shift] - tracks.time[rows]) for shift in (-span, span))
    # Uneven times would make steady motion look like a turn.
    rows = rows[
        ~np.isnan(_turn(tracks.position, rows, span)[:, 0]) & (np.abs(early - late) <= 0.02 * early)
    ]
    turn = _turn(tracks.position, rows, span)
    ground = np.hypot(turn[:, 0], turn[:, 1]) / np.sqrt(2)
    sizes = np.c_[ground, ground, np.abs(turn[:, 2:])]
    if len(rows):
        sizes = np.minimum(sizes, np.quantile(sizes, _UNTRIMMED, axis=0))
    travel = np.linalg.norm(tracks.position[rows + span] - tracks.position[rows - span], axis=1)
    travel, *turns = (
        _means(tracks.track[rows], each, len(tracks.length), _PRIOR_MEASUREMENTS)
        for each in (travel, *sizes.T)
    )
    return travel, np.stack(turns, 1)


def _means(group: np.ndarray, values: np.ndarray, groups: int, prior: float) -> np.ndarray:
    """Each group's mean, with the mean of all as `prior` more values; 0 if there are none."""
    totals = np.bincount(group, values, groups) + prior * values.sum() / max(len(values), 1)
    return totals / np.maximum(np.bincount(group, minlength=groups) + prior, 1)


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
    squares = [
        np.einsum("rsc,rsc->rs", *pair) for pair in ((have, have), (have, gain), (gain, gain))
    ]
    totals = [
        np.sqrt(np.abs(squares[0] + each * (2 * squares[1] + each * squares[2]))).sum()
        for each in amplitudes.tolist()
    ]
    return float(np.interp(wanted, np.maximum.accumulate(totals), amplitudes))
