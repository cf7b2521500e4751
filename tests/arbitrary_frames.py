"""Seeded frames that no bus would send, mixed with real ones so that they get past the first checks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc_runtime.frames import FD_BYTES, SECOND, Frames

_LONGEST_EPISODE = 15_000
_SHARES_MUTATED = (0, 0.001, 0.01, 0.05, 0.3, 1)
_EDGE_IDS = np.uint32([0, 0x7DF, 0x7FF, 0x800, 0x18DAF100, 0x1CEBFF00, 0x1CECFF00, 2**29 - 1, 2**31, 2**32 - 1])
_EDGE_LENGTHS = np.uint8([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 63, 64, 65, 255])
_EDGE_BYTES = np.uint8([0x00, 0x01, 0x10, 0x7F, 0x80, 0xFF])
_EDGE_GAPS = np.int64([1, 1000, SECOND // 10, SECOND, 600 * SECOND, 2**30, 2**31, 2**32, 2**63 - 1])
_WRAPS = np.uint64([2**31, 2**32, 2**63, 0]).view(np.int64)


def arbitrary_frames(real: Frames, count: int, seed: int) -> Frames:
    """Episodes of `real` traffic, each distorted as a whole and then mutated in some share of its frames.

    `real` must number its buses as the detector does.
    IDs take any 32 bits; bus, flags and length any 8. Time takes any 64 bits, and wraps. `data` is 64 bytes wide even
    where the length is more, and is not zero past the length.
    """
    random, parts, now = np.random.default_rng(seed), [], np.zeros(1, np.int64)
    real = replace(real, data=np.pad(real.data, [(0, 0), (0, FD_BYTES - real.data.shape[1])]))
    longest = min(_LONGEST_EPISODE, len(real), 2 + count // 16)
    while count > 0:
        size = min(count, int(random.integers(1, longest + 1)))
        start = random.integers(len(real) - size + 1)
        frames, share = _distorted(real[start : start + size], random), random.choice(_SHARES_MUTATED)
        _mutate(frames, share, real, random)
        elapsed = np.cumsum(_gaps(frames, share, random))
        if random.random() < 0.2:
            now = random.choice(_WRAPS, 1) - elapsed[len(elapsed) // 2]
        parts.append(replace(frames, time_us=now + elapsed))
        now, count = parts[-1].time_us[-1:], count - len(frames)
    return Frames.concatenate(parts)


def _distorted(frames: Frames, random: np.random.Generator) -> Frames:
    """A copy, in which some IDs may stop, flood, freeze or swing between extremes."""
    rows = np.arange(len(frames))
    chosen = np.isin(frames.id, random.choice(frames.id, random.choice([1, 3, 20])))
    style = random.choice(["plain", "plain", "stop", "flood", "freeze", "swing"])
    if style == "stop":
        rows = rows[~chosen | (rows <= len(rows) // 4)]
    elif style == "flood":
        rows = np.repeat(rows, np.where(chosen, random.integers(2, 9), 1))[: len(rows)]
    frames, chosen = frames[rows], chosen[rows]
    if style == "freeze":
        _, firsts, places = np.unique(frames.id, return_index=True, return_inverse=True)
        frames.data[chosen] = frames.data[firsts[places[chosen]]]
    elif style == "swing":
        first = random.integers(8)
        frames.data[chosen, first : first + random.integers(1, 9)] = random.choice(_EDGE_BYTES, (chosen.sum(), 1))
    return frames


def _mutate(frames: Frames, share: float, real: Frames, random: np.random.Generator) -> None:
    def some() -> NDArray[np.int64]:
        return random.integers(len(frames), size=random.binomial(len(frames), share / 6))

    for column, edges in (
        (frames.id, real.id),
        (frames.id, _EDGE_IDS),
        (frames.length, _EDGE_LENGTHS),
        (frames.flags, np.arange(16)),
        (frames.bus, np.arange(len(real.buses) + 1)),
    ):
        rows = some()
        column[rows] = random.choice(edges, len(rows))
    for _ in range(3):
        rows = some()
        frames.data[rows, random.integers(8, size=len(rows))] ^= 1 << random.integers(8, size=len(rows), dtype=np.uint8)
    rows, whole = some(), some()
    frames.data[rows, random.integers(8, size=len(rows))] = random.choice(_EDGE_BYTES, len(rows))
    for column in (frames.id, frames.bus, frames.flags, frames.length, frames.data):
        rows = np.concatenate([some(), whole])
        column[rows] = np.frombuffer(random.bytes(column[rows].nbytes), column.dtype).reshape(-1, *column.shape[1:])


def _gaps(frames: Frames, share: float, random: np.random.Generator) -> NDArray[np.int64]:
    gaps = np.diff(frames.time_us, prepend=frames.time_us[0]) * random.choice([1] * 7 + [0, -1, 3, 1000])
    rows = random.integers(len(gaps), size=random.binomial(len(gaps), share * random.choice([0, 0.01, 0.3])))
    edges = (random.choice(_EDGE_GAPS, len(rows)) + random.integers(-1, 2, len(rows))) * random.choice(
        [-1, 1], len(rows)
    )
    anything = random.integers(-(2**63), 2**63, len(rows)) >> random.integers(64, size=len(rows))
    gaps[rows] = np.where(random.random(len(rows)) < 0.5, edges, anything)
    return gaps
