"""Models of scikit-learn, XGBoost and LightGBM, exported or saved as users do, against the library's predictions."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, decomposition, ensemble, impute, linear_model, naive_bayes, neural_network, svm, tree
from sklearn import preprocessing as pre
from sklearn.pipeline import make_pipeline

import canc
from canc.importing.files import import_model
from canc.lower.model import lower_model
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import reference

pytestmark = pytest.mark.filterwarnings("ignore")

_random = np.random.default_rng(0)
X = np.column_stack([_random.normal(size=(200, 3)), _random.integers(0, 6, 200)]).astype(np.float32)
VALUE = X[:, 0] + X[:, 1] * X[:, 2] + np.isin(X[:, 3], [0, 1, 4])
NUMBER = np.digitize(VALUE, [0, 1])
NAME, TWO, COUNT = np.array(["dos", "fuzzy", "normal"])[NUMBER], NUMBER % 2, np.exp(VALUE / 2)
GAPS = np.where(_random.random(X.shape) < 0.1, np.nan, np.where(_random.random(X.shape) < 0.2, 0, X))
ODD = np.vstack([GAPS, *([value] * 4 for value in (-0.5, -1, 0.5, 1.5, 4.999, 77, 1e-36, -1e-36))]).astype(np.float32)
FEW = {"n_estimators": 3, "random_state": 0}
QUIET = {**FEW, "verbose": -1, "n_jobs": 1}


def answer(model: Any, rows: np.ndarray) -> np.ndarray:
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    return np.reshape(getattr(model, method)(rows), (len(rows), -1))


def interpreted(source: Any, rows: np.ndarray) -> np.ndarray:
    return reference(import_model(source).model, rows[:, None].astype(np.float32)).reshape(len(rows), -1)


def compiled(source: Any, rows: np.ndarray) -> np.ndarray:
    return CompiledModel(lower_model(import_model(source).model, "m", find_target("cortex-m7")), "cortex-m7").run(rows)


def close(found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-5)


def exported(model: Any, rows: np.ndarray) -> onnx.ModelProto:
    is_isolation = isinstance(model, ensemble.IsolationForest)  # which skl2onnx cannot write in its newest opset
    return skl2onnx.to_onnx(model, rows[:1], target_opset={"": 18, "ai.onnx.ml": 3} if is_isolation else None)


def title(value: Any) -> str:
    return type(value).__name__ if hasattr(value, "fit") else ""


TREES = [
    (ensemble.IsolationForest(**FEW), TWO, X),
    (ensemble.RandomForestClassifier(**FEW), TWO, X.astype(np.float64)),
    (ensemble.ExtraTreesClassifier(**FEW), NAME, X),
    (ensemble.RandomForestRegressor(**FEW), np.column_stack([VALUE, COUNT]), X),
    (tree.DecisionTreeClassifier(random_state=0), NAME, X),
    (ensemble.GradientBoostingClassifier(**FEW), TWO, X),
    (ensemble.GradientBoostingRegressor(**FEW), VALUE, X),
    (ensemble.HistGradientBoostingClassifier(max_iter=3), NAME, GAPS),
]
MLP = neural_network.MLPClassifier(3, max_iter=2, random_state=0)
COLUMNS = compose.make_column_transformer(
    (pre.OneHotEncoder(), [3]), (pre.OrdinalEncoder(), [3]), remainder="passthrough"
)


@pytest.mark.parametrize(("model", "labels", "rows"), TREES, ids=title)
def test_scikit_learn_trees_become_one_ensemble(model: Any, labels: np.ndarray, rows: np.ndarray) -> None:
    for source in (model.fit(rows, labels), exported(model, rows)):
        close(interpreted(source, rows), answer(model, rows))
        assert sum("Tree" in node.op_type for node in import_model(source).model.graph.node) == 1


@pytest.mark.parametrize(
    ("model", "labels", "rows"),
    [
        (ensemble.RandomForestClassifier(**FEW), NAME, GAPS),
        (ensemble.IsolationForest(**FEW, max_features=2), TWO, X),
        (ensemble.GradientBoostingClassifier(**FEW, loss="exponential"), TWO, X),
        (ensemble.HistGradientBoostingRegressor(max_iter=3, loss="poisson"), COUNT, GAPS),
    ],
    ids=title,
)
def test_fitted_trees_in_forms_that_skl2onnx_loses(model: Any, labels: np.ndarray, rows: np.ndarray) -> None:
    close(interpreted(model.fit(rows, labels), rows), answer(model, rows))


@pytest.mark.parametrize(
    ("model", "labels", "rows"),
    [
        (linear_model.LogisticRegression(), NAME, X),
        (make_pipeline(pre.StandardScaler(), linear_model.LogisticRegression()), TWO, X.astype(np.float64)),
        (make_pipeline(COLUMNS, pre.PolynomialFeatures(), linear_model.Ridge(100)), VALUE, X),
        (svm.LinearSVC(), TWO, X),
        (linear_model.SGDClassifier("log_loss", random_state=0), NAME, X),
        (neural_network.MLPRegressor(hidden_layer_sizes=3, max_iter=2, random_state=0), VALUE, X),
        (naive_bayes.BernoulliNB(), NAME, X),
    ],
    ids=title,
)
def test_other_scikit_learn_models(model: Any, labels: np.ndarray, rows: np.ndarray) -> None:
    close(interpreted(exported(model.fit(rows, labels), rows), rows), answer(model, rows))


def test_a_pipeline_compiles() -> None:
    model = make_pipeline(impute.SimpleImputer(), pre.MinMaxScaler(), pre.Normalizer(), decomposition.PCA(2), MLP)
    close(compiled(exported(model.fit(GAPS, TWO), GAPS), GAPS), model.predict_proba(GAPS))


def test_preprocessing_moves_into_the_thresholds_exactly() -> None:
    chosen = compose.make_column_transformer((make_pipeline(impute.SimpleImputer(), pre.StandardScaler()), [3, 0, 1]))
    model = make_pipeline(chosen, ensemble.RandomForestClassifier(**FEW)).fit(GAPS, NAME)
    source = exported(model, GAPS)
    ensemble_node, _ = import_model(source).model.graph.node
    bounds = next(np.float32(field.floats) for field in ensemble_node.attribute if field.name == "nodes_values")
    edges = np.concatenate([bounds, np.nextafter(bounds, np.float32(np.inf))])
    rows = np.vstack([GAPS, np.repeat(edges[:, None], 4, axis=1)])
    expected = [list(row.values()) for row in reference(source, rows[:, None]).ravel()]
    np.testing.assert_array_equal(interpreted(source, rows), np.float32(expected))


def test_class_names_reach_the_manifest_and_stay_text_in_the_header(tmp_path: Path) -> None:
    names = np.array(['"*/ DoS??/', "fuzzé\n", "normal"])
    model = tree.DecisionTreeClassifier(max_depth=3).fit(X, names[NUMBER])
    artifact = canc.compile(exported(model, X), output=tmp_path / "out")
    close(artifact.predict(X), model.predict_proba(X))
    assert artifact.manifest["classes"] == names.tolist()
    header = (tmp_path / "out/src/model.h").read_text()
    assert "#define MODEL_CLASS_IS_NORMAL 2\n" in header
    assert r'MODEL_CLASS_NAMES {"\042\052\057 DoS\077\077\057", "fuzz\303\251\012", "normal"}' in header


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (xgboost.XGBClassifier(**FEW), TWO),
        (xgboost.XGBClassifier(**FEW, booster="dart", rate_drop=0.5), NUMBER),
        (xgboost.XGBClassifier(**FEW, multi_strategy="multi_output_tree"), NUMBER),
        (xgboost.XGBRFClassifier(**FEW), NUMBER),
        (xgboost.XGBRegressor(**FEW), np.column_stack([VALUE, COUNT])),
        *((xgboost.XGBRegressor(**FEW, objective=name), TWO) for name in ("reg:logistic", "binary:logitraw")),
        *((xgboost.XGBRegressor(**FEW, objective=name), COUNT) for name in ("count:poisson", "reg:gamma")),
    ],
    ids=title,
)
def test_xgboost_files(model: Any, labels: np.ndarray, tmp_path: Path) -> None:
    model.fit(GAPS, labels)
    for path in (tmp_path / "model.json", tmp_path / "model.ubj"):
        model.save_model(path)
        close(interpreted(path, ODD), answer(model, ODD))


@pytest.mark.parametrize("inside_the_model", [False, True])
def test_dropout_weights_count_wherever_a_version_saves_them(inside_the_model: bool, tmp_path: Path) -> None:
    model, path = xgboost.XGBClassifier(**FEW, booster="dart", rate_drop=0.5).fit(X, NUMBER), tmp_path / "model.json"
    saved = json.loads(model.get_booster().save_raw("json"))
    booster = saved["learner"]["gradient_booster"]
    trees = booster.get("gbtree", booster)["model"]
    weights = {"weight_drop": booster.get("weight_drop") or trees.pop("weight_drop")}
    assert min(weights["weight_drop"]) < 1
    booster = saved["learner"]["gradient_booster"] = (
        {"name": "gbtree", "model": trees | weights}
        if inside_the_model
        else {"name": "dart", "gbtree": {"name": "gbtree", "model": trees}} | weights
    )
    path.write_text(json.dumps(saved))
    close(interpreted(path, X), model.predict_proba(X))

    (booster["model"] if inside_the_model else booster)["tree_scales"] = [2.0]
    path.write_text(json.dumps(saved))
    with pytest.raises(canc.CancError, match="'tree_scales', which canc does not know"):
        interpreted(path, X)


def test_early_stopping_counts_as_it_does_in_xgboost(tmp_path: Path) -> None:
    model = xgboost.XGBClassifier(early_stopping_rounds=3).fit(X, TWO, eval_set=[(X, 1 - TWO)], verbose=False)
    model.save_model(tmp_path / "model.json")
    for source in (model, tmp_path / "model.json"):
        close(interpreted(source, X), model.predict_proba(X))
    close(interpreted(model.get_booster(), X)[:, 1], model.get_booster().inplace_predict(X))


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (lightgbm.LGBMClassifier(**QUIET), NAME),
        (lightgbm.LGBMClassifier(**QUIET, sigmoid=0.5), TWO),
        (lightgbm.LGBMClassifier(**QUIET, boosting_type="rf", subsample=0.5, subsample_freq=1), TWO),
        (lightgbm.LGBMClassifier(**QUIET, objective="multiclassova"), NUMBER),
        (lightgbm.LGBMRegressor(**QUIET, objective="tweedie"), COUNT),
        (lightgbm.LGBMRegressor(**QUIET, min_child_samples=999), VALUE),
    ],
    ids=title,
)
def test_lightgbm_files(model: Any, labels: np.ndarray, tmp_path: Path) -> None:
    text = model.fit(GAPS, labels).booster_.model_to_string()
    (tmp_path / "model.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    close(interpreted(tmp_path / "model.txt", ODD), answer(model, ODD))


def test_categorical_splits_and_missing_values() -> None:
    settings = {"enable_categorical": True, "feature_types": list("qqqc"), "max_cat_to_onehot": 1}
    boosted = xgboost.XGBClassifier(**FEW, **settings).fit(GAPS, NUMBER)
    light = lightgbm.LGBMClassifier(**QUIET, min_data_per_group=2, cat_smooth=1).fit(
        GAPS, NAME, categorical_feature=[3]
    )
    zeros = lightgbm.LGBMRegressor(**QUIET, zero_as_missing=True).fit(GAPS, VALUE)
    for model in (boosted, light, zeros):
        close(compiled(model, ODD), answer(model, ODD))
    for model, convert in ((boosted, onnxmltools.convert_xgboost), (light, onnxmltools.convert_lightgbm)):
        source = convert(model, initial_types=[("x", FloatTensorType([None, 4]))])
        close(compiled(source, GAPS), model.predict_proba(GAPS))


def test_the_tree_ensemble_of_opset_5() -> None:
    def tensor(values: list[float], dtype: type = np.float32) -> TensorProto:
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble", ["x"], ["y"], domain="ai.onnx.ml", n_targets=2, tree_roots=range(7),
        nodes_modes=tensor([*range(7)], np.uint8), nodes_featureids=[3] * 7, nodes_splits=tensor([2] * 7),
        nodes_truenodeids=range(7), nodes_falsenodeids=[7] * 7, nodes_trueleafs=[1] * 7, nodes_falseleafs=[1] * 7,
        nodes_missing_value_tracks_true=[1, 0, 1, 0, 1, 0, 0], membership_values=tensor([1, 2, 4, np.nan]),
        leaf_targetids=[0] * 7 + [1], leaf_weights=tensor([0.01 * 2**n for n in range(8)]),
    )  # fmt: skip
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name, size in (("x", 4), ("y", 2)))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    model = helper.make_model(helper.make_graph([node], "trees", [x], [y]), opset_imports=opsets, ir_version=10)
    close(compiled(model, ODD), reference(model, ODD[:, None])[:, 0])
