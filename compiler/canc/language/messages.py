"""The blocks in which an engineer overrules what is learned: `message` and `mode`."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from canc.language.arguments import Arguments, Microseconds, Mistake, OneOrMany
from canc.language.operator import nested
from canc.operators.payload import Bits, ChecksumRule, CounterRule
from canc_runtime.rules import WAIVABLE
from canspec.diagnostics import suggest

NONE = "none"


def _rule_name(name: object) -> object:
    if name not in WAIVABLE:
        raise Mistake(f"there is no rule `{name}` to waive", suggest(str(name), WAIVABLE))
    return name


class _Waiving(Arguments):
    waive: Annotated[list[Annotated[str, BeforeValidator(_rule_name)]], OneOrMany] = []
    reason: str = ""

    @model_validator(mode="after")
    def _waivers_have_reasons(self) -> Self:
        if self.waive and not self.reason.strip():
            raise Mistake("a waiver needs a reason", 'add `reason = "..."`, for whoever audits this later')
        return self


class MessageBlock(_Waiving):
    """A setting that is left out is learned. `none` says that the message has no such thing."""

    bus: str | None = None
    extended: bool | None = None
    period: Annotated[Microseconds, Field(ge=100, le=60_000_000)] | None = None
    event_driven: bool = False
    burst: Annotated[int, Field(ge=1, le=1000)] | None = None
    multiplexer: Annotated[Bits | Literal["none"] | None, nested(Bits, "`field(...)` or `none`", NONE)] = None
    counter: Annotated[CounterRule | Literal["none"] | None, nested(CounterRule, "`counter(...)` or `none`", NONE)] = (
        None
    )
    checksum: Annotated[
        ChecksumRule | Literal["none"] | None, nested(ChecksumRule, "`checksum(...)` or `none`", NONE)
    ] = None

    @model_validator(mode="after")
    def _one_kind_of_timing(self) -> Self:
        if self.period and self.event_driven:
            raise Mistake("a message cannot both have a period and be event-driven", "for extra frames, use `burst`")
        return self


class ModeBlock(_Waiving):
    """A state of the vehicle, set by the firmware, in which some rules do not apply."""

    longest: Annotated[Microseconds, Field(le=1_800_000_000)] | None = None
