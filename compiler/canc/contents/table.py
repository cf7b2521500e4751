"""What goes into the artifact of a model trained on tables."""

from __future__ import annotations

import json
import statistics
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import polars as pl

from canc.contents.detector import require_agreement
from canc.emit.c_text import constants, lines, render
from canc.emit.sources import GoldenSamples, Sources, model_sources
from canc.evaluate.table_measures import measure_parts
from canc.evaluate.tables import SEEN_FILE
from canc.language.spec import Spec
from canc.lower.model import lower_model
from canc.package.artifact import Contents, model_entries
from canc.package.cost import Cost
from canc.package.counting import count_inference
from canc.package.host import load_on_host
from canc.quantize.stage import describe
from canc.train.curves import CURVES_FILE, curves_file
from canc.train.tables import TableModel
from canc_runtime.artifact import predict_inputs
from canc_runtime.emulator import Emulator
from canc_runtime.machine import Machine
from canc_runtime.table_inputs import input_names
from canc_targets.target import HOST, Target, find_target

_MOST_EMULATED_INSTRUCTIONS = 500_000_000
_SEEN_SAMPLES = 128


def table_sources(model: TableModel, prefix: str, target: Target) -> Sources:
    lowered = lower_model(onnx.load_from_string(model.onnx), f"{prefix}_predict", target, model.goals)
    sources = model_sources(lowered, prefix)
    layout = model.splits.layout
    columns = constants(prefix, "column", input_names(layout))
    outputs = constants(prefix, "class", model.classes) or constants(prefix, "value", [layout["label"]])
    header = render(
        "table.h",
        prefix=prefix,
        upper=prefix.upper(),
        rows=layout["window"] or 1,
        width=len(columns),
        columns=lines((f"#define {name} {n}" for n, name in enumerate(columns)), 0),
        outputs=lines((f"#define {name} {n}" for n, name in enumerate(outputs)), 0),
    )
    return replace(sources, files={**sources.files, f"src/{prefix}_table.h": header})


def table_contents(spec: Spec, model: TableModel, sources: Sources) -> Contents:
    splits, prefix = model.splits, sources.prefix
    entries = model_entries(sources)
    entry = entries[prefix]
    entry.update({"inputs": input_names(splits.layout), "classes": model.classes})
    sources = replace(sources, samples=GoldenSamples(entries, {prefix: model.sample_rows}))
    labels = pl.concat([part.labels for part in splits.train])
    mean = None if model.classes else float(labels.cast(pl.Float64).to_numpy().mean())
    learned = splits.train + splits.validation
    description: dict[str, Any] = {
        "kind": "model",
        "table": splits.layout,
        "label_mean": mean,
        "unused_stages": [stage.name for stage in spec.pipelines("detector") if stage.name != model.name],
        "sources": {
            **spec.origin(),
            "data": {part.name: part.digest for part in reversed(learned)},
        },
    }

    if model.quantized:
        description["quantization"] = describe(spec.build.precision, {model.name: model.quantized.layers})

    def exercise(machine: Machine, cost: Cost) -> None:
        require_agreement(model.name, model, entry, machine, model.quantized)
        validation = splits.validation
        if isinstance(machine, Emulator):
            counts = count_inference(machine, contents, cost, prefix, model.sample_rows)
            worst = max(counts)
            cost.update(instructions=round(statistics.fmean(counts)), worst_instructions=worst)
            cost.update(worst_step_instructions=worst)  # an inference is this artifact's step
            every = 1 + cost["instructions"] * sum(map(len, validation)) // _MOST_EMULATED_INSTRUCTIONS
            validation = [part[np.arange(len(part)) % every == 0] for part in validation]
        run = partial(predict_inputs, machine, entry)
        description["validation"] = measure_parts(run, validation, model.classes, mean)
        if model.float_onnx:
            in_float = table_sources(replace(model, onnx=model.float_onnx), prefix, find_target(HOST))
            run = partial(predict_inputs, load_on_host(in_float), model_entries(in_float)[prefix])
            description["quantization"]["float_validation"] = measure_parts(run, validation, model.classes, mean)

    seen = {part.name: part.fingerprints()[:: len(part) // _SEEN_SAMPLES + 1].tolist() for part in splits.train}
    files = {
        entry["onnx"]: model.onnx,
        "spec.canspec": spec.source.encode(),
        CURVES_FILE: curves_file({model.name: model.curves}),
        SEEN_FILE: json.dumps({"format_version": 1, "samples": seen}).encode(),
    }
    contents = Contents(
        sources,
        {"classes": model.classes, "buses": [], "stages": [prefix], "modes": [], "message_names": {}, "details": {}},
        files,
        description,
        entries,
        exercise,
    )
    return contents
