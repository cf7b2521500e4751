"""Inventing a vehicle's network: which ECU sends what, how often and in which bits."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc.payload.checksums import SAE_J1850, Checksum, crc8
from canc.payload.counters import Counter
from canc.payload.fields import ByteOrder, Field
from canc.traffic.driving import QUANTITIES, STATE_BITS, WHEELS
from canc_runtime.errors import CancError
from canc_runtime.frames import CLASSIC_BYTES

MAX_ECUS = 64
_MESSAGES_PER_ECU = 4
_PERIODS_MS = (10, 20, 100, 50, 20, 200, 10, 100, 500, 50, 1000)
_LENGTHS = (8, 8, 6, 8, 4, 8, 7, 8, 5, 3)
_PROTECTIONS = ("crc", "sum", "none", "xor", "counter")
_STANDARD_IDS, _EXTENDED_IDS = range(0x080, 0x700), range(0x0C000000, 0x1C000000)
_EXTENDED_EVERY = 8


@dataclass(frozen=True)
class Signal:
    """The field holds (value - offset) / scale, where the value is a quantity or a state of the driving model."""

    quantity: str
    field: Field
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Message:
    id: int
    extended: bool
    period_us: int | None  # None is event-driven: sent when one of its signals changes
    background: bytes  # the payload's constant bits
    signals: tuple[Signal, ...]
    counter: Counter | None = None
    checksum: Checksum | None = None

    @property
    def length(self) -> int:
        return len(self.background)


@dataclass(frozen=True)
class Ecu:
    drift: float  # how much longer than a second its clock's second is
    jitter_us: float
    messages: tuple[Message, ...]


@dataclass(frozen=True)
class Vehicle:
    ecus: tuple[Ecu, ...]

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(message for ecu in self.ecus for message in ecu.messages)


def design_vehicle(vehicle: int = 0, ecus: int = 6) -> Vehicle:
    """The network that `simulate` drives for the same arguments."""
    if not 1 <= ecus <= MAX_ECUS:
        raise CancError(f"a simulated vehicle has 1 to {MAX_ECUS} ECUs, not {ecus}")
    if vehicle < 0:
        raise CancError(f"a simulated vehicle's number cannot be negative, and {vehicle} is")
    random = np.random.default_rng([vehicle, ecus])
    count = _MESSAGES_PER_ECU * ecus
    events = [("indicator", "gear"), ("brake",)][: min(ecus, 2)]
    periods = sorted(itertools.islice(itertools.cycle(_PERIODS_MS), count - len(events)))
    # As on real buses, the faster a message is, the higher its priority.
    ids = np.sort(random.choice(_STANDARD_IDS, count, replace=False)).tolist()
    quantities = itertools.cycle(random.permutation([name for name in QUANTITIES if name not in WHEELS]).tolist())
    lengths = random.permutation(np.resize(_LENGTHS, len(periods))).tolist()

    messages = [_wheel_message(ids[0], periods[0], random)]
    for index in range(1, len(periods)):
        extended = index % _EXTENDED_EVERY == _EXTENDED_EVERY - 1
        id = int(random.integers(_EXTENDED_IDS.start, _EXTENDED_IDS.stop)) if extended else ids[index]
        protection = _PROTECTIONS[(index - 1) % len(_PROTECTIONS)]
        messages.append(_periodic_message(id, extended, periods[index], lengths[index], protection, quantities, random))
    messages += [_event_message(id, states) for id, states in zip(ids[len(periods) :], events, strict=True)]

    return Vehicle(
        tuple(
            Ecu(random.uniform(-150e-6, 150e-6), random.uniform(20, 120), tuple(messages[index] for index in own))
            for own in random.permutation(count).reshape(ecus, -1)
        )
    )


def _wheel_message(id: int, period_ms: int, random: np.random.Generator) -> Message:
    order = _byte_order(random)
    signals = tuple(_measurement(name, 2 * index, 16, order, random) for index, name in enumerate(WHEELS))
    return Message(id, False, 1000 * period_ms, bytes(CLASSIC_BYTES), signals)


def _event_message(id: int, states: Sequence[str]) -> Message:
    signals = tuple(Signal(name, Field(8 * byte, STATE_BITS[name])) for byte, name in enumerate(states))
    return Message(id, False, None, bytes(len(states)), signals)


def _periodic_message(
    id: int,
    extended: bool,
    period_ms: int,
    length: int,
    protection: str,
    quantities: Iterator[str],
    random: np.random.Generator,
) -> Message:
    free = list(range(length))
    checksum = counter = None
    if protection not in ("none", "counter"):
        checksum = _checksum(protection, free.pop(0 if protection == "crc" else -1), id, length)
    if protection != "none":
        bits, modulus = ((4, 16), (4, 15), (2, 4), (8, 256))[random.choice(4, p=(0.5, 0.2, 0.15, 0.15))]
        byte = free.pop(0 if protection == "crc" else -1)
        counter = Counter(Field(8 * byte + int(random.choice((0, 8 - bits))), bits), modulus)

    order, background = _byte_order(random), bytearray(length)
    signals: list[Signal] = []
    while free:
        byte = free.pop(0)
        content = random.choice(("measurement", "state", "constant"), p=(0.5, 0.2, 0.3)) if signals else "measurement"
        if content == "measurement":
            bits = int(random.choice((8, 12, 16, 16))) if free else 8
            signals.append(_measurement(next(quantities), byte, bits, order, random))
            del free[: (bits - 1) // 8]
        elif content == "state":
            state = str(random.choice(list(STATE_BITS)))
            signals.append(Signal(state, Field(8 * byte + int(random.integers(6)), STATE_BITS[state])))
        else:
            background[byte] = int(random.choice((0, 0xFF, int(random.integers(256)))))
    return Message(id, extended, 1000 * period_ms, bytes(background), tuple(signals), counter, checksum)


def _byte_order(random: np.random.Generator) -> ByteOrder:
    return "big" if random.random() < 0.5 else "little"


def _measurement(name: str, byte: int, bits: int, order: ByteOrder, random: np.random.Generator) -> Signal:
    quantity = QUANTITIES[name]
    signed = quantity.low == -quantity.high and random.random() < 0.5
    lowest_byte = byte + (order == "big" and bits > 8)
    scale = (quantity.high - quantity.low) / ((1 << bits) - 1)
    return Signal(name, Field(8 * lowest_byte, bits, order, signed), scale, 0.0 if signed else quantity.low)


def _checksum(protection: str, byte: int, id: int, length: int) -> Checksum:
    field = Field(8 * byte, 8)
    if protection == "sum":
        return Checksum(field, "sum", (sum(id.to_bytes(4)) + length) & 0xFF)
    if protection == "xor":
        return Checksum(field, "xor")
    # SAE J1850 starts from 0xFF and inverts the result.
    of_zeros = int(crc8(np.zeros((1, length - 1), np.uint8), SAE_J1850, initial=0xFF)[0])
    return Checksum(field, "crc", of_zeros ^ 0xFF, SAE_J1850)
