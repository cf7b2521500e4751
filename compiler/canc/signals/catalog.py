"""The signals that can be watched: those of a DBC file, those learned from payloads, and those that a name places."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from canc.payload import database
from canc.payload.checksums import find_checksum
from canc.payload.fields import Field, Payloads, commonest
from canc.payload.multiplexers import find_multiplexer
from canc.payload.pages import (
    FEWEST_FRAMES,
    MOST_PAGE_BITS,
    Page,
    Place,
    described_pages,
    learned_pages,
    page_selector,
    spare_bits,
)
from canc.payload.signals import is_physical
from canc.rule_stage import RuleContext
from canc.signals.recorded import Drive, Recorded
from canc_runtime.errors import ModelError
from canc_runtime.frames import FD_BYTES, MAX_EXTENDED_ID, MAX_STANDARD_ID, format_id, join_stream, split_stream
from canspec.diagnostics import suggest

_FIELD = r"(\d{1,3})\|(\d{1,2})@([01])([+-])"
_PLACED = re.compile(rf"(?:0x)?([0-9a-f]{{1,8}}) {_FIELD}(?: when {_FIELD} = (\d{{1,5}}))?", re.IGNORECASE)
_SYNCAN = re.compile(r"id(\d{1,3})\.signal([1-4])", re.IGNORECASE)
_MOST_BITS = 64
_STUDIED_FOR_PAGES = 2000


def physical_signals(drives: list[Drive], context: RuleContext) -> list[Recorded]:
    """All that move smoothly, and are no counter, checksum, clock or state."""
    buses, found = drives[0].capture.frames.buses, []
    for stream in sorted({stream for drive in drives for stream in drive.rows_by_stream}):
        bus, data = buses[split_stream(stream)[0]], _payloads(drives, stream)
        if len(data) < FEWEST_FRAMES or not data.shape[1]:
            continue
        message = context.described(stream, buses)
        places = _described(stream, message, data) if message else _learned(stream, data, context)
        for name, place in places:
            signal = Recorded(f"{bus}: {name}" if len(buses) > 1 else name, place, drives)
            if is_physical(signal.values, place.field.bits):
                found.append(signal)
    return found


def _payloads(drives: list[Drive], stream: int) -> Payloads:
    """Those of the stream's normal frames that have its usual length."""
    parts = [
        drive.capture.frames[rows[drive.trusted[rows]]]
        for drive in drives
        if (rows := drive.rows_by_stream.get(stream)) is not None
    ]
    frames = parts[0].concatenate(parts)
    length = commonest(frames.length)[0] if len(frames) else 0
    return frames.data[frames.length >= length, :length]


def _described(stream: int, message: database.Message, data: Payloads) -> Iterator[tuple[str, Place]]:
    measured = {name for _, fields in described_pages(message, data) for name in fields}
    for signal in message.signals:
        if signal.name in measured and (place := _described_place(stream, message, signal)):
            yield f"{message.name}.{signal.name}", place


def _described_place(stream: int, message: database.Message, signal: database.Signal) -> Place | None:
    if signal.is_float:
        return None
    if signal.multiplexer is None:
        return Place(stream, None, signal.field)
    if not (field := page_selector(message, signal)):
        return None
    numbers = [n for n in range(field.highest + 1) if any(n in values for values in signal.multiplexer_values)]
    if not numbers or numbers[-1] - numbers[0] >= len(numbers):
        return None
    return Place(stream, Page(field, numbers[0], numbers[-1]), signal.field)


def _learned(stream: int, data: Payloads, context: RuleContext) -> Iterator[tuple[str, Place]]:
    _, extended, number = split_stream(stream)
    stated = context.messages[stream].multiplexer if stream in context.messages else None
    if stated is None:
        checksum = find_checksum(data[:_STUDIED_FOR_PAGES])
        selector = find_multiplexer(data, checksum.field.positions if checksum else [])
    else:
        selector = None if stated == "none" else Field(8 * stated.byte + stated.shift, stated.bits)
    for page, fields in learned_pages(selector, data):
        for field in fields.values():
            if not is_physical(field.read(data), field.bits) and page is None:
                continue  # a clock wraps at its own top bit, which the spare bits would hide
            # Another drive may reach bits that training never set.
            widened = field if field.signed else replace(field, bits=field.bits + spare_bits(field, data))
            condition = f" when {page.field.in_dbc} = {page.first}" if page else ""
            yield f"{format_id(number, extended)} {widened.in_dbc}{condition}", Place(stream, page, widened)


def named_signal(name: str, drives: list[Drive], context: RuleContext) -> Recorded:
    buses = drives[0].capture.frames.buses
    prefix, _, bare = (part.strip() for part in name.rpartition(":"))
    if prefix and prefix not in buses:
        raise ModelError(f'the signal "{name}" is on none of the buses {", ".join(buses)}')
    matches = [
        Recorded(f"{bus}: {full}" if len(buses) > 1 else full, place, drives)
        for number, bus in enumerate(buses)
        if prefix in ("", bus)
        for full, place in _places(bare, number, context.databases.get(bus))
    ]
    if not matches:
        messages = (message for known in context.databases.values() for message in known.messages.values())
        names = [f"{message.name}." * ("." in bare) + signal.name for message in messages for signal in message.signals]
        hint = suggest(bare, names) if names else ""
        hint = hint if hint.endswith("?") else 'name one of a bus\'s `dbc`, or place it like "1A0 23|16@0+"'
        raise ModelError(f'there is no signal "{name}"; {hint}')
    seen = [signal for signal in matches if len(signal.values) > 1]
    if not seen:
        raise ModelError(f'the signal "{name}" is not in the normal training frames; train on a drive that sends it')
    if len(seen) > 1:
        choices = " or ".join(f'"{signal.name}"' for signal in seen[:3])
        raise ModelError(f'several signals are called "{name}"; write {choices}')
    return seen[0]


def _places(name: str, bus: int, known: database.Database | None) -> Iterator[tuple[str, Place]]:
    if match := _PLACED.fullmatch(name):
        number = int(match[1], 16)
        page = (
            Page(replace(_field(name, *match.groups()[5:9]), signed=False), *[int(match[10])] * 2)
            if match[10]
            else None
        )
        if number > MAX_EXTENDED_ID or (page and page.field.bits > MOST_PAGE_BITS):
            raise ModelError(f'"{name}" needs an ID of at most 29 bits, and a multiplexer of at most {MOST_PAGE_BITS}')
        stream = join_stream(bus, number > MAX_STANDARD_ID or len(match[1]) == 8, number)
        yield name, Place(stream, page, _field(name, *match.groups()[1:5]))
    elif match := _SYNCAN.fullmatch(name):
        yield name, Place(join_stream(bus, False, int(match[1])), None, Field(16 * int(match[2]) - 8, 16, "big"))
    for message in known.messages.values() if known else ():
        for signal in message.signals:
            if name in (signal.name, full := f"{message.name}.{signal.name}"):
                if place := _described_place(join_stream(bus, message.extended, message.id), message, signal):
                    yield full, place
                else:
                    raise ModelError(
                        f'"{full}" cannot be watched: it must be an integer, on one run of pages of one multiplexer'
                    )


def _field(name: str, start: str, bits: str, little: str, sign: str) -> Field:
    field = Field.from_dbc(int(start), int(bits), little == "1", sign == "-")
    if not 1 <= field.bits <= _MOST_BITS or np.max(field.positions) >= 8 * FD_BYTES:
        raise ModelError(f'"{name}" must place 1 to {_MOST_BITS} bits inside {FD_BYTES} bytes')
    return field
