"""Mining signatures from logs and from a fleet's reports, on a small invented bus whose forgeries are known."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import canc
from canc.mining.fleet import PROPOSALS_A_TERMINAL
from canc.signatures.reader import parse_signatures, read_signatures
from canc.signatures.writer import format_signature
from canc_fleet.messages import StoredReport
from canc_runtime import Frames, read_log, write_log
from canc_runtime.frames import FD

WHEELS, LIGHTS = 0x120, 0x240
STEPS = np.arange(1000)
FIXED = [0x77, 0x5A, 0, 0, 0, 0xEE]
FIXED_SETTINGS = 'id = 0x120, payload = "77 5A 00 00 00 EE"'


def wheels(speed, gear=1, step=STEPS):
    """A speed in two bytes, a gear, two spare bytes, a constant, a counter and a sum."""
    data = np.zeros((len(step), 8), np.uint8)
    data[:, 0], data[:, 1], data[:, 2], data[:, 5], data[:, 6] = speed & 0xFF, speed >> 8, gear, 0x11, step
    return with_sum(data)


def with_sum(data):
    data[:, 7] = data[:, :7].sum(axis=1)
    return data


def drive(seed, gear=1):
    """Ten seconds of two IDs."""
    speed = 300 + np.cumsum(np.random.default_rng(seed).integers(-9, 10, len(STEPS)))
    lights = Frames.of(STEPS[::5] * 10_000 + 500, LIGHTS, [0, 1])
    return Frames.concatenate([Frames.of(STEPS * 10_000, WHEELS, wheels(abs(speed), gear)), lights]).sorted_by_time()


def forged(data, id=WHEELS, attack="spoof", count=100, period=10_000, start=4_000_300, **columns):
    times = start + period * np.arange(count)
    return Frames.of(times, id, data, label=1, classes=("normal", attack), **columns)


def fixed_spoof(start=4_000_300):
    """Its counter counts and its sum is right."""
    data = wheels(0)[:100]
    data[:, :6] = FIXED
    return forged(with_sum(data), start=start)


def attacked(*attacks, base=None):
    return Frames.concatenate([drive(1) if base is None else base, *attacks]).sorted_by_time()


def settings_of(mined):
    return [format_signature(own).partition(", ")[2].removesuffix(" }") for own in mined.signatures]


def causes(mined):
    return {refusal.attack: refusal.cause for refusal in mined.refusals}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mining")
    write_log(drive(0), folder / "normal.log")
    spec = 'data { train = "normal.log" }\ndetector rules = profile()\ncascade { rules: alert if broken }'
    (folder / "rules.canspec").write_text(f"canspec 1\n{spec}\n")
    canc.build(folder / "rules.canspec", output=folder / "rules")
    return folder


def test_each_attack_gets_its_signature_or_its_reason():
    random, live = np.random.default_rng(0), drive(1)
    copies = live.data[live.id == WHEELS][400:500].copy()
    copies[:, 3] = 0xFF
    log = attacked(
        fixed_spoof(),
        forged(with_sum(copies), attack="copies"),
        forged(random.integers(256, size=(2000, 8)), 0, "flood", count=2000, period=500),
        forged([0xA5] * 8, np.arange(0x700, 0x740), "scan", count=64),
        forged([4, 1], LIGHTS, "one bit"),
        forged(random.integers(256, size=(100, 8)), random.integers(0x300, 0x600, 100), "fuzz"),
    )
    mined = canc.mine(log, drive(0))
    assert sorted(settings_of(mined)) == [
        "id = 0x000, more_than = 22, within = 100 ms",
        FIXED_SETTINGS,
        'id = 0x120, payload = "?? ?? ?? FF"',
        'id = 0x700, id_mask = 0x7C0, length = 8, payload = "A5 A5 A5 A5 A5 A5 A5 A5"',
    ]
    assert causes(mined) == {"flood": "allowance", "fuzz": "varied", "one bit": "near_normal"}
    covered = {name: coverage.new for name, coverage in mined.coverage.items()}
    assert covered == {"spoof": 100, "copies": 100, "scan": 64, "flood": 1780, "one bit": 0, "fuzz": 0}
    spoof = next(own for own in mined.candidates if own.signature.attack == "spoof")
    assert (spoof.normal_frames, spoof.normal_frames_on_id, round(spoof.normal_seconds)) == (2400, 2000, 20)


def test_a_replay_and_a_fuzzed_id_have_none():
    replayed = drive(0)[:300]
    replayed = replace(replayed, label=np.ones_like(replayed.label), classes=("normal", "replay"))
    mined = canc.mine(attacked(replayed), drive(0))
    assert (mined.signatures, causes(mined)) == ([], {"replay": "replay"})
    mined = canc.mine(attacked(forged(np.random.default_rng(0).integers(256, size=(900, 8)), count=900)), drive(0))
    assert (mined.signatures, causes(mined)) == ([], {"spoof": "varied"})


def test_a_forged_byte_far_into_an_fd_frame():
    data = np.zeros((200, 64), np.uint8)
    data[:, 0] = np.random.default_rng(0).integers(256, size=200)
    normal = Frames.of(STEPS[:200] * 10_000, WHEELS, data.copy(), length=64, flags=FD)
    data[:, 40] = 0xFF
    mined = canc.mine(forged(data, count=200, length=64, flags=FD), normal)
    assert settings_of(mined) == ['id = 0x120, offset = 40, payload = "FF"']


def test_the_matcher_has_the_last_word():
    """Remote frames are in no summary of payloads or peaks, but they count towards a rate."""
    polled = Frames.of(STEPS * 100, 0x55, [0], flags=2)
    flood = forged(np.random.default_rng(0).integers(256, size=(900, 8)), 0x55, count=900, period=100)
    mined = canc.mine(flood, [drive(0), polled])
    assert mined.signatures == []
    assert "matches 978 attack-free frames" in str(mined)


def test_alarms_give_the_forgery_and_tell_of_suppression(folder):
    base = drive(1, gear=0xF6)  # which the attack-free log lacks, though the calm stretches of this one have it
    log = attacked(fixed_spoof(), base=base[(base.id != LIGHTS) | (base.time_us < 8_000_000)])
    mined = canc.mine(replace(log, label=np.zeros_like(log.label)), folder / "normal.log", folder / "rules")
    assert (settings_of(mined), causes(mined)) == ([FIXED_SETTINGS], {"suppression": "suppression"})
    assert mined.candidates[0].normal_seconds > 14


def test_the_command_appends_once_and_tries_a_file(command, folder, tmp_path):
    log, output, normal = tmp_path / "attack.csv", tmp_path / "known.cansig", folder / "normal.log"
    write_log(attacked(fixed_spoof()), log)
    mine = ("signatures", "mine", log, "--normal", normal, "-o", output)
    assert "spoof: 100 of 100 frames covered" in command(*mine).out
    written = output.read_text()
    assert json.loads(command(*mine, "--json").out)["coverage"] == {"spoof": {"frames": 100, "known": 100, "new": 0}}
    assert (output.read_text(), len(read_signatures(output))) == (written, 1)

    hidden = 'signature "all" { class = a, id = 0x240 }\nsignature "hidden" { class = a, id = 0x240, shadow = true }'
    output.write_text(f"{written}{hidden}\n")
    lines = command("signatures", "try", output, "--normal", folder / "*.log", status=1).out.splitlines()
    assert lines == [
        f"signature `{name}` matches 200 attack-free frames, the first at 0.000500 in {normal}"
        for name in ("all", "hidden")
    ]
    assert len(canc.try_signatures(str(output), drive(0).to_polars()).matches) == 2
    assert "no mistakes" in command("check", output).out
    output.write_text(f"{written}{hidden}\n{hidden}")
    assert "two signatures called `all`" in command("check", output, status=2).err
    output.write_text(f'{written}signature "b" {{ class = a, bus = "body", id = 1 }}')
    assert "name it with --artifact" in command("signatures", "try", output, "--normal", normal, status=2).err


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--alarms"], "needs the artifact"),
        (["--margin", "0"], "at least 1"),
        (["--class", "normal"], "cannot name a class"),
        (["--channel", "can0=body"], "name its artifact"),
        (["--drop-channel", "can0"], "no attack-free frame"),
    ],
)
def test_mistakes_are_explained(command, folder, arguments, error):
    log = folder / "normal.log"
    assert error in command("signatures", "mine", log, "--normal", log, *arguments, status=2).err


NUMBERS = itertools.count(1)


def report(terminal, frames, verdict="anomaly", run=None, **changes):
    columns = zip(frames.time_us.tolist(), frames.id.tolist(), frames.data, strict=True)
    rows = [
        {"time_us": time, "bus": "can0", "id": id, "length": 8, "data": data.tobytes().hex()} | changes
        for time, id, data in columns
    ]
    event = {"time_us": 0, "kind": "alarm", "rule": "early", "bus": "can0", "id": "120", "verdict": verdict}
    stored = {"number": next(NUMBERS), "terminal": terminal, "variant": "car", "received_at": 0, "run": run}
    return StoredReport.model_validate({"id": "r", "event": event, "frames": rows} | stored)


def test_liars_neither_poison_nor_starve_a_fleet(folder):
    random, spoof = np.random.default_rng(0), fixed_spoof()[:20]
    blamed = wheels(300 + 5 * STEPS, gear=0xF6)[:20]  # genuine neighbours, in a gear that the attack-free log lacks
    evidence = Frames.concatenate([spoof, forged(blamed, count=20, start=4_000_000)])
    honest = [report(name, evidence) for name in ("a", "b")]
    lies = [report("replayer", drive(0)[:64]), report("other drive", drive(2, gear=0xF6)[:64])]
    for start in range(0, 100_000_000, 1_000_000):
        lies.append(report("junk", forged(random.integers(256, size=(64, 8)), count=64, start=start), 'x" }'))
        lies.append(report("many", forged(random.integers(256, size=8), count=64, period=0)))
    for changes in ({"bus": "?"}, {"length": 64}, {"data": ""}, {"id": 0x800}, {"flags": 255}, {"flags": 8}):
        lies.append(report("absurd", spoof, **changes))
    lies += [report("clock", drive(0)[:9], time_us=time) for time in (-(1 << 63), (1 << 63) - 1)]

    mined = canc.mine_reports(lies + honest, folder / "normal.log", folder / "rules")
    best = mined.candidates[0]
    assert (settings_of(mined)[0], best.witnesses) == (FIXED_SETTINGS, 2)
    assert best.evidence == tuple(own.number for own in honest)
    assert parse_signatures(best.text, Path("candidate")) == [best.signature]
    assert len(mined.candidates) <= 1 + 2 * PROPOSALS_A_TERMINAL
    assert {own.attack for own in mined.signatures} == {"anomaly"}
    assert {"replay", "new_state", "varied", "malformed", "too_many"} <= {own.cause for own in mined.refusals}
    assert not canc.try_signatures(mined.signatures, [drive(0), drive(2, gear=0xF6)]).matches
    for decided in ("known", "rejected"):
        again = canc.mine_reports(honest, folder / "normal.log", folder / "rules", **{decided: [best.signature]})
        assert (again.candidates, again.coverage["anomaly"].known) == ([], 40 * (decided == "known"))


def test_drives_on_the_same_clock_do_not_make_genuine_frames_look_injected(folder):
    def blamed(seed, count):
        frames = drive(seed, gear=0xF6)
        return replace(frames, time_us=frames.time_us + 700 * seed)[frames.id == WHEELS][:count]

    def mined(drives, runs):
        reports = [report("a", frames, run=run) for frames, run in zip(drives, runs, strict=True)]
        return settings_of(canc.mine_reports(reports, folder / "normal.log", folder / "rules"))

    two = [blamed(2, 32), blamed(3, 32)]
    assert mined(two, "aa") == ['id = 0x120, payload = "?? ?? F6"']
    assert mined(two, "ab") == []
    assert mined([blamed(2, 1)] * 5, "abcde") == []  # one log, run five times


def test_a_road_spoof_is_caught_in_another_capture(shared):
    road = shared / "vehicles" / "road"
    mined = canc.mine(road / "train" / "correlated_signal_2.csv.gz", road / "train" / "fuzzing_1.csv.gz", trust=False)
    assert settings_of(mined) == ['id = 0x6E0, payload = "59 59 45 45 00 00 FF FF"']
    other = read_log(road / "test" / "correlated_signal_3_masquerade.csv.gz")
    unlabelled = replace(other, label=np.zeros_like(other.label))
    assert canc.try_signatures(mined.signatures, unlabelled).matches[0].frames == other.is_attack.sum()
