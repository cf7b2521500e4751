"""Transforms, balancing and tree learners, against the libraries that define them."""

import importlib.util
import re
from dataclasses import replace

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from xgboost import XGBClassifier

import canc
from canc.export.graph import Graph
from canc.export.trees import export_lightgbm
from canc.lower.model import lower_model
from canc.operators.transforms import Quantile
from canc.train.balancing import balanced
from canc.train.deep_forest import out_of_fold
from canc.train.examples import Examples, Session
from canc.train.fitting import fit_steps
from canc_runtime.errors import CancError, ModelError
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.conftest import ROOT

TARGETS = ("x86-64", "cortex-m7")
NAMES = list("abcdefghijklmnopqrstuvwxyz")
NAN, INF = np.nan, np.inf


def examples(rows, labels=None):
    rows = np.asarray(rows, np.float32)
    labels = np.arange(len(rows)) % 2 if labels is None else np.asarray(labels, int)
    return Examples(rows, labels.astype(np.int32), [f"c{n}" for n in range(labels.max() + 1)])


def blobs(sizes, seed=0, width=6):
    """Overlapping classes that differ in the first two columns, the second most."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(len(sizes)), sizes))
    rows = random.normal(size=(len(labels), width))
    rows[:, :2] += np.column_stack([1.5 * (labels % 2), 3 * labels])
    return examples(rows, labels)


def diagonals(size, seed):
    """Shallow trees cannot learn it in one layer."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(size, 4))
    return examples(rows, np.digitize(rows.sum(axis=1), [-1, 1]))


def run(model, rows):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"features": np.float32(rows)})[0]


def compiled(model, rows, target="x86-64"):
    return CompiledModel(lower_model(model, "model", find_target(target)), target).run(rows)


@pytest.fixture
def pipeline(write_spec):
    def check(text):
        spec = write_spec(f"data {{ train = simulate(5 s) }}\ndetector it = fields(id) |> {text}")
        return canc.check(spec).declared["it"]

    return check


@pytest.fixture
def said():
    return []


@pytest.fixture
def transform(pipeline, said):
    def fit(text, train, validation=None):
        graph = Graph(train.rows.shape[1:], NAMES[: train.rows.shape[-1]])
        pipeline(f"{text} |> xgboost()").steps[1].fit(train, validation or train, graph, Session(0, said.append))
        return graph.model(graph.evaluate(train.rows[:1]).shape[1:])

    return fit


@pytest.fixture
def learn(pipeline, said):
    def fit(text, train, validation=None):
        names = NAMES[: train.rows.shape[-1]]
        fitted = fit_steps(pipeline(text), train, validation or train, Session(0, said.append), names)
        return onnx.load_from_string(fitted["onnx"].tobytes()), fitted

    return fit


@pytest.fixture
def balance(pipeline, said):
    return lambda text, train: balanced(pipeline(f"forest(balance = {text})").steps[1].balance, train, 0, said.append)


def test_clean_replaces_missing_and_infinite_values_on_the_device(transform, said):
    train = examples([[1, 7, NAN, 10], [2, 7, NAN, INF], [9, NAN, NAN, 30], [NAN, 7, NAN, -INF]])
    model = transform("clean()", train)
    rows = [[NAN, 0, 0, NAN], [INF, 0, 0, -INF], [-INF, NAN, INF, INF], [100, 0, 0, -5]]
    for target in TARGETS:
        assert compiled(model, rows, target).tolist() == [[2, 20], [9, 10], [1, 30], [100, -5]]
    assert said == ["clean kept 2 of 4 features, with 1 missing and 2 infinite values replaced; constant: b, c"]


def test_drop_correlated_keeps_the_first_of_each_group(transform, said):
    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    rows = np.column_stack([a, 0.1 * c - a, b, np.ones(500), 1e6 + 1e3 * b, a + b])
    rows[0, 1] = NAN
    assert 0.6 < np.corrcoef(a, a + b)[0, 1] < 0.8
    for above, kept in ((0.8, [0, 2, 3, 5]), (0.6, [0, 2, 3])):
        assert np.array_equal(
            run(transform(f"drop_correlated({above})", examples(rows)), rows), np.float32(rows)[:, kept]
        )
    assert said[0] == "drop_correlated kept 4 of 6 features; dropped: b, e"


def test_select_keeps_what_the_libraries_rank_highest(transform):
    train = blobs([200, 200, 200], width=12)
    booster = XGBClassifier(n_estimators=20, base_score=0.5).fit(train.rows, train.labels)
    forest = RandomForestClassifier(30, max_depth=12, max_leaf_nodes=256, random_state=0)
    forest.fit(train.rows, train.labels, np.ones(600))  # even equal weights change how it draws rows
    splits = booster.get_booster().get_score(importance_type="weight")
    most_split = sorted(int(name[1:]) for name in sorted(splits, key=splits.get, reverse=True)[:5])
    assert np.array_equal(run(transform("select(5, by = splits)", train), train.rows), train.rows[:, most_split])

    mean = (booster.feature_importances_ + forest.feature_importances_) / 2
    ranked = np.argsort(-mean)
    enough = sorted(ranked[: np.searchsorted(np.cumsum(mean[ranked]), 0.85) + 1])
    assert 2 < len(enough) < 12
    assert np.array_equal(run(transform("select(share = 85%)", train), train.rows), train.rows[:, enough])


@pytest.mark.parametrize(("cost", "kept"), [("1%", ": b, a"), ("50%", ": b")])
def test_select_trades_validation_accuracy_against_size(transform, said, cost, kept):
    transform(f"select(cost = {cost})", blobs([300, 300, 300]), blobs([1000, 1000, 1000], seed=1))
    assert said[0].endswith(kept)


@pytest.mark.parametrize(("arguments", "components"), [("3", 3), ("share = 80%", 0.8), ("99", None)])
def test_pca_agrees_with_scikit_learn(transform, arguments, components):
    random = np.random.default_rng(0)
    rows = np.float32(random.normal(size=(300, 6)) @ random.normal(size=(6, 6)) * [1, 10, 1e3, 1e6, 1, 1] + 5)
    expected = make_pipeline(StandardScaler(), PCA(components)).fit_transform(np.float64(rows))
    np.testing.assert_allclose(run(transform(f"pca({arguments})", examples(rows)), rows), expected, atol=1e-4)


def quantile_case(rows, quantiles):
    graph = Graph(rows.shape[1:])
    Quantile(quantiles=quantiles).fit(examples(rows), examples(rows), graph, Session(0, print))
    reference = QuantileTransformer(n_quantiles=min(quantiles, len(rows)), subsample=None).fit(rows)
    probes = np.vstack([rows, rows + np.float32(0.5), rows * 3 - 1, np.full_like(rows[:1], NAN)])
    return graph, probes, reference.transform(probes)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(np.float32, st.tuples(st.integers(2, 40), st.just(2)), elements=st.integers(-4, 4)), st.integers(2, 50))
def test_quantile_agrees_with_scikit_learn_on_ties(rows, quantiles):
    graph, probes, expected = quantile_case(rows, quantiles)
    np.testing.assert_allclose(graph.evaluate(probes), expected, atol=1e-5)


def test_quantile_compiles_to_the_bits_that_training_saw():
    random = np.random.default_rng(0)
    columns = [random.lognormal(0, 5, 400), random.poisson(1, 400), np.ones(400), random.normal(size=400)]
    rows = np.float32(np.column_stack(columns))
    rows[::9, 3] = NAN
    graph, probes, expected = quantile_case(rows, 100)
    probes, expected = np.vstack([probes, [[INF] * 4, [-INF] * 4]]), np.vstack([expected, [[1] * 4, [0] * 4]])
    trained_on = graph.evaluate(np.float32(probes))
    np.testing.assert_allclose(trained_on, expected, atol=1e-5)
    np.testing.assert_array_equal(run(graph.model([4]), probes), trained_on)
    for target in TARGETS:
        np.testing.assert_array_equal(compiled(graph.model([4]), probes, target), trained_on)


def test_trees_after_pca_learn_from_the_compiled_bits(learn):
    """XGBoost's thresholds are training values, so on few distinct rows most rows lie exactly on one."""
    random = np.random.default_rng(0)
    distinct = random.integers(0, 256, (48, 9))
    train = examples(np.tile(distinct, (20, 1)), np.tile(np.arange(48) % 3, 20))
    model, fitted = learn("pca(2) |> minmax() |> xgboost(10)", train)
    assert len(fitted["sample_rows"]) == 48
    np.testing.assert_allclose(compiled(model, fitted["sample_rows"]), fitted["sample_probabilities"], atol=1e-5)


def test_weights_agree_with_scikit_learn(balance):
    train = blobs([90, 9, 1])
    np.testing.assert_allclose(balance("class_weights", train).weights, compute_sample_weight("balanced", train.labels))
    named = balance('class_weights(["c2", "c1"], [5, 2])', train)
    np.testing.assert_allclose(named.weights, compute_sample_weight({0: 1, 1: 2, 2: 5}, train.labels))
    repeated = examples([[NAN], [NAN], [NAN], [1], [1]], [0, 0, 0, 0, 1])
    np.testing.assert_allclose(balance("sample_weights", repeated).weights, np.array([1, 1, 1, 3, 6]) * 5 / 12, 1e-6)


@pytest.mark.parametrize(
    ("text", "samplers"),
    [
        ("undersample(40)", [(RandomUnderSampler, {0: 40})]),
        ("oversample", [(RandomOverSampler, {1: 80, 2: 80})]),
        ('oversample(50, "c2")', [(RandomOverSampler, {2: 50})]),
        ("smote(60, most = 100)", [(RandomUnderSampler, {0: 100}), (SMOTE, {1: 60, 2: 60})]),
    ],
)
def test_resampling_agrees_with_imbalanced_learn(balance, text, samplers):
    train = blobs([200, 30, 10])
    rows, labels = train.rows, train.labels
    for sampler, counts in samplers:
        rows, labels = sampler(sampling_strategy=counts, random_state=0).fit_resample(rows, labels)
    result = balance(text, train)
    assert np.array_equal(result.labels, labels)
    np.testing.assert_allclose(result.rows, rows, atol=1e-5)


def test_smote_takes_tiny_classes_missing_values_windows_and_weights(balance, said):
    rows = [[[n, 0]] for n in range(30)] + [[[0, NAN]], [[10, 4]], [[7, NAN]]]
    train = replace(examples(rows, [0] * 30 + [1, 1, 3]), weights=np.float32([1] * 30 + [2, 4, 5]))
    result = balance("smote(20)", train)
    assert said == ["smote took the rows of c0 30 to 20, c1 2 to 20, c3 1 to 20"]
    assert np.bincount(result.labels, result.weights).tolist() == [20, 60, 0, 100]
    first, second = result.rows[result.labels == 1, 0].T
    assert len(set(first)) == 20
    np.testing.assert_array_equal(second, np.where(first < 5, NAN, 4))
    np.testing.assert_array_equal(result.rows[result.labels == 3], [[[7, NAN]]] * 20)


@pytest.mark.parametrize("learner", ["xgboost(20)", "lightgbm(40)", "forest()", "extra_trees()", "deep_forest(forest)"])
def test_every_tree_learner_honours_balance(learn, learner):
    train = examples(np.arange(400).reshape(-1, 1) // 200, np.arange(400) % 10 == 0)
    weighted = f"{learner[:-1]}{'' if learner.endswith('()') else ', '}balance = class_weights)"
    for text, share in ((learner, 0.1), (weighted, 0.5)):
        assert run(learn(text, train)[0], [[0]])[0, 1] == pytest.approx(share, abs=0.04)


def test_extra_trees_agree_with_scikit_learn(learn):
    train, rows = blobs([60, 60, 60]), blobs([30, 30, 30], seed=1).rows
    train.rows[::7, 1] = rows[::5, 1] = NAN
    reference = ExtraTreesClassifier(5, max_depth=24, max_leaf_nodes=256, random_state=0).fit(train.rows, train.labels)
    model, _ = learn("extra_trees(5)", train)
    np.testing.assert_allclose(compiled(model, rows), reference.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("sizes", [[150, 150], [100, 100, 100]])
def test_lightgbm_agrees_on_thresholds_and_missing_values(sizes):
    train = blobs(sizes)
    train.rows[train.labels == 1, 2] = train.rows[::4, 0] = NAN  # the other columns are never missing in training
    objective = {"objective": "binary"} if len(sizes) == 2 else {"objective": "multiclass", "num_class": 3}
    settings = {**objective, "verbosity": -1, "min_data_in_leaf": 3, "feature_fraction": 0.4}
    booster = lightgbm.train(settings, lightgbm.Dataset(train.rows, train.labels), 6)
    graph = Graph([6])
    graph.add_node(lambda input, output: export_lightgbm(booster, input, output))

    splits = {field.name: field for field in graph.model([len(sizes)]).graph.node[0].attribute}
    features, values = splits["nodes_featureids"].ints, np.float32(splits["nodes_values"].floats)
    values = np.clip(values, -1e30, 1e30)
    probes = []
    for edge in (values, np.nextafter(values, np.float32(INF)), NAN, INF, 0):
        probes.append(train.rows[np.arange(len(values)) % len(train.rows)])
        probes[-1][np.arange(len(values)), features] = edge
    rows = np.concatenate(probes)
    expected = booster.predict(rows).reshape(len(rows), -1)
    for evaluate in (run, compiled):
        np.testing.assert_allclose(
            evaluate(graph.model([len(sizes)]), rows)[:, -expected.shape[1] :], expected, atol=1e-5
        )


def test_a_deep_forest_deepens_while_it_helps_and_runs_alike_on_both_targets(pipeline, said):
    members = "[xgboost(6, 1), lightgbm(6, 2), forest(3, 2), extra_trees(3, 3)]"
    forest = pipeline(f"deep_forest({members}, folds = 3, layers = 8, gain = 1%, balance = smote)").steps[1]
    train, validation, rows = diagonals(600, 0), diagonals(600, 1), diagonals(1500, 2).rows
    rows[::10, 0] = NAN
    graph = Graph([4])
    by_libraries = forest.fit(train, validation, graph, Session(0, said.append))(rows)
    model = graph.model([3])

    *kept, last = [line for line in said if line.startswith("layer")]
    assert len(kept) > 1
    assert last.endswith("so it is left out")
    assert sum(node.op_type == "TreeEnsembleClassifier" for node in model.graph.node) == 4 * len(kept)
    assert kept[-1].endswith(f"{balanced_accuracy_score(validation.labels, run(model, validation.rows).argmax(1)):.2%}")

    host, device = (compiled(model, rows, target) for target in TARGETS)
    assert np.array_equal(host, device)
    sure = ~by_libraries.mask.any(axis=1)
    assert sure.mean() > 0.6
    np.testing.assert_allclose(host[sure], by_libraries.data[sure], atol=1e-5)


@pytest.mark.parametrize("balancer", ["smote(400)", "oversample(400)"])
def test_balancing_does_not_leak_into_out_of_fold_probabilities(pipeline, balancer):
    """The labels are noise, so only a leak could tell the rare class."""
    train = examples(np.random.default_rng(0).normal(size=(440, 8)), np.arange(440) % 11 == 0)
    forest = pipeline(f"deep_forest(extra_trees(10), balance = {balancer})").steps[1]
    honest = out_of_fold(forest, train, 0)[:, 0].argmax(axis=1)
    assert balanced_accuracy_score(train.labels, honest) < 0.6


def test_a_deep_forest_takes_a_class_of_one_row_and_no_validation_data(learn, said):
    for sizes in ([40, 1, 40], [40, 1]):
        train = blobs(sizes)
        nothing = replace(train, rows=train.rows[:0], labels=train.labels[:0])
        model, fitted = learn("deep_forest([xgboost(3), forest(3)], balance = smote(30))", train, nothing)
        np.testing.assert_allclose(run(model, fitted["sample_rows"]), fitted["sample_probabilities"], atol=1e-5)
    assert any(line.startswith("layer 2: mean out-of-fold recall") for line in said)


def test_transforms_and_trees_take_windows(learn):
    flat = blobs([60, 60], width=12)
    train = flat.with_rows(flat.rows.reshape(-1, 3, 4))
    model, fitted = learn("clean() |> quantile(9) |> window(3) |> pca(2) |> forest(3)", train)
    np.testing.assert_allclose(compiled(model, fitted["sample_rows"]), fitted["sample_probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        ("minmax() |> forest()", [[1, INF], [2, 3]], "`minmax` cannot take the infinite values in b; put `clean"),
        ("xgboost()", [[-INF, 1], [2, 3]], "`xgboost` cannot take the infinite values in a"),
        ("clean() |> forest()", [[1, NAN], [1, 3]], "every feature is constant"),
        ("pca() |> forest()", [[1, 3], [1, 3]], "every feature is constant"),
        ("select() |> forest()", [[1, 3], [1, 3]], "no feature that tells the classes apart"),
        ('forest(balance = smote(classes = "c11"))', [[1], [2]], "`c11`, which is not a training class; did you mean"),
    ],
)
def test_data_that_a_step_cannot_take_is_explained(learn, text, rows, message):
    with pytest.raises(ModelError, match=message):
        learn(text, examples(rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select(3, share = 90%) |> forest()", "give only one of them"),
        ("pca(3, 90%) |> forest()", "remove one of them"),
        ("select() |> reconstruct(dense(2))", "needs a classifier after it"),
        ("window(4) |> select() |> forest()", "put it ahead of `window`"),
        ("deep_forest([forest(balance = smote)])", "move it out to `deep_forest`"),
        ("deep_forest([classify(relu)])", "this must be a tree ensemble"),
        ("forest(balance = smote(9, most = 3))", "`most` is below `count`"),
        ('forest(balance = class_weights(["a", "b"], 2))', "each class needs one weight"),
        ("lightgbm()", "pip install .*'lightgbm"),
        ("deep_forest(lightgbm)", "pip install .*'lightgbm"),
    ],
)
def test_mistakes_are_found_by_the_check(pipeline, monkeypatch, text, message):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "lightgbm" else find(name, *rest)
    )
    with pytest.raises(CancError, match=message):
        pipeline(text)


def test_the_atben_spec_meets_its_aim_on_flows(shared, tmp_path, command):
    flows = f'table("{shared}/tables/cicids2017/*.gz", normal = "BENIGN")'
    shipped = (ROOT / "specs/papers/atben.canspec").read_text()
    text = re.sub(r"(?ms)^data \{.*?^\}", lambda _: f"data {{ train = {flows}, split = random(test = 40%) }}", shipped)
    spec = tmp_path / "flows.canspec"
    spec.write_text(text.replace("expect {", "expect {\n  macro_f1 >= 0.965"))
    finished = command("test", spec)
    assert "pass  macro_f1" in finished.out
    assert re.search(r"select kept \d+ of \d+ features.*destination port", finished.err)
