"""The tree classifiers that canc trains, each as one node whose `output` is the probabilities, [batch, classes]."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import onnx

from canc.export.lightgbm_trees import lightgbm_ensemble
from canc.export.xgboost_trees import CLASSIFYING, xgboost_ensemble
from canc_runtime.errors import ModelError

if TYPE_CHECKING:
    import lightgbm
    import xgboost
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier


def export_xgboost(booster: xgboost.Booster, input: str, output: str) -> onnx.NodeProto:
    learner = json.loads(booster.save_raw("json"))["learner"]
    if (objective := learner["objective"]["name"]) not in CLASSIFYING:
        raise ModelError(f"the XGBoost objective {objective} does not classify; use binary:logistic or multi:softprob")
    return xgboost_ensemble(learner, input, output).node


def export_lightgbm(booster: lightgbm.Booster, input: str, output: str) -> onnx.NodeProto:
    return lightgbm_ensemble(booster.model_to_string(), input, output).node


def export_forest(forest: RandomForestClassifier | ExtraTreesClassifier, input: str, output: str) -> onnx.NodeProto:
    """The columns are in the order of `forest.classes_`."""
    from canc.export.sklearn_trees import sklearn_ensemble

    return sklearn_ensemble(forest, input, output).node
