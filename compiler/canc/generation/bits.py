"""Frames to bits by the device's own code, and bits back to valid frames."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canc.encoding import Encoding
from canc.operators.encoders import Bits
from canc.package.host_encoder import HostEncoder
from canc_runtime.constants import EXTENSION_BITS
from canc_runtime.frames import CLASSIC_BYTES, EXTENDED, MAX_STANDARD_ID, REMOTE, Frames

_EXTENSION = (1 << EXTENSION_BITS) - 1


class BitReader:
    def __init__(self, encoder: Bits, buses: tuple[str, ...]) -> None:
        self._host = HostEncoder(Encoding(columns=encoder.columns()), buses, {})

    def read(self, picks: Iterable[tuple[Frames, NDArray[np.bool_]]]) -> NDArray[np.uint8]:
        """The bits of the picked frames of each table. The others give them their gaps."""
        rows = (self._host.rows(frames, np.flatnonzero(picked)) for frames, picked in picks if picked.any())
        none = np.empty((0, len(self._host.encoding.features)), np.uint8)
        return np.concatenate([none, *(part.astype(np.uint8) for part in rows)])


@dataclass(frozen=True, eq=False)
class Decoded:
    frames: Frames  # their times mean nothing yet
    gaps_us: NDArray[np.int64] | None  # None if the encoding has no gap


def decode(encoder: Bits, bits: NDArray[np.bool_], real: Frames, random: np.random.Generator) -> Decoded:
    """What the bits do not say, such as the bus and the length, comes from a real frame: one of that ID if any is."""
    columns = encoder.columns()
    parts = np.split(bits, np.cumsum([column.bits for column in columns])[:-1], axis=1)
    words = {
        column.name: part @ (1 << np.arange(column.bits))[::-1] for column, part in zip(columns, parts, strict=True)
    }
    if "id" in words:
        frames = _with_ids(words["id"], encoder.id_bits == 29, real, random)
    else:
        frames = real[random.integers(len(real), size=len(bits))]
    if payload := [part for column, part in zip(columns, parts, strict=True) if column.name not in ("gap", "id")]:
        sent = np.arange(CLASSIC_BYTES) < np.where(frames.flags & REMOTE, 0, frames.length)[:, None]
        frames.data[:, :CLASSIC_BYTES] = np.packbits(np.hstack(payload), axis=1) * sent
    return Decoded(frames, words["gap"] * encoder.gap_unit if "gap" in words else None)


def _with_ids(words: NDArray[np.int64], whole: bool, real: Frames, random: np.random.Generator) -> Frames:
    """`words` are IDs as they lie on the wire if `whole`, and otherwise base IDs."""
    known = np.where(real.flags & EXTENDED, real.id, real.id << EXTENSION_BITS).astype(np.int64)
    if not whole:
        known, words = known >> EXTENSION_BITS, words & MAX_STANDARD_ID
    order = np.argsort(known, kind="stable")
    first, end = (np.searchsorted(known[order], words, side) for side in ("left", "right"))
    frames = real[order[random.integers(np.where(first < end, first, 0), np.where(first < end, end, len(real)))]]
    wire = words if whole else words << EXTENSION_BITS | frames.id & _EXTENSION
    return replace(frames, id=np.where(frames.flags & EXTENDED, wire, wire >> EXTENSION_BITS).astype(np.uint32))
