"""Pictures of one filtered track: its ellipses, and its gain."""

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from unimtd_jax.filter.gaussians import ELLIPSE_90

TrackXY = Float[np.ndarray, "time 2"]
_SEEN, _MISSING = "#0072b2", "#c23b22"


def draw_predictions(
    axes: Axes,
    truth: TrackXY,
    given: TrackXY,
    mean: TrackXY,
    covariance: Float[np.ndarray, "time 2 2"],
) -> None:
    """90% ellipses: red where `given` is NaN, and blue elsewhere."""
    missing = np.isnan(given[:, 0])
    axes.plot(*truth.T, color="black", linewidth=0.8, label="truth")
    axes.plot(*given.T, ".", color="grey", label="observed")
    axes.plot(*truth[missing].T, "x", color=_MISSING, label="missing")
    axes.plot(*mean.T, "+", color=_SEEN, label="filter, with its 90% ellipse")
    for centre, spread, lost in zip(mean, covariance, missing, strict=True):
        variances, directions = np.linalg.eigh(spread)
        width, height = 2 * np.sqrt(ELLIPSE_90 * variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        axes.add_patch(
            Ellipse(
                centre, width, height, angle=angle, color=_MISSING if lost else _SEEN, alpha=0.2
            )
        )
    axes.set_aspect("equal", adjustable="datalim")


def draw_gain(
    axes: Axes, gain: Float[np.ndarray, " time"], seen: Bool[np.ndarray, " time"]
) -> None:
    frames = np.arange(len(gain))
    axes.bar(frames, gain, color=_SEEN, label="trust in the observation")
    axes.bar(frames, 1 - gain, bottom=gain, color="#e69f00", label="trust in the prediction")
    axes.plot(frames[~seen], np.full((~seen).sum(), 0.5), "kx", label="missing")
    axes.set(ylim=(0, 1), ylabel="gain", xticks=frames[:: max(len(frames) // 10, 1)])
