"""Quantising a bare model on a user's samples, and measuring what that changes."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from canc.package.compiled import compile_for_host
from canc.quantize.calibration import LEAST_ROWS
from canc.quantize.model import quantize
from canc.quantize.probe import Floats
from canc.quantize.stage import describe, mean_deviation, note_large_change
from canc_runtime.errors import CancError

_HELD_OUT = 4  # one sample in so many
_MOST_CALIBRATING = 16_384


def quantize_on_samples(
    model: onnx.ModelProto, name: str, rows: Floats, precision: str
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The new model, and its description for the manifest."""
    if len(rows) < (least := LEAST_ROWS * _HELD_OUT // (_HELD_OUT - 1)):
        raise CancError(
            f"{precision} needs at least {least} samples, and some hundreds are better; there are {len(rows)}"
        )
    held_out, calibrating = np.split(rows, [len(rows) // _HELD_OUT])
    quantized = quantize(model, calibrating[:_MOST_CALIBRATING], precision)
    description = describe(precision, {name: quantized.layers})
    if quantized.float_outputs:
        before = quantized.float_outputs(held_out)
        after = compile_for_host(quantized.model)(held_out).reshape(before.shape)
        if (finite := np.isfinite(before).all(axis=1) & np.isfinite(after).all(axis=1)).any():
            description["change"] = change = _change(before[finite].astype(float), after[finite].astype(float))
            note_large_change(name, precision, change["mean_error"], change["mean_deviation"])
    return quantized.model, description


def _change(before: Any, after: Any) -> dict[str, Any]:
    errors = np.abs(after - before)
    return {
        "samples": len(before),
        "mean_error": float(errors.mean()),
        "max_error": float(errors.max()),
        "mean_deviation": mean_deviation(before),
        "changed_classes": float((before.argmax(axis=1) != after.argmax(axis=1)).mean())
        if before.shape[1] > 1
        else None,
    }
