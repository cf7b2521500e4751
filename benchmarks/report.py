"""Markdown for the benchmarks that compare canc with peers."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence


def row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(columns: Sequence[str]) -> str:
    return f"\n{row(columns)}\n{'|---' * len(columns)}|"


def summary(ratios: Mapping[str, Mapping[str, float]]) -> str:
    """`ratios[measure][model]` is the best peer's cost over canc's."""
    lines = [heading(["Best peer / canc", "Models", "Median", "Worst", "Worst model"])]
    for measure, own in ratios.items():
        worst = min(own, key=own.__getitem__)
        lines.append(row([measure, len(own), f"{statistics.median(own.values()):.2f}", f"{own[worst]:.2f}", worst]))
    return "\n".join(lines)
