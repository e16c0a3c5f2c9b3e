"""Columns of frames or times, as numbers that grow; and new values in the column's own style."""

import contextlib
import re
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from unimtd_jax.errors import InputError
from unimtd_jax.io import cells

_STOPWATCH = r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)"
_DATE = r"\d+([-/.])(\d\d?|[A-Za-z]{3})\1\d+"
_HOUR, _DAY = 3600, 86400
_MOST_DIGITS = 9
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Seconds per tick, by the column's name or else by the size of a time since 1970.
_UNITS = (
    (1e-9, r"[_ (\[]ns(ec)?\b|nano", 1e17),
    (1e-6, r"[_ (\[][uµ]s(ec)?\b|micro", 1e14),
    (1e-3, r"[_ (\[]ms(ec)?\b|milli", 1e11),
)
# A spreadsheet counts days from 1900. As seconds, its usual steps would mean kilohertz.
_SPREADSHEET_DAYS, _SHORTEST_SECONDS, _DAY_DIGITS = (20_000, 80_000), 5e-4, 4


class Clock(NamedTuple):
    ticks: np.ndarray  # Per row, since `origin`; NaN where blank.
    origin: Fraction
    digits: int | None  # Decimals of a tick, if it has few.
    write: Callable[[np.ndarray, int | None], Any]  # Values for the column, from ticks and digits.
    seconds_per_tick: float = 1.0
    is_time_of_day: bool = False

    @property
    def middle(self) -> float:
        """A typical tick, whatever strays there are."""
        known = self.ticks[np.isfinite(self.ticks)]
        return float(np.median(known[:: len(known) // 1000 + 1])) if len(known) else 0.0

    def spell(self, ticks: np.ndarray, tolerance: float) -> Any:
        """With the column's own decimals, or as many more as keep within `tolerance`."""
        digits = self.digits
        while digits is not None and np.abs(np.round(ticks, digits) - ticks).max() > tolerance:
            digits = digits + 1 if digits < _MOST_DIGITS else None
        return self.write(ticks if digits is None else np.round(ticks, digits), digits)

    def reversed(self) -> "Clock":
        return self._replace(
            ticks=-self.ticks,
            origin=-self.origin,
            write=lambda ticks, digits: self.write(-ticks, digits),
        )

    def grid(self, every: float) -> tuple[float, float]:
        """The spacing and phase of the whole multiples of `every` ticks."""
        spacing = Fraction(every).limit_denominator(10**12)
        return float(spacing), float(-self.origin % spacing)


def on_dates(time: Clock, date: Clock) -> tuple[Clock, Clock]:
    """Times of day and their dates, as two columns of one clock."""
    since_midnight = (time.ticks + float(time.origin)) % _DAY
    ticks = date.ticks + (
        since_midnight if time.digits is None else since_midnight.round(time.digits)
    )

    def write_time(ticks: np.ndarray, digits: int | None) -> Any:
        return time.write(ticks % _DAY - float(time.origin), digits)

    def write_date(ticks: np.ndarray, digits: int | None) -> Any:
        return date.write(ticks.round(6) // _DAY * _DAY, 0)

    both = Clock(ticks, date.origin, time.digits, write_time)
    return both, both._replace(write=write_date)


def is_dates(clock: Clock) -> bool:
    """Whether it holds whole days since 1970, and nothing else."""
    return (
        clock.origin > _DAY and clock.origin % _DAY == 0 and bool((clock.ticks % _DAY == 0).all())
    )


def read_clock(column: pd.Series, name: Any, decimal: str) -> Clock:
    values = cells.arrow(column)
    if pa.types.is_temporal(values.type):
        return _typed(values)
    if cells.is_text(values):
        sample = cells.trimmed(values[:1000]).drop_null()
        if len(sample) and re.search(f":|^{_DATE}$", sample[0].as_py()):
            codes, found = cells.distinct(cells.series(cells.trimmed(values)))
            spelt = found.to_pandas().astype("string")
            clock = _stopwatch(spelt) if re.fullmatch(_STOPWATCH, spelt[0]) else _dates(spelt)
            if np.isnan(clock.ticks).any():
                row = np.argmax(codes == np.argmax(np.isnan(clock.ticks)))
                raise cells.not_a("time", column, row, name)
            return clock._replace(ticks=np.append(clock.ticks, np.nan)[codes])
    clock = _whole(values) or _fractional(column, name, decimal)
    return clock._replace(seconds_per_tick=_unit(clock, str(name)))


def _since_first(counts: pa.ChunkedArray) -> tuple[np.ndarray, int]:
    """Subtracts before the cast, as nanoseconds since 1970 do not fit a float."""
    origin = pc.min(counts).as_py() or 0
    return np.array(pc.subtract_checked(counts, origin).cast(pa.float64(), safe=False)), origin


def _whole(values: pa.ChunkedArray) -> Clock | None:
    if cells.is_text(values) or pa.types.is_integer(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            counts = (
                cells.without_empty(values.cast(cells.TEXT)) if cells.is_text(values) else values
            )
            ticks, origin = _since_first(counts.cast(pa.int64()))
            return Clock(ticks, Fraction(origin), 0, _adding(origin))
    return None


def _fractional(column: pd.Series, name: Any, decimal: str) -> Clock:
    values = cells.arrow(column)
    if values.type == pa.float32():  # Its shortest spelling is the time that was meant.
        column, decimal = cells.series(values.cast(cells.TEXT), column.index), "."
    times = cells.numbers(column, name, decimal)
    times[np.isinf(times)] = np.nan
    origin = int(np.floor(np.nanmin(times))) if np.isfinite(times).any() else 0
    digits = _digits(times)
    ticks = times - float(origin)
    ticks = ticks if digits is None else np.round(ticks, digits)
    return Clock(ticks, Fraction(origin), digits, _adding(origin))


def _adding(origin: int) -> Callable[[np.ndarray, int | None], np.ndarray]:
    def write(ticks: np.ndarray, digits: int | None) -> np.ndarray:
        if digits == 0 and abs(origin) + np.abs(ticks).max() < 2**63:
            return origin + ticks.astype(np.int64)
        return np.round(float(origin) + ticks, 12 if digits is None else digits)

    return write


def _digits(times: np.ndarray) -> int | None:
    left = pd.unique(times[np.isfinite(times)])
    for digits in range(_MOST_DIGITS + 1):
        left = left[np.abs(np.round(left, digits) - left) > 4 * np.spacing(np.abs(left))]
        if not len(left):
            return digits
    return None


def _unit(clock: Clock, name: str) -> float:
    for seconds, pattern, _ in _UNITS:
        if re.search(pattern, name, re.IGNORECASE):
            return seconds
    typical = clock.origin + clock.middle
    for seconds, _, least in _UNITS:
        if typical > least:
            return seconds
    if _SPREADSHEET_DAYS[0] < typical < _SPREADSHEET_DAYS[1]:
        steps = np.diff(np.unique(clock.ticks[np.isfinite(clock.ticks)]))
        is_fine = clock.digits is None or clock.digits > _DAY_DIGITS
        is_quick = len(steps) and np.median(steps) < _SHORTEST_SECONDS
        if "date" in name.lower() or (is_fine and is_quick):
            return _DAY
    return 1.0


def _typed(values: pa.ChunkedArray) -> Clock:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    of_day = pa.types.is_time(values.type)
    kind = pa.time64("ns") if of_day else values.type
    counts, first = _since_first(values.cast(kind).cast(pa.int64()))
    per_second = _PER_SECOND[kind.unit]
    origin, rest = divmod(first, per_second)
    ticks = (counts + rest) / per_second
    ticks = _unwrapped(ticks + origin, _DAY) - origin if of_day else ticks

    def write(ticks: np.ndarray, digits: int | None) -> pa.Array:
        if of_day:
            return pa.array((origin * 10**9 + _nanoseconds(ticks)) % (_DAY * 10**9), kind)
        unit = kind.unit if digits is None or 10**digits <= per_second else "us"
        new = origin * _PER_SECOND[unit] + np.round(ticks * _PER_SECOND[unit]).astype(np.int64)
        is_duration = pa.types.is_duration(kind)
        return pa.array(new, pa.duration(unit) if is_duration else pa.timestamp(unit, kind.tz))

    digits = _digits(ticks)
    ticks = ticks if digits is None else np.round(ticks, digits)
    return Clock(ticks, Fraction(origin), digits, write, is_time_of_day=of_day)


def _nanoseconds(seconds: np.ndarray) -> np.ndarray:
    """To the microsecond, below which a float's noise lies."""
    return np.round(seconds * 1e6).astype(np.int64) * 1000


def _unwrapped(seconds: np.ndarray, period: int) -> np.ndarray:
    """Times on both sides of the full hour or day, with nothing between, have wrapped around."""
    ordered = np.unique(seconds[np.isfinite(seconds)])
    gaps = np.diff(ordered)
    if len(gaps) and ordered[-1] < period and gaps.max() > 0.75 * period:
        return seconds + period * (seconds <= ordered[gaps.argmax()])
    return seconds


def _written_digits(spelt: pd.Series) -> int:
    """Decimal places of the seconds."""
    found = pc.extract_regex(pa.array(spelt), r":\d\d[.,](?P<digits>\d+)")
    return pc.max(pc.utf8_length(pc.struct_field(found, "digits"))).as_py() or 0


def _stopwatch(spelt: pd.Series) -> Clock:
    parts = spelt.str.replace(",", ".").str.extract(f"^{_STOPWATCH}$").astype(float)
    has_hours, digits = parts[0].notna().any(), _written_digits(spelt)
    given = (_HOUR * parts[0].fillna(0) + 60 * parts[1] + parts[2]).to_numpy()
    period, mark = _DAY if has_hours else _HOUR, "," if "," in spelt[0] else "."
    ticks = _unwrapped(given, period)
    wraps = np.nanmax(ticks) > np.nanmax(given)

    def spell_one(tick: float, digits: int) -> str:
        minutes, seconds = divmod(round(tick % period if wraps else abs(tick), digits), 60)
        start = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}" if has_hours else f"{minutes:02.0f}"
        end = f"{seconds:0{2 + digits + bool(digits)}.{digits}f}".replace(".", mark)
        return f"{'-' * (tick < 0)}{start}:{end}"

    def write(ticks: np.ndarray, digits: int | None) -> list[str]:
        return [
            spell_one(tick, _MOST_DIGITS if digits is None else digits) for tick in ticks.tolist()
        ]

    return Clock(np.round(ticks, digits), Fraction(0), digits, write, is_time_of_day=has_hours)


def _parse_dates(spelt: pd.Series, day_first: bool) -> tuple[str, pd.Series]:
    """The style of the dates, and the dates; NaT for those in another."""

    def parse(which: pd.Series, style: str) -> pd.Series:
        dates = pd.to_datetime(which, format=style, dayfirst=day_first, utc=True, errors="coerce")
        return dates.dt.as_unit("ns")

    with warnings.catch_warnings(action="ignore"):
        style = guess_datetime_format(spelt[spelt.str.len().idxmax()], dayfirst=day_first)
    if not style:
        return "%Y-%m-%dT%H:%M:%S.%f", parse(spelt, "mixed")
    # A strict reading, which tells day from month. Round times may lack their last parts.
    dates = parse(spelt, style)
    others = ["ISO8601"] if style.startswith("%Y") else []
    for other in (*others, style.replace(".%f", ""), style.split()[0]):
        dates = dates.fillna(parse(spelt[dates.isna()], other)) if dates.hasnans else dates
    return style, dates


def _dates(spelt: pd.Series) -> Clock:
    orders = (False,) if re.match(r"\d{4}", spelt[0]) else (False, True)
    readings = [_parse_dates(spelt, day_first) for day_first in orders]
    whole = [dates for _, dates in readings if not dates.hasnans]
    if len(whole) == 2 and not (whole[0].diff()[1:] == whole[1].diff()[1:]).all():
        raise InputError(
            f"dates such as '{spelt[0]}' may have the day or the month first. Write the year first."
        )
    style, dates = min(readings, key=lambda reading: reading[1].isna().sum())
    clock, zone = _typed(cells.arrow(dates)), "UTC"
    if "%z" in style and not dates.hasnans and (suffix := re.search(r"(Z|[+-][\d:]+)$", spelt[0])):
        zone, style = pd.Timestamp(spelt[0]).tz, style.replace("%z", suffix[0])

    def write(ticks: np.ndarray, digits: int | None) -> np.ndarray:
        new = pd.to_datetime(int(clock.origin) * 10**9 + _nanoseconds(ticks), utc=True)
        fine, digits = style, 6 if digits is None else digits
        if "%M" not in fine and (new != new.floor("D")).any():
            fine += " %H:%M"
        if "%S" not in fine and (new != new.floor("min")).any():
            fine = fine.replace("%M", "%M:%S")
        if "%f" not in fine and digits:
            fine = fine.replace("%S", "%S.%f")
        spelt = new.tz_convert(zone).strftime(fine)
        return spelt.str.replace(rf"(:\d\d\.\d{{{digits}}})\d+", r"\1", regex=True).to_numpy(str)

    return clock._replace(digits=min(_written_digits(spelt), _MOST_DIGITS), write=write)
