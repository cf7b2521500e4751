"""How a model that cannot be compiled is refused."""

from __future__ import annotations

from collections.abc import Sequence

from canc_runtime.errors import ModelError


def refusal(problems: Sequence[str]) -> ModelError:
    return ModelError(f"cannot compile this model: {'; '.join(problems)}")


def first_line(error: Exception) -> str:
    """Other libraries follow the cause with dumps of their own state."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
