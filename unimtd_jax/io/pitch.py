"""Where the pitch lies, in a file's own coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from unimtd_jax.errors import InputError, unknown_name

MARGIN_METRES = 2.0
# Length and width in the sport's usual unit, and that unit in metres.
SIZES = {
    "soccer": (105, 68, 1.0),
    "futsal": (40, 20, 1.0),
    "basketball": (94, 50, 0.3048),
    "football": (120, 53.3, 0.9144),
}
IMAGE = "image"
# Positions fit a pitch if this share lie within this many metres of it.
_FITTING_SHARE, _SURROUNDS = 0.9, 5.0


class Pitch(NamedTuple):
    name: str  # "" if only its bounds are known.
    bounds: Float[np.ndarray, " 4"] | None  # xmin, ymin, xmax, ymax; None for an image.
    margin: Float[np.ndarray, " 2"]  # How far outside the bounds a filled position may lie.
    binding: bool = True  # False if the format only suggests it: it is drawn, and bounds nothing.


def check(given: str | Sequence[float] | None) -> Float[np.ndarray, " 4"] | None:
    """Refuses what is not a pitch. Returns the bounds, if it is four numbers."""
    if given is None or (isinstance(given, str) and given in ("", IMAGE, *SIZES)):
        return None
    if isinstance(given, str) and "," not in given:
        raise unknown_name("pitch", given, [*SIZES, IMAGE])
    wrong = InputError(f"--pitch takes a name or XMIN,YMIN,XMAX,YMAX, not {given}.")
    try:
        bounds = np.array(given.split(",") if isinstance(given, str) else given, float)
    except (ValueError, TypeError) as error:
        raise wrong from error
    if bounds.shape != (4,) or not (np.isfinite(bounds).all() and (bounds[:2] < bounds[2:]).all()):
        raise wrong
    return bounds


def resolve(
    given: str | Sequence[float] | None, position: np.ndarray, implied: str | None = None
) -> Pitch | None:
    """The `given` pitch, placed by the observed `position`s; else the `implied` one, if it fits."""
    if (bounds := check(given)) is not None:
        return Pitch("", bounds, np.full(2, MARGIN_METRES))
    name = str(given or implied or "")
    if name not in SIZES:
        return Pitch(IMAGE, None, np.zeros(2), binding=False) if name else None
    *sides, metres = SIZES[name]
    size, xy = np.array(sides), position[:, :2]
    xy = xy[~(np.isnan(xy[:, 0]) | np.isnan(xy[:, 1]))]

    def share(centre: np.ndarray, room: float) -> float:
        return (np.abs(xy - centre) <= size / 2 + room / metres).all(1).sum() / max(len(xy), 1)

    # The origin is in a corner, unless more of the positions fit with it in the centre.
    centre = max((size / 2, np.zeros(2)), key=lambda each: share(each, MARGIN_METRES))
    if len(xy) and share(centre, _SURROUNDS) < _FITTING_SHARE:
        if not given:
            return None
        low, high = xy.min(0), xy.max(0)
        raise InputError(
            f"The positions, with x from {low[0]:g} to {high[0]:g} and y from {low[1]:g} to "
            f"{high[1]:g}, do not fit a {name} pitch of {size[0]:g} by {size[1]:g} from its corner "
            "or its centre. Give its bounds, as --pitch=XMIN,YMIN,XMAX,YMAX."
        )
    bounds = np.append(centre - size / 2, centre + size / 2)
    return Pitch(name, bounds, np.full(2, MARGIN_METRES / metres), binding=bool(given))
