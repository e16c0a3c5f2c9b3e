"""Soccer providers, read by kloppy (an optional extra) into a long table."""

import contextlib
import importlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unimtd_jax.errors import InputError, unknown_name

# kloppy's function for each provider, and the files that it takes, in order.
LOADERS = {
    "metrica": ("load_tracking_csv", ("home", "away")),
    "pff": ("load_tracking", ("metadata", "roster", "tracking")),
    "secondspectrum": ("load", ("metadata", "tracking")),
    "skillcorner": ("load", ("metadata", "tracking")),
    "sportec": ("load_tracking", ("metadata", "tracking")),
    "statsperform": ("load_tracking", ("MA1", "MA25")),
    "tracab": ("load", ("metadata", "tracking")),
}


def load(provider: str, paths: Sequence[Path]) -> tuple[pd.DataFrame, float | None]:
    """The table, in the provider's own coordinates, and its frame rate."""
    if provider not in LOADERS:
        raise unknown_name("kloppy provider", provider, LOADERS)
    function, roles = LOADERS[provider]
    if len(paths) != len(roles):
        raise InputError(
            f"kloppy:{provider} takes {len(roles)} files, in this order: {', '.join(roles)}."
        )
    try:
        loader = getattr(importlib.import_module(f"kloppy.{provider}"), function)
    except ImportError as error:
        raise InputError("This format needs kloppy. Install it with: pip install kloppy") from error
    with contextlib.ExitStack() as stack:
        # Open files, as kloppy would fetch a name that looks like a URL.
        opened = [stack.enter_context(path.open("rb")) for path in paths]
        try:
            dataset = loader(*opened, coordinates=provider.replace("second", "second_"))
        except Exception as error:  # Each provider's parser fails in its own way.
            raise InputError(
                f"kloppy cannot read {paths[-1]} as {provider} data: {error!r}"
            ) from error
    rows = [
        (frame.period.id, frame.frame_id, agent, team, point.x, point.y)
        for frame in dataset
        for agent, team, point in (
            ("ball", "ball", frame.ball_coordinates),
            *(
                (player.player_id, player.team.ground.value, data.coordinates)
                for player, data in frame.players_data.items()
            ),
        )
        if point is not None
    ]
    table = pd.DataFrame(rows, columns=["period", "frame", "agent", "team", "x", "y"])
    if provider == "metrica":  # kloppy turns this one upside down as it reads.
        table["y"] = (1 - table["y"]).round(12)
    return table.dropna(ignore_index=True), dataset.metadata.frame_rate
