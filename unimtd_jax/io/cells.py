"""Numbers, flags and ids from columns of text or of any type, and new values back into them."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unimtd_jax import threads
from unimtd_jax.errors import InputError

TEXT = pa.large_string()
BLANK_WORDS = ("na", "nan", "null", "none")
BLANKS = ("", "-nan", "n/a", "#n/a", "<na>", "nat", "-", "--", "?", "\\n", *BLANK_WORDS)
_TEXT_BATCH_ROWS = 2**17
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_WHOLE = re.compile(r"(-?\d+)[.,]0*")
_SCIENTIFIC = re.compile(r"-?\d\.\d+e[+-]?\d\d?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


def series(values: pa.Array | pa.ChunkedArray, index: pd.Index | None = None) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(values), index, copy=False)


def arrow(column: pd.Series) -> pa.ChunkedArray:
    """The column's values, decoded. One that mixes types becomes text."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        values = pa.array(
            column.map(str, na_action="ignore").astype(object), TEXT, from_pandas=True
        )
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def is_text(values: pa.ChunkedArray) -> bool:
    return values.type in (pa.string(), TEXT, pa.string_view())


def trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text, with null for each way of writing nothing."""
    cells = pc.utf8_trim_whitespace(values.cast(TEXT))
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS, TEXT)), None, cells)


def without_empty(values: pa.ChunkedArray) -> pa.ChunkedArray:
    empty = pc.equal(values, "")
    return pc.if_else(empty, None, values) if pc.any(empty).as_py() else values


def holds_any(values: pa.ChunkedArray, characters: str) -> bool:
    """False only if no cell of this text has one of the characters. It searches the raw bytes."""
    contents = (chunk.buffers()[2] for chunk in values.chunks)
    return any(
        character.encode() in content
        for content in (each.to_pybytes() for each in contents if each is not None)
        for character in characters
    )


def _number_pattern(decimal: str) -> str:
    grouping = r"[,' \x{a0}\x{202f}]" if decimal == "." else r"[.' \x{a0}\x{202f}]"
    whole = rf"([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)"
    return rf"(?i)^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def decimal_mark(columns: Sequence[pd.Series], separator: str | None) -> str:
    texts = [values.cast(TEXT) for values in map(arrow, columns) if is_text(values)]
    if not any(holds_any(values, ",") for values in texts):
        return "."
    cells = pa.chunked_array([chunk for values in texts for chunk in values.chunks], TEXT)
    cells = pc.replace_substring(trimmed(cells), "\u2212", "-")
    with_commas = cells.filter(pc.match_substring(cells, ","))
    if not len(with_commas):
        return "."
    dots, commas = (
        pc.sum(pc.match_substring_regex(cells, _number_pattern(mark))).as_py() for mark in ".,"
    )
    if dots == commas and separator != ";":
        raise InputError(
            f"'{with_commas[0]}' may have a decimal comma or a thousands comma. Pass "
            "--decimal=, or --decimal=."
        )
    return "." if dots > commas else ","


def numbers(column: pd.Series, name: Any, decimal: str) -> np.ndarray:
    """float64, with NaN for blanks."""
    values = arrow(column)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _floats(values)
    values = as_text(values, ".")  # Decimals too, as Arrow's own cast can miss the nearest float.
    decimal = decimal if is_text(arrow(column)) else "."
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):  # Most files need nothing more.
            return _floats(without_empty(values))
    cells = pc.replace_substring(trimmed(values), "\u2212", "-")
    wrong = pc.index(pc.match_substring_regex(cells, _number_pattern(decimal)), False).as_py()
    if wrong >= 0:
        raise not_a("number", column, wrong, name)
    plain = pc.replace_substring_regex(cells, rf"[^\w+\-{decimal}]", "")
    return _floats(pc.replace_substring(plain, decimal, "."))


def _floats(values: pa.ChunkedArray) -> np.ndarray:
    return np.require(values.cast(pa.float64(), safe=False).to_numpy(), requirements="W")


def not_a(kind: str, column: pd.Series, row: Any, name: Any) -> InputError:
    cell = str(column.iloc[row])[:60].strip()
    return InputError(
        f"row {column.index[row]} has {cell!r} in column {name}, which is not a {kind}."
    )


def flags(column: pd.Series, name: Any) -> np.ndarray:
    """1 for true, 0 for false and -1 for a blank."""
    codes, found = labels(column)
    meaning = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0) | dict.fromkeys(BLANKS, -1)
    words = [plain_number(label).lower() for label in found]
    for code, word in enumerate(words):
        if word not in meaning:
            raise not_a("true or false", column, np.argmax(codes == code), name)
    return np.array([*(meaning[word] for word in words), -1], np.int8)[codes]


def distinct(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """A code for each row (-1 for null), and the values that they stand for."""
    values = arrow(column)
    try:
        encoded = values.dictionary_encode().combine_chunks()
    except pa.ArrowNotImplementedError:  # Lists, structs and the like.
        encoded = as_text(values, ".").dictionary_encode().combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A code for each row (-1 for null), and the trimmed labels in natural order."""
    codes, found = distinct(column)
    if pa.types.is_floating(found.type):
        names = [f"{each:.0f}" if each.is_integer() else repr(each) for each in found.to_pylist()]
    else:
        names = [each.strip() for each in as_text(pa.chunked_array([found]), ".").to_pylist()]
    ordered = sorted(set(names), key=_natural)
    rank = {name: index for index, name in enumerate(ordered)}
    return np.array([*map(rank.get, names), -1], np.int32)[codes], ordered


def _natural(label: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), plain_number(label)), label


def plain_number(label: str) -> str:
    """7.0 and 7.000e+00 as 7."""
    if whole := _WHOLE.fullmatch(label):
        return whole[1]
    return f"{float(label):.17g}" if _SCIENTIFIC.fullmatch(label) else label


def folded(label: str) -> str:
    """The same for labels that differ only in letter case, Unicode form or a number's spelling."""
    return plain_number(unicodedata.normalize("NFKC", label)).casefold()


def as_text(values: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Text that reads back as exactly `values`. Bytes are written in hexadecimal."""
    kind, types = values.type, pa.types
    if types.is_boolean(kind):
        return pc.if_else(values, pa.scalar("True", TEXT), pa.scalar("False", TEXT))
    if types.is_floating(kind) or types.is_decimal(kind):
        cells = (values.cast(pa.float32()) if kind == pa.float16() else values).cast(TEXT)
        return cells if decimal == "." else pc.replace_substring(cells, ".", decimal)
    if is_text(values) or types.is_integer(kind) or types.is_null(kind):
        return values.cast(TEXT)
    if types.is_temporal(kind) and not (types.is_duration(kind) or types.is_interval(kind)):
        return values.cast(TEXT)
    objects = values.to_pylist()
    spelt = [
        each.hex() if isinstance(each, bytes) else None if each is None else str(each)
        for each in objects
    ]
    return pa.chunked_array([pa.array(spelt, TEXT)])


def take(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """The cells at `rows`; blank at -1, in a type that keeps the others exactly what they were."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub" and (rows < 0).any():
        column = column.convert_dtypes()
    taken = column.array.take(rows, allow_fill=True)
    return pd.Series(taken, dtype=column.dtype, copy=False)


def put(column: pd.Series, rows: np.ndarray, new: Any, decimal: str) -> pd.Series:
    """`column` with `new` values at the rising positions `rows`. Its type widens if it must."""
    if not len(rows):
        return column
    old, new = arrow(column), pa.chunked_array([pa.array(new)])
    if column.dtype == object:
        column = column.copy()
        column.iloc[rows] = np.array(_fitted(new, old.type, decimal).to_pylist(), object)
        return column
    # Text is slow to spell and large, so it goes in batches. Other types must widen as a whole.
    size = _TEXT_BATCH_ROWS if is_text(old) else len(old)

    def merge(first: int) -> pa.ChunkedArray:
        begin, end = np.searchsorted(rows, [first, first + size])
        kept, fitted = old.slice(first, size), _fitted(new[begin:end], old.type, decimal)
        source = np.arange(len(kept))
        source[rows[begin:end] - first] = len(kept) + np.arange(end - begin)
        chunks = [*kept.cast(fitted.type, safe=False).chunks, *fitted.chunks]
        return pa.chunked_array(chunks, fitted.type).take(source)

    batches = threads.in_order(merge, range(0, len(old), size))
    merged = pa.chunked_array([chunk for batch in batches for chunk in batch.chunks])
    if isinstance(column.dtype, pd.ArrowDtype):
        return series(merged, column.index)
    if merged.type == old.type and hasattr(column.dtype, "__from_arrow__"):
        return pd.Series(column.dtype.__from_arrow__(merged), column.index)
    return merged.to_pandas().set_axis(column.index)


def _fitted(new: pa.ChunkedArray, kind: pa.DataType, decimal: str) -> pa.ChunkedArray:
    """`new` in the type `kind`, or in a wider one."""
    if kind in (pa.string(), TEXT, pa.string_view()):
        return as_text(new, decimal).cast(TEXT if kind == pa.string_view() else kind)
    if pa.types.is_floating(kind):
        return new.cast(kind, safe=False)
    wider = [pa.int64()] if pa.types.is_integer(kind) else []
    if pa.types.is_decimal(kind):
        wider = [pa.decimal256(76, kind.scale)]
        new = pa.chunked_array([[f"{each:.{kind.scale}f}" for each in new.to_pylist()]])
    for each in (kind, *wider):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            fitted = new.cast(each)
            if not pa.types.is_date(each) or fitted.cast(new.type).equals(new):
                return fitted
    return new
