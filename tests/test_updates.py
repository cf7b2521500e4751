"""A compiled detector takes a pack whole or not at all, and only one that was signed for it and is newer."""

import itertools
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc.language.checker import SpecError
from canc.signatures.model import Signatures
from canc.signatures.table import encode_table
from canc_runtime import Frames, write_log
from canc_runtime.errors import CancError
from canc_runtime.frames import SECOND
from canc_runtime.idsm import IdsmEncoder
from canc_runtime.loading import STATUSES, PackRefusedError
from canc_runtime.packs import (
    HEADER_BYTES,
    Endorsement,
    PackError,
    PrivateKey,
    Rank,
    Section,
    bytes_to_endorse,
    bytes_to_sign,
    peek_pack,
    read_private_key,
    verify,
)
from tests.interrupts import ProbedDetector
from tests.signature_sets import detector_of, machine_of
from tests.updatable import BUILT_IN_ID, CAPACITY, USUAL_ID, VARIANT, key_folder, updatable

OLD, NEW, RATE = 0x222, 0x333, 0x444
MS = 1000
TARGETS = ["x86-64", "cortex-m7"]


def signature(name, id, more=""):
    return f'signature "{name}" {{ class = spoof, id = {id:#x}{more and ", "}{more} }}\n'


def pack(text, counter=1, **contents):
    return updatable().pack(text, counter, **contents)


def key(name):
    return read_private_key(key_folder() / f"{name}.key")


def resigned(data, signer="root", root=0, epoch=0, **changes):
    """The same pack with some fields changed, and signed as `canc pack` would refuse to. An epoch gets a new key."""
    old, signing, endorsement = peek_pack(data), key(signer), Endorsement(root)
    if epoch:
        fresh = PrivateKey()
        endorsement = Endorsement(root, epoch, fresh.public, signing.sign(bytes_to_endorse(root, epoch, fresh.public)))
        signing = fresh
    fields = {"counter": old.rank.counter, "variant": old.variant, "layout": old.layout, "sections": old.sections}
    body = bytes_to_sign(endorsement, **fields | changes)
    return body + signing.sign(body)


def frames(ids, times=None):
    return Frames.of(np.zeros(len(ids), int) if times is None else times, ids, [0])


def alerted(replay):
    """Which of the test's IDs the live table matches."""
    ids = [USUAL_ID, BUILT_IN_ID, OLD, NEW]
    return set(itertools.compress(ids, replay.run(frames(ids)).alerted))


def refusal(replay, data):
    with pytest.raises(PackRefusedError) as refused:
        replay.load(data)
    return refused.value.status


@pytest.fixture(scope="module")
def old():
    return pack(signature("old", OLD), 5)


@pytest.fixture(scope="module")
def new():
    return pack(signature("new", NEW), 6)


@pytest.mark.parametrize("target", TARGETS)
def test_each_pack_replaces_the_whole_table(target, old, new):
    replay = updatable(target).artifact.replay()
    assert (replay.rank, alerted(replay)) == (None, {BUILT_IN_ID})
    assert replay.load(old).rank == replay.rank == Rank(0, 0, 5)
    assert replay.check(new).rank == Rank(0, 0, 6)
    assert (replay.rank.counter, alerted(replay)) == (5, {BUILT_IN_ID, OLD})
    replay.load(new)
    assert alerted(replay) == {BUILT_IN_ID, NEW}
    replay.load(pack("", 7, drop=True))
    assert alerted(replay) == set()


@pytest.mark.parametrize(("target", "epoch", "stride"), [("x86-64", 0, 1), ("x86-64", 1, 1), ("cortex-m7", 1, 97)])
def test_a_pack_with_any_byte_changed_or_cut_at_any_length_is_refused(target, epoch, stride, old, new):
    replay, good = updatable(target).artifact.replay(packs=old), resigned(new, epoch=epoch)
    flips = np.random.default_rng(0).integers(1, 256, len(good)).tolist()
    for at in range(0, len(good), stride):
        changed = good[:at] + bytes([good[at] ^ flips[at]]) + good[at + 1 :]
        for bad in (changed, good[:at]):
            found = refusal(replay, bad)
            assert found in ("not_a_pack", "other_format", "unknown_root", "unendorsed", "bad_signature"), "it parsed"
        assert (replay.rank.counter, alerted(replay)) == (5, {BUILT_IN_ID, OLD})
    assert refusal(replay, good + b"\0") == "bad_signature"
    assert refusal(replay, good + bytes(1 << 20)) == "not_a_pack"
    replay.load(good)
    assert alerted(replay) == {BUILT_IN_ID, NEW}


@pytest.fixture(scope="module")
def unfit(old, new):
    """Packs that a detector holding `old` must refuse, with the reason. Of each reason the emulator tries the first."""
    table, notes = peek_pack(new).sections
    stage = Signatures.model_validate_json((updatable().artifact.folder / "profiles/known.json").read_bytes())
    many = (
        detector_of([f"class = spoof, id = {n}" for n in range(CAPACITY + 1)], ["can0"]).rule_stages["known"].signatures
    )
    large = encode_table(stage.model_copy(update={"capacity": len(many)}), many, ["can0"])

    def edited(at, value):
        body = new[:at] + value + new[at + len(value) : -64]
        return body + key("root").sign(body)

    return {
        "current": [resigned(new, counter=5), old],
        "rollback": [resigned(new, counter=4), resigned(new, counter=0)],
        "other_variant": [resigned(new, variant=name) for name in (VARIANT[:-1], f"{VARIANT}s")],
        "other_layout": [resigned(new, layout="00" * 16)],
        "bad_signature": [resigned(new, "stranger"), resigned(new, "spare"), resigned(new, "root", root=1)],
        "unendorsed": [resigned(new, "stranger", epoch=1), edited(16, b"\1")],
        "unknown_root": [resigned(new, "stranger", root=root) for root in (2, 4, 255)],
        "other_format": [edited(8, b"\2")],
        "over_capacity": [resigned(new, sections=[table._replace(data=large)])],
        "unsupported": [
            resigned(new, sections=sections)
            for sections in ([table, Section(2, 0, b"")], [table, Section(9, 0, b"")], [table._replace(stage=1)])
        ],
        "malformed": [
            *(
                resigned(new, sections=sections)
                for sections in ([table, table], [], [notes], [table._replace(data=table.data[:-4])])
            ),
            edited(11, b"\1"),
            edited(HEADER_BYTES - 4, struct.pack("<I", len(new) + 1)),
            edited(HEADER_BYTES + 2, b"\1"),
            *(edited(HEADER_BYTES + 4, struct.pack("<I", length)) for length in (len(new), 2**32 - 1, 2**32 - 8)),
        ],
    }


@pytest.mark.parametrize(("target", "most"), [("x86-64", None), ("cortex-m7", 1)])
def test_a_signed_pack_that_does_not_fit_is_refused_for_its_own_reason(target, most, old, unfit):
    replay = updatable(target).artifact.replay(packs=old)
    for status, packs in unfit.items():
        for data in packs[:most]:
            assert refusal(replay, data) == status
            assert (replay.rank.counter, alerted(replay)) == (5, {BUILT_IN_ID, OLD})


@pytest.mark.parametrize("target", TARGETS)
def test_a_new_epoch_or_root_retires_the_keys_before_it(target, old, new):
    last = 2**32 - 1
    replay = updatable(target).artifact.replay(packs=resigned(new, counter=last))
    replay.load(resigned(old, epoch=1, counter=0))
    assert refusal(replay, resigned(new, counter=last)) == "retired"
    replay.load(resigned(old, "spare", root=1, counter=0))
    assert refusal(replay, resigned(new, epoch=last, counter=last)) == "retired"
    assert (replay.rank, alerted(replay)) == (Rank(1, 0, 0), {BUILT_IN_ID, OLD})


def test_a_floor_refuses_older_packs_after_a_reset_and_only_rises(old, new):
    replay = updatable().artifact.replay()
    replay.set_floor(Rank(0, 0, 6))
    replay.set_floor(Rank(0, 0, 1))
    with pytest.raises(PackError, match=r"its rank is 0\.0\.5, and this detector has reached 0\.0\.6"):
        replay.load(old)
    assert (replay.rank, alerted(replay)) == (None, {BUILT_IN_ID})
    replay.load(new)
    replay.set_floor(Rank(0, 1, 0))
    assert (refusal(replay, resigned(old, counter=9)), alerted(replay)) == ("retired", {BUILT_IN_ID, NEW})


@pytest.mark.parametrize(("part", "status"), [(slice(HEADER_BYTES, -64), "changed"), (slice(None), "bad_signature")])
def test_a_buffer_that_changes_after_it_was_verified_is_refused(part, status, old, new, monkeypatch):
    replay, other = updatable().artifact.replay(), resigned(old, variant="other")
    buffer = bytearray(new)
    assert len(other) == len(new)

    def verify_then_overwrite(*arguments):
        holds = verify(*arguments)
        buffer[part] = other[part]
        return holds

    monkeypatch.setattr("canc_runtime.machine.verify", verify_then_overwrite)
    assert (refusal(replay, buffer), alerted(replay)) == (status, {BUILT_IN_ID})


def test_a_verifier_that_fails_accepts_nothing(old, monkeypatch):
    monkeypatch.setattr("canc_runtime.machine.verify", lambda *_: 1 / 0)
    assert refusal(updatable().artifact.replay(), old) == "bad_signature"


def test_step_meets_the_whole_old_or_new_table_at_every_instruction_of_load():
    rate = signature("rate", RATE, "more_than = 1, within = 1 s")
    after = pack(signature("new", NEW) + signature("slower", RATE, "more_than = 3, within = 1 s"), 3)
    detector = ProbedDetector(updatable("cortex-m7").artifact, [OLD, NEW, RATE])
    for counter, id in enumerate([USUAL_ID, OLD], 1):  # the spare bank keeps another table, and progress
        detector.load(pack(signature("old", id) + rate, counter))
        detector.interrupt()
    detector.seen.clear()
    with detector.interrupted():
        detector.load(after)
    for _ in range(4):
        detector.interrupt()
    runs = [(verdicts, len(list(run))) for verdicts, run in itertools.groupby(detector.seen)]
    assert [verdicts for verdicts, _ in runs] == [(True, False, True), (False, True, False), (False, True, True)]
    assert runs[0][1] > 1000
    assert runs[1][1] == 3, "the new rate did not start from nothing"


def test_no_shadow_match_is_lost_or_told_twice_wherever_step_interrupts_poll():
    detector = ProbedDetector(updatable("cortex-m7").artifact, [NEW])
    detector.load(pack(signature("trial", NEW, "shadow = true")))
    with detector.interrupted():
        events = [detector.poll(2 * SECOND)]
    events += [detector.poll(seconds * SECOND) for seconds in (4, 6)]
    assert [event["id"] for event in events if event] == [NEW, NEW]
    assert sum(event["frames"] for event in events if event) == len(detector.seen)


def test_queued_and_ongoing_alarms_keep_the_names_of_their_own_pack():
    packs = {
        0.002: pack(signature("first", BUILT_IN_ID), drop=True),
        0.005: pack(signature("second", BUILT_IN_ID), 2, drop=True),
    }
    result = updatable().artifact.run(frames([BUILT_IN_ID] * 7, np.arange(7) * MS), packs=packs)  # before any poll
    assert result.alerted.all()
    assert [(event.time_us, event.message, event.frames) for event in result.alarms] == [
        (0, "matches built-in", 1),
        (2 * MS, "matches first of pack 0.0.1", 1),
        (5 * MS, "matches second of pack 0.0.2", 1),
    ]
    assert sum(event.observed for event in result.events if event.rule == "held_back") == 4


def test_a_flood_of_shadow_matches_is_counted_and_costs_no_alarm():
    ids = list(range(0x300, 0x300 + CAPACITY - 1))
    trial = pack("".join(signature(f"s{id:X}", id, "shadow = true") for id in ids))
    flood = frames(np.resize([*ids, BUILT_IN_ID], 4000), np.arange(4000) * MS)
    artifact = updatable().artifact
    plain, result = (
        artifact.run(flood, packs=pack("")),
        artifact.run(flood, packs={0: trial, 3: resigned(trial, counter=2)}),
    )
    assert np.array_equal(result.label, plain.label)
    assert artifact.run(flood, packs=trial).alarms == plain.alarms
    shadows = [event for event in result.events if event.rule == "shadow"]
    assert not any(event.is_alarm for event in shadows)
    for id in ids:
        own = [event for event in shadows if event.id == f"{id:X}"]
        assert sum(event.frames for event in own) == 4000 // CAPACITY
        assert {event.message.split("matched ")[1] for event in own} == {
            f"s{id:X} (spoof) of pack 0.0.{n}" for n in (1, 2)
        }
    replay = artifact.replay(packs=trial)
    replay.extend(flood[: 2 * SECOND // MS])
    assert 6 <= sum(event.rule == "shadow" for event in replay.take_events()) <= 8
    assert IdsmEncoder(artifact.machine).encode(shadows[0])[3:7] == struct.pack(">HH", 0x801D, shadows[0].frames)


def test_a_built_in_shadow_signature_reports_without_an_updates_block():
    detector = detector_of([f"class = spoof, id = {OLD}, shadow = true", f"class = spoof, id = {NEW}"], ["can0"], 2)
    replay = canc_runtime.replay.Replay(machine_of(detector, "x86-64"), detector.interface)
    result = replay.run(frames([OLD, OLD, NEW]))
    assert result.alerted.tolist() == [False, False, True]
    assert [event.message for event in result.events] == ["matches 1", "2 frame(s) would have matched 0"]
    with pytest.raises(CancError, match="add an `updates` block"):
        replay.load(b"")


def test_a_scheduled_pack_that_cannot_load_is_refused_before_any_frame(old, tmp_path):
    (tmp_path / "cut.pack").write_bytes(old[:-1])
    with pytest.raises(PackError, match="cut short"):
        updatable().artifact.stream(frames([OLD]), packs={3600: tmp_path / "cut.pack"})


def test_the_other_tools_work_on_such_a_detector(old, tmp_path, command):
    host, device = (updatable(target).artifact for target in TARGETS)
    device.self_test()
    cost = device.manifest["cost"]
    assert cost["worst_step_instructions"] <= cost["step_instructions_bound"]
    assert min(cost["verifier_flash_bytes"] - cost["flash_bytes"], cost["load_stack_bytes"] - cost["stack_bytes"]) > 0
    assert host.manifest["updates"] == device.manifest["updates"]
    write_log(frames([OLD]), tmp_path / "a.log")
    assert "matches old of pack 0.0.5" in str(canc.explain(host, tmp_path / "a.log", packs=old))
    assert "verifier_flash_bytes" in command("diff", host.folder, device.folder, status=1).out


def test_the_layout_follows_what_a_packs_numbers_mean():
    updates = canc.check(updatable().key.with_name("tiny.canspec")).updates

    def layout(text="class = spoof, id = 1", buses=("a", "b"), capacity=4, **changes):
        detector = replace(detector_of([text], buses, capacity), **{"updates": updates} | changes)
        return detector.interface["updates"]["layout"]

    assert layout() == layout("class = spoof, id = 2") == layout(prefix="other")
    assert len({layout(), layout("class = flood, id = 1"), layout(buses=("b", "a")), layout(capacity=5)}) == 4


def test_status_names_follow_the_c_enum():
    header = (Path(canc_runtime.__file__).parent / "c/canc_pack.h").read_text()
    assert [name.lower() for name in re.findall(r"^  CANC_PACK_(\w+)", header, re.MULTILINE)] == list(STATUSES)


KNOWN, SOUND = "detector known = signatures()", 'variant = "car", keys = "@root.pub"'


@pytest.mark.parametrize(
    ("stages", "settings", "message"),
    [
        (KNOWN, 'variant = "car", keys = ["@root.key"]', "holds a private key"),
        (KNOWN, 'variant = "car", keys = ["@root.pub", "@root.pub"]', "keys 1 and 2 are the same key"),
        (KNOWN, 'variant = "car", keys = [' + 4 * '"@root.pub", ' + '"@spare.pub"]', "at most 4 root keys"),
        (KNOWN, 'variant = "car", keys = ["weak.pub"]', "weak"),
        (KNOWN, 'variant = "car", keys = ["test.canspec"]', "not a public key"),
        (KNOWN, 'variant = "car", keys = ["none.pub"]', "no file matches"),
        (KNOWN, 'variant = "car", keys = []', "cannot be empty"),
        (KNOWN, 'variant = "a */ b", keys = "@root.pub"', "cannot name a variant"),
        (KNOWN, f"{SOUND}, limits = true", "are a profile's"),
        ("detector rules = profile()", SOUND, "the cascade has none"),
        (f"{KNOWN}\ndetector more = signatures()", SOUND, "there are known, more"),
        (
            f"{KNOWN}\ndetector rules = profile()\ncascade {{ known: pass if clean, rules: alert if broken }}",
            SOUND,
            "never alerts",
        ),
    ],
)
def test_mistakes_in_the_block(stages, settings, message, write_spec, tmp_path):
    identity = "MCowBQYDK2VwAyEAAQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
    (tmp_path / "weak.pub").write_text(f"-----BEGIN PUBLIC KEY-----\n{identity}\n-----END PUBLIC KEY-----\n")
    block = f"updates {{ {settings} }}".replace("@", f"{key_folder()}/")
    with pytest.raises(SpecError) as raised:
        canc.check(write_spec(f"data {{ train = simulate(1 s) }}\n{stages}\n{block}"))
    (mistake,) = raised.value.diagnostics
    assert message in mistake.cause
