"""Finding what the forged frames of one ID have in common, and attack-free ones are far from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from canc.mining.reference import Message
from canc.payload.fields import Payloads, commonest
from canc_runtime.frames import CLASSIC_BYTES

_PARTS = (0xFF, 0xF0, 0x0F)
_LEAST_SHARE = 0.05  # of the ID's frames, or a drifting value would get a signature for each step
_COMMON_SHARE = 0.95
_OVER_CHANCE = 4  # times what random payloads would share
_SEEDS = 12
_MISSED_CHANGES = 10  # a byte that should have changed this often, and did not, is held by the attacker
_BUSY_SHARE = 0.3  # of the frames, in which a byte changes

Bytes = NDArray[np.uint8]


class Masked(NamedTuple):
    value: Bytes
    mask: Bytes

    def fits(self, data: Payloads) -> NDArray[np.bool_]:
        return (data & self.mask == self.value).all(axis=1)

    def only(self, mask: Bytes) -> Masked:
        return Masked(self.value & mask, self.mask & mask)


def forged_parts(data: Payloads, message: Message, margin: int, min_frames: int) -> Iterator[Masked]:
    """Greedily, the widest first. `data` is exactly as wide as its frames."""
    total, least = len(data), _least(len(data), min_frames)
    while len(data) >= least and (found := _widest(data, message, margin, least, total)):
        yield found
        data = data[~found.fits(data)]


def repeated_payloads(data: Payloads, min_frames: int) -> Iterator[Masked]:
    """Whole payloads that come again and again, the commonest first."""
    payloads, counts = np.unique(data, axis=0, return_counts=True)
    least = _least(len(data), min_frames) + _by_chance(len(data), 8 * data.shape[1]) * bool(data.shape[1])
    for row in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]:
        yield Masked(payloads[row], np.full(data.shape[1], 0xFF, np.uint8))


def freezes_a_byte(data: Payloads, message: Message) -> bool:
    """Whether these frames hold still a byte that is busy in attack-free ones, be it a signal or a counter."""
    busy = np.flatnonzero(message.changes[: data.shape[1]] >= _BUSY_SHARE * message.frames)
    return any(commonest(data[:, byte])[1] >= _COMMON_SHARE for byte in busy)


def best_window(part: Masked, message: Message | None) -> Masked:
    """A pattern spans at most eight bytes of a CAN FD frame: keep the most telling."""
    places = np.arange(len(part.mask))
    starts = range(max(len(places) - CLASSIC_BYTES, 0) + 1)
    windows = [part.only(np.uint8(0xFF) * ((places >= at) & (places < at + CLASSIC_BYTES))) for at in starts]
    return max(windows, key=lambda own: (message.distance(*own) if message else 0, np.count_nonzero(own.value)))


def _least(frames: int, min_frames: int) -> int:
    return max(min_frames, math.ceil(_LEAST_SHARE * frames))


def _by_chance(frames: int, bits: int) -> int:
    return _OVER_CHANCE * frames >> bits


def _widest(data: Payloads, message: Message, margin: int, least: int, total: int) -> Masked | None:
    for seed in _novel_parts(data, message, least, total)[:_SEEDS]:
        group = data[seed.fits(data)]
        while True:
            common = _common(group, message)
            group = group[common.fits(group)]
            found = best_window(_deliberate(common, len(group), message), message)
            if len(group) >= least and message.distance(*found) >= margin:
                return found
            # Too near normal traffic, but some of these frames may share more.
            narrower = (group[part.fits(group)] for part in _novel_parts(group, message, least, len(group)))
            group = next((own for own in narrower if len(own) < len(group)), group[:0])
            if not len(group):
                break
    return None


def _novel_parts(data: Payloads, message: Message, least: int, total: int) -> list[Masked]:
    """The bytes and nibbles with a novel value that more frames share than chance explains, the commonest first."""
    found = []
    for byte, column in enumerate(data.T):
        for mask in dict.fromkeys(part & int(message.carrying[byte]) for part in _PARTS):
            counts, novelty = np.bincount(column & mask, minlength=256), message.novelty(byte, mask)
            shared = (counts >= least + _by_chance(total, mask.bit_count())) & (novelty > 0)
            found += [(-counts[value], -novelty[value], byte, mask, value) for value in np.flatnonzero(shared).tolist()]
    unit = np.eye(data.shape[1], dtype=np.uint8)
    return [Masked(unit[byte] * value, unit[byte] * mask) for *_, byte, mask, value in sorted(found)]


def _common(group: Payloads, message: Message) -> Masked:
    """The nibbles that nearly all these frames share, less counters and checksums."""
    value, mask = np.zeros((2, group.shape[1]), np.uint8)
    for byte, column in enumerate(group.T):
        for nibble in (part & int(message.carrying[byte]) for part in _PARTS[1:]):
            counts = np.bincount(column & nibble)
            if counts.max() >= _COMMON_SHARE * len(group):
                value[byte] |= int(counts.argmax())
                mask[byte] |= nibble
    return Masked(value, mask)


def _deliberate(common: Masked, frames: int, message: Message) -> Masked:
    """A fixed payload is kept whole. From forged copies of live frames, drop what only tells the vehicle's state."""
    width = len(common.mask)
    whole = common.mask == message.carrying[:width]
    if whole.all():
        return common
    held = whole & (message.changes[:width] * frames >= _MISSED_CHANGES * message.frames)
    novel = [message.novelty(byte, int(common.mask[byte]))[common.value[byte]] > 0 for byte in range(width)]
    return common.only(np.uint8(0xFF) * (held | novel))
