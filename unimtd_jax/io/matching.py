"""One table's positions at another's rows, matched by scene, agent, keypoint and time."""

from typing import TYPE_CHECKING

import numpy as np

from unimtd_jax.io import cells
from unimtd_jax.tracks import Positions

if TYPE_CHECKING:
    from unimtd_jax.io.table import TableRecording


def positions_in(full: "TableRecording", own: "TableRecording") -> Positions:
    """For each row of `own`, on its map; NaN where `full` has none."""
    track = _same_tracks(full, own)[own.tracks.track]
    clock, other = own.clocks.main, full.clocks.main
    scale = clock.seconds_per_tick / other.seconds_per_tick
    shift = clock.origin - other.origin if scale == 1 else clock.origin * scale - other.origin
    ticks = own.timeline.tick[own.placement.slots()] * scale + float(shift)
    known = full.tracks.replace(
        time=full.timeline.tick[full.placement.slots()],
        step=full.timing.rates.step[full.placement.series],
    )
    row = np.rint(known.row_at(track, ticks)).astype(int)
    leeway = own.timing.rates.leeway[own.placement.series][own.tracks.track] * scale
    position = known.position[row]
    position[(track < 0) | (np.abs(known.time[row] - ticks) > leeway)] = np.nan
    if full.globe:
        position = full.globe.to_degrees(track, position)
    return own.globe.to_metres(own.tracks.track, position) if own.globe else position


def _same_tracks(full: "TableRecording", own: "TableRecording") -> np.ndarray:
    """For each track of `own`, that of `full`, or -1: by the loosest key that tells all apart."""

    def keys(recording: "TableRecording", parts: int) -> list[tuple[str, ...]]:
        tracks = zip(recording.tracks.scene, recording.labels, recording.team_labels, strict=True)
        return [
            (recording.scene_labels[scene], cells.folded(label), cells.folded(team), label)[:parts]
            for scene, label, team in tracks
        ]

    for parts in (2, 3, 4):
        wanted, known = keys(own, parts), keys(full, parts)
        index = {key: track for track, key in enumerate(known)}
        if len(index) == len(known) and len(set(wanted)) == len(wanted):
            break
    return np.array([index.get(key, -1) for key in wanted])
