"""A model between ONNX and C: functions, and the calls that pass tensors from one to the next."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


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


@dataclass
class Program:
    name: str
    functions: dict[str, str] = field(default_factory=dict)  # C source by name, callees first
    calls: list[Call] = field(default_factory=list)

    def next_name(self, kind: str) -> str:
        """A name for the function of the next call. The prefix lets several models share a file."""
        return f"{self.name}_{len(self.calls)}_{kind}"
