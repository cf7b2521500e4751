"""Quantising a stage that canc has trained. The trained float model stays in the cache."""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from canc.cache import Arrays, cached
from canc.progress import Progress
from canc_runtime.errors import Note

if TYPE_CHECKING:
    from canc.detector import Model
    from canc.quantize.model import LayerNames
    from canc.train.tables import TableModel

AnyModel = TypeVar("AnyModel", "Model", "TableModel")

_AGREEMENT = 1e-3  # of compiled float code with its reference, as a share of the largest output or of 1

_MOST_REFERENCE_FLOATS = 1 << 13  # of inputs. ONNX's reference code pools in Python loops.
_LEAST_REFERENCE_ROWS = 6
_NOTABLE_ERROR = 0.25  # of the output's mean deviation


@dataclass(frozen=True)
class StageQuantization:
    layers: LayerNames
    # Integers and the reference's floats can round a tie apart, so their outputs may differ by this much in the mean.
    tolerance: float


def require_close(
    stage: str, outputs: NDArray[np.float32], expected: NDArray[np.float32], tolerance: float = 0
) -> None:
    """`tolerance` is a quantised model's."""
    errors = np.abs(outputs.reshape(len(outputs), -1) - expected.reshape(len(outputs), -1))
    error = errors.mean() if tolerance else errors.max()
    if not error <= tolerance + _AGREEMENT * max(1, np.abs(expected).max()):
        reference = "ONNX's reference code" if tolerance else "the library that trained it"
        raise RuntimeError(f"the compiled `{stage}` differs from {reference} by {error:.3g}")


def quantize_stage(
    name: str, model: AnyModel, rows: NDArray[np.float32], precision: str, progress: Progress, reuse: bool
) -> tuple[AnyModel, StageQuantization]:
    """`rows` are training rows. The new model's sample outputs come from ONNX's reference code."""

    def compute() -> Arrays:
        progress(f"{name}: quantising any dense and convolution layers to {precision}")
        return _quantized(name, model, rows, precision)

    digests = [hashlib.sha256(part).hexdigest() for part in (model.onnx, rows.tobytes())]
    arrays, _ = cached((digests, precision), compute, reuse)
    result = StageQuantization(**json.loads(arrays["quantization"].tobytes()))
    if result.layers["integer"]:
        note_large_change(name, precision, result.tolerance, mean_deviation(model.sample_probabilities))
        samples = {key: arrays[key] for key in ("sample_rows", "sample_probabilities")}
        model = replace(model, onnx=arrays["onnx"].tobytes(), **samples)  # type: ignore[arg-type]
    return model, result


def describe(precision: str, stages: dict[str, LayerNames]) -> dict[str, Any]:
    """For the manifest."""
    if not any(layers["integer"] for layers in stages.values()):
        message = f"{precision} changes nothing here: only the dense and convolution layers of networks are quantised"
        warnings.warn(message, Note, stacklevel=2)
    return {"precision": precision, "stages": stages}


def mean_deviation(outputs: NDArray[Any]) -> float:
    return float(np.abs(outputs - np.median(outputs, axis=0)).mean())


def note_large_change(name: str, precision: str, mean_error: float, deviation: float) -> None:
    if mean_error > _NOTABLE_ERROR * deviation > 0:
        warnings.warn(
            f"`{name}`: {precision} moves the output by {mean_error / deviation:.0%} of its own mean deviation; "
            "check the samples, scale the model's inputs, or choose a higher precision",
            Note,
            stacklevel=2,
        )


def _quantized(name: str, model: Model | TableModel, rows: NDArray[np.float32], precision: str) -> Arrays:
    import onnx
    from onnx.reference import ReferenceEvaluator

    from canc.quantize.model import quantize

    quantized = quantize(onnx.load_from_string(model.onnx), rows, precision)
    arrays: Arrays = {}
    tolerance = 0.0
    if quantized.float_outputs:
        require_close(name, quantized.float_outputs(model.sample_rows), model.sample_probabilities)
        count = max(_LEAST_REFERENCE_ROWS, _MOST_REFERENCE_FLOATS // rows[0].size)
        taken = slice(None, None, math.ceil(len(model.sample_rows) / count))
        samples, before = model.sample_rows[taken], model.sample_probabilities[taken]
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(quantized.model).run(None, {quantized.model.graph.input[0].name: samples})
        after = np.asarray(next(iter(results)))
        tolerance = max(quantized.expected_error, float(np.abs(after - before.reshape(after.shape)).mean()))
        serialised = np.frombuffer(quantized.model.SerializeToString(), np.uint8)
        arrays = {"onnx": serialised, "sample_rows": samples, "sample_probabilities": after}
    described = json.dumps({"layers": quantized.layers, "tolerance": tolerance})
    return arrays | {"quantization": np.frombuffer(described.encode(), np.uint8)}
