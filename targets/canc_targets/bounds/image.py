"""A linked Thumb image: its constant bytes, its functions, and which of their bytes are code."""

from __future__ import annotations

import bisect
import io
from collections.abc import Iterator

import capstone
import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

_THUMB = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_V8)
_SYMBOL = np.dtype("<u4, <u4, <u4, u1, u1, <u2")  # pyelftools takes 50 us over each, and a forest has thousands
_FUNCTION = 2

Line = tuple[int, int, str, str]  # address, size, mnemonic and operands


class UnboundedError(Exception):
    """The analysis cannot prove a bound. It says why."""


class Image:
    def __init__(self, content: bytes) -> None:
        elf = ELFFile(io.BytesIO(content))
        sections = {section.name: section for section in elf.iter_sections()}
        fixed = [
            section
            for section in sections.values()
            if section["sh_flags"] & (SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE) == SH_FLAGS.SHF_ALLOC
        ]
        self.flash = bytearray(max(section["sh_addr"] + section["sh_size"] for section in fixed))
        for section in fixed:
            self.flash[section["sh_addr"] : section["sh_addr"] + section["sh_size"]] = section.data()
        self.bytes = np.frombuffer(self.flash, np.uint8)
        self.starts: dict[str, int] = {}
        self.names: dict[int, str] = {}
        self._ends: dict[int, int] = {}
        self._is_code: dict[int, bool] = {}
        strings = sections[".strtab"].data()
        for at, value, size, kind, _, _ in np.frombuffer(sections[".symtab"].data(), _SYMBOL).tolist():
            name = strings[at : strings.index(0, at)].decode()
            if name.startswith(("$t", "$d")):
                self._is_code[value] = self._is_code.get(value, False) or name[1] == "t"
            elif kind & 15 == _FUNCTION:
                start = self.starts[name] = value & ~1
                self.names[start] = name
                self._ends[start] = max(start + size, self._ends.get(start, 0))
        self._marks = sorted([*self._is_code, len(self.flash)])

    def extent(self, start: int) -> range:
        if start not in self._ends:
            raise UnboundedError(f"a call goes to {start:#x}, where no function starts")
        return range(start, self._ends[start])

    def lines(self, start: int) -> Iterator[Line]:
        at, end = start, self.extent(start).stop
        while at < end:
            stop = min(end, self.next_mark(at))
            if self._is_code.get(at, True):
                yield from _THUMB.disasm_lite(bytes(self.flash[at:stop]), at)
            at = stop

    def next_mark(self, address: int) -> int:
        """Where code next turns to data, or data to code."""
        return self._marks[bisect.bisect_right(self._marks, address)]

    def read(self, address: int, size: int) -> int:
        return int.from_bytes(self.flash[address : address + size], "little")
