"""What each Thumb instruction does to the integer registers, the flags and memory.

Floats and packed arithmetic are not followed: their results are unknown. An instruction that is not listed is refused.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from canc_targets.bounds.conditions import Compared, carry
from canc_targets.bounds.image import UnboundedError
from canc_targets.bounds.memory import Memory
from canc_targets.bounds.state import FLAGS, LR, NO_FLAGS, PC, SP, Flags, State
from canc_targets.bounds.values import ON_STACK, WORD, Cases, Operation, Value, compute, one_of, signed, within_mask

REGISTERS = {f"r{n}": n for n in range(13)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "sp": SP, "lr": LR, "pc": PC}
Run = Callable[[State, Memory], None]
Reader = Callable[[State], Value]


class Effect(NamedTuple):
    run: Run
    reads: int  # masks of registers
    writes: int
    stores: bool = False
    compared: Compared = (0, 0)
    copies: bool = False  # one register to another


def _amount(count: Any) -> Any:
    count = count & 255
    return count - (count - 32) * (count > 32)


_BINARY: dict[str, Operation] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsb": lambda a, b: b - a,
    "mul": operator.mul,
    "and": operator.and_,
    "orr": operator.or_,
    "eor": operator.xor,
    "bic": lambda a, b: a & ~b,
    "orn": lambda a, b: a | ~b,
    "lsl": lambda a, b: a << _amount(b),
    "lsr": lambda a, b: a >> _amount(b),
    "asr": lambda a, b: signed(a) >> _amount(b),
    "ror": lambda a, b: a >> (b & 31) | a << 32 - (b & 31),
    "udiv": lambda a, b: a // (b + (b == 0)) * (b != 0),
    "smulbb": lambda a, b: signed(a, 16) * signed(b, 16),
    "sext": lambda a, bits: signed(a, bits),
}
_EXTENSIONS = {"uxtb": ("and", 0xFF), "uxth": ("and", 0xFFFF), "sxtb": ("sext", 8), "sxth": ("sext", 16)}
_COMPARISONS = {"cmp": "sub", "cmn": "add", "tst": "and", "teq": "eor"}
_ALIASES = {"addw": "add", "subw": "sub", "movw": "mov", "ldmia": "ldm", "stmia": "stm"}
_SETS_FLAGS = {f"{name}s" for name in (*_BINARY, "mov", "mvn", "adc", "sbc", "rrx")}
_IDLE = re.compile(r"nop|pl[di]|[di][sm]b")
_TWO_RESULTS = re.compile(r"[su]mull|[su]mlal|umaal|smlsld")
_ONE_RESULT = re.compile(
    r"[su]?[qh]?(d?add|d?sub|asx|sax)|sm(ul|la|ls|ua|us|m)|[su]sat|[su]xt|pkh|sel$|rev|rbit|rrx|bf[ic]|sdiv|usad|mrs"
)
_ACCESS = re.compile(r"(ldr|str)(s?)([bhd]?)$")
_OPERAND = re.compile(r"(?:\[.*?\]!?|\{.*?\}|[^,\s][^,]*)")


def apply(name: str, first: Value, second: Value, state: State) -> Value:
    result = compute(_BINARY[name], first, second, state.possible)
    if result is None or result is ON_STACK:
        if name in ("and", "bic") and type(first) is int:
            return within_mask(first) or result
        if name in ("and", "bic", "lsr") and type(second) is int:
            return within_mask(_BINARY[name](WORD, second)) or result
    return result


def _mask(texts: Iterable[str]) -> int:
    return sum({1 << REGISTERS[word] for text in texts for word in re.findall(r"\w+", text) if word in REGISTERS})


def _reader(operands: list[str]) -> Reader:
    """Of a constant, or of a register and perhaps its shift."""
    if operands[0].startswith("#"):
        constant = int(operands[0][1:], 0) & WORD
        if operands[1:]:
            raise UnboundedError(f"the operand `{', '.join(operands)}` is not known to the analysis")
        return lambda _: constant
    number = REGISTERS[operands[0]]
    if not operands[1:]:
        return lambda state: state.registers[number]
    if operands[1] == "rrx":
        return lambda _: None
    shift, count = operands[1].split()
    amount = _reader([count])
    return lambda state: apply(shift, state.registers[number], amount(state), state)


def _binary(name: str, first: Reader, second: Reader) -> Reader:
    return lambda state: apply(name, first(state), second(state), state)


def _constant(value: int) -> Reader:
    return lambda _: value


@functools.lru_cache(maxsize=1 << 16)
def effect_of(name: str, text: str) -> Effect | None:
    """None where it changes nothing that is followed. `name` has no condition, and `text` does not read pc."""
    name, operands = _ALIASES.get(name, name), _OPERAND.findall(text)
    if name in ("push", "pop", "vpush", "vpop"):
        return _several(name.replace("push", "stmdb").replace("pop", "ldm"), ["sp!", *operands])
    if name.lstrip("v").startswith(("ldm", "stm")):
        return _several(name, operands)
    if name == "vstr" or _ACCESS.match(name):
        return _access(name, operands)
    if name.startswith("v"):
        results = operands[: 1 + (len(operands) > 2)] if name in ("vmov", "vmrs") and operands[0] in REGISTERS else []
        return _forgetting(_mask(results) | text.lower().startswith("apsr") << FLAGS)
    if _IDLE.match(name):
        return None
    if name in _COMPARISONS:
        return _comparison(_COMPARISONS[name], operands)
    sets_flags = name in _SETS_FLAGS
    name = name[:-1] if sets_flags else name
    if modelled := _arithmetic(name, operands, sets_flags):
        return modelled
    if _TWO_RESULTS.match(name) or _ONE_RESULT.match(name):
        return _forgetting(_mask(operands[: 2 if _TWO_RESULTS.match(name) else 1]) | sets_flags << FLAGS)
    raise UnboundedError(f"the instruction `{name} {text}` is not known to the analysis")


def _forgetting(writes: int) -> Effect | None:
    numbers = [number for number in range(FLAGS) if writes >> number & 1]

    def run(state: State, _: Memory) -> None:
        for number in numbers:
            state.registers[number] = None
        if writes >> FLAGS:
            state.flags = NO_FLAGS

    return Effect(run, 0, writes) if writes else None


def _comparison(name: str, operands: list[str]) -> Effect:
    first, second = _reader(operands[:1]), _reader(operands[1:])

    def run(state: State, _: Memory) -> None:
        if name in ("sub", "add"):
            state.flags = Flags(name, first(state), second(state))
        else:
            state.flags = Flags("result", apply(name, first(state), second(state), state), 0)

    compared = _mask(operands[:1]), 0 if operands[2:] else _mask(operands[1:])
    return Effect(run, _mask(operands), 1 << FLAGS, compared=compared)


def _arithmetic(name: str, operands: list[str], sets_flags: bool) -> Effect | None:
    if operands[0] not in REGISTERS:
        return None
    target, sources = REGISTERS[operands[0]], operands[1:]
    if name == "movt" or (name in (*_BINARY, "adc", "sbc") and len(sources) == 1):
        sources = operands
    if not (result := _result(name, sources)):
        return None
    sides = [_reader(sources[:1]), _reader(sources[1:])] if name in ("add", "sub", "rsb") else []
    first, second = (sides[::-1] if name == "rsb" else sides) or (None, None)
    kind = "add" if name == "add" else "sub"

    def run(state: State, _: Memory) -> None:
        state.registers[target] = result(state)

    def run_with_flags(state: State, _: Memory) -> None:
        value = result(state)
        state.flags = Flags(kind, first(state), second(state)) if first and second else Flags("result", value, 0)
        state.registers[target] = value

    reads = _mask(sources) | (name in ("adc", "sbc")) << FLAGS
    copies = name == "mov" and len(sources) == 1 and bool(reads)
    return Effect(run_with_flags if sets_flags else run, reads, 1 << target | sets_flags << FLAGS, copies=copies)


def _result(name: str, sources: list[str]) -> Reader | None:
    def each() -> list[Reader]:
        return [_reader([source]) for source in sources]

    if name in _BINARY:
        return _binary(name, _reader(sources[:1]), _reader(sources[1:]))
    if name in _EXTENSIONS:
        return _binary(_EXTENSIONS[name][0], _reader(sources), _constant(_EXTENSIONS[name][1]))
    match name:
        case "mov":
            return _reader(sources)
        case "mvn":
            return _binary("eor", _reader(sources), _constant(WORD))
        case "movt":
            low = _binary("and", _reader(sources[:1]), _constant(0xFFFF))
            return _binary("orr", low, _constant(int(sources[1][1:], 0) << 16))
        case "adc" | "sbc":
            second = _reader(sources[1:]) if name == "adc" else _binary("eor", _reader(sources[1:]), _constant(WORD))
            if name == "sbc" and sources[:1] == sources[1:]:
                return _binary("sub", carry, _constant(1))
            return _binary("add", _binary("add", _reader(sources[:1]), second), carry)
        case "mla" | "mls" | "smlabb":
            first, second, total = each()
            product = _binary("smulbb" if name == "smlabb" else "mul", first, second)
            return _binary("sub" if name == "mls" else "add", total, product)
        case "uxtab" | "uxtah" | "sxtab" | "sxtah":
            extend, argument = _EXTENSIONS[name.replace("a", "")]
            return _binary("add", _reader(sources[:1]), _binary(extend, _reader(sources[1:]), _constant(argument)))
        case "ubfx" | "sbfx":
            shifted, width = _binary("lsr", *each()[:2]), int(sources[2][1:], 0)
            field = _binary("and", shifted, _constant((1 << width) - 1))
            return field if name == "ubfx" else _binary("sext", field, _constant(width))
        case "clz":
            return functools.partial(_leading_zeros, each()[0])
    return None


def _leading_zeros(source: Reader, state: State) -> Value:
    if isinstance(value := source(state), Cases):
        return Cases(value.choice, 32 - np.frexp(value.values)[1].astype(np.int64))
    return 32 - value.bit_length() if isinstance(value, int) else one_of(np.arange(33))


def _access(name: str, operands: list[str]) -> Effect:
    at = next(place for place, operand in enumerate(operands) if operand.startswith("["))
    inside, after = operands[at].strip("[]!").split(", "), operands[at + 1 :]
    base, writes_back = _reader(inside[:1]), bool(after) or operands[at].endswith("!")
    moved = _binary("add", base, _reader(after or inside[1:])) if after or inside[1:] else base
    address = base if after else moved
    if name == "vstr":
        is_load, is_signed, size, numbers = False, False, 8 if operands[0][0] == "d" else 4, [None]
    else:
        kind, sign, width = _ACCESS.findall(name)[0]
        is_load, is_signed, size = kind == "ldr", bool(sign), {"b": 1, "h": 2}.get(width, 4)
        numbers = [REGISTERS[operand] for operand in operands[:at]]  # type: ignore[misc]
    back = (REGISTERS[inside[0]], moved) if writes_back else None
    return _transfer(is_load, address, numbers, size, is_signed, back, _mask(operands[at:]))


def _several(name: str, operands: list[str]) -> Effect | None:
    listed, base = operands[1].strip("{}").split(", "), operands[0].rstrip("!")
    is_float, is_load, descends = name[0] == "v", "ldm" in name, name.endswith("db")
    total = len(listed) * (8 if listed[0][0] == "d" else 4)
    moved = _binary("sub" if descends else "add", _reader([base]), _constant(total))
    back = (REGISTERS[base], moved) if operands[0].endswith("!") else None
    numbers: list[Any] = [None] * (not is_load) if is_float else [REGISTERS[register] for register in listed]
    address = moved if descends else _reader([base])
    return _transfer(is_load, address, numbers, total if is_float else 4, False, back, _mask([base]))


def _transfer(
    is_load: bool,
    address: Reader,
    numbers: list[Any],
    size: int,
    is_signed: bool,
    back: tuple[int, Reader] | None,
    reads: int,
) -> Effect:
    """Of registers at consecutive addresses. None among `numbers` stands for floats."""

    def run(state: State, memory: Memory) -> None:
        registers, start = state.registers, address(state) if numbers else None
        moved = back[1](state) if back else None
        for place, number in enumerate(numbers):
            at = apply("add", start, place * size, state) if place else start
            if not is_load:
                memory.store(state, at, size, None if number is None else registers[number])
            elif is_signed:
                registers[number] = apply("sext", memory.load(state, at, size), 8 * size, state)
            else:
                registers[number] = memory.load(state, at, size)
        if back:
            registers[back[0]] = moved

    listed, written_back = sum(1 << number for number in numbers if number is not None), 1 << back[0] if back else 0
    return Effect(run, reads | listed * (not is_load), written_back | listed * is_load, stores=not is_load)
