"""A detector of attacks that are already known."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from canc.language.arguments import Arguments, Form, Mistake, OneOrMany, Word
from canc.language.operator import Operator, Rules
from canc.operators.sources import PATH, class_name, find_file
from canc.signatures.model import MAX_NAME, Pattern, Signature, Signatures
from canc_runtime.constants import MAX_EXTENDED_ID, MAX_STANDARD_ID
from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc.rule_stage import RuleContext
    from canc.traffic.capture import Capture

MAX_CAPACITY = 1024
MAX_CLASSES = 100

_LONGEST_FRAME = 64


def _hex_digits(value: object) -> str:
    hint = 'write two hex digits a byte, in quotes, with ? for any digit: "1F ?? 0?"'
    if not isinstance(value, str) or isinstance(value, Word) or not re.fullmatch(r"\s*([0-9A-Fa-f?]{2}\s*)+", value):
        raise Mistake("this must be bytes in hex", hint)
    digits = "".join(value.split())
    if len(digits) > 16:
        raise Mistake("a payload pattern has at most 8 bytes", "keep those that matter, and place them with `offset`")
    return digits


Id = Annotated[int, Field(ge=0, le=MAX_EXTENDED_ID)]
ClassName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(class_name)]
HexDigits = Annotated[str, PlainValidator(_hex_digits), Form("up to 8 bytes in hex, in quotes")]


class PatternSettings(Arguments):
    """A setting that is left out matches anything."""

    id: Id | None = Field(default=None, description="the ID, in the bits that `id_mask` sets")
    payload: HexDigits = Field(default="", description="the bytes from `offset` on, with `?` for any digit")
    id_mask: Id | None = Field(default=None, description="the bits of the ID that count; else all")
    payload_mask: HexDigits = Field(default="", description="the bits of `payload` that count; else all")
    offset: Annotated[int, Field(ge=0, lt=_LONGEST_FRAME)] = Field(
        default=0, description="the byte that `payload` starts at"
    )
    length: Annotated[int, Field(ge=0, le=_LONGEST_FRAME)] | None = Field(
        default=None, description="the exact length in bytes"
    )
    extended: bool | None = Field(
        default=None, description="whether the ID has 29 bits; with `id`, else whether it or its mask is above 0x7FF"
    )
    remote: bool | None = Field(default=None, description="whether it is a remote frame")
    bus: str | None = Field(default=None, description="the name of its bus")

    @model_validator(mode="after")
    def _id_can_match(self) -> Self:
        if self.id is None and self.id_mask is not None:
            raise Mistake("`id_mask` needs `id`", "add `id = ...`")
        if self.extended is False and self._needs_29_bits:
            raise Mistake("an 11-bit ID and its mask are at most 0x7FF", "remove `extended = false`")
        if self.id is not None and self.id_mask is not None and self.id & ~self.id_mask:
            raise Mistake("`id` has bits outside `id_mask`", f"write `id = {self.id & self.id_mask:#x}`")
        return self

    @model_validator(mode="after")
    def _payload_can_match(self) -> Self:
        if not self.payload and (self.payload_mask or self.offset):
            raise Mistake(f"`{'offset' if self.offset else 'payload_mask'}` needs `payload`", 'add `payload = "..."`')
        if self.payload_mask and (len(self.payload_mask) != len(self.payload) or "?" in self.payload_mask):
            raise Mistake("`payload_mask` needs a hex digit for each digit of `payload`", "write 0 for unused digits")
        if self.payload and self.remote:
            raise Mistake("a remote frame has no payload", "remove one of the two")
        end, longest = self.offset + len(self.payload) // 2, _LONGEST_FRAME if self.length is None else self.length
        if end > longest:
            raise Mistake(f"this payload needs {end} bytes, and the frame has at most {longest}", "shorten it")
        if any(value & ~mask for value, mask in zip(*self._payload_and_mask(), strict=True)):
            raise Mistake("`payload` has bits outside `payload_mask`", "clear them, or widen the mask")
        return self

    @property
    def accepts_all(self) -> bool:
        narrowed = self.length is not None or self.extended is not None or self.remote or self.bus is not None
        return not (narrowed or (self.id is not None and self.id_mask != 0) or any(self._payload_and_mask()[1]))

    def pattern(self, default_bus: str | None) -> Pattern:
        extended = self._needs_29_bits if self.extended is None and self.id is not None else self.extended
        whole_id = 0 if self.id is None else MAX_EXTENDED_ID if extended else MAX_STANDARD_ID
        payload, payload_mask = self._payload_and_mask()
        return Pattern(
            bus=default_bus if self.bus is None else self.bus,
            id=self.id or 0,
            id_mask=whole_id if self.id_mask is None else self.id_mask,
            extended=extended,
            remote=False if payload else self.remote,
            length=self.length,
            offset=self.offset,
            payload=payload.hex(),
            payload_mask=payload_mask.hex(),
        )

    @property
    def _needs_29_bits(self) -> bool:
        return max(self.id or 0, self.id_mask or 0) > MAX_STANDARD_ID

    def _payload_and_mask(self) -> tuple[bytes, bytes]:
        masks = self.payload_mask or "F" * len(self.payload)
        mask = "".join("0" if digit == "?" else bits for digit, bits in zip(self.payload, masks, strict=True))
        return bytes.fromhex(self.payload.replace("?", "0")), bytes.fromhex(mask)


class FramePattern(PatternSettings, Operator):
    """One step of a signature's sequence. A setting that is left out matches anything."""

    keyword: ClassVar = "pattern"


def _read(name: object, info: ValidationInfo) -> list[Signature]:
    from canc.signatures.reader import read_signatures

    path = find_file(name, info)
    try:
        return read_signatures(path)
    except CancError as error:
        raise Mistake(f"{name} cannot be used", f"correct it:\n{error.report()}") from None


class MatchSignatures(Rules):
    """Finds the frames that match a signature in a file, and gives them its class."""

    keyword: ClassVar = "signatures"
    learns_from_traffic: ClassVar = False
    # The file's content and not its name, so that an edit changes the key of the training cache.
    signatures: Annotated[list[Signature], PlainValidator(_read), PATH] = Field(
        [], alias="path", description="a `.cansig` file; without one, the stage is empty until a pack fills it"
    )
    capacity: Annotated[int, Field(ge=1, le=MAX_CAPACITY)] = Field(
        64, description="the patterns that there is room for"
    )
    classes: Annotated[list[ClassName], OneOrMany, Field(max_length=MAX_CLASSES)] = Field(
        [], description="classes to reserve for the signatures of later packs"
    )

    @model_validator(mode="after")
    def _file_fits(self) -> Self:
        needed = sum(len(signature.patterns) for signature in self.signatures)
        if needed > self.capacity:
            hint = f"write `capacity = {needed}`" if needed <= MAX_CAPACITY else f"a stage holds at most {MAX_CAPACITY}"
            raise Mistake(f"the file has {needed} patterns, and `capacity` is {self.capacity}", hint)
        return self

    def fit(self, captures: list[Capture], context: RuleContext) -> Signatures:
        from canc.signatures.trial import tried_on

        waived = [stream for stream in context.messages if "signature" in context.waived(stream)]
        stage = Signatures(
            capacity=self.capacity, signatures=self.signatures, reserved_classes=self.classes, waived=waived
        )
        return tried_on(captures, stage) if self.signatures else stage

    def load(self, json: bytes) -> Signatures:
        stage = Signatures.model_validate_json(json)
        for name, count in stage.normal_matches.items():
            note = f"signature `{name}` matches {count:,} of {stage.normal_frames:,} normal training frames"
            self.note_once(f"{note}; narrow it, or expect false alarms", about=name)
        return stage
