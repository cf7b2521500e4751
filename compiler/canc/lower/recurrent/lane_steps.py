"""A recurrent layer's loop over time with rows in lanes, from the phases that define its cell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from canc.lower.code.function import loop
from canc.lower.code.program import Tensor
from canc.lower.lanes.function import LanesFunction
from canc.lower.lanes.product import product_statements
from canc.lower.recurrent.cells import Phase
from canc.lower.recurrent.steps import Steps
from canc.lower.recurrent.vector_steps import vector_formulas
from canc_targets.products.product import Product


class LaneSteps(Steps):
    """`joined` holds a step's input and then h, so that a gate's sum is one run."""

    function_type = LanesFunction

    def constant(self, value: str) -> str:
        return f"canc_rows_of({value})"

    @property
    def lanes(self) -> int:
        return self._sweep.units

    def declarations(self) -> list[str]:
        sweep = self._sweep
        self._function.writes("joined", Tensor.variable((sweep.width + sweep.units,)))
        self._function.writes("gates", Tensor.variable((max(len(p.gates) for p in sweep.phases) * sweep.units,)))
        for state in sweep.states:
            if state != "h":
                self._function.writes(f"{state}_state", Tensor.variable((sweep.units,)))
        return [f"canc_rows *const h_state = joined + {sweep.width};"]

    def loop(self) -> list[str]:
        sweep = self._sweep
        body = loop("i", sweep.width, f"joined[i] = ({sweep.x('step')})[i];", rolled=True)
        for phase in sweep.phases:
            body += [*self._sums(phase), *self._update(phase)]
        if sweep.y:
            body += loop("i", sweep.units, f"({sweep.y('step')})[i] = h_state[i];", rolled=True)
        return loop("step", sweep.steps, *body, rolled=True)

    def _sums(self, phase: Phase) -> Iterator[str]:
        sweep, done = self._sweep, 0
        for (has_x, has_h), group in itertools.groupby(phase.gates, lambda g: (g.of_x is not None, g.of_h is not None)):
            gates = list(group)
            weights = np.hstack([np.vstack([w for w in (gate.of_x, gate.of_h) if w is not None]) for gate in gates])
            depth, outputs = weights.shape
            yield from product_statements(
                self._function,
                f"{gates[0].name}_weights",
                Product(outputs, depth),
                weights,
                np.concatenate([gate.bias for gate in gates]),
                x="joined" if has_x else "h_state",
                y=f"gates + {done}",
                run=f"(step ? {depth} : {depth - sweep.units})" if has_h and sweep.starts_at_zero else "",
            )
            done += outputs

    def _update(self, phase: Phase) -> list[str]:
        units = self._sweep.units
        values = {state: _vector(f"{state}_state") for state in phase.reads}
        values |= {gate.name: _vector(f"gates + {number * units}") for number, gate in enumerate(phase.gates)}
        update = [f"const canc_vector {name} = {value};" for name, value in (values | vector_formulas(phase)).items()]
        update += [f"{_vector(f'{state}_state')} = {value};" for state, value in phase.writes.items()]
        return loop("v", f"{units} * CANC_PARTS", *update, rolled=True)


def _vector(rows: str) -> str:
    return f"((canc_vector *)({rows}))[v]"
