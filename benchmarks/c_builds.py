"""Building a peer's C as its users would: with gcc or clang, and the platform's own C library. Builds are kept.

Cortex-M7 needs Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

from __future__ import annotations

import functools
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

COMPILERS = ("gcc", "clang")

_CLANG = (sys.executable, "-m", "ziglang", "cc", "-g0", "-fno-sanitize=all", "-fno-stack-protector")
_ARM_GCC = ("arm-none-eabi-gcc", "-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard", "-mthumb")
_COMMON = ("-w", "-fomit-frame-pointer", "-ffp-contract=fast")


def kept(suffix: str, inputs: object, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes, which runs only the first time that these inputs are seen."""
    folder = platformdirs.user_cache_path("canc-benchmarks", ensure_exists=True)
    path = folder / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}{suffix}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def host_library(source: str, compiler: str, flags: Sequence[str]) -> Path:
    """Linked without the flags, as -ffast-math would change how the whole process rounds."""
    driver = ("gcc", "-fno-semantic-interposition") if compiler == "gcc" else _CLANG
    link = ("gcc", "-shared", "-Wl,-Bsymbolic")
    return _build(source, [*driver, "-march=native", "-fPIC", *flags], link, ".so")


def device_image(source: str, compiler: str, flags: Sequence[str], entry: str) -> Path:
    """An image for the emulator that holds only what the function `entry` needs."""
    clang = (*_CLANG, "-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m7+fp_armv8d16", "-fbuiltin", "-isystem")
    driver = _ARM_GCC if compiler == "gcc" else (*clang, _newlib_headers())
    sections = ("-ffunction-sections", "-fdata-sections", "-fno-unwind-tables")
    link = (*_ARM_GCC, "-nostartfiles", "--specs=nosys.specs", f"-Wl,--gc-sections,-Tdata=0x20000000,-e,{entry}")
    return _build(source, [*driver, *sections, *flags], link, ".elf")


def flash_bytes(image: Path) -> int:
    with image.open("rb") as file:
        sections = ELFFile(file).iter_sections("SHT_PROGBITS")
        return sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)


def _build(source: str, compile: Sequence[str], link: Sequence[str], suffix: str) -> Path:
    def make(path: Path) -> None:
        path.with_name("peer.c").write_text(source, encoding="utf-8")
        for command in ([*compile, *_COMMON, "-c", "peer.c", "-o", "peer.o"], [*link, "peer.o", "-lm", "-o", path]):
            subprocess.run(command, cwd=path.parent, check=True, capture_output=True)

    return kept(suffix, (source, compile, link), make)


@functools.cache
def _newlib_headers() -> str:
    library = subprocess.run([_ARM_GCC[0], "-print-file-name=libc.a"], check=True, capture_output=True, text=True)
    return str((Path(library.stdout.strip()).parent / ".." / "include").resolve())
