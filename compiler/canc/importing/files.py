"""Reading a model, whose format its contents tell. Nothing in a file is ever run or unpickled."""

from __future__ import annotations

import json
import re
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from canc.importing.fitted import EXPORT_LINES, from_fitted, from_lightgbm, from_xgboost
from canc.importing.model import Imported, import_onnx
from canc.importing.ubjson import read_ubjson
from canc.lower.errors import first_line
from canc_runtime.errors import ModelError

_LARGEST_FILE = 1 << 29
_PICKLED = ("sklearn", "xgboost", "lightgbm")
_OWN_FORMATS = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".sav", ".skops"), _PICKLED),
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt", ".safetensors"), ("torch",)),
    **dict.fromkeys((".keras", ".h5", ".hdf5", ".tflite"), ("keras",)),
}
_OWN_STARTS = {b"\x80": _PICKLED, b"PK\x03\x04": ("torch", "keras"), b"\x89HDF": ("keras",), b"binf": ("xgboost",)}


def import_model(source: Any) -> Imported:
    """From a path, an ONNX model or a fitted tree model."""
    if isinstance(source, str | PathLike):
        source = _read(Path(source))
    return import_onnx(source if isinstance(source, onnx.ModelProto) else from_fitted(source))


def _read(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > _LARGEST_FILE else file.read(_LARGEST_FILE)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise ModelError(f"{path} is empty or over 512 MiB")
    starts = (libraries for start, libraries in _OWN_STARTS.items() if data.startswith(start))
    if libraries := _OWN_FORMATS.get(path.suffix.lower()) or next(starts, None):
        lines = "".join(f"\n  {library}: {EXPORT_LINES[library]}" for library in libraries)
        raise ModelError(f"canc does not open {path}, a library's own save. Load it yourself, and export it:{lines}")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")

    encoding = json.detect_encoding(data)
    opening = data[:256].decode(encoding, errors="replace").lstrip()
    kind = "LightGBM" if re.match(r"tree\s", opening) else "XGBoost" if opening.startswith(("{", "[")) else "ONNX"
    try:
        if kind == "LightGBM":
            return from_lightgbm(data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n"))
        if kind == "XGBoost":
            return _from_tree_dump(path, read_ubjson(data) if re.match(r"\{[iUIlL]", opening) else json.loads(data))
        model = onnx.load_model_from_string(data)
        onnx.load_external_data_for_model(model, str(path.parent))
    except KeyError as error:
        raise ModelError(f"{path} is not a readable {kind} model: it lacks {error}") from None
    except (
        *(ArithmeticError, AttributeError, IndexError, OSError, RecursionError, TypeError, ValueError),
        *(DecodeError, onnx.checker.ValidationError),
    ) as error:
        raise ModelError(f"{path} is not a readable {kind} model: {first_line(error)}") from None
    return model


def _from_tree_dump(path: Path, saved: Any) -> onnx.ModelProto:
    if "learner" not in saved:
        library = "lightgbm" if "tree_info" in saved else "xgboost"
        raise ModelError(f"{path} is not a saved model, as a dump is not; save it with {EXPORT_LINES[library]}")
    return from_xgboost(saved)
