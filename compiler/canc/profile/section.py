"""A profile's limits as a section of a pack. canc_limits.h reads it, and has the last word on what is in range."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import get_args

from canc.profile.model import LONGEST_WAIT, BusLimits, Extras, Format, Message
from canc_runtime.frames import FD_BYTES, SECOND

SECTION_FORMAT = 1

_BUS = struct.Struct("<2I2H")
_MESSAGE = struct.Struct("<7I24sH6B")
_SHORTEST_PERIOD, _LONGEST_PERIOD = 100, 60 * SECOND
_MOST_OWED = 3600 * SECOND
_MASK_BYTES = 8


def encode_limits(buses: Sequence[BusLimits], messages: Sequence[Message], guarded: Sequence[bool]) -> bytes:
    """Raises a ValueError that names the limit, since a device only says that it refuses."""
    return b"".join([*map(_bus, buses), *map(_message, messages, guarded)])


def periods_in(section: bytes, buses: int) -> list[int]:
    return [record[0] for record in _MESSAGE.iter_unpack(section[buses * _BUS.size :])]


def _bus(bus: BusLimits) -> bytes:
    waits, bursts = (1, LONGEST_WAIT), (1, 0xFFFF)
    _check("a bus", bus, {"stall": waits, "silence": waits, "error_burst": bursts, "remote_burst": bursts})
    return _BUS.pack(bus.stall, bus.silence, bus.error_burst, bus.remote_burst)


def _message(message: Message, guarded: bool) -> bytes:
    name, period = f"{message.bus} {message.id}", message.period
    slack, noise = (period // 2, 3 * period), (0, 2 * period)
    times = {
        "period": (_SHORTEST_PERIOD if period else 0, _LONGEST_PERIOD),
        "tolerance": slack,
        "credit": slack,
        "spread": noise,
        "jitter": noise,
        "deadline": (0, LONGEST_WAIT),
        "refill": (0, _MOST_OWED // (max(message.burst, 0) + 1)),
    }
    sizes = {"longest": (0, FD_BYTES), "shortest": (0, message.longest), "usual_flips": (0, 8 * _MASK_BYTES)}
    _check(name, message, {"burst": (0, 0xFFFF), **times, **sizes})
    masks = [bytes.fromhex(mask) for mask in (message.busy, message.fixed, message.fixed_value)]
    if any(len(mask) != _MASK_BYTES for mask in masks):
        raise ValueError(f"each mask of {name} must have {_MASK_BYTES} bytes")
    return _MESSAGE.pack(
        *(getattr(message, limit) for limit in times),
        b"".join(masks),
        message.burst,
        sum(1 << bit for bit, kind in enumerate(get_args(Format)) if kind in message.formats),
        message.shortest,
        message.longest,
        get_args(Extras).index(message.extras),
        message.usual_flips,
        guarded,
    )


def _check(name: str, limits: BusLimits | Message, ranges: Mapping[str, tuple[int, int]]) -> None:
    for limit, (least, most) in ranges.items():
        if not least <= (value := getattr(limits, limit)) <= most:
            raise ValueError(f"`{limit}` of {name} is {value:,}, and must be {least:,} to {most:,}")
