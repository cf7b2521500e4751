"""Computing one node now, by ONNX's reference code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray


def evaluate(node: onnx.NodeProto, inputs: Sequence[NDArray[Any] | None], opset: int) -> NDArray[Any]:
    """Its first output. An input that the node leaves out is None."""
    from onnx.reference import ReferenceEvaluator  # slow to import

    named = {name: values for name, values in zip(node.input, inputs, strict=True) if name}
    with np.errstate(all="ignore"):
        return np.asarray(next(iter(ReferenceEvaluator(node, opsets={"": opset}).run(None, named))))
