"""The IDs that the standards reserve."""

from __future__ import annotations

from canc_runtime.frames import EXTENDED, MAX_STANDARD_ID, format_id, spells_extended

TP_DATA, TP_CONTROL, ADDRESS_CLAIMED = 0xEB, 0xEC, 0xEE
NULL_ADDRESS, GLOBAL_ADDRESS = 0xFE, 0xFF
OBD_IDS = range(0x7DF, 0x7F0)
CUSTOMARY_IDS = range(0x700, 0x800)  # makers put their own diagnostics here


def is_reserved_for_diagnostics(extended: bool, id: int) -> bool:
    return id >> 16 in (0x18DA, 0x18DB) if extended else id in OBD_IDS


def j1939_format(id: int) -> int:
    """The PDU format with its page bits."""
    return id >> 16 & 0x3FF


def spell_named_id(id: int) -> str:
    return format_id(id, id > MAX_STANDARD_ID)


def id_flags(spelled: str) -> int:
    return EXTENDED if spells_extended(spelled) else 0
