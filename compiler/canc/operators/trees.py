"""Tree ensembles."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from canc.language.arguments import Mistake, OneOrMany, Share
from canc.language.operator import Learner, Predictor, nested
from canc.operators.balancing import Balance
from canc.operators.generators import Augment
from canc_runtime.errors import ModelError
from canc_runtime.extras import install_command_if_missing

if TYPE_CHECKING:
    import onnx

    from canc.export.graph import Graph
    from canc.train.curves import Margins
    from canc.train.examples import Examples, Session

_Trees = Annotated[int, Field(ge=1, le=5000)]
_LearningRate = Annotated[float, Field(gt=0, le=1)]
_Part = Annotated[Share, Field(gt=0)]


@dataclass(frozen=True)
class Trained:
    model: Any  # the library's own
    predict: Predictor
    export: Callable[[str, str], onnx.NodeProto]  # from the names of the node's input and output
    boosting: tuple[Margins, int] | None = None  # and its number of rounds


class TreeLearner(Learner):
    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        for label, name in enumerate(train.classes):
            if label not in train.labels:
                raise ModelError(f"`{self.keyword}` has no training rows of the class `{name}`; add some, or remove it")
        width = train.rows[0].size
        if train.rows.ndim > 2:
            graph.reshape([width])
        train, validation = (part.with_rows(part.rows.reshape(-1, width)) for part in (train, validation))
        predict = self.fit_rows(train, validation, graph, session)
        return lambda rows: predict(rows.reshape(-1, width))

    @abstractmethod
    def fit_rows(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        """As `fit`, with windows and images laid out flat."""


class Ensemble(TreeLearner):
    """Trees that make one ONNX node."""

    if TYPE_CHECKING:
        balance: Balance

    @abstractmethod
    def train(self, train: Examples, seed: int) -> Trained:
        """Every class has rows."""

    def fit_rows(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from canc.train.curves import boosting_curve

        trained = self.train(train, session.seed)
        if trained.boosting:
            session.record(boosting_curve(*trained.boosting, train, validation))
        graph.add_node(trained.export)
        return trained.predict


class XGBoost(Ensemble):
    """Gradient-boosted trees. Each round adds one tree for each class, or a single tree when there are two."""

    keyword: ClassVar = "xgboost"
    rounds: _Trees = Field(default=50, description="rounds of boosting")
    depth: Annotated[int, Field(ge=1, le=24)] = Field(default=6, description="the most levels of a tree")
    learning_rate: _LearningRate = Field(default=0.3, description="what each tree is scaled by")
    augment: Augment = []
    balance: Balance = []
    features: _Part = Field(default=1.0, description="the share of the features that each tree may use")

    def train(self, train: Examples, seed: int) -> Trained:
        from xgboost import XGBClassifier

        from canc.export.trees import export_xgboost

        model = XGBClassifier(
            n_estimators=self.rounds,
            max_depth=self.depth,
            learning_rate=self.learning_rate,
            colsample_bytree=self.features,
            # Starting from the class shares, as XGBoost would, gives a rare class huge first steps and wild scores.
            base_score=0.5,
            random_state=seed,
        ).fit(train.rows, train.labels, sample_weight=train.weights)
        booster = model.get_booster()

        def margins(rows: Any, first: int, stop: int) -> Any:
            return booster.inplace_predict(rows, iteration_range=(first, stop), predict_type="margin")

        return Trained(model, model.predict_proba, functools.partial(export_xgboost, booster), (margins, self.rounds))


class LightGBM(Ensemble):
    """Gradient-boosted trees that grow leaf by leaf. It needs canc's extra `lightgbm`."""

    keyword: ClassVar = "lightgbm"
    rounds: _Trees = Field(default=50, description="rounds of boosting")
    leaves: Annotated[int, Field(ge=2, le=4096)] = Field(default=31, description="the most leaves in one tree")
    learning_rate: _LearningRate = Field(default=0.2, description="what each tree is scaled by")
    augment: Augment = []
    balance: Balance = []
    features: _Part = Field(default=1.0, description="the share of the features that each tree may use")

    @model_validator(mode="after")
    def _installed(self) -> Self:
        if command := install_command_if_missing("lightgbm"):
            raise Mistake("`lightgbm` needs a package that is not installed", f"run: {command}")
        return self

    def train(self, train: Examples, seed: int) -> Trained:
        import numpy as np

        from canc.export.trees import export_lightgbm

        try:
            import lightgbm
        except OSError as error:
            raise ModelError(f"LightGBM cannot load its library ({error}); install OpenMP, such as libgomp1") from None

        classes = len(train.classes)
        settings = {
            **({"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}),
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
            "feature_fraction": self.features,
            # With LightGBM's own defaults a rare class gets no leaf of its own, or steps so large that it diverges.
            "min_data_in_leaf": 3,
            "lambda_l2": 1.0,
            "boost_from_average": False,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        model = lightgbm.train(settings, lightgbm.Dataset(train.rows, train.labels, weight=train.weights), self.rounds)

        def predict(rows: Any) -> Any:
            scores = np.asarray(model.predict(rows))
            return scores if classes > 2 else np.column_stack([1 - scores, scores])

        def margins(rows: Any, first: int, stop: int) -> Any:
            return model.predict(rows, start_iteration=first, num_iteration=stop - first, raw_score=True)

        return Trained(model, predict, functools.partial(export_lightgbm, model), (margins, model.current_iteration()))


class Forest(Ensemble):
    """A random forest."""

    keyword: ClassVar = "forest"
    estimator: ClassVar = "RandomForestClassifier"
    trees: _Trees = Field(default=30, description="how many trees")
    depth: Annotated[int, Field(ge=1, le=64)] = Field(default=12, description="the most levels of a tree")
    leaves: Annotated[int, Field(ge=2)] = Field(
        default=256, description="the most leaves in one tree, which bounds flash"
    )
    augment: Augment = []
    balance: Balance = []
    features: _Part | None = Field(
        default=None, description="the share of the features tried at a split; else the root of their number"
    )

    def train(self, train: Examples, seed: int) -> Trained:
        from sklearn import ensemble

        from canc.export.trees import export_forest

        model = getattr(ensemble, self.estimator)(
            self.trees,
            max_depth=self.depth,
            max_leaf_nodes=self.leaves,
            max_features=float(self.features) if self.features else "sqrt",
            random_state=seed,
            n_jobs=-1,
        ).fit(train.rows, train.labels, sample_weight=train.weights)
        model.set_params(n_jobs=1)  # threads would add the votes up in any order
        return Trained(model, model.predict_proba, functools.partial(export_forest, model))


class ExtraTrees(Forest):
    """A forest whose trees see every row and split at random thresholds."""

    keyword: ClassVar = "extra_trees"
    estimator: ClassVar = "ExtraTreesClassifier"
    depth: Annotated[int, Field(ge=1, le=64)] = 24


def _member(ensemble: Ensemble) -> Ensemble:
    for name in ("augment", "balance"):
        if getattr(ensemble, name):
            raise Mistake(f"all members of a deep forest share its `{name}`", "move it out to `deep_forest`")
    return ensemble


class DeepForest(TreeLearner):
    """Layers of these ensembles. Each layer reads the features and the class probabilities of the one before."""

    keyword: ClassVar = "deep_forest"
    members: Annotated[
        list[Annotated[Ensemble, nested(Ensemble, "a tree ensemble"), AfterValidator(_member)]],
        OneOrMany,
        Field(min_length=1, max_length=16),
    ] = Field(description="the ensembles of each layer")
    folds: Annotated[int, Field(ge=2, le=20)] = Field(
        default=5, description="the folds that give the next layer probabilities of unseen rows"
    )
    layers: Annotated[int, Field(ge=1, le=20)] = Field(3, description="the most layers, which bounds flash")
    gain: Share = Field(0.0, description="a layer is kept only if it adds more than this to the validation recall")
    augment: Augment = []
    balance: Balance = []

    def fit_rows(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from canc.train.deep_forest import export_layers, grow_layers, predict_layers

        layers = grow_layers(self, train, validation, session)
        export_layers(layers, graph)
        return functools.partial(predict_layers, layers)
