"""`canc run --bus`, over python-can's virtual interface and stand-ins for drivers."""

import json
import os
import re
import signal
import struct
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import can
import numpy as np
import polars as pl
import pytest

import canc
import canc_runtime
from canc_runtime import Frames
from canc_runtime.errors import Note
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND
from canc_runtime.live.clock import InterfaceClock
from tests.test_rules import FAST, MS, SLOW, attack, drive, merged, periodic


def build(folder, frames):
    canc_runtime.write_log(frames, folder / "drive.csv")
    return canc.build(canc.init([folder / "drive.csv"], folder / "a.canspec"), "x86-64", folder / "out")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return build(tmp_path_factory.mktemp("live"), drive())


def messages(frames, origin=1000.0):
    return [
        can.Message(
            timestamp=origin + frames.time_us[row] / SECOND,
            arbitration_id=int(frames.id[row]),
            is_extended_id=bool(frames.flags[row] & EXTENDED),
            is_remote_frame=bool(frames.flags[row] & REMOTE),
            is_fd=bool(frames.flags[row] & FD),
            dlc=int(frames.length[row]),
            data=frames.payload(row),
        )
        for row in range(len(frames))
    ]


def send(frames, channel="test", origin=1000.0):
    with can.Bus(channel, "virtual", preserve_timestamps=True) as bus:
        for message in messages(frames, origin):
            bus.send(message)


def collect(listener, until=None):
    """All events and results, stopping at once or at the first event with the rule `until`."""
    events, results = [], []
    for update in listener:
        events += update.events
        results += update.results
        if until is None or until in (event.rule for event in events):
            listener.stop()
    frames = Frames.concatenate([result.frames for result in results])
    return events, frames, np.concatenate([result.label for result in results])


def attacked():
    frames = drive()
    return merged(
        frames[(frames.id != SLOW) | (frames.time_us < 7 * SECOND)],
        attack([4_000_500], 0x101),
        attack([4_100_500], FAST, flags=EXTENDED),
        attack([4_200_500], FAST, flags=REMOTE),
        Frames.of([4_300_500], FAST, np.arange(64), length=64, flags=FD, label=1, classes=("normal", "attack")),
        attack([5_009_000], FAST),  # only the next frame shows it up
    )


@pytest.fixture
def driver(monkeypatch):
    """Each opening of any interface plays the next of `scripts`: messages and exceptions, or one exception."""
    driver = SimpleNamespace(scripts=[], opened=[], closed=0, kernel_drops=0)

    def open_bus(**settings):
        driver.opened.append((time.monotonic(), settings))
        script = driver.scripts.pop(0) if driver.scripts else []
        if isinstance(script, Exception):
            raise script
        steps = iter(script)

        def recv(timeout):
            step = next(steps, None) or time.sleep(timeout)
            if isinstance(step, Exception):
                raise step
            return step

        def shutdown():
            driver.closed += 1

        socket = SimpleNamespace(
            setsockopt=lambda *_: None, getsockopt=lambda *_: struct.pack("32xI", driver.kernel_drops)
        )
        return SimpleNamespace(recv=recv, shutdown=shutdown, socket=socket)  # it has no `send`

    monkeypatch.setattr(can, "Bus", open_bus)
    return driver


def test_verdicts_and_alarms_are_those_of_a_replay(detector):
    sent = attacked()
    with detector.listen("virtual:test", duration=30) as listener:
        send(sent)
        events, frames, labels = collect(listener, until="bus_silent")
    origin = frames.time_us[0] - sent.time_us[0]
    assert abs(frames.time_us[0] / SECOND - time.time()) < 60
    assert np.array_equal(frames.time_us - origin, sent.time_us)
    assert [frames.payload(row) for row in range(len(frames))] == [sent.payload(row) for row in range(len(sent))]
    expected = detector.run(sent)
    assert np.array_equal(labels, expected.label)
    assert np.array_equal(labels != 0, sent.is_attack)
    assert events[:-1] == detector.run(frames).events
    assert [event.rule for event in events[:-1]] == [event.rule for event in expected.events]
    assert events[-1].rule == "bus_silent"  # which only a poll without a frame can find


def test_a_frame_is_blamed_from_a_later_update(detector):
    sent = attacked()
    split = np.searchsorted(sent.time_us, 5_009_500)
    with detector.listen("virtual:test", duration=30) as listener:
        send(sent[:split])
        for _ in zip(range(4), listener, strict=False):
            pass
        send(sent[split:])
        _, _, labels = collect(listener)
    assert np.array_equal(labels != 0, sent.is_attack)


def test_two_interfaces_with_their_own_clocks_are_merged_in_order(tmp_path):
    body = replace(periodic(0x400, 20 * MS, 0, 10 * SECOND), buses=("body",))
    two = build(tmp_path, merged(drive(), body))
    with two.listen(["can0=virtual:test", "virtual:body"]) as listener:
        send(drive(), "test", origin=5.0)
        send(merged(body, replace(attack([5_000_500], FAST), buses=("body",))), "body", origin=4e9)
        events, frames, labels = collect(listener)
    assert len(frames) == len(drive()) + len(body) + 1
    assert (np.diff(frames.time_us) >= 0).all()
    assert [(event.bus, event.rule) for event in events if event.is_alarm] == [("body", "unknown_id")]
    assert np.array_equal(labels, two.run(frames).label)
    with pytest.raises(canc.CancError, match="no bus test; write NAME=virtual:test, with one of"):
        two.listen("virtual:test")


def test_a_full_queue_counts_what_it_drops_and_tells_the_detector(detector):
    sent = drive()
    with detector.listen("virtual:test", queue_frames=500, duration=30) as listener:
        send(sent[:800])
        while listener.receivers[0].dropped < 300 and listener.seconds < 30:
            time.sleep(0.01)
        events = next(iter(listener)).events
        send(sent[800:])
        later, frames, labels = collect(listener)
    assert [event.observed for event in events + later if event.rule == "frames_dropped"] == [300]
    assert np.flatnonzero(frames.flags & ERROR).tolist() == [500]
    assert (frames.id[500], frames.payload(500)) == (4, bytes([0, 1, 44, 1, 0, 0, 0, 0]))
    assert len(frames) == len(sent) - 300 + 1
    assert not labels.any()


def test_the_kernels_drops_are_counted_too(detector, driver):
    driver.scripts, driver.kernel_drops = [messages(drive(end=SECOND))], 7
    with pytest.warns(Note, match="listen-only on"), detector.listen("socketcan:can0") as listener:
        events, _, _ = collect(listener)
    assert [event.observed for event in events if event.rule == "frames_dropped"] == [7]


def test_an_interface_that_goes_away_is_opened_again_ever_more_slowly(detector, driver):
    before, after = messages(drive(end=5 * SECOND)), messages(drive(end=5 * SECOND), origin=0.5)
    unplugged = can.CanOperationError("unplugged")
    driver.scripts = [[*before, unplugged], OSError("no device"), ValueError("junk"), after]
    with detector.listen("slcan:mock", duration=30) as listener:
        events, frames, labels = collect(listener, until="interface_back")
    own = [event for event in events if event.rule.startswith("interface")]
    assert [event.rule for event in own] == ["interface_lost", "interface_back"]
    assert "unplugged" in own[0].message
    assert (np.diff([when for when, _ in driver.opened]) >= [0.1, 0.2, 0.4]).all()
    assert driver.closed == 2
    assert len(frames) == len(before) + 1 + len(after)
    assert (np.diff(frames.time_us) >= 0).all()
    assert not labels.any()
    assert not any(event.is_alarm for event in events)


@pytest.mark.parametrize(
    ("interface", "setting"),
    [("slcan", {"listen_only": True}), ("pcan", {"state": can.BusState.PASSIVE}), ("kvaser", {"driver_mode": False})],
)
def test_listen_only_is_asked_for_and_cannot_be_overridden(detector, driver, command, interface, setting):
    options = ("--bit-rate", 500_000, "--data-bit-rate", 2_000_000, "--bus-option", f"{next(iter(setting))}=other")
    printed = command("run", detector.folder, "--bus", f"{interface}:mock", "--duration", 0.01, *options)
    rates = {"bitrate": 500_000, "data_bitrate": 2_000_000, "fd": True}
    assert driver.opened[0][1] == {"interface": interface, "channel": "mock", **rates, **setting}
    assert "note:" not in printed.err


def test_a_run_without_frames_says_so_and_writes_a_header(detector, driver, command, tmp_path):
    printed = command("run", detector.folder, "--bus", "gs_usb:mock", "--duration", 2.1, "--verdicts", tmp_path / "v")
    assert "cannot stop the controller of gs_usb:mock from acknowledging" in printed.err
    assert "no_frames" in printed.out
    assert (tmp_path / "v").read_text() == "time,bus,id,verdict,score\n"


def then_signal(steps, ending):
    yield from steps
    os.kill(os.getpid(), ending)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_with_a_summary_and_every_verdict(detector, driver, command, tmp_path, ending):
    sent, threads = attacked(), threading.active_count()
    driver.scripts = [then_signal(messages(sent), ending)]
    handler = signal.signal(ending, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        printed = command("run", detector.folder, "--bus", "slcan:mock", "--json", "--verdicts", tmp_path / "v.csv")
    finally:
        signal.signal(ending, handler)
    expected = detector.run(sent)
    assert pl.read_csv(tmp_path / "v.csv")["verdict"].to_list() == expected.verdicts.tolist()
    alarms = [event for event in map(json.loads, printed.out.splitlines()) if event["kind"] == "alarm"]
    assert [alarm["rule"] for alarm in alarms] == [alarm.rule for alarm in expected.alarms]
    assert re.search(rf"{len(sent):,} frames in .* s, 5 judged attacks, {len(alarms)} alarms, 0 frames dr", printed.err)
    assert (driver.closed, threading.active_count()) == (1, threads)


def test_a_closed_pipe_still_leaves_the_verdicts(detector, driver, command, tmp_path, monkeypatch):
    driver.scripts = [messages(attacked())]
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        command("run", detector.folder, "--bus", "slcan:mock", "--verdicts", tmp_path / "v.csv", status=141)
    assert len(pl.read_csv(tmp_path / "v.csv")) == len(attacked())


def test_a_terminal_gets_a_table(detector, driver, command, monkeypatch):
    driver.scripts = [messages(attacked())]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = command("run", detector.folder, "--bus", "slcan:[mock]", "--duration", 0.6).out
    printed = re.sub(r"\x1b\[[\d;]*m", "", printed)
    assert re.search(r"\d\d:\d\d:\d\d\.\d{3}  ALARM   can0 101", printed)
    assert re.search(rf"can0 +slcan:\[mock\] .* {len(attacked()):,} +0 +{printed.count('ALARM')}", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either a LOG or --bus"),
        ("a.log --bus virtual:a", "either a LOG or --bus"),
        ("--fd a.log", "--fd is only for --bus"),
        ("--bus virtual:a --skip-damage", "--skip-damage is only for a log"),
        ("--bus can0", "write [NAME=]INTERFACE:CHANNEL"),
        ("--bus socket:can0", "no interface socket; it has"),
        ("--bus body=virtual:a", "no bus body"),
        ("--bus virtual:a --bus virtual:b", "both on the detector's bus can0"),
        ("--bus virtual:a --bit-rate 500", "such as 500000"),
        ("--bus virtual:a --duration nan", "more than 0 seconds"),
        ("--bus slcan:mock", "cannot open slcan:mock: no device"),
    ],
)
def test_mistakes_are_refused(detector, driver, command, arguments, message):
    driver.scripts = [OSError("no device")]
    assert message in command("run", detector.folder, *arguments.split(), status=2).err


def placed(stamps, hosts):
    clock = InterfaceClock(int(hosts[0]))
    return np.array([clock.place(int(stamp), int(host)) for stamp, host in zip(stamps, hosts, strict=True)]), clock


WIRE = 1_700_000_000 * SECOND + np.arange(0, 3600 * SECOND, 100 * MS)
READ = WIRE + np.random.default_rng(0).exponential(5 * MS, len(WIRE))


def test_timestamps_on_the_hosts_clock_are_kept_even_through_a_backlog():
    wire = np.delete(WIRE, slice(110, 120))
    read = np.where((wire > WIRE[100]) & (wire < WIRE[140]), WIRE[140], wire + MS)
    assert np.array_equal(placed(wire, read)[0], wire)


@pytest.mark.parametrize("drift", [-200e-6, 200e-6])
def test_a_drifting_clock_is_followed_without_disturbing_the_gaps(drift):
    times, clock = placed(77 + (WIRE - WIRE[0]) * (1 + drift), READ)
    assert np.abs(times - WIRE).max() < 30 * MS
    assert np.abs(np.diff(times) - 100 * MS).max() < 100
    assert clock.jumps == 0


@pytest.mark.parametrize("stamps", [WIRE % (60 * SECOND), WIRE + (WIRE[50] < WIRE) * 3600 * SECOND, WIRE * 0])
def test_a_clock_that_wraps_or_jumps_or_is_absent_gives_way_to_the_hosts(stamps):
    times, _ = placed(stamps[:2000], READ[:2000])
    assert np.abs(times - WIRE[:2000]).max() < 60 * MS
    assert (np.diff(times) > 0).all()


def test_a_clock_that_stood_still_catches_up():
    times, clock = placed(WIRE[:400], READ[:400] + (WIRE[100] < WIRE[:400]) * 30 * SECOND)
    assert abs(times[-1] - (WIRE[399] + 30 * SECOND)) < 30 * MS
    assert clock.jumps == 1


def test_a_long_silence_does_not_multiply_a_correction():
    wire = WIRE[:200] + (WIRE[150] < WIRE[:200]) * 8 * 3600 * SECOND
    times, _ = placed(wire + 300 * MS, wire)
    assert np.abs(times - wire).max() <= 300 * MS
