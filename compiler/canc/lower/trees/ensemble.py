"""Tree ensembles to C. Every tree is walked: there is no early exit."""

from __future__ import annotations

import functools
import math
import textwrap
from dataclasses import dataclass

import onnx

from canc.lower.graph import refusal
from canc.lower.program import Program, Tensor
from canc.lower.trees.graph import Key, TreeGraph
from canc.lower.trees.reader import read_ensemble
from canc.lower.trees.walks import float_literal, index_table, write_walk

_TWO_COLUMNS = {
    "complement": ("1.0f - score[0]", "score[0]"),
    "opposite": ("-score[0]", "score[0]"),
    "opposite_logistic": ("canc_sigmoidf(-score[0])", "canc_sigmoidf(score[0])"),
}

_KEY_LOOP = """\
for (uint32_t i = {first}; i < {end}u; ++i) {{
  union {{ float value; int32_t bits; }} x;
  int32_t size;
  x.value = input[{name}_features[i]];
  size = x.bits & INT32_MAX;
  key[i] = size > 0x7F800000 ? {missing} : x.bits < 0 ? -size : size;
}}"""

_SOFTMAX = """\
float top = score[0], total = 0.0f;
for (uint32_t i = 1; i < {scores}u; ++i) top = score[i] > top ? score[i] : top;
for (uint32_t i = 0; i < {scores}u; ++i) {{
  output[i] = canc_expf(score[i] - top);
  total += output[i];
}}
for (uint32_t i = 0; i < {scores}u; ++i) output[i] /= total;"""


@dataclass(frozen=True)
class Ensemble:
    """C that defines `static void <name>(const float *input, float *output)`, given stdint.h and canc_math.h.

    It reads none of the input beyond the first `inputs` floats, which the caller must check that the model has.
    """

    source: str
    outputs: int
    inputs: int = 0


def lower_trees(node: onnx.NodeProto, known: dict[str, Tensor], scores: Tensor, program: Program) -> None:
    features = known[node.input[0]]
    if features.dtype != "float32" or len(features.shape) not in (1, 2):
        raise refusal([f"{node.op_type} needs float32 [rows, features], not {features.dtype} {list(features.shape)}"])
    rows, width = math.prod(features.shape[:-1]), features.shape[-1]
    name = program.next_name("trees")
    ensemble = lower_ensemble(node, name)
    if ensemble.inputs > width:
        raise refusal([f"{node.op_type} reads feature {ensemble.inputs - 1} of an input that has {width}"])

    program.functions[name] = ensemble.source
    if rows > 1:
        program.functions[name] += (
            f"\nstatic void {name}_rows(const float *input, float *output) {{\n"
            f"  for (int32_t row = 0; row < {rows}; ++row) {{\n"
            f"    {name}(input + row * {width}, output + row * {ensemble.outputs});\n"
            "  }\n}"
        )
    program.call(f"{name}_rows" if rows > 1 else name, [features, scores], name)


def lower_ensemble(node: onnx.NodeProto, name: str) -> Ensemble:
    """Lower a TreeEnsembleRegressor, or a TreeEnsembleClassifier's scores."""
    return _lower_serialised(node.SerializeToString(), name)


@functools.lru_cache(maxsize=32)
def _lower_serialised(node: bytes, name: str) -> Ensemble:
    """Cached, because every target gets the same C, and a build lowers for the host as well as for its target."""
    graph = read_ensemble(onnx.NodeProto.FromString(node))
    keys = list(graph.keys)
    walk = write_walk(graph, name)
    tables = [index_table(f"{name}_features", [key.feature for key in keys])] if keys else []
    body = [
        f"float score[{graph.scores}] = {{{', '.join(map(float_literal, graph.start))}}};",
        *_key_statements(keys, name),
        *walk.statements,
        *_output_statements(graph),
    ]
    function = [
        f"/* {len(graph.roots)} trees, summed in their given order. */",
        f"static void {name}(const float *input, float *output) {{",
        textwrap.indent("\n".join(body), "  "),
        "}\n",
    ]
    return Ensemble(
        source="\n\n".join([*tables, *walk.tables, "\n".join(function)]),
        outputs=2 if graph.transform in _TWO_COLUMNS else graph.scores,
        inputs=max((key.feature + 1 for key in keys), default=0),
    )


def _key_statements(keys: list[Key], name: str) -> list[str]:
    if not keys:
        return ["(void)input;"]
    low = sum(not key.missing_is_high for key in keys)
    groups = ((0, low, "INT32_MIN"), (low, len(keys), "INT32_MAX"))
    return [
        "/* Integers that sort as the inputs do. A NaN goes to the end where its tests send it. */",
        f"int32_t key[{len(keys)}];",
        *(_KEY_LOOP.format(name=name, first=first, end=end, missing=nan) for first, end, nan in groups if first < end),
    ]


def _output_statements(graph: TreeGraph) -> list[str]:
    lines = []
    if graph.divisor > 1 or any(graph.offset):
        lines += [
            f"score[{score}] = score[{score}] / {float_literal(graph.divisor)} + {float_literal(offset)};"
            for score, offset in enumerate(graph.offset)
        ]
    if graph.transform in _TWO_COLUMNS:
        return [*lines, *(f"output[{index}] = {value};" for index, value in enumerate(_TWO_COLUMNS[graph.transform]))]
    if graph.transform == "softmax":
        return [*lines, _SOFTMAX.format(scores=graph.scores)]
    value = "canc_sigmoidf(score[i])" if graph.transform == "logistic" else "score[i]"
    return [*lines, f"for (uint32_t i = 0; i < {graph.scores}u; ++i) output[i] = {value};"]
