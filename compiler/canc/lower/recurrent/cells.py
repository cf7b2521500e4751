"""The arithmetic of one unit in one step. Every target follows it operation by operation, and so gets the same bits.

Sigmoid and tanh are both read from canc_tanh_table.h, whose T(z) is tanh(z / 2) and 2 sigmoid(z) - 1. The factors of
two that this leaves are folded into the weights, or cancel.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Gate:
    """A sum for each unit: the bias, then the products with x, then those with h. Weights are [depth, unit]."""

    name: str
    of_x: Array | None
    of_h: Array | None
    bias: Array


@dataclass(frozen=True)
class Stage:
    """Values by name. Formulas are C, with `fma`, `relu` and `half`."""

    tanhs: Mapping[str, str]  # each is T of a value that is already named
    formulas: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Phase:
    """Every unit's gates are summed before any unit's states change."""

    gates: Sequence[Gate]
    reads: Sequence[str]  # states
    stages: Sequence[Stage]
    writes: Mapping[str, str]  # the value that each state takes


def spelled(formula: str, words: Mapping[str, str], suffix: str = "") -> str:
    """With a target's own `words`, and a suffix on the name of each value."""
    return re.sub(r"\b[a-z_]+\b", lambda name: words.get(name[0], name[0] + suffix), formula)


@dataclass(frozen=True)
class _Activated:
    """An activation of the value `<name>_sum`, which must have been multiplied by `scale`."""

    name: str
    kind: str

    @property
    def scale(self) -> int:
        return 2 if self.kind == "tanh" else 1

    @property
    def tanhs(self) -> dict[str, str]:
        return {} if self.kind == "relu" else {f"{self.name}_table": f"{self.name}_sum"}

    @property
    def value(self) -> str:
        forms = {"relu": "relu({}_sum)", "tanh": "{}_table", "sigmoid": "fma({}_table, half, half)"}
        return forms[self.kind].format(self.name)

    def twice_times(self, factor: str) -> str:
        if self.kind == "sigmoid":
            return f"fma({self.name}_table, {factor}, {factor})"
        return f"({self.value} * ({factor} + {factor}))"

    def gate(self, of_x: Array, of_h: Array, *biases: Array) -> Gate:
        return Gate(f"{self.name}_sum", of_x * self.scale, of_h * self.scale, (biases[0] + biases[1]) * self.scale)


def cell_phases(kind: str, weights: Sequence[Array], activations: Sequence[str], resets_sum: bool) -> list[Phase]:
    """`weights` are those of x and of h as [depth, gates], and the bias of each."""
    count = weights[1].shape[1] // weights[1].shape[0]
    gates = list(zip(*(np.split(array, count, axis=-1) for array in weights), strict=True))
    if kind == "LSTM":
        return [_lstm(gates, *activations[:3])]
    if kind == "GRU":
        return _gru(gates, activations[0], activations[1], resets_sum)
    new = _Activated("new", activations[0])
    return [Phase([new.gate(*gates[0])], [], [Stage(new.tanhs, {"next": new.value})], {"h": "next"})]


def _lstm(weights: Sequence[Sequence[Array]], gating: str, candidate: str, squashing: str) -> Phase:
    admit, show, keep = (_Activated(name, gating) for name in ("admit", "show", "keep"))
    new, squashed = _Activated("new", candidate), _Activated("squashed", squashing)
    memory = {
        "fresh": new.value,
        "twice_c": f"{keep.twice_times('c')} + {admit.twice_times('fresh')}",
        "next_c": "twice_c * half",
        "squashed_sum": "twice_c" if squashed.scale == 2 else "next_c",
    }
    stages = [
        Stage(admit.tanhs | show.tanhs | keep.tanhs | new.tanhs, memory),
        Stage(squashed.tanhs, {"shown": squashed.value, "next": f"{show.twice_times('shown')} * half"}),
    ]
    gates = [gate.gate(*own) for gate, own in zip((admit, show, keep, new), weights, strict=True)]
    return Phase(gates, ["c"], stages, {"h": "next", "c": "next_c"})


def _gru(weights: Sequence[Sequence[Array]], gating: str, candidate: str, resets_sum: bool) -> list[Phase]:
    keep, reset, new = _Activated("keep", gating), _Activated("reset", gating), _Activated("new", candidate)
    gates, tanhs = [keep.gate(*weights[0]), reset.gate(*weights[1])], keep.tanhs | reset.tanhs
    of_x, of_h, x_bias, h_bias = weights[2]

    def mixed(old: str) -> Stage:
        return Stage(new.tanhs, {"fresh": new.value, "next": f"fma(share, {old} - fresh, fresh)"})

    if resets_sum:
        halved = new.scale / 2
        gates += [Gate("from_x", of_x * new.scale, None, x_bias * new.scale)]
        gates += [Gate("from_h", None, of_h * halved, h_bias * halved)]
        stage = Stage(tanhs, {"share": keep.value, "new_sum": f"from_x + {reset.twice_times('from_h')}"})
        return [Phase(gates, ["h"], [stage, mixed("h")], {"h": "next"})]
    # For the second product, h holds twice the reset state.
    stage = Stage(tanhs, {"kept": keep.value, "gated": reset.twice_times("h")})
    return [
        Phase(gates, ["h"], [stage], {"h": "gated", "old": "h", "share": "kept"}),
        Phase([new.gate(of_x, of_h / 2, x_bias, h_bias)], ["old", "share"], [mixed("old")], {"h": "next"}),
    ]
