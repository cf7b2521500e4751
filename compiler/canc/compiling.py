"""`canc compile`: one model to an artifact."""

from __future__ import annotations

import statistics
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from canc.emit.columns import column_macros
from canc.emit.sources import GoldenSamples, model_sources
from canc.importing.files import import_model
from canc.language.arguments import Mistake
from canc.language.blocks import Budget, Precision, c_prefix
from canc.lower.goals import Goals, Optimize
from canc.lower.graphs.reading import read_graph
from canc.lower.model import lower_model
from canc.package.artifact import Contents, model_entries, write_artifact
from canc.package.cost import Cost
from canc.package.counting import count_inference
from canc.package.folder import require_replaceable
from canc.samples import Samples, read_samples
from canc_runtime.artifact import Artifact
from canc_runtime.emulator import Emulator
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath
from canc_runtime.machine import Machine
from canc_targets.target import HOST, find_target

_SAMPLES_COUNTED = 256


def compile(
    model: object,
    target: StrPath = HOST,
    output: StrPath | None = None,
    *,
    prefix: str = "model",
    flash: int | None = None,
    ram: int | None = None,
    precision: Precision = "float",
    optimize: Optimize = "speed",
    samples: Samples | None = None,
) -> Artifact:
    """Compile a model to `<prefix>_predict`. `flash` and `ram` are budgets in bytes, by default the target's.

    `model` is a path, an ONNX model or a fitted tree model.
    `samples` are inputs like those that the model will meet: an array, or the path of a .npy file or a table.
    """
    processor = find_target(target)
    name = Path(model).stem if isinstance(model, str | PathLike) else "model"
    folder = Path(output or Path("build", f"{name}-{processor.name}"))
    require_replaceable(folder)
    if not all(size is None or (isinstance(size, int) and size > 0) for size in (flash, ram)):
        raise CancError("`flash` and `ram` are whole numbers of bytes")
    for setting, value, choices in (("precision", precision, Precision), ("optimize", optimize, Optimize)):
        if value not in get_args(choices):
            raise CancError(f"`{setting}` is one of {', '.join(get_args(choices))}, and not {value!r}")
    if precision != "float" and samples is None:
        raise CancError(
            f"{precision} takes the range of each value from samples of the model's inputs; "
            "give some hundreds of training rows with --samples FILE, or `samples` in Python"
        )
    try:
        c_prefix(prefix)
    except Mistake as mistake:
        raise CancError(f"{mistake.cause}; {mistake.suggestion}") from None
    imported = import_model(model)
    proto, columns = imported.model, column_macros(prefix, imported.inputs, imported.outputs, imported.classes)
    rows = None if samples is None else read_samples(samples, read_graph(proto).input_shape)
    description: dict[str, Any] = {"kind": "model", "sources": {"model": imported.digest}}
    if precision != "float":
        from canc.quantize.change import quantize_on_samples

        assert rows is not None
        proto, description["quantization"] = quantize_on_samples(proto, prefix, rows, precision)
    sources = model_sources(lower_model(proto, f"{prefix}_predict", processor, Goals(optimize, rows)), prefix, columns)
    entries = model_entries(sources)
    sources = replace(sources, samples=GoldenSamples(entries, {prefix: rows}))

    def exercise(machine: Machine, cost: Cost) -> None:
        if isinstance(machine, Emulator):
            counts = count_inference(machine, contents, cost, prefix, None if rows is None else rows[:_SAMPLES_COUNTED])
            cost.update(instructions=round(statistics.fmean(counts)), worst_instructions=max(counts))

    contents = Contents(
        sources,
        {"classes": imported.classes, "buses": [], "stages": [prefix], "modes": [], "message_names": {}, "details": {}},
        {entries[prefix]["onnx"]: proto.SerializeToString()},
        description,
        entries,
        exercise,
    )
    return write_artifact(contents, processor, Budget.model_construct(flash=flash, ram=ram), folder)
