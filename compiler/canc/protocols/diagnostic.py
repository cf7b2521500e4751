"""Telling diagnostic traffic by the IDs that the standards reserve, and by ISO-TP's first bytes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.protocols.addressing import CUSTOMARY_IDS, OBD_IDS
from canc.protocols.services import NEGATIVE_RESPONSE, RESPONSE_BIT

# What the first two bytes of a payload would make it in ISO-TP.
OTHER, SINGLE, FIRST, CONSECUTIVE, FLOW_CONTROL = range(SHAPES := 5)

_REQUESTS = (*range(0x01, 0x0B), 0x10, 0x11, 0x14, 0x18, 0x19, 0x1A, *range(0x21, 0x3F), *range(0x83, 0x88))
_SERVICES = (*_REQUESTS, *(request + RESPONSE_BIT for request in _REQUESTS), NEGATIVE_RESPONSE)
_ISO_TP_FORMATS = (0xDA, 0xDB)
_J1939_DIAGNOSTIC_FORMATS = (0xD3, 0xD4, 0xD6, 0xD7, 0xD8, 0xD9, 0xDF, 0xE3)  # memory access and test commands
_J1939_DIAGNOSTIC_GROUPS = range(0xFECA, 0xFED6)  # DM1 to DM12
WELL_FORMED_SHARE = 0.95


def _shape_table() -> NDArray[np.uint8]:
    table = np.full((256, 256), OTHER, np.uint8)  # by second byte, then first
    table[np.array(_SERVICES), 0x01:0x08] = SINGLE
    table[:, 0x10:0x20], table[:, 0x20:0x30], table[:, 0x30:0x33] = FIRST, CONSECUTIVE, FLOW_CONTROL
    return table.ravel()


_SHAPE_OF = _shape_table()


def shapes(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return _SHAPE_OF.take(data.view("<u2")[:, 0])


def is_diagnostic(id: int, extended: bool, shape_counts: NDArray[np.int64], is_periodic: bool) -> bool:
    other, single, first, consecutive, _ = shape_counts.tolist()
    if extended:
        group = id >> 8 & 0x3FFFF
        if group >> 8 in _ISO_TP_FORMATS + _J1939_DIAGNOSTIC_FORMATS or group in _J1939_DIAGNOSTIC_GROUPS:
            return True
    elif id in OBD_IDS and not is_periodic:
        return True
    if other > (1 - WELL_FORMED_SHARE) * shape_counts.sum():
        return False
    if not extended and id in CUSTOMARY_IDS and single:
        return True
    # Elsewhere, a first byte that happens to fit is too common: ask for whole transfers beside single frames.
    return not is_periodic and 0 < first <= consecutive and (single > 0 or id in CUSTOMARY_IDS)
