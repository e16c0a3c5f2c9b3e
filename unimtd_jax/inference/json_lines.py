"""The filter's stream protocol: one JSON line a frame in, and one out."""

import json
import math
from typing import Any, BinaryIO, TextIO

from unimtd_jax import files
from unimtd_jax.errors import InputError
from unimtd_jax.inference.stream import Estimates, Tracker, positions
from unimtd_jax.io.options import ReadOptions
from unimtd_jax.io.placeholders import blank_named

MAX_LINE_BYTES = 16 * 2**20
_MAX_STAMP = 2**63


def serve(
    tracker: Tracker, source: BinaryIO, answers: TextIO, errors: TextIO, options: ReadOptions
) -> None:
    """A bad line is reported and changes nothing."""
    clock, number = _Clock(tracker), 0
    while line := source.readline(MAX_LINE_BYTES):
        number += 1
        try:
            if (message := _parse(line, source)) is None:
                continue
            tracks = message["tracks"]
            given = blank_named(positions(tracks), options)
            estimates = clock.update(message, dict(zip(tracks, given.tolist(), strict=True)))
        except InputError as error:
            print(f"unimtd: line {number} is skipped: {error}", file=errors, flush=True)
            continue
        known = {
            name: {"xy": mean.tolist(), "covariance": covariance.tolist(), "gain": float(gain)}
            for name, (mean, covariance, gain) in estimates.items()
        }
        stamps = {"frame": None} | {
            key: message[key] for key in ("frame", "time") if key in message
        }
        answer = stamps | {"tracks": dict.fromkeys(tracks) | known}
        print(files.to_json(answer), file=answers, flush=True)


class _Clock:
    """Follows the lines' times, or else their frame numbers, in the smallest step seen so far."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._last: dict[str, float] = {}
        self._step = {"frame": math.inf, "time": math.inf}

    def update(self, message: dict[str, Any], observations: dict[str, Any]) -> Estimates:
        tracker, time = self._tracker, message.get("time")
        name = "frame" if time is None else "time"
        stamp, last, step = message.get(name), self._last.get(name), self._step[name]
        if stamp is not None and last is not None:
            if last - stamp > tracker.patience * step:  # The source has started again.
                tracker.skip(tracker.patience)
            elif stamp > last:
                step = min(step, stamp - last)
                if time is None:
                    tracker.skip(round(min((stamp - last) / step - 1, tracker.patience)))
            elif time is None:
                raise InputError(f"frame {stamp} does not come after frame {last}.")
        estimates = tracker.update(observations, time)
        self._last, self._step[name] = {} if stamp is None else {name: stamp}, step
        return estimates


def _parse(line: bytes, source: BinaryIO) -> dict[str, Any] | None:
    if len(line) == MAX_LINE_BYTES:
        while line and not line.endswith(b"\n"):
            line = source.readline(MAX_LINE_BYTES)
        raise InputError(f"it is longer than {MAX_LINE_BYTES >> 20} MB.")
    if not line.strip():
        return None
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error}).") from error
    if not isinstance(message, dict) or not isinstance(message.get("tracks"), dict):
        raise InputError('it needs the form {"frame": 7, "tracks": {"a": [1.0, 2.0]}}.')
    for name in ("frame", "time"):
        stamp = message.get(name)
        if stamp is not None and not (type(stamp) in (int, float) and abs(stamp) < _MAX_STAMP):
            raise InputError(f"the {name} must be a number, not {str(stamp)[:20]!r}.")
    return message
