"""A table as the user saved it. Text stays text, so that it can be written back exactly."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unimtd_jax import files
from unimtd_jax.errors import InputError

MAX_FILE_BYTES = 4 * 2**30
PARQUET = (".parquet", ".pq")
# Commas come late, as they may be decimal marks in a file that has another separator.
_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Columns are numbered, as names may be blank or repeated. Rows keep their line numbers."""

    cells: pd.DataFrame
    names: list[Any] | None  # None while the header, if any, is still among the cells.
    separator: str | None = None  # None if the cells are typed rather than text.
    suffix: str = ""
    fixed_header: list[list[str]] | None = None  # Of a format that allows no further columns.

    def head(self, rows: int = 30) -> list[list[str]]:
        return [[str(cell).strip() for cell in row] for row in self.cells.head(rows).to_numpy()]

    def under(
        self, rows: int, names: Sequence[Any], fixed_header: list[list[str]] | None = None
    ) -> "Sheet":
        """The sheet below its first `rows`, with these column names."""
        return dataclasses.replace(
            self, cells=self.cells.iloc[rows:], names=list(names), fixed_header=fixed_header
        )

    def keeps_layout(self, path: Path) -> bool:
        return self.fixed_header is not None and path.suffix.lower() in (self.suffix, ".txt")


def from_frame(table: pd.DataFrame) -> Sheet:
    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index()
    return Sheet(table.set_axis(range(table.shape[1]), axis=1), list(table.columns))


def read(path: Path, encoding: str | None) -> Sheet:
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")
    if suffix in PARQUET:
        try:
            return from_frame(pd.read_parquet(path))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"it is not a whole Parquet file ({error}).") from error
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text. Save it as UTF-8 CSV, or name its encoding, "
            "such as --encoding=cp1252 or --encoding=utf-16."
        ) from error
    sample = text[: 1 << 20].split("\n", _SAMPLE_LINES)
    separator, width, skipped = _layout(
        sample[:-1] if len(text) > 1 << 20 else sample[:_SAMPLE_LINES]
    )
    if separator == " ":
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    cells = _parse(text, separator, width, skipped)
    return Sheet(cells, None, separator, suffix)


def _layout(lines: list[str]) -> tuple[str, int, int]:
    """The separator, the number of columns, and how many lines of title come first."""
    for separator in _SEPARATORS:
        with contextlib.suppress(csv.Error):
            widths = [
                len(
                    line.split()
                    if separator == " "
                    else next(csv.reader([line], delimiter=separator))
                )
                for line in lines
            ]
            counts = collections.Counter(width for width in reversed(widths) if width >= 3)
            filled = sum(bool(line.strip()) for line in lines)
            for width, count in counts.most_common(1):
                if 3 * count >= filled:
                    return separator, width, widths.index(width)
    raise InputError("it holds no table of three or more columns.")


def _parse(text: str, separator: str, width: int, skipped: int) -> pd.DataFrame:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t{separator}") and not row.text.startswith("#"):
            ragged.append(row)
            return "error"
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skipped, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"it cannot be read as a table ({error}).") from error
        row = ragged[0]
        raise InputError(
            f"row {row.number} has {row.actual_columns} fields where the others have {width}: "
            f"{row.text[:60]!r}."
        ) from error
    cells = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(width), axis=1)
    cells.index += skipped + 1
    blank = cells
    for column in range(width):  # Narrows at once, so this costs about one column.
        blank = blank[blank[column].str.strip() == ""]
    return cells.drop(blank.index) if len(blank) else cells


def write(path: Path, table: pd.DataFrame, like: Sheet, decimal: str) -> None:
    """Parquet or text, by the suffix. Text keeps the separator of `like` if it can."""
    suffix = path.suffix.lower()
    with files.atomic(path) as scratch:
        if suffix in PARQUET:
            if table.columns.has_duplicates:
                raise InputError("Parquet cannot hold two columns of one name. Write .csv instead.")
            (table.apply(_typed, decimal=decimal) if like.separator else table).to_parquet(
                scratch, index=False
            )
            return
        separator = like.separator or ","
        if suffix != like.suffix and not like.keeps_layout(path):
            separator = "\t" if suffix == ".tsv" else ";" if decimal == "," else ","
        if not like.separator:
            table.to_csv(scratch, sep=separator, index=False)
            return
        header = io.StringIO()
        rows = like.fixed_header if like.keeps_layout(path) else [list(table.columns)]
        csv.writer(header, delimiter=separator, lineterminator="\n").writerows(rows or [])
        with scratch.open("wb") as file:
            file.write(header.getvalue().encode())
            _write_rows(
                file, [pa.chunked_array(pa.array(column)) for _, column in table.items()], separator
            )


def _write_rows(file: Any, columns: list[pa.ChunkedArray], separator: str) -> None:
    """Quotes only the cells that need it, which Arrow's own writer cannot do."""
    special = f'[{re.escape(separator)}"\n\r]'.replace("\\\t", "\t")
    quote, nothing, joint, newline = (
        pa.scalar(each, pa.large_string()) for each in ('"', "", separator, "\n")
    )

    def quoted(column: pa.Array) -> pa.Array:
        if not _any_byte(column, f'{separator}"\n\r'):
            return column
        wrapped = pc.binary_join_element_wise(
            quote, pc.replace_substring(column, '"', '""'), quote, nothing
        )
        return pc.if_else(pc.match_substring_regex(column, special), wrapped, column)

    for first, last in itertools.pairwise([*range(0, len(columns[0]), 1 << 18), len(columns[0])]):
        cells = [
            quoted(pa.concat_arrays(column[first:last].fill_null("").chunks)) for column in columns
        ]
        lines = pc.binary_join_element_wise(
            pc.binary_join_element_wise(*cells, joint), nothing, newline
        )
        file.write(_bytes(lines))


def _bytes(strings: pa.Array) -> bytes:
    """The cells of a freshly built array, end to end."""
    size = pc.sum(pc.binary_length(strings)).as_py()
    return strings.buffers()[2][:size].to_pybytes() if size else b""


def _any_byte(strings: pa.Array, characters: str) -> bool:
    content = _bytes(strings)
    return any(character.encode() in content for character in characters)


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    """Numbers and flags where every cell is one; but ids such as 007 stay text."""
    text = column.replace("", None)
    if not text.str.contains(r"^0\d").any():
        for kind in (pa.int64(), pa.float64(), pa.bool_()):
            with contextlib.suppress(pa.ArrowInvalid):
                values = pc.replace_substring(pa.array(text), decimal, ".").cast(kind)
                return pd.Series(values.to_numpy(zero_copy_only=False), column.index)
    return column.astype(object)
