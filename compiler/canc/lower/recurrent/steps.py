"""What the loops over time of all targets share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from canc.lower.code.function import Function
from canc.lower.code.program import Program
from canc.lower.recurrent.cells import Phase


@dataclass(frozen=True)
class Sweep:
    """One row of a layer, in one direction. `x` and `y` give the address of a step's input and output."""

    phases: Sequence[Phase]
    steps: int
    width: int
    units: int
    x: Callable[[str], str]
    y: Callable[[str], str] | None
    starts_at_zero: bool  # so the first step needs no products with h

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys(state for phase in self.phases for state in phase.writes))


class Steps(ABC):
    """The state `s` is the array of floats `s_state`."""

    function_type = Function

    def __init__(self, sweep: Sweep, function: Function, program: Program) -> None:
        self._sweep, self._function, self._program = sweep, function, program

    @property
    def lanes(self) -> int:
        """The floats of each state. Nothing reads what those past the units compute."""
        return self._sweep.units + -self._sweep.units % self._program.target.vector_lanes

    def constant(self, value: str) -> str:
        """A float that does not depend on the input, as an element of a state."""
        return value

    @abstractmethod
    def declarations(self) -> list[str]: ...

    @abstractmethod
    def loop(self) -> list[str]: ...
