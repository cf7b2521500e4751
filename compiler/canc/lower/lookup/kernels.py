"""The C of a look-up. One text serves vectors and single values: see canc_lookup.h."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import Function, block, loop, nested
from canc.lower.code.program import Program, Tensor
from canc.lower.code.values import c_literal, c_type
from canc.lower.integer.function import level_tensor
from canc.lower.lookup.bits import FIXED
from canc.lower.lookup.tables import Lookup

_SPARE_BYTES = 12  # patterns are read in words, and a run's last group reaches past it
_BITS_A_WORD = 4
# The outputs whose sums stay in registers together.
_FLOAT_REGISTERS = 24
_INTEGER_REGISTERS = 8
_VECTORS = 4
_TWICE = "#pragma GCC unroll 2"
_UNROLLED = "#pragma GCC unroll 32"


def lower_lookup(lookup: Lookup, source: Tensor, shape: tuple[int, ...], program: Program) -> Tensor:
    program.headers.add("canc_lookup.h")
    frame = Tensor.variable(((len(lookup.frame) + _SPARE_BYTES + 3) // 4 * 4,), "uint8")
    _fill_frame(lookup, source, frame, program)
    result = Tensor.variable(shape) if lookup.shift is None else level_tensor(math.prod(shape), program)
    _Rows(lookup, program).write(frame, result)
    return result


def _narrow(values: NDArray[np.intp] | list[int]) -> Tensor:
    return Tensor.constant(np.asarray(values, np.uint16 if np.max(values, initial=0) < 1 << 16 else np.int32))


def _fill_frame(lookup: Lookup, source: Tensor, frame: Tensor, program: Program) -> None:
    """In runs of one length, each of which is adjacent both in the source and in the frame."""
    function, (size,) = Function(), frame.shape
    targets = np.flatnonzero(lookup.frame != FIXED)
    origins = lookup.frame[targets]
    breaks = np.flatnonzero((np.diff(targets) != 1) | (np.diff(origins) != 1)) + 1
    run = max(1, int(np.gcd.reduce([*breaks, len(targets)])))
    function.reads("source", source)
    function.reads("origins", _narrow(origins[::run]))
    function.reads("targets", _narrow(targets[::run]))
    function.writes("frame", frame)
    first_unused = int(np.argmax(np.append(lookup.frame, FIXED) == FIXED)) // 4
    body = [
        "#pragma GCC unroll 4",
        *loop("i", size // 4 - first_unused, f"((canc_bits_word *)frame)[{first_unused} + i] = 0;"),
        *(["#pragma GCC unroll 4"] if run == 1 else []),
        *loop(
            "run",
            len(targets) // run,
            f"const {c_type(source.dtype)} *restrict from = source + origins[run];",
            "uint8_t *restrict to = frame + targets[run];",
            *loop("i", run, f"to[i] = {lookup.test.format('from[i]')};"),
        ),
    ]
    function.call(program, "bits", body)


class _Rows:
    def __init__(self, lookup: Lookup, program: Program) -> None:
        self._lookup, self._program, self._function = lookup, program, Function()
        self._outputs, self._entry = lookup.table.shape[-1], c_type(lookup.table.dtype.name)
        self._kind = "floats" if lookup.shift is None else "integers"

    def write(self, frame: Tensor, result: Tensor) -> None:
        lookup, function, lanes = self._lookup, self._function, self._program.target.vector_lanes
        function.reads("frame", frame)
        function.reads("table", Tensor.constant(np.pad(lookup.table.ravel(), (0, lanes - 1))))  # for the last vector
        function.writes("result", result)
        start = " + ".join(f"i{axis} * {step}" for axis, (_, step) in enumerate(lookup.loops))
        body = [f"const uint8_t *bits = frame + {start};"]
        body += self._with_own_tables() if len(lookup.table) > 1 else self._with_one_table()
        body = nested("i", [axis.size for axis in lookup.loops], body)
        kind = "float" if lookup.shift is None else "int16_t"
        function.call(self._program, "lookup", [f"{kind} *restrict to = ({kind} *)result;", *body])

    def _with_one_table(self) -> list[str]:
        lookup, rows = self._lookup, []
        for number, offset in enumerate(lookup.terms):
            row = _pattern(f"bits + {offset}", lookup.taps)
            if lookup.rows is not None:
                row = f"rows[*meanings++ * {lookup.rows.shape[1]}u + {row}]"
            rows.append(f"const {self._entry} *row{number} = table + {row} * {self._outputs}u;")
        if lookup.meanings is not None and lookup.rows is not None:
            self._function.reads("meanings", Tensor.constant(lookup.meanings))
            self._function.reads("rows", Tensor.constant(lookup.rows))
        total, *others = (self._load(f"row{number} + first") for number in range(len(rows)))
        for term in others:
            total = f"canc_larger_{self._kind}({total}, {term})" if lookup.takes_largest else f"({total} + {term})"
        return [*rows, *self._in_blocks(_FLOAT_REGISTERS, lambda count: self._store(count, total))]

    def _with_own_tables(self) -> list[str]:
        lookup, terms = self._lookup, len(self._lookup.terms)
        self._function.reads("terms", _narrow(lookup.terms))
        pattern = _pattern("bits + terms[term]", lookup.taps)
        place = f"(uint32_t)term * {lookup.table[0].size}u + {pattern} * {self._outputs}u"
        registers = _FLOAT_REGISTERS if lookup.shift is None else _INTEGER_REGISTERS
        finding = []
        if self._block_size(registers) < self._outputs:  # every block needs the same rows
            self._function.writes("places", Tensor.variable((terms,), "int32"))
            kept = "((canc_row_place *)places)[term]"  # in scratch, which other kernels use as floats
            finding, place = [_TWICE, *loop("term", terms, f"{kept} = (int32_t)({place});")], kept

        def add_up(count: int) -> list[str]:
            row = f"const {self._entry} *row = table + first + {place};"
            return [
                f"canc_row_{self._kind} sums[CANC_ROW_PARTS({count})];",
                *_parts(count, f"sums[i] = (canc_row_{self._kind}){{0}};"),
                _TWICE,
                *loop("term", terms, row, *_parts(count, f"sums[i] += {self._load('row')};")),
                *self._store(count, "sums[i]"),
            ]

        return [*finding, *self._in_blocks(registers, add_up)]

    def _block_size(self, registers: int) -> int:
        lanes, outputs = self._program.target.vector_lanes, self._outputs
        return min(outputs, _VECTORS * lanes) if lanes > 1 else math.ceil(outputs / math.ceil(outputs / registers))

    def _in_blocks(self, registers: int, body: Callable[[int], list[str]]) -> list[str]:
        """`body` does so many outputs from `first` on."""
        outputs, size = self._outputs, self._block_size(registers)
        whole, rest = divmod(outputs, size)
        lines = loop("part", whole, f"const int32_t first = part * {size};", *body(size), rolled=True)
        lines += block("", [f"const int32_t first = {whole * size};", *body(rest)]) if rest else []
        return [*lines, f"to += {outputs};"]

    def _load(self, row: str) -> str:
        return f"canc_load_{self._lookup.table.dtype.name}_row({row} + i * CANC_ROW_LANES)"

    def _store(self, count: int, value: str) -> list[str]:
        lookup, kind = self._lookup, self._kind
        value = f"({value} >> {lookup.shift})" if lookup.shift else value
        for bound, choice in zip(lookup.clip or (), ("larger", "smaller"), strict=False):
            if bound != (-math.inf if choice == "larger" else math.inf):
                value = f"canc_{choice}_{kind}({value}, (canc_row_{kind}){{0}} + {c_literal(bound)})"
        place = "i * CANC_ROW_LANES"
        return _parts(count, f"canc_store_row_{kind}(to + first + {place}, {value}, {count} - {place});")


def _parts(count: int, statement: str) -> list[str]:
    return [_UNROLLED, *loop("i", f"CANC_ROW_PARTS({count})", statement)]


def _pattern(bits: str, taps: list[int]) -> str:
    """Adjacent bits come a word at a time."""
    parts, done = [], 0
    while done < len(taps):
        count = sum(tap == taps[done] + n for n, tap in enumerate(taps[done : done + _BITS_A_WORD]))
        parts.append(f"canc_pack_bits({bits} + {taps[done]}, {count}) << {done}")
        done += count
    return f"({' | '.join(parts)})"
