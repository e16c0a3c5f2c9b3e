"""A table as the user saved it. Text stays text, and types stay, to be written back exactly."""

import bz2
import collections
import contextlib
import csv
import dataclasses
import gzip
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unimtd_jax.errors import InputError
from unimtd_jax.io import cells

MAX_FILE_BYTES = 4 * 2**30
PARQUET, WORKBOOK = (".parquet", ".pq"), ".xlsx"
COMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, mode: (pa.input_stream if "r" in mode else pa.output_stream)(path, "zstd"),
}
# Commas come late, as they may be decimal marks in a file that has another separator.
_SEPARATORS = "\t;|, "
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 2**20
# By how a file starts: kinds that are not read, or not under this name.
_OTHER_KINDS = (
    (rb"\x89HDF", "an HDF5 file. Export the tracks as CSV"),
    (rb"(?s)(\xef\xbb\xbf)?\s*(<\?xml.{0,500})?<gpx", "a GPX file. Convert it to CSV"),
    (rb"(?s)[\x01-\x10]\x50.{0,500}\0", "a C3D file. Export the markers as CSV"),
    (rb"\xd0\xcf\x11\xe0", "an old Excel file. Save it as .xlsx or CSV"),
    (rb"MATLAB \d", "a MATLAB file. Export the tracks as CSV"),
    (rb"SQLite format", "an SQLite database. Export the tracks as CSV"),
    (rb"\x93NUMPY", "one NumPy array. Save it in an .npz, under the name xy"),
    (rb"\x80[\x02-\x05]", "a pickle, which is never loaded. Save the table as Parquet or CSV"),
    (rb"ARROW1", "an Arrow or Feather file. Save the table as Parquet"),
    (rb"PAR1", "a Parquet file. End its name with .parquet"),
    (rb"\x1f\x8b", "compressed with gzip. End its name with .gz"),
    (rb"PK\x03\x04", "a ZIP archive. End its name with .zip, or with .xlsx if it is a workbook"),
    (rb"(?s)%PDF|\x89PNG|\xff\xd8\xff|....ftyp|RIFF", "a document, picture or video"),
    (rb"(\xef\xbb\xbf)?\s*<[?!a-zA-Z][^,;\t\n]*[>\n]", "XML, and not a table. Convert it to CSV"),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', "JSON, and not a table. Convert it to CSV"),
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Columns are numbered, as names may be blank or repeated. Rows keep their line numbers."""

    cells: pd.DataFrame
    names: list[Any] | None  # None while the header, if any, is still among the cells.
    separator: str | None = None  # None if the cells are typed rather than text.
    suffix: str = ""  # Without that of a compression.
    fixed_header: list[list[str]] | None = None  # Of a format that allows no further columns.
    subheadings: Sequence[list[str]] = ()  # Rows of labels or units below the names.
    schema: pa.Schema | None = None  # Of a Parquet file.
    levels: pd.MultiIndex | None = None  # A DataFrame's columns, if they have named levels.
    title: str | None = None  # Of a workbook's sheet.

    def head(self, rows: int = 30) -> list[list[str]]:
        return [
            ["" if pd.isna(cell) else str(cell).strip() for cell in row]
            for row in self.cells.head(rows).to_numpy(object)
        ]

    def under(self, rows: int, names: Sequence[Any], **header: Any) -> "Sheet":
        """The sheet below its first `rows`, with these column names."""
        names = ["" if pd.isna(name) else name for name in names]
        return dataclasses.replace(self, cells=self.cells.iloc[rows:], names=names, **header)

    def keeps_layout(self, path: Path) -> bool:
        return self.fixed_header is not None and suffix_of(path) in (self.suffix, ".txt")


def suffix_of(path: Path) -> str:
    """That of the table within, if it is compressed."""
    is_compressed = path.suffix.lower() in (*COMPRESSORS, ".zip")
    return (Path(path.stem).suffix or ".csv" if is_compressed else path.suffix).lower()


def from_frame(table: pd.DataFrame) -> Sheet:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(table).__name__}.")
    if table.columns.nlevels > 1 and all(table.columns.names) and table.index.nlevels == 1:
        numbered = table.set_axis(range(1, table.shape[1] + 1), axis=1)
        numbered.insert(0, 0, table.index)
        return Sheet(numbered, ["frame", *table.columns], levels=table.columns)
    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index()
    return Sheet(table.set_axis(range(table.shape[1]), axis=1), list(table.columns))


def read(path: Path, encoding: str | None) -> Sheet:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large()
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path)
    if path.suffix.lower() == WORKBOOK:
        return _read_workbook(path)
    content = _as_utf8(_unpacked(path), encoding)
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    lines = re.split(r"\r\n?|\n", sample, maxsplit=_SAMPLE_LINES)
    is_cut = len(content) > _SAMPLE_BYTES
    separator, width, skipped = _layout(lines[:-1] if is_cut else lines[:_SAMPLE_LINES])
    if separator == " ":
        content = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", content))
    return Sheet(_parse(content, separator, width, skipped), None, separator, suffix_of(path))


def _too_large() -> InputError:
    return InputError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")


def _read_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a whole Parquet file ({error}).") from error
    # pandas stores a named index that merely counts as a note, and an unnamed one as a column.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str) and index.startswith("__index_level_"):
            table = table.drop_columns(index)
        elif isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            counts = range(index["start"], index["stop"], index["step"])
            if len(counts) == len(table):
                table = table.add_column(0, str(index["name"]), pa.array(counts))
    return Sheet(_numbered(table), table.column_names, suffix=PARQUET[0], schema=table.schema)


def _numbered(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(cells.series, table.columns))), copy=False)


def _read_workbook(path: Path) -> Sheet:
    """The first sheet that holds a table, with the stored value of each formula."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 30} GB")
        with contextlib.closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
            for page in book.worksheets:
                page.reset_dimensions()  # Some programs state them wrongly.
                table = pd.DataFrame(itertools.zip_longest(*page.values), dtype=object).T
                table.index += 1
                table = table.dropna(how="all").dropna(axis=1, how="all")
                if table.shape[1] >= 3:
                    table.columns = range(table.shape[1])
                    return Sheet(table, None, suffix=WORKBOOK, title=page.title)
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"it is not a whole .xlsx workbook ({error}).") from error
    raise InputError("no sheet holds a table of three or more columns.")


@contextlib.contextmanager
def _only_member(path: Path, mode: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        names = [each for each in archive.namelist() if not re.match(r"__MACOSX/|.*/$", each)]
        if len(names) != 1:
            raise InputError(f"it holds {len(names)} files. Unpack it, and name the table.")
        with archive.open(names[0]) as member:
            yield member


def _unpacked(path: Path) -> bytes:
    opener = (COMPRESSORS | {".zip": _only_member}).get(path.suffix.lower())
    if opener is None:
        return path.read_bytes()
    parts, size = [], 0
    try:
        with opener(path, "rb") as file:
            while size <= MAX_FILE_BYTES and (part := file.read(2**24)):
                parts.append(part)
                size += len(part)
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"it is not a whole {path.suffix} file ({error}).") from error
    if size > MAX_FILE_BYTES:
        raise _too_large()
    return b"".join(parts)


def _as_utf8(content: bytes, encoding: str | None) -> bytes:
    start = content[:4096]
    for pattern, kind in _OTHER_KINDS:
        if re.match(pattern, start):
            raise InputError(f"it is {kind}.")
    is_utf16 = start[:2] in (b"\xff\xfe", b"\xfe\xff") or start[1:8:2] == bytes(4) != start[:8:2]
    if not encoding and b"\0" in start and not is_utf16:
        raise InputError("it is a binary file, and not a table. Export the tracks as CSV.")
    if not (encoding or is_utf16) and content.isascii():
        return content
    try:
        if encoding or not is_utf16:
            return content.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError):
        pass
    raise InputError(
        f"it is not {encoding or 'UTF-8'} text. Save it as UTF-8 CSV, or name its encoding, such "
        f"as --encoding={'utf-16' if is_utf16 else 'cp1252'}."
    )


def _layout(lines: list[str]) -> tuple[str, int, int]:
    """The separator, the number of columns, and how many lines of title come first."""
    filled = sum(bool(line.strip()) for line in lines)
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
            for width, count in counts.most_common(1):
                if 3 * count >= filled:
                    return separator, width, widths.index(width)
    raise InputError("it holds no table of three or more columns.")


def _parse(content: bytes, separator: str, width: int, skipped: int) -> pd.DataFrame:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t{separator}") and not row.text.startswith("#"):
            ragged.append(row)
            return "error"
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skipped, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, cells.TEXT), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"it cannot be read as a table ({error}).") from error
        row = ragged[0]
        raise InputError(
            f"row {row.number} has {row.actual_columns} fields where the others have {width}: "
            f"{row.text[:60]!r}."
        ) from error
    frame = _numbered(table)
    frame.index += skipped + 1
    blank = pc.indices_nonzero(_is_blank(table[0].combine_chunks()))
    for column in table.columns[1:]:  # Narrows at once, so this costs about one column.
        if len(blank):
            blank = blank.filter(_is_blank(column.take(blank).combine_chunks()))
    return frame.drop(frame.index[blank.to_numpy()]) if len(blank) else frame


def _is_blank(values: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(values, ""), pc.utf8_is_space(values))
