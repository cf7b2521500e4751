"""The loop over time for vectors. The products with x wait for no state, so they are made ahead, several steps at once.

The gates that read h lie end to end, without padding between them.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

import numpy as np

from canc.lower.code.function import block, loop
from canc.lower.code.program import Tensor
from canc.lower.recurrent.cells import Array, Gate, Phase, spelled
from canc.lower.recurrent.steps import Steps

_WORDS = {"fma": "canc_vector_fma", "relu": "canc_vector_relu", "half": "canc_broadcast(0.5f)"}
_MOST_LOCAL_FLOATS = 256
_MOST_HELD_COLUMNS = 128  # of sums that go from the product to the update in registers
_CACHED_WEIGHTS = 7000  # floats that stay in the first cache from step to step
_STEPS_AHEAD = 4
_MOST_UNROLLED_PRODUCTS = 1024
_TILE_BLOCKS = {1: 6, _STEPS_AHEAD: 3}  # by the rows that share the weights


def _unrolled(index: str, count: int | str, *body: str) -> list[str]:
    return ["#pragma GCC unroll 32", *block(f"for (int32_t {index} = 0; {index} < {count}; ++{index})", body)]


def _vector(address: str) -> str:
    return f"*(canc_vector *)({address})"


class VectorSteps(Steps):
    def declarations(self) -> list[str]:
        sweep = self._sweep
        self._program.headers.add("canc_vector_math.h")
        self._starts: dict[str, int] = {}  # the first column of each gate
        regions: list[Array] = []
        gates = [gate for phase in sweep.phases for gate in phase.gates]
        for together in [*([gate] for gate in gates if gate.of_h is None), *map(_recurrent, sweep.phases)]:
            first = sum(region.shape[1] for region in regions)
            self._starts |= {gate.name: first + at * sweep.units for at, gate in enumerate(together)}
            zeros = np.zeros((sweep.width, sweep.units), np.float32)
            regions.append(self._padded([np.vstack([g.bias, zeros if g.of_x is None else g.of_x]) for g in together]))
        table = np.hstack(regions)
        used = max(self._starts[gate.name] + sweep.units for gate in gates if gate.of_x is not None)
        self._of_x, self._columns = self._padded([table[1:, :used]]), table.shape[1]
        is_cached = self._columns * (sweep.width + sweep.units) <= _CACHED_WEIGHTS
        self._ahead = 1 if is_cached or sweep.steps < _STEPS_AHEAD else _STEPS_AHEAD
        self._function.reads("biases", Tensor.constant(table[0]))
        lines = [line for state in sweep.states for line in self._buffer(f"{state}_state", self.lanes)]
        lines += self._buffer("projected", self._ahead * self._columns)
        if unread := self._columns - self._of_x.shape[1]:
            at = f"{self._of_x.shape[1]} + i"
            lines += loop(
                "r", self._ahead, *loop("i", unread, f"projected[r * {self._columns} + {at}] = biases[{at}];")
            )
        return lines

    def loop(self) -> list[str]:
        sweep, ahead = self._sweep, self._ahead
        weights = self._weights("x_weights", self._of_x, ahead)
        whole = sweep.steps // ahead * ahead

        def project(rows: int) -> list[str]:
            sources = [sweep.x(f"step + {row}") for row in range(rows)]
            return self._product("projected", "biases", sources, *weights)

        body = project(ahead)
        if ahead > 1:
            rest = block("else", project(sweep.steps - whole)) if whole < sweep.steps else []
            body = block(f"if (step % {ahead} == 0)", [*block(f"if (step < {whole})", body), *rest])
        body.append(f"float *const begun = projected + step % {ahead} * {self._columns};")
        for phase in sweep.phases:
            body += block("", self._phase(phase))
        if sweep.y:
            body += loop("i", sweep.units, f"({sweep.y('step')})[i] = h_state[i];")
        return loop("step", sweep.steps, *body, rolled=True)

    def _phase(self, phase: Phase) -> Iterator[str]:
        gates = _recurrent(phase)
        of_h = self._padded([gate.of_h for gate in gates if gate.of_h is not None])
        first, columns, name = self._starts[gates[0].name], of_h.shape[1], gates[0].name
        is_held, vectors = columns <= _MOST_HELD_COLUMNS, f"{columns} / CANC_LANES"
        weights = self._weights(f"{name}_weights", of_h, 1)
        if is_held:
            yield f"canc_vector held[{vectors}];"
            sums = "(float *)held"
        else:
            sums = f"{name}s"
            yield from self._buffer(sums, columns + self._program.target.vector_lanes)
            yield f"{_vector(f'{sums} + {columns}')} = canc_broadcast(0.0f);"  # the last gate's spare lanes
        yield from self._product(sums, f"begun + {first}", ["h_state"], *weights, is_recurrent=True)

        # Where every gate starts with a tanh, the packed sums need fewer of them.
        tanhs = phase.stages[0].tanhs
        early = {value: result for result, value in tanhs.items()} if is_held and len(tanhs) == len(gates) else {}
        if early:
            yield from _unrolled("v", vectors, "held[v] = canc_vector_table_tanh(held[v]);")
        values = {state: _vector(f"{state}_state + v * CANC_LANES") for state in phase.reads}
        for gate in phase.gates:
            at = f"{self._starts[gate.name] - first} + v * CANC_LANES"
            if gate.of_h is None:
                values[gate.name] = _vector(f"begun + {self._starts[gate.name]} + v * CANC_LANES")
            else:
                value = f"canc_lanes_from(held, {vectors}, {at})" if is_held else _vector(f"{sums} + {at}")
                values[early.get(gate.name, gate.name)] = value
        values |= vector_formulas(phase, early)
        update = [f"const canc_vector {out} = {value};" for out, value in values.items()]
        update += [f"{_vector(f'{state}_state + v * CANC_LANES')} = {value};" for state, value in phase.writes.items()]
        count = f"({self._sweep.units} + CANC_LANES - 1) / CANC_LANES"
        yield from _unrolled("v", count, *update) if is_held else loop("v", count, *update, rolled=True)

    def _padded(self, matrices: Sequence[Array]) -> Array:
        matrix = np.hstack(matrices)
        return np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % self._program.target.vector_lanes)])

    def _buffer(self, name: str, floats: int) -> list[str]:
        if floats <= _MOST_LOCAL_FLOATS:
            return [f"float {name}[{floats}] __attribute__((aligned(64)));"]
        self._function.writes(name, Tensor.variable((floats,)))
        return []

    def _weights(self, name: str, matrix: Array, rows: int) -> tuple[str, int, list[int]]:
        """Their name, their depth and the width of each tile. Tiles differ by at most a block."""
        depth, lanes = len(matrix), self._program.target.vector_lanes
        blocks = matrix.reshape(depth, -1, lanes)
        tiles = np.array_split(blocks, -(-blocks.shape[1] // _TILE_BLOCKS[rows]), axis=1)
        self._function.reads(name, Tensor.constant(np.concatenate([tile.ravel() for tile in tiles])))
        return name, depth, [tile[0].size for tile in tiles]

    def _product(
        self,
        sums: str,
        starts: str,
        sources: Sequence[str],
        weights: str,
        depth: int,
        widths: Sequence[int],
        is_recurrent: bool = False,
    ) -> list[str]:
        """Each source gives one row of sums, which carry on from `starts`."""
        rows, place = list(enumerate(sources)), "first + v * CANC_LANES"

        def tile(width: int) -> list[str]:
            vectors = f"{width} / CANC_LANES"
            weight = _vector(f"{weights} + first * {depth} + k * {width} + v * CANC_LANES")
            add = (f"sum{r}[v] = canc_vector_fma(canc_broadcast(({x})[k]), {weight}, sum{r}[v]);" for r, x in rows)
            is_long = depth * width * len(rows) > _MOST_UNROLLED_PRODUCTS
            products = loop("k", depth, *_unrolled("v", vectors, *add), rolled=is_long)
            stores = (f"{_vector(f'{sums} + {r * self._columns} + {place}')} = sum{r}[v];" for r, _ in rows)
            return [
                f"const int32_t first = tile * {width} + {widths.index(width) * (widths[0] - width)};",
                f"canc_vector {', '.join(f'sum{r}[{vectors}]' for r, _ in rows)};",
                *_unrolled("v", vectors, *(f"sum{r}[v] = {_vector(f'{starts} + {place}')};" for r, _ in rows)),
                *(block("if (step > 0)", products) if is_recurrent and self._sweep.starts_at_zero else products),
                *_unrolled("v", vectors, *stores),
            ]

        body = tile(widths[0])
        if widths[-1] != widths[0]:
            body = [*block(f"if (tile < {widths.count(widths[0])})", body), *block("else", tile(widths[-1]))]
        if sum(widths) <= _MOST_HELD_COLUMNS:
            return _unrolled("tile", len(widths), *body)
        # Every other step goes backwards, and so starts with the weights that are still in the cache.
        order = f"step % 2 ? {len(widths) - 1} - turn : turn" if is_recurrent else "turn"
        return loop("turn", len(widths), f"const int32_t tile = {order};", *body, rolled=True)


def vector_formulas(phase: Phase, done: Container[str] = ()) -> dict[str, str]:
    """The C for each value of a phase, in order. `done` are those whose tanh has been taken."""
    values: dict[str, str] = {}
    for stage in phase.stages:
        values |= {out: f"canc_vector_table_tanh({z})" for out, z in stage.tanhs.items() if z not in done}
        values |= {out: spelled(formula, _WORDS) for out, formula in stage.formulas.items()}
    return values


def _recurrent(phase: Phase) -> list[Gate]:
    return [gate for gate in phase.gates if gate.of_h is not None]
