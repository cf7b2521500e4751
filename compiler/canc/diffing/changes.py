"""The differences between two JSON documents, as an engineer reads them."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from canc.wording import counted, duration

_IDENTITY = ("bus", "id", "page")
_LONGEST_VALUE = 70
_MASKS, _MASK = ("busy", "fixed", "fixed_value"), "mask"  # of payload bits, in hex
_MICROSECONDS = {
    *("period", "tolerance", "credit", "spread", "jitter", "deadline", "refill"),
    *("stall", "silence", "startup", "shutdown", "hold", "longest_gap"),
}


@dataclass(frozen=True)
class Change:
    """`old` is None for something added, and `new` for something gone."""

    path: tuple[str, ...]
    old: Any
    new: Any
    unit: str = ""

    @property
    def ratio(self) -> float | None:
        numbers = all(isinstance(value, int | float) and not isinstance(value, bool) for value in (self.old, self.new))
        return self.new / self.old if numbers and self.old * self.new > 0 else None

    @property
    def rank(self) -> tuple[int, int, float]:
        """Whole things added or gone, then changes of kind, then numbers by the factor between them, then masks."""
        if self.old is None or self.new is None:
            return 0, len(self.path), 0
        if self.unit == _MASK:
            return 3, 0, -self._other_bits
        return (2, 0, -abs(math.log(self.ratio))) if self.ratio else (1, 0, 0)

    @property
    def _other_bits(self) -> int:
        return (int(self.old, 16) ^ int(self.new, 16)).bit_count()

    def to_json(self) -> dict[str, Any]:
        return {"path": list(self.path), "old": self.old, "new": self.new, "unit": self.unit or None}

    def __str__(self) -> str:
        what = " ".join(self.path)
        if self.old is None or self.new is None:
            sign, value = ("+", self.new) if self.old is None else ("-", self.old)
            return f"{sign} {what}: {self._spell(value)}" if what else f"{sign} {value}"
        if self.unit == _MASK:
            return f"  {what}: {self.old} -> {self.new} ({counted(self._other_bits, 'bit')})"
        old, new = self._spell(self.old), self._spell(self.new)
        if old == new:
            old, new = (f"{json.dumps(value)} {self.unit}".strip() for value in (self.old, self.new))
        return f"  {what}: {old} -> {new}" + (f" ({self.ratio - 1:+.1%})" if self.ratio else "")

    def _spell(self, value: Any) -> str:
        if isinstance(value, dict):
            if "period" in value:
                return f"every {duration(value['period'])}" if value["period"] else "event-driven"
            value = ", ".join(f"{key} {each}" for key, each in value.items() if not isinstance(each, dict | list))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            number = f"{value:,}" if isinstance(value, int) else f"{value:.5g}"
            return duration(value) if self.unit == "us" and value >= 0 else f"{number} {self.unit}".strip()
        text = value if isinstance(value, str) else json.dumps(value)
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def changes(old: Any, new: Any, ranked: bool = True) -> list[Change]:
    found = list(_walk((), old, new))
    return sorted(found, key=lambda change: change.rank) if ranked else found


def _walk(path: tuple[str, ...], old: Any, new: Any) -> Iterator[Change]:
    if old == new:
        return
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(each, dict) for each in old + new):
        old, new = _by_identity(old), _by_identity(new)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk((*path, key), old.get(key), new.get(key))
    else:
        yield Change(path, old, new, _unit(path))


def _unit(path: tuple[str, ...]) -> str:
    key = path[-1]
    if key in _MICROSECONDS or key.endswith("_us"):
        return "us"
    if key in ("shortest", "longest") or key.endswith("_bytes"):
        return "B"
    return _MASK if key in _MASKS and path[-3:-2] == ("messages",) else ""


def _by_identity(items: list[Mapping[str, Any]]) -> dict[str, Any]:
    """By bus and ID, or by name, or failing those by place."""
    keys: list[Callable[[Mapping[str, Any]], str]] = [
        lambda item: " ".join(str(item[key]) for key in _IDENTITY if item.get(key) is not None),
        lambda item: str(item.get("name") or ""),
    ]
    for key in keys:
        keyed = {key(item): item for item in items}
        if len(keyed) == len(items) and "" not in keyed:
            return keyed
    return {f"#{place}": item for place, item in enumerate(items, 1)}
