"""Who is on the pitch in each frame of a match, seen or not."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

SIDE = 11
_KICK_OFF_MINUTES = {1: 0, 2: 45, 3: 90, 4: 105, 5: 120}
# A provider may show a substitute for this long before the player that he replaces is gone.
_OVERLAP_SECONDS = 10
# A change at half time may be dated this long after the half's last frame.
_WHISTLE_SECONDS = 60


class Member(NamedTuple):
    """What the line-up says of a player. Times are seconds on the match clock."""

    team: str | None  # None for one who is not in the line-up.
    starts: bool = False
    keeps_goal: bool = False
    comes_on: float | None = None
    goes_off: float | None = None


def match_clock(period: np.ndarray | int, seconds: np.ndarray | float) -> np.ndarray:
    """From `seconds` since the period's start."""
    return 60 * np.vectorize(lambda each: _KICK_OFF_MINUTES.get(each, 0))(period) + seconds


def on_pitch(
    members: Sequence[Member],
    listed: Bool[np.ndarray, "frames players"],
    period: Int[np.ndarray, " frames"],
    seconds: Float[np.ndarray, " frames"],
    patience: float,
) -> Bool[np.ndarray, "frames players"]:
    """A player is on wherever he is `listed`, and between.

    Where the line-up gives no time, a substitute comes on when he is first listed, in place of the
    team-mate who then disappears. Anyone else who is missing for the last `patience` seconds or
    more has left, as after a red card.
    """
    frames, ever = len(listed), listed.sum(0) > 0
    first = np.where(ever, listed.argmax(0), frames)
    end = np.where(ever, frames - listed[::-1].argmax(0), 0)
    clock = match_clock(period, seconds)
    step = float(np.median(np.abs(np.diff(seconds)))) if frames > 1 else 0.0
    # Frames in which nobody is listed, as in a replay, say nothing about who has left.
    left = np.append(np.cumsum(listed.sum(1)[::-1] > 0)[::-1], 0) * step
    on, off = first.copy(), end.copy()
    for team in {member.team for member in members} - {None}:
        squad = {index: member for index, member in enumerate(members) if member.team == team}
        starters = [index for index, member in squad.items() if member.starts]
        starters = starters or sorted(filter(ever.__getitem__, squad), key=first.__getitem__)[:SIDE]
        on[starters] = 0
        for index, member in squad.items():
            if member.comes_on is not None and index not in starters:
                moments = _frames_at(member.comes_on, period, clock)
                on[index] = max((each for each in moments if each <= on[index]), default=on[index])
            if member.goes_off is not None:
                moments = _frames_at(member.goes_off, period, clock)
                off[index] = min(
                    (each for each in moments if each >= end[index]), default=end[index]
                )
        staying = {index for index in squad if squad[index].goes_off is None and on[index] < frames}
        for index in sorted(set(squad) - set(starters), key=on.__getitem__):
            if squad[index].comes_on is None and on[index] < frames:
                latest = min(on[index] + _OVERLAP_SECONDS / max(step, 1e-9), frames - 1)
                gone = [each for each in staying if on[each] < on[index] and end[each] <= latest]
                if (replaced := _replaced(index, gone, squad, np.abs(end - on[index]))) is not None:
                    staying.remove(replaced)
                    off[replaced] = max(end[replaced], on[index])
        for index in staying:
            has_left = ever[index] and left[end[index]] > patience
            off[index] = end[index] if has_left else frames
    frame = np.arange(frames)[:, None]
    return (on <= frame) & (frame < off)


def _replaced(
    substitute: int, gone: list[int], squad: Mapping[int, Member], distance: np.ndarray
) -> int | None:
    """Of those who are never listed again: a keeper for a keeper, and the one listed last."""
    role = squad[substitute].keeps_goal
    return min(
        gone, key=lambda each: (squad[each].keeps_goal and not role, distance[each]), default=None
    )


def _frames_at(time: float, period: np.ndarray, clock: np.ndarray) -> list[int]:
    """The frames that a time may mean: 47:00 is in first-half added time, or in the second."""
    begun = [each for each in np.unique(period) if match_clock(each, 0) <= time]
    found = []
    for each in begun[-2:]:
        own = np.flatnonzero(period == each)
        if each == begun[-1] or time <= clock[own[-1]] + _WHISTLE_SECONDS:
            found.append(int(own[0] + np.searchsorted(clock[own], time)))
    return found or [0]
