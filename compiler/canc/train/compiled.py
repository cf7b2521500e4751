"""Running a pipeline's transforms as the compiled code that the device will run."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.emit.sources import model_sources
from canc.lower.model import lower_model
from canc.package.artifact import model_entries
from canc.package.binary import build_binary
from canc_runtime.artifact import predict
from canc_runtime.machine import NativeMachine, require_host_features
from canc_targets.target import HOST, find_target


def compile_for_host(model: onnx.ModelProto) -> Callable[[NDArray[np.float32]], NDArray[np.float32]]:
    """The model as a function of a batch of inputs, to the bit as every target computes it."""
    target = find_target(HOST)
    require_host_features(target.host_features)
    sources = model_sources(lower_model(model, "steps_predict", target), "steps")
    with tempfile.TemporaryDirectory() as name:
        machine = NativeMachine(build_binary(sources, target, Path(name), Path(name)).path)
    return functools.partial(predict, machine, model_entries(sources)["steps"])
