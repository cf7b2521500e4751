"""The blocks in which an engineer overrules what is learned: `message` and `mode`."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from canc.language.arguments import Arguments, Form, Microseconds, Mistake, OneOrMany
from canc.language.binding import Binder
from canc.language.operator import nested
from canc.operators.payload import Bits, ChecksumRule, CounterRule
from canc_runtime.constants import MAX_EXTENDED_ID, MAX_STANDARD_ID
from canc_runtime.rules import WAIVABLE
from canspec import syntax
from canspec.diagnostics import suggest

NONE = "none"
NORMAL_MODE = "normal"
MAX_MODES = 100

_ONLY_FOR_MODES = ("score", "error_burst")


def _rule_name(name: object) -> object:
    if name not in WAIVABLE:
        raise Mistake(f"there is no rule `{name}` to waive", suggest(str(name), WAIVABLE))
    return name


class _Waiving(Arguments):
    waive: Annotated[list[Annotated[str, BeforeValidator(_rule_name), Form("a rule", WAIVABLE)]], OneOrMany] = Field(
        default=[], description="rules that raise no alarm here"
    )
    reason: str = Field(default="", description="why, for whoever audits it; a waiver needs one")

    @model_validator(mode="after")
    def _waivers_have_reasons(self) -> Self:
        if self.waive and not self.reason.strip():
            raise Mistake("a waiver needs a reason", 'add `reason = "..."`, for whoever audits this later')
        return self


class MessageBlock(_Waiving):
    """Overrules what is learned of one message. `none` says that the message has no such thing."""

    id: Annotated[int, Field(ge=0, le=MAX_EXTENDED_ID)] = Field(
        default=0, description="the ID ahead of the brace, which is not written again"
    )
    bus: str | None = Field(default=None, description="its bus, where the spec has several")
    extended: bool | None = Field(
        default=None, description="whether its ID has 29 bits; else whether it is above 0x7FF"
    )
    period: Annotated[Microseconds, Field(ge=100, le=60_000_000)] | None = Field(
        default=None, description="the time between its frames; else learned"
    )
    event_driven: bool = Field(default=False, description="whether it has no period, whatever training shows")
    burst: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        default=None, description="the frames that may come at once; else learned"
    )
    multiplexer: Annotated[Bits | Literal["none"] | None, nested(Bits, "`field(...)` or `none`", NONE)] = Field(
        default=None, description="the bits that name its page; else learned"
    )
    counter: Annotated[CounterRule | Literal["none"] | None, nested(CounterRule, "`counter(...)` or `none`", NONE)] = (
        Field(default=None, description="its rolling counter; else learned")
    )
    checksum: Annotated[
        ChecksumRule | Literal["none"] | None, nested(ChecksumRule, "`checksum(...)` or `none`", NONE)
    ] = Field(default=None, description="its checksum; else learned")

    @model_validator(mode="after")
    def _one_kind_of_timing(self) -> Self:
        if self.period and self.event_driven:
            raise Mistake("a message cannot both have a period and be event-driven", "for extra frames, use `burst`")
        if whole_bus := [rule for rule in self.waive if rule in _ONLY_FOR_MODES]:
            raise Mistake(f"`{whole_bus[0]}` cannot be waived for one message", "waive it in a `mode` block")
        return self

    @property
    def is_extended(self) -> bool:
        return self.id > MAX_STANDARD_ID if self.extended is None else self.extended


class ModeBlock(_Waiving):
    """A state of the vehicle, set by the firmware, in which some rules do not apply."""

    longest: Annotated[Microseconds, Field(le=1_800_000_000)] | None = Field(
        default=None, description="the time after which the mode ends by itself"
    )


def message_key(block: syntax.Block, binder: Binder) -> str:
    """What tells this block's message from any other's."""
    if not isinstance(block.label, syntax.Number) or not isinstance(block.label.value, int):
        span = (block.label or block.kind).span
        raise binder.report(span, "this block must give its message's ID", "write it like `message 0x1A0 {`")
    settings = [str(entry) for name in ("bus", "extended") if (entry := _setting(block, name))]
    return " ".join([hex(block.label.value), *settings])


def check_message_buses(document: syntax.Document, binder: Binder, buses: list[str]) -> None:
    for block in document.items if buses else ():
        if isinstance(block, syntax.Block) and block.kind.text == "message":
            setting = _setting(block, "bus")
            if setting is None and len(buses) > 1:
                binder.report(block.kind.span, "this message could be on any bus", f"add `bus = {buses[0]}`")
            elif setting and (name := str(setting.value).strip('"')) not in buses:
                binder.report(setting.value.span, f"there is no bus `{name}`", suggest(name, buses))


def _setting(block: syntax.Block, name: str) -> syntax.Setting | None:
    return next((e for e in block.entries if isinstance(e, syntax.Setting) and e.name.text == name), None)
