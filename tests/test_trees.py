"""Tree export and lowering, against the training libraries and onnxruntime, on both targets."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
import xgboost
from onnx import helper
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from canc.export.trees import export_forest, export_xgboost
from canc.lower.goals import Goals
from canc.lower.graphs.tree_reading import read_ensemble
from canc.lower.model import lower_model
from canc_runtime.errors import ModelError
from canc_targets.target import find_target
from tests.compiled import CompiledModel

FEATURES = 5
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
EDGES = np.array([0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 1e-45, -1e-45, 3e38, np.inf, -np.inf], np.float32)
NANS = np.array([0x7FC00000, 0xFFC00000, 0x7FC00001], np.uint32).view(np.float32)


def attribute(node: onnx.NodeProto, name: str) -> Any:
    return next(helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)


def changed(node: onnx.NodeProto, **changes: Any) -> onnx.NodeProto:
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute} | changes
    return helper.make_node(node.op_type, node.input, node.output, domain=node.domain, **attributes)


def as_model(node: onnx.NodeProto, features: int = FEATURES) -> onnx.ModelProto:
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, features])]
    scores = helper.make_tensor_value_info(node.output[-1], onnx.TensorProto.FLOAT, [None, None])
    is_text = any(entry.name == "classlabels_strings" for entry in node.attribute)
    kind = onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64
    labels = [helper.make_tensor_value_info(name, kind, [None]) for name in node.output[:-1]]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "trees", inputs, [*labels, scores])
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def run_onnxruntime(node: onnx.NodeProto, rows: np.ndarray) -> list[np.ndarray]:
    return onnxruntime.InferenceSession(as_model(node, rows.shape[1]).SerializeToString()).run(None, {"x": rows})


def compile_node(node: onnx.NodeProto, target: str, goals: Goals | None = None, width: int = FEATURES) -> CompiledModel:
    return CompiledModel(lower_model(as_model(node, width), "model", find_target(target), goals), target)


def run_compiled(node: onnx.NodeProto, rows: np.ndarray) -> np.ndarray:
    host, device = (compile_node(node, target).run(rows) for target in ("x86-64", "cortex-m7"))
    np.testing.assert_array_equal(host.view(np.uint32), device.view(np.uint32))
    return host


def training_data(classes: int, count: int = 600) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(classes)
    rows = random.normal(size=(count, FEATURES)).astype(np.float32)
    rows[:, 1] = random.integers(-2, 3, count)
    rows[:, 2] = random.choice([-1, 1], count)  # scikit-learn splits this at zero
    signal = rows[:, :4].sum(axis=1) + random.normal(size=count)
    labels = np.digitize(signal, np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1] ** 0.6))
    rows[:, :2][random.random((count, 2)) < 0.1] = np.nan
    return rows, labels


def awkward_rows(node: onnx.NodeProto, count: int = 1500) -> np.ndarray:
    """Each value is on one of its feature's thresholds, one ulp beside one, a NaN or a zero."""
    random = np.random.default_rng(0)
    features, values = np.array(attribute(node, "nodes_featureids")), np.float32(attribute(node, "nodes_values"))
    is_branch = np.array(attribute(node, "nodes_modes")) != b"LEAF"
    columns = []
    for feature in range(FEATURES):
        on = np.append(values[is_branch & (features == feature) & np.isfinite(values)], np.float32(0))
        near = np.concatenate([on, np.nextafter(on, np.float32(np.inf)), np.nextafter(on, np.float32(-np.inf))])
        special = random.choice(np.concatenate([NANS, EDGES[:2]]), count)
        columns.append(np.where(random.random(count) < 0.15, special, random.choice(near, count)))
    return np.column_stack(columns)


def boost(classes: int, rounds: int, **parameters: Any) -> xgboost.Booster:
    data = xgboost.DMatrix(*training_data(classes))
    return xgboost.train({"nthread": 1, "max_depth": 5, **parameters}, data, rounds)


def random_ensemble(trees: int, scores: list[int], lowest_weight: float = -1.0, **attributes: Any) -> onnx.NodeProto:
    """Full trees of depth 3 with every branch mode. With `n_targets` it is a regressor."""
    random = np.random.default_rng(trees)
    prefix = "target" if "n_targets" in attributes else "class"
    nodes = [(tree, node) for tree in range(trees) for node in range(15)]
    weights = [(tree, node, score) for tree, node in nodes if node >= 7 for score in scores]
    lists = {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(random.choice(MODES)) if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": random.integers(FEATURES, size=len(nodes)).tolist(),
        "nodes_values": random.choice(EDGES, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": random.integers(2, size=len(nodes)).tolist(),
        f"{prefix}_treeids": [entry[0] for entry in weights],
        f"{prefix}_nodeids": [entry[1] for entry in weights],
        f"{prefix}_ids": [entry[2] for entry in weights],
        f"{prefix}_weights": (random.uniform(lowest_weight, 1, len(weights)) / trees).tolist(),
    }
    operator, outputs = ("Regressor", ["y"]) if prefix == "target" else ("Classifier", ["label", "y"])
    return helper.make_node(f"TreeEnsemble{operator}", ["x"], outputs, domain="ai.onnx.ml", **lists, **attributes)


@pytest.mark.parametrize(
    ("classes", "rounds", "parameters"),
    [
        (2, 8, {"objective": "binary:logistic", "tree_method": "exact", "gamma": 2}),
        (2, 220, {"objective": "binary:logistic"}),
        (2, 1, {"objective": "binary:logistic", "base_score": 0.2, "min_child_weight": 1000, "eta": 1.3}),
        (2, 5, {"objective": "multi:softprob", "num_class": 2}),
        (4, 30, {"objective": "multi:softprob", "num_class": 4, "num_parallel_tree": 2, "subsample": 0.8}),
    ],
    ids=["pruned", "large", "positive-stump", "two-class-softmax", "four-classes"],
)
def test_xgboost_agrees_everywhere(classes: int, rounds: int, parameters: dict[str, Any]) -> None:
    booster = boost(classes, rounds, **parameters)
    node = export_xgboost(booster, "x", "y")
    rows = awkward_rows(node)
    expected = booster.predict(xgboost.DMatrix(rows))
    expected = np.column_stack([1 - expected, expected]) if expected.ndim == 1 else expected
    labels, probabilities = run_onnxruntime(node, rows)
    np.testing.assert_allclose(probabilities, expected, atol=2e-6)
    np.testing.assert_array_equal(labels, expected.argmax(axis=1))
    np.testing.assert_allclose(run_compiled(node, rows), expected, atol=5e-7)


def test_margins_equal_xgboosts_to_the_bit() -> None:
    booster = boost(3, 30, objective="multi:softprob", num_class=3)
    node = changed(export_xgboost(booster, "x", "y"), post_transform="NONE")
    rows = awkward_rows(node)
    margins = booster.predict(xgboost.DMatrix(rows), output_margin=True)
    np.testing.assert_array_equal(compile_node(node, "x86-64").run(rows), margins)


@pytest.mark.parametrize(
    ("forest", "classes"),
    [
        (RandomForestClassifier(6, random_state=0), 2),
        (RandomForestClassifier(5, max_depth=4, class_weight="balanced", random_state=0), 3),
        (ExtraTreesClassifier(10, random_state=0), 4),
        (ExtraTreesClassifier(20, min_samples_leaf=3, random_state=0), 3),
    ],
    ids=["binary", "shallow", "pure-leaves", "mixed-leaves"],
)
def test_forest_agrees_everywhere(forest: Any, classes: int) -> None:
    node = export_forest(forest.fit(*training_data(classes)), "x", "y")
    rows = awkward_rows(node)
    labels, probabilities = run_onnxruntime(node, rows)
    np.testing.assert_allclose(probabilities, forest.predict_proba(rows), atol=2e-6)
    np.testing.assert_array_equal(labels, forest.predict(rows))
    compiled = run_compiled(node, rows)
    np.testing.assert_array_equal(compiled, probabilities)
    np.testing.assert_array_equal(compiled.argmax(axis=1), forest.predict(rows))


def test_a_forest_of_100_000_nodes_compiles_to_small_tables() -> None:
    forest = ExtraTreesClassifier(30, random_state=0).fit(*training_data(3, 3500))
    nodes = sum(tree.tree_.node_count for tree in forest.estimators_)
    assert nodes > 100_000
    node = export_forest(forest, "x", "y")
    rows = awkward_rows(node, 200)
    model = compile_node(node, "cortex-m7", Goals("size", decision=None))
    np.testing.assert_allclose(model.run(rows), forest.predict_proba(rows), atol=2e-6)
    assert model.object.stat().st_size < 5 * nodes


TWO, THREE = {"classlabels_int64s": [0, 1]}, {"classlabels_strings": ["a", "b", "c"]}
FOREIGN = {
    "probability": random_ensemble(9, [0], 0.0, **TWO),
    "margin": random_ensemble(9, [0], base_values=[0.3], **TWO),
    "logistic": random_ensemble(9, [0], 0.0, post_transform="LOGISTIC", base_values=[-0.4], **TWO),
    "one-score-softmax": random_ensemble(3, [0], post_transform="SOFTMAX", **TWO),
    "second-class-only": random_ensemble(3, [1], **TWO),
    "both-classes": random_ensemble(9, [0, 1], post_transform="SOFTMAX", base_values=[0.2], **TWO),
    "three-logistic": random_ensemble(150, [0, 2], post_transform="LOGISTIC", base_values=[0.1, 0.2, 0.3], **THREE),
    "regressor": random_ensemble(150, [0], n_targets=1, base_values=[2.0], post_transform="LOGISTIC"),
    "average": random_ensemble(9, [0, 1], n_targets=2, base_values=[1.0, -1.0], aggregate_function="AVERAGE"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_other_exporters_nodes_agree_with_onnxruntime(name: str) -> None:
    node = FOREIGN[name]
    rows = np.concatenate([awkward_rows(node, 400), np.random.default_rng(1).choice(EDGES, (200, FEATURES))])
    np.testing.assert_allclose(run_compiled(node, rows), run_onnxruntime(node, rows)[-1], atol=5e-6)


def test_a_chain_deeper_than_pythons_stack() -> None:
    depth = 1500
    ids = list(range(2 * depth + 1))
    leaves = [*ids[1::2], ids[-1]]
    node = changed(
        random_ensemble(1, [0], n_targets=1),
        nodes_treeids=[0] * len(ids),
        nodes_nodeids=ids,
        nodes_modes=["BRANCH_LT", "LEAF"] * depth + ["LEAF"],
        nodes_featureids=[3] * len(ids),
        nodes_values=[id / 2 + 1 for id in ids],
        nodes_truenodeids=[id + 1 for id in ids],
        nodes_falsenodeids=[id + 2 for id in ids],
        nodes_missing_value_tracks_true=[0] * len(ids),
        target_treeids=[0] * len(leaves),
        target_nodeids=leaves,
        target_ids=[0] * len(leaves),
        target_weights=[float(step) for step in range(len(leaves))],
    )
    rows = np.repeat([[0.5], [700.0], [1499.9], [5000.0]], FEATURES, axis=1)
    assert compile_node(node, "x86-64").run(rows).ravel().tolist() == [0, 700, 1499, 1500]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"post_transform": "PROBIT"}, "post_transform PROBIT"),
        ({"aggregate_function": "MAX"}, "aggregate_function MAX"),
        ({"nodes_modes": ["BRANCH_MEMBER"] * 15}, "branch mode BRANCH_MEMBER"),
        ({"nodes_featureids": [0]}, "differ in length"),
        ({"nodes_featureids": [-1] * 15}, "negative feature"),
        ({"nodes_values": [float("nan")] * 15}, "NaN threshold"),
        ({"nodes_nodeids": [0] * 15}, "same tree and node"),
        ({"nodes_truenodeids": [99] * 15}, "node 99 of tree 0"),
        ({"nodes_truenodeids": [0] * 15}, "cycle"),
        ({"nodes_nodeids": [1, 0, *range(2, 15)], "nodes_truenodeids": [3, 1] + [7] * 13}, "root of tree 0"),
        ({"class_ids": [5] * 8}, "class 5"),
        ({"class_nodeids": [40] * 8}, "node 40"),
        ({"class_weights": [float("inf")] * 8}, "finite"),
        ({"classlabels_int64s": [0]}, "1 class labels"),
        ({"classlabels_int64s": [0, 1, 2], "base_values": [1.0]}, "1 base values for 3"),
        ({"base_values": [1.0, 2.0]}, "runtimes disagree"),
        ({"class_ids": [0, 1] * 4}, "runtimes disagree"),
    ],
)
def test_malformed_or_unsupported_nodes_are_refused(changes: dict[str, Any], message: str) -> None:
    with pytest.raises(ModelError, match=message):
        read_ensemble(changed(random_ensemble(1, [0], **TWO), **changes))


def test_models_that_cannot_be_exported_are_refused() -> None:
    with pytest.raises(ModelError, match="objective reg:squarederror"):
        export_xgboost(boost(2, 1), "x", "y")
    with pytest.raises(ModelError, match="fitted"):
        export_forest(RandomForestClassifier(), "x", "y")
    with pytest.raises(ModelError, match="two classes"):
        export_forest(RandomForestClassifier(1).fit([[0], [1]], [0, 0]), "x", "y")
