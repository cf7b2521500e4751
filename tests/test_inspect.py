import json
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import cantools
import numpy as np
import pytest

import canc
from canc.inspection.clock import ClockCheck
from canc.inspection.log import LogTally
from canc.inspection.streams import MAX_STREAMS
from canc.payload.dbc import read_dbc
from canc.traffic.design import design_vehicle
from canc.traffic.simulator import simulate
from canc_runtime.frames import EXTENDED, SECOND, Frames
from canc_runtime.logs import read_log, write_log

DBC = """BO_ 256 Battery: 3 ECU
 SG_ Page M : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ Volts m0 : 8|16@1+ (0.5,0) [0|0] "V" ECU
 SG_ Heat m1 : 8|8@1- (1,0) [0|0] "C" ECU
 SG_ Spare m2 : 8|8@1+ (1,0) [0|0] "" ECU
BA_ "GenMsgCycleTime" BO_ 256 20;
"""


@pytest.fixture(scope="module")
def drive():
    return simulate(60, seed=1)


@pytest.fixture
def inspected(command, tmp_path):
    """The JSON for one log: a path, frames, or lines of candump."""

    def run(log, *options):
        path = tmp_path / "bus.log"
        if isinstance(log, Frames):
            write_log(log, path)
        elif isinstance(log, list):
            path.write_text("\n".join(log) + "\n")
        else:
            path = log
        document = json.loads(command("inspect", path, "--json", *options).out)
        assert document["format_version"] == 1
        return document["logs"][0]

    return run


def tally(chunks, messages=None):
    log = LogTally("log", messages or {})
    for chunk in chunks:
        log.add(chunk)
    return log.report(None)


def faults(bus):
    return {finding["fault"]: finding["is_serious"] for finding in bus["clock"]}


def test_a_simulated_drive_is_described_as_it_was_designed(inspected, drive):
    (bus,) = inspected(drive)["buses"]
    assert (bus["frames"], bus["clock"], bus["bitrate"], bus["bitrate_is_estimate"]) == (len(drive), [], 500_000, True)
    found = {entry["id"]: entry for entry in bus["ids"]}
    assert found.keys() == set(drive.id.tolist())
    for message in design_vehicle().messages:
        entry, own = found[message.id], drive[drive.id == message.id]
        assert (entry["count"], entry["lengths"], entry["extended"]) == (len(own), [message.length], message.extended)
        assert entry["kind"] == ("periodic" if message.period_us else "event-driven")
        changing = np.unpackbits(own.data, axis=1).std(axis=0) > 0
        assert bytes.fromhex(entry["changing_bits"]) == np.packbits(changing).tobytes()[: message.length]
        if message.period_us:
            assert entry["period_us"] == pytest.approx(message.period_us, rel=1e-3)
            assert entry["jitter_us"] == pytest.approx(np.diff(own.time_us).std(), abs=0.1)


@pytest.mark.parametrize(("bitrate", "ecus"), [(125_000, 3), (250_000, 6), (1_000_000, 12)])
def test_clean_buses_get_their_bit_rate_and_no_diagnosis(bitrate, ecus):
    (bus,) = tally([simulate(10, seed=2, vehicle=ecus, ecus=ecus, bitrate=bitrate)]).buses
    assert (bus.bitrate, bus.clock) == (bitrate, ())


def test_load_is_the_share_of_time_that_frames_hold_the_bus(inspected):
    times = np.concatenate([np.arange(0, 9 * SECOND, 10_000), np.arange(9 * SECOND, 10 * SECOND + 1, 1_000)])
    frames = Frames.of(times, 0x100, np.zeros(8))
    (bus,) = inspected(frames, "--bit-rate", 250_000)["buses"]
    assert 111 * 1000 / 250_000 < bus["peak_load"] < 135 * 1000 / 250_000  # with no stuff bits, and with the most
    assert bus["mean_load"] == pytest.approx(bus["peak_load"] * 0.19, rel=0.01)
    assert not bus["bitrate_is_estimate"]
    assert inspected(frames[:900])["buses"][0]["bitrate"] is None


CLOCKS = {
    "seconds": (lambda t: t // SECOND * SECOND, {"coarse": True}),
    "stopped": (lambda t: t * 0, {"coarse": True}),
    "milliseconds": (lambda t: t // 1000 * 1000, {"coarse": False}),
    "wrapping": (lambda t: t % SECOND, {"wrapping": True}),
    "restarting": (lambda t: t % (40 * SECOND), {"restarting": True}),
    "batched": (lambda t: t // 8000 * 8000 + t % 8000 // 100, {"batched": False}),
    "slipping": (lambda t: t - 30_000 * (np.arange(len(t)) % 5000 == 77), {"stepping_back": False}),
    "gaps": (lambda t: t + 3 * SECOND * (t > 20 * SECOND), {"gaps": False}),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_each_clock_fault_is_named_and_only_serious_ones_warn(inspected, drive, clock):
    distort, expected = CLOCKS[clock]
    frames = replace(drive, time_us=distort(drive.time_us))
    (bus,) = inspected(frames)["buses"]
    assert faults(bus) == expected
    check = ClockCheck()
    for start in range(0, len(frames), 999):
        check.add(frames[start : start + 999])
    assert check.warnings() == [f"can0: {finding['text']}" for finding in bus["clock"] if finding["is_serious"]]

    periods = {entry["id"]: entry["period_us"] for entry in bus["ids"]}
    for message in design_vehicle().messages:
        if expected == {"coarse": True} or message.period_us is None:
            assert periods[message.id] is None
        else:
            assert periods[message.id] == pytest.approx(message.period_us, rel=0.02)


def test_real_loggers(inspected, command, shared):
    assert "9 distinct times. That is useless" in command("inspect", shared / "formats/savvycan/candump.log").out
    assert faults(inspected(shared / "vehicles/crysys/test/clean.log.gz")["buses"][0]) == {}
    assert faults(inspected(shared / "vehicles/rav4/drive.log.gz")["buses"][0]) == {"batched": False}
    gaps = inspected(shared / "vehicles/isuzu/test/drive_2.log.gz")["buses"][0]["clock"][-1]
    assert gaps["text"].startswith("The whole bus is silent 3 times: 15.9 s")
    kona = inspected(shared / "vehicles/kona/no_key.csv.gz")
    assert [faults(part) for part in (kona, *kona["buses"])] == [{"interleaved": False}, {}, {}]


def test_kinds_of_frame_and_diagnostic_traffic(inspected):
    transfer = ["0322F190", "1014 62F190414243", "21 44454647484950", "22 51525354555657", "023E00"]
    lines = [
        f"({time}.0) can0 6A1#{data.replace(' ', '')}" for time, data in zip((1, 2, 9, 10, 40), transfer, strict=True)
    ]
    for second in range(41, 51):
        for frame in ("7DF#02010C", "745#023E80", "746#55AA", "123#0110", "18FECA00#00FF", "18FEF100#00FF"):
            lines.append(f"({second}.0) can0 {frame}")
    lines += [
        "(51.0) can0 200#R",
        "(52.0) can0 200#F1",
        "(53.0) can0 200#F3FF",
        "(54.0) can0 20000004#0004000000000000",
    ]
    lines += [f"(55.{last}) can0 300##1{'00' * 11}0{last}" for last in (0, 4)]
    (bus,) = inspected(lines)["buses"]
    found = {entry["id"]: entry for entry in bus["ids"]}
    assert {id for id, entry in found.items() if entry["kind"] == "diagnostic"} == {0x6A1, 0x7DF, 0x745, 0x18FECA00}
    assert (bus["error_frames"], len(found)) == (1, 9)
    assert [found[0x200][key] for key in ("count", "remote_frames", "lengths", "changing_bits")] == [
        3,
        1,
        [1, 2],
        "0200",
    ]
    assert (found[0x300]["fd_frames"], found[0x300]["changing_bits"]) == (2, "00" * 11 + "04")


def test_labelled_attacks_are_counted_and_leave_the_period_alone(drive):
    victim = design_vehicle().messages[0]
    own = drive[drive.id == victim.id]
    own = own[: len(own) // 2]
    forged = replace(own, time_us=own.time_us + 300, label=own.label + 1, classes=("normal", "spoof"))
    report = tally([Frames.concatenate([drive, forged]).sorted_by_time()])
    (entry,) = (entry for entry in report.buses[0].ids if entry.attack_frames)
    assert (report.attack_frames, entry.id, entry.attack_frames) == ({"spoof": len(own)}, victim.id, len(own))
    assert entry.period_us == pytest.approx(victim.period_us, rel=0.01)


def test_a_dbc_names_messages_and_gives_ranges_on_its_own_channel(command, tmp_path):
    dbc, log = tmp_path / "bus.dbc", tmp_path / "bus.log"
    dbc.write_text(DBC)
    frames = ["a 100#001003", "a 100#01FB00", "a 100#002003", "a 100#0107", "a 100#00FF", "b 100#00FFFF"]
    log.write_text("".join(f"({second}.0) {frame}\n" for second, frame in enumerate(frames)))
    words = " ".join(command("inspect", log, "--dbc", f"a={dbc}").out.split())
    assert words.count("Battery, every 20 ms by the DBC") == 1
    assert "Volts 392 to 400 V, in 2 frames Heat -5 to 7 C, in 2 frames Spare never present" in words
    assert [bus.ids[0].name for bus in canc.inspect(log, dbc=dbc).logs[0].buses] == ["Battery", "Battery"]
    assert "no frames for the DBC of c; there are a, b" in command("inspect", log, "--dbc", f"c={dbc}").err
    assert "cannot read" in command("inspect", log, "--dbc", tmp_path / "missing.dbc", status=2).err
    assert "above zero" in command("inspect", log, "--bit-rate", 0, status=2).err


def test_real_signal_ranges_agree_with_cantools_and_the_text_fits(inspected, command, shared):
    log, dbc = shared / "vehicles/rav4/drive.log.gz", shared / "vehicles/rav4/toyota.dbc"
    frames, reference = read_log(log), cantools.database.load_file(dbc, strict=False)
    named = [entry for entry in inspected(log, "--dbc", f"can0={dbc}")["buses"][0]["ids"] if entry["name"]]
    assert len(named) > 20
    for entry in named:
        rows = (frames.id == entry["id"]) & (frames.bus == frames.buses.index("can0"))
        decoded = [
            reference.decode_message(entry["id"], bytes(row), False) for row in np.unique(frames.data[rows], axis=0)
        ]
        for signal in entry["signals"]:
            values = [one[signal["name"]] for one in decoded]
            assert [signal["minimum"], signal["maximum"]] == pytest.approx([min(values), max(values)])
    assert max(map(len, command("inspect", log, "--dbc", dbc).out.splitlines()[1:])) <= 120


def test_chunk_boundaries_make_no_difference(drive, tmp_path):
    (tmp_path / "bus.dbc").write_text(DBC.replace("256", str(design_vehicle().messages[0].id)))
    messages = {None: read_dbc(tmp_path / "bus.dbc").messages}
    generator = np.random.default_rng(0)
    bus, label = (generator.random((2, len(drive))) < [[0.3], [0.05]]).astype(np.uint8)
    time_us = (drive.time_us + 2 * SECOND * (drive.time_us > 9 * SECOND) - 900 * bus.astype(int)) % (25 * SECOND)
    frames = replace(drive, time_us=time_us, bus=bus, label=label, buses=("a", "b"), classes=("normal", "odd"))
    cuts = np.unique([0, 1, 2, 3, *generator.integers(len(frames), size=150), len(frames)])
    chunks = [frames[start:end] for start, end in pairwise(cuts)]
    chunks[::2] = [replace(chunk, bus=1 - chunk.bus, buses=("b", "a")) for chunk in chunks[::2]]
    assert tally(chunks, messages) == tally([frames], messages)


def test_millions_of_ids_stay_bounded():
    def chunks():
        for start in range(0, 2_000_000, 100_000):
            numbers = np.arange(start, start + 100_000)
            yield Frames.of(300 * numbers, np.where(numbers % 100, numbers, 7), np.zeros(8), flags=EXTENDED)

    tracemalloc.start()
    (bus,) = tally(chunks()).buses
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 160e6
    assert len(bus.ids) == MAX_STREAMS
    assert bus.unlisted_frames + sum(entry.count for entry in bus.ids) == 2_000_000
    assert max(entry.count for entry in bus.ids) == 20_001
