"""Trees in vectors: every x86-64 level gives the scalar code's bits, in single calls and in batches."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper

from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc_targets.dispatch import host_level
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.test_trees import EDGES, MODES, NANS, as_model, run_onnxruntime

TARGET = find_target("x86-64")
LEVELS = TARGET.levels[TARGET.levels.index(host_level()) :]
ROWS = 700  # two blocks, and a part of one


class Shape(NamedTuple):
    sizes: list[int]  # each tree's leaves
    features: int
    scores: int
    methods: set[str]
    is_dense: bool = False  # whether a leaf has a weight for every score
    is_repetitive: bool = False  # whether most usual rows are the same few
    lean: float = 0.5  # the largest share of a subtree's leaves on one side is at least this


SHAPES = {
    "stumps on one input": Shape([2] * 40 + [1], 1, 1, {"lanes", "block"}),
    "boosted, three inputs": Shape([1, 3, 9, 12] * 15, 3, 3, {"lanes", "block"}),
    "small and large trees, wide input": Shape([12] * 47 + [32, 32, 33, 70], 70, 1, {"lanes", "block"}),
    "forest in several parts": Shape([40, 64, 65, 128, 129, 300, 17], 9, 5, {"walks", "block"}, is_dense=True),
    "chains, many classes": Shape([45] * 2 + [6] * 11, 37, 19, {"walks"}, is_dense=True, lean=0.9),
    "repetitive rows": Shape([6] * 40, 19, 4, {"recall"}, is_repetitive=True),
    "more inputs than registers": Shape([8] * 90, 301, 4, {"walks"}),
}


def ensemble(shape: Shape, random: np.random.Generator) -> onnx.NodeProto:
    lists: dict[str, list[Any]] = defaultdict(list)
    for tree, size in enumerate(shape.sizes):
        leaves = [size]
        for node, count in enumerate(leaves):
            is_odd = random.random() < 0.05 and count < 4  # equality makes two tests of one
            first = int(np.clip(count * random.uniform(shape.lean, 1), 1, count - 1))
            fields = {
                "treeids": tree,
                "nodeids": node,
                "modes": "LEAF" if count == 1 else str(random.choice(MODES[: None if is_odd else 4])),
                "featureids": int(random.integers(shape.features)),
                "values": float(random.choice(EDGES) if random.random() < 0.1 else np.float32(random.normal())),
                "truenodeids": len(leaves) * (count > 1),
                "falsenodeids": (len(leaves) + 1) * (count > 1),
                "missing_value_tracks_true": int(random.integers(2)),
            }
            for name, value in fields.items():
                lists[f"nodes_{name}"].append(value)
            if count > 1:
                leaves += random.permutation([first, count - first]).tolist()
                continue
            for score in range(shape.scores) if shape.is_dense else [tree % shape.scores]:
                weight = random.normal() * 10 ** random.uniform(-3, 0) * (random.random() > 0.1)
                for name, value in {"treeids": tree, "nodeids": node, "ids": score, "weights": weight}.items():
                    lists[f"class_{name}"].append(value)
    return helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        classlabels_int64s=list(range(max(shape.scores, 2))),
        base_values=random.normal(size=shape.scores).tolist(),
        post_transform="LOGISTIC" if shape.scores == 1 else "NONE" if shape.is_dense else "SOFTMAX",
        **lists,
    )


def rows_near_tests(node: onnx.NodeProto, features: int, random: np.random.Generator) -> np.ndarray:
    """Values on a threshold or one ulp beside it. Half of the rows also have NaNs and other edges."""
    lists = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    tested, values = np.array(lists["nodes_featureids"]), np.float32(lists["nodes_values"])
    on = np.column_stack([random.choice([0, *values[tested == feature]], ROWS) for feature in range(features)])
    on = on.astype(np.float32)
    rows = np.nextafter(on, np.choose(random.integers(3, size=on.shape), [on, np.float32(np.inf), np.float32(-np.inf)]))
    is_edge = (random.random(on.shape) < 0.2) & (random.random((ROWS, 1)) < 0.5)
    return np.where(is_edge, random.choice(np.concatenate([EDGES, NANS, NANS]), on.shape), rows)


@pytest.mark.parametrize("name", SHAPES)
def test_every_level_gives_the_scalar_bits(name: str) -> None:
    shape, random = SHAPES[name], np.random.default_rng(list(SHAPES).index(name))
    node = ensemble(shape, random)
    rows, model = rows_near_tests(node, shape.features, random), as_model(node, shape.features)
    usual_rows = rows[: ROWS // 4]
    if shape.is_repetitive:
        usual_rows = np.tile(rows[np.isfinite(rows).all(axis=1)][:20], (10, 1))
        is_moved = random.random(rows.shape) < 0.05  # so that rows lie in the cells and just beside them
        rows = np.where(is_moved, rows, np.resize(usual_rows, rows.shape))
    scalar = CompiledModel(lower_model(model, "model", TARGET, Goals("size")), "x86-64", cpu=LEVELS[-1].cpu)
    scores, classes = scalar.run(rows), scalar.classify(rows)
    np.testing.assert_allclose(scores, run_onnxruntime(node, rows)[-1], atol=2e-5)

    lowered = lower_model(model, "model", TARGET, Goals(usual_rows=usual_rows))
    assert all(f"_{method}(const float *" in lowered.source for method in shape.methods)
    for level in LEVELS:
        compiled = CompiledModel(lowered, "x86-64", cpu=level.cpu)
        np.testing.assert_array_equal(compiled.run(rows).view(np.uint32), scores.view(np.uint32))
        for count in (1, 255, 257, ROWS):
            np.testing.assert_array_equal(
                compiled.run_batch(rows[:count]).view(np.uint32), scores[:count].view(np.uint32)
            )
            np.testing.assert_array_equal(compiled.classify(rows[:count]), classes[:count])
