"""The public names, the worked example, and polars tables in and out."""

import runpy
import sys
from dataclasses import replace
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


def test_signed_bytes_keep_their_bits_and_other_negative_ones_are_refused(tmp_path):
    table = pl.DataFrame({"time_us": [0, 1000], "id": [16, 32], "b0": [-119, 127], "b1": [5, -1]})
    signed = table.cast({"b0": pl.Int8, "b1": pl.Int8})
    listed = [own.select("time_us", "id", data=pl.concat_list("b0", "b1")) for own in (signed, table)]
    for own in (signed, listed[0]):
        assert canc.Frames.from_polars(own).to_polars()["data"].to_list() == [b"\x89\5", b"\x7f\xff"]
    padded = table.with_columns(b0=137, dlc=pl.Series([2, 1]))
    assert canc.Frames.from_polars(padded).to_polars()["data"].to_list() == [b"\x89\5", b"\x89"]
    for own in (table, listed[1], padded.drop("dlc"), padded.with_columns(dlc=2)):
        with pytest.raises(canc.CancError, match=r"the data is not|does not fit the data"):
            canc.Frames.from_polars(own)

    def written(data):
        (tmp_path / "a.csv").write_text(f'time_us,id,data\n0,0x10,"[137, 5]"\n9,0x10,"{data}"\n20,0x10,"[137, 5]"\n')
        return tmp_path / "a.csv"

    assert canc.read_log(written("137-5")).payload(1) == b"\x89\5"
    with pytest.raises(canc.CancError, match=r"a\.csv:3: the data is not"):
        canc.read_log(written("[-119, 5]"))


def test_frames_of_other_numpy_types_give_the_same_verdicts_and_log(example, tmp_path):
    frames, detector = example["attacked"], example["detector"]
    wide = replace(frames, time_us=frames.time_us * 1.0, id=frames.id.astype(int), data=frames.data.astype(int))
    assert detector.run(wide).to_polars().equals(example["result"].to_polars())
    canc.write_log([wide[:9], frames[9:].to_polars()], tmp_path / "a.csv")
    assert canc.read_log(tmp_path / "a.csv").to_polars().equals(frames.to_polars())
    with pytest.raises(canc.CancError, match="needs a number for each time"):
        detector.run(replace(frames, id=frames.id[:5]))
    with pytest.raises(canc.CancError, match="add one to `classes`"):
        detector.run(replace(frames, classes=("normal",)))


def test_an_artifact_and_a_spec_outlive_a_change_of_folder(example, tmp_path, monkeypatch):
    monkeypatch.chdir(example["folder"])
    detector, spec = canc.load("car"), canc.check("car.canspec")
    assert detector.folder == Path("car")
    monkeypatch.chdir(tmp_path)
    canc.write_log(example["attacked"], "drive.parquet")  # named like the spec's own, which it must not replace
    assert canc.eval(detector, "drive.parquet").to_json()["detector"]["events"]["caught"] == 2
    assert canc.build(spec, "x86-64").manifest["sources"] == detector.manifest["sources"]


def test_a_compiled_model_takes_and_gives_a_dataframe(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }'
    model = canc.compile(parser.parse_model(text), output=tmp_path / "model")
    table = pl.DataFrame({"name": ["p", "q"], "a": [-1.0, 2.0], "b": [3, -4]})
    assert model.predict_table(table).rows() == [(0, 3), (2, 0)]
    assert model.predict(table.drop("name")).tolist() == [[0, 3], [2, 0]]
