"""Reading a payload's fields in C, as canc_signals.h does it."""

from __future__ import annotations

from canc.payload.fields import Field

_WORD_BYTES = 4  # CANC_WORD_BYTES

DECLARE_DATA = ("uint8_t spare[CANC_WORD_BYTES];", "const uint8_t *const data = canc_padded(frame, spare);")


def c_field(field: Field, length: int) -> str:
    """Places the field in four bytes that lie inside the frame, which the device pads if it is shorter."""
    byte = min(min(field.positions) // 8, max(length - _WORD_BYTES, 0))
    lowest_byte = field.start // 8 - byte
    big = field.order == "big"
    shift = 8 * (_WORD_BYTES - 1 - lowest_byte if big else lowest_byte) + field.start % 8
    return f"{{{(1 << field.bits) - 1:#x}u, {byte}, {shift}, {int(big)}}}"
