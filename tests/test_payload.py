"""Bit fields, and the discovery of counters, checksums and signals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np
import pytest

from canc.payload.checksums import crc8, find_checksum
from canc.payload.counters import Counter, find_counters
from canc.payload.fields import ByteOrder, Field
from canc.payload.layout import find_layout
from canc.traffic.design import design_vehicle
from canc.traffic.simulator import simulate


def noise(rows: int = 600, width: int = 8) -> np.ndarray:
    return np.random.default_rng(width).integers(256, size=(rows, width), dtype=np.uint8)


def restless(width: int = 8) -> np.ndarray:
    """Each byte changes now and then. In pure noise no byte of an XOR stands out as the checksum."""
    return np.cumsum(noise(width=width) * (np.random.default_rng(0).random((600, width)) < 0.3), axis=0, dtype=np.uint8)


def bitwise_crc(data: list[int], polynomial: int, remainder: int) -> int:
    for byte in data:
        for bit in range(7, -1, -1):
            feedback = (remainder >> 7 ^ byte >> bit) & 1
            remainder = (remainder << 1 & 0xFF) ^ polynomial * feedback
    return remainder


@pytest.mark.parametrize("order", ["big", "little"])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("shift", "bits"), [(0, 1), (3, 4), (5, 12), (16, 16), (23, 32)])
def test_fields_match_python_integers(order: ByteOrder, signed: bool, shift: int, bits: int) -> None:
    data = noise(40)
    field = Field(shift if order == "little" else 8 * (7 - shift // 8) + shift % 8, bits, order, signed)
    words = [int.from_bytes(row.tobytes(), order) for row in data]
    raw = [word >> shift & (1 << bits) - 1 for word in words]
    assert field.read(data).tolist() == [value - (signed * (value >> bits - 1) << bits) for value in raw]

    field.write(data, field.read(data)[::-1])
    expected = [word ^ (old ^ new) << shift for word, old, new in zip(words, raw, raw[::-1], strict=True)]
    assert [int.from_bytes(row.tobytes(), order) for row in data] == expected


def test_crcs_give_their_published_check_values() -> None:
    digits = np.frombuffer(b"123456789", np.uint8)[None]
    assert crc8(digits, 0x1D, initial=0xFF)[0] ^ 0xFF == 0x4B  # SAE J1850
    assert crc8(digits, 0x2F, initial=0xFF)[0] ^ 0xFF == 0xDF  # AUTOSAR
    assert crc8(digits, 0x31, reflected=True)[0] == 0xA1  # Maxim


@pytest.mark.parametrize(
    ("width", "column", "compute"),
    [
        (8, 7, lambda rest: sum(rest) + 0x3A),
        (5, 2, lambda rest: ~sum(rest)),
        (8, 7, lambda rest: functools.reduce(operator.xor, rest, 0x55)),
        (8, 0, lambda rest: bitwise_crc([0x12, 0x34, *rest], 0x1D, 0xFF) ^ 0xFF),
        (32, 31, lambda rest: bitwise_crc([*rest, 0x77], 0x2F, 0xFF)),
    ],
    ids=["sum", "inverted-sum", "xor", "j1850-with-data-id", "autosar-fd"],
)
def test_byte_checksums_are_found_and_repaired(width: int, column: int, compute: Callable[[list[int]], int]) -> None:
    data = restless(width)
    data[:, column] = [compute(rest) & 0xFF for rest in np.delete(data, column, axis=1).tolist()]
    checksum = find_checksum(data[:300])
    assert checksum
    assert checksum.field == Field(8 * column, 8)
    unseen = data[300:].copy()
    unseen[:, column] = 0
    checksum.repair(unseen)
    np.testing.assert_array_equal(unseen, data[300:])


def test_a_nibble_checksum_is_found_beside_its_counter() -> None:
    data = restless()
    data[:, 7] = np.arange(len(data)) % 4 << 4
    data[:, 7] |= np.uint8([(8 - sum(int(digit, 16) for digit in row.tobytes().hex())) % 16 for row in data])
    layout = find_layout(data)
    assert layout.checksum
    assert (layout.checksum.field, layout.checksum.method, layout.checksum.constant) == (Field(56, 4), "negated_sum", 8)
    assert layout.counters == (Counter(Field(60, 2), 4),)


@pytest.mark.parametrize("data", [noise(), noise(width=64), np.ones((600, 8), np.uint8), noise(1), noise(width=0)])
def test_nothing_is_found_in_noise_or_constants(data: np.ndarray) -> None:
    layout = find_layout(data)
    assert (layout.signals, layout.counters, layout.checksum) == ((), (), None)


@pytest.mark.parametrize(("modulus", "step"), [(16, 1), (15, 1), (16, 15), (16, 3)])
def test_a_counter_is_told_from_the_flag_above_it_despite_lost_frames(modulus: int, step: int) -> None:
    ticks = np.flatnonzero(np.random.default_rng(0).random(2000) > 0.02)
    data = np.uint8(ticks * step % modulus << 1 | (ticks // 300 % 2) << 5)[:, None]
    assert find_counters(data) == (Counter(Field(1, 4), modulus, step),)


def test_signals_of_both_byte_orders_are_found_and_an_odometer_is_not() -> None:
    time = np.arange(4000)
    columns = [
        (2000 + 1900 * np.sin(time / 170)).astype(">u2"),
        (3000 * np.sin(time / 230)).astype("<i2"),
        (np.cumsum(np.random.default_rng(0).integers(4, size=len(time))) % 256).astype("u1"),
    ]
    data = np.hstack([column[:, None].view(np.uint8) for column in columns])
    assert find_layout(data).signals == (Field(8, 12, "big"), Field(16, 16, "little", signed=True))


@pytest.mark.parametrize("vehicle", range(3))
def test_discovery_recovers_the_simulators_design(vehicle: int) -> None:
    frames = simulate(120, 1, vehicle=vehicle)
    true_to_design = []
    for message in design_vehicle(vehicle).messages:
        if message.period_us and message.period_us <= 200_000:
            layout = find_layout(frames.data[frames.id == message.id, : message.length])
            assert layout.checksum == message.checksum
            assert layout.counters == ((message.counter,) if message.counter else ())
            designed = [signal.field.positions for signal in message.signals]
            true_to_design += [
                any(own[: field.bits] == field.positions for own in designed) for field in layout.signals
            ]
    assert len(true_to_design) > 30
    assert np.mean(true_to_design) > 0.9
