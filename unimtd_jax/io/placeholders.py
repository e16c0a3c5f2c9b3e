"""Fixed positions, such as (0, 0), that a tracker writes when it has none."""

import re

import numpy as np

from unimtd_jax.errors import InputError
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import MAX_COORDINATE, Tracks

# A jump is this many typical steps long, and this many times the step on its far side.
_OVER_TYPICAL, _OVER_NEIGHBOUR = 15, 4
# A real place, such as the centre spot, is also reached or left without a jump.
_LEAST_JUMP_SHARE = 0.6
# An ordinary point is suspect once it has this many jumps, or is held for this many rows. Then it
# must lie outside the other positions, on a track that seldom stands exactly still elsewhere; or
# be jumped to and from, by a track that never does.
_MANY_JUMPS, _HELD_ROWS, _SELDOM = 4, 3, 0.2
# Quantiles of the positions; and how many times the bulk's extent a far point lies from it.
_EDGE, _BULK, _FAR = 0.002, 0.05, 2
_SENTINEL = re.compile(r"-?0|-1|-10{3,}|-?9{3,}(\.9+)?|-99")
_SAMPLE_STEPS = 100_000


def blank_named(position: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Makes, in place, a gap of each position `[..., 2 or 3]` that `options.missing` names."""
    if options.missing is not None:
        named = np.atleast_1d(np.asarray(options.missing, float))
        if named.shape not in ((1,), (2,), (3,)):
            raise InputError(f"--missing takes X,Y or X,Y,Z, not {options.missing}.")
        named = np.resize(named, max(len(named), 2))[: position.shape[-1]]
        given = position[..., : len(named)]
        with np.errstate(over="ignore"):  # The file may hold it in single precision.
            same = (given == named) | (given == named.astype(np.float32))
        same[..., 2:] |= np.isnan(given[..., 2:])
        position[same.all(-1)] = np.nan
    return position


def blank_unusable(position: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Makes, in place, a gap of named positions `[rows, 2 or 3]` and of infinite coordinates."""
    blank_named(position, options)[np.isinf(position)] = np.nan
    huge = np.abs(position) > MAX_COORDINATE
    if huge.any():
        place = position[np.argmax(huge.any(1))]
        can_name = options.missing is None and not np.isnan(place[:2]).any()
        raise InputError(
            f"A coordinate is {position[huge][0]:g}, and the limit is {MAX_COORDINATE:g}. If it "
            "stands for a missing position, leave it empty"
            + (f" or pass --missing={spelt(place[:2])}." if can_name else ".")
        )
    return position


def refuse_unnamed(tracks: Tracks, written: np.ndarray, options: ReadOptions) -> None:
    """`written` are the tracks' positions as `--missing` would name them, such as in degrees."""
    if options.keep_jumps:
        return
    rows = np.flatnonzero(~(np.isnan(written[:, 0]) | np.isnan(written[:, 1])))
    place = np.ascontiguousarray(written[:, :2]).view(complex)[rows, 0]
    track = tracks.track[rows]
    # A visit is a track's run of rows at one place, and a move leads from a visit to the next.
    first = np.flatnonzero(np.append(True, (place[1:] != place[:-1]) | (track[1:] != track[:-1])))
    if len(first) < 4:
        return
    held = np.diff(first, append=len(rows))
    place, track, arrival = place[first], track[first], rows[first]

    def speed(early: np.ndarray | slice, late: np.ndarray | slice) -> np.ndarray:
        """In distance per step; 0 between tracks."""
        elapsed = tracks.time[arrival[late]] - tracks.time[rows[first[early] + held[early] - 1]]
        steps = np.maximum(elapsed / tracks.step[track[late]], 1)
        return np.abs(place[late] - place[early]) / steps * (track[late] == track[early])

    move = speed(slice(-1), slice(1, None))
    # A stand-in may be in every other row, so the typical step may also pass over a visit.
    some = np.arange(0, len(place) - 2, 2 * (len(place) // _SAMPLE_STEPS) + 1)
    calm = np.minimum(move[some], speed(some, some + 2))
    if not calm.any():
        return
    long = np.flatnonzero(move > _OVER_TYPICAL * np.median(calm[calm > 0]))
    if not len(long):
        return
    visit = np.append(long + 1, long)  # Each end of each long move,
    beyond = np.clip(np.append(long - 1, long + 2), 0, len(place) - 1)  # and two visits from it.
    far_move = np.pad(move, 1)[np.append(long, long + 2)] * (place[beyond] != place[visit])
    visit = visit[np.tile(move[long], 2) > _OVER_NEIGHBOUR * far_move]

    # Counted by scene, as overlapping scenes repeat each other's glitches.
    keys = np.c_[place[visit].real, place[visit].imag, tracks.scene[track[visit]]]
    keys, member, jumps = np.unique(keys, axis=0, return_index=True, return_counts=True)
    visit = visit[member]
    x, y = keys[:, 0], keys[:, 1]
    is_sentinel = x == y
    is_sentinel[is_sentinel] = [bool(_SENTINEL.fullmatch(f"{each:.10g}")) for each in x[x == y]]
    repeats = np.bincount(track, held - 1)[track[visit]] - (held[visit] - 1)
    is_outside = _lie_outside(keys[:, :2], np.c_[place[some].real, place[some].imag])
    stands_out = (held[visit] >= _HELD_ROWS) & np.where(
        is_outside,
        repeats < _SELDOM * np.bincount(track)[track[visit]],
        (jumps > 1) & (repeats == 0),
    )
    suspects = np.unique(place[visit[is_sentinel | stands_out | (jumps >= _MANY_JUMPS)]])
    if not len(suspects):
        return

    def total(visits: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each suspect place, over all scenes."""
        index = np.searchsorted(suspects, place[visits]).clip(0, len(suspects) - 1)
        return np.bincount(index, counts * (suspects[index] == place[visits]), len(suspects))

    near, moves = np.flatnonzero(np.isin(place.real, suspects.real)), np.pad(move > 0, 1) * 1
    jumps = total(visit, jumps)
    jumps *= jumps >= _LEAST_JUMP_SHARE * total(near, moves[near] + moves[near + 1])
    if jumps.any():
        found = written[arrival[place == suspects[jumps.argmax()]]]
        raise _stand_in(found[0, : 3 if (found == found[0]).all() else 2], options)


def _lie_outside(points: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Whether each point is at a corner of the `sample` of positions, or far to one side."""
    least, low, high, most = np.quantile(sample, (_EDGE, _BULK, 1 - _BULK, 1 - _EDGE), axis=0)
    is_far = np.maximum(low - points, points - high).max(1) > _FAR * (high - low).max()
    return is_far | ((points <= least) | (points >= most)).all(1)


def _stand_in(place: np.ndarray, options: ReadOptions) -> InputError:
    remedy = f"Pass --missing={spelt(place)}" if options.missing is None else "Empty those cells"
    return InputError(
        f"A track jumps to exactly ({spelt(place).replace(',', ', ')}), which looks like a "
        f"stand-in for a missing position. {remedy} if it is, or pass --keep_jumps if it is a real "
        "place."
    )


def spelt(place: np.ndarray) -> str:
    """As `--missing` takes it."""
    return ",".join(repr(each).removesuffix(".0") for each in place.tolist())
