"""What flows between the steps of a pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Type:
    noun: ClassVar[str]

    def __str__(self) -> str:
        return self.noun


@dataclass(frozen=True)
class Traffic(Type):
    noun: ClassVar = "frames"


@dataclass(frozen=True)
class Features(Type):
    noun: ClassVar = "features"
    shape: tuple[int | None, ...]  # None where fitting decides the size; channels come last
    missing: bool = False  # whether a value can be absent, as a byte past a frame's length is
    scaled: bool = False
    windowed: bool = False  # whether one input spans several frames or rows

    def __str__(self) -> str:
        notes = ["may be missing"] * self.missing + ["scaled"] * self.scaled
        return f"features[{', '.join([*(str(size or '?') for size in self.shape), *notes])}]"


@dataclass(frozen=True)
class Scores(Type):
    noun: ClassVar = "scores"


@dataclass(frozen=True)
class Values(Type):
    noun: ClassVar = "predicted values"


@dataclass(frozen=True)
class Findings(Type):
    noun: ClassVar = "rule findings"


@dataclass(frozen=True)
class ProfileFindings(Findings):
    """Findings that also say which frames are their senders' own, for later stages to build on."""


@dataclass(frozen=True)
class Attacks(Type):
    noun: ClassVar = "attack traffic"
