"""Refuses data that a model of one court was not trained for, and gives its players their slots."""

import numpy as np

from unimtd_jax.config import Court
from unimtd_jax.errors import InputError
from unimtd_jax.tracks import NO_TEAM, Tracks, count_within

_RATE_SLACK = np.log(4 / 3)
_ADVICE = "Use --checkpoint=general, which takes any data."


def fit_to_court(tracks: Tracks, court: Court, centred: bool) -> tuple[Tracks, np.ndarray | None]:
    """The tracks with their teams; and each one's slot, if slots are identities."""
    rates = tracks.fps[tracks.length > 1]
    if (
        tracks.in_seconds
        and court.fps
        and (odd := np.abs(np.log(rates / court.fps)) > _RATE_SLACK).any()
    ):
        raise InputError(
            f"This model works at {court.fps:g} fps, and the data have {rates[odd][0]:g}. {_ADVICE}"
        )
    some = tracks.position[:1_000_000, :2]
    steps = np.hypot(*np.diff(some, axis=0).T)[np.diff(tracks.track[: len(some)]) == 0]
    away = np.hypot(*(tracks.position[tracks.observed][::7, :2] - court.origin).T)
    # The fastest tenth, since everyone may be standing still, as before a snap.
    brisk = np.nanquantile(steps, 0.9) / court.pace if (steps > 0).sum() > 100 else 1
    if (not centred and np.median(away) > 3 * court.spread) or not 1 / 10 < brisk < 10:
        place = "" if centred else " around ({:g}, {:g})".format(*court.origin)
        raise InputError(
            f"This model expects positions in {court.unit or 'its own unit'}{place}, "
            f"with steps of about {court.pace:.2g}, and the data are unlike that. {_ADVICE}"
        )
    no_teams = (tracks.team == NO_TEAM).all()
    if not court.identities:
        if no_teams and NO_TEAM not in court.team:
            raise InputError(f"This model needs each agent's team. {_ADVICE}")
        return tracks, None
    sizes = np.bincount(tracks.scene)
    order = np.lexsort((tracks.team, tracks.scene))
    expected = np.tile(np.sort(court.team), len(sizes))
    if (sizes != len(court.team)).any() or not (
        no_teams or np.array_equal(tracks.team[order], expected)
    ):
        raise InputError(
            f"This model knows {len(court.team)} agents, with teams of "
            f"{np.bincount(court.team).tolist()} "
            "(ball first), and the data have "
            f"{np.bincount(tracks.team[tracks.scene == 0]).tolist()}. {_ADVICE}"
        )
    slot = count_within(sizes)
    if not no_teams:
        slot[order] = np.tile(np.argsort(court.team, kind="stable"), len(sizes))
    return tracks.replace(team=np.array(court.team)[slot]), slot
