"""A model's layers: the lines of its cost table."""

from __future__ import annotations

import itertools
import json
import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import onnx

from canc.lower.graphs.operators import ELEMENTWISE, is_tree
from canc.lower.graphs.static import StaticGraph
from canc.lower.graphs.tree_reading import stored_numbers

PARAMETERS_KEY = "canc.parameters"  # in a model's metadata: each layer's trainable parameters, as a JSON object

_LONGEST_RUN = 32  # nodes. Fused, they are one expression, which is written by recursion.


def stored_parameters(model: onnx.ModelProto) -> dict[str, int]:
    """What canc wrote into a model that it trained. Other models, and damaged entries, give nothing."""
    try:
        stored = json.loads(next((entry.value for entry in model.metadata_props if entry.key == PARAMETERS_KEY), "{}"))
    except (ValueError, RecursionError):
        return {}
    is_whole = isinstance(stored, dict) and all(type(count) is int and count >= 0 for count in stored.values())
    return stored if is_whole else {}


def name_after_layers(nodes: Sequence[onnx.NodeProto]) -> None:
    """Exporters name nodes `<layer>/<operator>`. Any other node is a layer by itself."""
    unnamed: Counter[str] = Counter()
    for node in nodes:
        name = node.name if isinstance(node.name, str) else ""  # protobuf gives bytes for text that is not UTF-8
        name = name.strip("/").rpartition("/")[0] or name.strip("/")
        if not name:
            unnamed[node.op_type] += 1
        node.name = name or f"{node.op_type}_{unnamed[node.op_type]}"


def count_constants(graph: StaticGraph) -> dict[str, int]:
    """The constant floats of each layer. One that several layers read counts for the first."""
    counts: Counter[str] = Counter()
    unseen = {name for name, values in graph.constants.items() if values.dtype.kind == "f"}
    for node in graph.nodes:
        counts[node.name] += sum(math.prod(graph.shapes[name]) for name in unseen.intersection(node.input))
        counts[node.name] += stored_numbers(node) if is_tree(node) else 0
        unseen.difference_update(node.input)
    return counts


def fusable_runs(nodes: Sequence[onnx.NodeProto], own_kernels: Container[str]) -> Iterator[list[onnx.NodeProto]]:
    """Nodes that are lowered together, and charged to the layer of the first.

    Only a layer of elementwise nodes joins the one before it. Others would gain little, and lose their own figures.
    """
    run: list[onnx.NodeProto] = []
    for _, own in itertools.groupby(nodes, lambda node: node.name):
        layer = list(own)
        reads_last = bool(run) and any(run[-1].output[0] in node.input for node in layer)
        fuses = reads_last and run[-1].op_type != "Reshape" and all(node.op_type in ELEMENTWISE for node in layer)
        for index, node in enumerate(layer):
            stands_alone = node.op_type in own_kernels and node.op_type != "Reshape"  # which may lie inside a run
            if run and (stands_alone or len(run) == _LONGEST_RUN or not (index or fuses)):
                yield run
                run = []
            if stands_alone or (node.op_type == "Reshape" and not run):
                yield [node]
            else:
                run.append(node)
    if run:
        yield run
