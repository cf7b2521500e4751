"""Quantising a whole model. The result is the same for every target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import onnx

from canc.lower.graphs.operators import is_recurrent, is_tree
from canc.quantize.calibration import Calibration
from canc.quantize.layers import find_layers
from canc.quantize.network import Network
from canc.quantize.probe import Floats
from canc.quantize.routes import find_routes
from canc.quantize.writing import write_quantized
from canc_runtime.errors import ModelError


class LayerNames(TypedDict):
    integer: list[str]
    wide_inputs: list[str]  # those of the integer layers whose inputs needed more than 8 bits
    float: list[str]  # those that hold trees, recurrence or other products


@dataclass(frozen=True, eq=False)
class Quantized:
    model: onnx.ModelProto
    layers: LayerNames
    float_outputs: Callable[[Floats], Floats] | None = None  # None where nothing was quantised
    expected_error: float = 0.0  # the mean in the output, from rounding the activations


def quantize(model: onnx.ModelProto, rows: Floats, precision: str) -> Quantized:
    """`rows` set the ranges. They are in random order, since a large model takes only the first."""
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        raise ModelError("this model is quantised already, and compiles to integers as it is; leave `precision` out")
    network, bits = Network(model), int(precision.removeprefix("int"))
    layers = find_layers(network)
    quantized = {layer.node.output[0] for layer in layers}
    heavy = (n for n in network.nodes if is_tree(n) or is_recurrent(n) or n.op_type in ("Gemm", "MatMul", "Conv"))
    left = list(dict.fromkeys(node.name for node in heavy if node.output[0] not in quantized))
    if not layers:
        return Quantized(model, {"integer": [], "wide_inputs": [], "float": left})
    routes = find_routes(network, layers)
    calibration = Calibration(network, routes, rows, bits)
    plans = [calibration.plan(route) for route in routes]
    names: LayerNames = {
        "integer": list(dict.fromkeys(layer.node.name for layer in layers)),
        "wide_inputs": list(dict.fromkeys(p.route.layer.node.name for p in plans if 8 * p.grid.zero.itemsize > bits)),
        "float": left,
    }
    error = sum(plan.error for plan in plans)
    return Quantized(write_quantized(network, plans, bits), names, calibration.float_outputs, error)
