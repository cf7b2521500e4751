"""The profile's rules and the alarms, on small hand-made traffic with known right answers."""

import re
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc_runtime import Frames
from canc_runtime.frames import EXTENDED, REMOTE
from canc_runtime.rules import RULE_NAMES

MS = 1000
FAST, SLOW, RARE = 0x100, 0x200, 0x300


def periodic(id, period, start, end, length=8):
    times = np.arange(start, end, period)
    return Frames.of(times + np.random.default_rng(id).integers(0, 100, len(times)), id, [0] * 8, length=length)


def merged(*parts):
    return Frames.concatenate(parts).sorted_by_time()


def drive(start=0, end=10_000 * MS):
    rare = [time for time in (1_234_567, 1_300_000, 7_654_321) if start <= time < end]
    return merged(
        periodic(FAST, 10 * MS, start, end),
        periodic(SLOW, 100 * MS, start + 3 * MS, end, 4),
        Frames.of(rare, RARE, [0] * 8),
    )


def attack(times, id, **fields):
    return Frames.of(times, id, [0] * 8, label=1, classes=("normal", "attack"), **fields)


@pytest.fixture(scope="module", params=["x86-64", "cortex-m7"])
def detector(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    canc_runtime.write_log(drive(), folder / "drive.csv")
    return canc.build(canc.init([folder / "drive.csv"], folder / "a.canspec"), request.param, folder / "out")


@pytest.mark.parametrize(
    ("injected", "rule"),
    [
        (attack([5_000_500], 0x101), "unknown_id"),
        (attack([5_000_500], FAST, flags=EXTENDED), "unknown_id"),
        (attack([5_000_500], SLOW), "length"),
        (attack([5_000_500], FAST, flags=REMOTE), "format"),
        *((attack([5_000_000 + offset], FAST), "early") for offset in (300, 2_000, 5_000, 7_000, 9_000)),
    ],
)
def test_only_the_injected_frame_is_blamed(detector, injected, rule):
    frames = merged(drive(), injected)
    result = detector.run(frames)
    assert np.array_equal(result.alerted, frames.is_attack)
    assert [(event.kind, event.rule) for event in result.events] == [("alarm", rule)]


def test_a_rare_id_has_a_rate_cap(detector):
    result = detector.run(merged(drive(), attack(np.arange(3_000_000, 3_500_000, 2_000), RARE)))
    assert {alarm.rule for alarm in result.alarms} == {"rate"}
    assert 200 < result.alerted.sum() == (result.alerted & result.frames.is_attack).sum()


def test_a_missing_id_raises_one_alarm(detector):
    frames = drive()
    (alarm,) = detector.run(frames[(frames.id != SLOW) | (frames.time_us < 4_000_000)]).events
    assert (alarm.rule, alarm.id) == ("missing", "200")
    assert alarm.observed > alarm.limit
    assert 4 < alarm.time < 5


def test_a_silent_bus_is_one_status_and_no_alarm(detector):
    (event,) = detector.run(merged(drive(end=4_000 * MS), drive(start=8_000 * MS))).events
    assert (event.kind, event.rule) == ("status", "bus_silent")


@pytest.mark.parametrize("origin", [-5_000_000, 2**32 - 5_000_000, 1_700_000_000_000_000])
def test_the_origin_of_time_does_not_matter(detector, origin):
    frames = merged(drive(), attack([5_007_000], FAST))
    frames.time_us[:] += origin
    result = detector.run(frames)
    assert np.array_equal(result.alerted, frames.is_attack)
    assert [event.time_us - origin for event in result.events] == [pytest.approx(5_010_000, abs=100)]


def test_a_clock_that_restarts_locks_nothing_out(detector):
    assert detector.run(Frames.concatenate([drive(), drive()])).alerted.sum() <= 2


def test_a_flood_of_ids_is_one_alarm_a_second(detector):
    times = np.arange(2_000_000, 5_500_000, 500)
    alarms = detector.run(merged(drive(), attack(times, 0x400 + np.arange(len(times)) % 700))).alarms
    assert [(alarm.time, alarm.frames) for alarm in alarms] == [(2, 1), (3, 2000), (4, 2000), (5, 2000)]


@pytest.mark.parametrize("size", [1, 7, 500])
def test_chunks_give_the_same_verdicts_as_the_whole(detector, size):
    frames = merged(drive(end=2_000 * MS), attack(np.arange(507_000, 1_900_000, 30_000), FAST))
    results = list(detector.stream(frames[start : start + size] for start in range(0, len(frames), size)))
    assert np.array_equal(np.concatenate([result.alerted for result in results]), frames.is_attack)
    assert [event for result in results for event in result.events] == detector.run(frames).events


def test_rule_names_follow_the_c_enum():
    header = (Path(canc_runtime.__file__).parent / "c/canc.h").read_text()
    assert tuple(name.lower() for name in re.findall(r"^  CANC_RULE_(\w+)", header, re.MULTILINE)) == RULE_NAMES
