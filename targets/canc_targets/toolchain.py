"""Compiling and linking C with the clang and lld inside the ziglang package."""

from __future__ import annotations

import functools
import hashlib
import re
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ziglang

from canc_targets.target import Target

_ZIG = Path(ziglang.__file__).parent / "zig"
_OBJECTS_KEPT = 64

STARTUP = Path(__file__).parent / "startup"
TABLE_ALIGNMENT = 64

C_FLAGS = (
    "-std=c99",
    "-O2",
    "-g0",
    "-ffreestanding",
    "-ffp-contract=off",  # the source says where it fuses, so that every target rounds alike
    "-fno-math-errno",
    "-fomit-frame-pointer",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-stack-protector",
    "-fno-unwind-tables",
    "-fno-asynchronous-unwind-tables",
    "-fstack-size-section",
)


class ToolchainError(RuntimeError):
    """The C compiler refused code that canc wrote, which is a bug in canc."""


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
        kept = _kept_object(target.triple, options, digest) if digest else bytearray()
        if kept:
            output.write_bytes(kept)
        else:
            _zig(
                ["cc", "-target", target.triple, *options, "-c", job.source.name, "-o", str(output)], job.source.parent
            )
            kept[:] = output.read_bytes()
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
        command = ["cc", "-target", target.triple, f"-mcpu={target.cpu}", "-O2", "-nostdlib"]
        command += ["-T", str(STARTUP / "cortex-m.ld"), "-Wl,--no-gc-sections", "-Wl,-z,max-page-size=4"]
    else:
        output = stem.with_name(f"{stem.name}.so")
        command = ["ld.lld", "-shared", "-s", "-Bsymbolic", "-z", "now", "--gc-sections"]
        command += ["--icf=all", "--ignore-data-address-equality"]  # the levels share every table that is equal
    _zig([*command, *(str(path.resolve()) for path in objects), "-o", output.name], output.parent)
    return output


@functools.lru_cache(maxsize=_OBJECTS_KEPT)
def _kept_object(*inputs: object) -> bytearray:
    """The place for the object that these inputs give. One build compiles the same model several times."""
    return bytearray()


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


def _zig(arguments: Sequence[str], folder: Path) -> None:
    command = [str(_ZIG), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"{' '.join(command)}\n{result.stderr}")
