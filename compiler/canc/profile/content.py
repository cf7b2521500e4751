"""Learning what an ID's payload is made of: its counter, checksum and multiplexer, and how its bits behave."""

from __future__ import annotations

import collections

import numpy as np
from numpy.typing import NDArray

from canc.language.messages import MessageBlock
from canc.payload import database
from canc.payload.checksums import find_checksum
from canc.payload.counters import find_counters
from canc.payload.fields import Field, Payloads, bit_flips
from canc.payload.multiplexers import find_multiplexer
from canc.profile.model import Checksum, Counter, Message, Multiplexer
from canc.profile.observation import FOLDS, Observed
from canc.profile.timing import UNSTEADY

_BUSY_RATE = 0.1
_HABIT, _FEWEST_MOVING_BYTES = 2, 4
_STUDIED_FRAMES = 20_000
_FEWEST_TURNS = 3  # of a counter, or of a multiplexer in each fold


def learn_content(message: Message, seen: Observed, stated: MessageBlock, described: database.Message | None) -> None:
    payloads = seen.payloads
    _learn_bits(message, seen)
    # What is found in the first two thirds must then hold in the last.
    studied = payloads[: min(len(payloads) * (FOLDS - 1) // FOLDS, _STUDIED_FRAMES)]
    message.checksum = checksum = _checksum(stated, studied, payloads, described)
    taken = checksum.field.positions if checksum else []
    message.counter = _counter(stated, studied, taken)
    message.multiplexer = _multiplexer(stated, studied, payloads, described, taken)
    if checksum and not checksum.stated:
        wrong = checksum.formula.expected(payloads) != checksum.field.read(payloads)
        moving = (payloads != payloads[0]).any(axis=0).sum()
        checksum.certain = bool(moving >= max(_FEWEST_MOVING_BYTES, payloads.shape[1] / 2))
        if wrong.mean() > 0.001:
            message.checksum, message.disabled["checksum"] = None, UNSTEADY


def mark_certain_checksums(messages: list[Message]) -> None:
    """A checksum that is certain in other messages of the bus is the maker's habit, and no coincidence."""

    def style(message: Message, checksum: Checksum) -> tuple[object, ...]:
        place = checksum.byte and checksum.byte - checksum.length
        return message.bus, checksum.method, checksum.polynomial, checksum.bits, checksum.shift, place

    guarded = [(message, message.checksum) for message in messages if message.checksum]
    counts = collections.Counter(style(*pair) for pair in guarded if pair[1].certain)
    for message, checksum in guarded:
        checksum.certain = checksum.certain or counts[style(message, checksum)] >= _HABIT


def _learn_bits(message: Message, seen: Observed) -> None:
    if not seen.stretches:
        return
    heads = np.concatenate(
        [np.bitwise_xor.reduce(stretch.data.reshape(len(stretch.data), -1, 8), axis=1) for stretch in seen.stretches]
    )
    ones, zeros = np.bitwise_or.reduce(heads), np.bitwise_or.reduce(~heads)
    message.fixed, message.fixed_value = (~(ones & zeros)).tobytes().hex(), (ones & ~zeros).tobytes().hex()
    if len(heads) > 1:
        # A signal can rest for most of a drive, so the liveliest fold counts.
        flips = (bit_flips(part[:_STUDIED_FRAMES]) for part in np.array_split(heads, min(FOLDS, len(heads) // 2)))
        busy = np.any([flipped.sum(axis=0) > max(_BUSY_RATE * len(flipped), 4) for flipped in flips], axis=0)
        message.busy = np.packbits(busy, bitorder="little").tobytes().hex()


def _place(field: Field) -> dict[str, int]:
    return {"byte": field.start // 8, "shift": field.start % 8, "bits": field.bits}


def _checksum(
    stated: MessageBlock, studied: Payloads, payloads: Payloads, described: database.Message | None
) -> Checksum | None:
    given, length = stated.checksum, payloads.shape[1] or (described.length if described else 8)
    if given is None:
        found = find_checksum(studied) if len(studied) else None
        if found is None:
            return None
        settings = {name: value for name, value in vars(found).items() if name != "field"}
        return Checksum.model_validate({**_place(found.field), **settings, "length": length})
    if given == "none":
        return None
    length = max(length, given.byte + 1)
    checksum = Checksum.model_validate(dict(given, constant=given.constant or 0, length=length, stated=True))
    if given.constant is None and payloads.shape[1] == length:
        checksum.constant = checksum.formula.fitted(payloads).constant
    return checksum


def _counter(stated: MessageBlock, studied: Payloads, taken: list[int]) -> Counter | None:
    given = stated.counter
    if given is None:
        # A signal that sweeps its range can pass for a counter, but seldom for one that goes up by 1 from 0 or 1.
        found = [c for c in find_counters(studied, taken) if c.step == 1 and c.first <= 1]
        found = [c for c in found if len(studied) >= _FEWEST_TURNS * min(c.modulus, 16)]
        if not found:
            return None
        best = max(found, key=lambda counter: counter.modulus)
        return Counter.model_validate(dict(_place(best.field), first=best.first, modulus=best.modulus, step=best.step))
    if given == "none":
        return None
    return Counter.model_validate(dict(given, modulus=given.modulus or (1 << given.bits) - given.first, stated=True))


def _multiplexer(
    stated: MessageBlock, studied: Payloads, payloads: Payloads, described: database.Message | None, taken: list[int]
) -> Multiplexer | None:
    given = stated.multiplexer
    if given == "none":
        return None
    if given is not None:
        field: Field | None = Field(8 * given.byte + given.shift, given.bits)
    else:
        field = _described_multiplexer(described) or find_multiplexer(studied, taken)
    if field is None:
        return None
    multiplexer = Multiplexer.model_validate(_place(field))
    if payloads.shape[1] > multiplexer.byte:
        pages = field.read(payloads)
        # A DBC can leave pages out and a drive may never reach some, so only a fixed round of pages is trusted.
        if given is not None or _is_a_round(pages):
            multiplexer.pages = sorted({*np.unique(pages).tolist(), *_described_pages(described, field)})
    return multiplexer


def _is_a_round(pages: NDArray[np.int64]) -> bool:
    """Whether every page comes up in every fold, and nearly always after the same other page."""
    counts = np.array([np.bincount(part, minlength=256) for part in np.array_split(pages, FOLDS)])
    successions = np.bincount(256 * pages[:-1] + pages[1:], minlength=256 * 256).reshape(256, 256)
    np.fill_diagonal(successions, 0)
    usual = successions.max(axis=1).sum()
    return bool((counts[:, counts.any(axis=0)] >= _FEWEST_TURNS).all() and usual >= 0.95 * len(pages))


def _described_multiplexer(described: database.Message | None) -> Field | None:
    for signal in described.signals if described else ():
        field = signal.field
        if signal.is_multiplexer and signal.multiplexer is None and field.start % 8 + field.bits <= 8:
            return Field(field.start, field.bits)
    return None


def _described_pages(described: database.Message | None, field: Field) -> set[int]:
    if described is None or _described_multiplexer(described) != field:
        return set()
    ranges = [values for signal in described.signals for values in signal.multiplexer_values]
    return {page for page in range(1 << field.bits) if any(page in values for values in ranges)}
