"""The filter's stream protocol: one JSON line a frame in, and one out."""

import json
import math
from typing import Any, BinaryIO, TextIO

import numpy as np

from unimtd_jax.data.options import ReadOptions
from unimtd_jax.data.placeholders import blank_named
from unimtd_jax.errors import InputError
from unimtd_jax.filter.stream import Tracker, positions

MAX_LINE_BYTES = 16 * 2**20


def serve(
    tracker: Tracker, source: BinaryIO, answers: TextIO, errors: TextIO, options: ReadOptions
) -> None:
    """A bad line is reported and changes nothing. Skipped frame numbers count as missing frames."""
    last: float | None = None
    step, number = math.inf, 0
    while line := source.readline(MAX_LINE_BYTES):
        number += 1
        try:
            frame, tracks = _parse(line, source)
            if tracks is None:
                continue
            observations = dict(zip(tracks, blank_named(positions(tracks), options), strict=True))
            if frame is not None and last is not None:
                if frame == last or 0 < last - frame <= tracker.patience * min(step, last - frame):
                    raise InputError(f"frame {frame} does not come after frame {last}.")
                # Far earlier, the source has started again: a pause longer than any patience.
                elapsed = frame - last if frame > last else math.inf
                step = min(step, elapsed)
                for _ in range(
                    round(min(elapsed / step - 1, tracker.patience)) if step < math.inf else 0
                ):
                    tracker.update({})
            estimates = tracker.update(observations)
        except InputError as error:
            print(f"unimtd: line {number} is skipped: {error}", file=errors, flush=True)
            continue
        last = frame
        fields = zip(
            estimates.mean.tolist(),
            estimates.covariance.tolist(),
            estimates.gain.tolist(),
            strict=True,
        )
        known = {
            name: dict(zip(("xy", "covariance", "gain"), each, strict=True))
            for name, each in zip(estimates, fields, strict=True)
        }
        print(
            json.dumps({"frame": frame, "tracks": dict.fromkeys(tracks) | known}),
            file=answers,
            flush=True,
        )


def _parse(line: bytes, source: BinaryIO) -> tuple[float | None, dict[str, Any] | None]:
    if len(line) == MAX_LINE_BYTES:
        while line and not line.endswith(b"\n"):
            line = source.readline(MAX_LINE_BYTES)
        raise InputError(f"it is longer than {MAX_LINE_BYTES >> 20} MB.")
    if not line.strip():
        return None, None
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error}).") from error
    if not isinstance(message, dict) or not isinstance(message.get("tracks"), dict):
        raise InputError('it needs the form {"frame": 7, "tracks": {"a": [1.0, 2.0]}}.')
    frame = message.get("frame")
    if frame is not None and not (
        type(frame) in (int, float) and abs(frame) < np.iinfo(np.int64).max
    ):
        raise InputError(f"the frame must be a number, not {str(frame)[:20]!r}.")
    return frame, message["tracks"]
