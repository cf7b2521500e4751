"""From suspect frames to signatures that are worth a trial."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.mining.payloads import Masked, best_window, forged_parts, freezes_a_byte, repeated_payloads
from canc.mining.reference import RATE_WINDOW_US, Message, Reference, recent_counts
from canc.mining.traffic import Vehicle, steady_times
from canc.payload.fields import Payloads
from canc.signatures.model import Pattern, Signature
from canc.signatures.writer import whole_id
from canc_runtime.errors import CancError
from canc_runtime.frames import ERROR, MAX_EXTENDED_ID, REMOTE, Frames, format_id, split_stream

MARGIN, MIN_FRAMES = 3, 5
WELL_KNOWN_FRAMES = 50  # fewer say little about an ID's payloads
_MOST_STUDIED = 4096  # frames of one ID and length
_MOST_AN_ID = 4  # what one gate of the matcher screens
_SPREAD_IDS, _MASKED_IDS = 8, 16  # fewer IDs than these have a payload or a bit in common by chance
_SPREAD_BYTES = 4  # random payloads of fewer repeat
_MOST_SPREAD, _MOST_STUDIED_ACROSS_IDS = 16, 1 << 16
_RATE_FACTOR = 2
_CROWDED = 1.5  # times the most that the ID's own sender ever sent


@dataclass(frozen=True)
class Caution:
    """How much evidence a signature needs."""

    margin: int = MARGIN
    min_frames: int = MIN_FRAMES
    trust: bool = False  # whether the frames are surely attacks, and not genuine ones in a state that no log has

    def __post_init__(self) -> None:
        if min(self.margin, self.min_frames) < 1:
            raise CancError("the margin and the least number of frames must each be at least 1")


@dataclass(frozen=True)
class Proposal:
    pattern: Pattern
    more_than: int | None
    bus: int
    frames: int
    basis: str

    @property
    def key(self) -> tuple[object, ...]:
        return (*vars(self.pattern).values(), self.more_than)

    @property
    def bits(self) -> int:
        return self.pattern.id_mask.bit_count() + int(self.pattern.payload_mask or "0", 16).bit_count()

    @property
    def subject(self) -> str:
        pattern = self.pattern
        whole = pattern.id_mask == whole_id(bool(pattern.extended))
        where = format_id(pattern.id, bool(pattern.extended)) if whole else "many IDs"
        return f"{where} {'rate' if self.more_than else pattern.payload.upper() or f'length {pattern.length}'}"

    def signature(self, name: str = "", attack: str = "") -> Signature:
        within_us = RATE_WINDOW_US if self.more_than else None
        return Signature(
            name=name, attack=attack, patterns=[self.pattern], more_than=self.more_than, within_us=within_us
        )


class Proposer:
    def __init__(self, reference: Reference, vehicle: Vehicle, caution: Caution) -> None:
        self._reference, self._vehicle, self._caution = reference, vehicle, caution

    def propose(self, frames: Frames) -> list[Proposal]:
        """Those with the most frames first. They overlap, and selection keeps the ones that are needed."""
        buses = [bus for bus in self._reference.peaks if bus < len(self._vehicle.buses)]
        frames = frames[np.isin(frames.bus, buses) & (frames.flags & ERROR == 0)]
        streams, with_data = frames.stream, np.flatnonzero(frames.flags & REMOTE == 0)
        times = steady_times(frames.time_us)
        found = list(self._floods(streams, times))
        for kind, rows in self._groups(streams >> np.uint64(31) << np.uint64(8) | frames.length, with_data):
            if kind & 0xFF >= _SPREAD_BYTES:
                found += self._spread(frames[thinned(rows, _MOST_STUDIED_ACROSS_IDS)], len(rows))
        for kind, rows in self._groups(streams << np.uint64(8) | frames.length, with_data):
            data = frames.data[thinned(rows), : kind & 0xFF]
            for part, length, basis in itertools.islice(self._forgeries(kind >> 8, data, times[rows]), _MOST_AN_ID):
                covered = len(rows) * int(part.fits(data).sum()) // len(data)
                found.append(Proposal(self._pattern(kind >> 8, part, length), None, kind >> 40, covered, basis))
        return sorted(found, key=lambda proposal: -proposal.frames)

    def _groups(self, keys: NDArray[np.uint64], rows: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        rows = rows[np.argsort(keys[rows], kind="stable")]
        distinct, starts, counts = np.unique(keys[rows], return_index=True, return_counts=True)
        for group in np.flatnonzero(counts >= self._caution.min_frames):
            yield int(distinct[group]), rows[starts[group] : starts[group] + counts[group]]

    def _floods(self, streams: NDArray[np.uint64], times: NDArray[np.int64]) -> Iterator[Proposal]:
        """The limit comes from the busiest ID of the bus, as a slow one may be fast in a state that no log has."""
        for stream, rows in self._groups(streams, np.arange(len(streams))):
            bus = split_stream(stream)[0]
            peak = self._reference.peaks[bus]
            limit = _RATE_FACTOR * peak
            if (over := np.count_nonzero(recent_counts(times[rows]) > limit)) >= self._caution.min_frames:
                basis = f"no attack-free ID sent more than {peak} frames in {RATE_WINDOW_US // 1000} ms"
                yield Proposal(self._pattern(stream), limit, bus, int(over), basis)

    def _forgeries(
        self, stream: int, data: Payloads, times: NDArray[np.int64]
    ) -> Iterator[tuple[Masked, int | None, str]]:
        caution, length = self._caution, data.shape[1]
        message = self._reference.messages.get(stream)
        if message and message.frames >= WELL_KNOWN_FRAMES:
            if caution.trust and len(message.lengths) == 1 and length not in message.lengths:
                anything = Masked(*np.zeros((2, length), np.uint8))
                yield anything, length, f"this ID's attack-free frames all have {min(message.lengths)} bytes"
                return
            parts = list(itertools.islice(forged_parts(data, message, caution.margin, caution.min_frames), _MOST_AN_ID))
            for part in parts if caution.trust else self._unlike_a_new_state(parts, data, times, message):
                yield part, None, _distance_text(message.distance(*part))
        elif caution.trust:
            for part in (best_window(whole, message) for whole in repeated_payloads(data, caution.min_frames)):
                if message is None or message.distance(*part) >= caution.margin:
                    yield part, length, "attack-free logs have little or none of this ID, so check that no ECU sends it"

    def _unlike_a_new_state(
        self, parts: list[Masked], data: Payloads, times: NDArray[np.int64], message: Message
    ) -> list[Masked]:
        """A genuine frame can be far from all in the logs, but its busy bytes keep moving and it keeps its pace."""
        if frozen := [part for part in parts if freezes_a_byte(data[part.fits(data)], message)]:
            return frozen
        if parts and np.count_nonzero(recent_counts(times) > _CROWDED * message.peak) >= self._caution.min_frames:
            return [max(parts, key=lambda part: message.distance(*part))]  # the others may be the real sender's
        return []

    def _spread(self, frames: Frames, total: int) -> Iterator[Proposal]:
        """One payload sent on many IDs, which must be far from the traffic of every ID that the pattern takes."""
        stream, length = int(frames.stream[0]), int(frames.length[0])
        bus, extended, _ = split_stream(stream)
        payloads, numbers, counts = np.unique(frames.data[:, :length], axis=0, return_inverse=True, return_counts=True)
        pairs = np.unique(numbers.ravel() << 32 | frames.id)
        spread = np.bincount(pairs >> 32)
        for number in np.argsort(-spread, kind="stable")[: min(np.count_nonzero(spread >= _SPREAD_IDS), _MOST_SPREAD)]:
            ids = pairs[pairs >> 32 == number] & MAX_EXTENDED_ID
            shared = whole_id(extended) & ~int(np.bitwise_or.reduce(ids ^ ids[0])) if len(ids) >= _MASKED_IDS else 0
            part = best_window(Masked(payloads[number], np.full(length, 0xFF, np.uint8)), None)
            pattern = self._pattern(stream, part, length).model_copy(
                update={"id": int(ids[0]) & shared, "id_mask": shared}
            )
            rivals = [own for own in self._reference.under(pattern, bus) if length in own.lengths]
            distance = min((rival.distance(*part) for rival in rivals), default=None)
            if self._caution.trust if distance is None else distance >= self._caution.margin:
                basis = _distance_text(distance) if distance else "no attack-free log has such IDs and lengths"
                covered = total * int(counts[number]) // len(frames)
                yield Proposal(pattern, None, bus, covered, f"one payload on {len(ids):,} IDs; {basis}")

    def _pattern(self, stream: int, part: Masked | None = None, length: int | None = None) -> Pattern:
        bus, extended, id = split_stream(stream)
        used = np.flatnonzero(part.mask if part else [])
        start, stop = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, 0)
        start = start if stop > 8 else 0  # in a classic frame, `??` reads more easily than an offset
        value, mask = (own[start:stop].tobytes().hex() for own in part) if part else ("", "")
        return Pattern(
            bus=self._vehicle.bus_name(bus),
            id=id,
            id_mask=whole_id(extended),
            extended=extended,
            remote=False if part else None,
            length=length,
            offset=start,
            payload=value,
            payload_mask=mask,
        )


def _distance_text(distance: int) -> str:
    return f"the payload has a margin of {distance} bits over attack-free ones"


def thinned(rows: NDArray[np.intp], most: int = _MOST_STUDIED) -> NDArray[np.intp]:
    """At random, since a regular stride could keep in step with a counter."""
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)
