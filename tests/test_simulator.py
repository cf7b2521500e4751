"""The simulator, against its own design and the CAN standard."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import pytest
from test_payload import bitwise_crc

from canc.traffic.arbitration import arbitrate
from canc.traffic.design import design_vehicle
from canc.traffic.driving import WHEELS
from canc.traffic.simulator import simulate
from canc_runtime.errors import CancError
from canc_runtime.frames import EXTENDED, Frames

DESIGN = design_vehicle()


@pytest.fixture(scope="module")
def frames() -> Frames:
    return simulate(180, 1)


def decoded(frames: Frames, quantity: str) -> list[np.ndarray]:
    """The quantity in each fast message that carries it, on one clock."""
    clock = np.arange(1, 179, 0.05) * 1e6
    series = []
    for message in DESIGN.messages:
        own = frames[frames.id == message.id]
        for signal in message.signals:
            if signal.quantity == quantity and message.period_us and message.period_us <= 100_000:
                series.append(np.interp(clock, own.time_us, signal.field.read(own.data) * signal.scale + signal.offset))
    return series


def test_the_seed_picks_the_drive_and_the_vehicle_picks_the_network() -> None:
    first, again, other_drive = simulate(5, 1), simulate(5, 1), simulate(5, 2)
    np.testing.assert_array_equal(first.time_us, again.time_us)
    np.testing.assert_array_equal(first.data, again.data)
    assert not np.array_equal(first.data[:100], other_drive.data[:100])
    assert set(first.id) == set(other_drive.id) == {message.id for message in DESIGN.messages}
    assert set(first.id) != set(simulate(5, 1, vehicle=1).id)


def test_the_design_is_varied() -> None:
    messages = DESIGN.messages
    assert len({message.id for message in messages}) == 24
    assert 1 <= sum(message.extended for message in messages) <= 4
    assert sum(message.period_us is None for message in messages) == 2
    assert len({message.length for message in messages}) >= 5
    assert {message.checksum.method for message in messages if message.checksum} == {"sum", "xor", "crc"}
    wide = [signal.field for message in messages for signal in message.signals if signal.field.bits > 8]
    assert {field.order for field in wide} == {"big", "little"}


@pytest.mark.parametrize("bitrate", [125_000, 500_000])
def test_frames_never_overlap_and_some_queue(bitrate: int) -> None:
    frames = simulate(10, 3, bitrate=bitrate)
    unstuffed_us = (np.where(frames.flags & EXTENDED, 67, 47) + 8 * frames.length.astype(int)) * 1e6 / bitrate
    slack = np.diff(frames.time_us) / unstuffed_us[1:]
    assert slack.min() >= 1
    assert (slack < 1.2).mean() > 0.05
    assert not frames.data[np.arange(8) >= frames.length[:, None]].any()


def test_the_lowest_waiting_id_wins_but_never_interrupts() -> None:
    ids = [0x700, 0x300, 0x100 << 18, 0x100, 0x0FF << 18 | 5, 0x001]
    queued = Frames.of([0, 10, 20, 30, 40, 5000], ids, [0] * 8, flags=[0, 0, EXTENDED, 0, EXTENDED, 0])
    sent = arbitrate(queued, 500_000)
    assert sent.id.tolist() == [0x700, 0x0FF << 18 | 5, 0x100, 0x100 << 18, 0x300, 0x001]
    assert sent.time_us[-1] == 5000 + sent.time_us[0]


def test_each_ecu_keeps_its_own_clock(frames: Frames) -> None:
    for ecu in DESIGN.ecus:
        for message in ecu.messages:
            times = frames.time_us[frames.id == message.id]
            if message.period_us:
                period = np.polyfit(np.arange(len(times)), times, 1)[0]
                assert period / message.period_us - 1 == pytest.approx(ecu.drift, abs=3e-6)
                assert 5 < np.diff(times).std() < 1000
            else:
                assert np.diff(times).std() > np.diff(times).mean()


def test_counters_and_checksums_hold(frames: Frames) -> None:
    for message in DESIGN.messages:
        data = frames.data[frames.id == message.id, : message.length][:300]
        if message.counter:
            assert set(np.diff(message.counter.field.read(data)) % message.counter.modulus) == {1}
        for row in data.tolist() if message.checksum else ():
            if message.checksum.method == "crc":
                assert row[0] == bitwise_crc(row[1:], 0x1D, 0xFF) ^ 0xFF
            elif message.checksum.method == "sum":
                assert row[-1] == (sum(row[:-1]) + sum(message.id.to_bytes(4)) + message.length) % 256
            else:
                assert functools.reduce(operator.xor, row) == 0


def test_signals_agree_with_each_other(frames: Frames) -> None:
    speeds = decoded(frames, "speed")
    front_left, _, rear_left, rear_right = (decoded(frames, wheel)[0] for wheel in WHEELS)
    assert len(speeds) >= 2
    assert np.ptp(speeds[0]) > 30
    for other in (*speeds[1:], front_left, rear_right):
        assert np.abs(other - speeds[0]).mean() < 1.5
    assert np.corrcoef(rear_right - rear_left, decoded(frames, "yaw")[0])[0, 1] > 0.8
    assert np.corrcoef(np.gradient(rear_left), decoded(frames, "pedal")[0])[0, 1] > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seconds": 0}, "above zero"),
        ({"seconds": float("nan")}, "above zero"),
        ({"ecus": 0}, "1 to 64 ECUs"),
        ({"vehicle": -1}, "negative"),
        ({"bitrate": 50_000}, "higher bit rate"),
    ],
)
def test_impossible_requests_are_refused(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(CancError, match=message):
        simulate(**{"seconds": 2, "seed": 0, **arguments})
