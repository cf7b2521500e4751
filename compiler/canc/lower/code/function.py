"""Writing a kernel that does not come from TVM."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from canc.lower.code.program import Program, Tensor
from canc.lower.code.values import c_type


class Function:
    """Collects parameters with the tensors that they stand for."""

    def __init__(self) -> None:
        self._parameters: dict[str, Tensor] = {}

    def reads(self, name: str, tensor: Tensor) -> None:
        self._parameters[f"const {c_type(tensor.dtype)} *restrict {name}"] = tensor

    def writes(self, name: str, tensor: Tensor) -> None:
        self._parameters[f"{c_type(tensor.dtype)} *restrict {name}"] = tensor

    def call(self, program: Program, kind: str, body: Iterable[str]) -> None:
        program.call_kernel(kind, *self.defined(body))

    def defined(self, body: Iterable[str]) -> tuple[str, list[Tensor]]:
        """All that follows the function's name, and its arguments."""
        return "\n".join(block(f"({', '.join(self._parameters)})", body)), list(self._parameters.values())


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in body), "}"]


def loop(index: str, count: int | str, *body: str, rolled: bool = False) -> list[str]:
    """`rolled` stops the C compiler from copying the body."""
    pragma = ["#pragma GCC unroll 1"] if rolled else []
    return [*pragma, *block(f"for (int32_t {index} = 0; {index} < {count}; ++{index})", body)]


def nested(index: str, counts: Sequence[int], body: list[str], rolled: bool = True) -> list[str]:
    """A loop for each count, the outermost first, over `<index>0`, `<index>1` and so on."""
    for number, count in reversed(list(enumerate(counts))):
        body = loop(f"{index}{number}", count, *body, rolled=rolled)
    return body
