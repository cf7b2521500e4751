"""`canc compile`: one ONNX model to an artifact."""

from __future__ import annotations

import statistics
from os import PathLike
from pathlib import Path

import onnx

from canc.emit.sources import model_sources
from canc.importing.files import load_model
from canc.language.arguments import Mistake
from canc.language.blocks import Budget, c_prefix
from canc.lower.model import lower_model
from canc.package.artifact import Contents, count_inference, model_entries, write_artifact
from canc.package.cost import Cost
from canc.package.folder import require_replaceable
from canc_runtime.artifact import Artifact
from canc_runtime.emulator import Emulator
from canc_runtime.errors import CancError
from canc_runtime.machine import Machine
from canc_runtime.manifest import sha256
from canc_targets.target import HOST, find_target


def compile(
    model: str | PathLike[str] | onnx.ModelProto,
    target: str = HOST,
    output: str | PathLike[str] | None = None,
    *,
    prefix: str = "model",
    flash: int | None = None,
    ram: int | None = None,
) -> Artifact:
    """Compile a model to `<prefix>_predict`. `flash` and `ram` are budgets in bytes, by default the target's."""
    processor = find_target(target)
    name = "model" if isinstance(model, onnx.ModelProto) else Path(model).stem
    folder = Path(output or Path("build", f"{name}-{target}"))
    require_replaceable(folder)
    if not all(size is None or (isinstance(size, int) and size > 0) for size in (flash, ram)):
        raise CancError("`flash` and `ram` are whole numbers of bytes")
    try:
        c_prefix(prefix)
    except Mistake as mistake:
        raise CancError(f"{mistake.cause}; {mistake.suggestion}") from None
    proto = model if isinstance(model, onnx.ModelProto) else load_model(Path(model))
    sources = model_sources(lower_model(proto, f"{prefix}_predict", processor), prefix)
    entries = model_entries(sources)

    def exercise(machine: Machine, cost: Cost) -> None:
        if isinstance(machine, Emulator):
            counts = count_inference(machine, contents, cost, prefix)
            cost.update(instructions=round(statistics.fmean(counts)), worst_instructions=max(counts))

    serialised = proto.SerializeToString()
    contents = Contents(
        sources,
        {"classes": [], "buses": [], "stages": [prefix], "modes": [], "message_names": {}, "details": {}},
        {entries[prefix]["onnx"]: serialised},
        {"kind": "model", "sources": {"model": sha256(serialised)}},
        entries,
        exercise,
    )
    return write_artifact(contents, processor, Budget.model_construct(flash=flash, ram=ram), folder)
