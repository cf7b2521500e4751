"""The public names, the worked example, and polars tables in and out."""

import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from onnx import parser

import canc
import canc_runtime

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["python_api.py", str(tmp_path_factory.mktemp("example"))])
        return runpy.run_path(str(ROOT / "examples/python_api.py"))


@pytest.mark.parametrize("package", [canc, canc_runtime])
def test_every_public_name_exists_and_is_documented(package):
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in package.__all__ if f"`{name}`" not in page and f"`{name}(" not in page] == []
    assert [name for name in package.__all__ if type(getattr(package, name)) is type(package)] == []


def test_the_example_finds_its_attacks(example):
    shares = {label: alerted / frames for label, frames, alerted in example["caught"].iter_rows()}
    assert shares["flood"] > 0.95
    assert shares["spoof"] > 0.8
    assert shares["normal"] < 0.02
    assert example["detector"].cost.flash_bytes == example["detector"].manifest["cost"]["flash_bytes"]


def test_the_tables_say_what_the_command_does(example, tmp_path, command):
    canc.write_log(example["attacked"], tmp_path / "a.csv")
    printed = command("run", example["detector"].folder, tmp_path / "a.csv", "--json", "--verdicts", tmp_path / "v.csv")
    pairs = [
        (example["result"].to_polars(), pl.read_csv(tmp_path / "v.csv", schema_overrides={"id": pl.String}), "verdict"),
        (example["result"].events_to_polars(), pl.read_ndjson(printed.out.encode()), "message"),
    ]
    for table, expected, column in pairs:
        assert table[column].to_list() == expected[column].to_list()
        assert table["id"].to_list() == [id and int(id, 16) for id in expected["id"]]
        assert np.allclose(table["time_us"] / 1e6, expected["time"], rtol=0, atol=1e-7)
    assert set(pairs[0][0].filter(pl.col("verdict") != "normal")["stage"]) == {"rules"}


def test_a_quiet_run_has_the_same_columns(example):
    events = example["detector"].run(example["drive"].head(100)).events_to_polars()
    assert events.is_empty()
    assert events.schema == example["result"].events_to_polars().schema


def test_every_kind_of_frame_survives_a_dataframe(tmp_path):
    lines = [
        "can0 123#",
        "can1 00000123#0102",
        "can0 7FF#R4",
        f"can0 1FFFFFFF##1{'AB' * 12}",
        "can0 010#0001020304050607",
    ]
    text = "".join(f"(1700000000.00000{at}) {line}\n" for at, line in enumerate(lines))
    (tmp_path / "in.log").write_text(text)
    table = canc.read_log(tmp_path / "in.log").to_polars()
    assert table.row(1, named=True).items() >= {"bus": "can1", "id": 0x123, "data": b"\1\2", "length": 2}.items()
    for edited in (table, table.drop("label").with_columns(mine=1)):
        canc.write_log(canc.Frames.from_polars(edited), tmp_path / "out.log")
        assert (tmp_path / "out.log").read_text() == text


def test_a_users_own_columns_are_understood_and_checked():
    table = pl.DataFrame({"Timestamp": [0.5, 0.75], "frame": [0x10, 0x20], "payload": [[1, 2], [255]]})
    options = canc.ReadOptions({"id": "frame"}, time_unit="s")
    frames = canc.Frames.from_polars(table, options)
    assert (frames.time_us.tolist(), frames.id.tolist(), frames.payload(1)) == ([500_000, 750_000], [16, 32], b"\xff")
    with pytest.raises(canc.CancError, match=r"^DataFrame:2: the ID is not a CAN ID"):
        canc.Frames.from_polars(table.with_columns(frame=pl.Series([1, -1])), options)


def test_a_compiled_model_takes_and_gives_a_dataframe(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }'
    model = canc.compile(parser.parse_model(text), output=tmp_path / "model")
    table = pl.DataFrame({"name": ["p", "q"], "a": [-1.0, 2.0], "b": [3, -4]})
    assert model.predict_table(table).rows() == [(0, 3), (2, 0)]
    assert model.predict(table.drop("name")).tolist() == [[0, 3], [2, 0]]
