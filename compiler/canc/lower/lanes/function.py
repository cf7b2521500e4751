"""A kernel whose variable tensors are arrays of `canc_rows`, and so are indexed as for one row."""

from __future__ import annotations

from canc.lower.code.function import Function
from canc.lower.code.program import Slot, Tensor


class LanesFunction(Function):
    @staticmethod
    def like(function: Function) -> LanesFunction:
        """With the parameters that the other has so far."""
        twin = LanesFunction()
        for declaration, tensor in function._parameters.items():
            (twin.reads if declaration.startswith("const ") else twin.writes)(declaration.split()[-1], tensor)
        return twin

    def reads(self, name: str, tensor: Tensor) -> None:
        if isinstance(tensor.storage, Slot):
            self._parameters[f"const canc_rows *restrict {name}"] = tensor
        else:
            super().reads(name, tensor)

    def writes(self, name: str, tensor: Tensor) -> None:
        self._parameters[f"canc_rows *restrict {name}"] = tensor
