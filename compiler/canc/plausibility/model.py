"""The learned plausibility rules, as they are stored in an artifact. Values are raw counts, times microseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from canc.payload.fields import Field
from canc.payload.pages import Page
from canc.rule_stage import Learned, StageCode

Measure = Literal["position", "moves", "frames"]


class Jump(BaseModel):
    """The longest step, beyond what the steps before it explain."""

    limit: float = 0


class LoneJump(BaseModel):
    """The longest step while all else is calm."""

    limit: float = 0


class Beat(BaseModel):
    """The signal changes only in every so many frames, give or take the limit."""

    frames: int
    limit: float = 0


class Freeze(BaseModel):
    """The signal must not stand while its witness changes position, makes moves or sends frames."""

    witness: str
    measure: Measure
    limit: float = 0


class Relation(BaseModel):
    """The signal moves by the weighted sum of its partners' moves. canc_relations.h says what each number does."""

    weights: dict[str, float]
    integral_from: int | None = None  # if set, each second adds the weight times the partner's height over this
    limit: float = 0
    floor: float
    memory: int
    calming: int
    patience: int
    held: bool


Check = Jump | LoneJump | Beat | Freeze | Relation


class Signal(BaseModel):
    """A reading is the field with its spare bits above it, and with its sign bit flipped."""

    name: str
    field: Field
    spare_bits: int
    wraps: bool  # whether its steps are taken the short way round its range
    circles: bool  # whether training saw it go round
    low: int
    high: int
    rests: list[int]
    snaps: bool  # whether it may jump to and from its rests
    slew: int  # how far it can go in a second
    stir: int  # a longer step excuses other signals' lone jumps
    jump: Jump | None = None
    lone_jump: LoneJump | None = None
    beat: Beat | None = None
    freezes: list[Freeze] = []
    relations: list[Relation] = []


class Source(BaseModel):
    """One ID, or one page of a multiplexed ID."""

    bus: str
    id: str
    slot: int
    page: Page | None
    length: int
    period: int
    longest_gap: int
    frames_a_turn: int
    signals: list[Signal] = []


class Plausibility(Learned):
    profile: str  # the stage that says which frames are their senders' own
    slots: int
    hold: int
    sources: list[Source]

    @property
    def signals(self) -> list[Signal]:
        return [signal for source in self.sources for signal in source.signals]

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.plausibility.code import PlausibilityCode

        return PlausibilityCode(self, stage, prefix)

    def details(self) -> list[str]:
        """One for each signal, then each freeze, each relation and each beat."""
        signals = self.signals
        return [
            *(f"{signal.name} jumped" for signal in signals),
            *(_describe_freeze(signal, freeze) for signal in signals for freeze in signal.freezes),
            *(f"{s.name}, against {' and '.join(relation.weights)}," for s in signals for relation in s.relations),
            *(f"{s.name} changes only every {s.beat.frames} frames, and missed that" for s in signals if s.beat),
        ]


def _describe_freeze(signal: Signal, freeze: Freeze) -> str:
    progress = {
        "position": f"{freeze.witness} moved",
        "moves": f"the count of changes in {freeze.witness} rose",
        "frames": "the count of its frames rose",
    }
    return f"{signal.name} stood still while {progress[freeze.measure]}"
