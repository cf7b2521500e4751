"""Near ties, for the libraries that sum their leaves as doubles.

ONNX holds float32 weights, so canc's exporters note the library's own in the node's metadata. Where float32 sums are
too close to call, a second walk adds those, in the library's order.
"""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from canc.lower.code.function import block, loop
from canc.lower.graphs.tree_reading import read_ensemble
from canc.lower.graphs.trees import Leaf, TreeGraph
from canc.lower.trees.counts import counted_stream
from canc.lower.trees.stream import Stream, write_stream
from canc.lower.trees.walks import table_walk
from canc_runtime.errors import ModelError

_METADATA = "canc.doubles.1"
_WEIGHT = np.dtype([("tree", "<u4"), ("node", "<u4"), ("score", "<u2"), ("weight", "<f8")])
_COLUMNS = {"treeids": "tree", "nodeids": "node", "ids": "score"}


@dataclass(frozen=True)
class Doubles:
    """The class is the first highest sum once divided, or for one sum whether it is above `cut`."""

    graph: TreeGraph
    joint: TreeGraph  # whose leaves hold the doubles, and then the float32 weights
    cut: float

    def counted(self, name: str) -> Stream | None:
        return counted_stream(self.joint, self.graph.scores, name)

    def definitions(self, name: str, shared: Stream | None) -> list[str]:
        """C that ends with `uint32_t <name>(const float *input)`. The scores may have a stream of `joint` to share."""
        graph, stream = self.graph, shared or self.counted(name) or write_stream(self.graph, name)
        walk = stream.walk(graph, 0, name, "double") if stream else table_walk(graph, name, "double")
        divided = f" / {graph.divisor}.0" * (graph.divisor > 1)
        choice = [
            "uint32_t best = 0u;",
            *loop("i", graph.scores, f"if (score[i]{divided} > score[best]{divided}) best = (uint32_t)i;", rolled=True),
            "return best;",
        ]
        body = [*walk.start, *walk.add(range(len(graph.roots)))]
        body += choice if graph.scores > 1 else [f"return score[0] > {self.cut!r};"]
        head = f"__attribute__((noinline, cold)) static uint32_t {name}(const float *input)"
        return [*(stream.definitions if stream and not shared else []), *walk.definitions, "\n".join(block(head, body))]


def note_doubles(
    node: onnx.NodeProto,
    weights: Sequence[tuple[int, int, int, float]],
    start: Sequence[float],
    divisor: int,
    cut: float,
) -> None:
    """`weights` are each a tree's ID, a leaf's ID, a score and what the leaf adds to it."""
    parts = (np.array([divisor, cut, *start], "<f8"), np.array(weights, _WEIGHT))
    node.metadata_props.add(key=_METADATA, value=" ".join(base64.b64encode(part.tobytes()).decode() for part in parts))


def read_doubles(node: onnx.NodeProto, floats: TreeGraph) -> Doubles | None:
    text = next((entry.value for entry in node.metadata_props if entry.key == _METADATA), None)
    if text is None or not floats.branches:
        return None
    try:
        head, rest = (base64.b64decode(part, validate=True) for part in text.split(" "))
        (divisor, cut, *start), weights = np.frombuffer(head, "<f8").tolist(), np.frombuffer(rest, _WEIGHT)
        if not (
            1 <= divisor < 2**31
            and np.isfinite([cut, *start]).all()
            and len(start) in (floats.scores, max(floats.scores, 2))
        ):
            raise ValueError("its first numbers are out of range")
    except ValueError as error:
        raise ModelError(f"the trees' metadata {_METADATA} is damaged ({error}); export the model again") from error
    lists = {attribute.name: attribute for attribute in node.attribute}
    single = np.zeros(len(lists["class_ids"].ints), _WEIGHT)
    for name, column in _COLUMNS.items():
        single[column] = lists[f"class_{name}"].ints
    single["score"] += len(start)
    single["weight"] = list(lists["class_weights"].floats) or 0
    both = np.concatenate([weights, single])
    twin = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        [],
        [],
        n_targets=len(start) + floats.scores,
        target_weights_as_tensor=onnx.numpy_helper.from_array(both["weight"]),
    )
    twin.attribute.extend(attribute for name, attribute in lists.items() if name.startswith("nodes_"))
    for name, column in _COLUMNS.items():
        twin.attribute.add(name=f"target_{name}").ints.extend(both[column].tolist())
    joint = read_ensemble(twin)
    nodes = tuple(
        Leaf(tuple(entry for entry in own.weights if entry[0] < len(start))) if isinstance(own, Leaf) else own
        for own in joint.nodes
    )
    return Doubles(dataclasses.replace(joint, nodes=nodes, start=tuple(start), divisor=int(divisor)), joint, cut)
