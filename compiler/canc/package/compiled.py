"""Running a pipeline's transforms as the compiled code that the device will run."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.emit.sources import model_sources
from canc.lower.model import lower_model
from canc.package.artifact import model_entries
from canc.package.host import load_on_host
from canc_runtime.artifact import predict
from canc_targets.target import HOST, find_target


def compile_for_host(model: onnx.ModelProto) -> Callable[[NDArray[np.float32]], NDArray[np.float32]]:
    """The model as a function of a batch of inputs, to the bit as every target computes it."""
    sources = model_sources(lower_model(model, "steps_predict", find_target(HOST)), "steps")
    return functools.partial(predict, load_on_host(sources), model_entries(sources)["steps"])
