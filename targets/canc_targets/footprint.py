"""Flash and stack use, read from object files."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from elftools.common.construct_utils import ULEB128
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

# On x86-64 a call pushes its return address, and a leaf may use 128 bytes below the stack pointer.
_CALL_BYTES = {"x64": 8, "ARM": 0, "AArch64": 0}
_RED_ZONE = {"x64": 128, "ARM": 0, "AArch64": 0}

# These of the compiler's routines are assembly, so it records no frame for them.
_PUSHED_BYTES = {".text.__aeabi_uidivmod": 8, ".text.__aeabi_idivmod": 8}
_PUSHED_BYTES |= {".text.__aeabi_uldivmod": 24, ".text.__aeabi_ldivmod": 24}

_Section = tuple[int, int]  # the numbers of an object file and of a section in it


def section_sizes(object_file: Path) -> dict[str, int]:
    """The bytes of each section that ends up in flash. Each function and table has its own."""
    sizes: dict[str, int] = {}
    with object_file.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and not section.name.startswith((".ARM.ex", ".eh_frame")):
                sizes[section.name] = sizes.get(section.name, 0) + section["sh_size"]
    return sizes


def stack_bytes(object_files: Sequence[Path], function: str) -> int:
    """The deepest stack that `function` can reach: the compiler's frame sizes along its longest chain of calls."""
    frames: dict[_Section, int] = {}
    callees: dict[_Section, list[_Section | str]] = {}
    exported: dict[str, _Section] = {}
    for number, path in enumerate(object_files):
        with path.open("rb") as file:
            elf = ELFFile(file)
            architecture = elf.get_machine_arch()
            symbols = [symbol for table in elf.iter_sections("SHT_SYMTAB") for symbol in table.iter_symbols()]  # type: ignore[attr-defined]
            exported |= {s.name: (number, s["st_shndx"]) for s in symbols if _is_exported(s.entry)}
            for section in elf.iter_sections():
                if section.name == ".stack_sizes":
                    size = ULEB128("size").parse(section.data()[elf.elfclass // 8 :])
                    size += _PUSHED_BYTES.get(elf.get_section(section["sh_link"]).name, 0)
                    frames[number, section["sh_link"]] = size + _CALL_BYTES[architecture]
                elif isinstance(section, RelocationSection):
                    targets = [symbols[entry["r_info_sym"]] for entry in section.iter_relocations()]
                    callees[number, section["sh_info"]] = [
                        symbol.name if symbol["st_shndx"] == "SHN_UNDEF" else (number, symbol["st_shndx"])
                        for symbol in targets
                    ]

    @functools.cache
    def depth(section: _Section) -> int:
        called = [exported.get(name) if isinstance(name, str) else name for name in callees.get(section, [])]
        return frames[section] + max((depth(c) for c in called if c in frames and c != section), default=0)

    return depth(exported[function]) + _RED_ZONE[architecture]


def _is_exported(symbol: dict) -> bool:
    return symbol["st_info"]["bind"] == "STB_GLOBAL" and symbol["st_shndx"] != "SHN_UNDEF"
