"""An estimate of Cortex-M7 cycles: two instructions a cycle, in order, waiting for units and operands.

Latencies follow LLVM's scheduling model. Memory never waits, every branch is predicted and, unlike in llvm-mca,
a quick instruction may finish ahead of a slow one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import capstone

_THUMB = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_V8)
_WIDTH = 2
_FOR_ALU = "late "  # the ALUs work a stage after the other units, and so get a loaded value a cycle sooner
_UNITS = {"alu": 2, "load": 2, "store": 1, "mac": 1, "simd": 1, "float": 1, "float port": 2, "branch": 1}
_CONDITION = "(?:eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_ALIASES = {"sb": "r9", "sl": "r10", "fp": "r11", "ip": "r12", "apsr_nzcv": "flags"}
_REGISTER = re.compile(r"\b(?:[rsd]\d+|sb|sl|fp|ip|sp|lr|apsr_nzcv|fpscr)\b")


class _Kind(NamedTuple):
    mnemonic: str
    units: tuple[str, ...]
    latency: int
    results: int = 1  # how many of the first registers it writes
    late_sum: int | None = None  # it also reads those, this many cycles after it starts
    holds: int = 1  # cycles for which it keeps its units


_FLOAT = ("float", "float port")
_KINDS = (  # the first that matches
    _Kind(r"v(fn?m|n?ml)[as].*f64", _FLOAT, 11, late_sum=3, holds=4),
    _Kind(r"v(fn?m|n?ml)[as]", _FLOAT, 6, late_sum=3),
    _Kind(r"v(div|sqrt).*f64", _FLOAT, 30, holds=29),
    _Kind(r"v(div|sqrt)", _FLOAT, 14, holds=14),
    _Kind(r"vcmp", _FLOAT, 1, results=0),
    _Kind(r"vmrs", _FLOAT, 1),
    _Kind(r"vldr|vldm|vpop", ("load", "float port"), 2),
    _Kind(r"vstr|vstm|vpush", ("store", "float port"), 1, results=0),
    _Kind(r"vmov", ("float port",), 2),
    _Kind(r"vsel", _FLOAT, 4),
    _Kind(r"v", _FLOAT, 3),
    _Kind(r"ldrd", ("load", "load"), 2, results=2),
    _Kind(r"ldrs?[bh](?![si])", ("load",), 3),
    _Kind(r"ld|pop", ("load",), 2),
    _Kind(r"st|push", ("store",), 1, results=0),
    _Kind(r"[su]mlal|smlsld|umaal", ("mac",), 2, results=2, late_sum=1),
    _Kind(r"[su]mull", ("mac",), 2, results=2),
    _Kind(r"mul|ml[as]|smu|sml|smm", ("mac",), 2),
    _Kind(r"[su]div", ("alu", "alu"), 7, holds=7),
    _Kind(r"[su]sat", ("alu", "simd"), 3),
    _Kind(r"bf[ic]|movt", ("alu",), 1, late_sum=0),
    _Kind(r"[su]bfx|pkh|sel|[su]xta|[su]?[qh]?(add|sub)(8|16)|q", ("alu", "simd"), 2),
    _Kind(r"[su]xt", ("alu", "simd"), 1),
    _Kind(rf"(b|bl|bx|blx){_CONDITION}?(\.|$)|cbn?z|tb[bh]", ("branch",), 1, results=0),
    _Kind(r"cm[pn]|tst|teq", ("alu",), 1, results=0),
    _Kind(r"it|nop", (), 1, results=0),
    _Kind(r"(add|sub|rsb|adc|sbc|and|orr|eor|bic|mul|ls[lr]|asr)", ("alu",), 1),
    _Kind(r"", ("alu",), 1),
)


class _Step(NamedTuple):
    units: tuple[str, ...]
    holds: int
    reads: tuple[tuple[str, int], ...]  # each register, and how long after the start it is needed
    writes: tuple[tuple[str, int], ...]  # and how long after the start it is ready


class State(NamedTuple):
    """What one block leaves for the next, in cycles from now."""

    issued: int = 0
    busy: tuple[tuple[str, int], ...] = ()  # one entry for each unit that is taken
    pending: tuple[tuple[str, int], ...] = ()  # registers


@functools.lru_cache(maxsize=1 << 16)
def advance(code: bytes, state: State) -> tuple[int, State]:
    """The cycles that this run of Thumb instructions adds, and the state after it."""
    now, issued, busy, ready = 0, state.issued, list(state.busy), dict(state.pending)
    for step in _steps(code):
        start = max([now + (issued == _WIDTH), *(ready.get(name, 0) - late for name, late in step.reads)])
        while any(
            step.units.count(unit) + sum(name == unit and until > start for name, until in busy) > _UNITS[unit]
            for unit in step.units
        ):
            start += 1
        issued, now = (issued if start == now else 0) + 1, start
        busy = [entry for entry in busy if entry[1] > now] + [(unit, now + step.holds) for unit in step.units]
        for name, latency in step.writes:
            ready[name], ready[_FOR_ALU + name] = now + latency, now + latency - ("load" in step.units)
    pending = sorted((name, at - now) for name, at in ready.items() if at > now)
    return now, State(issued, tuple((unit, until - now) for unit, until in busy), tuple(pending))


@functools.lru_cache(maxsize=1 << 14)
def _steps(code: bytes) -> list[_Step]:
    return [step for *_, name, operands in _THUMB.disasm_lite(code, 0) for step in _split(name, operands)]


@functools.cache
def _kind(mnemonic: str) -> _Kind:
    return next(kind for kind in _KINDS if re.match(kind.mnemonic, mnemonic))


def _registers(text: str) -> list[str]:
    names = [_ALIASES.get(name, name) for name in _REGISTER.findall(text)]
    halves = ([f"s{2 * int(name[1:]) + half}" for half in (0, 1)] if name[0] == "d" else [name] for name in names)
    return [name for pair in halves for name in pair]


def _split(mnemonic: str, operands: str) -> Iterator[_Step]:
    kind = _kind(mnemonic)
    if "{" in operands:  # a burst moves two words a cycle, and keeps the unit
        base, _, listed = operands.partition("{")
        words = _registers(listed) or ["pc"]
        units = ("load", "load") if kind.results else ("store",)
        for pair in (words[at : at + 2] for at in range(0, len(words), 2)):
            needed = [*_registers(base), *(() if kind.results else pair)]
            writes = tuple((name, kind.latency) for name in pair if kind.results)
            ports = ("float port",) * len(pair) * (mnemonic[0] == "v")
            yield _Step(units + ports, 1, tuple((name, 0) for name in needed), writes)
        return

    parts = operands.split(",")
    written, read = (_registers(",".join(part)) for part in (parts[: kind.results], parts[kind.results :]))
    in_place = len(parts) == 2 and kind is _KINDS[-2]
    reads = [(_FOR_ALU * (kind.units == ("alu",)) + name, 0) for name in read + written * in_place]
    if kind.units == ("mac",) and len(read) == 3:
        reads[2] = (read[2], 1)  # a sum is needed last
    if kind.units[:1] == ("store",):
        reads[0] = (read[0], 2)  # and so is what a store writes
    reads += [(name, kind.late_sum) for name in written if kind.late_sum is not None]
    stem = mnemonic.partition(".")[0]
    if kind.units != ("branch",) and re.fullmatch(f"...+{_CONDITION}", stem) and not re.match("muls|lsls|movs", stem):
        reads.append(("flags", 0))
    if re.fullmatch(r"cm[pn]|tst|teq|(add|sub|rsb|and|orr|eor|bic|ls[lr]|asr|mov)s", stem):
        written.append("flags")
    if stem.startswith("vcmp"):
        written.append("fpscr")
    yield _Step(kind.units, kind.holds, tuple(reads), tuple((name, kind.latency) for name in written))
