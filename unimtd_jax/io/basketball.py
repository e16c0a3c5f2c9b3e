"""Basketball downloads that are not tables, as clips of the ball and five a side."""

import itertools
import json
from pathlib import Path

import numpy as np
from jaxtyping import Float

from unimtd_jax import files
from unimtd_jax.errors import InputError

Clip = Float[np.ndarray, "frames 11 2"]

_SPORTVU_MILLISECONDS, _KEEP_EVERY = 40, 4


def read_sequences(path: Path) -> list[Clip]:
    """The arrays of Zhan et al.: `data`, `[scenes, 50, 22]`, with the ball first."""
    data = files.read_arrays(path).get("data")
    if data is None or data.shape[1:] != (50, 22):
        raise InputError(f"{path} needs an array named data, of shape [scenes, 50, 22].")
    return list(data.reshape(-1, 50, 11, 2).astype(np.float32))


def read_sportvu(path: Path) -> list[Clip]:
    """A game at 6.25 fps, cut at pauses and substitutions. Team 1 has the ball more often."""
    try:
        # Events overlap, so moments are gathered by their wall-clock time.
        moments = {
            int(time): sorted(
                (int(team), int(player), float(x), float(y)) for team, player, x, y, *_ in agents
            )
            for event in json.loads(path.read_bytes())["events"]
            for _, time, _, _, _, agents in event["moments"]
            if len(agents) == 11
        }
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a SportVU game: {error!r}") from error
    if not moments:
        return []
    times = np.array(sorted(moments))
    rows = np.array(
        [moments[time] for time in times.tolist()]
    )  # [moments, 11, (team, player, x, y)]
    breaks = (np.diff(times) > 1.5 * _SPORTVU_MILLISECONDS) | np.diff(rows[..., 1], axis=0).any(1)
    clips = []
    for first, end in itertools.pairwise([0, *np.flatnonzero(breaks) + 1, len(rows)]):
        if np.unique(rows[first, :, 0], return_counts=True)[1].tolist() == [1, 5, 5]:
            xy = rows[first:end:_KEEP_EVERY, :, 2:].astype(np.float32)
            nearest = np.linalg.norm(xy[:, 1:] - xy[:, :1], axis=-1).argmin(1)
            clips.append(xy if (nearest < 5).mean() >= 0.5 else xy[:, np.r_[0, 6:11, 1:6]])
    return clips
