"""Overruns and bus-off: no false alarm afterwards, and no lasting blindness."""

import numpy as np
import pytest
from test_profile import GUARDED, MS, SLOW, SPEC, drive, during, forged, merged

import canc
from canc_runtime import Frames, read_log, write_log
from canc_runtime.frames import ERROR, SECOND


def overruns(times, lost=0, **fields):
    return Frames.of(times, 0x004, [0, 0x01, lost % 256, lost // 256, 0, 0, 0, 0], flags=ERROR, **fields)


def bus_off(start, end):
    return Frames.of([start, end], np.array([0x040, 0x100]), [0] * 8, flags=ERROR)


def without(frames, start, end):
    return frames[(frames.time_us < start) | (frames.time_us > end)]


def said(result):
    return [event.rule for event in result.events if event.rule != "held_back"]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("losses")
    write_log(drive(), folder / "drive.csv")
    (folder / "a.canspec").write_text(f"canspec 1\n{SPEC}")
    return canc.build(folder / "a.canspec", "x86-64", folder / "out")


def test_socketcan_error_frames_in_a_log_become_status_events(detector, tmp_path):
    (tmp_path / "a.log").write_text(
        "(1.000000) can0 20000004#0001000000000000\n"  # receive overflow
        "(1.001000) can0 20000004#0004000000000000\n"  # only a warning level
        "(1.002000) can0 20000100#0000000000000000\n"  # restarted, though it was never off
        "(1.003000) can0 20000040#0000000000000000\n"
        "(1.004000) can0 20000100#0000000000000000\n"
    )
    events = detector.run(read_log(tmp_path / "a.log")).events
    assert [(event.kind, event.rule, event.time) for event in events] == [
        ("status", "overrun", 1),
        ("status", "bus_off", 1.003),
        ("status", "bus_on", 1.004),
    ]


def test_every_lost_frame_is_counted_and_none_is_an_error_burst(detector):
    result = detector.run(merged(drive(1), overruns(5 * SECOND + np.arange(300) * MS, lost=700)))
    assert not result.alarms
    assert sum(event.observed for event in result.events) == 300 * 700


def test_ids_that_an_overrun_starved_are_not_missing(detector):
    frames = drive(1)
    frames = frames[~during(frames, GUARDED, 10, 10.7)]
    assert said(detector.run(frames)) == ["missing"]
    assert said(detector.run(merged(frames, overruns(10 * SECOND + np.arange(70) * 10 * MS)))) == ["overrun"]


def test_a_counter_is_not_compared_across_a_loss(detector):
    frames = drive(1)
    rows = np.flatnonzero(during(frames, GUARDED, 10, 10.06))
    frames.data[rows] = frames.data[np.flatnonzero(frames.id == GUARDED)[: 6 * 5 : 5]]  # as if four in five were lost
    assert "counter" in said(detector.run(frames))
    assert not detector.run(merged(frames, overruns(frames.time_us[rows] - 1))).alarms


@pytest.mark.parametrize("length", [30 * MS, 700 * MS, 8 * SECOND])
def test_bus_off_raises_no_alarm_and_hides_no_id_that_stays_away(detector, length):
    end = 10 * SECOND + length
    frames = merged(without(drive(1), 10 * SECOND, end), bus_off(10 * SECOND, end))
    assert [rule for rule in said(detector.run(frames)) if rule != "bus_silent"] == ["bus_off", "bus_on"]
    (alarm,) = detector.run(frames[~during(frames, GUARDED, 10, 30)]).alarms
    assert (alarm.rule, alarm.id) == ("missing", "100")
    assert alarm.time_us < end + 3 * SECOND


def test_bus_off_gives_no_start_up_grace(detector):
    frames = merged(without(drive(1), 10 * SECOND, 15 * SECOND), bus_off(10 * SECOND, 15 * SECOND))
    frames.data[during(frames, GUARDED, 15, 15.2), 7] ^= 1
    assert [alarm.rule for alarm in detector.run(frames).alarms] == ["checksum"]


def test_constant_overruns_are_reported_and_hide_no_attack(detector):
    frames = drive(1)
    frames = merged(frames[~during(frames, SLOW, 12, 30)], overruns(np.arange(10 * SECOND, 30 * SECOND, 5 * MS)))
    rows = np.flatnonzero(during(frames, GUARDED, 10, 30))
    frames.data[rows] = frames.data[rows[0]]  # the counter stands still
    result = detector.run(merged(frames, forged([10_050_700], 0x666)))
    first = {event.rule: event.time for event in reversed(result.events)}
    assert first["unknown_id"] < 10.1
    assert first["unforgiven"] < first["counter"] < 11
    assert first["missing"] < 18
    assert result.alerted[during(result.frames, GUARDED, 11, 30)].mean() > 0.95
