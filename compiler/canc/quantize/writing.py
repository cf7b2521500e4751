"""Rounding the weights, and writing the graph in QDQ form."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx

from canc.lower.graphs.operators import attributes
from canc.lower.graphs.reading import read_graph, rewired
from canc.quantize.calibration import Plan
from canc.quantize.grids import LEAST_STEP, Grid
from canc.quantize.layers import Reals, along
from canc.quantize.network import Draft, Network

_LARGEST_BIAS = 1 << 30
# Weights whose magnitudes sum to this, times 16-bit inputs, fit 32 bits. It is used if it leaves them 11 bits.
_MOST_FOR_SHORT_SUMS = 64_000
_LEAST_PEAK = 1023
_PEAK_OF_LONG_SUMS = 8191


def write_quantized(network: Network, plans: list[Plan], bits: int) -> onnx.ModelProto:
    draft = Draft(network)
    by_output = {plan.route.layer.node.output[0]: plan for plan in plans}
    divisors = {plan.route.earlier: plan.earlier_scales for plan in plans if plan.route.earlier}
    folded = {node.output[0] for plan in plans for node in plan.route.layer.folded}
    grids = {relay.value: grid for plan in plans for relay, grid in plan.relays.items()}
    grids |= {plan.route.start: plan.grid for plan in plans if plan.route.earlier}
    for node in network.source.nodes:
        result = node.output[0]
        output = draft.name() if result in grids else result
        if plan := by_output.get(result):
            _write_layer(draft, network, plan, divisors.get(plan.route.layer, np.ones(1)), bits, output)
        elif result in folded:
            draft.add(node.name, "Identity", *(n for n in node.input if n not in network.constants), output=output)
        else:
            draft.nodes.append(rewired(node, node.input, [output, *node.output[1:]]))
        if result in grids:
            _write_pair(draft, node.name, output, grids[result], result)
    # Reading it back checks it, and drops the identities and the scaling that was replaced.
    graph = read_graph(network.model(replace(network.source, nodes=draft.nodes, constants=draft.constants)))
    for node in graph.nodes:
        node.name = node.name.rpartition("/")[0]
    return network.model(graph)


def _write_pair(draft: Draft, layer: str, value: str, grid: Grid, output: str = "") -> str:
    integers = draft.add(layer, "QuantizeLinear", value, grid.step, grid.zero)
    return draft.add(layer, "DequantizeLinear", integers, grid.step, grid.zero, output=output)


def _write_input(draft: Draft, network: Network, plan: Plan) -> str:
    route, layer = plan.route, plan.route.layer
    if not route.line:
        is_moved = route.start != layer.input
        return _write_pair(draft, layer.node.name, layer.input, plan.grid) if is_moved else layer.input
    value, (factor, addend) = route.start, route.line
    steps = ("Sub", (plan.scaling.shift - addend) / factor, 0), ("Mul", factor / plan.scaling.scale, 1)
    for operator, values, neutral in steps:
        if (values != neutral).any():
            constant = along(values.astype(np.float32), len(network.shapes[route.start]), layer.axis)
            value = draft.add(layer.node.name, operator, value, constant)
    return _write_pair(draft, layer.node.name, value, plan.grid)


def _write_layer(draft: Draft, network: Network, plan: Plan, divisors: Reals, bits: int, output: str) -> None:
    layer, value = plan.route.layer, _write_input(draft, network, plan)
    name = layer.node.name
    weights, bias = plan.scaling.undone_by(layer)
    weights, bias = weights / divisors[:, None, None], bias / divisors
    steps = np.maximum(_weight_steps(weights, bits), np.abs(bias) / (float(plan.grid.step) * _LARGEST_BIAS))
    least = LEAST_STEP / min(1.0, float(plan.grid.step))  # the product of the two steps is the bias's
    steps = np.maximum(steps, least).astype(np.float32)
    whole = np.rint(weights / steps[:, None, None])
    # Rounding the weights shifts each output's mean, and the bias shifts it back.
    bias += ((weights - whole * steps[:, None, None]).sum(axis=2) * plan.means[layer.reads]).sum(axis=1)
    bias_steps = steps * plan.grid.step
    whole_bias = np.clip(np.rint(bias / bias_steps), 1 - 2**31, 2**31 - 1).astype(np.int32)

    is_convolution = layer.node.op_type == "Conv"
    whole = whole.reshape(network.shapes[layer.node.input[1]]) if is_convolution else whole[..., 0].T
    whole, zeros = whole.astype(f"int{bits}"), np.zeros(len(steps), f"int{bits}")
    matrix = draft.add(name, "DequantizeLinear", whole, steps, zeros, axis=0 if is_convolution else 1)
    addend = draft.add(name, "DequantizeLinear", whole_bias, bias_steps, zeros.astype(np.int32), axis=0)
    if is_convolution:
        draft.add(name, "Conv", value, matrix, addend, output=output, **attributes(layer.node))
    elif layer.node.op_type == "Gemm":
        draft.add(name, "Gemm", value, matrix, addend, output=output)
    else:
        draft.add(name, "Add", draft.add(name, "MatMul", value, matrix), addend, output=output)


def _weight_steps(weights: Reals, bits: int) -> Reals:
    sizes = np.abs(weights).reshape(len(weights), -1)
    peaks = sizes.max(axis=1)
    if bits == 8:
        return peaks / 127
    short = sizes.sum(axis=1) / max(1, _MOST_FOR_SHORT_SUMS - sizes.shape[1] // 2)  # less what rounding can add
    return np.maximum(short, peaks / 32767) if (short <= peaks / _LEAST_PEAK).all() else peaks / _PEAK_OF_LONG_SUMS
