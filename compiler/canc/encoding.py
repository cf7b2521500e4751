"""A fitted encoder: the C that makes rows of features out of frames."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import BaseModel

_FRAMES_BETWEEN_POLLS = 200  # 20 ms of a saturated 1 Mbit/s bus


@dataclass(frozen=True)
class Column:
    """A C expression of `state`, `frame`, `clock` and `<profile>_finding`, exact as a float."""

    name: str
    expression: str
    missing: bool = False
    bits: int = 0  # if not 0, the expression is a uint32_t, and this many of its low bits are a feature each

    @property
    def features(self) -> list[str]:
        return [f"{self.name}_bit_{n}" for n in reversed(range(self.bits))] or [self.name]


class Encoding(BaseModel):
    columns: list[Column]
    header: str = "canc_features.h"  # of canc_runtime/c
    members: dict[str, str] = {}  # the declaration of each member that it adds to the state; `init` zeroes them
    observe: list[str] = []  # statements for every frame but error frames, ahead of `ready` and the columns
    ready: str | None = None  # an expression that is true when this frame gives a row; None for every frame
    streams: list[int] | None = None  # the streams whose frames a verdict is about; None for all
    backlog: int = _FRAMES_BETWEEN_POLLS  # the most rows that it can give while a poll is awaited
    period_us: int = 0  # between its rows, if they come by the clock

    @property
    def has_row(self) -> str:
        return "(frame->flags & CANC_ERROR) == 0u" + (f" && ({self.ready})" if self.ready else "")

    @property
    def features(self) -> list[str]:
        return [name for column in self.columns for name in column.features]
