"""Timing compiled code on one thread, from loops in C, so that Python's call overhead is not counted."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from benchmarks.c_builds import host_library

_LEAST_REPEATS = 7
_SECONDS_A_JOB = 0.15

_LOOPS = """
#include <stddef.h>
void each_row(void (*f)(const char *, char *, void *), size_t rows, const char *in, size_t in_step, char *out,
              size_t out_step, void *scratch) {
  for (size_t row = 0; row < rows; ++row) f(in + row * in_step, out + row * out_step, scratch);
}
void each_class(int (*f)(const char *, void *), size_t rows, const char *in, size_t in_step, int *out, void *scratch) {
  for (size_t row = 0; row < rows; ++row) out[row] = f(in + row * in_step, scratch);
}
typedef void *ort_run(void *, void *, const char **, void **, size_t, const char **, size_t, void **);
void *each_value(ort_run *run, void *session, size_t calls, const char *input, void **inputs, const char *output,
                 void **outputs) {
  void *failure = NULL;
  for (size_t i = 0; i < calls && !failure; ++i)
    failure = run(session, NULL, &input, inputs + i, 1, &output, 1, outputs + i);
  return failure;
}
"""
# Places in the table `OrtApi`, which onnxruntime only ever appends to. Its wheel has no header.
_ORT_API = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateCpuMemoryInfo": 69,
}
_ORT_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Job:
    """`run` fills `outputs`, whose first axis is the rows."""

    run: Callable[[], object]
    outputs: NDArray[Any]

    def result(self) -> NDArray[Any]:
        self.run()
        return self.outputs


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts a cache line, so that no contender is luckier than another."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def single_calls(function: Any, inputs: NDArray[Any], outputs: NDArray[Any], scratch_floats: int = 0) -> Job:
    """`function(input, output, scratch)`, from ctypes, for each row. `outputs` gives only a shape and a type."""
    inputs, outputs, scratch = map(aligned, (inputs, outputs, np.zeros(scratch_floats + 1, np.float32)))
    arguments = (function, len(inputs), inputs, inputs[:1].nbytes, outputs, outputs[:1].nbytes, scratch)
    return Job(_bound(_loops().each_row, *arguments), outputs)


def single_decisions(function: Any, inputs: NDArray[Any], outputs: NDArray[np.int32], scratch_floats: int = 0) -> Job:
    """What `function(input, scratch)` returns for each row."""
    inputs, outputs, scratch = map(aligned, (inputs, outputs, np.zeros(scratch_floats + 1, np.float32)))
    return Job(_bound(_loops().each_class, function, len(inputs), inputs, inputs[:1].nbytes, outputs, scratch), outputs)


def batch_call(function: Any, inputs: NDArray[Any], outputs: NDArray[Any], scratch_floats: int = 0) -> Job:
    """One call of `function(rows, inputs, outputs, scratch)`."""
    inputs, outputs, scratch = map(aligned, (inputs, outputs, np.zeros(scratch_floats + 1, np.float32)))
    return Job(_bound(function, len(inputs), inputs, outputs, scratch), outputs)


def onnxruntime_calls(
    model: onnx.ModelProto, inputs: NDArray[Any], outputs: NDArray[Any], rows_a_call: int = 1, output: int = -1
) -> Job:
    """Through its C API, with every tensor made beforehand. The first axis is the model's batch."""
    inputs, outputs, serialised = aligned(inputs), aligned(outputs), model.SerializeToString()
    options, memory = _ort_new("CreateSessionOptions"), _ort_new("CreateCpuMemoryInfo", 0, 0)
    _ort_check(_bound(_ort("SetIntraOpNumThreads"), options, 1)())
    session = _ort_new("CreateSessionFromArray", _ort_environment(), serialised, len(serialised), options)

    def values(array: NDArray[Any]) -> NDArray[np.uint64]:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        parts = (array[start : start + rows_a_call] for start in range(0, len(array), rows_a_call))
        described = ((part, part.nbytes, np.array(part.shape, np.int64), part.ndim) for part in parts)
        return np.array([_ort_new("CreateTensorWithDataAsOrtValue", memory, *d, kind) for d in described], np.uint64)

    given, names = values(inputs), (model.graph.input[0].name.encode(), model.graph.output[output].name.encode())
    run = _bound(_loops().each_value, _ort("Run"), session, len(given), names[0], given, names[1], values(outputs))
    return Job(lambda inputs=inputs: _ort_check(run()), outputs)  # the tensors only borrow the arrays


def nanoseconds(jobs: Sequence[Job]) -> list[float]:
    """Each job's best time a row. They take turns, so that all meet the same load on the machine."""
    best = [float("inf")] * len(jobs)
    end, repeats = time.thread_time() + _SECONDS_A_JOB * len(jobs), 0
    while repeats < _LEAST_REPEATS or time.thread_time() < end:
        repeats += 1
        for index, job in enumerate(jobs):
            for _ in range(2):  # the second run finds its weights in the cache
                start = time.perf_counter_ns()
                job.run()
                best[index] = min(best[index], (time.perf_counter_ns() - start) / len(job.outputs))
    return best


def _bound(function: Any, *arguments: Any) -> Callable[[], int | None]:
    """Every integer goes as a whole register."""
    function.restype = ctypes.c_void_p
    pointers = (a.ctypes.data_as(ctypes.c_void_p) if isinstance(a, np.ndarray) else a for a in arguments)
    return functools.partial(function, *(ctypes.c_size_t(a) if isinstance(a, int) else a for a in pointers))


@functools.cache
def _loops() -> ctypes.CDLL:
    return ctypes.CDLL(str(host_library(_LOOPS, "gcc", ["-O2"])))


@functools.cache
def _ort(name: str) -> Any:
    library = ctypes.CDLL(str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))))

    def entry(table: Any, place: int) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_void_p)(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[place])

    return entry(_bound(entry(_bound(library.OrtGetApiBase)(), 0), 1)(), _ORT_API[name])


@functools.cache
def _ort_environment() -> int:
    return _ort_new("CreateEnv", _ORT_ERRORS_ONLY, b"benchmark")


def _ort_new(name: str, *arguments: Any) -> int:
    made = np.zeros(1, np.uint64)
    _ort_check(_bound(_ort(name), *arguments, made)())
    return int(made[0])


def _ort_check(status: int | None) -> None:
    if status:
        raise RuntimeError(ctypes.string_at(_bound(_ort("GetErrorMessage"), status)() or 0).decode())
