"""Compiling and linking C with the clang and lld inside the ziglang package."""

from __future__ import annotations

import functools
import hashlib
import re
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ziglang

from canc_targets.target import Target

_ZIG = Path(ziglang.__file__).parent / "zig"
_STARTUP = Path(__file__).parent / "startup"
_OBJECTS_KEPT = 64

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


def compile_objects(sources: Sequence[Path], target: Target, folder: Path, flags: Sequence[str] = ()) -> list[Path]:
    """Compile each source to an object in `folder`. Later `flags` override the standard ones."""
    options = (*C_FLAGS, *(() if target.emulator else ("-fPIC",)), *flags)

    def compile_one(source: Path) -> Path:
        output, digest = folder.resolve() / f"{source.stem}.o", _digest(source)
        kept = _kept_object(target.triple, target.cpu, options, digest) if digest else bytearray()
        if kept:
            output.write_bytes(kept)
        else:
            _zig(target, [*options, "-c", source.name, "-o", str(output)], source.parent)
            kept[:] = output.read_bytes()
        return output

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_one, sources))


def link(objects: Sequence[Path], target: Target, stem: Path) -> Path:
    """Link a shared library `stem.so` or, for an emulated target, a firmware image `stem.elf`."""
    if target.emulator:
        output = stem.with_name(f"{stem.name}.elf")
        objects = [*objects, *compile_objects([_STARTUP / "cortex-m.c"], target, objects[0].parent)]
        flags = ["-T", str(_STARTUP / "cortex-m.ld"), "-Wl,--no-gc-sections", "-Wl,-z,max-page-size=4"]
    else:
        output = stem.with_name(f"{stem.name}.so")
        flags = ["-shared", "-s", "-Wl,-Bsymbolic"]
    _zig(
        target,
        ["-O2", "-nostdlib", *flags, *(str(path.resolve()) for path in objects), "-o", output.name],
        output.parent,
    )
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


def _zig(target: Target, arguments: Sequence[str], folder: Path) -> None:
    command = [str(_ZIG), "cc", "-target", target.triple, f"-mcpu={target.cpu}", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"{' '.join(command)}\n{result.stderr}")
