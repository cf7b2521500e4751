"""Quantities as people say them."""

from __future__ import annotations


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size * 0.9995:
            value = microseconds / size
            return f"{value:.3g} {unit}" if value < 100 else f"{value:,.0f} {unit}"
    return f"{microseconds:.0f} us"


def hourly(rate: float) -> str:
    """A rare thing is not rounded to never."""
    return f"{rate:.2g}" if 0 < rate < 0.95 else f"{rate:,.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
