"""`precision = int8` and `int16`, through `canc compile` and `canc build`."""

from dataclasses import dataclass

import numpy as np
import onnx
import polars as pl
import pytest

import canc
import canc_runtime
from canc.cli.summary import summarise
from canc.quantize.stage import quantize_stage
from canc_runtime.errors import CancError, Note
from tests.onnx_models import Builder, mlp, reference


@dataclass
class TrainedStage:
    onnx: bytes
    sample_rows: np.ndarray
    sample_probabilities: np.ndarray


def normal_rows(model, count=400, seed=0):
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def share_lost(artifact, model, rows):
    """The mean error against onnxruntime on the float model, as a share of how much the output varies."""
    expected = reference(model, rows[:, None]).reshape(len(rows), -1)
    errors = artifact.predict(rows).reshape(expected.shape) - expected
    return np.abs(errors).mean() / np.abs(expected - np.median(expected, axis=0)).mean()


def batch_norm(b, x, channels):
    """With gains four decades apart, which the next layer has to undo."""
    gains = np.logspace(-2, 2, channels)
    statistics = gains, gains * b.random.normal(size=channels), b.random.normal(size=channels), np.ones(channels)
    return b.node("BatchNormalization", x, *map(b.constant, statistics)), gains


def image_network():
    b = Builder(["batch", 9, 8, 2], opset=13)
    x, gains = batch_norm(b, b.conv(b.node("Transpose", "x", perm=[0, 3, 1, 2]), 2, 6, [3, 3], pads=[1] * 4), 6)
    x = b.node("MaxPool", b.node("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = b.node("Conv", x, b.constant(b.random.normal(size=(6, 1, 2, 2)) / gains[:, None, None, None] / 2), group=6)
    x = b.node("AveragePool", b.node("Mul", x, b.node("Sigmoid", x)), kernel_shape=[2, 1])
    x = b.node("Flatten", b.node("Transpose", x, perm=[0, 2, 3, 1]))
    return b.model(b.node("Gemm", x, b.weights(4, 36, fan_in=36), b.weights(1, 4), transB=1, alpha=0.5, beta=2.0))


def sequence_network():
    b = Builder([1, 5, 4], opset=13)
    x = b.node("Tanh", b.node("Add", b.node("MatMul", "x", b.weights(4, 6, fan_in=4)), b.weights(6)))
    x = b.node("Add", x, b.node("MatMul", x, b.weights(6, 6, fan_in=6)))
    steps, _, _ = b.recurrent("LSTM", b.node("Transpose", x, perm=[1, 0, 2]), 6, 8)
    first, second = b.node_with_outputs(2, "Split", b.node("ReduceMean", steps, axes=[0, 1], keepdims=0), axis=1)
    return b.model(b.dense(b.node("Mul", first, second), 4, 3))


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.04), ("int16", 0.001)])
@pytest.mark.parametrize(("make", "integer", "left"), [(image_network, 3, 0), (sequence_network, 3, 1)])
def test_a_quantised_network_is_standard_onnx_and_close_to_float(make, integer, left, precision, most, tmp_path):
    model = make()
    artifact = canc.compile(model, output=tmp_path / "out", precision=precision, samples=normal_rows(model))
    rows = normal_rows(model, 64, seed=1)
    assert (lost := share_lost(artifact, model, rows)) < most
    quantized = onnx.load(artifact.folder / "models/model.onnx")
    assert share_lost(artifact, quantized, rows) < lost / 2
    assert any(
        onnx.numpy_helper.to_array(c).dtype == precision and len(c.dims) > 1 for c in quantized.graph.initializer
    )
    description = artifact.manifest["quantization"]
    layers, change = description["stages"]["model"], description["change"]
    assert (len(layers["integer"]), len(layers["float"]), change["samples"]) == (integer, left, 100)
    assert change["mean_error"] / change["mean_deviation"] == pytest.approx(lost, rel=0.5)


def scaled_classifier(centres, spreads):
    b = Builder([1, len(centres)])
    x = b.node("Div", b.node("Sub", "x", b.constant(centres)), b.constant(spreads))
    return b.model(b.node("Softmax", b.dense(b.node("Relu", b.dense(x, len(centres), 24)), 24, 3)))


def test_int8_survives_uneven_inputs_and_outliers_and_saturates_beyond_them(tmp_path):
    centres, spreads = np.array([5e8, 0.01, -300, 7, 0]), np.array([1e6, 1e-4, -50, 1, 1])
    model = scaled_classifier(centres, spreads)
    rows = (normal_rows(model, 4000) * [1, 1, 1, 0, 1] * spreads + centres).astype(np.float32)
    rows[:4, 4], rows[4, 0] = 1e7, np.nan
    artifact = canc.compile(model, output=tmp_path / "out", precision="int8", samples=rows)
    assert not artifact.manifest["quantization"]["stages"]["model"]["wide_inputs"]
    assert share_lost(artifact, model, rows[5:300]) < 0.03
    beyond = np.repeat(rows[5:6], 4, axis=0)
    beyond[:, 4] = 1e3, 1e9, 1e30, np.inf
    outputs = artifact.predict(beyond)
    assert (outputs == outputs[0]).all()
    assert np.abs(outputs[0] - artifact.predict(rows[5])).max() > 0.05


def test_inputs_that_8_bits_cannot_hold_get_16(tmp_path):
    b = Builder([1, 2])
    model = b.model(b.node("Gemm", "x", b.constant([[1], [-1]])))
    rows = normal_rows(model) + 100 * normal_rows(model, seed=1)[:, :1]
    artifact = canc.compile(model, output=tmp_path / "out", precision="int8", samples=rows)
    assert "with 16-bit inputs" in summarise(artifact)
    assert share_lost(artifact, model, rows) < 0.02


def test_samples_come_as_an_array_or_a_table_and_both_targets_agree(tmp_path, command):
    model = mlp([7, 13, 3])
    rows = normal_rows(model, 40)
    onnx.save(model, tmp_path / "net.onnx")
    np.save(tmp_path / "rows.npy", rows)
    pl.DataFrame(rows.astype(float)).with_columns(name=pl.lit("text")).write_csv(tmp_path / "rows.csv")
    outputs = []
    for file, target in (("rows.npy", "x86-64"), ("rows.csv", "cortex-m7")):
        options = "--precision", "int8", "--samples", tmp_path / file, "-t", target, "-o", tmp_path / target
        assert "%, of 10 held-out samples" in command("compile", tmp_path / "net.onnx", *options).out
        outputs.append(canc_runtime.load(tmp_path / target).predict(rows))
    np.testing.assert_array_equal(*outputs)
    with pytest.raises(CancError, match="quantised already"):
        canc.compile(tmp_path / "x86-64/models/model.onnx", output=tmp_path / "out", precision="int8", samples=rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "int8"}, "--samples FILE"),
        ({"precision": "int4"}, "one of float, int8, int16"),
        ({"optimize": "both"}, "one of speed, size"),
        ({"samples": np.zeros((9, 8))}, r"has shape \(9, 8\), and the model takes inputs of shape \(7,\)"),
        ({"samples": np.zeros((0, 7))}, "has no rows"),
        ({"samples": [[1], [2, 3]]}, "differ in length"),
        ({"samples": [["a"] * 7]}, "real numbers"),
        ({"samples": "absent.npy"}, "cannot read absent.npy"),
        ({"precision": "int8", "samples": np.zeros((5, 7))}, "at least 16 samples"),
        ({"precision": "int8", "samples": np.full((40, 7), np.nan)}, "only 0 of 30 samples give finite values"),
    ],
)
def test_bad_settings_and_samples_are_refused(settings, message, tmp_path):
    with pytest.raises(CancError, match=message):
        canc.compile(mlp([7, 3]), output=tmp_path / "out", **settings)


def write_table(folder):
    random = np.random.default_rng(0)
    hidden = random.normal(size=(600, 2))
    table = pl.DataFrame(hidden @ random.normal(size=(2, 5)) * [1, 10, 100, 1, 1])
    labels = np.where(hidden[:, 0] > 1, "attack", "normal")
    table.with_columns(label=labels).write_csv(folder / "t.csv")
    return table.to_numpy()[labels == "normal"]


def test_an_autoencoder_still_sees_what_saturates_and_precision_never_retrains(tmp_path, write_spec):
    rows, said = write_table(tmp_path)[:50], []
    body = 'data { train = table("t.csv") }\ndetector a = columns() |> reconstruct([dense(3)], epochs = 60, batch = 32)'
    plain = canc.build(write_spec(body), output=tmp_path / "float")
    spec = write_spec(body + "\nbuild { precision = int8 }")
    artifact = canc.build(spec, output=tmp_path / "int8", progress=said.append)
    assert "a: unchanged, taken from the cache" in said
    assert artifact.manifest["quantization"]["float_validation"] == plain.manifest["validation"]
    assert "From float   accuracy" in summarise(artifact)
    assert np.median(artifact.predict(rows)[:, 1]) < 0.5
    assert artifact.predict(rows + np.array([0, 0, 0, 1e4, 0]))[:, 1].min() > 0.99


def test_trees_and_what_feeds_them_stay_float(tmp_path, write_spec):
    write_table(tmp_path)
    body = 'data { train = table("t.csv") }\ndetector a = columns() |> impute() |> pca(2) |> forest(2)'
    with pytest.warns(Note, match="int8 changes nothing here"):
        artifact = canc.build(write_spec(body + "\nbuild { precision = int8 }"), output=tmp_path / "out")
    assert "still float: pca_1, forest_1" in summarise(artifact)
    (stage,) = artifact.manifest["cost"]["stages"].values()
    assert {layer["name"]: layer["parameters"] for layer in stage["layers"]}["forest_1"] > 2


def test_a_detector_gets_thresholds_from_its_quantised_model_and_tables_for_its_bits(tmp_path, write_spec):
    spec = write_spec("""
        data { train = simulate(20 s, seed = 1, attacks = flood), validate = simulate(20 s, seed = 2, attacks = flood) }
        detector net = bits([id, gap]) |> classify([dense(32), relu], epochs = 3)
        cascade { net: alert if score > auto }
        build { precision = int8 }
    """)
    artifact = canc.build(spec, "cortex-m7", tmp_path / "out")
    manifest, description = artifact.manifest, artifact.manifest["quantization"]
    assert manifest["cascade"] != description["float_cascade"]
    before, after = (own["recorded"] for own in (description["float_validation"], manifest["validation"]))
    assert before["f1"] > 0.3
    assert after["f1"] == pytest.approx(before["f1"], abs=0.02)
    assert f"frame F1 {before['f1']:.3f} -> {after['f1']:.3f}" in summarise(artifact)
    assert any("_lookup(" in path.read_text() for path in (artifact.folder / "src").glob("*.c"))


def test_a_note_says_when_integers_lose_the_model(tmp_path):
    samples = np.random.default_rng(0).normal(size=(100, 6))
    samples[:, 2] = 2**29 + 64 * samples[:, 2]  # rounding its weights outweighs all that varies
    with pytest.warns(Note, match="moves the output by"):
        canc.compile(mlp([6, 16, 3]), output=tmp_path / "model", precision="int8", samples=samples)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_size_of_the_samples_does_not_matter(size, tmp_path):
    b = Builder([1, 5])
    hidden = b.node("Gemm", "x", b.constant(b.random.normal(size=(5, 12)) / size), b.weights(12))
    model = b.model(b.dense(b.node("Relu", hidden), 12, 3))
    rows = normal_rows(model) * np.float32(size)
    artifact = canc.compile(model, output=tmp_path / "out", precision="int8", samples=rows)
    assert share_lost(artifact, model, rows[:64]) < 0.04


def test_a_specs_stage_gets_the_note_too_and_again_from_the_cache():
    network = mlp([6, 16, 3], rows="batch")
    rows = normal_rows(network, 100)
    rows[:, 2] = 2**29 + 64 * rows[:, 2]
    stage = TrainedStage(network.SerializeToString(), rows, reference(network, rows[:, None])[:, 0])
    for _ in range(2):
        with pytest.warns(Note, match="`net`: int8 moves the output by"):
            quantize_stage("net", stage, rows, "int8", lambda _: None, reuse=True)
