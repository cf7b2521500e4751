"""Compiling and linking C with the clang and lld inside the ziglang package."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ziglang

from canc_targets.target import Target

_ZIG = Path(ziglang.__file__).parent / "zig"
_STARTUP = Path(__file__).parent / "startup"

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
    position_independent = () if target.emulator else ("-fPIC",)

    def compile_one(source: Path) -> Path:
        output = folder.resolve() / f"{source.stem}.o"
        _zig(target, [*C_FLAGS, *position_independent, *flags, "-c", source.name, "-o", str(output)], source.parent)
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


def _zig(target: Target, arguments: Sequence[str], folder: Path) -> None:
    command = [str(_ZIG), "cc", "-target", target.triple, f"-mcpu={target.cpu}", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"{' '.join(command)}\n{result.stderr}")
