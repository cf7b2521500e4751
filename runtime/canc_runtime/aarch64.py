"""Running an aarch64 Linux shared library in unicorn: a dynamic loader, and the little of libc that it calls."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import unicorn
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_AARCH64
from unicorn import arm64_const

from canc_runtime.errors import ArtifactError
from canc_runtime.machine import VERIFIER, Argument, copied_in, verify_at

_PAGE = 1 << 12
_LIBC, _STACK, _ARGUMENTS, _LIBRARY = 0x10000, 0x20000000, 0x60000000, 0x100000000
_STACK_SIZE, _ARGUMENTS_SIZE = 8 << 20, 1 << 30
_IMPORTS = {"memcpy": _LIBC, "memmove": _LIBC, "memset": _LIBC + 4}
_VERIFY, _RETURN_ADDRESS = _LIBC + 8, _LIBC + 12
_RETURN = b"\xc0\x03\x5f\xd6"  # ret
_ARGUMENT_REGISTERS = tuple(getattr(arm64_const, f"UC_ARM64_REG_X{number}") for number in range(8))
_RELOCATIONS = {ENUM_RELOC_TYPE_AARCH64[f"R_AARCH64_{name}"] for name in ("RELATIVE", "GLOB_DAT", "JUMP_SLOT", "ABS64")}


class EmulatedLibrary:
    def __init__(self, library: Path) -> None:
        self._cpu: Any = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        self._cpu.ctl_set_cpu_model(arm64_const.UC_CPU_ARM64_MAX)  # a user's profile may name any processor
        self._cpu.mem_map(_STACK, _STACK_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._cpu.mem_map(_ARGUMENTS, _ARGUMENTS_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._cpu.mem_map(_LIBC, _PAGE, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self._cpu.mem_write(_LIBC, 3 * _RETURN)
        for name, function in (("memmove", _memmove), ("memset", _memset)):
            self._cpu.hook_add(unicorn.UC_HOOK_CODE, function, begin=_IMPORTS[name], end=_IMPORTS[name])
        with library.open("rb") as file:
            self._symbols = self._load(ELFFile(file))
        if VERIFIER in self._symbols:
            self._cpu.hook_add(unicorn.UC_HOOK_CODE, _verify, begin=_VERIFY, end=_VERIFY)
            self._cpu.mem_write(self._symbols[VERIFIER], struct.pack("<Q", _VERIFY))

    def call(self, function: str, *arguments: Argument) -> int:
        with copied_in(self._cpu, arguments, _ARGUMENTS) as words:
            stacked = words[len(_ARGUMENT_REGISTERS) :]
            stack = (_STACK + _STACK_SIZE - 8 * len(stacked)) & ~15
            self._cpu.mem_write(stack, struct.pack(f"<{len(stacked)}Q", *stacked))
            self._cpu.reg_write_batch(list(zip(_ARGUMENT_REGISTERS, words, strict=False)))
            self._cpu.reg_write(arm64_const.UC_ARM64_REG_SP, stack)
            self._cpu.reg_write(arm64_const.UC_ARM64_REG_LR, _RETURN_ADDRESS)
            self._cpu.emu_start(self._symbols[function], _RETURN_ADDRESS)
        return int(self._cpu.reg_read(arm64_const.UC_ARM64_REG_W0))

    def _load(self, image: Any) -> dict[str, int]:
        """Map and relocate the library, which has no changing globals. Gives the address of each symbol."""
        segments = list(image.iter_segments("PT_LOAD"))
        end = max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments)
        self._cpu.mem_map(_LIBRARY, -(-end // _PAGE) * _PAGE, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        for segment in segments:
            self._cpu.mem_write(_LIBRARY + segment["p_vaddr"], segment.data())
        symbols = list(image.get_section_by_name(".dynsym").iter_symbols())
        addresses = [_address_of(symbol) for symbol in symbols]
        for section in image.iter_sections("SHT_RELA"):
            for entry in section.iter_relocations():
                if entry["r_info_type"] not in _RELOCATIONS:
                    raise ArtifactError(f"the emulator cannot apply the library's relocation {entry['r_info_type']}")
                address = addresses[entry["r_info_sym"]] + entry["r_addend"]
                self._cpu.mem_write(_LIBRARY + entry["r_offset"], struct.pack("<Q", address))
        return {symbol.name: address for symbol, address in zip(symbols, addresses, strict=True)}


def _address_of(symbol: Any) -> int:
    """The nameless symbol stands for the library's own start."""
    if symbol["st_shndx"] != "SHN_UNDEF" or not symbol.name:
        return int(_LIBRARY + symbol["st_value"])
    if symbol.name not in _IMPORTS:
        raise ArtifactError(f"the library calls {symbol.name}, which the emulator does not have")
    return _IMPORTS[symbol.name]


def _memmove(cpu: Any, *_: object) -> None:
    to, source, size = cpu.reg_read_batch(_ARGUMENT_REGISTERS[:3])
    cpu.mem_write(to, bytes(cpu.mem_read(source, size)))


def _verify(cpu: Any, *_: object) -> None:
    cpu.reg_write(_ARGUMENT_REGISTERS[0], int(verify_at(cpu.mem_read, *cpu.reg_read_batch(_ARGUMENT_REGISTERS[:4]))))


def _memset(cpu: Any, *_: object) -> None:
    to, value, size = cpu.reg_read_batch(_ARGUMENT_REGISTERS[:3])
    cpu.mem_write(to, bytes([value & 0xFF]) * size)
