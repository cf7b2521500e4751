"""What came of the work on one item, in a form that is the same whichever process did it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from canc_runtime.errors import CancError, Note

Value = TypeVar("Value")


class WorkerDiedError(CancError):
    """The item took its process with it, each time that it was tried."""


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    value: Value | None = None
    error: BaseException | None = None
    warned: list[tuple[str, type[Warning]]] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return [message for message, category in self.warned if category is Note]

    def warn(self) -> None:
        """Give the warnings that were held back."""
        for message, category in self.warned:
            warnings.warn(message, category, stacklevel=3)

    def result(self) -> Value:
        if self.error:
            raise self.error
        return self.value  # type: ignore[return-value]


def attempt(work: Callable[[], Value]) -> Outcome[Value]:
    value = error = None
    with warnings.catch_warnings(record=True, action="always", category=Note) as caught:
        try:
            value = work()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as raised:  # noqa: BLE001 (a panic in polars is no Exception)
            error = raised
    return Outcome(value, error, [(str(each.message), each.category) for each in caught or ()])
