"""Writing C sources to a folder and building them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from canc.emit.sources import Sources
from canc_targets.target import Target
from canc_targets.toolchain import compile_objects, link


@dataclass(frozen=True)
class Binary:
    path: Path
    objects: list[Path]  # of src/ alone: what a firmware would link


def build_binary(sources: Sources, target: Target, folder: Path, object_folder: Path) -> Binary:
    for name, text in sources.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    units = [folder / name for name in sources.files if name.endswith(".c")]
    objects = compile_objects(units, target, object_folder)
    path = link(objects, target, folder / (sources.prefix if target.emulator else f"lib{sources.prefix}"))
    return Binary(path, [built for unit, built in zip(units, objects, strict=True) if unit.parent.name == "src"])
