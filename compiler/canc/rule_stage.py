"""What every stage made of rules has in common, whatever it learns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from pydantic import BaseModel

if TYPE_CHECKING:
    from canc.language.messages import MessageBlock
    from canc.payload.database import Database, Message


class StageCode(Protocol):
    """One stage's part of the generated C. Its static symbols start with `<prefix>_<stage>_`."""

    header: str  # of canc_runtime/c, with the types of its state

    def members(self) -> dict[str, str]:
        """The declaration of each member that it adds to the state, by name. `init` zeroes them."""

    def definitions(self) -> str: ...

    def observe(self, stage_constant: str) -> list[str]:
        """Statements for every frame, which fill in `canc_finding <stage>_finding`, already declared and started.

        They can read `state`, `frame`, `clock` and the findings of earlier stages.
        """

    def poll(self, stage_constant: str) -> str | None:
        """An expression of `state` and `now_us` that is true if it has put an event in `out`."""


class Learned(BaseModel):
    """A stage's rules and limits. Its JSON is the readable file in the artifact."""

    format_version: int = 1

    @abstractmethod
    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode: ...

    def claims(self, stream: int) -> bool:
        """Whether this stage decides every frame of the stream, so that a later profile need not learn it."""
        return False

    def classes(self) -> list[str]:
        """The classes that it tells apart, if any. Its findings' `alert.label` is then a place in this list."""
        return []

    def details(self) -> list[str]:
        """What an alert's `detail` stands for, from 1 up: a signal, say, or a service."""
        return []


@dataclass(frozen=True)
class RuleContext:
    """What a stage learns from, beside the captures. Streams are the keys of `Frames.stream`."""

    databases: Mapping[str, Database] = field(default_factory=dict)  # by bus
    messages: Mapping[int, MessageBlock] = field(default_factory=dict)  # the spec's overrides, by stream
    earlier: Mapping[str, Learned] = field(default_factory=dict)  # the stages that this one names

    def described(self, stream: int, buses: Sequence[str]) -> Message | None:
        """What the DBC file of its bus says of the stream."""
        from canc_runtime.frames import split_stream

        bus, extended, id = split_stream(stream)
        database = self.databases.get(buses[bus])
        return database.messages.get((id, extended)) if database else None

    def waived(self, stream: int) -> Sequence[str]:
        """The names of the rules that must never fire on this stream."""
        return self.messages[stream].waive if stream in self.messages else ()
