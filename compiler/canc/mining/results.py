"""What mining gives: candidates with their evidence, and refusals with their reasons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from canc.signatures.model import Signature
from canc.signatures.writer import format_signature, format_signatures
from canc.wording import counted

Origin = TypeVar("Origin")  # where frames came from: a log's name, or a terminal's report


@dataclass(frozen=True)
class Candidate(Generic[Origin]):
    """A signature that the compiled matcher found on no attack-free frame."""

    signature: Signature
    frames: int  # the attack frames that it matched
    evidence: tuple[Origin, ...]  # those that hold such frames
    witnesses: int  # distinct logs, or distinct terminals
    normal_frames: int  # the attack-free frames that it was tried on
    normal_frames_on_id: int  # those of them on its ID, or all if it takes any ID
    normal_seconds: float
    basis: str  # what sets it apart from attack-free traffic

    @property
    def patterns(self) -> int:
        return len(self.signature.patterns)

    @property
    def summary(self) -> str:
        return (
            f"Matches {self.frames:,} attack frames: {self.basis}. Quiet on {self.normal_seconds:,.0f} s "
            f"of attack-free traffic ({self.normal_frames:,} frames, {self.normal_frames_on_id:,} of them on its ID)."
        )

    @property
    def text(self) -> str:
        """A whole `.cansig` file that holds this signature alone."""
        return format_signatures([self.signature], {self.signature.name: self.summary})


@dataclass(frozen=True)
class Refusal(Generic[Origin]):
    """Attack frames that have no signature."""

    attack: str
    cause: str  # one word, for programs
    reason: str
    frames: int
    ids: tuple[str, ...]  # the commonest few
    evidence: tuple[Origin, ...]

    def __str__(self) -> str:
        where = f" on {', '.join(self.ids)}" if self.ids else ""
        count = f" ({counted(self.frames, 'frame')})" if self.frames else ""
        return f"no signature for {self.attack}{where}{count}: {self.reason}"


@dataclass(frozen=True)
class Coverage:
    frames: int
    known: int  # matched by the signatures that there were already
    new: int


@dataclass(frozen=True)
class Mined(Generic[Origin]):
    candidates: list[Candidate[Origin]]
    refusals: list[Refusal[Origin]]
    coverage: dict[str, Coverage]  # by class

    @property
    def signatures(self) -> list[Signature]:
        return [candidate.signature for candidate in self.candidates]

    def to_json(self) -> dict[str, Any]:
        return {
            "signatures": [
                vars(each) | {"signature": format_signature(each.signature), "evidence": list(map(str, each.evidence))}
                for each in self.candidates
            ],
            "refusals": [vars(each) | {"evidence": list(map(str, each.evidence))} for each in self.refusals],
            "coverage": {attack: vars(coverage) for attack, coverage in self.coverage.items()},
        }

    def __str__(self) -> str:
        lines = [f"{format_signature(each.signature)}\n  {each.summary}" for each in self.candidates]
        lines += map(str, self.refusals)
        for attack, own in self.coverage.items():
            covered = own.known + own.new
            known = f", {own.known:,} by signatures already known" if own.known else ""
            lines.append(f"{attack}: {covered:,} of {own.frames:,} frames covered ({covered / own.frames:.1%}){known}")
        return "\n".join(lines)
