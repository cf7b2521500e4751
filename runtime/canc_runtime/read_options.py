"""What a user can tell the log readers. It imports nothing heavy, so the command line and the checker can use it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ColumnRole = Literal[
    "time", "id", "data", "length", "bus", "label", "extended", "remote", "error", "fd", "brs", "esi", "direction"
]
NumberBase = Literal["hex", "decimal"]
TimeUnit = Literal["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class ReadOptions:
    """All but `skip_damage` apply to CSV and Parquet, and are needed only where the file itself is unclear."""

    columns: Mapping[str, str | int] = field(default_factory=dict)  # a role's header name, or its position from 1
    id_base: NumberBase | None = None
    data_base: NumberBase | None = None
    time_unit: TimeUnit | None = None
    time_format: str | None = None  # strftime codes
    skip_damage: bool = False
