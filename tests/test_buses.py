"""Several buses, every sort of frame and very long logs, from the spec down to the compiled code."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import canc
import canc_runtime
from canc.train import sampling, splits
from canc_runtime import Frames
from canc_runtime.errors import Note
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE

BUSES = ("can0", "can1", "can7")
DBC = 'BO_ 256 Engine: 8 ECU\n SG_ Speed : 0|16@1+ (1,0) [0|0] "" X\n'
SPEC = """
data { train = "drive.log", drop_channels = "can7" }
bus body { channel = "can1" }
bus powertrain { channel = ["can0", "vcan0"], dbc = "pt.dbc" }
detector rules = profile()
"""


def sent(times, id, bus, label=0, **fields):
    return Frames.of(times, id, [0] * 64, bus=bus, buses=BUSES, label=label, classes=("normal", "attack"), **fields)


def drive(*others):
    def every(period):
        return np.arange(0, 8_000_000, period)

    parts = [
        sent(every(10_000), 0x100, 0),
        sent(every(50_000) + 1, 0x100, 1, length=2),
        sent(every(20_000) + 2, 0x100, 1, flags=EXTENDED | FD, length=48),
        sent(every(500_000) + 3, 0x300, 0, flags=REMOTE, length=4),
        sent([4_000_004], 0x80, 0, flags=ERROR),
        sent(every(4_000) + 5, np.arange(2000), 2),
    ]
    return Frames.concatenate([*parts, *others]).sorted_by_time()


@pytest.fixture
def spec(tmp_path, write_spec):
    canc_runtime.write_log(drive(), tmp_path / "drive.log")
    (tmp_path / "pt.dbc").write_text(DBC)
    return write_spec(SPEC)


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_each_bus_has_its_own_ids_and_formats(spec, tmp_path, command, target):
    canc.build(spec, target, tmp_path / "out")
    frames = drive(
        sent([2_007_000], 0x100, 0, label=1),
        sent([3_000_900], 0x300, 1, label=1, flags=REMOTE),
        sent([5_000_900], 0x100, 1, label=1, flags=EXTENDED | FD, length=64),
        sent([6_000_900], 0x100, 1, label=1, flags=FD, length=2),
    )
    canc_runtime.write_log(frames, tmp_path / "attack.csv")
    printed = command("run", tmp_path / "out", tmp_path / "attack.csv", "--json", "--verdicts", tmp_path / "v.csv")
    events = [json.loads(line) for line in printed.out.splitlines()]
    assert [(event["bus"], event["id"], event["name"], event["rule"]) for event in events] == [
        ("powertrain", "100", "Engine", "early"),
        ("body", "300", None, "unknown_id"),
        ("body", "00000100", None, "length"),
        ("body", "100", None, "format"),
    ]
    verdicts = pl.read_csv(tmp_path / "v.csv", infer_schema=False)
    assert np.array_equal(verdicts["verdict"] != "normal", frames.is_attack)
    assert verdicts["bus"].to_list() == [("powertrain", "body", "can7")[bus] for bus in frames.bus]


def test_a_channel_that_the_detector_does_not_know_is_never_passed_in_silence(spec, tmp_path, command):
    canc.build(spec, output=tmp_path / "out")
    canc_runtime.write_log(replace(drive(), buses=("can0", "can2", "can7")), tmp_path / "other.log")
    run = ("run", tmp_path / "out", tmp_path / "other.log")
    printed = command(*run)
    assert "--channel can2=BUS" in printed.err
    assert "can2 100  anomaly" in printed.out
    assert command(*run, "--channel", "can2=body").out == ""
    assert "ALARM" not in command(*run, "--drop-channel", "can2").out
    assert "has no bus chassis" in command(*run, "--channel", "can2=chassis", status=2).err


def test_every_training_channel_must_be_placed(spec, write_spec, tmp_path, command):
    failed = command("build", write_spec(SPEC.replace(', drop_channels = "can7"', "")), "-o", tmp_path / "o", status=2)
    assert 'drop_channels = "can7"' in failed.err
    assert "claimed twice" in command("check", write_spec(SPEC.replace('"vcan0"', '"can1"')), status=2).err


def test_init_carries_buses_and_the_column_mapping_into_the_spec(spec, tmp_path, command):
    table = "Zeit;Kennung;Daten;Kanal\n" + "".join(f"{10 * n};{256 + n % 3};0A;{n % 3}\n" for n in range(900))
    (tmp_path / "odd.csv").write_text(table)
    mapping = ["--column", "time=Zeit", "--column", "id=2", "--column", "data=Daten", "--column", "bus=Kanal"]
    reading = [*mapping, "--id-base", "decimal", "--time-unit", "ms"]
    buses = ["--dbc", f"can0={tmp_path / 'pt.dbc'}", "--drop-channel", "can2"]
    written = command(
        "init", tmp_path / "odd.csv", "-o", tmp_path / "odd.canspec", *reading, *buses, "--drop-channel", "x"
    )
    assert "no channel x to drop; they have can0, can1, can2" in written.err
    artifact = canc.build(tmp_path / "odd.canspec", output=tmp_path / "out")
    profile = json.loads((tmp_path / "out/profiles/rules.json").read_text())
    assert [(m["bus"], m["id"], m["period"]) for m in profile["messages"]] == [
        ("can0", "100", 30_000),
        ("can1", "101", 30_000),
    ]
    assert artifact.manifest["message_names"] == {"can0": {"100": "Engine"}}
    assert command("run", tmp_path / "out", tmp_path / "odd.csv", *reading).out == ""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: text.replace("detector rules = profile", "Detector Rules = PROFILE").encode(),
    ],
)
def test_a_spec_as_people_save_it(spec, save):
    clean = str(canc.check(spec).document)
    spec.write_bytes(save(spec.read_text()))
    assert str(canc.check(spec).document) == clean


def test_a_long_log_is_sampled_by_seed_and_keeps_its_rare_ids(tmp_path, write_spec, monkeypatch):
    monkeypatch.setattr(sampling, "STRETCH_FRAMES", 1000)
    monkeypatch.setattr(splits, "MOST_TRAINING_BYTES", 24 * 8000)
    frames = Frames.of(np.arange(60_000) * 1000, np.arange(60_000) % 10, [0] * 8)
    frames.id[41_234] = 0x7AA
    canc_runtime.write_log(frames, tmp_path / "long.log")

    def stretches(seed):
        spec = write_spec(f'data {{ train = "long.log" }}\ndetector rules = profile()\nbuild {{ seed = {seed} }}')
        with pytest.warns(Note, match="sampled 8,000 of 60,000 frames"):
            artifact = canc.build(spec, output=tmp_path / "out")
        assert not artifact.run(frames).alerted.any()
        return artifact.manifest["sources"]["data"]

    assert stretches(1) == stretches(1) != stretches(2)


def test_a_useless_clock_is_pointed_out(shared, tmp_path, command):
    log = shared / "formats/savvycan/candump.log"
    assert "timing" in command("init", log, "-o", tmp_path / "a.canspec").err
    assert "timing" in command("convert", log, tmp_path / "a.csv").err
