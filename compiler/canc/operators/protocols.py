"""Rules that come from standards, not from what the training data happened to hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from canc.language.arguments import Form, Mistake, OneOrMany, PerHour
from canc.language.operator import Operator, Rules
from canc.protocols.services import READING, RESPONSE_BIT, SERVICES, WITH_SUB_FUNCTION, service_name
from canc_runtime.constants import MAX_EXTENDED_ID
from canspec.diagnostics import suggest

if TYPE_CHECKING:
    from canc.protocols.model import Protocols
    from canc.rule_stage import RuleContext
    from canc.traffic.capture import Capture

_READS = "reads"
_SECONDS_AN_HOUR = 3600

Allowed = tuple[tuple[int, tuple[int, ...] | None], ...]  # services, each with its sub-functions or None for all


def _service_code(value: object) -> int:
    if isinstance(value, str):
        if value not in SERVICES:
            raise Mistake(f"there is no service `{value}`", suggest(value, [_READS, *SERVICES]))
        return SERVICES[value]
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= 0xFF:
        raise Mistake("this must be a service", "write its name or number, like `read_data` or `0x22`")
    if value & RESPONSE_BIT:
        raise Mistake(f"{value:#04x} is a response, not a request", "list requests only; their responses are allowed")
    return value


class Service(Operator):
    """A diagnostic service, for only some of its sub-functions."""

    keyword: ClassVar = "service"
    name: Annotated[int, PlainValidator(_service_code), Form("a service by name or number", tuple(SERVICES))] = Field(
        description="the service"
    )
    sub_functions: Annotated[list[Annotated[int, Field(ge=0, le=0x7F)]], OneOrMany, Field(min_length=1)] = Field(
        description="those that are allowed"
    )

    @model_validator(mode="after")
    def _has_sub_functions(self) -> Self:
        if self.name not in WITH_SUB_FUNCTION:
            name = service_name(self.name)
            raise Mistake(f"`{name}` has no sub-function", f"write just `{name}` to allow all of it")
        return self


def _allowed(value: object) -> Allowed:
    if isinstance(value, Service):
        return ((value.name, tuple(value.sub_functions)),)
    return tuple((code, None) for code in (READING.values() if value == _READS else [_service_code(value)]))


_Permission = Annotated[
    Allowed,
    PlainValidator(_allowed),
    Form("a service by name or number, or `service(...)`", (_READS, *SERVICES), ("service",), default=_READS),
]


class JudgeProtocols(Rules):
    """Judges diagnostic requests by an allow list, and J1939 transport sessions and address claims."""

    keyword: ClassVar = "protocols"
    allow: Annotated[list[_Permission], OneOrMany] = Field(
        [_allowed(_READS)], description="what a tester may request; `reads` stands for the services that only read"
    )
    ids: Annotated[list[Annotated[int, Field(ge=0, le=MAX_EXTENDED_ID)]], OneOrMany, Field(max_length=256)] = Field(
        [], description="request and response IDs beside the reserved ones"
    )
    rate: Annotated[PerHour, Form("a rate", limits="1/s to 100_000/s")] = Field(
        200 * _SECONDS_AN_HOUR, description="the most diagnostic requests on one bus"
    )
    sessions: Annotated[int, Field(ge=1, le=128)] = Field(32, description="J1939 sessions followed at once on one bus")

    @model_validator(mode="after")
    def _rate_is_countable(self) -> Self:
        if not 1 <= self.rate / _SECONDS_AN_HOUR <= 100_000:
            raise Mistake("`rate` lies between 1/s and 100_000/s", "write it like `rate = 200/s`")
        return self

    def fit(self, captures: list[Capture], context: RuleContext) -> Protocols:
        from canc.protocols.learning import learn_protocols

        rate = round(self.rate / _SECONDS_AN_HOUR)
        return learn_protocols(captures, context, self._allow_list(), self.ids, rate, self.sessions)

    def load(self, json: bytes) -> Protocols:
        from canc.protocols.model import Protocols

        protocols = Protocols.model_validate_json(json)
        for note in protocols.notes:
            self.note_once(note)
        return protocols

    def _allow_list(self) -> dict[str, list[int] | None]:
        merged: dict[int, list[int] | None] = {}
        for code, sub_functions in (entry for item in self.allow for entry in item):
            earlier = merged.get(code, [])
            merged[code] = None if sub_functions is None or earlier is None else sorted({*earlier, *sub_functions})
        return {service_name(code): merged[code] for code in sorted(merged)}
