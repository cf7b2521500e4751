"""A layer in assembly, for processors with 32 single floats in registers that load and store in bursts.

A tile holds the sums of some places by some outputs. The next registers take the inputs, and the rest the weights.
Pointer `w` reads, for each tile of outputs: its biases, its weights as [depth, outputs], and the `constants`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from canc_targets.axes import Axis, ceil_div, offsets_of, size_of
from canc_targets.products.assembly import (
    CORE_REGISTERS,
    FLOAT_REGISTERS,
    Assembly,
    Burst,
    Step,
    repeated,
    take_if,
    take_larger,
)
from canc_targets.products.product import Product

MOST_PLACE_AXES = 2  # each takes a register, so the caller loops over any others

_MOST_SUMS = 24
_MOST_PLACES = 6
_INPUT_BURSTS = (1, 2, 3, 4, 6, 8, 12)
_SUM_LATENCY = 3  # cycles before a sum can take its next product
_ZERO_REGISTERS = 8
_TANH = (14.648103, 50.29173, -165.25752, 82.43928, -2739.528, 0.027690237, 11.874587, 49.0)  # of canc_quick_tanhf
_TANH_SPARES = 4  # registers, which is the most that any activation needs


class Schedule(NamedTuple):
    places: int
    outputs: int
    burst: int  # the inputs that each place loads at once
    unrolled: int = 0  # about how many products a loop's body has
    fpv5: bool = True  # whether the core has VSEL, VMAXNM and VMINNM


class _Cluster(NamedTuple):
    """Rows whose inputs overlap or touch, so that one burst loads them all."""

    offset: int
    spread: int
    first: int  # register


def tile_widths(product: Product, schedule: Schedule) -> list[int]:
    """An odd tile comes first, as output 0 may need code of its own anyway."""
    whole = (product.outputs - 1) // schedule.outputs
    return [product.outputs - whole * schedule.outputs, *[schedule.outputs] * whole]


def constants(product: Product) -> dict[str, float]:
    found: dict[str, float | None] = {"share": 1 / size_of(product.window) if product.average else None}
    if activation := product.activation:
        found |= {"low": activation.low, "high": activation.high, "slope": activation.slope or None}
        found |= {f"tanh{number}": value for number, value in enumerate(_TANH) if activation.kind == "tanh"}
    return {name: value for name, value in found.items() if value is not None}


def schedules(product: Product) -> list[Schedule]:
    """All that fit in the registers, the most promising first."""
    line = _line(product)
    bursts = sorted({min(burst, product.run) for burst in (*_INPUT_BURSTS, min(product.run, 16))})
    rated = []
    for places, burst in itertools.product(range(1, min(line.size, _MOST_PLACES) + 1), bursts):
        rows = _rows(product, places)
        room = min(_MOST_SUMS // product.partials, FLOAT_REGISTERS - len(constants(product)) - _TANH_SPARES)
        for outputs in range(1, min(product.outputs, room // len(rows)) + 1):
            tiles = itertools.product(_pieces(line.size, places), _pieces(product.outputs, outputs))
            cost = sum(m * n * _guess(product, some, wide, burst) for (m, some), (n, wide) in tiles)
            if math.isfinite(cost):
                rated.append((cost, Schedule(places, outputs, burst)))
    return [schedule for _, schedule in sorted(rated)]


def assemble(product: Product, schedule: Schedule) -> Assembly:
    """Pointers `x` and `y` start at the input and the result."""
    first, *others = tile_widths(product, schedule)
    rows = 1 + product.depth
    stands_apart = first != schedule.outputs or bool(product.activation and product.activation.drops_nan)
    steps: list[Step] = []
    weights = output = 0
    for tiles, width in [(1, first), (len(others), schedule.outputs)] if stands_apart else [(1 + len(others), first)]:
        size = rows * width + len(constants(product))
        if tiles:
            steps += repeated(tiles, {"w": size, "y": width}, _sweep(product, schedule, width, weights, output))
        weights, output = weights + tiles * size, output + tiles * width
    assembly = Assembly.of(steps)
    assembly.floats = min(assembly.floats + _TANH_SPARES * bool(constants(product)), FLOAT_REGISTERS)
    assert assembly.core_registers <= CORE_REGISTERS
    return assembly


def assemble_padding(shape: Sequence[int], before: Sequence[int], after: Sequence[int]) -> tuple[Assembly, int]:
    """Copies `x` to `y` with zeros round it. Also returns how many zeros `w` must point to."""
    padded = [sum(sizes) for sizes in zip(shape, before, after, strict=True)]

    def zeros(y: int, count: int) -> list[Step]:
        rounds, rest = divmod(count, _ZERO_REGISTERS)
        last = [Burst("y", y + count - rest, 0, rest, stores=True)] if rest else []
        return [*repeated(rounds, {"y": _ZERO_REGISTERS}, [Burst("y", y, 0, _ZERO_REGISTERS, stores=True)]), *last]

    def moved(x: int, y: int, count: int) -> list[Step]:
        return [Burst("x", x, _ZERO_REGISTERS, count), Burst("y", y, _ZERO_REGISTERS, count, stores=True)]

    def fill(axis: int, y: int) -> list[Step]:
        size, pitch = shape[axis], math.prod(padded[axis + 1 :])
        start = y + before[axis] * pitch
        if axis + 1 < len(shape):
            inside = repeated(size, {"x": math.prod(shape[axis + 1 :]), "y": pitch}, fill(axis + 1, start))
        else:
            burst = FLOAT_REGISTERS - _ZERO_REGISTERS
            rounds, rest = divmod(size, burst)
            inside = repeated(rounds, {"x": burst, "y": burst}, moved(0, start, burst))
            inside += moved(size - rest, start + size - rest, rest) if rest else []
        return [*zeros(y, start - y), *inside, *zeros(start + size * pitch, after[axis] * pitch)]

    return Assembly.of([Burst("w", 0, 0, _ZERO_REGISTERS), *fill(0, 0)]), _ZERO_REGISTERS


def _line(product: Product) -> Axis:
    return product.places[-1] if product.places else Axis(1, 0)


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """How many there are of each size."""
    return [(count, piece) for count, piece in ((total // size, size), (1, total % size)) if count and piece]


def _rows(product: Product, places: int) -> list[int]:
    """Where the inputs of each row of sums start. The first rows end up holding the results."""
    return offsets_of([*product.window, Axis(places, _line(product).stride)])


def _clusters(rows: Sequence[int], burst: int, first: int) -> tuple[list[_Cluster], int]:
    """Also returns the first register after them."""
    clusters: list[_Cluster] = []
    for offset in sorted(rows):
        if clusters and offset <= clusters[-1].offset + clusters[-1].spread + burst:
            clusters[-1] = clusters[-1]._replace(spread=offset - clusters[-1].offset)
        else:
            clusters.append(
                _Cluster(offset, 0, clusters[-1].first + clusters[-1].spread + burst if clusters else first)
            )
    return clusters, clusters[-1].first + clusters[-1].spread + burst


def _guess(product: Product, places: int, outputs: int, burst: int) -> float:
    """Roughly a tile's instructions, with a share for its cycles. It only has to rank the good schedules high."""
    rows = _rows(product, places)
    sums = len(rows) * outputs * product.partials
    clusters, first_weight = _clusters(rows, burst, sums)
    counters = 1 + len(product.places) + len(product.taps) + (product.run > 1)
    if first_weight >= FLOAT_REGISTERS or len(clusters) + len(("w", "y")) + counters > CORE_REGISTERS:
        return math.inf
    runs, bursts, weights = size_of(product.taps), ceil_div(product.run, burst), product.depth * outputs
    seeks = sum(bursts if cluster.spread else 1 for cluster in clusters) if product.places else 0
    stores = 1 if outputs == product.outputs else 2 * places
    others = runs * (bursts * len(clusters) + seeks) + ceil_div(weights, FLOAT_REGISTERS - first_weight)
    words = weights + runs * sum(bursts * cluster.spread + product.run for cluster in clusters)
    stalls = weights * len(rows) * max(0, _SUM_LATENCY / sums - 1)
    return others + len(rows) + stores + 4 + (words / 2 + stalls) / 4


def _sweep(product: Product, schedule: Schedule, width: int, weights: int, output: int) -> list[Step]:
    """One tile of outputs at every place."""
    line, pitch = _line(product), product.outputs
    steps: list[Step] = []
    done = 0
    for count, places in _pieces(line.size, schedule.places):
        tile = _Tile(product, schedule, places, width)
        body = tile.steps(done * line.stride, weights, output + done * pitch, is_first=output == 0)
        steps += repeated(count, {"x": places * line.stride, "y": places * pitch}, body)
        done += count * places
    for size, stride in product.places[-MOST_PLACE_AXES:-1]:
        steps = repeated(size, {"x": stride, "y": line.size * pitch}, steps)
    return steps


class _Tile:
    """The sum for part p of row r and output c is in register (p * rows + r) * width + c."""

    def __init__(self, product: Product, schedule: Schedule, places: int, width: int) -> None:
        self._product, self._schedule, self._places, self._width = product, schedule, places, width
        self._rows = _rows(product, places)
        self._part = len(self._rows) * width
        self._sums = self._part * product.partials
        self._clusters, self._first_weight = _clusters(self._rows, schedule.burst, self._sums)
        self._inputs = [
            next(c.first + row - c.offset for c in reversed(self._clusters) if c.offset <= row) for row in self._rows
        ]

    def steps(self, x: int, w: int, y: int, is_first: bool) -> list[Step]:
        product, width = self._product, self._width
        steps: list[Step] = [Burst("w", w, row * width, width) for row in range(len(self._rows))]
        w += width
        is_unrolled = product.depth * self._part <= 2 * self._schedule.unrolled
        if product.partials > 1 and not is_unrolled and product.taps:
            # No product is the first of its part in every round, and adding -0 changes nothing.
            steps += self._cleared_parts()
        if is_unrolled:
            steps += self._products([x + tap for tap in offsets_of(product.taps)], product.run, w, begins=True)
        else:
            steps += self._loops(x, w)
        steps += self._joined_parts()
        if count := len(constants(product)):
            steps.append(Burst("w", w + product.depth * width, self._part, count))
        steps += self._finish(is_first)
        if width == product.outputs:
            return [*steps, Burst("y", y, 0, self._places * width, stores=True)]
        return steps + [Burst("y", y + at * product.outputs, at * width, width, True) for at in range(self._places)]

    def _cleared_parts(self) -> Iterator[str]:
        spare = f"s{self._sums}"
        yield from (f"vmov.f32 {spare},#1.0", f"vsub.f32 {spare},{spare},{spare}")
        yield from (f"vneg.f32 s{number},{spare}" for number in range(self._part, self._sums))

    def _loops(self, x: int, w: int) -> list[Step]:
        product, width = self._product, self._width
        begins = product.partials > 1 and not product.taps
        head = math.lcm(self._schedule.burst, product.partials)
        length = self._round_length(head)
        head = min(head, product.run) if begins else 0
        rounds = (product.run - head) // length
        size, taps = product.run * width, list(product.taps)
        if rounds < 2 and taps:  # short runs share a round
            count, stride = taps.pop()
            together = ceil_div(count, ceil_div(count * product.run * self._part, self._schedule.unrolled))
            starts, done = [x + tap * stride for tap in range(count)], count - count % together
            body = self._products(starts[:together], product.run, w)
            steps = repeated(count // together, {"x": together * stride, "w": together * size}, body)
            steps += self._products(starts[done:], product.run, w + done * size)
            size *= count
        elif rounds < 2:
            steps = self._products([x], product.run, w, begins)
        else:
            done = head + rounds * length
            body = self._products([x + head], length, w + head * width)
            steps = self._products([x], head, w, begins) + repeated(rounds, {"x": length, "w": length * width}, body)
            steps += self._products([x + done], product.run - done, w + done * width)
        for count, stride in reversed(taps):
            steps, size = repeated(count, {"x": stride, "w": size}, steps), size * count
        return steps

    def _round_length(self, unit: int) -> int:
        """The inputs that a loop takes in a round. Some lengths use up their last burst of weights better."""
        longest = max(1, self._schedule.unrolled // (unit * self._part))
        burst = FLOAT_REGISTERS - self._first_weight
        lengths = range(unit * ceil_div(longest, 2), unit * longest + 1, unit)
        return min(lengths, key=lambda length: (ceil_div(length * self._width, burst) + 2) / length)

    def _products(self, starts: Sequence[int], length: int, w: int, begins: bool = False) -> list[Step]:
        """Runs of this length. `begins` says that the parts after the first hold nothing yet."""
        width, partials, burst = self._width, self._product.partials, self._schedule.burst
        room, weights = FLOAT_REGISTERS - self._first_weight, len(starts) * length * width
        steps: list[Step] = []
        for index, (start, k, column) in enumerate(itertools.product(starts, range(length), range(width))):
            if column == 0 and k % burst == 0:
                steps += (
                    Burst(f"x{number}", start + k + offset, first, spread + min(burst, length - k))
                    for number, (offset, spread, first) in enumerate(self._clusters)
                )
            if index % room == 0:
                steps.append(Burst("w", w + index, self._first_weight, min(room, weights - index)))
            name = "vmul" if begins and 0 < index // width < partials else "vfma"
            total, weight = k % partials * self._part + column, self._first_weight + index % room
            steps += (
                f"{name}.f32 s{total + row * width},s{first + k % burst},s{weight}"
                for row, first in enumerate(self._inputs)
            )
        return steps

    def _joined_parts(self) -> Iterator[str]:
        apart = self._part
        while apart < self._sums:
            parts = range(0, self._sums, 2 * apart)
            yield from (f"vadd.f32 s{at + i},s{at + i},s{at + apart + i}" for at in parts for i in range(self._part))
            apart *= 2

    def _finish(self, is_first: bool) -> list[str]:
        product, results = self._product, self._places * self._width
        drops_nan = bool(product.activation and product.activation.drops_nan)
        chains = [
            list(self._pooled(range(at, self._part, results), drops_nan and not (is_first and at % self._width == 0)))
            for at in range(results)
        ]
        # Taking turns hides each one's latency. The lines of one entry share the flags or a spare register.
        return [line for turn in itertools.zip_longest(*chains, fillvalue=()) for entry in turn for line in entry]

    def _pooled(self, numbers: Sequence[int], drops_nan: bool) -> Iterator[tuple[str, ...]]:
        """Leaves the result in the first register."""
        result, *others = (f"s{number}" for number in numbers)
        if self._product.average:
            for value in (result, *others):
                yield from self._activated(value, drops_nan)
            yield from ((f"vadd.f32 {result},{result},{other}",) for other in others)
            yield (f"vmul.f32 {result},{result},{self._constant('share')}",)
            return
        fpv5 = self._schedule.fpv5
        if others and drops_nan and not fpv5:
            yield self._at_least_low(result, drops_nan)  # so that it is no NaN
        for other in others:
            if drops_nan:
                yield take_larger(result, other, fpv5)
            else:
                yield (
                    *take_if(result, other, other, "gt", result, fpv5),
                    "it vs",
                    f"vaddvs.f32 {result},{result},{other}",
                )
        yield from self._activated(result, drops_nan)

    def _at_least_low(self, value: str, drops_nan: bool) -> tuple[str, ...]:
        low, fpv5 = self._constant("low"), self._schedule.fpv5
        if not drops_nan:
            return take_if(value, low, low, "ge", value, fpv5)
        return take_larger(value, low, fpv5) if fpv5 else take_if(value, low, value, "le", low, fpv5)  # holds for a NaN

    def _activated(self, value: str, drops_nan: bool) -> Iterator[tuple[str, ...]]:
        fpv5 = self._schedule.fpv5
        if self._constant("low"):
            yield self._at_least_low(value, drops_nan)
        if high := self._constant("high"):
            smaller = (f"vminnm.f32 {value},{value},{high}",)
            yield smaller if drops_nan and fpv5 else take_if(value, high, value, "gt", high, fpv5)
        if slope := self._constant("slope"):
            spare = self._spare(0)
            yield f"vmul.f32 {spare},{value},{slope}", *take_larger(value, spare, fpv5)
        if self._constant("tanh0"):
            yield self._tanh(value)

    def _tanh(self, x: str) -> tuple[str, ...]:
        """canc_quick_tanhf, step by step."""
        square, linear, quadratic, other = map(self._spare, range(_TANH_SPARES))
        *terms, bound = (self._constant(f"tanh{number}") for number in range(len(_TANH)))
        cubic, flags = square, "vmrs APSR_nzcv,fpscr"
        saturated = f"vcmp.f32 {x},#0; {flags}; vmov.f32 {x},#1.0; it mi; vnegmi.f32 {x},{x}"
        return (
            f"vmul.f32 {square},{x},{x}",
            f"vmov.f32 {quadratic},{terms[2]}",
            f"vadd.f32 {linear},{square},{terms[0]}",
            f"vadd.f32 {other},{square},{terms[1]}",
            f"vcmp.f32 {square},{bound}",
            f"vadd.f32 {cubic},{square},{terms[3]}",
            f"vfma.f32 {quadratic},{other},{linear}",
            flags,
            f"vmul.f32 {cubic},{cubic},{quadratic}",
            f"vfma.f32 {cubic},{linear},{terms[4]}",
            f"vmul.f32 {other},{cubic},{terms[5]}",
            f"vfma.f32 {other},{quadratic},{terms[6]}",
            f"ble 98f; {saturated}; b 99f; 98:",  # counts as the one instruction that usually runs
            f"vmul.f32 {x},{x},{other}",
            f"vdiv.f32 {x},{x},{cubic}; 99:",
        )

    def _spare(self, number: int) -> str:
        return f"s{self._part + len(constants(self._product)) + number}"

    def _constant(self, name: str) -> str:
        names = list(constants(self._product))
        return f"s{self._part + names.index(name)}" if name in names else ""
