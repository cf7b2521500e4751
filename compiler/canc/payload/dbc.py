"""Reading a DBC file through cantools."""

from __future__ import annotations

import warnings
from pathlib import Path

from cantools.database import can

from canc.payload.database import Database, Message, Signal
from canc.payload.dbc_repair import MessageDraft, RepairedDbc, SignalDraft
from canc.payload.fields import Field
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, read_within
from canc_runtime.text import decode, encoding_of

MAX_DBC_BYTES = 32 << 20
_FAULTS_SPELLED_OUT, _FAULTS_LOCATED = 3, 40


def read_dbc(path: StrPath) -> Database:
    """Every message that can be read. One Note lists what was dropped or repaired; no message at all is an error."""
    repaired = RepairedDbc(_read_text(Path(path)))
    if not repaired.messages:
        cause = "; line {}: {}".format(*repaired.faults[0]) if repaired.faults else ""
        raise CancError(f"{path} defines no messages: a DBC file has a BO_ line for each{cause}")
    if repaired.faults:
        warnings.warn(_summary(path, repaired.faults), Note, stacklevel=2)
    loaded = can.Database(strict=False, sort_signals=None)
    loaded.add_dbc_string(repaired.text)
    messages = map(_message, loaded.messages, repaired.messages.values())
    return Database({(message.id, message.extended): message for message in messages})


def _read_text(path: Path) -> str:
    data = read_within(path, MAX_DBC_BYTES, "which is canc's limit for a DBC file")
    text = decode(data)
    if "\ufffd" in text and encoding_of(data) == "utf-8":  # Vector's tools write units such as °C in Windows-1252
        return decode(data.decode("cp1252", "replace").encode())
    return text


def _summary(path: StrPath, faults: list[tuple[int, str]]) -> str:
    summary = f"{path}:" + "; line ".join(f"{line}: {fault}" for line, fault in faults[:_FAULTS_SPELLED_OUT])
    if others := [str(line) for line, _ in faults[_FAULTS_SPELLED_OUT:]]:
        lines = ", ".join(others[:_FAULTS_LOCATED]) + (", ..." if len(others) > _FAULTS_LOCATED else "")
        summary += f"; {len(others):,} more dropped or repaired, on line{'s' * (len(others) > 1)} {lines}"
    return summary


def _message(loaded: can.Message, draft: MessageDraft) -> Message:
    cycle_us = round(1000 * (loaded.cycle_time or 0)) or None
    signals = tuple(map(_signal, loaded.signals, draft.signals.values()))
    return Message(loaded.frame_id, loaded.is_extended_frame, draft.name, loaded.length, cycle_us, signals)


def _signal(loaded: can.Signal, draft: SignalDraft) -> Signal:
    return Signal(
        name=draft.name,
        field=Field.from_dbc(loaded.start, loaded.length, loaded.byte_order == "little_endian", loaded.is_signed),
        is_float=loaded.is_float,
        scale=float(loaded.scale),
        offset=float(loaded.offset),
        minimum=loaded.minimum,
        maximum=loaded.maximum,
        unit=loaded.unit or "",
        is_enumeration=draft.is_enumeration,
        is_multiplexer=draft.is_multiplexer,
        multiplexer=draft.multiplexer.name if draft.multiplexer else None,
        multiplexer_values=draft.pages,
    )
