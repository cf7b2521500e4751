"""Networks as PyTorch and Keras export them, against those libraries' own outputs. tests/exports has the scripts."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import canc
from canc.importing.files import import_model
from canc.lower.model import lower_model
from canc_runtime.errors import ModelError
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, reference

EXPORTS = Path(__file__).parent / "exports"
NAMES = sorted(path.stem for path in EXPORTS.glob("*.onnx") if path.stem != "keras-normalized")


def recorded(name: str) -> tuple[np.ndarray, np.ndarray]:
    exporter, model = name.split("-")
    arrays = np.load(EXPORTS / ("keras.npz" if exporter == "keras" else "torch.npz"))
    return arrays[f"{model}.input"], arrays[f"{model}.output"]


def imported(name: str) -> onnx.ModelProto:
    return import_model(EXPORTS / f"{name}.onnx").model


def work(model: onnx.ModelProto) -> list[str]:
    return [node.op_type for node in model.graph.node if node.op_type not in ("Reshape", "Identity")]


def on_cortex(model: onnx.ModelProto) -> CompiledModel:
    return CompiledModel(lower_model(model, "model", find_target("cortex-m7")), "cortex-m7")


@pytest.mark.parametrize("name", NAMES)
def test_an_export_keeps_its_meaning(name: str) -> None:
    rows, expected = recorded(name)
    np.testing.assert_allclose(reference(imported(name), rows[:, None]).reshape(expected.shape), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["dynamo-heads", "script-activations", "keras-autoencoder", "keras-sequences"])
def test_an_export_compiles(name: str) -> None:
    rows, expected = recorded(name)
    np.testing.assert_allclose(on_cortex(imported(name)).run(rows), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("script-lstm", "LSTM LSTM Gemm"),
        ("dynamo-rnn", "RNN Gemm"),
        ("dynamo-cnn", "Conv Relu MaxPool AveragePool Conv HardSwish Gemm"),
        ("keras-gru", "GRU GRU Concat MatMul Add"),
        ("keras-unrolled", "LSTM MatMul Add"),
        ("keras-sequences", "GRU Expand LSTM MatMul Add"),
    ],
)
def test_nothing_of_the_exporter_is_left(name: str, operators: str) -> None:
    assert work(imported(name)) == operators.split()


def test_an_exported_lstm_costs_what_a_plain_one_does() -> None:
    b = Builder([5, 1, 3])
    sequence = b.node("Reshape", b.recurrent("LSTM", "x", 3, 4)[0], b.integers(5, 1, 4))
    plain = b.model(b.dense(b.node("Reshape", b.recurrent("LSTM", sequence, 4, 4)[1], b.integers(1, 4)), 4, 2))
    counts = [on_cortex(model).instructions(np.ones(15))[0] for model in (imported("script-lstm"), plain)]
    assert counts[0] <= 1.01 * counts[1]


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("dynamo-heads", {"conv", "head"}),
        ("script-mlp", {"0.Gemm", "4.Gemm"}),
        ("keras-gru", {"bidirectional"}),
        ("keras-cnn", {"conv2d", "max_pooling2d", "separable_conv2d"}),
    ],
)
def test_layers_have_the_names_that_their_author_gave(name: str, layers: set[str]) -> None:
    assert layers <= {node.name.rpartition("/")[0] for node in imported(name).graph.node}


def test_several_inputs_and_outputs_lie_one_after_another(tmp_path: Path) -> None:
    b = Builder(["batch", 2])
    model = b.model(b.node("Concat", "x", "x", axis=1))
    model.graph.input.append(helper.make_tensor_value_info("id */", TensorProto.INT64, ["batch"]))
    model.graph.node.append(helper.make_node("Gather", ["table", "id */"], ["row"]))
    model.graph.initializer.append(helper.make_tensor("table", TensorProto.DOUBLE, [3, 1], [10, 20, 30]))
    model.graph.output.append(helper.make_tensor_value_info("row", TensorProto.DOUBLE, None))
    assert canc.compile(model, output=tmp_path / "out").predict([5, 6, 2]).tolist() == [5, 6, 5, 6, 30]
    header = (tmp_path / "out/src/model.h").read_text()
    assert "#define MODEL_INPUT_AT_ID_ 2 " in header
    assert "#define MODEL_OUTPUT_AT_ROW 4 " in header


def test_keras_normalization_whose_numbers_are_lost_is_refused() -> None:
    with pytest.raises(ModelError, match=r"Keras left the constants .* Rescaling"):
        imported("keras-normalized")


def agrees(model: onnx.ModelProto) -> None:
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    rows = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    np.testing.assert_allclose(reference(import_model(model).model, rows), reference(model, rows), atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_random_transposed_convolutions(seed: int) -> None:
    random, rank = np.random.default_rng(seed), 1 + seed % 2
    window, strides, dilations = (random.integers(1, high, rank) for high in (6, 4, 3))
    settings = {"pads": random.integers(0, np.tile(window, 2)), "output_padding": random.integers(0, strides)}
    if seed % 5 == 0:
        window, settings = window + 2, {"auto_pad": ["SAME_UPPER", "SAME_LOWER"][seed % 10 // 5]}
    b, group = Builder([1, 4, *random.integers(6, 9, rank).tolist()], seed), 1 + seed % 3 // 2
    constants = b.weights(4, 3, *window), b.weights(3 * group)
    agrees(
        b.model(b.node("ConvTranspose", "x", *constants, strides=strides, dilations=dilations, group=group, **settings))
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("places", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
def test_resizing(mode: str, places: str) -> None:
    b = Builder([1, 2, 3, 8])
    value = b.node("Resize", "x", "", b.constant([1, 1, 2, 0.5]), mode=mode, coordinate_transformation_mode=places)
    agrees(b.model(b.node("Resize", value, "", "", b.integers(1, 2, 7, 5), mode=mode, nearest_mode="floor")))


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_that_only_move_values(seed: int) -> None:
    b = Builder([3, 1, 2], seed)
    random, value, shape = b.random, b.recurrent("GRU", "x", 2, 4, direction="bidirectional")[0], [3, 2, 1, 4]
    for kind in random.integers(6, size=4):
        axis, order = int(random.integers(4)), random.permutation(4)
        if kind == 0:
            value, shape = b.node("Transpose", value, perm=order), [shape[place] for place in order]
        elif kind == 1:
            shape = [shape[place] for place in order]
            value = b.node("Reshape", value, b.integers(*shape))
        elif kind == 2:
            value, shape[axis] = b.node("Gather", value, b.integers(-int(random.integers(2))), axis=axis), 1
        elif kind == 3:
            value = b.node("Slice", value, *map(b.integers, (-1, -99, axis, -1)))
        elif kind == 4:
            value, shape[axis] = b.node("Concat", value, b.node("Neg", value), axis=axis), 2 * shape[axis]
        else:
            value, shape[axis] = b.node("Tile", value, b.integers(*1 + np.eye(4, dtype=int)[axis])), 2 * shape[axis]
    agrees(b.model(value, shape))


@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        *((name, {}) for name in ("Sign", "Softsign", "Selu", "Celu", "ThresholdedRelu", "Mish", "LogSoftmax")),
        *((name, {"keepdims": 0}) for name in ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")),
        ("ReduceProd", {}),
        ("DepthToSpace", {"blocksize": 2}),
        ("DepthToSpace", {"blocksize": 2, "mode": "CRD"}),
    ],
)
def test_rewritten_operators(operator: str, settings: dict) -> None:
    b = Builder([1, 8, 1, 2])
    agrees(b.model(b.node(operator, "x", **settings)))


def test_the_first_of_equal_scores_wins() -> None:
    b = Builder([1, 3])
    model = import_model(b.model(b.node("Cast", b.node("ArgMax", "x", axis=1), to=TensorProto.FLOAT))).model
    assert on_cortex(model).run([[1, 2, 2], [0, 0, 0], [1, math.nan, 2], [-3, -2, -1]]).ravel().tolist() == [1, 0, 1, 2]


def test_a_bidirectional_layer_runs_once_whatever_is_read_from_it() -> None:
    for is_whole_read, directions in ((False, [b"forward"] * 2), (True, [b"bidirectional"])):
        b = Builder([5, 1, 3])
        sequence = b.recurrent("GRU", "x", 3, 4, direction="bidirectional")[0]
        last = b.node("Gather", sequence, b.integers(-1))
        model = b.model(b.node("Mul", last, sequence) if is_whole_read else last)
        agrees(model)
        nodes = import_model(model).model.graph.node
        assert [field.s for node in nodes for field in node.attribute if field.name == "direction"] == directions


def test_a_causal_convolution_computes_nothing_that_is_cut_off() -> None:
    b = Builder([1, 2, 6])
    model = b.model(b.node("Slice", b.conv("x", 2, 3, [3], pads=[2, 2]), *map(b.integers, (0, -2, 2))))
    agrees(model)
    assert work(import_model(model).model) == ["Conv"]


@pytest.mark.parametrize(
    ("operator", "opset", "sizes", "settings"),
    [
        ("GroupNormalization", 21, (4, 4), {"num_groups": 2}),
        ("InstanceNormalization", 13, (4, 4), {}),
        ("RMSNormalization", 23, (3,), {}),
        ("Softmax", 11, (), {}),
        ("Swish", 24, (), {}),
    ],
)
def test_operators_of_other_opsets(operator: str, opset: int, sizes: tuple[int, ...], settings: dict) -> None:
    b = Builder([1, 4, 3], opset=opset)
    agrees(b.model(b.node(operator, "x", *map(b.weights, sizes), **settings), [1, 4, 3]))


def test_the_upsampling_of_opset_9() -> None:
    b = Builder([1, 2, 3, 3], opset=9)
    agrees(b.model(b.node("Upsample", "x", b.constant([1, 1, 2, 3]))))


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_every_way_to_read_the_ends_of_a_sequence(kind: str) -> None:
    b = Builder([3, 1, 2])
    y, last, *_ = b.recurrent(kind, "x", 2, 4, direction="bidirectional")
    ends = [b.node("Gather", y, b.constant(step, np.int64)) for step in (0, -1)]
    halves = [b.node("Gather", value, b.integers(direction)) for value in (*ends, last) for direction in (0, 1)]
    parts = [*ends, *halves, b.node("Concat", halves[2], halves[1], axis=0)]
    agrees(b.model(b.node("Concat", *(b.node("Flatten", b.node("Squeeze", part), axis=0) for part in parts), axis=1)))
