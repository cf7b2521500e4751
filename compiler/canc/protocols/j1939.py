"""Telling a J1939 bus from any other with 29-bit IDs, and learning who is on it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from canc.protocols.addressing import ADDRESS_CLAIMED, GLOBAL_ADDRESS, NULL_ADDRESS, TP_CONTROL, j1939_format
from canc.protocols.model import J1939
from canc_runtime.frames import CLASSIC_BYTES, Frames, split_stream

_BROADCAST_FORMATS = range(0xF0, 0x100)
_FEWEST_BROADCAST_GROUPS = 3
_ANNOUNCEMENTS = (16, 32)  # RTS and BAM
_PACKET_BYTES = 7
_MOST_NAMES = 4  # for one address: a fleet's logs show several, and any more are a payload that is no NAME
# Every ECU answers a request for claims, and a tool may ask several times in a row.
_CLAIMS_AN_ADDRESS, _FEWEST_CLAIMS = 4, 20


def learn_j1939(streams: Mapping[int, Frames], sessions: int) -> J1939 | None:
    """From one bus's streams. None if they do not show J1939."""
    by_id = {split_stream(stream)[2]: frames for stream, frames in streams.items() if split_stream(stream)[1]}
    if not (_broadcasts_groups(by_id) or any(_manages_network(id, frames) for id, frames in by_id.items())):
        return None
    names: dict[int, set[int]] = {id & 0xFF: set() for id in by_id if id & 0xFF < NULL_ADDRESS}
    for id, frames in by_id.items():
        if j1939_format(id) == ADDRESS_CLAIMED and id & 0xFF in names:
            names[id & 0xFF].update(_names(frames))
    return J1939(
        names={f"{address:02X}": [f"{name:016X}" for name in sorted(names[address])] for address in sorted(names)},
        sessions=sessions,
        claims_a_second=max(_FEWEST_CLAIMS, _CLAIMS_AN_ADDRESS * len(names)),
    )


def _broadcasts_groups(by_id: Mapping[int, Frames]) -> bool:
    broadcasts = [id for id in by_id if j1939_format(id) in _BROADCAST_FORMATS]
    groups = {id >> 8 & 0xFFFF for id in broadcasts}
    return len(groups) >= _FEWEST_BROADCAST_GROUPS and 2 * len(broadcasts) >= len(by_id)


def _manages_network(id: int, frames: Frames) -> bool:
    if (frames.length != CLASSIC_BYTES).any():
        return False
    if j1939_format(id) == ADDRESS_CLAIMED:
        return id >> 8 & 0xFF == GLOBAL_ADDRESS and len(_names(frames)) <= _MOST_NAMES
    if j1939_format(id) != TP_CONTROL:
        return False
    data = frames.data[np.isin(frames.data[:, 0], _ANNOUNCEMENTS)].astype(np.int64)
    size, packets = data[:, 1] | data[:, 2] << 8, data[:, 3]
    return bool(len(data) and np.all((size > CLASSIC_BYTES) & (packets == -(-size // _PACKET_BYTES))))


def _names(frames: Frames) -> list[int]:
    payloads = np.ascontiguousarray(frames.data[frames.length >= CLASSIC_BYTES, :CLASSIC_BYTES])
    return np.unique(payloads.view("<u8")).tolist()
