import bz2
import lzma

import numpy as np
import polars as pl
import pytest

import canc
import canc_runtime
from canc_runtime.errors import LogError, Note
from tests.onnx_models import mlp
from tests.test_logs import CSV_SAVINGS, SAVINGS

CLEAN = "speed,load,label\n1.5,-2,1st\n0.25,,2nd\n30,4e2,3rd\n"
WAYS = {name: save for name, save in (SAVINGS | CSV_SAVINGS).items() if name != "joined files"}


@pytest.mark.parametrize("way", WAYS)
def test_a_table_as_people_save_it(tmp_path, way):
    saved = WAYS[way](CLEAN)
    (tmp_path / "table").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    table = canc_runtime.read_table(tmp_path / "table")
    assert sorted(table.columns) == ["label", "load", "speed"]
    assert table.select("speed", "load").rows() == [(1.5, -2), (0.25, None), (30, 400)]


@pytest.mark.parametrize(("bad", "message"), [("#REF!,1,x", "table:5: '#REF!'"), ("1,2", "table:5: .*3 cells")])
def test_a_bad_row_is_named(tmp_path, bad, message):
    (tmp_path / "table").write_text(f"{CLEAN}{bad}\n1,2,x\n")
    with pytest.raises(LogError, match=message):
        canc_runtime.read_table(tmp_path / "table")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('a,b\n"1,900",0.5\n12,2\n', [1900, 12]),
        ("a;b\n1,900;3\n12;2\n", [1.9, 12]),
        ("a;b\n1.900;0,5\n12;2\n", [1900, 12]),
        ("a\tb\n1,900\t0,5\n12\t2\n", [1.9, 12]),
        ("a,b\n" + "7,0.5\n" * 300 + '"1,900",2\n', [7] * 300 + [1900]),
    ],
)
def test_other_numbers_show_whether_a_mark_is_for_thousands(tmp_path, rows, expected):
    (tmp_path / "table").write_text(rows)
    assert canc_runtime.read_table(tmp_path / "table")["a"].to_list() == expected


def test_a_comma_that_nothing_explains_is_a_question(tmp_path):
    (tmp_path / "table").write_text('a,b\n"1,900",5\n12,2\n')
    with pytest.raises(LogError, match="'1,900' could mark thousands or decimals"):
        canc_runtime.read_table(tmp_path / "table")


def test_real_tables_read_as_polars_reads_them(shared):
    for path in (shared / "tables/battery/discharge.csv.gz", shared / "tables/cicids2017/bot.csv.gz"):
        ours, theirs = canc_runtime.read_table(path), pl.read_csv(path, infer_schema_length=None)
        numbers = pl.selectors.numeric()
        np.testing.assert_array_equal(ours.select(numbers).to_numpy(), theirs.select(numbers).to_numpy())


def test_run_gives_a_compiled_models_outputs_for_a_table(tmp_path, command):
    artifact = canc.compile(mlp([2, 5, 3]), output=tmp_path / "out")
    (tmp_path / "rows.csv").write_text("1,5;-2\n0,25;3\n")
    printed = pl.read_csv(command("run", tmp_path / "out", tmp_path / "rows.csv").out.encode())
    np.testing.assert_array_equal(printed.to_numpy().astype(np.float32), artifact.predict([[1.5, -2], [0.25, 3]]))


def test_units_and_totals_are_skipped_with_a_note(tmp_path):
    (tmp_path / "table").write_text("cell,volts,volts\n,V,mV\na,\N{MINUS SIGN}1,2\nb,3,4\nTotal,2,6\n", "utf-8")
    with pytest.warns(Note) as notes:
        table = canc_runtime.read_table(tmp_path / "table")
    assert table.to_dict(as_series=False) == {"cell": ["a", "b"], "volts": [-1, 3], "volts.1": [2, 4]}
    assert [str(note.message).split(":")[1] for note in notes] == ["2", "5"]


def test_parquet_types_become_numbers_or_text(tmp_path):
    columns = {
        " When": pl.Series([0, 1_500_000]).cast(pl.Datetime("us")),
        "On": [True, False],
        "Kind": pl.Series(["a", "b"], dtype=pl.Categorical),
        "x": [float("nan"), 1],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "table")
    table = canc_runtime.read_table(tmp_path / "table")
    assert table.to_dict(as_series=False) == {"when": [0, 1.5], "on": [1, 0], "kind": ["a", "b"], "x": [None, 1]}
    (tmp_path / "cut").write_bytes((tmp_path / "table").read_bytes()[:-20])
    with pytest.raises(LogError, match="damaged or cut off"):
        canc_runtime.read_table(tmp_path / "cut")


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_other_compression_is_refused_by_name(tmp_path, packer):
    (tmp_path / "table").write_bytes(packer.compress(CLEAN.encode()))
    with pytest.raises(LogError, match=r"this is (bzip2|xz) data"):
        canc_runtime.read_table(tmp_path / "table")
