"""The inputs that a user gives with a model, to show what it will meet."""

from __future__ import annotations

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from canc_runtime.errors import CancError

Samples = ArrayLike | str | PathLike[str]

_MOST_ROWS = 50_000
_MOST_FLOATS = 1 << 24
_LEAST_KEPT = 64


def read_samples(samples: Samples, input_shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A batch of the model's inputs, in a fixed random order so that any part stands for the whole."""
    name = str(samples) if isinstance(samples, str | PathLike) else "`samples`"
    array = _read_file(Path(samples)) if isinstance(samples, str | PathLike) else _as_array(samples)
    one = input_shape[1:] if len(input_shape) > 1 and input_shape[0] == 1 else input_shape
    size = math.prod(one)
    if array.dtype.kind not in "biuf":
        raise CancError(f"{name} must hold real numbers, and holds {array.dtype}")
    if array.shape == one:
        array = array[None]
    if array.shape[1:] not in (one, input_shape, (size,), *[()] * (size == 1)) or not array.ndim:
        raise CancError(
            f"{name} has shape {array.shape}, and the model takes inputs of shape {one}; "
            f"give a batch of those, or a row of {size} numbers for each, without labels"
        )
    if not len(array):
        raise CancError(f"{name} has no rows")
    kept = np.random.default_rng(0).permutation(len(array))[: min(_MOST_ROWS, max(_LEAST_KEPT, _MOST_FLOATS // size))]
    with np.errstate(over="ignore"):
        return np.array(array[kept], np.float32).reshape(-1, *one)


def _as_array(samples: Any) -> NDArray[Any]:
    try:
        return np.asarray(samples)
    except ValueError:
        raise CancError("the rows of `samples` differ in length") from None


def _read_file(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            is_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        if is_array:
            return np.load(path, mmap_mode="r")
    except OSError as error:
        raise CancError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise CancError(f"{path} is not a readable array of numbers: {error}") from None
    if path.suffix.lower() in (".npy", ".npz"):
        raise CancError(f"{path} is not one array; write it with numpy.save")
    import polars as pl

    from canc_runtime.tables import read_table

    return read_table(path).select(pl.selectors.numeric()).to_numpy()
