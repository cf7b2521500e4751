"""The C files of an artifact: src/ is what firmware compiles, harness/ is what the runtime calls it through."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import canc_runtime
from canc.emit.c_text import render
from canc.lower.lowered import LoweredModel
from canc_runtime.frames import Frames
from canc_runtime.manifest import Interface, ModelEntry

_RUNTIME = Path(canc_runtime.__file__).parent / "c"


@dataclass(frozen=True, eq=False)
class GoldenSamples:
    """What an artifact's golden vectors are made from."""

    entries: dict[str, ModelEntry]
    rows: Mapping[str, NDArray[Any] | None]  # by stage
    interface: Interface | None = None  # of a detector
    traffic: list[Frames] = field(default_factory=list)  # normal frames, and then samples of attacks


@dataclass(frozen=True)
class Sources:
    prefix: str
    files: dict[str, str]  # by path inside the artifact
    models: dict[str, LoweredModel]
    entry_points: list[str]
    state_members: dict[str, str] = field(default_factory=dict)  # each member of the state that a stage owns
    loads_packs: bool = False  # and so calls canc_verify
    samples: GoldenSamples | None = None  # with these, the build has a self-test

    def __str__(self) -> str:
        own = {path: text for path, text in self.files.items() if Path(path).name.startswith(self.prefix)}
        return "\n".join(f"/* ---- {path} ---- */\n{text}" for path, text in own.items())


def runtime_file(name: str) -> str:
    return (_RUNTIME / name).read_text(encoding="utf-8")


def with_runtime_headers(files: dict[str, str]) -> dict[str, str]:
    """Add the runtime headers that the files include, directly or not."""
    wanted = {name for text in files.values() for name in re.findall(r'#include "(?:\.\./src/)?(canc\w*\.h)"', text)}
    new = {f"src/{name}": runtime_file(name) for name in sorted(wanted) if (_RUNTIME / name).exists()}
    return files if new.keys() <= files.keys() else with_runtime_headers(files | new | files)


def model_sources(model: LoweredModel, prefix: str, columns: str = "") -> Sources:
    classify = model.decision("classify")
    header = render(
        "model.h",
        prefix=prefix,
        upper=prefix.upper(),
        function=model.name,
        inputs=math.prod(model.input_shape),
        outputs=math.prod(model.output_shape),
        input_shape=list(model.input_shape),
        output_shape=list(model.output_shape),
        columns=columns,
        scratch=max(1, model.scratch_floats),
        batch_scratch=max(1, model.batch_scratch_floats),
        classify=render("classify.h", function=classify, upper=prefix.upper()) if classify else "",
    )
    files = {f"src/{prefix}.h": header, f"src/{prefix}.c": model.source}
    return Sources(prefix, with_runtime_headers(files), {prefix: model}, [model.name])
