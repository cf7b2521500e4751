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

_NO_BYTES = ctypes.c_char * 0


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
        return int(getattr(self._library, function)(*map(_native, arguments))) & 0xFFFFFFFF


def _native(argument: Argument) -> object:
    """A ctypes array is passed by its address, and is several times as quick to make as `ctypes.data`."""
    if not isinstance(argument, np.ndarray):
        return ctypes.c_uint32(argument)
    try:
        return _NO_BYTES.from_buffer(argument)  # type: ignore[arg-type]
    except TypeError:  # it is read-only
        return ctypes.c_void_p(argument.ctypes.data)


def _unload(handle: int, descriptor: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
    os.close(descriptor)


def open_machine(binary: Path, emulator: str | None) -> Machine:
    if emulator is None:
        return NativeMachine(binary)
    from canc_runtime.emulator import Emulator  # unicorn is slow to import

    return Emulator(binary, emulator)
