"""The lines, discs, markers and labels of a picture."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps, patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import to_rgba_array

from unimtd_jax.plot.picture import Picture, frame_step
from unimtd_jax.tracks import NO_TEAM, Positions, RowFlags

# Matplotlib's keywords for each kind of line. The legend shows the same.
STYLES: dict[str, dict[str, Any]] = {
    "observed": {"linewidth": 2},
    "filled": {"linewidth": 2, "linestyle": (0, (1, 1))},
    "samples": {"linewidth": 0.7, "alpha": 0.2},
    "truth": {"linewidth": 0.8, "color": "black"},
}
_TEAM_COLOURS = to_rgba_array(["#e69f00", "#0072b2", "#c23b22"])
_TRAIL_FRAMES = 25
_DISC_ALPHA = 0.12
_MOST_LABELS, _LONGEST_LABEL = 40, 24
# Marker areas, in square points.
_AGENT_SIZE, _KEYPOINT_SIZE = 42, 14


def from_above(axes: Axes, picture: Picture, now: float | None = None) -> list[Artist]:
    """Whole paths, with each track's greatest radius; or their recent past at the time `now`."""
    tracks, colours = picture.tracks, _colours(picture)
    if now is None:
        rows = np.ones(len(tracks.time), bool)
        head = tracks.nearest(~np.isnan(tracks.position[:, :2]).any(1))[0][tracks.last]
        place = tracks.position[head, :2]
        widest = np.lexsort((picture.radius, tracks.track))[tracks.last]
        centre, radius = tracks.position[widest, :2], picture.radius[widest]
    else:
        rows = (tracks.time <= now) & (tracks.time >= now - _TRAIL_FRAMES * frame_step(tracks))
        head, place = _at_time(picture, now)
        centre, radius = place, picture.radius[head]
    diameter = np.where(np.isnan(centre).any(1), 0, 2 * radius)
    # Discs that cover the view many times over are paler, or they would bury the paths.
    layers = (diameter**2).sum() / abs(np.prod(axes.viewLim.size))
    discs = EllipseCollection(
        diameter,
        diameter,
        0,
        units="xy",
        offsets=np.nan_to_num(centre),
        offset_transform=axes.transData,
        facecolors=to_rgba_array(colours, _DISC_ALPHA / (1 + layers)),
        edgecolors=to_rgba_array(colours, _DISC_ALPHA),
        zorder=1,
    )
    _, agent, keypoints = np.unique(tracks.agent, return_inverse=True, return_counts=True)
    markers = axes.scatter(
        place[:, 0],
        place[:, 1],
        s=np.where(keypoints[agent] > 1, _KEYPOINT_SIZE, _AGENT_SIZE),
        facecolors=np.where(picture.filled[head, None], 1.0, colours),
        edgecolors=list(map(tuple, colours)),
        linewidths=1.5,
        zorder=3,
    )
    return [
        *_lines(axes, picture, rows, height=False),
        axes.add_collection(discs, autolim=False),
        markers,
        *_labels(axes, picture, place),
    ]


def heights(axes: Axes, picture: Picture) -> None:
    """z against time."""
    _lines(axes, picture, np.ones(len(picture.filled), bool), height=True)
    points = np.c_[picture.tracks.time, picture.tracks.position[:, 2]]
    axes.update_datalim(points[~np.isnan(points[:, 1])])
    axes.autoscale_view()


def _at_time(picture: Picture, now: float) -> tuple[np.ndarray, Float[np.ndarray, "tracks 2"]]:
    """Each track's latest row, and where it is between its rows; NaN if it is not there."""
    tracks = picture.tracks
    every = np.arange(len(tracks.length))
    times = np.full(len(every), now)
    head = tracks.start + np.maximum(np.add.reduceat(tracks.time <= now, tracks.start) - 1, 0)
    since = now - tracks.time[head]
    place = tracks.values_at(tracks.position[:, :2], every, times)
    place[(since < 0) | ~picture.joined[head]] = np.nan
    at_a_row = np.abs(since) <= tracks.step / 2
    return head, np.where(np.isnan(place) & at_a_row[:, None], tracks.position[head, :2], place)


def _colours(picture: Picture) -> Float[np.ndarray, "tracks 4"]:
    """By team, or else by agent. The keypoints of a lone agent differ."""
    team, agent = picture.tracks.team, np.unique(picture.tracks.agent, return_inverse=True)[1]
    index = agent if agent.any() else np.arange(len(agent))
    palette = colormaps["tab10"]
    return np.where(
        (team == NO_TEAM)[:, None], palette(index % palette.N), _TEAM_COLOURS[team % NO_TEAM]
    )


def _lines(axes: Axes, picture: Picture, rows: RowFlags, height: bool) -> list[Artist]:
    tracks, colours = picture.tracks, _colours(picture)
    drawn = picture.joined & rows & np.roll(rows, -1)
    in_gap = picture.filled | np.roll(picture.filled, -1)

    def lines(kind: str, position: Positions, segments: RowFlags) -> Artist:
        points = np.c_[tracks.time, position[:, 2]] if height else position[:, :2]
        first, count = tracks.runs(segments)
        paths = [points[row : row + size + 1] for row, size in zip(first, count, strict=True)]
        style = {"color": colours[tracks.track[first]], "label": f"_{kind}"} | STYLES[kind]
        return axes.add_collection(LineCollection(paths, **style), autolim=False)

    artists = [lines("samples", sample, drawn & in_gap) for sample in picture.samples]
    if picture.truth is not None:
        artists.append(lines("truth", picture.truth, drawn & in_gap))
    return [
        *artists,
        lines("filled", tracks.position, drawn & in_gap),
        lines("observed", tracks.position, drawn & ~in_gap),
    ]


def _labels(axes: Axes, picture: Picture, place: Float[np.ndarray, "tracks 2"]) -> list[Artist]:
    """One for each agent, or for each keypoint of a lone agent. A crowd gets none."""
    agent = picture.tracks.agent
    group = agent if len(set(agent)) > 1 else np.arange(len(agent))
    there = ~np.isnan(place).any(1)
    if not picture.labels or len(set(group[there])) > _MOST_LABELS:
        return []
    artists: list[Artist] = []
    for each in np.unique(group[there]):
        members = np.flatnonzero(group == each)
        text = _shared_words([picture.labels[track] for track in members.tolist()])
        label = axes.annotate(
            text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…",
            tuple(place[members[there[members]]].mean(0)),
            (5, 4),
            textcoords="offset points",
            fontsize=7,
            path_effects=[patheffects.withStroke(linewidth=2, foreground="white")],
            in_layout=False,
            parse_math=False,  # A name with dollar signs or backslashes stays a name.
            usetex=False,
            zorder=4,
        )
        artists.append(label)
    return artists


def _shared_words(labels: list[str]) -> str:
    """A keypoint's label begins with its agent's."""
    columns = zip(*(label.split() for label in labels), strict=False)
    return " ".join(words[0] for words in itertools.takewhile(lambda w: len(set(w)) == 1, columns))
