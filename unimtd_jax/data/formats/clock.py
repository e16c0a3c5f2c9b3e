"""Columns of frames or times, as numbers that grow; and new values in the column's own style."""

import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from unimtd_jax.data.formats import cells
from unimtd_jax.errors import InputError

_STOPWATCH = r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)"
_SECOND = pd.Timedelta(seconds=1)


class Clock(NamedTuple):
    ticks: np.ndarray  # Per row; NaN where blank.
    spell: Callable[[np.ndarray], Any]  # From ticks to values for the column.
    seconds_per_tick: float = 1.0

    def reversed(self) -> "Clock":
        return self._replace(ticks=-self.ticks, spell=lambda ticks: self.spell(-ticks))


def read_clock(column: pd.Series, name: Any, decimal: str) -> Clock:
    if column.dtype.kind in "mM":
        start = column.min()
        return Clock(
            ((column - start) / _SECOND).to_numpy(float, na_value=np.nan),
            lambda ticks: (start + pd.to_timedelta(ticks, unit="s").round("us")).astype(
                column.dtype
            ),
        )
    if cells.is_text(column):
        sample = cells.text(column.head(1000)).drop_null()
        if len(sample) and ":" in sample[0].as_py():
            codes, found = pd.factorize(
                pd.Series(cells.text(column).to_numpy(zero_copy_only=False))
            )
            spelt = pd.Series(found, dtype="string")
            ticks, spell, _ = (
                _stopwatch(spelt) if re.fullmatch(_STOPWATCH, spelt[0]) else _dates(spelt)
            )
            if np.isnan(ticks).any():
                row = np.argmax(codes == np.argmax(np.isnan(ticks)))
                raise InputError(
                    f"row {column.index[row]} has '{column.iloc[row]}' in column {name}, "
                    "which is not a time."
                )
            return Clock(np.append(ticks, np.nan)[codes], spell)
    ticks = cells.numbers(column, name, decimal)
    whole = np.array_equal(ticks, np.round(ticks), equal_nan=True)
    in_milliseconds = re.search(r"(?i)[_ (\[]ms\b|milli", str(name)) or (ticks[:1] > 1e11).any()
    return Clock(
        ticks,
        lambda new: np.round(new).astype(np.int64) if whole else np.round(new, 6),
        1e-3 if in_milliseconds else 1.0,
    )


def _digits(spelt: pd.Series) -> int:
    """Decimal places of the seconds."""
    return int(spelt.str.extract(r":\d\d[.,](\d+)")[0].str.len().fillna(0).max())


def _stopwatch(spelt: pd.Series) -> Clock:
    parts = spelt.str.replace(",", ".").str.extract(f"^{_STOPWATCH}$").astype(float)
    has_hours, digits = parts[0].notna().any(), _digits(spelt)
    ticks = (3600 * parts[0].fillna(0) + 60 * parts[1] + parts[2]).to_numpy(copy=True)
    # Times on both sides of the full hour or day, with nothing between, have wrapped around.
    period, ordered = 86400 if has_hours else 3600, np.sort(ticks)
    gaps = np.diff(ordered, prepend=ordered[0])
    wraps = ordered[-1] < period and gaps.max() > 0.75 * period
    if wraps:
        ticks[ticks < ordered[gaps.argmax()]] += period

    def spell_one(tick: float) -> str:
        minutes, seconds = divmod(round(tick % period if wraps else tick, digits), 60)
        start = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}" if has_hours else f"{minutes:02.0f}"
        return f"{start}:{seconds:0{2 + digits + bool(digits)}.{digits}f}"

    return Clock(ticks, lambda new: np.array([spell_one(tick) for tick in new]))


def _dates(spelt: pd.Series) -> Clock:
    readings: list[tuple[str, pd.Series]] = []
    for day_first in (False,) if re.match(r"\d{4}", spelt[0]) else (False, True):
        with warnings.catch_warnings(action="ignore"):
            style = guess_datetime_format(spelt[spelt.str.len().idxmax()], dayfirst=day_first)
        dates = pd.to_datetime(spelt, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        if style:  # A strict reading, which tells day from month; whole seconds may lack decimals.
            strict, plain = (
                pd.to_datetime(spelt, format=each, utc=True, errors="coerce")
                for each in (style, style.replace(".%f", ""))
            )
            dates = strict.fillna(plain)
        readings.append((style or "%Y-%m-%dT%H:%M:%S.%f", dates))
    whole = [reading for reading in readings if reading[1].notna().all()]
    if len(whole) == 2 and not (whole[0][1].diff()[1:] == whole[1][1].diff()[1:]).all():
        raise InputError(
            f"dates such as '{spelt[0]}' may have the day or the month first. Write the year first."
        )
    style, dates = (whole or readings)[0]
    start, digits = dates.min(), _digits(spelt)
    zone = "UTC"
    if "%z" in style and (suffix := re.search(r"(Z|[+-][\d:]+)$", spelt[0])):
        zone, style = pd.Timestamp(spelt[0]).tz, style.replace("%z", suffix[0])

    def spell(ticks: np.ndarray) -> np.ndarray:
        new = (start + pd.to_timedelta(np.round(ticks, digits), unit="s").round("us")).tz_convert(
            zone
        )
        return (
            new.strftime(style)
            .str.replace(rf"(:\d\d\.\d{{{digits}}})\d+", r"\1", regex=True)
            .to_numpy(str)
        )

    return Clock(((dates - start) / _SECOND).to_numpy(float, na_value=np.nan), spell)
