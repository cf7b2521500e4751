"""Reading a model file."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from canc_runtime.errors import ModelError


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{path} is not a readable ONNX model: {error}") from None
