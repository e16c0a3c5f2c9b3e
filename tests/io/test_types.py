"""Nothing is changed on the way through, from any table format to any other."""

import datetime
import decimal
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.lines import by_lines, walkers, without
from unimtd_jax import io
from unimtd_jax.io import cells
from unimtd_jax.io.options import ReadOptions

WHOLE = walkers(6)
GAPPY = without(WHOLE, 2, 2)
ROWS = len(GAPPY)
MOMENTS = st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2200, 1, 1))
TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters="\n"))
INTEGERS = ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")
TYPES = {
    **{
        pa.from_numpy_dtype(name): st.integers(np.iinfo(name).min, np.iinfo(name).max)
        for name in INTEGERS
    },
    pa.bool_(): st.booleans(),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.decimal128(30, 6): st.decimals(-(10**20), 10**20, places=6),
    pa.string(): TEXT,
    pa.large_string(): TEXT,
    pa.binary(): st.binary(),
    pa.binary(16): st.binary(min_size=16, max_size=16),
    pa.date32(): MOMENTS.map(datetime.datetime.date),
    pa.time64("us"): st.times(),
    pa.timestamp("ns"): st.integers(0, 2**62),
    pa.timestamp("us", "Europe/Oslo"): MOMENTS,
    pa.duration("ms"): st.integers(-(10**12), 10**12),
    pa.list_(pa.int64()): st.lists(st.integers(0, 2**62), max_size=3),
    pa.struct({"a": pa.int64()}): st.fixed_dictionaries({"a": st.integers(0, 2**62)}),
    pa.dictionary(pa.int32(), pa.string()): TEXT,
}


def completed(path, suffix):
    recording, out = io.read(path, ReadOptions()), path.with_name(f"out_{path.stem}{suffix}")
    recording.check_output(out, 0)
    recording.write(out, by_lines(recording.tracks))
    return out


def given_rows(table):
    return table.filter(pa.array(~table["filled"].to_numpy()))


@pytest.mark.parametrize("kind", TYPES, ids=str)
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_any_type_comes_back_as_a_column_and_as_an_id(kind, data):
    values = data.draw(st.lists(st.none() | TYPES[kind], min_size=ROWS, max_size=ROWS))
    spelt = TYPES[kind].filter(
        lambda each: each.strip()[3:].isalpha() if isinstance(each, str) else each != b""
    )
    ids = data.draw(
        st.lists(spelt, min_size=2, max_size=2, unique_by=lambda each: repr(each).strip("-"))
    )
    table = pa.Table.from_pandas(GAPPY, preserve_index=False).replace_schema_metadata({"by": "me"})
    table = table.set_column(1, "agent", pa.array(ids * (ROWS // 2), kind))
    table = table.append_column("other", pa.array(values, kind))
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, path := Path(folder) / "in.parquet")
        table, out = pq.read_table(path), pq.read_table(completed(path, ".parquet"))
        by_text = pd.read_csv(completed(path, ".csv"), dtype=str, keep_default_na=False)
    assert out.schema.metadata[b"by"] == b"me" and out.schema.types[:5] == table.schema.types
    assert given_rows(out).select(table.column_names).to_pylist() == table.to_pylist()
    assert sorted(out["y"].to_pylist()) == sorted(WHOLE.y)

    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    recording = io.from_table(frame, ReadOptions())
    back = recording.to_frame(by_lines(recording.tracks))
    assert given_rows(pa.table(back)).select(table.column_names).to_pylist() == table.to_pylist()

    cells = pa.array(
        [cell or None for cell in by_text.other[by_text.filled == "False"]], pa.string()
    )
    if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        assert [cell and bytes.fromhex(cell) for cell in cells.to_pylist()] == [
            each or None for each in values
        ]
    elif pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string()):
        assert cells.to_pylist() == [each or None for each in values]
    elif pa.types.is_time(kind):
        assert [cell and datetime.time.fromisoformat(cell) for cell in cells.to_pylist()] == values
    elif pa.types.is_nested(kind) or pa.types.is_duration(kind):
        assert cells.to_pylist() == [
            None if each is None else str(each) for each in table["other"].to_pylist()
        ]
    else:
        assert cells.cast(kind).equals(table["other"].combine_chunks())


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".tsv", ".csv.gz"])
def test_text_is_as_exact_after_another_format(tmp_path, suffix):
    table = GAPPY.assign(
        agent=GAPPY.agent.map({"a": "1.1", "b": "1.10"}),
        nanoseconds=[str(1_700_000_000_123_456_789 + row) for row in range(ROWS - 1)] + [""],
        sim="89014103211118510720",
        code="007",
        phone="+4712345678",
        hexadecimal="0x10",
        precise="0.12345678901234567890123",
        float="0.30000000000000004",
        formula="=1+1",
    ).astype(str)
    table.to_csv(tmp_path / "in.csv", index=False)
    back = completed(completed(tmp_path / "in.csv", suffix), ".csv")
    out = pd.read_csv(back, dtype=str, keep_default_na=False).query("filled == 'False'")
    exact = table.columns.drop(["x", "y"])
    assert out[exact].to_numpy().tolist() == table[exact].to_numpy().tolist()
    assert out.x.astype(float).tolist() == GAPPY.x.tolist()


@pytest.mark.parametrize(
    "kind, unit",
    [
        (pa.time64("us"), 10**5),
        (pa.time32("ms"), 100),
        (pa.timestamp("ns", "Asia/Tokyo"), 10**8),
        (pa.timestamp("ms"), 100),
        (pa.duration("us"), 10**5),
        (pa.date32(), 1),
    ],
    ids=str,
)
def test_typed_times_and_decimal_positions_gain_rows_of_their_type(tmp_path, kind, unit):
    def typed(table):
        counts = pa.array(table.frame * unit).cast(
            pa.int32() if kind.bit_width == 32 else pa.int64()
        )
        x = pa.array([decimal.Decimal(each) / 4 for each in table.x], pa.decimal128(8, 2))
        y = pa.array(table.y, pa.float32())
        return pa.table({"time": counts.cast(kind), "agent": table.agent.tolist(), "x": x, "y": y})

    pq.write_table(typed(GAPPY), tmp_path / "in.parquet")
    out = pq.read_table(completed(tmp_path / "in.parquet", ".parquet"))
    assert out.select(range(4)).equals(typed(WHOLE))


def test_a_data_frame_keeps_its_dtypes_and_objects():
    table = GAPPY.assign(
        frame=GAPPY.frame.astype("Int16"),
        x=GAPPY.x.astype("Float32"),
        y=GAPPY.y.map(decimal.Decimal),
        mixed=[1, "a", None, 2.5, (1, 2)] * 2,
        when=pd.date_range("2026", periods=ROWS, tz="UTC"),
    ).reset_index(drop=True)
    recording = io.from_table(table, ReadOptions())
    out = recording.to_frame(by_lines(recording.tracks))
    pd.testing.assert_frame_equal(out[~out.filled][list(table)].reset_index(drop=True), table)
    assert out.y.tolist() == WHOLE.y.tolist()


def test_a_workbook_keeps_its_sheet_and_its_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    book.active = book.create_sheet("Walk")
    for row in (["A title"], [], [*GAPPY, "note"], *([*row, "=1+1"] for row in GAPPY.to_numpy())):
        book.active.append(row)
    for cell in book.active["E"][3:]:
        cell.data_type = "s"
    book.save(tmp_path / "in.xlsx")
    page = openpyxl.load_workbook(completed(tmp_path / "in.xlsx", ".xlsx"))["Walk"]
    assert [row[:4] for row in page.values][1:] == list(WHOLE.itertuples(index=False))
    assert {(cell.value, cell.data_type) for cell in page["E"][1:]} == {("=1+1", "s")}


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".zst"])
def test_compressed_tables_are_read(tmp_path, suffix):
    path = tmp_path / f"in.csv{suffix}"
    if suffix == ".zst":
        with pa.output_stream(str(path), "zstd") as file:
            file.write(GAPPY.to_csv(index=False).encode())
    else:
        GAPPY.to_csv(path, index=False)
    pd.testing.assert_frame_equal(
        pd.read_csv(completed(path, ".csv.gz"))[list(WHOLE)], WHOLE, check_dtype=False
    )


def test_new_text_lands_in_its_own_rows_across_batches(monkeypatch):
    monkeypatch.setattr(cells, "_TEXT_BATCH_ROWS", 3)
    column = cells.series(pa.chunked_array([list("abcd"), list("efghij")], cells.TEXT))
    found = cells.put(column, np.array([0, 2, 3, 9]), np.array([0.5, 2.5, 3.5, 9.5]), ",")
    assert found.tolist() == ["0,5", "b", "2,5", "3,5", *"efghi", "9,5"]
