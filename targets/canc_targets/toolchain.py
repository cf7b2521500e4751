"""Compiling C to objects, and linking them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import canc_runtime
from canc_targets.cache import kept
from canc_targets.target import Target
from canc_targets.zig import C_FLAGS, run_zig, zig_version
from canc_targets.zig_objects import ROUTINE_NAME, all_routines

STARTUP = Path(__file__).parent / "startup"
TABLE_ALIGNMENT = 64


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    cpu: str
    flags: Sequence[str] = ()  # these override the standard ones


def compile_objects(sources: Sequence[Path], target: Target, folder: Path, flags: Sequence[str] = ()) -> list[Path]:
    """Compile each source to an object in `folder`."""
    return run_jobs([Job(source, folder / f"{source.stem}.o", target.cpu, flags) for source in sources], target)


def run_jobs(jobs: Sequence[Job], target: Target) -> list[Path]:
    def compile_one(job: Job) -> Path:
        options = (f"-mcpu={job.cpu}", *C_FLAGS, *(() if target.emulator else ("-fPIC",)), *job.flags)
        output, digest = job.output.resolve(), _digest(job.source)
        output.parent.mkdir(exist_ok=True)

        def compiled() -> bytes:
            run_zig(
                ["cc", "-target", target.triple, *options, "-c", job.source.name, "-o", str(output)], job.source.parent
            )
            return output.read_bytes()

        output.write_bytes(kept((zig_version(), target.triple, options, digest), compiled)[0] if digest else compiled())
        return output

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_one, jobs))


def tables_job(tables: Mapping[str, bytes], target: Target, output: Path) -> Job:
    """The job that makes an object of constant tables from their bytes, which is far quicker than parsing them."""
    output.parent.mkdir(exist_ok=True)
    lines = []
    for name, content in tables.items():
        digest = hashlib.sha256(content).hexdigest()  # as the file's name, so that no cache can miss a change
        output.with_name(digest).write_bytes(content)
        lines += [f'.section .rodata.{name},"a",%progbits', f".balign {TABLE_ALIGNMENT}", f".globl {name}"]
        lines += [f".hidden {name}", f'{name}: .incbin "{digest}"']
    source = output.with_suffix(".s")
    source.write_text("\n".join([*lines, '.section .note.GNU-stack,"",%progbits', ""]), encoding="utf-8")
    return Job(source, output, target.cpu, ["-Wno-unused-command-line-argument"])


def link(objects: Sequence[Path], target: Target, stem: Path) -> Path:
    """Link a shared library `stem.so` or, for an emulated target, a firmware image `stem.elf`."""
    if target.emulator:
        output = stem.with_name(f"{stem.name}.elf")
        objects = [*objects, *compile_objects([STARTUP / "cortex-m.c"], target, objects[0].parent)]
        objects += routines_for(objects, target, objects[0].with_name("linked-routines.o"))
        command = ["cc", "-target", target.triple, f"-mcpu={target.cpu}", "-O2", "-nostdlib"]
        command += ["-T", str(STARTUP / "cortex-m.ld"), "-Wl,--no-gc-sections", "-Wl,-z,max-page-size=4"]
    else:
        output = stem.with_name(f"{stem.name}.so")
        command = ["ld.lld", "-shared", "-s", "-Bsymbolic", "-z", "now", "--gc-sections"]
        command += ["--icf=all", "--ignore-data-address-equality"]  # the levels share every table that is equal
    run_zig([*command, *(str(path.resolve()) for path in objects), "-o", output.name], output.parent)
    return output


def routines_for(objects: Sequence[Path], target: Target, output: Path) -> list[Path]:
    """An object with the routines that these call for what their core has no instruction for, if they call any."""
    if not target.is_cortex_m:
        return []
    needed = {
        name.decode() for path in objects for name in re.findall(f"({ROUTINE_NAME})\0".encode(), path.read_bytes())
    }
    if not needed:
        return []
    library = output.with_suffix(".all.o")
    library.write_bytes(all_routines(target))
    inputs = [library]
    if "__aeabi_fdiv" in needed:
        headers = Path(canc_runtime.__file__).parent / "c"
        inputs += compile_objects([STARTUP / "divide.c"], target, output.parent, [f"-I{headers}"])
    roots = (f"--undefined={name}" for name in sorted(needed))
    run_zig(
        ["ld.lld", "-r", "--gc-sections", "--unique", *roots, *(path.name for path in inputs), "-o", output.name],
        output.parent,
    )
    return [output]


def _digest(source: Path) -> bytes | None:
    """Of a file and its own headers. None if one of those is not beside it, and so could change unseen."""
    digest, files = hashlib.sha256(source.name.encode()), [source.resolve()]
    for path in files:
        if not path.is_file():
            return None
        text = path.read_bytes()
        digest.update(hashlib.sha256(text).digest())
        included = ((path.parent / name.decode()).resolve() for name in re.findall(rb'#include "(.+?)"', text))
        files += [header for header in included if header not in files]
    return digest.digest()
