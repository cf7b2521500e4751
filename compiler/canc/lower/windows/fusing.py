"""Making a Windows node of a pool, or of a grouped convolution and its activation. It reads through a transposition."""

from __future__ import annotations

from typing import Any

from onnx import helper

from canc.lower.graphs.operators import attributes
from canc.lower.graphs.static import Readers, StaticGraph
from canc.lower.passes.fusing import activation_settings, is_plain_layer


def fuse_windows(graph: StaticGraph) -> dict[str, str]:
    """Returns the names of the fused nodes, each with the name of the layer that took it in."""
    readers, nodes = Readers(graph), graph.take_nodes()
    transposes = {node.output[0]: node for node in nodes if node.op_type == "Transpose"}
    taken: dict[int, str] = {}
    for node in nodes:
        if node.op_type not in ("Pool", "Layer") or is_plain_layer(node):
            continue
        settings: dict[str, Any] = {}
        if (source := transposes.get(node.input[0])) and readers.only(node.input[0]) and "perm" in attributes(source):
            settings["order"], node.input[0] = attributes(source)["perm"], source.input[0]
            taken[id(source)] = node.name
        follower = readers.only(node.output[0]) if node.op_type == "Layer" else None
        if follower and (activation := activation_settings(graph, follower)):
            settings |= activation
            node.output[0] = follower.output[0]
            taken[id(follower)] = node.name
        node.op_type = "Windows"
        node.attribute.extend(helper.make_attribute(key, value) for key, value in settings.items())
    graph.nodes.extend(node for node in nodes if id(node) not in taken)
    return {node.name: taken[id(node)] for node in nodes if taken.get(id(node), node.name) != node.name}
