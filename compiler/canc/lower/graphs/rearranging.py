"""What the operators that only move values do, in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.operators import attributes

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
REARRANGING = (*VIEWS, "Transpose", "Slice", "Gather", "Concat", "Expand")


def rearranged(node: onnx.NodeProto, inputs: Sequence[Any], shape: Sequence[int]) -> NDArray[Any]:
    """The result, whose shape is known. An input that is left out is None."""
    x, settings = inputs[0], attributes(node)
    match node.op_type:
        case "Transpose":
            return np.transpose(x, settings.get("perm"))
        case "Gather":
            return np.take(x, inputs[1], settings.get("axis", 0))
        case "Concat":
            return np.concatenate(inputs, settings["axis"])
        case "Expand":
            return np.broadcast_to(x, shape).copy()
        case "Slice":
            starts, (axes, steps) = inputs[1], [*inputs[3:], None, None][:2]
            for place, start in enumerate(starts):
                axis, step = place if axes is None else axes[place], 1 if steps is None else steps[place]
                first = np.clip(start + x.shape[axis] * (start < 0), 0, max(0, x.shape[axis] - 1))
                x = np.take(x, first + step * np.arange(shape[axis]), axis)
    return np.reshape(x, shape)
