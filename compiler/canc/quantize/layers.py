"""The dense and convolution layers that can run in integers, with the scales and shifts round them folded in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.operators import attributes, is_tree
from canc.lower.graphs.rearranging import VIEWS
from canc.quantize.network import Network

Reals = NDArray[np.float64]
Channels = NDArray[np.intp]  # in a value's shape: the channel that each element belongs to

MOVES = (*VIEWS, "Dropout", "Transpose")


@dataclass(frozen=True, eq=False)
class Layer:
    node: onnx.NodeProto
    weights: Reals  # [outputs, the channels that one output reads, places in the window]
    bias: Reals
    reads: NDArray[np.intp]  # [outputs, the channels that one output reads]: which those are
    axis: int  # of the channels
    is_padded: bool
    folded: list[onnx.NodeProto]  # nodes after it, whose work the weights and the bias now do
    result: str  # the value after those
    result_channels: Channels

    @property
    def input(self) -> str:
        return str(self.node.input[0])


def find_layers(network: Network) -> list[Layer]:
    """A tree turns on the last bit of a value, so whatever feeds one stays as it is."""
    feeds_trees: set[str] = set()
    for node in reversed(network.nodes):
        if is_tree(node) or feeds_trees.intersection(node.output):
            feeds_trees.update(filter(None, node.input))
    layers = (_layer(network, node) for node in network.nodes if not feeds_trees.intersection(node.output))
    return [layer for layer in layers if layer and np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()]


def _layer(network: Network, node: onnx.NodeProto) -> Layer | None:
    if node.op_type not in ("Gemm", "MatMul", "Conv") or not network.constants.keys() >= set(node.input[1:]) - {""}:
        return None
    settings, given = attributes(node), network.constants[node.input[1]]
    if given.dtype != np.float32 or not given.size or settings.get("transA"):
        return None
    weights, axis = given.astype(np.float64) * settings.get("alpha", 1), 1 if node.op_type == "Conv" else -1
    value, inputs = node.output[0], network.shapes[node.input[0]][axis]
    if node.op_type == "Conv":
        if weights.ndim > 4 or settings.get("group", 1) not in (1, inputs):
            return None
        weights = weights.reshape(*weights.shape[:2], -1)
    elif weights.ndim == 2:
        weights = (weights if settings.get("transB") else weights.T)[..., None]
    else:
        return None
    (outputs, width), groups = weights.shape[:2], settings.get("group", 1)
    channels = channels_along(network.shapes[value], axis)
    addend = network.constants[node.input[2]] * settings.get("beta", 1) if any(node.input[2:]) else np.zeros(())
    if width * groups != inputs or outputs % groups or addend.size not in (1, outputs):
        return None
    bias = by_channel(addend.reshape(-1, *[1] * (channels.ndim - 2)) if axis == 1 else addend, channels)
    if bias is None:
        return None

    folded, result = [], (value, channels)
    while (reader := network.only_reader(value)) and (reader.op_type not in MOVES or reader.input[0] == value):
        if reader.op_type in MOVES:
            value, channels = reader.output[0], moved(network, reader, channels)
        elif line := as_line(network, reader, value, channels):
            weights, bias, value = weights * line[0][:, None, None], bias * line[0] + line[1], reader.output[0]
            folded.append(reader)
            result = value, channels
        else:
            break
    reads = (np.arange(outputs) // (outputs // groups))[:, None] * width + np.arange(width)
    is_padded = any(settings.get("pads", ())) or settings.get("auto_pad", b"").startswith(b"SAME")
    return Layer(node, weights, bias, reads, axis, is_padded, folded, *result)


def channels_along(shape: tuple[int, ...], axis: int) -> Channels:
    return np.broadcast_to(along(np.arange(shape[axis]), len(shape), axis), shape)


def along(values: NDArray[Any], rank: int, axis: int) -> NDArray[Any]:
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank))


def moved(network: Network, node: onnx.NodeProto, channels: Channels) -> Channels:
    if node.op_type == "Transpose":
        return channels.transpose(attributes(node).get("perm"))
    return channels.reshape(network.shapes[node.output[0]])


def by_channel(values: NDArray[Any], channels: Channels) -> Reals | None:
    """One value for each channel, if broadcasting gives all of a channel the same."""
    spread, own = np.broadcast_to(values, channels.shape), np.zeros(channels.max() + 1)
    own[channels] = spread
    return own if (own[channels] == spread).all() else None


def as_line(network: Network, node: onnx.NodeProto, value: str, channels: Channels) -> tuple[Reals, Reals] | None:
    """Each channel's scale and shift, if that is all that the node does to the value."""
    others = [network.constants[name].astype(np.float64) for name in node.input if name in network.constants]
    if len(others) != len(node.input) - 1 or network.shapes.get(node.output[0]) != channels.shape:
        return None
    comes_first = node.input[0] == value
    line: tuple[Any, Any]
    with np.errstate(all="ignore"):
        if node.op_type == "BatchNormalization" and comes_first and not attributes(node).get("training_mode"):
            gain, shift, mean, variance = (along(values, channels.ndim, 1) for values in others)
            scale = gain / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
            line = scale, shift - mean * scale
        elif node.op_type == "Add":
            line = 1, others[0]
        elif node.op_type == "Sub":
            line = (1, -others[0]) if comes_first else (-1, others[0])
        elif node.op_type == "Mul" or (node.op_type == "Div" and comes_first):
            line = others[0] if node.op_type == "Mul" else 1 / others[0], 0
        else:
            return None
    scales, shifts = (by_channel(np.asarray(part), channels) for part in line)
    if scales is None or shifts is None or not math.isfinite(np.abs([scales, shifts]).max()):
        return None
    return scales, shifts
