"""Making one Product node of a layer with constant weights, the activation after it, and a small pool."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from canc.lower.graphs.operators import attributes
from canc.lower.graphs.static import Readers, StaticGraph
from canc_targets.products.product import LARGEST_WINDOW, Activation

_MOST_POOLED_AXES = 2


def fuse_products(graph: StaticGraph) -> dict[str, str]:
    """Returns the names of the fused nodes, each with the name of the layer that took it in."""
    readers = Readers(graph)
    fused: dict[str, str] = {}
    taken: set[str] = set()
    writers = {name: node for node in graph.nodes for name in node.output}
    for node in graph.take_nodes():
        if is_plain_layer(node) and node.input[1] in graph.constants:
            if readers.count(node.input[0]) == 1 and _puts_channels_last(source := writers.get(node.input[0]), node):
                graph.nodes = [other for other in graph.nodes if other is not source]
                node.input[0] = writers[node.input[0]].input[0]
                node.attribute.append(helper.make_attribute("channels_first", 1))
            for follower in _fuse(graph, node, readers):
                fused[follower.name] = node.name
                taken.add(follower.output[0])
        elif taken.intersection(node.output):
            continue
        graph.nodes.append(node)
    return {name: layer for name, layer in fused.items() if name != layer}


def is_plain_layer(node: onnx.NodeProto) -> bool:
    return node.op_type == "Layer" and attributes(node).get("group", 1) == 1


def activation_settings(graph: StaticGraph, node: onnx.NodeProto) -> dict[str, Any]:
    """The fields of an Activation, if the node is one. All of them rise with their input."""
    if node.op_type in ("Tanh", "Sigmoid"):
        return {"kind": node.op_type.lower()}
    if node.op_type == "Relu":
        return {"kind": "clip", "low": 0.0}
    if node.op_type == "LeakyRelu" and 0 < (slope := attributes(node).get("alpha", 0.01)) < 1:
        return {"kind": "leaky", "slope": slope}
    bounds = {
        key: graph.constants.get(name) for key, name in zip(("low", "high"), node.input[1:], strict=False) if name
    }
    if node.op_type == "Clip" and all(b is not None and b.size == 1 and not np.isnan(b) for b in bounds.values()):
        return {"kind": "clip"} | {key: np.asarray(bound).item() + 0.0 for key, bound in bounds.items()}
    return {}


def _puts_channels_last(node: onnx.NodeProto | None, layer: onnx.NodeProto) -> bool:
    """A convolution can as well read its channels where they are."""
    order = [0, *range(2, 2 + len(attributes(layer).get("strides", ()))), 1]
    return node is not None and node.op_type == "Transpose" and len(order) > 2 and attributes(node).get("perm") == order


def _fuse(graph: StaticGraph, layer: onnx.NodeProto, readers: Readers) -> list[onnx.NodeProto]:
    followers: list[onnx.NodeProto] = []
    activation: dict[str, Any] = {}
    pool: dict[str, Any] = {}
    while (node := readers.only(layer.output[0])) is not None:
        next_activation, next_pool = activation_settings(graph, node), pool_settings(graph, layer, node)
        # A sigmoid may run after the tile, which is too late for an average.
        if next_pool and not pool and not (next_pool["average"] and activation.get("kind") == "sigmoid"):
            pool = next_pool
        elif next_activation and not activation and not pool.get("average"):
            activation = next_activation
        else:
            break
        followers.append(node)
        layer.output[0] = node.output[0]
    if activation.get("low") == 0 and activation.get("high", math.inf) > 0:
        reader = _next_layer(graph, layer.output[0], readers)
        activation["drops_nan"] = reader is not None
        if reader is not None:
            reader.attribute.append(helper.make_attribute("follows_relu", 1))
    layer.op_type = "Product"
    layer.attribute.extend(helper.make_attribute(key, value) for key, value in (activation | pool).items())
    return followers


def pool_settings(graph: StaticGraph, layer: onnx.NodeProto, node: onnx.NodeProto) -> dict[str, Any]:
    """A pool fuses if its windows are small, lie wholly inside its input and do not overlap."""
    if node.op_type != "Pool" or "strides" not in attributes(layer):
        return {}
    pool = attributes(node)
    window, strides = pool["kernel_shape"], pool["strides"]
    sizes = zip(graph.shapes[node.input[0]][1:-1], pool["shape"][1:-1], window, strides, strict=True)
    is_simple = not any(pool["pads"]) and set(pool["dilations"]) == {1}
    is_small = len(window) <= _MOST_POOLED_AXES and 1 < math.prod(window) <= LARGEST_WINDOW
    if is_simple and is_small and all(k <= step and (after - 1) * step + k <= n for n, after, k, step in sizes):
        return {"pool_window": window, "pool_strides": strides, "average": pool["average"]}
    return {}


def _next_layer(graph: StaticGraph, value: str, readers: Readers) -> onnx.NodeProto | None:
    """The layer that alone reads a value, if a NaN in channel 0 spoils every sum there that any other NaN would."""
    channels = graph.shapes[value][-1]
    while (node := readers.only(value)) is not None:
        if node.op_type != "Reshape" and graph.shapes[value][-1] % channels:
            break
        if node.op_type not in ("Reshape", "Pool"):
            return node if is_plain_layer(node) else None
        value = node.output[0]
    return None


def read_activation(settings: Mapping[str, Any]) -> Activation | None:
    if "kind" not in settings:
        return None
    given = {field.name: settings[field.name] for field in dataclasses.fields(Activation) if field.name in settings}
    return Activation(**given | {"kind": settings["kind"].decode()})
