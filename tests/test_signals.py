"""The `signals` encoder as compiled code, against cantools; aimed attacks; and the LSTM autoencoder's spec."""

import json
from dataclasses import replace
from pathlib import Path

import cantools
import numpy as np
import onnx
import pytest

from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.encoding import Column
from canc.export.graph import PARAMETERS_KEY
from canc.language.checker import check
from canc.operators.signals import Signals
from canc.package.binary import build_binary
from canc.payload.dbc import read_dbc
from canc.rule_stage import RuleContext
from canc.traffic.attacks import inject
from canc.traffic.capture import Capture
from canc_runtime.errors import ModelError, Note
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND, Frames
from canc_runtime.logs import read_log, write_log
from canc_runtime.machine import open_machine
from canc_runtime.replay import Replay
from canc_targets.target import find_target
from tests.pins import pinned

PAPER = Path(__file__).parent.parent / "specs/papers/lstm_autoencoder.canspec"
PERIOD = 50_000
DBC = """VERSION ""
BS_:
BU_: ecu
BO_ 256 Engine: 8 ecu
 SG_ Speed : 3|13@1+ (0.25,10) [0|0] "" ecu
 SG_ Torque : 21|11@0- (1,0) [0|0] "" ecu
 SG_ Lonely : 32|10@1+ (1,0) [0|0] "" ecu
 SG_ Clock : 42|14@1+ (1,0) [0|0] "" ecu
 SG_ Count : 56|4@1+ (1,0) [0|0] "" ecu
BO_ 2147483904 Paged: 3 ecu
 SG_ Page M : 0|2@1+ (1,0) [0|0] "" ecu
 SG_ Speed m0 : 8|16@1+ (1,0) [0|0] "" ecu
 SG_ Angle m1 : 15|16@0- (1,0) [0|0] "" ecu
BO_ 512 Wide: 16 ecu
 SG_ Position : 5|47@0- (1,0) [0|0] "" ecu
 SG_ Roomy : 60|32@1+ (1,0) [0|0] "" ecu
 SG_ Ratio : 96|32@1- (1,0) [0|0] "" ecu
BO_ 768 Unsent: 1 ecu
 SG_ Ghost : 0|8@1+ (1,0) [0|0] "" ecu
SIG_VALTYPE_ 512 Ratio : 1;
"""
REFERENCE = cantools.database.load_string(DBC)
NAMES = ["Engine.Speed", "Engine.Torque", "Paged.Speed", "Paged.Angle", "Wide.Roomy", "Wide.Position"]


def wave(seconds, source):
    """From -1 to 1, and unrelated to that of any other source."""
    paces, phases = np.random.default_rng(source).uniform(0.3, 3, (2, 4))
    return np.sin(np.multiply.outer(seconds, paces) + phases).mean(axis=-1)


def drive(seconds=30):
    sent = []
    for tick in range(100 * seconds):
        speed, torque, lonely, far = (wave(tick / 100, source) for source in range(4))
        engine = {"Speed": 4000 + 4000 * speed, "Torque": 1000 * torque, "Lonely": 500 + 500 * lonely}
        paged = {"Page": 1, "Angle": -250 * torque} if tick % 2 else {"Page": 0, "Speed": 30000 + 250 * speed}
        wide = {"Position": -(2**45) + 2**33 * far, "Roomy": 2000 + 2000 * wave(tick / 100, 4), "Ratio": 1}
        messages = {"Engine": engine | {"Clock": tick, "Count": tick % 16}, "Paged": paged, "Wide": wide}
        for offset, (name, values) in enumerate(messages.items()):
            message = REFERENCE.get_message_by_name(name)
            data = message.encode({key: int(value) for key, value in values.items()}, scaling=False)
            flags = EXTENDED * message.is_extended_frame
            sent.append(
                (10_000 * tick + 1000 * offset, message.frame_id, list(data.ljust(16, b"\0")), len(data), flags)
            )
    times, ids, data, lengths, flags = zip(*sent, strict=True)
    return Frames.of(np.array(times) + 77 * SECOND, ids, data, length=lengths, flags=flags)


@pytest.fixture(scope="module")
def clean():
    return drive()


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    path = tmp_path_factory.mktemp("dbc") / "bus.dbc"
    path.write_text(DBC)
    return RuleContext({"can0": read_dbc(path)})


def sampler(encoding, folder, target_name="x86-64"):
    """From frames to the numbers of those that give a row, and the rows."""
    trace = [Column("has_row", f"(float)({encoding.has_row})"), *encoding.columns]
    detector, target = Detector(("can0",), trace=trace, traced=encoding), find_target(target_name)
    binary = build_binary(detector_sources(detector, target), target, folder, folder)
    machine = open_machine(binary.path, target.emulator)

    def sample(frames):
        traced = Replay(machine, detector.interface, detector.trace_width).trace(frames)
        due = np.flatnonzero(traced[:, 0])
        return due, traced[due, 1:]

    return sample


@pytest.fixture(scope="module")
def encoding(clean, context):
    return Signals(watch=NAMES).fit([Capture("", clean)], context, "model")


@pytest.fixture(scope="module")
def sample(encoding, tmp_path_factory):
    return sampler(encoding, tmp_path_factory.mktemp("sampler"))


def decoded(frames):
    """The latest value of each name after each frame, by cantools."""
    latest, rows = {}, []
    for row in range(len(frames)):
        if not frames.flags[row] & (ERROR | REMOTE):
            name = {(256, 0): "Engine", (256, EXTENDED): "Paged", (512, 0): "Wide"}[frames.id[row], frames.flags[row]]
            values = REFERENCE.get_message_by_name(name).decode(
                frames.payload(row), scaling=False, allow_truncated=True
            )
            latest |= {f"{name}.{key}": value for key, value in values.items()}
        rows.append([latest.get(name, np.nan) for name in NAMES])
    return np.array(rows)


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_rows_hold_what_cantools_decodes(encoding, sample, clean, target, tmp_path):
    frames = clean[np.arange(900)]
    frames.length[60::51] = 2  # too short for Torque
    frames.flags[61::93] |= REMOTE
    frames.flags[62::87] |= ERROR
    frames.data[(frames.flags & (ERROR | REMOTE)) != 0] = 0xFF

    due, rows = (sample if target == "x86-64" else sampler(encoding, tmp_path, target))(frames)

    expected = decoded(frames)[due]
    assert len(due) == frames.duration_us // PERIOD
    assert set(np.diff(frames.time_us[due]).tolist()) == {PERIOD}
    np.testing.assert_array_equal(rows[:, :-1], expected[:, :-1])
    positions = decoded(clean[2::3])[:, -1]
    dropped = int(np.ptp(positions)).bit_length() - 19
    np.testing.assert_array_equal(rows[:, -1], (expected[:, -1] - positions.min()) // 2**dropped)


def outside(rows, usual):
    """-1 or 1 where a value is below or above all the usual ones."""
    return (rows > usual.max(axis=0)).astype(int) - (rows < usual.min(axis=0))


@pytest.mark.parametrize(("kind", "side"), [("suppress", -1), ("flood", 1)])
def test_a_silent_or_flooded_signal_leaves_its_range_and_keeps_moving(clean, context, sample, kind, side):
    (torque,) = Signals(watch="Torque").watched([Capture("", clean)], context)
    attacked = inject(clean, [kind], 1, events=1, aim=[torque.place])
    (attack,) = attacked.attacks
    due, rows = sample(attacked.frames)
    times, usual = attacked.frames.time_us[due], sample(clean)[1]

    during = (times > attack.start_us + 2 * PERIOD) & (times < attack.end_us)
    apart = (times < attack.start_us) | (times > attack.end_us + 2 * PERIOD)
    assert (outside(rows[during], usual) == [side, side, 0, 0, 0, 0]).mean() > 0.98
    assert np.abs(np.diff(rows[during, 1])).min() > np.ptp(usual[:, 1]) / 2
    np.testing.assert_array_equal(rows[apart], usual[apart])


def test_a_silence_of_the_whole_bus_is_no_senders_fault(clean, sample):
    paused = replace(clean, time_us=clean.time_us + 20 * SECOND * (np.arange(len(clean)) >= 3000))
    due, rows = sample(paused)
    assert len(due) - len(sample(clean)[0]) <= 1
    assert np.abs(np.diff(rows[:, 0])).max() < 1000


def test_rows_wait_for_a_signals_first_frame_until_it_is_overdue(clean, sample):
    is_wide = clean.id == 512
    late = clean[~is_wide | (clean.time_us > clean.time_us[0] + 55_000)]
    due, rows = sample(late)
    assert late.time_us[due[0]] - late.time_us[0] == 2 * PERIOD
    np.testing.assert_array_equal(rows, sample(clean)[1][1:])
    assert (outside(sample(clean[~is_wide])[1], rows) == [0, 0, 0, 0, -1, -1]).all(axis=1)[1:].mean() > 0.99


def test_a_count_picks_measurements_that_vouch_for_each_other(clean, context):
    def chosen(count, known=context, **arguments):
        return Signals(watch=count, **arguments).fit([Capture("", clean)], known, "model").features

    assert sorted(chosen(4)) == sorted(NAMES[:4])
    with pytest.warns(Note, match="only 7 of the 7 physical signals .* leaves 2 of its columns zero"):
        assert set(chosen(9)) == {*NAMES, "Engine.Lonely", "unused_1", "unused_2"}
    with pytest.warns(Note, match="only 4 of the 7 .* 90% explained"):
        assert len(chosen(9, explained=0.9)) == 9


def test_attack_frames_do_not_shape_the_encoding(clean, context):
    def fitted(fill):
        attacked = (np.arange(len(clean)) // 300 == 9) & (clean.id == 512)
        data = np.where(attacked[:, None], fill, clean.data).astype(np.uint8)
        frames = replace(clean, data=data, label=attacked.astype(np.uint8), classes=("normal", "spoof"))
        return Signals(watch=7).fit([Capture("", frames)], context, "model")

    assert fitted(0x11) == fitted(0xEE)


def test_learned_names_place_the_same_signals_as_the_dbc(clean, context):
    captures = [Capture("", clean)]
    placed = ["100 3|13@1+", "0x100 21|11@0-", "00000100 8|16@1+ when 0|2@1+ = 0", "00000100 15|16@0- when 0|2@1+ = 1"]

    def places(watch, known):
        return [signal.place for signal in Signals(watch=watch).watched(captures, known)]

    assert places(placed, RuleContext()) == places(NAMES[:4], context)
    learned = Signals(watch=4).watched(captures, RuleContext())
    assert sum(signal.place.page is not None for signal in learned) == 2
    assert places([signal.name for signal in learned], RuleContext()) == [signal.place for signal in learned]


@pytest.mark.filterwarnings("ignore:.*SynCAN rows")
def test_syncan_rows_come_back_as_their_values(tmp_path):
    values = 0.5 + 0.5 * np.stack([wave(np.arange(2000) * 0.015, source) for source in (0, 1, 0)], axis=1)
    lines = [
        f"0,{15 * n},id1,{a:.6f},{b:.6f},,\n0,{15 * n + 1},id10,{c:.6f},,,\n" for n, (a, b, c) in enumerate(values)
    ]
    (tmp_path / "syncan.csv").write_text("Label,Time,ID,Signal1,Signal2,Signal3,Signal4\n" + "".join(lines))
    captures = [Capture("", read_log(tmp_path / "syncan.csv"))]
    named = Signals(watch=["id1.signal1", "id1.signal2", "id10.signal1"])

    due, rows = sampler(named.fit(captures, RuleContext(), "model"), tmp_path)(captures[0].frames)

    np.testing.assert_allclose(rows[:, :2] / 0xFFFF, values[due // 2, :2], atol=1e-5)
    np.testing.assert_allclose(rows[:, 2] / 0xFFFF, values[(due - 1) // 2, 2], atol=1e-5)
    found = Signals(watch=3).watched(captures, RuleContext())
    assert {signal.place for signal in found} == {signal.place for signal in named.watched(captures, RuleContext())}


@pytest.mark.parametrize("kind", ["plateau", "drift", "playback", "spoof", "flood", "replay"])
def test_aimed_attacks_touch_only_their_signal(clean, context, kind):
    (angle,) = Signals(watch="Angle").watched([Capture("", clean)], context)
    attacked = inject(clean, [kind], 2, aim=[angle.place]).frames
    forged = attacked[attacked.is_attack]
    assert len(forged) > 100
    assert set(forged.stream.tolist()) == {angle.place.stream}
    assert set(forged.data[:, 0].tolist()) == {1}


@pytest.mark.parametrize("aim", ["watched", 'signals("200 60|32@1+")'])
def test_a_generator_aims_at_what_an_encoding_reads(clean, write_spec, command, tmp_path, aim):
    write_log(replace(clean, flags=np.where(clean.length > 8, np.uint8(FD), clean.flags)), tmp_path / "drive.log")
    spec = write_spec(f"""data {{ train = "drive.log" }}
        encoding watched = signals("200 60|32@1+")
        generator attacks = inject([flood, drift], aim = {aim})
        detector rules = profile()
        cascade {{ rules: alert if broken }}""")
    command("generate", spec, "attacks", "-o", tmp_path / "attacked.csv")
    attacked = read_log(tmp_path / "attacked.csv")
    assert set(attacked.classes) == {"normal", "flood", "drift"}
    assert set(attacked.id[attacked.is_attack].tolist()) == {0x200}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Torqe", 'no signal "Torqe"; did you mean `Torque`'),
        ("Speed", 'several signals are called "Speed"; write "Engine.Speed" or "Paged.Speed"'),
        ("Ghost", "not in the normal training frames"),
        ("100 64|8@1+", "not in the normal training frames"),
        ("Ratio", "must be an integer"),
        ("body: Torque", "none of the buses can0"),
        ("100 0|0@1+", "1 to 64 bits"),
        ("100 510|8@0+", "inside 64 bytes"),
        ("FFFFFFFF 0|8@1+", "at most 29 bits"),
    ],
)
def test_a_name_that_cannot_be_watched_is_refused(clean, context, name, message):
    with pytest.raises(ModelError, match=message):
        Signals(watch=name).fit([Capture("", clean)], context, "model")


@pytest.mark.parametrize("frames", [1, 100, 9000])
def test_a_parked_vehicle_has_nothing_to_choose(clean, frames):
    parked = replace(clean, data=np.zeros_like(clean.data))[:frames]
    with pytest.raises(ModelError, match=r"none of the 0 physical signals .* train on a longer drive"):
        Signals(watch=3).fit([Capture("", parked)], RuleContext(), "model")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("signals(0)", "a count of 1 to 256"),
        ("signals([])", "a count of 1 to 256"),
        ('signals(["a", "a"])', "named twice"),
        ('signals(["a"], explained = 50%)', "these are named"),
        ("signals(2) |> center()", "put it straight after `window`"),
        ("fields(payload) |> window(4) |> center()", "put `impute()` in front"),
        ("signals(2)", "`crosstalk` takes a sequence"),
    ],
)
def test_check_explains_mistakes(write_spec, command, steps, message):
    detector = f"detector model = {steps} |> reconstruct([crosstalk(10%), dense(2)])"
    spec = write_spec(f"data {{ train = simulate(9 s) }}\n{detector}\ncascade {{ model: alert if score > 0.5 }}")
    assert message in command("check", spec, status=2).err


@pytest.mark.filterwarnings("ignore:.*columns zero")
def test_the_papers_autoencoder_meets_its_expectations_on_both_targets(tmp_path):
    host, device = pinned(PAPER, tmp_path).values()
    properties = {entry.key: entry.value for entry in onnx.load(host.folder / "models/lstm.onnx").metadata_props}
    assert sum(json.loads(properties[PARAMETERS_KEY]).values()) == 6272
    (recording,) = check(PAPER).data.test[0].recordings()
    frames = next(iter(recording.chunks))[:2500]
    windows = host.run(frames).windows
    assert len(windows) > 2
    assert device.run(frames).windows.tolist() == windows.tolist()
