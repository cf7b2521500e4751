"""Tree ensembles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.operator import Learner, Predictor
from canc.operators.balancing import Balance
from canc.operators.generators import Generators

if TYPE_CHECKING:
    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class XGBoost(Learner):
    """Gradient-boosted trees. Each round adds one tree for each class, or a single tree when there are two."""

    keyword: ClassVar = "xgboost"
    rounds: Annotated[int, Field(ge=1, le=5000)] = 50
    depth: Annotated[int, Field(ge=1, le=24)] = 6
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.3
    augment: Generators = []
    balance: Balance = []

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from xgboost import XGBClassifier

        from canc.export.trees import export_xgboost

        model = XGBClassifier(
            n_estimators=self.rounds,
            max_depth=self.depth,
            learning_rate=self.learning_rate,
            # Starting from the class shares, as XGBoost would, gives a rare class huge first steps and wild scores.
            base_score=0.5,
            random_state=session.seed,
        ).fit(train.rows, train.labels, sample_weight=train.weights)
        graph.add_node(lambda input, output: export_xgboost(model.get_booster(), input, output))
        return model.predict_proba


class Forest(Learner):
    """A random forest."""

    keyword: ClassVar = "forest"
    trees: Annotated[int, Field(ge=1, le=5000)] = 30
    depth: Annotated[int, Field(ge=1, le=64)] = 12
    leaves: Annotated[int, Field(ge=2)] = Field(256, description="the most leaves in one tree, which bounds flash")
    augment: Generators = []
    balance: Balance = []

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from sklearn.ensemble import RandomForestClassifier

        from canc.export.trees import export_forest

        model = RandomForestClassifier(
            self.trees, max_depth=self.depth, max_leaf_nodes=self.leaves, random_state=session.seed, n_jobs=-1
        ).fit(train.rows, train.labels, sample_weight=train.weights)
        graph.add_node(lambda input, output: export_forest(model, input, output))
        return model.predict_proba
