"""Other compilers' C for a network. Each source defines `void net(const float *input, float *output)`."""

from __future__ import annotations

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import onnx
from onnx import numpy_helper

from benchmarks.c_builds import kept

_EMX_OPTIONS = ("--large-temp-threshold=0", "--large-weight-threshold=0", "--fp32-accumulation-strategy=simple")
_EMLEARN_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic", "Softmax": "softmax"}


def emx_source(model: onnx.ModelProto) -> str:
    """Weights in the source and temporaries on the stack, as a microcontroller needs."""
    single = onnx.ModelProto.FromString(model.SerializeToString())
    del single.graph.value_info[:]
    for value in (*single.graph.input, *single.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1

    def make(path: Path) -> None:
        onnx.save(single, path.with_suffix(".onnx"))
        command = [sys.executable, "-m", "emx_onnx_cgen", "compile", path.with_suffix(".onnx"), path]
        subprocess.run([*command, "--model-name", "peer", *_EMX_OPTIONS], check=True, capture_output=True)

    text = kept(".c", (version("emx-onnx-cgen"), single.SerializeToString()), make).read_text(encoding="utf-8")
    return text + "void net(const float *input, float *output) { peer((const void *)input, (void *)output); }\n"


def emlearn_source(model: onnx.ModelProto) -> str | None:
    """None unless the model is a chain of dense layers."""
    import emlearn.net

    if not {node.op_type for node in model.graph.node} <= {"Gemm", *_EMLEARN_ACTIVATIONS}:
        return None
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    after = {node.input[0]: _EMLEARN_ACTIVATIONS.get(node.op_type) for node in model.graph.node}
    layers = [node for node in model.graph.node if node.op_type == "Gemm"]
    weights, biases = ([constants[layer.input[place]] for layer in layers] for place in (1, 2))
    activations = [after.get(layer.output[0]) or "identity" for layer in layers]
    text = emlearn.net.c_generate_net_loadable(activations, weights, biases, prefix="peer")
    call = f"eml_net_regress(&peer, input, {len(weights[0])}, output, {len(biases[-1])});"
    return f"{text}\nvoid net(const float *input, float *output) {{ {call} }}\n"
