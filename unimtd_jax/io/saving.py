"""Tables to files: text, Parquet or a workbook, with every value as exact as it came."""

import contextlib
import csv
import datetime
import decimal as decimals
import functools
import io
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unimtd_jax import files, threads
from unimtd_jax.errors import InputError
from unimtd_jax.io import cells
from unimtd_jax.io.sheet import COMPRESSORS, PARQUET, WORKBOOK, Sheet, suffix_of

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_BATCH_ROWS = 2**16
_WORKBOOK_ROWS, _WORKBOOK_COLUMNS, _WORKBOOK_DIGITS = 2**20, 2**14, 15
# Text that a float would change: a leading zero or plus, or more digits than it holds.
_NOT_A_FLOAT = r"^\s*(\+\d+$|-?0\d|-?\d{16,}$|-?0*\.?0*[1-9](\.?\d){17,}$)"


class Style(NamedTuple):
    sheet: Sheet  # The input.
    decimal: str
    ids: Collection[int]  # Columns of labels, whose spelling matters.
    positions: Collection[int]  # Columns of numbers, whatever their spelling.


def check_path(path: Path, sheet: Sheet, samples: int) -> None:
    is_packed = path.suffix.lower() != suffix_of(path)
    texts = (*_TEXT_SUFFIXES, *[sheet.suffix] * bool(sheet.separator))
    if path.suffix.lower() == ".zip" or suffix_of(path) not in (
        texts if is_packed else (*texts, *PARQUET, WORKBOOK)
    ):
        raise InputError(
            f"A table is written as {', '.join((*_TEXT_SUFFIXES, *PARQUET, WORKBOOK))} or .csv.gz, "
            f"so --out cannot be {path.name}."
        )
    if samples and sheet.keeps_layout(path):
        raise InputError("This format has no column for samples. Write .parquet or .tsv instead.")


def save(path: Path, tables: Iterator[pd.DataFrame], style: Style) -> None:
    """`tables` have the same columns, and are written end to end."""
    suffix = suffix_of(path)
    write = _parquet if suffix in PARQUET else _workbook if suffix == WORKBOOK else _text
    with files.atomic(path) as scratch:
        write(scratch, path, tables, style)


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = tables
    return pd.concat([first, *others], ignore_index=True) if others else first


def _header(path: Path, table: pd.DataFrame, sheet: Sheet) -> list[list[Any]]:
    if sheet.keeps_layout(path):
        return sheet.fixed_header or []
    names = list(table.columns)
    return [names, *(row + [""] * (len(names) - len(row)) for row in sheet.subheadings)]


def _text(scratch: Path, path: Path, tables: Iterator[pd.DataFrame], style: Style) -> None:
    """Keeps the input's separator if it can."""
    sheet, suffix = style.sheet, suffix_of(path)
    separator = sheet.separator or ","
    if suffix != sheet.suffix and not sheet.keeps_layout(path):
        separator = "\t" if suffix == ".tsv" else ";" if style.decimal == "," else ","
    with COMPRESSORS.get(path.suffix.lower(), open)(str(scratch), "wb") as file:
        for index, table in enumerate(tables):
            if not index:
                header = io.StringIO()
                writer = csv.writer(header, delimiter=separator, lineterminator="\n")
                writer.writerows(_header(path, table, sheet))
                file.write(header.getvalue().encode())
            lines = functools.partial(
                _lines,
                [cells.arrow(column) for _, column in table.items()],
                separator,
                style.decimal,
            )
            for batch in threads.in_order(lines, range(0, len(table), _BATCH_ROWS)):
                file.write(batch)


def _lines(columns: list[pa.ChunkedArray], separator: str, decimal: str, first: int) -> pa.Buffer:
    """A batch from the row `first`. Unlike Arrow's writer, it quotes only cells that need it."""
    special = f'{separator}"\n\r'
    quote, nothing, joint, newline = (
        pa.scalar(each, cells.TEXT) for each in ('"', "", separator, "\n")
    )

    def quoted(column: pa.ChunkedArray) -> pa.ChunkedArray:
        column = cells.as_text(column.slice(first, _BATCH_ROWS), decimal)
        column = pa.chunked_array([pa.concat_arrays(column.chunks)])  # Drops the rest of a slice.
        if not cells.holds_any(column, special):
            return column
        doubled = pc.replace_substring(column, '"', '""')
        wrapped = pc.binary_join_element_wise(quote, doubled, quote, nothing)
        return pc.if_else(pc.match_substring_regex(column, f"[{special}]"), wrapped, column)

    *others, last = map(quoted, columns)
    last = pc.binary_join_element_wise(last, nothing, newline, null_handling="replace")
    lines = pc.binary_join_element_wise(*others, last, joint, null_handling="replace").chunk(0)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _typed_columns(table: pd.DataFrame, style: Style) -> list[pa.ChunkedArray]:
    found = []
    for index, (name, column) in enumerate(table.items()):
        values = cells.arrow(column)
        if style.sheet.separator and cells.is_text(values):
            if index in style.positions:
                values = pa.array(cells.numbers(column, name, style.decimal), from_pandas=True)
            else:
                values = _typed(values, style.decimal, is_id=index in style.ids)
        elif isinstance(column.dtype, pd.ArrowDtype | pd.CategoricalDtype):
            values = pa.array(column)
        found.append(values)
    return found


def _typed(values: pa.ChunkedArray, decimal: str, is_id: bool) -> pa.ChunkedArray:
    """Numbers or flags, where every cell is one and none would change. 007 and 1.10 may be ids."""
    text = cells.without_empty(values)
    for kind in (pa.int64(), pa.uint64()):
        with contextlib.suppress(pa.ArrowInvalid):
            if (whole := text.cast(kind)).cast(cells.TEXT).equals(text):
                return whole
    with contextlib.suppress(pa.ArrowInvalid):
        plain = text if decimal == "." else pc.replace_substring(text, decimal, ".")
        floats = plain.cast(pa.float64())
        if is_id:
            is_exact = floats.cast(cells.TEXT).equals(
                pc.replace_substring_regex(plain, r"\.0$", "")
            )
            is_exact &= pc.count_distinct(floats) == pc.count_distinct(plain)
        else:
            is_exact = not pc.any(pc.match_substring_regex(plain, _NOT_A_FLOAT)).as_py()
        return floats if is_exact else text
    with contextlib.suppress(pa.ArrowInvalid):
        return text if is_id else text.cast(pa.bool_())
    return text


def _parquet(scratch: Path, path: Path, tables: Iterator[pd.DataFrame], style: Style) -> None:
    import pyarrow.parquet

    table = joined(tables)
    names = [str(name) for name in table.columns]
    if len(set(names)) < len(names):
        raise InputError("Parquet cannot hold two columns of one name. Write .csv instead.")
    columns, given = _typed_columns(table, style), style.sheet.schema or pa.schema([])
    fields = [pa.field(name, each.type) for name, each in zip(names, columns, strict=True)]
    for index, field in enumerate(given):
        nullable = field.nullable or columns[index].null_count > 0
        fields[index] = field.with_type(fields[index].type).with_nullable(nullable)
    notes = (given.metadata or {}) | {b"pandas": _pandas_note(given, fields, columns)}
    pyarrow.parquet.write_table(pa.table(columns, schema=pa.schema(fields, notes)), scratch)


def _pandas_note(given: pa.Schema, fields: list[pa.Field], columns: list[pa.ChunkedArray]) -> str:
    """Tells pandas the input's own dtypes, and not to read integers with a null as floats."""
    known = {
        each.get("field_name"): each for each in (given.pandas_metadata or {}).get("columns", [])
    }
    notes = []
    for field, values in zip(fields, columns, strict=True):
        note = known.get(field.name)
        if note and given.field(field.name).type != field.type:
            note = None
        is_exact = pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
        if is_exact and values.null_count and not (note and "[" in note["numpy_type"]):
            dtype = pd.array(pa.array([], field.type).to_numpy(zero_copy_only=False)).dtype
            empty = pd.DataFrame({field.name: pd.array([], dtype)})
            note = pa.Schema.from_pandas(empty, preserve_index=False).pandas_metadata["columns"][0]
        if note:
            notes.append(note)
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": notes})


def _workbook(scratch: Path, path: Path, tables: Iterator[pd.DataFrame], style: Style) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    table = joined(tables)
    header = _header(path, table, style.sheet)
    if len(header) + len(table) > _WORKBOOK_ROWS or table.shape[1] > _WORKBOOK_COLUMNS:
        raise InputError(f"{len(table):,} rows do not fit a workbook. Write .parquet or .csv.")
    columns = [
        column.where(column.notna(), None).tolist()
        if column.dtype == object
        else _cell_values(values)
        for (_, column), values in zip(table.items(), _typed_columns(table, style), strict=True)
    ]
    rows = [*header, *zip(*columns, strict=True)]
    if any(
        isinstance(each, str) and ILLEGAL_CHARACTERS_RE.search(each) for row in rows for each in row
    ):
        raise InputError("A workbook cannot hold control characters. Write .parquet or .csv.")
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet(style.sheet.title)

    def cell(value: Any) -> Any:
        if not isinstance(value, str | float):
            return value
        # openpyxl would take =1+1 for a formula, and round a float to 16 digits.
        made = WriteOnlyCell(page, str(value))
        made.data_type = "n" if isinstance(value, float) and math.isfinite(value) else "s"
        return made

    for row in rows:
        page.append([cell(value) for value in row])
    book.save(scratch)


def _cell_values(values: pa.ChunkedArray) -> list[Any]:
    """A spreadsheet holds 15 digits, and times to the millisecond. What it would change is text."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_floating(values.type):
        return [None if each != each else each for each in values.cast(pa.float64()).to_pylist()]
    spelt = cells.as_text(values, ".").to_pylist()

    def fits(value: Any, text: str) -> bool:
        if isinstance(value, int | decimals.Decimal):
            return sum(map(str.isdigit, text)) <= _WORKBOOK_DIGITS
        if isinstance(value, datetime.date | datetime.time):
            is_recent = getattr(value, "year", 2000) > 1900
            is_fine = re.search(r"\.\d{3}0*[1-9]", text)
            return is_recent and not is_fine and getattr(value, "tzinfo", None) is None
        return value is None

    if values.type == pa.time64("ns"):  # Python's times stop at microseconds.
        return spelt
    objects = values.to_pylist()
    return objects if all(map(fits, objects, spelt)) else spelt
