"""A row of a layer's positions with SMLAD, which adds two products of 16-bit halves in one instruction.

Weights of 8 bits stay bytes, and half of them are never unpacked. Each half of a word is 256 * odd + even, the weights
of two neighbouring outputs. One sum takes the word as it is, and another takes its low bytes by SXTB16. The second is
the even output, and their difference is 256 times the odd one. So four products cost three instructions.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import block
from canc.lower.goals import Goals
from canc.lower.integer.finishing import stages, stored
from canc.lower.integer.function import DSP_SPARE_LEVELS
from canc.lower.integer.steps import Layer, extremes

# For sums, two inputs and weights. r0 and r1 point, lr counts, and r7 may be the compiler's frame pointer.
_REGISTERS = [f"r{number}" for number in range(2, 13) if number != 7]
_MOST_SUMS = DSP_SPARE_LEVELS  # since a depthwise layer's last tile reads a level for each
_ROUND_WORDS = {"speed": 64, "size": 8}  # of weights, in one round of a loop
_MOST_WIDENED_WEIGHTS = 256, 2048  # for one position, and for several. Unpacking so few costs more than their flash.
_MOST_UNROLLED_PRODUCTS = 128  # instructions, in all the tiles of one position
_ODD_SUM_LIMIT = 2**23
_FARTHEST_LOAD = 1016  # bytes, that LDRD reaches

Run = tuple[int, int]  # an offset in levels, and a number of words


class DspTiles:
    takes_bytes = False

    def __init__(self, layer: Layer, goals: Goals) -> None:
        self._layer, self._round_words = layer, _ROUND_WORDS[goals.optimize]
        windows, finish = layer.windows, layer.finish
        moves = [step for count, step in zip(windows.places, windows.steps, strict=True) if count > 1]
        moves += [math.prod(windows.shape[1:])] * (windows.shape[0] > 1)
        self._is_aligned = not any(offset % 2 for offset in (*moves, *layer.run_offsets()))
        is_tiny = (
            layer.weights.size <= _MOST_WIDENED_WEIGHTS[math.prod(windows.places) > 1] and goals.optimize == "speed"
        )
        self._holds_bytes = layer.has_byte_weights and layer.outputs > 1 and not layer.is_depthwise and not is_tiny
        can_share = layer.source.is_bytes and bool(layer.weights.min() > -128) and not finish.is_wide
        self._shares_words = self._holds_bytes and can_share
        self._unpacks_both = self._holds_bytes and not can_share  # which takes a register
        # Bursts take the fewest instructions. Loading ahead takes fewer cycles, which short tiles need.
        self._loads_ahead = math.prod(windows.places) > 1 and goals.optimize == "speed"
        self._words_a_sum = 1 + finish.is_wide
        unit = 2 if self._holds_bytes or layer.is_depthwise else 1
        most = (_MOST_SUMS - self._unpacks_both) // self._words_a_sum
        self._columns = min(range(unit, most + 1, unit), key=self._cost)
        self._sums = _REGISTERS[: self._columns * self._words_a_sum]
        self._pairs = layer.stepped_weights(self._columns)
        self._starts = np.pad(finish.starts, (0, -layer.outputs % self._columns))
        self._cursor = 0  # the offset in bytes at which r1 points, as assembly is written
        self._chunk = self._longest_chunk()

    def _cost(self, columns: int) -> float:
        """Instructions and load cycles, roughly."""
        layer, burst = self._layer, len(_REGISTERS) - 2 - columns * self._words_a_sum
        words = columns / 2 if self._holds_bytes or layer.is_depthwise else columns
        loads = (words if layer.is_depthwise else 1) * (1 if self._is_aligned else 2) + 2.5 * words / burst
        steps = len(layer.weights) / (1 if layer.is_depthwise else 2)
        step = 2 * columns + loads
        if self._loads_ahead:  # two instructions a cycle, of which one can multiply
            others = (words if layer.is_depthwise else 1) + words / (burst // 2) + words * self._holds_bytes
            step = max(columns, others) + columns + others / 4
        return math.ceil(layer.outputs / columns) * (steps * step + 6 * columns + 16)

    def _longest_chunk(self) -> int:
        """The pairs after which odd sums must be unpacked, lest they lose their top bits. 0 if never."""
        odd, source = self._pairs[:, 1::2].transpose(0, 2, 1), self._layer.source

        def fits(pairs: NDArray[Any], starts: Any = 0) -> bool:
            return bool(np.abs(extremes(pairs.reshape(-1, odd.shape[2]), source) + starts).max() < _ODD_SUM_LIMIT)

        if not self._shares_words or fits(odd, self._starts[1::2]):
            return 0
        length = len(odd)
        while not all(fits(odd[at : at + length]) for at in range(0, len(odd), length)):
            length = length * 3 // 8 * 2
        return length

    def constants(self) -> NDArray[np.int32]:
        """For each tile in turn: its starts, its weights in the order of their use, and what finishes its sums."""
        halves, starts = self._pairs, self._starts.copy()
        tiles = len(starts) // self._columns
        if self._shares_words:
            halves = halves[:, 1::2] * 256 + halves[:, ::2]
            if not self._chunk:
                starts[1::2] = starts[1::2] * 256 + starts[::2]
        elif self._unpacks_both:
            halves = halves[:, 1::2] << 8 | halves[:, ::2] & 0xFF
        elif self._layer.is_depthwise:
            halves = halves[:, :, 0]
        words = np.ascontiguousarray(halves.reshape(len(halves), tiles, -1).transpose(1, 0, 2)).view(np.int32)
        ends = [np.pad(row, (0, len(starts) - len(row))) for row in self._layer.finish.constants()]
        first = starts.view(np.int32) if self._layer.finish.is_wide else starts.astype(np.int32)
        return np.hstack([part.reshape(tiles, -1) for part in (first, words, *ends)])

    def row(self) -> list[str]:
        """Reads `in` and `constants`, and writes `out`."""
        layer, columns = self._layer, self._columns
        tiles, kinds = math.ceil(layer.outputs / columns), len(layer.finish.constants())
        tile = list(self._summing())
        values = self._totals()
        each = (stages(layer.finish, [f"w[{k * columns + column}]" for k in range(kinds)]) for column in range(columns))
        for depth, stage in enumerate(zip(*each, strict=True)):  # every column in turn, so that none waits
            for column, formula in enumerate(stage):
                tile.append(f"const __auto_type value{depth}_{column} = {formula.format(values[column])};")
                values[column] = f"value{depth}_{column}"
        stores = [stored(layer.finish, value, f"y + {column}", "1") for column, value in enumerate(values)]
        before_last = (tiles - 1) * columns
        in_last = layer.outputs - before_last
        onward = [f"w += {kinds * columns}, y += {columns};", *[f"x += {columns};"] * layer.is_depthwise]
        if self._loads_ahead and len(self._pairs) * len(self._starts) <= _MOST_UNROLLED_PRODUCTS:
            all_tiles = [*block("", [*tile, *stores, *onward]) * (tiles - 1), *tile, *stores[:in_last]]
            all_tiles += [f"(void){name};" for name in ("last", *values[in_last:])]
        else:
            leave = "if (w == last) break;"
            all_tiles = block("for (;;)", [*tile, *stores[:in_last], leave, *stores[in_last:], *onward])
        step = layer.windows.steps[1] - before_last * layer.is_depthwise
        place = ["const int32_t *w = first;", *all_tiles, f"x += {step}, y += {in_last};"]
        return [
            f"const int32_t *first = constants, *last = constants + {self.constants().size - kinds * columns};",
            f"__auto_type end = out + {layer.windows.places[1] * layer.outputs};",
            '__asm__("" : "+r"(first), "+r"(last), "+r"(end)); /* or the compiler builds each again for every tile */',
            "const canc_level *x = in;",
            "__auto_type y = out;",
            *block("do", place),
            f"while ({'y != end' if layer.windows.places[1] > 1 else 0});",
        ]

    def _totals(self) -> list[str]:
        sums = [f"sum{number}" for number in range(len(self._sums))]
        if self._layer.finish.is_wide:
            return [f"{low}, {high}" for low, high in zip(sums[::2], sums[1::2], strict=True)]
        if self._chunk:
            return [f"(int32_t)total{column}" for column in range(self._columns)]
        return [f"({self._unpacked(column)})" for column in range(self._columns)]

    def _unpacked(self, column: int) -> str:
        is_odd = self._shares_words and column % 2
        return f"(int32_t)(sum{column} - sum{column - 1}) >> 8" if is_odd else f"(int32_t)sum{column}"

    def _summing(self) -> Iterator[str]:
        layer, columns = self._layer, range(self._columns)
        words = self._columns // 2 if layer.is_depthwise else (layer.runs()[1] + 1) // 2
        runs = [(offset, words) for offset in layer.run_offsets()]
        yield f"uint32_t {', '.join(f'sum{number}' for number in range(len(self._sums)))};"
        if not self._chunk:
            yield from self._statement([_burst(self._sums)], runs)
            return
        yield from (f"uint32_t total{column} = (uint32_t)*w++;" for column in columns)
        for chunk in _chunks(runs, self._chunk):
            yield from self._statement([f"mov {register},#0" for register in self._sums], chunk)
            yield from (f"total{column} += (uint32_t)({self._unpacked(column)});" for column in columns)

    def _statement(self, assembly: list[str], runs: Sequence[Run]) -> list[str]:
        """Leaves `w` after the weights that it used, and `x` where it was."""
        self._cursor = 0
        words_a_round = max(2, self._round_words * 2 // self._columns // (2 - self._holds_bytes) // 4 * 4)
        straight: list[tuple[int, int]] = []
        for offset, words in runs:
            rounds = words // words_a_round if words * len(runs) > words_a_round * 3 // 2 else 0
            done = rounds * words_a_round if rounds > 1 else 0
            if done:
                assembly += [*self._products(straight), *self._move(2 * offset), f"movw lr,#{rounds & 0xFFFF}"]
                assembly += [f"movt lr,#{rounds >> 16}"] * (rounds > 0xFFFF)
                assembly += ["1:", *self._products([(2 * offset + 4 * word, word) for word in range(words_a_round)])]
                assembly += [*self._move(2 * offset + 4 * words_a_round), "subs lr,#1", "bne 1b"]
                straight, self._cursor = [], 2 * offset + 4 * done
            straight += [(2 * offset + 4 * word, word) for word in range(done, words)]
        assembly += self._products(straight)
        clobbered = ["cc", "memory", *_REGISTERS[len(self._sums) :], *["lr"] * ("1:" in assembly)]
        lines = [
            'register const int32_t *r0 __asm__("r0") = w;',
            'register const canc_level *r1 __asm__("r1") = x;',
            *(f'register uint32_t {register} __asm__("{register}");' for register in self._sums),
            "__asm__(",
            *(f'    "{"; ".join(assembly[at : at + 4])}\\n"' for at in range(0, len(assembly), 4)),
            '    : "+r"(r0), "+r"(r1), ' + ", ".join(f'"=r"({register})' for register in self._sums),
            "    : : " + ", ".join(f'"{name}"' for name in clobbered) + ");",
            f"w = r0, x = r1 - {self._cursor // 2};",
            *(f"sum{number} = {register};" for number, register in enumerate(self._sums)),
        ]
        return block("", lines)

    def _move(self, to: int) -> list[str]:
        """An immediate holds 12 low bits, or any one byte."""
        distance, self._cursor = to - self._cursor, to
        verb, size = "add" if distance > 0 else "sub", abs(distance)
        parts = [(f"{verb}w", size & 0xFFF), *((verb, size & 0xFF << shift) for shift in (12, 20, 28))]
        return [f"{name} r1,r1,#{part}" for name, part in parts if part]

    def _products(self, inputs: Sequence[tuple[int, int]]) -> list[str]:
        """Each input is a word's offset in bytes, and its number in its run."""
        first, second, *weights = _REGISTERS[len(self._sums) : len(_REGISTERS) - self._unpacks_both]
        each = 1 if self._layer.is_depthwise else self._columns // (1 + self._holds_bytes)
        burst = len(weights) // 2 if self._loads_ahead else len(weights)
        weights = weights[: len(weights) // burst * burst]
        assembly: list[str] = []
        is_loaded = False
        for index, (offset, word) in enumerate(inputs):
            if is_loaded:
                x, is_loaded = second, False
            else:
                assembly += [] if 0 <= offset - self._cursor <= _FARTHEST_LOAD else self._move(offset)
                first, second = (second, first) if self._loads_ahead else (first, second)
                x, near = first, offset - self._cursor
                following = inputs[index + 1][0] - offset if index + 1 < len(inputs) else -1
                is_loaded = 0 <= following <= _FARTHEST_LOAD and not self._loads_ahead
                if is_loaded and following == 4 and self._is_aligned:
                    assembly.append(f"ldrd {first},{second},[r1,#{near}]")
                else:
                    assembly += [f"ldr {first},[r1,#{near}]", *[f"ldr {second},[r1,#{near + following}]"] * is_loaded]
            for number in range(index * each, (index + 1) * each):
                if number % burst == 0:
                    assembly.append(_burst(weights[number % len(weights) :][: min(burst, len(inputs) * each - number)]))
                assembly += self._multiply(x, weights[number % len(weights)], number % each, word)
        return _hoisted(assembly) if self._loads_ahead else assembly

    def _multiply(self, x: str, weight: str, column: int, word: int) -> list[str]:
        def add(halves: str, column: int, weight: str = weight) -> str:
            if self._layer.finish.is_wide:
                return f"smlal{halves} {self._sums[2 * column]},{self._sums[2 * column + 1]},{x},{weight}"
            return f"smla{halves} {self._sums[column]},{x},{weight},{self._sums[column]}"

        if self._layer.is_depthwise:
            return [add("bb", 2 * word), add("tt", 2 * word + 1)]
        if self._shares_words:
            return [add("d", 2 * column + 1), f"sxtb16 {weight},{weight}", add("d", 2 * column)]
        if self._unpacks_both:
            even = _REGISTERS[-1]
            unpacking = [f"sxtb16 {even},{weight}", f"sxtb16 {weight},{weight},ror #8"]
            return [*unpacking, add("d", 2 * column, even), add("d", 2 * column + 1)]
        return [add("d", column)]


def _burst(registers: Sequence[str]) -> str:
    return f"ldm r0!,{{{','.join(registers)}}}" if registers[1:] else f"ldr {registers[0]},[r0],#4"


def _hoisted(assembly: Sequence[str]) -> list[str]:
    """Each load moves up to where its registers are free, so that it runs beside a multiplication."""
    ordered: list[str] = []
    for line in assembly:
        place = len(ordered)
        if not line.startswith(("smla", "sxtb")):
            used = set(re.findall(r"r\d+", line))
            while place and used.isdisjoint(re.findall(r"r\d+", ordered[place - 1])):
                place -= 1
        ordered.insert(place, line)
    return ordered


def _chunks(runs: Sequence[Run], length: int) -> list[list[Run]]:
    """The runs, cut after every `length` words."""
    chunks: list[list[Run]] = []
    room = 0
    for offset, words in runs:
        while words:
            if not room:
                chunks.append([])
                room = length
            taken = min(room, words)
            chunks[-1].append((offset, taken))
            offset, words, room = offset + 2 * taken, words - taken, room - taken
    return chunks
