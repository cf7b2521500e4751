"""Finding every operator that canc cannot compile, and saying what to do about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from canc.importing import classical, control, convolutions, formulas, views
from canc.lower.graphs.operators import (
    ML_DOMAIN,
    STANDARD_DOMAINS,
    full_name,
    is_supported,
    recurrence_problems,
)
from canc.lower.graphs.reading import subgraphs

REWRITTEN = frozenset({*formulas.RULES, *views.RULES, *convolutions.RULES, *control.RULES})

_ADVICE = {
    "SVMClassifier SVMRegressor": "support vector machines with kernels do not compile; LinearSVC and LinearSVR do",
    "Scan TopK": "nearest-neighbour searches and sorting do not compile; end the model at its scores",
    "StringNormalizer TfIdfVectorizer DictVectorizer CategoryMapper StringSplit": "turn text into numbers beforehand",
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial": (
        "export it in evaluation mode, and let a variational autoencoder decode its mean"
    ),
    "QLinearConv QLinearMatMul MatMulInteger ConvInteger DynamicQuantizeLinear QGemm": (
        "compile the float model with --precision int8, or quantise it in the QDQ format"
    ),
    "FusedConv FusedGemm FusedMatMul": "compile the model as it was before onnxruntime optimised it",
    "Einsum": "write the product with matmul",
    "NonZero Compress Unique": "shapes cannot depend on the input; choose values with `where`",
}
_OTHERWISE = "docs/importing.md lists the operators that compile; replace these, or end the model before them"


def operator_problems(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    every = list(_with_inner_nodes(nodes))
    counts = Counter(full_name(node) for node in every if not _is_accepted(node))
    groups: dict[str, list[str]] = {}
    for name, count in sorted(counts.items()):
        operator = name.rpartition(".")[2]
        advice = next((text for names, text in _ADVICE.items() if operator in names.split()), _OTHERWISE)
        shown = name[:80] if name.isprintable() else ascii(name[:80])
        groups.setdefault(advice, []).append(shown if count == 1 else f"{shown} ({count} nodes)")
    for advice, names in groups.items():
        yield f"unsupported operator{'s' if len(names) > 1 else ''} {', '.join(names)} ({advice})"
    yield from recurrence_problems(every)


def _is_accepted(node: onnx.NodeProto) -> bool:
    rules = REWRITTEN if node.domain in STANDARD_DOMAINS else classical.RULES if node.domain == ML_DOMAIN else ()
    return is_supported(node) or node.op_type in rules or (node.op_type == "Upsample" and rules is REWRITTEN)


def _with_inner_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _with_inner_nodes(graph.node)
