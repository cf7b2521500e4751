"""A kernel whose variable tensors are arrays of `canc_rows`, and so are indexed as for one row."""

from __future__ import annotations

from canc.lower.c_function import Function
from canc.lower.program import Slot, Tensor


class LanesFunction(Function):
    def reads(self, name: str, tensor: Tensor) -> None:
        if isinstance(tensor.storage, Slot):
            self._parameters[f"const canc_rows *restrict {name}"] = tensor
        else:
            super().reads(name, tensor)

    def writes(self, name: str, tensor: Tensor) -> None:
        self._parameters[f"canc_rows *restrict {name}"] = tensor
