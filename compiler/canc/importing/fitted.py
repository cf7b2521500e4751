"""Tree models of XGBoost, LightGBM and scikit-learn as ONNX, without their converters."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from canc.export.ensemble import Ensemble
from canc.export.lightgbm_trees import lightgbm_ensemble
from canc.export.xgboost_trees import xgboost_ensemble
from canc.lower.graphs.operators import ML_DOMAIN, ML_OPSET
from canc.lower.graphs.reading import OLDEST_OPSET
from canc_runtime.errors import ModelError

EXPORT_LINES = {
    "sklearn": 'open("model.onnx", "wb").write(skl2onnx.to_onnx(model, X[:1].astype("float32")).SerializeToString())',
    "xgboost": 'model.save_model("model.json")',
    "lightgbm": 'model.booster_.save_model("model.txt")',
    "torch": 'torch.onnx.export(model.eval(), (example,), "model.onnx")',
    "keras": 'model.export("model.onnx", format="onnx")',
}

_INPUT, _SCORES = "features", "scores"


def from_fitted(model: Any) -> onnx.ModelProto:
    libraries = [kind.__module__.partition(".")[0] for kind in type(model).__mro__]
    library = next((name for name in libraries if name in EXPORT_LINES), None)
    try:
        if library == "xgboost":
            return _from_xgboost_object(model)
        if library == "lightgbm":
            return from_lightgbm(getattr(model, "booster_", model).model_to_string(), getattr(model, "classes_", ()))
    except (AttributeError, ValueError) as error:  # each library's error for a model that is not fitted
        raise ModelError(f"this {type(model).__name__} cannot be compiled; fit it first ({error})") from error
    if library == "sklearn":
        from canc.export.sklearn_trees import TREE_MODELS, sklearn_ensemble

        if isinstance(model, TREE_MODELS):
            return _as_model(sklearn_ensemble(model, _INPUT, _SCORES))
    advice = (
        f"export it with {EXPORT_LINES[library]}" if library else "give a path, an ONNX model or a fitted tree model"
    )
    raise ModelError(f"cannot compile a {type(model).__name__}; {advice}")


def _from_xgboost_object(model: Any) -> onnx.ModelProto:
    is_wrapped = hasattr(model, "get_booster")
    if is_wrapped and model.missing is not None and not np.isnan(model.missing):
        raise ModelError(f"this model takes {model.missing} for a missing value; train it with NaN for those")
    return from_xgboost(json.loads((model.get_booster() if is_wrapped else model).save_raw("json")), is_wrapped)


def from_xgboost(saved: Mapping[str, Any], is_wrapped: bool = False) -> onnx.ModelProto:
    """XGBClassifier and XGBRegressor predict up to the best round of early stopping, and a Booster with every round."""
    notes = saved["learner"].get("attributes", {})
    stops = "best_iteration" in notes and (is_wrapped or "scikit_learn" in notes)
    return _as_model(
        xgboost_ensemble(saved["learner"], _INPUT, _SCORES, int(notes["best_iteration"]) + 1 if stops else None)
    )


def from_lightgbm(text: str, classes: Sequence[Any] = ()) -> onnx.ModelProto:
    return _as_model(lightgbm_ensemble(text, _INPUT, _SCORES, classes))


def _as_model(ensemble: Ensemble) -> onnx.ModelProto:
    nodes, constants = [ensemble.node], []
    for step, (operator, constant) in enumerate(ensemble.after):
        own = [] if constant is None else [numpy_helper.from_array(np.array(constant, np.float32), f"constant {step}")]
        inputs = [nodes[-1].output[-1], *(tensor.name for tensor in own)]
        nodes.append(helper.make_node(operator, inputs, [f"{_SCORES}_{step}"], f"link/{operator}"))
        constants += own
    nodes[0].name = "trees"
    features = helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, ["batch", ensemble.features])
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    opsets = [helper.make_opsetid("", OLDEST_OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
    return helper.make_model(helper.make_graph(nodes, "trees", [features], outputs, constants), opset_imports=opsets)
