"""Calling compiled functions, natively or in an emulator, through one interface."""

from __future__ import annotations

import ctypes
import os
import platform
import weakref
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import CancError

Argument = int | NDArray[Any]


class Machine(Protocol):
    def call(self, function: str, *arguments: Argument) -> int:
        """Call a C function of 32-bit unsigned integers and pointers to contiguous arrays, which it may write."""


class NativeMachine:
    def __init__(self, library: Path) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise CancError("this code needs x86-64 Linux")
        # dlopen goes by name, so it would hand back the old code of an artifact that was rebuilt in place.
        copy = os.memfd_create(library.name)
        with open(copy, "wb", closefd=False) as file:
            file.write(library.read_bytes())
        self._library = ctypes.CDLL(f"/proc/self/fd/{copy}")
        weakref.finalize(self, _unload, self._library._handle, copy)

    def call(self, function: str, *arguments: Argument) -> int:
        values = [
            ctypes.c_void_p(argument.ctypes.data) if isinstance(argument, np.ndarray) else ctypes.c_uint32(argument)
            for argument in arguments
        ]
        return int(getattr(self._library, function)(*values)) & 0xFFFFFFFF


def _unload(handle: int, descriptor: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
    os.close(descriptor)


def open_machine(binary: Path, emulator: str | None) -> Machine:
    if emulator is None:
        return NativeMachine(binary)
    from canc_runtime.emulator import Emulator  # unicorn is slow to import

    return Emulator(binary, emulator)
