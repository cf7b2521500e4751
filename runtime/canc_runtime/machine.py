"""Calling compiled functions, natively or in an emulator, through one interface."""

from __future__ import annotations

import ctypes
import os
import platform
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import CancError
from canc_runtime.packs import KEY_BYTES, SIGNATURE_BYTES, verify

Argument = int | NDArray[Any]

VERIFIER = "canc_verifier"  # the pointer in canc_host_verify.c

_NO_BYTES = ctypes.c_char * 0
_ELF_MACHINE = slice(18, 20)  # read by hand, because elftools is slow to import
_PROCESSORS = {62: "x86_64", 183: "aarch64"}


class Machine(Protocol):
    def call(self, function: str, *arguments: Argument) -> int:
        """Call a C function of 32-bit unsigned integers and pointers to contiguous arrays, which it may write."""


class NativeMachine:
    def __init__(self, library: Path) -> None:
        if not _is_native(library):
            raise CancError(f"this code needs Linux on {_processor_of(library)}")
        # dlopen goes by name, so it would hand back the old code of an artifact that was rebuilt in place.
        copy = os.memfd_create(library.name)
        with open(copy, "wb", closefd=False) as file:
            file.write(library.read_bytes())
        self._library = ctypes.CDLL(f"/proc/self/fd/{copy}")
        weakref.finalize(self, _unload, self._library._handle, copy)
        with suppress(ValueError):  # only a detector that loads packs has it
            ctypes.c_void_p.in_dll(self._library, VERIFIER).value = ctypes.cast(_NATIVE_VERIFY, ctypes.c_void_p).value

    def call(self, function: str, *arguments: Argument) -> int:
        return int(getattr(self._library, function)(*map(_native, arguments))) & 0xFFFFFFFF


def verify_at(read: Callable[[int, int], bytes], key: int, message: int, size: int, signature: int) -> bool:
    """canc_verify, on the memory that `read` reaches."""
    return verify(bytes(read(key, KEY_BYTES)), bytes(read(message, size)), bytes(read(signature, SIGNATURE_BYTES)))


def _verify_natively(*arguments: int) -> bool:
    with suppress(BaseException):  # ctypes would drop it and return whatever a register held, which might be true
        return verify_at(ctypes.string_at, *arguments)
    return False


_NATIVE_VERIFY = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_size_t] * 4)(_verify_natively)


def _native(argument: Argument) -> object:
    """A ctypes array is passed by its address, and is several times as quick to make as `ctypes.data`."""
    if not isinstance(argument, np.ndarray):
        return ctypes.c_uint32(argument)
    try:
        return _NO_BYTES.from_buffer(argument)  # type: ignore[arg-type, unused-ignore]
    except TypeError:  # it is read-only
        return ctypes.c_void_p(argument.ctypes.data)


def _unload(handle: int, descriptor: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
    os.close(descriptor)


@contextmanager
def copied_in(cpu: Any, arguments: Sequence[Argument], free: int) -> Iterator[list[int]]:
    """Each argument as a number. Arrays lie in an emulator's memory from `free` on, and are copied back afterwards."""
    words = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            cpu.mem_write(free, argument.tobytes())
            words.append(free)
            free += -(-argument.nbytes // 32) * 32
        else:
            words.append(argument)
    yield words
    for argument, address in zip(arguments, words, strict=True):
        if isinstance(argument, np.ndarray) and argument.flags.writeable and argument.nbytes:
            written = cpu.mem_read(address, argument.nbytes)
            argument[...] = np.frombuffer(written, argument.dtype).reshape(argument.shape)


def open_machine(binary: Path, emulator: str | None, estimates_cycles: bool = False) -> Machine:
    """`emulator` names the processor of a firmware image. A shared library says itself what it is for."""
    if emulator is not None:
        from canc_runtime.emulator import Emulator  # unicorn is slow to import

        return Emulator(binary, emulator, estimates_cycles)
    if _processor_of(binary) == "aarch64" and not _is_native(binary):
        from canc_runtime.aarch64 import EmulatedLibrary

        return EmulatedLibrary(binary)
    return NativeMachine(binary)


def _is_native(library: Path) -> bool:
    return (platform.system(), platform.machine()) == ("Linux", _processor_of(library))


def _processor_of(library: Path) -> str:
    with library.open("rb") as file:
        number = int.from_bytes(file.read(_ELF_MACHINE.stop)[_ELF_MACHINE], "little")
    return _PROCESSORS.get(number, f"a processor that canc does not know (ELF machine {number})")
