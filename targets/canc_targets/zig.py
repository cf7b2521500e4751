"""Running the zig program in the ziglang package, which holds clang and lld."""

from __future__ import annotations

import functools
import re
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import ziglang

ZIG = Path(ziglang.__file__).parent / "zig"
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


def run_zig(arguments: Sequence[str], folder: Path) -> None:
    command = [str(ZIG), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"{' '.join(command)}\n{result.stderr}")


@functools.cache
def zig_version() -> str:
    return version("ziglang")


@functools.cache
def predefined_macros(triple: str, cpu: str) -> dict[str, str]:
    """Empty if the compiler does not know the processor."""
    command = [str(ZIG), "cc", "-target", triple, f"-mcpu={cpu}", "-E", "-dM", "-xc", "-"]
    listing = subprocess.run(command, input="", capture_output=True, text=True, check=False).stdout
    return dict(re.findall(r"#define (\w+) (.*)", listing))
