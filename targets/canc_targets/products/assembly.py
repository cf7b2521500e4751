"""Thumb assembly as nested loops of instructions that name the floats they move. Pointers follow by themselves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

FLOAT_REGISTERS = 32
CORE_REGISTERS = 12  # that clang and gcc can both spare, with or without a frame pointer

_FARTHEST_SINGLE = 255  # floats from its pointer, for VLDR and VSTR
_INSTRUCTIONS_A_LINE = 4


class Burst(NamedTuple):
    """Moves registers from `first` on. The offset is in floats, and holds in the first round of every loop."""

    pointer: str
    offset: int
    first: int
    size: int
    stores: bool = False


class Loop(NamedTuple):
    rounds: int
    strides: Mapping[str, int]  # how far each pointer's offsets move in a round, if they do
    body: Sequence[Step]


Step = str | Burst | Loop


def repeated(rounds: int, strides: Mapping[str, int], body: Sequence[Step]) -> list[Step]:
    return [Loop(rounds, strides, body)] if rounds > 1 else list(body) * rounds


def register_list(first: int, count: int) -> str:
    return f"{{s{first}}}" if count == 1 else f"{{s{first}-s{first + count - 1}}}"


def take_if(value: str, other: str, left: str, condition: str, right: str, fpv5: bool) -> tuple[str, ...]:
    """`value` becomes `other` if the comparison holds."""
    comparing = f"vcmp.f32 {left},{right}", "vmrs APSR_nzcv,fpscr"
    if fpv5:
        return *comparing, f"vsel{condition}.f32 {value},{other},{value}"
    return *comparing, f"it {condition}", f"vmov{condition}.f32 {value},{other}"


def take_larger(value: str, other: str, fpv5: bool) -> tuple[str, ...]:
    """Passes over a NaN in `other`. The two forms differ for a NaN in `value` alone, and for -0 against 0."""
    return (f"vmaxnm.f32 {value},{value},{other}",) if fpv5 else take_if(value, other, other, "gt", value, fpv5)


@dataclass
class Assembly:
    lines: list[str] = field(default_factory=list)
    instructions: int = 0  # that one call runs
    words: int = 0  # that it loads and stores
    counters: int = 0
    floats: int = 0  # registers that it may change: those of its bursts, and one more
    _at: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(steps: Sequence[Step]) -> Assembly:
        assembly = Assembly()
        assembly._add(steps, 1, 0)
        return assembly

    @property
    def core_registers(self) -> int:
        return self.counters + len(self._at)

    def statement(self, **starts: str) -> list[str]:
        """A C block. A pointer starts at the variable named by its first letter, unless `starts` has other C for it."""
        counters = [f"n{depth}" for depth in range(self.counters)]
        operands = [f'[{name}] "+r"({name}_at)' for name in self._at] + [f'[{n}] "=&r"({n})' for n in counters]
        lines = (self.lines[at : at + _INSTRUCTIONS_A_LINE] for at in range(0, len(self.lines), _INSTRUCTIONS_A_LINE))
        return [
            "{",
            f"  const float {', '.join(f'*{name}_at = {starts.get(name[0], name[0])}' for name in self._at)};",
            *([f"  uint32_t {', '.join(counters)};"] if counters else []),
            "  __asm__ volatile(",
            *(f'      "{"; ".join(line)}\\n"' for line in lines),
            f"      : {', '.join(operands)}",
            "      :",
            '      : "cc", "memory", ' + ", ".join(f'"s{number}"' for number in range(self.floats)) + ");",
            "}",
        ]

    def _add(self, steps: Sequence[Step], times: int, depth: int) -> None:
        for index, step in enumerate(steps):
            if isinstance(step, str):
                self._emit(step, times)
            elif isinstance(step, Burst):
                following = steps[index + 1] if index + 1 < len(steps) else None
                self._burst(step, times, is_read_again=isinstance(following, Burst) and following[:2] == step[:2])
            else:
                self._loop(step, times, depth)

    def _emit(self, line: str, times: int) -> None:
        self.lines.append(line)
        self.instructions += times

    def _burst(self, burst: Burst, times: int, is_read_again: bool) -> None:
        pointer, offset, first, size, stores = burst
        self.words += times * size
        self.floats = max(self.floats, min(first + size + 1, FLOAT_REGISTERS))
        distance = offset - self._at.setdefault(pointer, 0)
        if size == 1 and 0 < abs(distance) <= _FARTHEST_SINGLE:
            self._emit(f"{'vstr' if stores else 'vldr'} s{first},[%[{pointer}],#{4 * distance}]", times)
            return
        self._seek(pointer, offset, times)
        registers = register_list(first, size)
        self._emit(f"{'vstmia' if stores else 'vldmia'} %[{pointer}]{'!' * (not is_read_again)},{registers}", times)
        self._at[pointer] += 0 if is_read_again else size

    def _loop(self, loop: Loop, times: int, depth: int) -> None:
        entries = {burst.pointer: burst.offset for burst in reversed(list(_bursts(loop.body)))}
        for pointer, offset in entries.items():
            self._seek(pointer, offset, times)
        counter, self.counters = f"%[n{depth}]", max(self.counters, depth + 1)
        self._emit(f"movw {counter},#{loop.rounds & 0xFFFF}", times)
        if loop.rounds >> 16:
            self._emit(f"movt {counter},#{loop.rounds >> 16}", times)
        self.lines.append(f"{depth + 1}:")
        self._add(loop.body, times * loop.rounds, depth + 1)
        for pointer, offset in entries.items():
            stride = loop.strides.get(pointer[0], 0)
            self._seek(pointer, offset + stride, times * loop.rounds)
            self._at[pointer] = offset + loop.rounds * stride
        self._emit(f"subs {counter},#1", times * loop.rounds)
        self._emit(f"bne {depth + 1}b", times * loop.rounds)

    def _seek(self, pointer: str, offset: int, times: int) -> None:
        """An immediate is any 12 low bits, or 8 bits anywhere."""
        distance, self._at[pointer] = 4 * (offset - self._at.get(pointer, 0)), offset
        name = "add" if distance > 0 else "sub"
        for suffix, mask in (("w", 0xFFF), ("", 0xFF << 12), ("", 0xFF << 20), ("", 0xF << 28)):
            if part := abs(distance) & mask:
                self._emit(f"{name}{suffix} %[{pointer}],%[{pointer}],#{part}", times)


def _bursts(steps: Sequence[Step]) -> Iterator[Burst]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _bursts(step.body)
        elif isinstance(step, Burst):
            yield step
