"""Operators that make attack traffic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from canc.language.arguments import Microseconds, OneOrMany
from canc.language.operator import Generator, Pipeline, reference
from canc.language.types import Attacks

if TYPE_CHECKING:
    from canc.train.capture import Capture

AttackKind = Literal["flood", "fuzz", "spoof", "replay", "plateau", "drift", "playback", "suppress"]
Generators = Annotated[list[Annotated[Pipeline, reference(Attacks, "a generator")]], OneOrMany]


class Inject(Generator):
    """Puts attacks of these kinds into captures, one after another."""

    keyword: ClassVar = "inject"
    kinds: Annotated[list[AttackKind], OneOrMany, Field(min_length=1)]
    duration: Microseconds = Field(2_000_000, description="about how long each attack lasts")

    def generate(self, captures: list[Capture], seed: int) -> list[Capture]:
        from canc.train.augmentation import attack_captures

        return attack_captures(captures, list(dict.fromkeys(self.kinds)), self.duration, seed)
