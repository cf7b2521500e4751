"""Rules for If and Loop, whose course must not depend on the input."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx

from canc.importing.rewriter import Rewriter, Rule
from canc.lower.graphs.reading import needed_nodes


def _call(b: Rewriter, graph: onnx.GraphProto, inputs: Sequence[str], outer: dict[str, str]) -> list[str]:
    names = outer | b.initialisers(graph) | dict(zip((value.name for value in graph.input), inputs, strict=True))
    layer, outputs = b.layer, [value.name for value in graph.output]
    nodes = needed_nodes(graph.node, set(outputs))
    for node in nodes:
        node.name = layer
    b.run(nodes, names)
    return [names[name] for name in outputs]


def _if(
    b: Rewriter, condition: str, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, names: dict[str, str]
) -> list[str]:
    return _call(b, then_branch if b.known(condition, "which branch its If takes") else else_branch, [], names)


def _loop(
    b: Rewriter, limit: str, condition: str, *first: str, body: onnx.GraphProto, names: dict[str, str]
) -> list[str]:
    what, states, steps = "how often its Loop repeats", list(first), []
    goes_on = condition or b.literal(True)
    for step in range(b.known(limit, what).item()) if limit else itertools.count():
        if condition and not b.known(goes_on, what):
            break
        goes_on, *results = _call(b, body, [b("Identity", step), goes_on, *states], names)
        states, scanned = results[: len(states)], results[len(states) :]
        steps.append([b.shaped(value, (1, *b.shapes[value])) for value in scanned])
    return [*states, *(b("Concat", *values, axis=0) for values in zip(*steps, strict=True))]


RULES: dict[str, Rule] = {"If": _if, "Loop": _loop}
