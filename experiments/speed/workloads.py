"""Recordings of any size, in the layouts that users bring. No model was trained on their like."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.signal import lfilter

FPS = 25
TEAM = np.repeat([0, 1, 2], [1, 11, 11])
_METRES_PER_DEGREE = 111_000


def wandering(frames: int, agents: int = 23) -> Float[np.ndarray, "time agents 2"]:
    rng = np.random.default_rng(frames + agents)
    pushes = rng.normal(size=(frames, agents, 2)) + 0.7 * rng.normal(size=(frames, 1, 2))
    xy = rng.uniform(0, 80, (agents, 2)) + lfilter([0.012], np.poly([0.98, 0.998]), pushes, axis=0)
    return xy.round(2)


def match(frames: int, agents: int = 23, apart: float = 2) -> Float[np.ndarray, "time agents 2"]:
    """Gaps of up to 20 s, with `apart` times as long between them: by default a third is hidden."""
    xy, rng = wandering(frames, agents), np.random.default_rng(0)
    for path in xy.swapaxes(0, 1):
        lengths = np.exp(rng.uniform(0, np.log(min(20 * FPS, frames / 5)), (frames // 5 + 2, 1)))
        ends = np.cumsum(lengths * [apart, 1]) + 2
        path[np.searchsorted(ends, np.arange(frames)) % 2 == 1] = np.nan
    return xy


def long_table(xy: np.ndarray) -> pd.DataFrame:
    rows = pd.MultiIndex.from_product(map(range, xy.shape[:2]), names=["frame", "agent"])
    table = pd.DataFrame(xy.reshape(-1, 2), rows, ["x", "y"]).reset_index()
    return table.assign(team=TEAM[table["agent"] % len(TEAM)])


def wide_table(xy: np.ndarray) -> pd.DataFrame:
    names = [f"player{agent}_{axis}" for agent in range(xy.shape[1]) for axis in "xy"]
    return pd.DataFrame(xy.reshape(len(xy), -1), columns=names).rename_axis("frame").reset_index()


def keypoint_table(xy: np.ndarray) -> pd.DataFrame:
    """One body in three dimensions, whose gaps are positions of low confidence."""
    table = long_table(wandering(*xy.shape[:2])).drop(columns="team")
    return table.rename(columns={"agent": "keypoint"}).assign(
        agent="body",
        z=np.sin(table["x"] + table["y"]).round(3),
        confidence=np.where(np.isnan(xy[..., 0]).ravel(), 0.1, 0.9),
    )


def fix_table(xy: np.ndarray) -> pd.DataFrame:
    """GPS fixes about a minute apart, each track at its own uneven times."""
    table = long_table(xy)
    seconds = 60 * (table["frame"] + np.random.default_rng(0).uniform(0, 0.9, len(table)))
    return pd.DataFrame(
        {
            "timestamp": pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds.round(), "s"),
            "agent": table["agent"],
            "longitude": 5 + 100 * table["x"] / _METRES_PER_DEGREE,
            "latitude": 50 + 100 * table["y"] / _METRES_PER_DEGREE,
        }
    )


def write_metrica(xy: np.ndarray, folder: Path) -> None:
    """As home.csv and away.csv, in shares of a pitch that just holds the players."""
    low, high = np.nanmin(xy, (0, 1)), np.nanmax(xy, (0, 1))
    shares, frame = ((xy - low) / (high - low)).round(5), np.arange(1, len(xy) + 1)
    for code, name in enumerate(("Home", "Away"), 1):
        players = np.flatnonzero(code == TEAM)
        header = [
            ",,," + f"{name},," * len(players) + ",",
            ",,," + "".join(f"{each},," for each in players) + ",",
            "Period,Frame,Time [s]," + "".join(f"Player{each},," for each in players) + "Ball,",
        ]
        rows = pd.DataFrame(
            shares[:, [*players, 0]].reshape(len(xy), -1),
            pd.MultiIndex.from_arrays([np.ones_like(frame), frame, frame / FPS]),
        )
        text = "\n".join([*header, rows.to_csv(header=False, na_rep="NaN")])
        (folder / f"{name.lower()}.csv").write_text(text)
