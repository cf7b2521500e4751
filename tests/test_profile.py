"""What the profile understands of messages, and how an engineer overrules it."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import canc
import canc_runtime
from canc.payload.checksums import Checksum
from canc.payload.fields import Field
from canc.traffic.design import design_vehicle
from canc_runtime import Frames
from canc_runtime.errors import Note
from canc_runtime.frames import ERROR, FD, REMOTE, format_id

MS, SECOND = 1000, 1_000_000
GUARDED, SLOW, TWO_RATE, PAGED, BATCHED = 0x100, 0x200, 0x210, 0x220, 0x230
OTHERS = range(0x300, 0x308)
SPEC = 'data { train = "drive.csv" }\ndetector rules = profile(shutdown = 4 s)\n'


def every(period, end=30 * SECOND):
    return np.arange(0, end, period)


def drive(seed=0):
    random = np.random.default_rng(seed)
    guarded = np.zeros((3000, 8), np.uint8)
    guarded[:, :4] = random.integers(0, 256, (3000, 4))
    guarded[:, 6] = np.arange(3000) % 15
    Checksum(Field(56, 8), "crc", 0x5A, 0x1D).repair(guarded)
    pages = np.array([[0, 0x11, 0xF0, 0x0F], [1, 0xEE, 0x0F, 0x33], [2, 0x55, 0xAA, 0xCC]])[np.arange(600) % 3]
    two_rates = np.cumsum(np.tile([200 * MS] * 25 + [20 * MS] * 100, 5))
    parts = [
        Frames.of(every(10 * MS) + random.integers(0, 300, 3000), GUARDED, guarded),
        Frames.of(every(500 * MS) + 1000, SLOW, [0] * 8),
        Frames.of(two_rates[two_rates < 30 * SECOND] + 2000, TWO_RATE, [0] * 8),
        Frames.of(every(50 * MS) + 3000, PAGED, pages, length=4),
        Frames.of(every(12 * MS) // (30 * MS) * (30 * MS) + 4000, BATCHED, [0] * 8),
        *(Frames.of(every(20 * MS) + 5000 + id, id, [0] * 8) for id in OTHERS),
    ]
    return merged(*parts)


def merged(*parts):
    return Frames.concatenate(parts).sorted_by_time()


def forged(times, id, data=(0,) * 8, **fields):
    return Frames.of(times, id, data, label=1, classes=("normal", "attack"), **fields)


def during(frames, id, start, end):
    return (frames.id == id) & (frames.time_us >= start * SECOND) & (frames.time_us < end * SECOND)


def rules(result):
    return {event.rule for event in result.events} - {"held_back"}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    canc_runtime.write_log(drive(), folder / "drive.csv")

    def build_with(more="", target="x86-64"):
        (folder / "a.canspec").write_text(f"canspec 1\n{SPEC}{more}")
        return canc.build(folder / "a.canspec", target, tmp_path_factory.mktemp("out"))

    return build_with


@pytest.fixture(scope="module", params=["x86-64", "cortex-m7"])
def detector(request, build):
    return build(target=request.param)


def learned(artifact):
    return {int(m["id"], 16): m for m in json.loads((artifact.folder / "profiles/rules.json").read_text())["messages"]}


def test_each_sort_of_message_is_recognised_and_quiet(detector):
    messages = learned(detector)
    assert (messages[TWO_RATE]["kind"], messages[TWO_RATE]["period"]) == ("two_rate", 20 * MS)
    assert messages[BATCHED]["period"] == pytest.approx(12 * MS, rel=0.01)
    assert messages[PAGED]["multiplexer"]["pages"] == [0, 1, 2]
    assert (messages[GUARDED]["counter"]["byte"], messages[GUARDED]["counter"]["modulus"]) == (6, 15)
    assert (messages[GUARDED]["checksum"]["byte"], messages[GUARDED]["checksum"]["polynomial"]) == (7, 0x1D)
    assert detector.run(drive(seed=1)).events == []


@pytest.mark.parametrize("vehicle", [1, 2])
def test_a_simulated_vehicles_periods_and_guards_are_found_and_computed_on_the_device(write_spec, tmp_path, vehicle):
    data = f"data {{ train = simulate(60 s, vehicle = {vehicle}) }}\ndetector rules = profile()"
    artifact = canc.build(write_spec(data), output=tmp_path / "out")
    messages = {m["id"]: m for m in learned(artifact).values()}
    designed = [
        m for ecu in design_vehicle(vehicle, 6).ecus for m in ecu.messages if m.period_us and m.period_us <= 100 * MS
    ]
    for message in designed:
        found = messages[format_id(message.id, message.extended)]
        assert found["period"] == pytest.approx(message.period_us, rel=0.01)
        # A checksum that the device computed differently would have been disabled.
        assert found["disabled"] == {}
    assert len({m["checksum"]["method"] for m in messages.values() if m["checksum"]}) >= 2


@pytest.mark.parametrize(("byte", "rule"), [(0, "checksum"), (6, "counter")])
def test_a_masquerade_that_neglects_a_guard_is_caught_and_leaves_no_trace(detector, byte, rule):
    frames = drive(seed=1)
    rows = np.flatnonzero(during(frames, GUARDED, 10, 12))
    payloads = frames.data[rows]
    payloads[:, byte] = 3
    if rule == "counter":
        Checksum(Field(56, 8), "crc", 0x5A, 0x1D).repair(payloads)
    frames.data[rows] = payloads
    result = detector.run(frames)
    assert rules(result) == {rule}
    assert result.alerted[rows].mean() > 0.95
    assert result.alerted.sum() - result.alerted[rows].sum() <= 1


def test_a_certain_checksum_is_checked_in_a_state_that_training_never_showed(detector):
    frames = drive(seed=1)
    frames.data[during(frames, GUARDED, 10, 11), 5] = 1
    assert rules(detector.run(frames)) == {"checksum"}


def test_recurring_stalls_do_not_hide_a_missing_id(detector):
    frames = drive(seed=1)
    frames = frames[~during(frames, SLOW, 10, 30) & (frames.time_us % (700 * MS) < 660 * MS)]
    assert [(alarm.rule, alarm.id) for alarm in detector.run(frames).alarms] == [("missing", "200")]


def test_a_few_frames_now_and_then_do_not_renew_the_shut_down_grace(detector):
    frames = drive(seed=1)
    through = (frames.time_us < 9 * SECOND) | (frames.time_us % (3 * SECOND) < 200 * MS)
    assert "missing" in rules(detector.run(frames[~np.isin(frames.id, OTHERS) | through]))


def test_remote_frames_have_a_rate_and_fd_events_count_in_any_byte(tmp_path):
    def traffic(*more):
        requests = Frames.of(every(2 * SECOND) + 77, 0x400, [0] * 8, flags=REMOTE)
        return merged(drive(), requests, Frames.of(every(500 * MS) + 99, 0x410, [0] * 64, flags=FD, length=32), *more)

    canc_runtime.write_log(traffic(), tmp_path / "drive.csv")
    (tmp_path / "a.canspec").write_text(f"canspec 1\n{SPEC}")
    artifact = canc.build(tmp_path / "a.canspec", output=tmp_path / "out")
    assert rules(artifact.run(traffic(forged(5 * SECOND + every(MS, SECOND), 0x400, flags=REMOTE)))) == {"rate"}
    frames = traffic(Frames.of([10_100_000], 0x410, [0] * 64, flags=FD, length=32))
    frames.data[during(frames, 0x410, 10.05, 30), 20] = 1
    assert artifact.run(frames).events == []


def test_options_that_match_nothing_are_pointed_out(build, tmp_path, command):
    canc_runtime.write_log(drive(), tmp_path / "a.csv")
    options = ("--mode", "99=normal", "--channel", "can9=can0", "--drop-channel", "can0")
    printed = command("run", build().folder, tmp_path / "a.csv", *options).err
    assert re.search("no channel can9.*set at 99 s.*on can0 not judged", printed, re.DOTALL)


def test_lost_frames_do_not_break_the_counter(detector):
    frames = drive(seed=1)
    kept = (frames.id != GUARDED) | (np.random.default_rng(0).random(len(frames)) > 0.1)
    assert detector.run(frames[kept]).events == []


def test_an_unknown_page_is_an_alarm(detector):
    frames = drive(seed=1)
    frames.data[np.flatnonzero(during(frames, PAGED, 10, 11))[0], 0] = 3
    assert [(event.rule, event.observed) for event in detector.run(frames).events] == [("multiplexer", 3)]


def test_content_decides_the_blame_where_timing_cannot(detector):
    frames = drive(seed=1)
    real = frames.time_us[during(frames, OTHERS[0], 10, 12)]
    attacked = merged(frames, forged(real - 30, OTHERS[0], [0xFF] * 8))
    assert np.array_equal(detector.run(attacked).alerted, attacked.is_attack)


def test_an_event_that_training_never_showed_is_quiet_if_it_lasts(detector):
    frames = merged(drive(seed=1), Frames.of(10_100_000 + np.arange(3) * 40 * MS, SLOW, [0] * 8))
    frames.data[during(frames, SLOW, 10.05, 30), 2] = 1
    assert detector.run(frames).events == []


def test_forged_events_that_the_sender_keeps_undoing_are_caught(detector):
    frames = merged(drive(seed=1), forged(10_100_000 + np.arange(20) * 500 * MS, SLOW, [0, 0, 1]))
    result = detector.run(frames)
    assert result.alerted.sum() == result.alerted[frames.is_attack].sum() >= 18


def test_error_frames_alarm_only_in_a_burst(detector):
    def errors(times):
        return detector.run(merged(drive(seed=1), Frames.of(times, 0x80, [0] * 8, flags=ERROR)))

    assert errors(every(200 * MS)).events == []
    assert rules(errors(5 * SECOND + np.arange(64) * MS)) == {"error_burst"}


def test_a_shut_down_is_a_status_until_its_grace_runs_out(detector):
    frames = drive(seed=1)
    frames = frames[~np.isin(frames.id, OTHERS) | (frames.time_us < 10 * SECOND)]
    assert [(e.kind, e.rule) for e in detector.run(frames[frames.time_us < 13 * SECOND]).events] == [
        ("status", "shutting_down")
    ]
    alarms = detector.run(frames).alarms
    assert {alarm.id for alarm in alarms} == {format_id(id, False) for id in OTHERS}
    assert all(14 < alarm.time < 15 for alarm in alarms)


def test_ids_that_do_not_wake_with_the_bus_are_not_missing(detector):
    frames = drive(seed=1)
    assert rules(detector.run(frames[(frames.time_us < 10 * SECOND) | during(frames, GUARDED, 15, 30)])) == {
        "bus_silent"
    }


def test_the_device_clock_wrapping_neither_invents_nor_hides_a_missing_id(build):
    frames = drive(seed=1)
    awake = Frames.of(15 * SECOND + every(20 * MS, 4400 * SECOND), OTHERS[0], [0] * 8)
    stops_at_the_wrap = Frames.of(15 * SECOND + every(20 * MS, 2**32 - 300 * MS), OTHERS[1], [0] * 8)
    events = build().run(merged(frames[frames.time_us < 10 * SECOND], awake, stops_at_the_wrap)).events
    assert [(event.rule, event.id) for event in events] == [("bus_silent", None), ("missing", "301")]


def test_a_stalled_logger_that_catches_up_is_quiet(detector):
    frames = drive(seed=1)
    held = (frames.time_us > 10 * SECOND) & (frames.time_us < 10_080_000)
    assert detector.run(replace(frames, time_us=np.where(held, 10_080_000, frames.time_us))).alarms == []


def test_overrides_and_waivers(build):
    with pytest.warns(Note, match="0x555.*not in the training data"):
        artifact = build("""
            message 0x100 { waive = [checksum, missing], reason = "a gateway rewrites it" }
            message 0x300 { burst = 3 }
            message 0x301 { checksum = checksum(byte = 7, method = xor), counter = none }
            message 0x555 { period = 100 ms }
        """)
    assert learned(artifact)[GUARDED]["disabled"]["checksum"] == "waived: a gateway rewrites it"
    frames = drive(seed=1)
    frames.data[frames.id == GUARDED, 7] = 0
    frames = frames[~during(frames, GUARDED, 20, 30)]
    allowed = [Frames.of(every(100 * MS), 0x555, [0] * 8), Frames.of(5_007_000 + np.arange(3) * 100, 0x300, [0] * 8)]
    assert artifact.run(merged(frames, *allowed)).events == []

    frames.data[np.flatnonzero(during(frames, 0x301, 12, 13))[0], 0] = 1
    extra = [forged([8_010_000], 0x555, [0xFF] * 8), forged([5_007_400], 0x300)]
    alarms = artifact.run(merged(frames, *allowed, *extra)).events
    assert [(alarm.id, alarm.rule) for alarm in alarms] == [("300", "early"), ("555", "early"), ("301", "checksum")]


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_a_mode_waives_its_rules_until_it_ends_or_times_out(build, target):
    artifact = build('mode workshop { waive = [unknown_id, missing], reason = "a tester", longest = 5 s }', target)
    frames = merged(drive(seed=1), forged(np.array([3, 6, 9, 12, 16]) * SECOND, 0x700))
    frames = frames[~during(frames, OTHERS[0], 11, 14)]
    events = artifact.run(frames, modes={5: "workshop", 8: "normal", 10: "workshop"}).events
    assert [event.time for event in events] == [3, 9, 16]
    with pytest.raises(canc.CancError, match="no mode garage"):
        artifact.run(frames, modes={0: "garage"})


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("message 0x100 { waive = early }", "needs a reason"),
        ('message 0x100 { waive = erly, reason = "x" }', "did you mean `early`"),
        ("message engine { }", "must give its message's ID"),
        ("message 0x100 { }\nmessage 256 { }", "there are two"),
        ("message 0x100 { counter = counter(byte = 0, bits = 4, shift = 6) }", "leave the byte"),
        ("bus a { }\nbus b { }\nmessage 0x100 { }", "could be on any bus"),
        ("message 0x100 { period = 10 min }", "or equal to 1.0 min"),
        ("mode normal { }", "a name of its own"),
    ],
)
def test_mistakes_in_overrides(write_spec, command, block, message):
    spec = write_spec(f"data {{ train = simulate(5 s) }}\ndetector rules = profile()\n{block}")
    assert message in command("check", spec, status=2).err


def test_explain_shows_the_evidence_and_a_waiver_that_works(build, tmp_path, command):
    artifact, log = build(), tmp_path / "attack.csv"
    canc_runtime.write_log(
        merged(drive(seed=1), forged([4_000_000], 0x700), forged([9_007_000], 0x300, [0, 0xAB])), log
    )
    text = command("explain", artifact.folder, log, "--time", 9.1).out
    assert re.search(r"Alarm 2 of 2.*can0 300.*period +20 ms", text, re.DOTALL)
    assert re.search(r"> +9\.007000 +1\.232 +anomaly +00 AB\*00", text)
    assert command("explain", artifact.folder, log, "--id", "300").out == text
    assert "raises 2 alarms" in command("explain", artifact.folder, log, "--alarm", 3, status=2).err
    assert [alarm.id for alarm in build(text.splitlines()[-1]).run(log).alarms] == ["700"]
