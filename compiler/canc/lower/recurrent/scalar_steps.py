"""The loop over time without vectors. Gates are dense tiles over [x, h], and a unit's sums lie side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from canc.lower.code.function import block, loop
from canc.lower.code.program import Tensor
from canc.lower.code.tiles import add_microkernel, pack
from canc.lower.recurrent.cells import Gate, Phase, Stage, spelled
from canc.lower.recurrent.steps import Steps
from canc_targets.cell_kernels import MOST_TANHS, copy_source, tanhs_source

_WORDS = {"fma": "canc_fmaf", "relu": "canc_relu", "half": "0.5f"}


class ScalarSteps(Steps):
    def declarations(self) -> list[str]:
        sweep = self._sweep
        self._program.headers.add("canc_tanh_table.h")
        self._function.writes("joined", Tensor.variable((sweep.width + sweep.units,)))
        for state in sweep.states[1:]:
            self._function.writes(f"{state}_state", Tensor.variable((sweep.units,)))
        return [f"float *const h_state = joined + {sweep.width};"]

    def loop(self) -> list[str]:
        sweep = self._sweep
        body = [self._copy("joined", sweep.x("step"), sweep.width)]
        for phase in sweep.phases:
            sums: dict[str, str] = {}
            for _, alike in itertools.groupby(phase.gates, lambda gate: (gate.of_x is None, gate.of_h is None)):
                gates = list(alike)
                array = f"{gates[0].name}s"
                body += self._product(array, gates)
                sums |= {gate.name: f"{array}[{len(gates)} * ({{}}) + {at}]" for at, gate in enumerate(gates)}
            body += self._updates(phase, sums)
        if sweep.y:
            body.append(self._copy(sweep.y("step"), "h_state", sweep.units))
        return loop("step", sweep.steps, *body, rolled=True)

    def _copy(self, to: str, source: str, count: int) -> str:
        name = f"{self._program.name}_copy_{count}"
        self._program.functions.setdefault(name, copy_source(self._program.target, name, count))
        return f"{name}({to}, {source});"

    def _product(self, sums: str, gates: Sequence[Gate]) -> list[str]:
        sweep, target = self._sweep, self._program.target
        stacked = [np.vstack([rows for rows in (g.bias, g.of_x, g.of_h) if rows is not None]) for g in gates]
        matrix = np.stack(stacked, axis=-1).reshape(len(stacked[0]), -1)
        packed = pack(matrix[1:], matrix[0], target)
        tiles, rows, columns = packed.shape
        self._function.reads(f"{sums}_weights", Tensor.constant(packed))
        self._function.writes(sums, Tensor.variable((tiles * columns,)))
        tile_sums, weights = f"{sums} + tile * {columns}", f"{sums}_weights + tile * {rows * columns}"

        def products(depth: int) -> list[str]:
            if not depth:
                return loop("tile", tiles, self._copy(tile_sums, weights, columns), rolled=True)
            microkernel = add_microkernel(self._program, depth, columns)
            source = "h_state" if gates[0].of_x is None else "joined"
            return loop("tile", tiles, f"{microkernel}({tile_sums}, {source}, {weights});", rolled=True)

        if gates[0].of_h is None or not sweep.starts_at_zero:
            return products(rows - 1)
        return [*block("if (step > 0)", products(rows - 1)), *block("else", products(rows - 1 - sweep.units))]

    def _updates(self, phase: Phase, sums: dict[str, str]) -> list[str]:
        """Several units at once, so that there are other tanhs to work on while one waits."""
        together = 2 if len(phase.gates) > 1 else MOST_TANHS
        rounds, rest = divmod(self._sweep.units, together)
        places = sums | {state: f"{state}_state[{{}}]" for state in phase.reads}

        def update(first: str, count: int) -> Iterator[str]:
            for at, stage in enumerate(phase.stages):
                size = MOST_TANHS // max(1, len(stage.tanhs))
                for lanes in (range(count)[start : start + size] for start in range(0, count, size)):
                    for lane, (name, place) in itertools.product(lanes, () if at else places.items()):
                        yield f"const float {name}{lane} = {place.format(f'{first} + {lane}')};"
                    yield from self._stage(stage, lanes)
            for (state, value), lane in itertools.product(phase.writes.items(), range(count)):
                yield f"{state}_state[{first} + {lane}] = {value}{lane};"

        whole = loop("i", rounds, *update(f"{together} * i", together), rolled=True) if rounds else []
        return [*whole, *(block("", update(str(rounds * together), rest)) if rest else [])]

    def _stage(self, stage: Stage, lanes: range) -> Iterator[str]:
        tanhs = {f"{name}{lane}": f"{value}{lane}" for lane in lanes for name, value in stage.tanhs.items()}
        if tanhs:
            array, function = f"{next(iter(tanhs))}_group", f"{self._program.name}_tanhs_{len(tanhs)}"
            self._program.functions.setdefault(function, tanhs_source(self._program.target, function, len(tanhs)))
            yield f"float {array}[] = {{{', '.join(tanhs.values())}}};"
            yield f"{function}({array});"
            yield f"const float {', '.join(f'{name} = {array}[{at}]' for at, name in enumerate(tanhs))};"
        for (name, formula), lane in itertools.product(stage.formulas.items(), lanes):
            yield f"const float {name}{lane} = {spelled(formula, _WORDS, str(lane))};"
