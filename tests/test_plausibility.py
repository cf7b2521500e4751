"""The plausibility rules, on an invented vehicle whose signals are known."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from test_losses import overruns, said

import canc
import canc_runtime
from canc.payload.fields import Field
from canc_runtime import Frames
from canc_runtime.frames import SECOND

MS = 1000
START, END = 6 * SECOND, 10 * SECOND


@dataclass(frozen=True)
class Sent:
    id: int
    field: Field
    page: int | None = None


LEFT, RIGHT = Sent(0x100, Field(8, 16, "big")), Sent(0x100, Field(24, 16, "big"))
SPEED, ODOMETER = Sent(0x110, Field(4, 12)), Sent(0x120, Field(0, 16))
STEERING = Sent(0x130, Field(0, 14, signed=True))
VOLTAGE = Sent(0x140, Field(8, 12))
PRESSURE, FLOW = Sent(0x150, Field(8, 16), page=0), Sent(0x150, Field(8, 16), page=1)
PERIODS_AND_LENGTHS = {0x100: (20, 8), 0x110: (20, 2), 0x120: (50, 4), 0x130: (20, 3), 0x140: (10, 8), 0x150: (20, 4)}
DBC = """BO_ 336 Pump: 4 ECU
 SG_ Page M : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ Pressure m0 : 8|16@1+ (1,0) [0|0] "" ECU
 SG_ Flow m1 : 8|16@1+ (1,0) [0|0] "" ECU
"""


def drive(seconds, seed, top_speed=1.0):
    random = np.random.default_rng(seed)
    clock = np.arange(0, seconds, 0.01)

    def wave(period):
        first, second = random.uniform(0, 2 * np.pi, 2)
        return 0.8 * np.sin(2 * np.pi * clock / period + first) + 0.2 * np.sin(17 * clock / period + second)

    speed = top_speed * (1 + wave(13))
    truths = {
        LEFT: (100 + 3000 * speed, 2),
        RIGHT: (100 + 3000 * speed, 2),
        SPEED: (20 + 450 * speed, 0.3),
        ODOMETER: (np.cumsum(speed) * 4, 0),
        STEERING: (3000 * wave(7), 3),
        VOLTAGE: (np.repeat(1500 + 300 * wave(9)[::10] + random.normal(0, 15, len(clock) // 10), 10), 0),
        PRESSURE: (9000 + 2000 * wave(11), 2),
        FLOW: (700 + 500 * wave(5), 1),
    }
    parts = []
    for id, (period, length) in PERIODS_AND_LENGTHS.items():
        ticks = np.arange(0, len(clock), period // 10)
        data = np.zeros((len(ticks), 8), np.uint8)
        for sent, (truth, noise) in truths.items():
            if sent.id == id:
                rows = slice(None) if sent.page is None else slice(sent.page, None, 2)
                data[rows, 0] |= sent.page or 0
                sent.field.write(data[rows], np.rint(truth[ticks] + random.normal(0, noise, len(ticks)))[rows])
        parts.append(Frames.of(ticks * 10 * MS + id + random.integers(0, 100, len(ticks)), id, data, length=length))
    return Frames.concatenate(parts).sorted_by_time()


def falsified(sent, falsify, start=START, end=END, seconds=14):
    """A new drive, and which of its frames carry the false signal."""
    frames = drive(seconds, seed=2)
    false = (frames.id == sent.id) & (frames.time_us >= start) & (frames.time_us < end)
    if sent.page is not None:
        false &= frames.data[:, 0] == sent.page
    data = frames.data[false]
    sent.field.write(data, falsify(sent.field.read(data)))
    frames.data[false] = data
    return frames, false


def plateau(values):
    return np.full_like(values, values[0])


def drift(reach):
    return lambda values: values + np.linspace(0, reach, len(values)).astype(int)


def build(folder, target="x86-64", arguments="", more="", seconds=120):
    canc_runtime.write_log(drive(seconds, seed=1), folder / "drive.csv")
    (folder / "car.dbc").write_text(DBC)
    (folder / "a.canspec").write_text(
        'canspec 1\ndata { train = "drive.csv" }\nbus can0 { channel = "can0", dbc = "car.dbc" }\n'
        f"detector rules = profile()\ndetector physics = plausibility(rules{arguments})\n{more}\n"
    )
    return canc.build(folder / "a.canspec", target, folder / "out")


def learned(folder):
    return json.loads((folder / "out/profiles/physics.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plausibility")


@pytest.fixture(scope="module")
def detector(folder):
    return build(folder, arguments=", hold = 6")


def rules(result):
    return {(alarm.rule, alarm.id) for alarm in result.alarms}


@pytest.mark.parametrize("top_speed", [1.0, 0.3, 2.5])
def test_other_drives_are_quiet_even_past_the_bits_that_training_saw_change(detector, top_speed):
    assert not detector.run(drive(60, seed=3, top_speed=top_speed)).alarms


def test_a_stuck_false_value_is_alerted_from_onset_to_release_and_no_longer(detector):
    frames, false = falsified(STEERING, lambda values: plateau(values) + 3500)
    result = detector.run(frames)
    assert np.array_equal(result.alerted, false)
    assert "signal 0|14@1- of 130 jumped by 3" in str(result.alarms[0])


def test_a_lasting_change_is_believed_after_the_hold(detector):
    frames, _ = falsified(LEFT, lambda values: values + 1500, end=30 * SECOND, seconds=30)
    times = frames.time_us[detector.run(frames).alerted & (frames.id == LEFT.id)]
    assert times.min() < START + 200 * MS
    assert START + 5 * SECOND < times.max() < START + 12 * SECOND  # one check may take over from another


def test_one_false_frame_does_not_poison_the_reference(detector):
    frames, false = falsified(STEERING, lambda values: values + 3500, end=START + 20 * MS)
    assert false.sum() == 1
    assert np.array_equal(detector.run(frames).alerted, false)


def test_a_frame_that_the_profile_rejects_is_not_followed(detector):
    times = np.arange(START + 2 * MS, END, 100 * MS)
    injected = Frames.of(times, STEERING.id, [0xFF, 0x0F, 0], length=3, label=1, classes=("normal", "attack"))
    frames = Frames.concatenate([drive(14, seed=2), injected]).sorted_by_time()
    result = detector.run(frames)
    assert np.array_equal(result.alerted, frames.is_attack)
    assert rules(result) == {("early", "130")}


def test_a_small_jump_is_an_alarm_only_when_it_comes_alone(detector):
    frames, _ = falsified(STEERING, lambda values: values + 500, end=14 * SECOND)
    assert rules(detector.run(frames)) == {("jump", "130")}
    company = (frames.id == FLOW.id) & (frames.data[:, 0] == FLOW.page) & (frames.time_us >= START)
    data = frames.data[company]
    FLOW.field.write(data, FLOW.field.read(data) + 100)
    frames.data[company] = data
    assert not detector.run(frames).alarms


def test_a_plateau_is_frozen(detector):
    frames, false = falsified(LEFT, plateau)
    result = detector.run(frames)
    assert ("frozen", "100") in rules(result)
    assert result.alerted[false].mean() > 0.5


def test_a_slow_drift_disagrees_with_another_id_and_names_it(detector):
    frames, _ = falsified(SPEED, drift(300), end=14 * SECOND)
    alarms = [str(alarm) for alarm in detector.run(frames).alarms if alarm.rule == "disagreement"]
    assert any("of 110" in alarm and "of 100" in alarm for alarm in alarms)


def test_an_odometer_must_add_up_the_speed(detector):
    frames, _ = falsified(ODOMETER, lambda values: values[0] + 4 * (values - values[0]), end=14 * SECOND)
    assert ("disagreement", "120") in rules(detector.run(frames))


def test_a_drift_inside_the_noise_misses_the_beat(detector):
    frames, _ = falsified(VOLTAGE, drift(15))
    assert "changes only every 10 frames" in str(detector.run(frames).alarms[0])


def test_a_multiplexed_signal_is_judged_on_its_own_page_by_its_dbc_name(detector):
    frames, false = falsified(PRESSURE, lambda values: plateau(values) + 4000)
    result = detector.run(frames)
    assert np.array_equal(result.alerted, false)
    assert "Pressure of 150 page 0" in str(result.alarms[0])


def test_not_available_and_gaps_are_no_masquerade(detector):
    assert not detector.run(falsified(PRESSURE, lambda values: np.full_like(values, 0xFFFF))[0]).alarms
    frames = drive(14, seed=2)
    lost = (frames.id == LEFT.id) & (frames.time_us > START) & (frames.time_us < END)
    assert rules(detector.run(frames[~lost])) == {("missing", "100")}


def test_the_emulated_target_gives_the_same_verdicts(detector, tmp_path):
    emulated = build(tmp_path, "cortex-m7", ", hold = 6")
    for sent, falsify in ((SPEED, drift(300)), (LEFT, plateau), (VOLTAGE, drift(15)), (ODOMETER, drift(9000))):
        frames, _ = falsified(sent, falsify, seconds=11)
        frames = frames[frames.time_us > 3 * SECOND]
        expected = detector.run(frames).events
        assert expected
        assert emulated.run(frames).events == expected


def test_a_waiver_silences_one_id(tmp_path):
    waived = build(tmp_path, more='message 0x130 { waive = [jump, frozen], reason = "a test rig" }')
    assert not waived.run(falsified(STEERING, lambda values: plateau(values) + 3500)[0]).alarms
    assert waived.run(falsified(LEFT, plateau)[0]).alarms


def test_a_small_budget_follows_fewer_signals(detector, folder, tmp_path):
    build(tmp_path, arguments=", budget = 10000")
    few, many = (sum(len(source["signals"]) for source in learned(place)["sources"]) for place in (tmp_path, folder))
    assert 0 < few < many


def test_a_short_drive_enables_nothing(tmp_path):
    detector = build(tmp_path, seconds=6)
    assert learned(tmp_path)["sources"] == []
    assert not detector.run(falsified(STEERING, plateau)[0]).alarms


def test_labelled_attacks_are_not_learned(tmp_path, write_spec):
    frames, false = falsified(STEERING, lambda values: plateau(values) + 3500, seconds=120)
    labelled = Frames(**{**vars(frames), "label": false.astype(np.uint8), "classes": ("normal", "masquerade")})
    canc_runtime.write_log(labelled, tmp_path / "drive.csv")
    spec = write_spec(
        'data { train = "drive.csv" }\ndetector rules = profile()\ndetector physics = plausibility(rules)'
    )
    assert canc.build(spec, "x86-64", tmp_path / "out").run(frames).alerted[false].all()


def test_a_signal_that_moved_during_an_overrun_has_not_jumped(detector):
    frames, _ = falsified(STEERING, lambda values: values + 3500, end=14 * SECOND)
    frames = frames[(frames.time_us < START - 20 * MS) | (frames.time_us > START)]
    assert "jump" in said(detector.run(frames))
    assert said(detector.run(Frames.concatenate([frames, overruns([START])]).sorted_by_time())) == ["overrun"]
