"""Running part of a pipeline's graph as the compiled code that the device will run."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from canc.emit.sources import model_sources
from canc.export.graph import Graph
from canc.lower.model import lower_model
from canc.package.artifact import model_entries
from canc.package.binary import build_binary
from canc_runtime.artifact import predict
from canc_runtime.machine import NativeMachine, require_host_features
from canc_targets.target import HOST, find_target


def evaluate_compiled(graph: Graph, batches: Sequence[NDArray[np.float32]], since: str) -> list[NDArray[np.float32]]:
    """`graph.evaluate` of each batch, to the bit as every target computes it."""
    shape, output_shape = batches[0].shape[1:], graph.evaluate(batches[0][:1], since).shape[1:]
    target = find_target(HOST)
    require_host_features(target.host_features)
    sources = model_sources(lower_model(graph.part(since, shape, output_shape), "step_predict", target), "step")
    with tempfile.TemporaryDirectory() as name:
        machine = NativeMachine(build_binary(sources, target, Path(name), Path(name)).path)
    entry = model_entries(sources)["step"]
    return [predict(machine, entry, rows.reshape(-1, *shape)) for rows in batches]
