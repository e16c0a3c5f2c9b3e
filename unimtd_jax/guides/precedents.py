"""The stretches of the same scene that began and ended as a gap does: lanes, corridors, strides."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import cKDTree

from unimtd_jax import threads
from unimtd_jax.guides.gaps import Gaps
from unimtd_jax.guides.smooth import Smoother
from unimtd_jax.tracks import Positions, Tracks, count_within, without_nan

# Their consensus, and the same but shrunk where they disagree.
KINDS = ("precedents", "cautious precedents")
_KEPT, _SEARCHED, _GAPS_PER_QUERY = 10, 48, 256
# Gaps of like duration share one search, and each stretches what it finds to its own.
_DURATIONS_PER_OCTAVE = 3
_STARTS_PER_DURATION, _MOST_STRETCHES = 30, 60_000
# What makes two stretches alike beside their chord: their place, and their velocity at both ends
# over these shares of their duration.
_PLACE_WEIGHT, _VELOCITY_WEIGHTS = 0.4, {0.05: 0.7, 0.2: 0.4}
_LEAD_SHARE = 0.1
_MEDIAN_ROUNDS = 3
_TINY = 1e-200


class _Matches(NamedTuple):
    track: Int[np.ndarray, "gaps kept"]
    begin: Float[np.ndarray, "gaps kept"]
    weight: Float[np.ndarray, "gaps kept"]  # 0 where there is none.
    duration: Float[np.ndarray, " gaps"]


def precedents(
    tracks: Tracks, gaps: Gaps, smoothers: list[Smoother], filled: Positions
) -> Float[np.ndarray, "gap_rows kinds coordinates"]:
    """Bends to add to the smooth fill. `filled` has the best guess so far at every row."""
    found = np.zeros((gaps.length.sum(), len(KINDS), tracks.coordinates), np.float32)
    filled = without_nan(filled)
    matches = _search(tracks, gaps, filled)

    def follow(smoother: Smoother) -> None:
        some = _Matches(*(field[smoother.batch.number] for field in matches))
        if some.weight.any():
            bends = _bends(tracks, smoother, some, filled)
            found[smoother.batch.gap_rows] = _consensus(bends, some.weight)

    threads.each(follow, smoothers)
    return found


def _search(tracks: Tracks, gaps: Gaps, filled: Positions) -> _Matches:
    shape = (len(gaps.track), _KEPT)
    matches = _Matches(np.zeros(shape, int), np.zeros(shape), np.zeros(shape), np.ones(shape[0]))
    inner = np.flatnonzero(gaps.edges == 2)
    in_steps = gaps.duration[inner] / np.median(tracks.step)
    level = np.rint(_DURATIONS_PER_OCTAVE * np.log2(in_steps) + 1e-3)

    def search(members: np.ndarray) -> None:
        duration = np.quantile(gaps.duration[members], 0.5, method="lower")
        track, begin = _stretches(tracks, duration)
        if len(track) < _SEARCHED:
            return
        known = _key(tracks, filled, track, begin, np.full(len(track), duration))
        asked = _key(
            tracks, filled, gaps.track[members], gaps.begin[members], gaps.duration[members]
        )
        # One more axis keeps the scenes apart, as no position may pass between them.
        size = np.linalg.norm(np.ptp(np.r_[known, asked], axis=0)) or 1.0
        tree = cKDTree(
            np.c_[known, 4 * size * tracks.scene[track]], balanced_tree=False, compact_nodes=False
        )
        asked = np.c_[asked, 4 * size * tracks.scene[gaps.track[members]]]
        for part in np.array_split(np.arange(len(members)), len(members) // _GAPS_PER_QUERY + 1):
            distance, index = tree.query(
                asked[part], _SEARCHED, eps=0.5, distance_upper_bound=2 * size
            )
            index *= np.isfinite(distance)
            closest = _closest_apart(track[index], begin[index], distance / size, duration)
            for field, values in zip(matches, closest, strict=False):
                field[members[part]] = values
        matches.duration[members] = duration

    threads.each(search, (inner[level == each] for each in np.unique(level)))
    return matches


def _closest_apart(
    track: np.ndarray, begin: np.ndarray, distance: np.ndarray, duration: float
) -> list[np.ndarray]:
    """The tracks, starts and weights to keep: of stretches that overlap, only the closest."""
    overlap = np.abs(begin[:, None] - begin[..., None]) < duration / 2
    overlap &= (track[:, None] == track[..., None]) & np.tri(_SEARCHED, k=-1, dtype=bool)
    weight = ~overlap.any(2) / (distance + 1e-9) ** 2
    order = np.argsort(-weight, axis=1, kind="stable")[:, :_KEPT]
    return [np.take_along_axis(each, order, 1) for each in (track, begin, weight)]


def _stretches(tracks: Tracks, duration: float) -> tuple[np.ndarray, np.ndarray]:
    """The track and the start of stretches that are observed throughout."""
    rows_apart = np.maximum(
        np.rint(duration / _STARTS_PER_DURATION / tracks.step),
        -(-len(tracks.time) // _MOST_STRETCHES),
    ).astype(int)
    count = (tracks.length - 1) // rows_apart
    track = np.repeat(np.arange(len(count)), count)
    row = tracks.start[track] + 1 + count_within(count) * rows_apart[track]
    begin, lead = tracks.time[row], np.maximum(duration * _LEAD_SHARE, tracks.step[track]) * 0.999
    whole = (begin - lead >= tracks.time[tracks.start[track]]) & (
        begin + duration + lead <= tracks.time[tracks.last[track]]
    )
    so_far = tracks.unobserved_so_far
    whole &= tracks.values_at(so_far, track, begin + duration)[:, 0] == so_far[row - 1, 0]
    return track[whole], begin[whole]


def _key(
    tracks: Tracks, filled: Positions, track: np.ndarray, begin: np.ndarray, duration: np.ndarray
) -> Float[np.ndarray, "stretches features"]:
    first, last = (tracks.values_at(filled, track, time) for time in (begin, begin + duration))
    parts = [_PLACE_WEIGHT * (first + last) / 2, last - first]
    for share, weight in _VELOCITY_WEIGHTS.items():
        lead = np.maximum(duration * share, tracks.step[track])
        into = first - tracks.values_at(filled, track, begin - lead)
        out_of = tracks.values_at(filled, track, begin + duration + lead) - last
        parts += [
            weight * (step * (duration / lead)[:, None] - parts[1]) for step in (into, out_of)
        ]
    return np.concatenate(parts, 1)


def _bends(
    tracks: Tracks, smoother: Smoother, matches: _Matches, filled: Positions
) -> Float[np.ndarray, "batch length kept coordinates"]:
    gaps, support = smoother.batch.gaps, smoother.observed.shape[1]
    speedup = (matches.duration / gaps.duration)[:, None, None]
    elapsed = (tracks.time[smoother.batch.support_and_rows] - gaps.begin[:, None])[..., None]
    track, time = matches.track[:, None], matches.begin[:, None] + elapsed * speedup
    paths = tracks.values_at(filled, track, time)
    # Beyond its track's ends, a precedent goes on as the gap's own track does.
    time = time[:, :support]
    beyond = time - time.clip(tracks.time[tracks.start[track]], tracks.time[tracks.last[track]])
    own_time = gaps.begin[:, None, None] + elapsed[:, :support] - beyond / speedup
    own = tracks.values_at(filled, gaps.track[:, None, None], own_time)
    paths[:, :support] += smoother.observed[:, :, None] - own
    return smoother.bend(paths.reshape(*paths.shape[:2], -1)).reshape(
        len(paths), -1, *paths.shape[2:]
    )


def _consensus(
    bends: Float[np.ndarray, "batch length kept coordinates"], closeness: np.ndarray
) -> Float[np.ndarray, "batch length kinds coordinates"]:
    """A weighted median of whole paths, by Weiszfeld's iteration."""
    paths = bends.swapaxes(1, 2).reshape(*closeness.shape, -1)  # [batch, kept, values]
    weight = closeness
    for _ in range(_MEDIAN_ROUNDS):
        share = weight / (weight.sum(1, keepdims=True) + _TINY)
        middle = share[:, None] @ paths
        away = paths - middle
        deviation = np.vecdot(away, away)
        scatter = (deviation * share).sum(1)
        weight = closeness / np.sqrt(deviation + 0.1 * scatter[:, None] + _TINY)
    signal, middle = np.vecdot(middle, middle)[:, 0], middle.reshape(bends[:, :, 0].shape)
    return np.stack([middle, middle * (signal / (signal + scatter + _TINY))[:, None, None]], 2)
