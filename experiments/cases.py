"""Tables with a known truth, and test cases made from the corpora."""

import numpy as np
import pandas as pd

from experiments import runs
from unimtd_jax import io
from unimtd_jax.data.corpus import Corpus
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.tracks import Positions, Tracks

FORECAST_PAST, FORECAST_FRAMES = 8, 20
_CAMERA_HALF_SIZE, _CAMERA_SMOOTHING = (600, 800), 45
_MOT17_FPS = {"05": 14, "13": 25}
_LEAST_VISIBLE = 0.3


def as_given(table: pd.DataFrame) -> pd.DataFrame:
    """From a table with the truth and a column `observed`, the one that a user would have."""
    gappy = {axis: table[axis].where(table.observed) for axis in "xyz" if axis in table}
    return table.assign(**gappy).drop(columns="observed")


def read(table: pd.DataFrame, fps: float | None = None) -> tuple[Tracks, Positions]:
    """The tracks as given, and their truth."""
    given, full = (
        io.from_table(each, ReadOptions(fps=fps))
        for each in (as_given(table), table.drop(columns="observed"))
    )
    return given.tracks, given.truth_from(full)


def with_gaps() -> dict[str, tuple[list[pd.DataFrame], list[float]]]:
    """Each case's tables, with a column `observed`, and their frame rates."""
    videos = sorted(runs.data_path("mot17").glob("*.txt"))
    return {
        "Soccer-U off camera, px": ([off_camera()], [30]),
        "ETH and UCY, m": ([walkers()], [2.5]),
        "MOT17 occluded, px": (
            [occluded(pd.read_csv(path, header=None)) for path in videos],
            [_MOT17_FPS.get(path.stem, 30) for path in videos],
        ),
    }


def off_camera() -> pd.DataFrame:
    corpus, clips = Corpus.load(runs.data_path("soccer_u.npz")), []
    for clip in np.flatnonzero(corpus.clip_is_test):
        xy = corpus.xy[corpus.clip_start[clip] : corpus.clip_end[clip]].astype(float)
        ball = pd.DataFrame(xy[:, 0]).interpolate(limit_direction="both")
        camera = ball.rolling(_CAMERA_SMOOTHING, min_periods=1, center=True).mean().to_numpy()
        in_view = (np.abs(xy - camera[:, None]) < _CAMERA_HALF_SIZE).all(-1)
        index = pd.MultiIndex.from_product(map(range, in_view.shape), names=["frame", "agent"])
        table = pd.DataFrame(xy.reshape(-1, 2), index, ["x", "y"]).reset_index()
        table = table.assign(scene=clip, team=corpus.team[table.agent], observed=in_view.ravel())
        clips.append(table[in_view.any(0)[table.agent]].dropna())
    return pd.concat(clips, ignore_index=True)


def walkers() -> pd.DataFrame:
    rng, tracks = np.random.default_rng(0), []
    for scene in ("biwi_eth", "crowds_zara01"):
        table = pd.read_table(
            runs.data_path(f"pedestrians/{scene}.txt"), names=["frame", "agent", "x", "y"]
        )
        for _, track in table.groupby("agent"):
            rows, first, size = np.arange(len(track)), 0, 0
            if len(track) >= 8:
                size = rng.integers(2, min(12, len(track) - 4), endpoint=True)
                first = rng.integers(2, len(track) - size - 2, endpoint=True)
            tracks.append(
                track.assign(scene=scene, observed=(rows < first) | (rows >= first + size))
            )
    return pd.concat(tracks, ignore_index=True)


def occluded(boxes: pd.DataFrame) -> pd.DataFrame:
    """From MOTChallenge's ground truth: each person from their first sighting to their last."""
    frame, agent, left, top, width, height, counted, kind, visible = (
        boxes[each] for each in range(9)
    )
    observed = visible >= _LEAST_VISIBLE
    sightings = frame.where(observed).groupby(agent)
    in_life = frame.between(sightings.transform("min"), sightings.transform("max"))
    centres = {"x": left + width / 2, "y": top + height / 2}
    table = pd.DataFrame({"frame": frame, "agent": agent, **centres, "observed": observed})
    return table[in_life & (counted == 1) & (kind == 1)].reset_index(drop=True)


def forecasting_scenes(table: pd.DataFrame) -> np.ndarray:
    """`[scenes, 20, agents, 2]`: a scene at each frame, with the agents that last through it."""
    scenes = []
    for _, video in table.groupby("scene"):
        wide = video.pivot(index="frame", columns="agent", values=["x", "y"])
        step = np.diff(wide.index).min()
        wide = wide.reindex(np.arange(wide.index[0], wide.index[-1] + 1, step))
        xy = np.stack([wide.x, wide.y], -1)
        for first in range(len(xy) - FORECAST_FRAMES + 1):
            window = xy[first : first + FORECAST_FRAMES]
            scenes.append(window[:, ~np.isnan(window).any((0, 2))])
    scenes = [each for each in scenes if each.size]
    padded = np.full(
        (len(scenes), FORECAST_FRAMES, max(each.shape[1] for each in scenes), 2), np.nan
    )
    for target, scene in zip(padded, scenes, strict=True):
        target[:, : scene.shape[1]] = scene
    return padded
