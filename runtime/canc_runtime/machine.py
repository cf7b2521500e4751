"""Calling compiled functions, natively or in an emulator, through one interface."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Argument = int | NDArray[Any]


class Machine(Protocol):
    def call(self, function: str, *arguments: Argument) -> int:
        """Call a C function of 32-bit unsigned integers and pointers to contiguous arrays, which it may write."""


class NativeMachine:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library.resolve()))

    def call(self, function: str, *arguments: Argument) -> int:
        values = [
            ctypes.c_void_p(argument.ctypes.data) if isinstance(argument, np.ndarray) else ctypes.c_uint32(argument)
            for argument in arguments
        ]
        return int(getattr(self._library, function)(*values)) & 0xFFFFFFFF


def open_machine(binary: Path, emulator: str | None) -> Machine:
    if emulator is None:
        return NativeMachine(binary)
    from canc_runtime.emulator import Emulator  # unicorn is slow to import

    return Emulator(binary, emulator)
