"""The ensembles to measure, each trained by its own library, with rows that it never saw."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import polars as pl
from numpy.typing import NDArray

from benchmarks.c_builds import kept
from canc.export import trees as export
from canc_runtime import read_log

SHARED = Path("../shared")
HELD_OUT = 8192  # too many for a branch predictor to learn
_TRAINED_ON = 30_000
_RANDOM_MODELS = 20
_RANDOM_LEAVES = 4000  # at most, as the peers' C takes long to compile

Rows = NDArray[np.float32]
Split = tuple[Rows, NDArray[Any], Rows]  # training rows, their labels, held-out rows


@dataclass(frozen=True)
class Recipe:
    name: str
    group: str
    data: Callable[[], Split]
    library: str  # xgboost, lightgbm, forest or extra
    settings: dict[str, Any]


@dataclass(frozen=True)
class Model:
    library: str
    estimator: Any
    onnx: onnx.ModelProto
    train: Rows
    test: Rows
    scores: Rows  # the library's own, for `test`
    decisions: NDArray[np.int32] | None  # None for a regression

    @property
    def is_boosted(self) -> bool:
        return self.library in ("xgboost", "lightgbm")


def recipes(seed: int) -> list[Recipe]:
    def boosted(rounds: int, depth: int, **more: Any) -> dict[str, Any]:
        return {"n_estimators": rounds, "max_depth": depth, **more}

    def forest(trees: int, depth: int) -> dict[str, Any]:
        return boosted(trees, depth, max_leaf_nodes=256)  # as a spec's forests are

    patator, flows = functools.partial(_flows, "patator"), functools.partial(_flows, "*")
    hard = functools.partial(_synthetic, 100, 30, 2, False)
    return [
        Recipe("ROAD, XGBoost", "CAN traffic", _road, "xgboost", boosted(50, 6)),
        Recipe("ROAD, forest", "CAN traffic", _road, "forest", forest(30, 12)),
        Recipe("CICIDS2017, XGBoost", "Flows", patator, "xgboost", boosted(100, 6)),
        Recipe("CICIDS2017, LightGBM", "Flows", patator, "lightgbm", boosted(50, -1)),
        Recipe("ATBEN, XGBoost", "Flows", flows, "xgboost", boosted(15, 6)),
        Recipe("ATBEN, shallow XGBoost", "Flows", flows, "xgboost", boosted(15, 4, colsample_bytree=0.5)),
        Recipe("ATBEN, forest", "Flows", flows, "forest", forest(12, 12)),
        Recipe("ATBEN, extra trees", "Flows", flows, "extra", forest(12, 24)),
        Recipe("Hard, XGBoost", "Hard tables", hard, "xgboost", boosted(100, 6)),
        Recipe("Hard, LightGBM", "Hard tables", hard, "lightgbm", boosted(100, -1)),
        Recipe("Hard, forest", "Hard tables", hard, "forest", forest(20, 24)),
        *map(_random_recipe, range(seed, seed + _RANDOM_MODELS)),
    ]


def trained(recipe: Recipe) -> Model:
    versions = [version(name) for name in ("xgboost-cpu", "lightgbm", "scikit-learn")]
    inputs = (recipe.name, versions, *(Path(file).read_bytes() for file in (__file__, export.__file__)))
    path = kept(".pickle", inputs, lambda path: path.write_bytes(pickle.dumps(_train(recipe))))
    return pickle.loads(path.read_bytes())


def _random_recipe(seed: int) -> Recipe:
    random = np.random.default_rng(seed)
    library = ("xgboost", "forest", "lightgbm", "extra")[seed % 4]
    is_boosted = seed % 2 == 0
    classes = int(random.choice([0, 2, 2, 3, 5, 9]))
    features, trees = (round(np.exp(random.uniform(np.log(low), np.log(high)))) for low, high in ((4, 120), (5, 300)))
    depth = int(random.integers(2, 9) if is_boosted else random.integers(4, 21))
    leaves = min(2**depth, int(random.integers(15, 64) if library == "lightgbm" else random.integers(64, 400)))
    trees_a_round = classes if is_boosted and classes > 2 else 1
    rounds = max(3, min(trees, _RANDOM_LEAVES // leaves // trees_a_round))
    limit = {"xgboost": "max_leaves", "lightgbm": "num_leaves"}.get(library, "max_leaf_nodes")
    task = f"{classes} classes" if classes else "regression"
    return Recipe(
        f"Random {seed:02}: {library}, {rounds * trees_a_round} trees of depth {depth}, {features} features, {task}",
        "Random shapes",
        functools.partial(_synthetic, seed, features, classes, bool(random.integers(2))),
        library,
        {"n_estimators": rounds, "max_depth": depth, limit: leaves},
    )


def _synthetic(seed: int, features: int, classes: int, whole_numbers: bool) -> Split:
    from sklearn.datasets import make_classification, make_regression

    count, telling = 2 * HELD_OUT, min(features, 4 + features // 3)
    common = {"n_informative": telling, "random_state": seed}
    if classes:
        clusters = min(3, 2**telling // classes)
        rows, labels = make_classification(
            count, features, n_redundant=0, n_classes=classes, n_clusters_per_class=clusters, **common
        )
    else:
        rows, labels = make_regression(count, features, noise=10, **common)
        labels /= labels.std()
    rows = (np.round(20 * rows) if whole_numbers else rows).astype(np.float32)
    return rows[:HELD_OUT], labels[:HELD_OUT], rows[HELD_OUT:]


def _road() -> Split:
    def frames(folder: str, count: int) -> tuple[Rows, NDArray[Any]]:
        logs = [read_log(path) for path in sorted(SHARED.glob(f"vehicles/road/{folder}/*"))]
        rows = np.concatenate([np.column_stack([log.id, log.data]) for log in logs]).astype(np.float32)
        labels = np.concatenate([np.array(log.classes)[log.label] for log in logs])
        picked = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        return rows[picked], labels[picked]

    return *frames("train", _TRAINED_ON), frames("test", HELD_OUT)[0]


def _flows(files: str) -> Split:
    paths = sorted(SHARED.glob(f"tables/cicids2017/{files}.csv.gz"))
    table = pl.concat(pl.read_csv(path, infer_schema=False) for path in paths).sample(fraction=1, shuffle=True, seed=0)
    rows = np.nan_to_num(table.drop("Label").cast(pl.Float32, strict=False).to_numpy(order="c"), posinf=0, neginf=0)
    return rows[:_TRAINED_ON], table["Label"].to_numpy()[:_TRAINED_ON], rows[-HELD_OUT:]


def _train(recipe: Recipe) -> Model:
    import lightgbm
    import xgboost
    from sklearn import ensemble

    train, labels, test = recipe.data()
    module, family, quiet = {
        "xgboost": (xgboost, "XGB", {}),
        "lightgbm": (lightgbm, "LGBM", {"verbose": -1}),
        "forest": (ensemble, "RandomForest", {}),
        "extra": (ensemble, "ExtraTrees", {}),
    }[recipe.library]
    is_regression = labels.dtype.kind == "f"
    kind = getattr(module, family + ("Regressor" if is_regression else "Classifier"))
    estimator = kind(**recipe.settings, **quiet, random_state=0, n_jobs=1)
    if recipe.library == "xgboost":
        estimator.set_params(base_score=0.5)  # m2cgen cannot read a learned one
    estimator.fit(train, labels if is_regression else np.unique(labels, return_inverse=True)[1])
    if is_regression:
        scores, decisions = estimator.predict(test)[:, None], None
        graph = _converted(recipe.library, estimator, train.shape[1])
    else:
        scores, decisions = estimator.predict_proba(test), estimator.predict(test).astype(np.int32)
        graph = _exported(recipe.library, estimator, train.shape[1], scores.shape[1])
    return Model(recipe.library, estimator, graph, train, test, scores.astype(np.float32), decisions)


def _exported(library: str, estimator: Any, features: int, classes: int) -> onnx.ModelProto:
    """As `canc build` writes its classifiers."""
    if library == "xgboost":
        node = export.export_xgboost(estimator.get_booster(), "rows", "scores")
    elif library == "lightgbm":
        node = export.export_lightgbm(estimator.booster_, "rows", "scores")
    else:
        node = export.export_forest(estimator, "rows", "scores")
    value, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    outputs = [value(node.output[0], types.INT64, ["batch"]), value("scores", types.FLOAT, ["batch", classes])]
    graph = onnx.helper.make_graph([node], "trees", [value("rows", types.FLOAT, ["batch", features])], outputs)
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(export.ML_DOMAIN, export.ML_OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


def _converted(library: str, estimator: Any, features: int) -> onnx.ModelProto:
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    if library in ("forest", "extra"):
        return skl2onnx.to_onnx(estimator, np.zeros((1, features), np.float32))
    return getattr(onnxmltools, f"convert_{library}")(estimator, "trees", [("rows", FloatTensorType([None, features]))])
