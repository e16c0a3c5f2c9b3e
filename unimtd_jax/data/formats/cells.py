"""Numbers and ids from columns of text or of any type, and numbers back into them."""

import contextlib
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unimtd_jax.errors import InputError

_BLANKS = ("", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "?", "\\n")
_TEXT = pd.ArrowDtype(pa.large_string())


def _number_pattern(decimal: str) -> str:
    grouping = r"[,' \x{a0}\x{202f}]" if decimal == "." else r"[.' \x{a0}\x{202f}]"
    whole = rf"([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)"
    return rf"(?i)^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or column.dtype.kind in "mM")


def text(column: pd.Series) -> pa.Array:
    """Trimmed, with null for each way of writing nothing."""
    cells = pa.chunked_array(
        pa.array(column if column.dtype == _TEXT else column.astype("string").astype(_TEXT))
    )
    trimmed = pc.utf8_trim_whitespace(cells.combine_chunks())
    return pc.if_else(
        pc.is_in(pc.utf8_lower(trimmed), pa.array(_BLANKS, trimmed.type)), None, trimmed
    )


def decimal_mark(columns: Sequence[pd.Series], separator: str | None, given: str | None) -> str:
    if given not in (None, ".", ","):
        raise InputError(f"--decimal is '.' or ',', not '{given}'.")
    with_commas = [
        column
        for column in columns
        if is_text(column)
        and column.astype(_TEXT if column.dtype == _TEXT else "string")
        .str.contains(",", regex=False)
        .any()
    ]
    if given or not with_commas:
        return given or "."
    cells = pc.replace_substring(
        pa.concat_arrays([text(each) for each in columns if is_text(each)]), "\u2212", "-"
    )
    dots, commas = (
        pc.sum(pc.match_substring_regex(cells, _number_pattern(mark))).as_py() for mark in ".,"
    )
    if dots == commas and separator != ";":
        example = cells.filter(pc.match_substring(cells, ","))[0]
        raise InputError(
            f"'{example}' may have a decimal comma or a thousands comma. Pass "
            "--decimal=, or --decimal=."
        )
    return "." if dots > commas else ","


def numbers(column: pd.Series, name: Any, decimal: str) -> np.ndarray:
    """float64, with NaN for blanks."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan, copy=True)
    if column.dtype == _TEXT and decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):  # Most files need nothing more.
            plain = pa.array(column)
            return np.array(pc.if_else(pc.equal(plain, ""), None, plain).cast(pa.float64()))
    cells = pc.replace_substring(text(column), "\u2212", "-")
    wrong = pc.index(pc.match_substring_regex(cells, _number_pattern(decimal)), False).as_py()
    if wrong >= 0:
        raise InputError(
            f"row {column.index[wrong]} has '{cells[wrong]}' in column {name}, which is "
            "not a number."
        )
    plain = pc.replace_substring(
        pc.replace_substring_regex(cells, rf"[^\w+\-{decimal}]", ""), decimal, "."
    )
    return np.array(plain.cast(pa.float64()))


def labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A code per row (-1 for none), and the labels in natural order. 7, 7.0 and " 7" are one."""
    codes, found = pd.factorize(column)
    names = (
        pd.Series(found)
        .astype("string")
        .str.strip()
        .str.replace(r"^(-?\d+)[.,]0*$", r"\1", regex=True)
    )
    spelt_out = names[
        names.str.fullmatch(r"(?i)-?\d\.\d+e[+-]?\d\d?").fillna(False)
    ]  # As savetxt does.
    names[spelt_out.index] = [f"{float(each):.17g}" for each in spelt_out]
    names = names.mask(names.str.lower().isin(_BLANKS))
    padded = names.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True) + names
    order, keys = pd.factorize(padded, sort=True)
    _, first = np.unique(order[order >= 0], return_index=True)
    return np.append(order, -1)[codes], list(names[order >= 0].iloc[first[: len(keys)]])


def fold_case(codes: np.ndarray, names: list[str]) -> np.ndarray:
    """Gives one code to labels that differ only in letter case or in Unicode form."""
    folded = [unicodedata.normalize("NFKC", name).casefold() for name in names]
    _, first, twin = np.unique(folded, return_index=True, return_inverse=True)
    return np.append(first[twin], -1)[codes]


def as_cells(values: np.ndarray, decimal: str) -> pd.Series:
    """Text that reads back as exactly `values`; NaN is blank."""
    if values.dtype == bool:
        return pd.Series(pc.if_else(values, "True", "False").cast(pa.large_string()), dtype=_TEXT)
    cells = pa.array(values, from_pandas=True).cast(pa.large_string()).fill_null("")
    if decimal != "." and values.dtype.kind == "f":
        cells = pc.replace_substring(cells, ".", decimal)
    return pd.Series(cells, dtype=_TEXT)


def put(column: pd.Series, rows: np.ndarray, values: Any, decimal: str) -> pd.Series:
    """`column` with `values` at the positions `rows`, which ascend. Its type widens if it must."""
    if not len(rows):
        return column
    if column.dtype == _TEXT:
        where = np.zeros(len(column), bool)
        where[rows] = True
        cells = pa.chunked_array(pa.array(column)).combine_chunks()
        new = pa.chunked_array(pa.array(as_cells(np.asarray(values), decimal))).combine_chunks()
        return pd.Series(pc.replace_with_mask(cells, where, new), column.index, _TEXT)
    if is_text(column):
        column, values = (
            column.astype(object),
            as_cells(np.asarray(values), decimal).to_numpy(object),
        )
    elif column.dtype.kind in "iu" and (values != np.round(values)).any():
        column = column.astype(np.float64)
    elif column.dtype.kind in "iuf":
        values = values.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
    column = column.copy()
    column.iloc[rows] = values
    return column
