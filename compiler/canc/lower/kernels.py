"""Which of canc's own kernels lowers each kind of node. TVM lowers all others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import onnx

from canc.lower.code.program import Program, Tensor
from canc.lower.copies import lower_concat, lower_gather
from canc.lower.graphs.operators import RECURRENT_OPERATORS, TREE_OPERATORS
from canc.lower.graphs.reading import Graph
from canc.lower.graphs.static import StaticGraph
from canc.lower.integer.kernels import lower_step
from canc.lower.integer.steps import Step
from canc.lower.lookup.kernels import lower_lookup
from canc.lower.lookup.tables import Lookup
from canc.lower.products.layer import lower_product
from canc.lower.recurrent.layer import lower_recurrent
from canc.lower.softmax import lower_softmax
from canc.lower.trees.ensemble import lower_trees
from canc.lower.trees.rows import rows_at_last_trees
from canc.lower.windows.layer import lower_windows

Kernel = Callable[[onnx.NodeProto], dict[str, Tensor]]  # adds a node's calls to the program, and gives its results


def own_kernels(
    source: Graph,
    graph: StaticGraph,
    integer_steps: Mapping[str, Step],
    lookups: Mapping[str, Lookup],
    known: Mapping[str, Tensor],
    program: Program,
) -> dict[str, Kernel]:
    """By operator. `graph` is what the passes made of `source`, and `known` gains each result as it is lowered."""

    def filling(write: Callable[[onnx.NodeProto, Mapping[str, Tensor], Tensor, Program], None]) -> Kernel:
        def kernel(node: onnx.NodeProto) -> dict[str, Tensor]:
            name = node.output[-1]
            result = Tensor.variable(graph.shapes[name], graph.types[name].name)
            write(node, known, result, program)
            return {name: result}

        return kernel

    def planned(plans: Mapping[str, Any], write: Callable[[Any, Tensor, tuple[int, ...], Program], Tensor]) -> Kernel:
        """These choose how their result is stored."""
        return lambda node: {
            name: write(plans[name], known[node.input[0]], graph.shapes[name], program) for name in node.output
        }

    def view(node: onnx.NodeProto) -> dict[str, Tensor]:
        return {name: dataclasses.replace(known[node.input[0]], shape=graph.shapes[name]) for name in node.output}

    def trees(node: onnx.NodeProto, known: Mapping[str, Tensor], scores: Tensor, program: Program) -> None:
        usual_rows = functools.partial(rows_at_last_trees, source, program.goals.usual_rows)
        lower_trees(node, known, scores, program, usual_rows if node.output[-1] == graph.output else None)

    return {
        "Reshape": view,
        "Concat": filling(lower_concat),
        "Gather": filling(lower_gather),
        "GatherElements": filling(lower_gather),
        "Softmax": filling(lower_softmax),
        "Product": filling(lower_product),
        "Windows": filling(lower_windows),
        "Integer": planned(integer_steps, lower_step),
        "Lookup": planned(lookups, lower_lookup),
        **dict.fromkeys(TREE_OPERATORS, filling(trees)),
        **dict.fromkeys(RECURRENT_OPERATORS, lambda node: lower_recurrent(node, known, program)),
    }
