"""`canc pack`: what goes into a pack, who may sign it, and a profile's new limits."""

import json
import platform
import random
import shutil
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc.payload.checksums import Checksum
from canc.payload.fields import Field
from canc_runtime import CancError, Frames
from canc_runtime.errors import Note
from canc_runtime.packs import (
    PackError,
    Rank,
    Section,
    SectionType,
    bytes_to_sign,
    peek_pack,
    read_private_key,
    write_key_pair,
)
from tests.test_keys import openssl

MS, SECOND = 1000, 1_000_000
FASTER, SLOWER, GUARDED, STEADY = IDS = 0x100, 0x200, 0x300, 0x400
OLD, NEW = {FASTER: 40 * MS, SLOWER: 20 * MS}, {FASTER: 10 * MS, SLOWER: 700 * MS}
SPEC = """canspec 1
data { train = "%s.csv" }
updates { variant = "car", keys = ["first.pub", "second.pub"], limits = true }
detector known = signatures("built.cansig", capacity = 4)
detector rules = profile()
cascade {
  known: alert if broken
  rules: alert if broken
}
"""
BUS_BYTES, MESSAGE_BYTES = 12, 60


def drive(periods):
    chance, parts = np.random.default_rng(0), []
    for id, period in {GUARDED: 20 * MS, STEADY: 20 * MS, **periods}.items():
        times = np.arange(0, 12 * SECOND, period)
        data = np.zeros((len(times), 8), np.uint8)
        if id == GUARDED:
            data[:, :4] = chance.integers(0, 256, (len(times), 4))
            Checksum(Field(56, 8), "sum", 0).repair(data)
        parts.append(Frames.of(times + id + chance.integers(0, 200, len(times)), id, data))
    return Frames.concatenate(parts).sorted_by_time()


def signature_file(path, **ids):
    blocks = (f'signature "{name}" {{ class = spoof, id = {id}, payload = "FF" }}\n' for name, id in ids.items())
    Path(path).write_text("cansig 1\n" + "".join(blocks))
    return path


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packing")
    for name in ("first", "second", "signer", "stranger"):
        write_key_pair(folder / f"{name}.key", folder / f"{name}.pub")
    signature_file(folder / "built.cansig", built=FASTER)
    signature_file(folder / "new.cansig", new=SLOWER)
    for name, periods in (("old", OLD), ("newer", NEW)):
        canc_runtime.write_log(drive(periods), folder / f"{name}.csv")
        (folder / f"{name}.canspec").write_text(SPEC % name)
    canc.build(folder / "old.canspec", target="x86-64", output=folder / "old")
    learned = canc.build_until("train", folder / "newer.canspec").detector.rule_stages["rules"]
    (folder / "newer").write_text(learned.model_dump_json())
    return folder


@pytest.fixture(autouse=True)
def in_own_folder(home, tmp_path, monkeypatch):
    for path in home.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pack(command):
    def run(*arguments, key="first.key", output="a.canpack", status=0):
        finished = command("pack", "old", *arguments, "--key", key, "-o", output, "--json", status=status)
        return finished.err if status else json.loads(finished.out)

    return run


def replay_of(folder="old"):
    return canc_runtime.load(folder).replay()


def matched(*packs):
    """The IDs on which a forged frame gets a signature's class."""
    replay = replay_of()
    for name in packs:
        replay.load(Path(name).read_bytes())
    result = replay.run(Frames.of(np.arange(4) * MS, IDS, [255] * 8))
    return set(result.frames.id[result.verdicts == "spoof"].tolist())


def test_a_pack_adds_to_the_built_in_signatures_unless_they_are_dropped(pack):
    shown = pack("new.cansig", "built.cansig", "--shadow", signature_file("trial.cansig", trial=STEADY))
    assert [(s["name"], s["shadow"]) for s in shown["signatures"]] == [
        ("built", False),
        ("new", False),
        ("trial", True),
    ]
    assert (matched(), matched("a.canpack")) == ({FASTER}, {FASTER, SLOWER})
    pack("new.cansig", "--drop", "built")
    assert matched("a.canpack") == {SLOWER}
    with pytest.warns(Note, match="removes `new`"):
        canc.pack("old", (), "a.canpack", key="first.key", drop=True)
    pack("--drop-all")
    assert matched("a.canpack") == set()


def test_mistakes_are_refused_and_nothing_is_written(pack):
    clash, many = signature_file("clash.cansig", built=STEADY), signature_file("many.cansig", a=1, b=2, c=3, d=4)
    assert "drop the built-in one" in pack(clash, status=2)
    assert "drop the built-in one" in pack("--shadow", "built.cansig", status=2)
    assert "5 patterns, 1 of them built in, and the capacity is 4" in pack(many, status=2)
    assert "`built`" in pack("--drop", "bilt", status=2)
    assert "does not trust the key" in pack(key="stranger.key", status=2)
    assert "not a private key" in pack(key="first.pub", status=2)
    assert "shut out later packs" in pack("--counter", 4_000_000_000, status=2)
    assert "at least 1" in pack("--counter", -1, status=2)
    assert not Path("a.canpack").exists()
    key = Path("first.key").read_bytes()
    assert "choose another name" in pack(output="first.key", status=2)
    assert Path("first.key").read_bytes() == key


def test_a_live_signature_that_matches_normal_traffic_is_refused(pack):
    Path("wide.cansig").write_text(f'cansig 1\nsignature "wide" {{ class = spoof, id = {STEADY} }}')
    assert "`wide` matches 600 attack-free frames" in pack("wide.cansig", "--normal", "old.csv", status=2)
    pack("new.cansig", "--shadow", "wide.cansig", "--normal", "old.csv")


def test_the_counter_rises_by_itself_and_never_falls(pack):
    assert pack("--counter", 5)["counter"] == 5
    assert pack("--counter", 5, output="b.canpack")
    assert Path("a.canpack").read_bytes() == Path("b.canpack").read_bytes()
    assert "at least 6" in pack("--counter", 5, status=2)
    assert abs(pack()["counter"] - time.time()) < 60
    ahead = pack("--counter", int(time.time()) + 1000)["counter"]
    assert pack("--after", "a.canpack", output="c.canpack")["counter"] == ahead + 1
    assert "holds a pack of rank" in pack("--after", "b.canpack", status=2)
    with pytest.raises(CancError, match="start a new epoch"):
        canc.pack("old", key="first.key", after=Rank(0, 0, 2**32 - 1))


def test_rotation_retires_the_earlier_keys(pack, command):
    endorse = ("keygen", "--endorse", "signer.pub", "--artifact", "old", "--root")
    assert "does not trust" in command(*endorse, "stranger.key", "--epoch", 1, status=2).err
    assert "an epoch is 1 to" in command(*endorse, "first.key", "--epoch", 0, status=2).err
    command(*endorse, "first.key", "--epoch", 1)
    pack(output="root.canpack")
    assert pack("new.cansig", "--counter", 1, key="signer.key")["epoch"] == 1
    assert matched("root.canpack", "a.canpack") == {FASTER, SLOWER}
    with pytest.raises(PackError):
        matched("a.canpack", "root.canpack")
    assert "retired this key" in pack(status=2)
    assert "endorses the key" in pack("--endorsement", "signer.endorsement", key="stranger.key", status=2)
    canc.endorse("old", "stranger.pub", root="first.key", epoch=1)
    with pytest.warns(Note, match="only a higher epoch retires it"):
        canc.pack("old", "new.cansig", key="stranger.key", after="a.canpack")
    forged = Path("signer.endorsement").read_text().replace('"epoch": 1', '"epoch": 2')
    Path("forged").write_text(forged)
    assert "did not endorse" in pack("--endorsement", "forged", key="signer.key", status=2)
    assert pack("--after", "a.canpack", key="second.key", output="next.canpack")["root"] == 1
    assert matched("a.canpack", "next.canpack") == {FASTER}


def test_openssl_can_endorse_and_sign_and_agrees_with_canc(pack, command):
    endorse = ("keygen", "--endorse", "signer.pub", "--artifact", "old", "--root", "second.pub", "--epoch", 4)
    command(*endorse, "--unsigned", "claim")
    for name in ("stranger", "second"):
        openssl("pkeyutl", "-sign", "-rawin", "-inkey", f"{name}.key", "-in", "claim", "-out", f"{name}.sig")
    assert "is not second.pub's signature" in command(*endorse, "--signature", "stranger.sig", status=2).err
    command(*endorse, "--signature", "second.sig")

    assert pack("new.cansig", "--counter", 9, "--unsigned", key="signer.pub", output="draft")["state"] == "unsigned"
    openssl("pkeyutl", "-sign", "-rawin", "-inkey", "signer.key", "-in", "draft", "-out", "draft.sig")
    assert "has no signature" in command("pack", "old", "--show", "draft", status=2).err
    assert "not signed yet" in command("pack", "--show", "draft").out
    attach = ("pack", "old", "-o", "outside.canpack", "--attach", "draft")
    assert "not this draft's signature" in command(*attach, "second.sig", status=2).err
    assert "does not go with" in command(*attach, "draft.sig", "--drop-all", status=2).err
    command(*attach, "draft.sig")
    with pytest.warns(Note, match="refuses the earlier roots for good"):
        assert Path("outside.canpack").read_bytes() == canc.pack("old", "new.cansig", key="signer.key", counter=9)
    assert matched("outside.canpack") == {FASTER, SLOWER}


def test_showing_says_how_far_a_pack_was_checked(pack, command):
    pack("new.cansig", "--limits", "newer")
    shown = command("pack", "old", "--show", "a.canpack").out
    assert all(part in shown for part in ("verified, and", "100: 40.0 ms to 10.0 ms", "new (spoof)"))
    Path("b.canpack").write_bytes(Path("a.canpack").read_bytes().replace(b'"name":"built"', b'"name":"\xc2\x9b2J!"'))
    assert "does not hold" in command("pack", "old", "--show", "b.canpack", status=2).err
    shown = command("pack", "--show", "b.canpack").out
    assert "NOT VERIFIED" in shown
    assert r"\x9b2J!" in shown


def alarms(result):
    return {(event.rule, int(event.id, 16)) for event in result.alarms}


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_changed_periods_alarm_before_the_pack_and_not_after(target):
    folder = "old"
    if target != "x86-64":
        canc.build("old.canspec", target=target, output=(folder := "emulated"))
        cost = canc_runtime.load(folder).manifest["cost"]
        assert all(cost[f"{call}_instructions_bound"] for call in ("step", "poll"))
    data, frames = canc.pack("old", key="first.key", limits="newer"), drive(NEW)
    assert {("early", FASTER), ("missing", SLOWER)} <= alarms(replay_of(folder).run(frames))

    # The pack arrives in mid-drive, with every schedule running: with the release, or after it.
    for periods in (OLD, NEW):
        check_change_in_mid_drive(replay_of(folder), drive(periods), data, frames)


def check_change_in_mid_drive(replay, before, data, frames):
    change = 6 * SECOND + 5 * MS  # just after a frame, so that the next comes before its old place
    before, after = before[before.time_us < change], frames[frames.time_us >= change]
    extra = Frames.of([9 * SECOND + 3 * MS + n * 100 for n in range(3)], FASTER, [0x7F] * 8)

    def chunks():
        yield before
        replay.load(data)
        yield Frames.concatenate([after, extra]).sorted_by_time()

    results = list(replay.stream(chunks()))
    blamed = np.concatenate([result.frames.time_us[result.alerted] for result in results])
    assert blamed[blamed >= change].tolist() == extra.time_us.tolist()
    late = [event for result in results for event in result.alarms if event.time >= 7]
    assert {(event.rule, int(event.id, 16)) for event in late} == {("early", FASTER)}


def test_limits_are_carried_on_until_replaced(pack):
    def is_quiet_on(periods):
        replay = replay_of()
        replay.load(first)
        replay.load(Path("a.canpack").read_bytes())
        return not replay.run(drive(periods)).alarms

    pack("--limits", "rules=newer")
    first = Path("a.canpack").read_bytes()
    pack("new.cansig")
    assert (is_quiet_on(NEW), is_quiet_on(OLD)) == (True, False)
    pack("--limits", "old")
    assert (is_quiet_on(NEW), is_quiet_on(OLD)) == (False, True)
    canc.pack("old", (), "b.canpack", key="first.key", after=peek_pack(first).rank)
    shutil.copy("b.canpack", "a.canpack")
    assert (is_quiet_on(NEW), is_quiet_on(OLD)) == (False, True)


def test_an_outside_signer_cannot_drop_the_limits_unawares(pack):
    pack("new.cansig", "--limits", "newer")
    counter, key = int(time.time()) + 60, read_private_key("first.key")
    bare = canc.draft_pack("old", key="first.pub", counter=counter)
    with pytest.raises(CancError, match=r"would drop the limits in a\.canpack"):
        canc.finish_pack("old", bare, key.sign(bare), "a.canpack")
    restoring = canc.draft_pack("old", key="first.pub", counter=counter, limits="old")
    with pytest.warns(Note, match="removes `new`"):
        canc.finish_pack("old", restoring, key.sign(restoring), "a.canpack")


def edited_profile(edit):
    profile = json.loads(Path("old/profiles/rules.json").read_text())
    edit(profile["messages"])
    Path("edited.json").write_text(json.dumps(profile))
    return "edited.json"


def test_a_profile_that_does_not_fit_is_explained(pack):
    for edit, cause in [
        (lambda messages: messages[0].update(id="7FF"), "7FF; those need new firmware"),
        (lambda messages: messages.append(messages[0]), "lists a message twice"),
        (lambda messages: messages[0].update(period=SECOND), "`tolerance` of can0 100 is"),
        (lambda messages: messages[0].update(busy="00"), "must have 8 bytes"),
        (lambda messages: messages[0].update(period="soon"), "messages.0.period"),
    ]:
        assert cause in pack("--limits", edited_profile(edit), status=2)
    assert "no stage `known` takes limits" in pack("--limits", "known=newer", status=2)
    with pytest.warns(Note, match="lacks .* 400"):
        canc.pack("old", key="first.key", limits=edited_profile(list.pop))


def test_guards_stay_unless_the_release_changes_them_and_new_lengths_hold_at_once():
    def rules_after(edit, frames):
        replay, data = replay_of(), canc.pack("old", key="first.key", limits=edited_profile(edit))

        def chunks():
            yield frames[frames.time_us < 11 * SECOND]
            replay.load(data)
            yield frames[frames.time_us >= 11 * SECOND]

        return set().union(*map(alarms, replay.stream(chunks())))

    frames = drive(OLD)
    assert rules_after(lambda messages: messages[3].update(shortest=4, longest=4), frames) == {("length", STEADY)}
    frames.data[(frames.id == GUARDED) & (frames.time_us >= 11 * SECOND), 7] += 1
    assert rules_after(lambda messages: None, frames) == {("checksum", GUARDED)}
    with pytest.warns(Note, match="those checks go off"):
        assert not rules_after(lambda messages: messages[2]["checksum"].update(constant=1), frames)


@pytest.fixture
def with_limits():
    """Gives the trained limits' bytes, and signs a pack around any others."""
    key, model = read_private_key("first.key"), peek_pack(canc.pack("old", "new.cansig", key="first.key", limits="old"))
    table, limits, _ = model.sections

    def sign(section, counter=1):
        sections = [table, Section(SectionType.LIMITS, limits.stage, bytes(section))]
        draft = bytes_to_sign(model.endorsement, counter, model.variant, model.layout, sections)
        return draft + key.sign(draft)

    return limits.data, sign


def test_the_device_refuses_a_whole_pack_for_one_signed_limit_out_of_range(with_limits):
    (good, sign), replay = with_limits, replay_of()
    last = BUS_BYTES + 3 * MESSAGE_BYTES
    (period,) = struct.unpack_from("<I", good, last)
    wrong = [(at, "I", value) for at in (0, 4) for value in (0, 300 * SECOND + 1)] + [(8, "H", 0), (10, "H", 0)]
    wrong += [(last, "I", 0), (last, "5I", 99, 99, 99, 0, 0), (last, "5I", *[60 * SECOND + 1] * 5)]
    wrong += [(last + at, "I", value) for at in (4, 8) for value in (period // 2 - 1, 3 * period + 1, 2**31)]
    wrong += [(last + at, "I", 2 * period + 1) for at in (12, 16)]
    wrong += [(last + 20, "I", 300 * SECOND + 1), (last + 24, "I", 2**32 - 1), (last + 52, "H", 0xFFFF)]
    wrong += [(last + at, "B", value) for at, value in {54: 8, 55: 9, 56: 65, 57: 4, 58: 65, 59: 2}.items()]
    sections = [good[:-1], good[:-MESSAGE_BYTES], good + bytes(4), b""]
    for at, kind, *values in wrong:
        sections.append(bytearray(good))
        struct.pack_into("<I", sections[-1], BUS_BYTES, 14 * MS)  # in range, and must not take effect either
        struct.pack_into(f"<{kind}", sections[-1], at, *values)
    for section in sections:
        with pytest.raises(PackError):
            replay.load(sign(section))
    forged = Frames.of([12 * SECOND], SLOWER, [255] * 8)
    result = replay.run(Frames.concatenate([drive(OLD), forged]))
    assert not result.alerted[:-1].any()
    assert result.verdicts[-1] != "spoof"
    section = bytearray(good)
    struct.pack_into("<I", section, BUS_BYTES, 14 * MS)
    replay_of().load(sign(section))


def test_no_limit_in_range_trips_a_sanitizer(with_limits):
    (_, sign), chance = with_limits, random.Random(0)

    def either(*values):
        return chance.choice(values)

    def message():
        period, burst = either(0, 100, 10 * MS, 60 * SECOND, 60 * SECOND), either(0, 1, 0xFFFF)
        schedule = [*(either(period // 2, 3 * period) for _ in "tc"), *(either(0, 2 * period) for _ in "sj")]
        times = [period, *schedule, either(0, 1, 300 * SECOND), either(0, 3600 * SECOND // (burst + 1))]
        small = [either(1, 7), 0, 64, either(0, 1, 2, 3), either(0, 64), either(0, 1)]
        return struct.pack("<7I24sH6B", *times, chance.randbytes(24), burst, *small)

    names = [f"{counter}.canpack" for counter in range(1, 301)]
    for counter, name in enumerate(names, 1):
        bus = struct.pack("<2I2H", *(either(1, 300 * SECOND) for _ in "ss"), *(either(1, 0xFFFF) for _ in "er"))
        Path(name).write_bytes(sign(bus + b"".join(message() for _ in IDS), counter))
    options = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-DIDS={','.join(map(str, IDS))}"]
    assert int(run_firmware("extreme_limits.c", options, names)) > 1000


@pytest.mark.skipif(platform.machine() != "x86_64", reason="single-steps with the trap flag")
def test_step_sees_limits_and_signatures_change_together_wherever_it_interrupts(pack):
    pack("new.cansig", "--limits", edited_profile(lambda messages: messages[3].update(shortest=4, longest=4)))
    pack("--after", "a.canpack", "--limits", "old", output="b.canpack")
    options = ["-O1", "-mno-red-zone", f"-DSIGNED={SLOWER}", f"-DSHORTENED={STEADY}"]
    runs = [
        line.split() for line in run_firmware("interrupted_limits.c", options, ["a.canpack", "b.canpack"]).splitlines()
    ]
    assert [seen for seen, _ in runs] == ["00", "11", "00"]
    assert min(int(count) for _, count in runs[:2]) > 1000


def run_firmware(name, options, packs):
    sources = [Path(__file__).with_name(name), "old/src/detector.c"]
    subprocess.run(["gcc", "-w", *options, "-Iold/src", *sources, "-o", "firmware"], check=True)
    finished = subprocess.run(["./firmware", *packs], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
