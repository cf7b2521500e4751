"""A model between ONNX and C: functions, and the calls that pass tensors from one to the next."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from canc.lower.goals import Goals
from canc_targets.target import Target


@dataclass(frozen=True, eq=False)
class Slot:
    """Memory that is filled at run time. Its place is chosen once every call is known."""

    floats: int


Storage = Slot | NDArray[Any]


@dataclass(frozen=True)
class Tensor:
    """Row-major and dense, so that a reshaped tensor shares its storage."""

    storage: Storage
    shape: tuple[int, ...]
    dtype: str = "float32"

    @staticmethod
    def variable(shape: tuple[int, ...], dtype: str = "float32") -> Tensor:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return Tensor(Slot(-(-size // 4)), shape, dtype)

    @staticmethod
    def constant(array: NDArray[Any]) -> Tensor:
        return Tensor(array, array.shape, array.dtype.name)

    @property
    def values(self) -> NDArray[Any]:
        assert not isinstance(self.storage, Slot)
        return self.storage.reshape(self.shape)


@dataclass(frozen=True)
class Call:
    function: str
    arguments: list[Tensor]
    layer: str
    symbol: str  # the key in `Program.functions` of the source that defines the function


@dataclass(frozen=True)
class BatchForm:
    """`void function(int32_t rows, arguments..., temporaries...)`, which does some calls' work for several rows.

    It gives the bits that they give. The rows of a variable argument lie its slot's `floats` apart. Constants and
    temporaries are passed once.
    """

    function: str  # defined in `Program.functions`
    arguments: list[Tensor]  # every tensor that those calls share with others, and any constants
    temporaries: list[Tensor]
    most_rows: int  # that one call is given; a power of two
    least_rows: int = 1  # for fewer in all, single calls are quicker
    calls: int = 1  # how many it stands for
    condition: str = ""  # a constant C expression; where it is false, batches are single calls


# Adds calls on the same tensors to a program in which each float of a variable is a `canc_rows`.
LanesWriter = Callable[["Program"], None]


@dataclass(frozen=True)
class LanesForm:
    write: LanesWriter
    repays: bool  # it gains more than transposing its input and its result costs


@dataclass(frozen=True)
class Decision:
    """A function that can take the place of the last call, where the exact output is not wanted."""

    kind: Literal["classify", "screen"]
    function: str
    features: Tensor
    batch_floats: int = 0  # the scratch of `<function>_batch(rows, features, classes, scratch)`, if there is one


@dataclass
class Program:
    name: str
    target: Target
    goals: Goals
    functions: dict[str, str] = field(default_factory=dict)  # C source by name, callees first
    calls: list[Call] = field(default_factory=list)
    headers: set[str] = field(default_factory=lambda: {"canc_math.h"})  # of the runtime
    batch_forms: dict[int, BatchForm] = field(default_factory=dict)  # by the first call that each stands for
    lanes_forms: dict[int, LanesForm] = field(default_factory=dict)  # by call
    layer: str = ""  # that the next calls belong to
    decision: Decision | None = None
    _named: dict[str, str] = field(default_factory=dict)

    def call(self, function: str, arguments: list[Tensor], symbol: str = "") -> None:
        self.calls.append(Call(function, arguments, self.layer, symbol or function))

    def call_kernel(self, kind: str, definition: str, arguments: list[Tensor]) -> None:
        """`definition` is all that follows the function's name. Equal kernels become one."""
        name = self._named.setdefault(definition, self.next_name(kind))
        self.functions[name] = f"static void {name}{definition}"
        self.call(name, arguments)

    def offer_batch(self, form: BatchForm) -> None:
        """Let batches run this in place of the latest calls."""
        self.batch_forms[len(self.calls) - form.calls] = form

    def offer_lanes(self, write: LanesWriter, repays: bool = True) -> None:
        """Say how the latest call runs with rows in lanes. A kernel in plain C need not: see lanes/scalar.py."""
        self.lanes_forms[len(self.calls) - 1] = LanesForm(write, repays)

    def next_name(self, kind: str) -> str:
        """A name for the function of the next call. The prefix lets several models share a file."""
        return f"{self.name}_{len(self.calls)}_{kind}"
