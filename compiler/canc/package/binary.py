"""Writing C sources to a folder and building them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canc.emit.cmake import cmake_lists
from canc.emit.placement import NO_TABLE_LIST, placed_files
from canc.emit.sources import Sources, runtime_file, with_runtime_headers
from canc.golden.self_test import RECORDER, SelfTest
from canc.lower.lowered import LINKED_TABLES, LoweredModel
from canc_runtime.machine import open_machine
from canc_targets.dispatch import dispatcher_source, symbol_at
from canc_targets.target import Target
from canc_targets.toolchain import Job, compile_objects, link, routines_for, run_jobs, tables_job
from canc_targets.zig_objects import write_verifier

_HOST_VERIFY = "canc_host_verify.c"


@dataclass(frozen=True)
class Binary:
    path: Path
    objects: list[Path]  # of src/ alone, and of the best level alone: what a firmware would link
    symbols: dict[str, str]  # the functions that have another name in those objects
    verifier: Path | None  # the default canc_verify, for a detector that loads packs


def build_binary(
    sources: Sources, target: Target, folder: Path, object_folder: Path, flags: Sequence[str] = ()
) -> Binary:
    """Models are compiled for each level. A detector's rules gain nothing from that, and are compiled once."""
    files = placed_files(sources, target)
    self_test = SelfTest(sources) if sources.samples else None
    if self_test:
        files = with_runtime_headers(files | self_test.recorder())
        files["CMakeLists.txt"] = cmake_lists(sources.prefix, [*files, self_test.path])
    exports = [function for model in sources.models.values() for function in model.exports]
    if exports and target.levels:
        files["harness/canc_dispatch.c"] = dispatcher_source(target.levels, exports)
    if sources.loads_packs and not target.is_cortex_m:
        files[f"harness/{_HOST_VERIFY}"] = runtime_file(_HOST_VERIFY)
    _write(files, folder)
    models = {model.source: model for model in sources.models.values()}
    counted: list[Job] = []
    others: list[Job] = []
    for name in files:
        source = folder / name
        output = object_folder / f"{source.stem}.o"
        if model := models.get(sources.files.get(name, "")):
            best, *older = _model_jobs(model, source, output, target)
            counted.append(best)
            others += older
            if model.tables:
                counted.append(tables_job(model.tables, target, object_folder / "tables" / output.name))
        elif source.suffix == ".c":
            (counted if source.parent.name == "src" else others).append(Job(source, output, target.cpu, flags))
    objects = run_jobs([*counted, *others], target)
    verifier = write_verifier(target, folder) if sources.loads_packs else None
    objects += [verifier] if verifier and target.is_cortex_m else []
    stem = folder / (sources.prefix if target.emulator else f"lib{sources.prefix}")
    path = link(objects, target, stem)
    if self_test:
        _write(self_test.record(open_machine(path, target.emulator)), folder)
        (folder / RECORDER).unlink()
        kept = [built for built in objects if built.stem != Path(RECORDER).stem]
        link([*kept, *compile_objects([folder / self_test.path], target, object_folder)], target, stem)
        self_test.run(open_machine(path, target.emulator))
    symbols = {function: symbol_at(level, function) for level in target.levels[:1] for function in exports}
    own = objects[: len(counted)]
    return Binary(path, [*own, *routines_for(own, target, object_folder / "compiler-routines.o")], symbols, verifier)


def _write(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _model_jobs(model: LoweredModel, source: Path, output: Path, target: Target) -> list[Job]:
    jobs: list[Job] = []
    for level in target.levels:
        renamed = [f"-D{function}={symbol_at(level, function)}" for function in model.exports]
        flags = [f"-D{LINKED_TABLES}", *renamed, *level.flags]
        flags += [f"-D{NO_TABLE_LIST}"] if jobs else []  # the self-test reads the best level's
        jobs.append(Job(source, output.parent / level.name / output.name, level.cpu, flags))
    return jobs or [Job(source, output, target.cpu, [f"-D{LINKED_TABLES}"])]
