"""The bound on events, the summaries of what it holds back, and IdsM messages."""

import json
import re
import struct
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from test_profile import GUARDED, MS, OTHERS, SPEC, drive, forged, merged

import canc
from canc_runtime import Frames, write_log
from canc_runtime.errors import CancError
from canc_runtime.frames import ERROR, REMOTE, SECOND
from canc_runtime.idsm import IdsmEncoder
from canc_runtime.rules import RULE_NAMES

MOST = 10
POLL_INTERVAL = 10 * MS


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alarms")
    write_log(drive(), folder / "drive.csv")
    (folder / "a.canspec").write_text(f"canspec 1\n{SPEC}alarm {{ events_per_second = {MOST} }}\n")
    return folder / "a.canspec"


@pytest.fixture(scope="module")
def detector(spec):
    return canc.build(spec, "x86-64", spec.parent / "host")


def storm(seed, count=6000):
    """Every kind of event that frames can cause, on rotating IDs."""
    random = np.random.default_rng(seed)
    times = np.sort(random.integers(2 * SECOND, 9 * SECOND, count))
    flags = random.choice([0, 0, 0, REMOTE, ERROR], count)
    ids = np.where(
        flags == ERROR, random.choice([0x004, 0x040, 0x080, 0x100], count), random.choice([*OTHERS, 0x100, 0x7], count)
    )
    attack = forged(times, ids, [0, 1, 0, 0, 0, 0, 0, 0], flags=flags, length=random.choice([3, 8], count))
    frames = drive(seed)
    return merged(frames[frames.time_us < 14 * SECOND], attack)


def counted(result):
    counts = Counter()
    for event in result.events:
        if event.rule == "held_back":
            counts[RULE_NAMES[event.limit]] += event.observed
        else:
            counts[event.rule] += event.frames
    return counts


@pytest.mark.parametrize("seed", range(4))
def test_no_second_holds_more_events_than_the_spec_allows(detector, seed):
    events = detector.run(storm(seed)).events
    polled = np.sort([-(-event.time_us // POLL_INTERVAL) for event in events]) * POLL_INTERVAL
    assert len({event.rule for event in events}) >= 8
    assert (polled[MOST:] - polled[:-MOST]).min() >= SECOND - POLL_INTERVAL
    assert (polled[MOST - 1 :] - polled[: 1 - MOST]).min() < SECOND + 100 * MS  # and the storm reaches the bound


@pytest.mark.parametrize("jumps", [False, True])
def test_every_alert_is_counted_once(detector, jumps):
    frames = storm(5)
    if jumps:
        leaps = np.random.default_rng(0).choice([0, 3 * SECOND, -3 * SECOND, 2**32], len(frames), p=[0.97] + [0.01] * 3)
        frames = replace(frames, time_us=frames.time_us + np.cumsum(leaps))
    result = detector.run(frames)
    counts, plain = counted(result), frames.flags == 0
    known = plain & (frames.id != 0x7)
    assert counts["unknown_id"] == ((frames.id == 0x7) & (frames.flags != ERROR)).sum()
    assert counts["length"] == (known & frames.is_attack & (frames.length == 3)).sum()
    assert counts["format"] == ((frames.flags == REMOTE) & (frames.id != 0x7)).sum()
    assert counts["overrun"] == ((frames.flags == ERROR) & (frames.id == 0x004)).sum()
    assert counts["bus_off"] == ((frames.flags == ERROR) & (frames.id == 0x040)).sum()


def test_a_clock_that_steps_back_earns_no_events(detector):
    times = -np.arange(4000) * 2 * SECOND
    result = detector.run(Frames.of(times, 0x7, [0] * 8))
    assert len(result.alarms) <= MOST
    assert counted(result)["unknown_id"] == len(times)


def test_the_tail_of_an_episode_is_summed_up_while_the_bus_goes_on(detector):
    alarm, tail = detector.run(merged(drive(1), forged(5 * SECOND + np.arange(40) * MS, 0x7))).events
    assert (alarm.frames, tail.kind, tail.message) == (1, "status", "39 more of unknown_id had no event of their own")
    assert tail.time < alarm.time + 3.1


@pytest.mark.parametrize("at", [2_003_000, 2_950_000, 4_000_100, 5_555_555])
def test_a_flood_of_one_kind_hides_no_first_alarm_of_another(detector, at):
    times = np.arange(2 * SECOND, 7 * SECOND, 200)
    flood = forged(times, np.resize([*OTHERS, GUARDED, 0x200, 0x210], len(times)), length=3)
    alarms = detector.run(merged(drive(1), flood, forged([at], 0x7))).alarms
    assert [(alarm.time_us, alarm.id) for alarm in alarms if alarm.rule == "unknown_id"] == [(at, "007")]


def test_a_flood_that_fills_the_queue_leaves_room_for_another_kind(detector):
    frames = Frames.of(-np.arange(41) * 2 * SECOND, np.array([0x7] * 40 + [GUARDED]), [0] * 8, length=3)
    assert [alarm.rule for alarm in detector.run(frames).alarms][-1] == "length"


def decode_idsm(message):
    """Reads the protocol bit by bit, most significant first."""
    bits = "".join(f"{byte:08b}" for byte in message)

    def take(**widths):
        nonlocal bits
        for name, width in widths.items():
            fields[name], bits = int(bits[:width], 2), bits[width:]

    fields = {}
    take(version=4, spare=1, signed=1, timed=1, detailed=1, instance=10, sensor=6, id=16, count=16, reserved=8)
    if fields["timed"]:
        take(own_clock=1, spare_too=1, nanoseconds=30, seconds=32)
    if fields["detailed"]:
        take(modified=1, context_version=15, long_form=1, size=7)
        take(context=8 * fields["size"])
    assert not bits
    return fields


@pytest.mark.parametrize("timestamp", [False, True])
@pytest.mark.parametrize("context", [False, True])
def test_idsm_messages_decode_to_the_events(detector, timestamp, context):
    frames = storm(1)
    encoder = IdsmEncoder(detector.machine, 0x2A5, 0x2B, 0x100, timestamp, context)
    header = (detector.folder / "src/canc_idsm.h").read_text()
    ids = {name.lower(): int(id, 16) for name, id in re.findall(r"CANC_IDSM_(\w+) (0x8...)u\n", header)}
    assert ids == {name: 0x8000 + number for number, name in enumerate(RULE_NAMES) if number}
    for event in detector.run(replace(frames, time_us=frames.time_us + 1_700_000_000 * SECOND)).events:
        found = decode_idsm(encoder.encode(event))
        count = event.observed if event.rule in ("held_back", "queue_full") else max(event.frames, 1)
        expected = {"version": 2, "spare": 0, "signed": 0, "timed": timestamp, "detailed": context, "reserved": 0}
        expected |= {"instance": 0x2A5, "sensor": 0x2B, "id": ids[event.rule] + 0x100, "count": count}
        if timestamp:
            seconds, micros = divmod(event.time_us, SECOND)
            expected |= {"own_clock": 1, "spare_too": 0, "nanoseconds": 1000 * micros, "seconds": seconds}
        if context:
            _, id, number, observed, limit, kind, _, stage, label, bus, flags, detail = event.record
            data = struct.pack(">5BHIIii", kind, stage, label, bus, flags, detail, id, number, observed, limit)
            expected |= {"modified": 0, "context_version": 1, "long_form": 0, "size": 23}
            expected["context"] = int.from_bytes(data, "big")
        assert found == expected


def test_idsm_counts_saturate_and_bad_settings_are_refused(detector):
    (event,) = detector.run(Frames.of([0], 0x004, [0, 1, 0xFF, 0xFF], flags=ERROR, length=4)).events
    record = np.array([(0, 0, 70_000, *event.record[3:])], "i8,u4,u4,i4,i4,u1,u1,u1,u1,u1,u1,u2")
    out, furthest = np.zeros(42, np.uint8), 0x7FFF - len(RULE_NAMES)

    def encode(instance=1023, offset=furthest, sensor=63, parts=3, room=42):
        settings = np.array([(instance, offset, sensor, parts)], "u2,u2,u1,u1")
        return detector.machine.call("canc_replay_idsm", record, settings, out, room)

    refused = [encode(instance=1024), encode(offset=furthest + 1), encode(sensor=64), encode(parts=4)]
    assert [*refused, encode(room=41), out.sum()] == [0] * 6
    assert encode() == 42
    assert decode_idsm(out.tobytes())["count"] == 0xFFFF
    with pytest.raises(CancError, match="sensor is from 0 to 63"):
        IdsmEncoder(detector.machine, sensor=64)


def test_a_cortex_m_gives_the_same_events_and_messages(spec, detector):
    device, frames = canc.build(spec, "cortex-m7", spec.parent / "device"), storm(2, 1500)
    events = detector.run(frames).events
    assert device.run(frames).events == events
    assert list(map(IdsmEncoder(device.machine).encode, events)) == list(
        map(IdsmEncoder(detector.machine).encode, events)
    )


def test_run_adds_idsm_messages(detector, tmp_path, command):
    write_log(merged(drive(1), forged([5 * SECOND], 0x7)), tmp_path / "a.csv")
    event = json.loads(command("run", detector.folder, tmp_path / "a.csv", "--json", "--idsm", "5:6").out)
    found = decode_idsm(bytes.fromhex(event["idsm"]))
    assert [found[name] for name in ("instance", "sensor", "id", "seconds")] == [5, 6, 0x8002, 5]
    assert command("run", detector.folder, tmp_path / "a.csv", "--idsm", "5:6").out.split()[-1] == event["idsm"]
    assert "0 to 1023" in command("run", detector.folder, tmp_path / "a.csv", "--idsm", "1024:0", status=2).err
