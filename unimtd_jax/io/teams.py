"""Users' team labels as the model's ball, first team and second team."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from unimtd_jax.io.cells import folded
from unimtd_jax.tracks import BALL, FIRST_TEAM, NO_TEAM

_BALL_NAMES = ("ball", "football", "puck")
_SIDES = {"offense": "1", "offence": "1", "defense": "2", "defence": "2"}


def team_codes(scene: np.ndarray, team: Sequence[str], agent: Sequence[str]) -> np.ndarray:
    """Per track; "" is no label. Labels that do not make two teams and a ball are ignored."""
    team = [_SIDES.get(name, name) for name in map(folded, team)]
    tracks = pd.DataFrame({"scene": scene, "team": pd.Series(team, dtype="string")})
    alone = tracks.groupby(["scene", "team"])["team"].transform("size") == 1
    ball = tracks["team"].isin(_BALL_NAMES) | pd.Series(agent, dtype="string").str.lower().isin(
        _BALL_NAMES
    )
    ball |= tracks["team"].isin(("0", "-1")) & alone
    # Of teams 0 and 1, as in a flag for possession, 1 stays the first.
    tracks["team"] = tracks["team"].replace("0", "2") if "2" not in team else tracks["team"]
    rank = (
        tracks["team"]
        .mask(ball | (tracks["team"] == ""))
        .groupby(scene)
        .rank(method="dense")
        .astype(float)
    )
    sides = rank.groupby(scene).transform("max")
    return np.select(
        [ball.to_numpy(bool), rank.notna() & (sides <= 2)], [BALL, FIRST_TEAM + rank - 1], NO_TEAM
    ).astype(int)
