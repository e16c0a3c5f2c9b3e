"""Cuts tracks into the windows that a model takes: a stretch of frames, and a group of agents."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from unimtd_jax.data.tracks import Tracks, count_within


class Windows(NamedTuple):
    first_frame: Int[np.ndarray, " windows"]
    track: Int[np.ndarray, "windows seats"]  # -1 for an empty seat.

    def points(
        self, tracks: Tracks, frames: int
    ) -> tuple[Int[np.ndarray, "windows time seats"], np.ndarray]:
        """Each cell's point, and whether an agent is present there."""
        track = self.track[:, None]
        offset = (self.first_frame[:, None] + np.arange(frames))[..., None] - tracks.first_frame[
            track
        ]
        inside = (track >= 0) & (offset >= 0) & (offset < tracks.length[track])
        point = np.where(inside, tracks.start[track] + offset, 0)
        return point, inside & tracks.present[point]


def cut_windows(
    tracks: Tracks,
    wanted: Bool[np.ndarray, " points"],
    frames: int,
    seats: int,
    slot: np.ndarray | None,
    bystanders: bool,
) -> Windows:
    """Windows that overlap by half, less those with nothing wanted or nothing observed.

    `slot` fixes each track's seat. `bystanders` seats agents that are neither seen nor wanted.
    """
    hop = frames // 2
    latest = np.maximum(tracks.scene_frames - frames, 0)  # The last window ends with its scene.
    count = -(-latest // hop) + 1
    end = tracks.first_frame + tracks.length
    low = np.minimum(
        np.maximum((tracks.first_frame - frames) // hop + 1, 0), count[tracks.scene] - 1
    )
    high = np.where(end > latest[tracks.scene], count[tracks.scene] - 1, (end - 1) // hop)
    track = np.repeat(np.arange(len(end)), high - low + 1)
    index = low[track] + count_within(high - low + 1)
    first_frame = np.minimum(index * hop, latest[tracks.scene[track]])
    window = (np.cumsum(count) - count)[tracks.scene[track]] + index

    # A track's visit to a window is the points from `begin` to `stop`.
    begin, stop = (
        tracks.start[track] + np.clip(frame - tracks.first_frame[track], 0, tracks.length[track])
        for frame in (first_frame, first_frame + frames)
    )

    def any_in_visit(flags: np.ndarray) -> np.ndarray:
        so_far = np.append(0, np.cumsum(flags))
        return so_far[stop] > so_far[begin]

    asks, seen = any_in_visit(wanted), any_in_visit(tracks.observed)
    seated = any_in_visit(tracks.present) if bystanders else asks | seen
    visits = np.flatnonzero(seated & np.isin(window, window[asks]) & np.isin(window, window[seen]))
    visits = visits[np.argsort(window[visits], kind="stable")]
    _, sizes = np.unique(window[visits], return_counts=True)
    if len(sizes) and sizes.max() > seats:
        before, after = (nearest[(begin + stop - 1)[visits] // 2] for nearest in tracks.nearest)
        place = np.where(
            (np.maximum(before, after) >= 0)[:, None],
            tracks.xy[np.where(before >= 0, before, after)],
            np.nan,
        )
        groups = [
            group
            for crowd in np.split(np.arange(len(visits)), np.cumsum(sizes)[:-1])
            for group in _neighbourhoods(crowd, place, seats)
            if asks[visits[group]].any()
        ]
        visits, sizes = visits[np.concatenate(groups)], np.array([len(group) for group in groups])
    seating = np.full((len(sizes), seats), -1)
    seat = count_within(sizes) if slot is None else slot[track[visits]]
    seating[np.repeat(np.arange(len(sizes)), sizes), seat] = track[visits]
    return Windows(first_frame[visits[np.cumsum(sizes) - sizes]], seating)


def most_at_once(tracks: Tracks, frames: int) -> int:
    """A bound on the tracks in any stretch of `frames`."""
    begin = tracks.scene * (tracks.scene_frames.max() + frames) + tracks.first_frame
    ended = np.searchsorted(
        np.sort(begin + tracks.length + frames - 1), np.sort(begin), side="right"
    )
    return int((np.arange(1, len(begin) + 1) - ended).max())


def _neighbourhoods(crowd: np.ndarray, place: np.ndarray, seats: int) -> list[np.ndarray]:
    """Splits a crowd across its longer side until each part fits, so cost follows its size."""
    parts = -(-len(crowd) // seats)
    if parts == 1:
        return [crowd]
    xy = place[crowd]
    lost = np.isnan(xy[:, 0])
    # Agents never seen are dealt out among the others, so that each has someone to go by.
    xy[lost] = (
        xy[~lost][np.linspace(0, (~lost).sum() - 1, lost.sum()).astype(int)]
        if not lost.all()
        else 0
    )
    order = crowd[np.argsort(xy[:, np.ptp(xy, axis=0).argmax()], kind="stable")]
    cut = len(crowd) * (parts // 2) // parts
    return _neighbourhoods(order[:cut], place, seats) + _neighbourhoods(order[cut:], place, seats)
