"""Tree ensembles to C: their exact scores, and for a model's last node the quickest way to its decision."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.code.function import block
from canc.lower.code.program import BatchForm, Decision, Program, Tensor
from canc.lower.code.values import c_float
from canc.lower.errors import refusal
from canc.lower.goals import Goals
from canc.lower.graphs.tree_reading import read_ensemble
from canc.lower.graphs.trees import TreeGraph
from canc.lower.trees.decisions import certain_answers, early_exits, final_class
from canc.lower.trees.doubles import Doubles, read_doubles
from canc.lower.trees.proof import grow_proof, proof_statements
from canc.lower.trees.questions import Question, is_quiet, which_class
from canc.lower.trees.stream import Stream, write_stream
from canc.lower.trees.thumb import splitting_is_dear, thumb_walk
from canc.lower.trees.vector import BLOCK_ROWS, HEADER, OPEN, VectorCode
from canc.lower.trees.walks import Walk, c_walk

# The usual rows, as they are when they reach the ensemble
RowsAtInput = Callable[[], NDArray[np.float32] | None]
Exits = dict[int, list[str]]  # statements, by the number of trees before them

# Code is about three times as quick as a stream, so it may take this much more flash than the stream and its loop.
_CODE_ALLOWANCE, _STREAM_CODE_BYTES = 1.25, 1_000
_MAX_CLASSES_BOUNDED = 64  # the bounds take time with the cube of this

_TWO_COLUMNS = {
    "complement": ("1.0f - score[0]", "score[0]"),
    "opposite": ("-score[0]", "score[0]"),
    "opposite_logistic": ("canc_sigmoidf(-score[0])", "canc_sigmoidf(score[0])"),
}

_SOFTMAX = """\
float top = score[0], total = 0.0f;
for (uint32_t i = 1; i < {scores}u; ++i) top = score[i] > top ? score[i] : top;
for (uint32_t i = 0; i < {scores}u; ++i) {{
  output[i] = canc_expf(score[i] - top);
  total += output[i];
}}
for (uint32_t i = 0; i < {scores}u; ++i) output[i] /= total;"""


def lower_trees(
    node: onnx.NodeProto, known: Mapping[str, Tensor], scores: Tensor, program: Program, last: RowsAtInput | None
) -> None:
    """`last` is given if the scores are the model's output."""
    features, goals = known[node.input[0]], program.goals
    if features.dtype != "float32" or len(features.shape) not in (1, 2):
        raise refusal([f"{node.op_type} needs float32 [rows, features], not {features.dtype} {list(features.shape)}"])
    rows, width = math.prod(features.shape[:-1]), features.shape[-1]
    name, serialised = program.next_name("trees"), node.SerializeToString()
    graph = _read(serialised)
    if (widest := max((key.feature for key in graph.keys), default=0)) >= width:
        raise refusal([f"{node.op_type} reads feature {widest} of an input that has {width}"])

    is_compact = goals.has_compact_trees
    decides = rows == 1 and node.op_type == "TreeEnsembleClassifier" and goals.decision
    doubles = read_doubles(node, graph) if last and decides == "class" else None
    is_bounded = last and decides and graph.scores <= _MAX_CLASSES_BOUNDED and not is_compact
    question = _question(graph, goals) if is_bounded else None
    exits = early_exits(graph, question) if question else {}
    if exits and program.target.kernels == "vldm" and splitting_is_dear(graph, _runs(graph, exits)):
        exits = {}
    walk, stream = _choose_walk(graph, doubles, _runs(graph, exits), program, name)
    usual_rows, vector = last() if last and not is_compact else None, None
    if program.target.vector_lanes > 1 and not is_compact:
        vector = VectorCode(graph, width, name, usual_rows, walk.is_unrolled, batches=rows == 1)
    code = _Code(graph, walk, vector, name)
    batch_floats = vector.scratch_floats if vector else 0
    proof = _proof(graph, question, serialised, usual_rows, goals) if question else []
    if last and decides == "class":
        functions = doubles.definitions(f"{name}_tie", stream) if doubles else []
        functions += code.with_class(exits, proof, bool(doubles))
        functions += code.classes_batch(proof, bool(doubles)) if batch_floats else []
        program.decision = Decision("classify", f"{name}_decide", features, batch_floats)
    elif question:
        functions = code.with_screen(question, exits, proof)
        program.decision = Decision("screen", f"{name}_decide", features)
    else:
        functions = code.scores_alone()
    if rows > 1:
        each = f"{name}(input + row * {width}, output + row * {scores.shape[-1]});"
        loop = block(f"for (int32_t row = 0; row < {rows}; ++row)", [each])
        functions.append(_function(f"void {name}_rows(const float *input, float *output)", loop))
    functions += code.scores_batch(scores.shape[-1]) if batch_floats else []
    program.headers |= {"canc_trees.h", *([HEADER] if vector else [])}
    definitions = vector.definitions(code.walk.definitions) if vector else code.walk.definitions
    program.functions[name] = "\n\n".join([*definitions, *functions])
    program.call(f"{name}_rows" if rows > 1 else name, [features, scores], name)
    if batch_floats:
        program.offer_batch(
            BatchForm(f"{name}_batch", [features, scores], [Tensor.variable((batch_floats,))], BLOCK_ROWS)
        )


@functools.lru_cache(maxsize=8)
def _read(node: bytes) -> TreeGraph:
    """Cached, because a build lowers for the host as well as for its target."""
    return read_ensemble(onnx.NodeProto.FromString(node))


def _runs(graph: TreeGraph, exits: Exits) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise(sorted({0, *exits, len(graph.roots)}))))


def _choose_walk(
    graph: TreeGraph, doubles: Doubles | None, runs: list[range], program: Program, name: str
) -> tuple[Walk, Stream | None]:
    """For size it is a stream, which the doubles share, unless code is hardly larger."""
    is_compact = program.goals.has_compact_trees
    stream = None
    if is_compact:
        stream = (doubles.counted(name) or write_stream(doubles.joint, name)) if doubles else write_stream(graph, name)
    most_bytes = _STREAM_CODE_BYTES + (0 if doubles else _CODE_ALLOWANCE * stream.size) if stream else math.inf
    if program.target.kernels == "vldm" and (walk := thumb_walk(graph, name, runs, is_compact, most_bytes)):
        return walk, None
    if not stream:
        return c_walk(graph, name, is_compact), None
    walk = stream.walk(graph, doubles.graph.scores if doubles else 0, name, "float")
    return dataclasses.replace(walk, definitions=[*stream.definitions, *walk.definitions]), stream


def _question(graph: TreeGraph, goals: Goals) -> Question | None:
    question = which_class(graph) if goals.decision == "class" else is_quiet(graph, goals.threshold)
    return question if question and math.isfinite(question.rounding) else None


def _proof(
    graph: TreeGraph, question: Question, node: bytes, rows: NDArray[np.float32] | None, goals: Goals
) -> list[str]:
    def grow() -> dict[str, NDArray[np.int64]]:
        return {"proof": grow_proof(graph, question, rows)}

    digests = (hashlib.sha256(part).hexdigest() for part in (node, b"" if rows is None else rows.tobytes()))
    proof = goals.remember(("proof", goals.decision, goals.threshold, *digests), grow)["proof"]
    return list(proof_statements(proof)) if len(proof) else []


class _Code:
    """The scores and the decision share one walk of the trees, which makes early exits only for the decision."""

    def __init__(self, graph: TreeGraph, walk: Walk, vector: VectorCode | None, name: str) -> None:
        self._graph, self.walk, self._vector, self._name = graph, walk, vector, name

    def scores_alone(self) -> list[str]:
        body = [*self._sums({}), *self._scaling(), *self._row_outputs()]
        return [_function(f"void {self._name}(const float *input, float *output)", body)]

    def with_class(self, exits: Exits, proof: list[str], has_doubles: bool) -> list[str]:
        final = final_class(self._graph, f"{self._name}_tie(input)" if has_doubles else None)
        body = [*self._sums(exits), *self._scaling(), *block("if (decides != 0)", final)]
        decide = [*proof, f"return {self._name}_walk(input, 0, 1);"]
        return self._sharing(body, _function(f"inline uint32_t {self._name}_decide(const float *input)", decide))

    def with_screen(self, question: Question, exits: Exits, proof: list[str]) -> list[str]:
        """Its function returns 0 for a quiet input, and else writes the scores."""
        at_end = block("if (decides != 0)", certain_answers(question, list(question.answers)))
        decide = [*proof, f"return {self._name}_walk(input, output, 1);"]
        signature = f"inline uint32_t {self._name}_decide(const float *input, float *output)"
        return self._sharing([*self._sums(exits), *at_end, *self._scaling()], _function(signature, decide))

    def scores_batch(self, outputs: int) -> list[str]:
        assert self._vector
        parameters = "int32_t rows, const float *input, float *output, float *scratch"
        signature = f"__attribute__((unused)) void {self._name}_batch({parameters})"  # as batches may take another form
        return [_function(signature, self._vector.scores_batch([*self._scaling(), *self._outputs()], outputs))]

    def classes_batch(self, proof: list[str], has_doubles: bool) -> list[str]:
        assert self._vector
        name, parameters = self._name, "uint32_t rows, const float *input, uint32_t *classes, float *scratch"
        inline = "__attribute__((always_inline, unused)) inline uint32_t"
        final = final_class(self._graph, OPEN if has_doubles else None)
        body = self._vector.classes_batch(f"{name}_prove", f"{name}_decide", f"{name}_class")
        return [
            _function(f"{inline} {name}_prove(const float *input)", [*proof, "(void)input;", f"return {OPEN};"]),
            _function(f"{inline} {name}_class(float *score)", [*self._scaling(), *final]),
            _function(f"__attribute__((unused)) inline void {name}_decide_batch({parameters})", body),
        ]

    def _sharing(self, sums: list[str], decide: str) -> list[str]:
        name, parameters = self._name, "const float *input, float *output"
        body = [*sums, *self._row_outputs(), "return 1u;"]
        # If clang could see that `decides` never changes, it would copy whole runs of trees for each of its values.
        return [
            _function(f"__attribute__((noinline)) uint32_t {name}_walk({parameters}, volatile int decides)", body),
            _function(f"void {name}({parameters})", [f"(void){name}_walk(input, output, 0);"]),
            decide,
        ]

    def _sums(self, exits: Exits) -> list[str]:
        trees = len(self._graph.roots)
        lines = [f"/* {trees} trees, summed in their given order. */", *self.walk.start]
        for run in _runs(self._graph, exits):
            lines += self.walk.add(run)
            lines += block("if (decides != 0)", exits[run.stop]) if run.stop in exits else []
        return self._vector.sums(lines) if self._vector else lines

    def _scaling(self) -> list[str]:
        graph = self._graph
        return [
            f"score[{score}] = score[{score}] / {c_float(graph.divisor)} + {c_float(offset)};"
            for score, offset in enumerate(graph.offset)
            if graph.divisor > 1 or any(graph.offset)
        ]

    def _row_outputs(self) -> list[str]:
        return self._vector.outputs(self._outputs()) if self._vector else self._outputs()

    def _outputs(self) -> list[str]:
        graph = self._graph
        if graph.transform in _TWO_COLUMNS:
            return [f"output[{index}] = {value};" for index, value in enumerate(_TWO_COLUMNS[graph.transform])]
        if graph.transform == "softmax":
            return _SOFTMAX.format(scores=graph.scores).splitlines()
        value = "canc_sigmoidf(score[i])" if graph.transform == "logistic" else "score[i]"
        return [f"for (uint32_t i = 0; i < {graph.scores}u; ++i) output[i] = {value};"]


def _function(signature: str, body: list[str]) -> str:
    return "\n".join(block(f"static {signature}", body))
