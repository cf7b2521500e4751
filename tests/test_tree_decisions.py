"""A tree classifier's decisions, against the training libraries and onnxruntime, on the rows that could break them."""

from __future__ import annotations

import re
from typing import Any

import lightgbm
import numpy as np
import onnx
import pytest
import xgboost
from onnx import helper, numpy_helper
from sklearn import ensemble

import canc
import canc_runtime
from canc.export.sklearn_trees import sklearn_ensemble
from canc.export.trees import export_lightgbm, export_xgboost
from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc_runtime.errors import ArtifactError, ModelError
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.test_trees import EDGES, FEATURES, FOREIGN, NANS, as_model, attribute, awkward_rows, changed, run_onnxruntime

TARGETS = ("x86-64", "cortex-m7")


def table(seed: int, classes: int, has_holes: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Bytes, IDs, positive and signed numbers, so that every kind of key is chosen. Most rows are easy."""
    random, count = np.random.default_rng(seed), 1500
    columns = [random.integers(0, top, count) for top in (256, 2048, 3)]
    rows = np.column_stack([*columns, random.exponential(size=count), random.normal(size=count)]).astype(np.float32)
    signal = (rows / rows.std(axis=0)) @ random.permutation([3, 1, 0.5, 0.3, 0.2])
    signal += random.normal(0, 0.3, count)
    labels = np.digitize(signal, np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1] ** 0.5))
    rows[random.random(rows.shape) < 0.02 * has_holes] = np.nan
    return rows, labels


def on_edges(source: str, node: onnx.NodeProto, usual: np.ndarray, count: int = 800) -> np.ndarray:
    """Usual rows with some values moved onto or beside the proof's cuts and the trees' thresholds, or made odd."""
    random = np.random.default_rng(0)
    rows = usual[random.integers(len(usual), size=count)]
    rows = np.where(random.random(rows.shape) < random.random((count, 1)) ** 2, awkward_rows(node, count), rows)
    rows = np.where(random.random(rows.shape) < 0.03, random.choice([*EDGES, *NANS, 1e5, 7e6], rows.shape), rows)
    rows = rows.astype(np.float32)
    if cuts := np.array(re.findall(r"input\[(\d+)\] (?:<=|>) (\S+)f\)", source), np.float32).tolist():
        for row in rows[: count // 2]:
            for feature, value in random.choice(cuts, 2):
                row[int(feature)] = np.nextafter(np.float32(value), np.float32(random.choice([value, np.inf])))
    return rows


def trained(library: str, classes: int, seed: int) -> tuple[onnx.NodeProto, np.ndarray, Any]:
    rows, labels = table(seed, classes, has_holes=library != "boosting" and seed % 2 == 0)
    random = np.random.default_rng(seed)
    shape = {"n_estimators": 2 * int(random.integers(4, 14)), "max_depth": int(random.integers(3, 6))}
    if library == "xgboost":
        model = xgboost.XGBClassifier(**shape, n_jobs=1).fit(rows, labels)
        return export_xgboost(model.get_booster(), "x", "y"), rows, model.predict
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(**shape, learning_rate=0.3, n_jobs=1, verbose=-1).fit(rows, labels)
        return export_lightgbm(model.booster_, "x", "y"), rows, model.predict
    model = {
        "forest": ensemble.RandomForestClassifier(**shape),
        "votes": ensemble.RandomForestClassifier(shape["n_estimators"]),
        "extra": ensemble.ExtraTreesClassifier(shape["n_estimators"], max_leaf_nodes=40),
        "boosting": ensemble.GradientBoostingClassifier(**shape, learning_rate=0.4),
        "histogram": ensemble.HistGradientBoostingClassifier(max_iter=12, max_depth=4, learning_rate=0.4),
    }[library].set_params(random_state=seed)
    model.fit(rows, labels)
    largest = np.finfo(np.float32).max  # scikit-learn refuses infinities

    def predict(rows: np.ndarray) -> np.ndarray:
        return model.predict(rows.clip(-largest, largest))

    return sklearn_ensemble(model, "x", "y").node, rows, predict


CASES = [
    *(("xgboost", 2), ("xgboost", 3), ("lightgbm", 2), ("lightgbm", 4), ("forest", 5), ("forest", 2)),
    *(("votes", 2), ("votes", 3), ("extra", 3), ("boosting", 2), ("histogram", 2)),
]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore::RuntimeWarning")
@pytest.mark.parametrize(("seed", "library", "classes"), [(seed, *case) for seed, case in enumerate(CASES)])
def test_decisions_equal_the_librarys(seed: int, library: str, classes: int) -> None:
    node, usual, predict = trained(library, classes, seed)
    builds = [(TARGETS[1], Goals(usual_rows=usual)), (TARGETS[seed % 4 != 2], Goals("size"))]
    builds += [(TARGETS[0], Goals(usual_rows=usual if seed % 2 else None))] * (seed in (0, 1, 2, 5))
    lowered = [lower_model(as_model(node), "model", find_target(target), goals) for target, goals in builds]
    rows = on_edges(lowered[0].source, node, usual)
    rows = rows[~np.isnan(rows).any(axis=1)] if library == "boosting" else rows
    expected, scores = predict(rows), []
    for (target, _), model in zip(builds, lowered, strict=True):
        compiled = CompiledModel(model, target)
        np.testing.assert_array_equal(compiled.classify(rows), expected)
        scores.append(compiled.run(rows))
        np.testing.assert_array_equal(scores[-1].view(np.uint32), scores[0].view(np.uint32))
    np.testing.assert_allclose(scores[0], run_onnxruntime(node, rows)[1], atol=5e-6)


@pytest.mark.parametrize("name", ["probability", "margin", "logistic", "both-classes", "three-logistic"])
def test_other_exporters_decisions_follow_their_scores(name: str) -> None:
    node = FOREIGN[name]
    rows = np.concatenate([awkward_rows(node, 400), np.random.default_rng(1).choice(EDGES, (400, FEATURES))])
    lowered = lower_model(as_model(node), "model", find_target("cortex-m7"), Goals(usual_rows=rows[::2]))
    expected = run_onnxruntime(node, rows)[1].argmax(axis=1)
    np.testing.assert_array_equal(CompiledModel(lowered, "cortex-m7").classify(rows), expected)


def test_a_forests_near_ties_go_as_its_doubles_do() -> None:
    """Few distinct rows give leaves of thirds and sevenths, whose sums tie but for rounding."""
    random = np.random.default_rng(1)
    rows = random.integers(0, 3, (700, FEATURES)).astype(np.float32)
    forest = ensemble.RandomForestClassifier(6, random_state=0).fit(rows, random.integers(3, size=len(rows)))
    rows = np.stack(np.meshgrid(*[np.arange(3, dtype=np.float32)] * FEATURES), axis=-1).reshape(-1, FEATURES)
    node = sklearn_ensemble(forest, "x", "y").node
    for target in TARGETS:
        compiled = CompiledModel(lower_model(as_model(node), "model", find_target(target)), target)
        np.testing.assert_array_equal(compiled.classify(rows), forest.predict(rows))
    assert (compiled.run(rows).argmax(axis=1) != forest.predict(rows)).any(), "no row needed the doubles"
    node.metadata_props[0].value = node.metadata_props[0].value[:-7]
    with pytest.raises(ModelError, match="damaged"):
        lower_model(as_model(node), "model", find_target("x86-64"))


def test_whole_votes_tie_to_the_first_class_though_float32_rounds_up() -> None:
    forest = ensemble.RandomForestClassifier(20, random_state=0).fit(*(part[:150] for part in table(0, 2)))
    node = sklearn_ensemble(forest, "x", "y").node
    node = changed(node, class_weights=[(weight > 0) / 20 for weight in attribute(node, "class_weights")])
    rows = awkward_rows(node)
    compiled = CompiledModel(lower_model(as_model(node), "model", find_target("x86-64")), "x86-64")
    assert (compiled.run(rows).argmax(axis=1) != forest.predict(rows)).any(), "no sum was rounded past a half"
    np.testing.assert_array_equal(compiled.classify(rows), forest.predict(rows))


@pytest.mark.parametrize("classes", [2, 4])
def test_margins_that_xgboost_rounds_to_a_tie(classes: int) -> None:
    rows, _ = table(0, classes)
    labels = np.random.default_rng(0).permutation(len(rows)) % classes
    base = 0.5 if classes == 2 else 0.0
    model = xgboost.XGBClassifier(n_estimators=3, max_depth=4, learning_rate=1e-7, base_score=base, n_jobs=1)
    node = export_xgboost(model.fit(rows, labels).get_booster(), "x", "y")
    margins = model.get_booster().predict(xgboost.DMatrix(rows), output_margin=True)
    assert (model.predict(rows) != (margins > 0 if classes == 2 else margins.argmax(axis=1))).any()
    for target in TARGETS:
        compiled = CompiledModel(lower_model(as_model(node), "model", find_target(target)), target)
        np.testing.assert_array_equal(compiled.classify(rows), model.predict(rows))


def test_compile_classifies_behind_transforms_and_samples_make_it_quick(tmp_path: Any) -> None:
    rows, _ = table(1, 2, has_holes=False)
    labels, order = (rows[:, 0] > 200) & (rows[:, 3] > 1), [4, 2, 0, 1, 3]
    model = xgboost.XGBClassifier(n_estimators=60, n_jobs=1, min_child_weight=0).fit(rows[:, order], labels)
    graph = as_model(export_xgboost(model.get_booster(), "picked", "y"))
    graph.graph.node.insert(0, helper.make_node("Gather", ["x", "order"], ["picked"], axis=1))
    graph.graph.initializer.append(numpy_helper.from_array(np.array(order), "order"))
    artifact = canc.compile(graph, "cortex-m7", tmp_path / "out", samples=rows)
    np.testing.assert_array_equal(artifact.classify(rows), model.predict(rows[:, order]))
    assert artifact.classify(rows[0]).shape == ()
    cost = artifact.manifest["cost"]
    assert 5 * cost["classify_instructions"] < cost["instructions"]
    assert "uint32_t model_classify(" in (tmp_path / "out/src/model.h").read_text()
    with pytest.raises(ArtifactError, match="tree classifier"):
        canc.compile(as_model(FOREIGN["average"]), "cortex-m7", tmp_path / "out").classify(rows)


@pytest.mark.parametrize(
    ("learner", "lines"),
    [
        ("xgboost(rounds = 12, depth = 4)", "model: alert if score > 0.5"),
        ("forest(trees = 12, depth = 6)", "model: pass if score < 0.2, model: alert if score >= 0.6"),
    ],
)
def test_a_detector_skips_only_scores_that_change_nothing(shared, write_spec, tmp_path, learner, lines) -> None:
    road = shared / "vehicles/road"
    spec = write_spec(
        f'data {{ train = "{road}/train/*" }}\ndetector model = fields([id, payload]) |> {learner}\n'
        f"cascade {{ {lines} }}"
    )
    artifact = canc.build(spec, "cortex-m7", tmp_path / "out")
    frames = canc_runtime.read_log(road / "test/fuzzing_2.csv.gz")
    start = int(frames.is_attack.argmax())
    frames = frames[max(start - 2000, 0) : start + 3000]
    exact, quick = artifact.run(frames), artifact.run(frames, exact_scores=False)
    assert exact.alerted.any()
    assert exact.events == quick.events
    np.testing.assert_array_equal(exact.verdicts, quick.verdicts)
    np.testing.assert_array_equal(exact.stage, quick.stage)
    skipped = exact.score != quick.score
    assert skipped.any()
    assert not quick.score[skipped].any()
    assert exact.score[skipped].max() < float(re.findall(r"0\.\d", lines)[0])
    cost = artifact.manifest["cost"]
    print(cost["step_instructions"], cost["worst_step_instructions"], cost["stages"]["model"]["worst_instructions"])


@pytest.mark.parametrize("classes", [2, 6])
def test_a_forest_built_for_size_keeps_its_bits_in_a_few_bytes_a_leaf(tmp_path, classes: int) -> None:
    rows, labels = table(classes, classes, has_holes=False)
    labels[::3] = np.random.default_rng(0).permutation(labels[::3])
    forest = ensemble.ExtraTreesClassifier(30, max_depth=7, random_state=0).fit(rows, labels, 1 + 9 * (labels == 0))
    fast, small = (canc.compile(forest, "cortex-m7", tmp_path / goal, optimize=goal) for goal in ("speed", "size"))
    np.testing.assert_array_equal(small.predict(rows), fast.predict(rows))
    np.testing.assert_array_equal(small.classify(rows), forest.predict(rows))
    leaves = sum(member.get_n_leaves() for member in forest.estimators_)
    assert small.manifest["cost"]["flash_bytes"] < 1500 + (9 + classes) * leaves
    assert "_high[" in (small.folder / "src/model.c").read_text(), "some leaf should count over 255 rows"
