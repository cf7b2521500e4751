"""Running a Cortex-M firmware image in unicorn, and counting what it executes."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import unicorn
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from unicorn import arm_const

from canc_runtime.machine import Argument, copied_in

_FLASH, _RAM, _ARGUMENTS = 0x00000000, 0x20000000, 0x60000000
_FLASH_SIZE, _RAM_SIZE, _ARGUMENTS_SIZE = 256 << 20, 4 << 20, 1 << 30
_RETURN_ADDRESS = _FLASH + _FLASH_SIZE - 4
_ARGUMENT_REGISTERS = (
    arm_const.UC_ARM_REG_R0,
    arm_const.UC_ARM_REG_R1,
    arm_const.UC_ARM_REG_R2,
    arm_const.UC_ARM_REG_R3,
)
_RETURN = b"\x70\x47"  # bx lr
_FIRST_WIDE_OPCODE = 0xE8  # a Thumb instruction whose high byte is at least this takes four bytes


class Emulator:
    def __init__(self, firmware: Path, processor: str, estimates_cycles: bool = False) -> None:
        self.estimates_cycles = estimates_cycles  # whether cycles.py describes this processor's pipeline
        self._cpu: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)  # UC_MODE_MCLASS loses doubles
        self._cpu.ctl_set_cpu_model(getattr(arm_const, f"UC_CPU_ARM_{processor}"))
        self._cpu.mem_map(_FLASH, _FLASH_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self._cpu.mem_map(_RAM, _RAM_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._cpu.mem_map(_ARGUMENTS, _ARGUMENTS_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        with firmware.open("rb") as file:
            image = ELFFile(file)
            for segment in image.iter_segments("PT_LOAD"):
                self._cpu.mem_write(segment["p_vaddr"], segment.data())
            symbols = image.get_section_by_name(".symtab")
            assert isinstance(symbols, SymbolTableSection)
            self._functions = {
                symbol.name: range(symbol["st_value"] & ~1, (symbol["st_value"] & ~1) + symbol["st_size"])
                for symbol in symbols.iter_symbols()
                if symbol["st_info"]["type"] == "STT_FUNC"
            }

    def call(self, function: str, *arguments: Argument) -> int:
        with copied_in(self._cpu, arguments, _ARGUMENTS) as words:
            stacked = words[len(_ARGUMENT_REGISTERS) :]
            stack = (_RAM + _RAM_SIZE - 4 * len(stacked)) & ~7
            self._cpu.mem_write(stack, struct.pack(f"<{len(stacked)}I", *stacked))
            for register, word in zip(_ARGUMENT_REGISTERS, words, strict=False):
                self._cpu.reg_write(register, word)
            self._cpu.reg_write(arm_const.UC_ARM_REG_SP, stack)
            self._cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | 1)
            self._cpu.emu_start(self._functions[function].start | 1, _RETURN_ADDRESS)
        return int(self._cpu.reg_read(arm_const.UC_ARM_REG_R0))

    @contextmanager
    def counting(self, *functions: str, cycles: bool = False) -> Iterator[dict[str, list[int]]]:
        """Count the instructions, or estimate the cycles, in each call of these functions, their callees included.

        The lists fill as calls run inside the `with` block.
        """
        counts: dict[str, list[int]] = {name: [] for name in functions}
        entries = {self._functions[name].start: counts[name] for name in functions}
        cost_of = self._cycle_meter() if cycles else functools.cache(self._instructions_in)
        current: list[int] | None = None
        return_address = 0

        def on_block(cpu: unicorn.Uc, address: int, size: int, _: None) -> None:
            nonlocal current, return_address
            if address == return_address:
                current = None
            if current is None:
                current = entries.get(address)
                if current is None:
                    return
                return_address = cpu.reg_read(arm_const.UC_ARM_REG_LR) & ~1
                current.append(0)
            elif return_address == _RETURN_ADDRESS and address in entries:
                current = entries[address]
                current.append(0)
            current[-1] += cost_of(address, size)

        self._cpu.ctl_flush_tb()  # code translated without the hook would not call it
        hook = self._cpu.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        try:
            yield counts
        finally:
            self._cpu.hook_del(hook)
            self._cpu.ctl_flush_tb()

    @contextmanager
    def skipping(self, *functions: str) -> Iterator[None]:
        """Make these functions return at once, for a count that has no need to run them again and again."""
        starts = [self._functions[name].start for name in functions]
        originals = [bytes(self._cpu.mem_read(start, len(_RETURN))) for start in starts]
        self._patch(starts, [_RETURN] * len(starts))
        try:
            yield
        finally:
            self._patch(starts, originals)

    def _patch(self, addresses: list[int], codes: list[bytes]) -> None:
        for address, code in zip(addresses, codes, strict=True):
            self._cpu.mem_write(address, code)
        self._cpu.ctl_flush_tb()

    def _cycle_meter(self) -> Callable[[int, int], int]:
        """Gives the cycles that each block adds to those before it."""
        from canc_runtime.cycles import State, advance  # capstone is slow to import

        numbers = {State(): 0}  # a number is quicker to hash than a state
        states, last = list(numbers), 0

        @functools.cache
        def after(address: int, size: int, number: int) -> tuple[int, int]:
            cycles, state = advance(bytes(self._cpu.mem_read(address, size)), states[number])
            if numbers.setdefault(state, len(states)) == len(states):
                states.append(state)
            return cycles, numbers[state]

        def meter(address: int, size: int) -> int:
            nonlocal last
            cycles, last = after(address, size, last)
            return cycles

        return meter

    def _instructions_in(self, address: int, size: int) -> int:
        code, offset, count = self._cpu.mem_read(address, size), 0, 0
        while offset < size:
            offset += 4 if code[offset + 1] >= _FIRST_WIDE_OPCODE else 2
            count += 1
        return count
