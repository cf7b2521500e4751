"""The operator's commands, against a real server, which some tests make lie."""

import io
import json
import re
import stat
import time

import pytest

from canc import releasing
from canc_fleet import messages as m
from canc_fleet.client import Unavailable
from canc_fleet.operator import Fleet
from canc_runtime import Frames, write_log
from canc_runtime.errors import Note
from canc_runtime.packs import PrivateKey, peek_pack, read_private_key
from tests.fleet import LAYOUT, batch, in_thread, signed_pack
from tests.updatable import BUILT_IN_ID, USUAL_ID, VARIANT, key_folder, updatable

HORN = 'signature "horn" { class = spoof, id = 0x222 }'
DOOR = 'signature "door" { class = spoof, id = 0x333 }'


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with in_thread(tmp_path) as served:
        served.terminal = served.enrol("car", VARIANT)
        yield served


@pytest.fixture
def fleet(server, command):
    return lambda *arguments, **options: command("fleet", *arguments, "--url", server.url, **options)


@pytest.fixture
def approved(fleet, tmp_path):
    def approve(text, *options):
        (tmp_path / "new.cansig").write_text(f"cansig 1\n{text}\n")
        numbers = re.findall(r"^#(\d+)", fleet("propose", "new.cansig", "--variant", VARIANT).out, re.MULTILINE)
        fleet("approve", *numbers, *options)

    return approve


@pytest.fixture
def sign(fleet, monkeypatch):
    def run(*options, answer="y\n", built=None, **expected):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        logs = [] if "--normal" in options else ["--untried"]
        return fleet(
            "sign", built or updatable().artifact.folder, "--key", updatable().key, *logs, *options, **expected
        )

    return run


def packs(server):
    return [server.call(m.GET_PACK, number=release.number) for release in server.every(m.LIST_RELEASES)]


def alarmed(pack):
    alarms = updatable().artifact.run(Frames.of([0, 1, 2], [BUILT_IN_ID, 0x222, 0x333], [0, 0, 0]), packs=pack).alarms
    return sorted(alarm.id for alarm in alarms)


def altering(monkeypatch, old, new):
    """From now on, the server's replies say `new` for `old`."""
    send = Fleet.send
    monkeypatch.setattr(Fleet, "send", lambda *given, **named: send(*given, **named).replace(old, new))


def test_enrolling_listing_and_revoking(fleet, server, tmp_path):
    out = fleet("enrol", "a", "b", "--variant", VARIANT, "-o", "tokens").out
    file = tmp_path / "tokens/a.token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert token not in out
    server.call(m.CHECK_IN, {"refusal": "bad\x1b]0;x\x07\x9b2J\n\u202e"}, token=token)
    table = fleet("list", "terminals").out
    assert r"bad\x1b]0;x\x07\x9b2J\n\u202e" in table
    assert [json.loads(line)["name"] for line in fleet("list", "terminals", "--json").out.splitlines()] == [
        "car",
        "a",
        "b",
    ]

    assert "never overwritten" in fleet("enrol", "a", "--again", "-o", file, status=2).err
    assert "409" in fleet("enrol", "a", "--variant", VARIANT, status=2).err
    assert not (tmp_path / "a.token").exists()
    assert "cannot use" in fleet("revoke", "../operators/admin", status=2).err
    assert "--variant" in fleet("enrol", "c", status=2).err
    server.call(m.CHECK_IN, {}, token=token)

    fleet("enrol", "ann", "--operator")
    fleet("revoke", "a", "--token", "ann.token")
    assert server.send(m.CHECK_IN, {}, token=token).status_code == 401
    fleet("enrol", "a", "--again")
    server.call(m.CHECK_IN, {}, token=(tmp_path / "a.token").read_text().strip())
    fleet("revoke", "ann", "--operator")
    assert "401" in fleet("list", "history", "--token", "ann.token", status=2).err
    assert "revoked" in fleet("list", "operators").out
    assert "ann" in fleet("list", "history").out


def test_an_operator_reads_more_than_a_reply_or_an_allowance_holds(command, tmp_path):
    key, names = PrivateKey(), [f"{number:0120}" for number in range(1024)]
    with in_thread(tmp_path) as served:
        served.call(m.SET_KEYS, {"keys": [key.public.hex()]}, variant=VARIANT)
        for counter in range(1, 106):  # whose names take over 16 MiB
            served.call(m.PUBLISH, signed_pack(key, counter, VARIANT, names=names), variant=VARIANT)
    with in_thread(tmp_path, rate=1) as served:
        listed = command("fleet", "list", "releases", "--url", served.url, "--token", served.operator_file).out
    assert [line.split()[0] for line in listed.splitlines()[1:]] == [f"0.0.{n}" for n in range(105, 0, -1)]


def test_releases_follow_the_decisions(fleet, server, approved, sign):
    approved(HORN)
    approved(DOOR, "--shadow")
    out = sign().out
    assert '+ live    "horn" { class = "spoof", id = 0x222 }' in out
    assert '+ shadow  "door"' in out
    assert 'built-in"' not in out
    assert alarmed(packs(server)[-1]) == ["111", "222"]

    fleet("retire", 1)
    fleet("approve", 2)
    assert "horn" not in fleet("list", "candidates").out
    changes = re.findall(r'^  (\S \w+) +"(\w+)"', sign("--archive", "of another operator").out, re.MULTILINE)
    assert changes == [("- live", "horn"), ("- shadow", "door"), ("+ live", "door")]
    assert alarmed(packs(server)[-1]) == ["111", "333"]
    assert len(fleet("list", "releases").out.splitlines()) == 3


def test_a_release_takes_what_fits_its_build(server, approved, sign):
    def steps(name, count):
        patterns = ", ".join(f"pattern({0x400 + step})" for step in range(count))
        return f'signature "{name}" {{ class = spoof, within = 1 s, sequence = [{patterns}] }}'

    approved(HORN, "--shadow", "--priority", 9)
    approved(f'signature "built-in" {{ class = spoof, id = {BUILT_IN_ID} }}')
    approved('signature "trailer" { class = spoof, bus = trailer, id = 0x444 }')
    approved(f"{steps('old', 4)}\n{steps('wide', 5)}\n{DOOR}")
    approved(steps("urgent", 2), "--priority", 1)
    out = sign().out
    assert [named.name for named in peek_pack(packs(server)[0]).notes] == ["built-in", "urgent", "old", "door"]
    assert "no room for 2 of the approved, such as #5, #1" in out
    assert "no bus in this build for 1 of the approved, such as #3" in out


def test_proposing_again_adds_only_what_differs(fleet, approved):
    for text in (HORN, HORN.replace("horn", "hooter"), DOOR.replace("door", "horn"), HORN.replace("spoof", "flood")):
        approved(text)
    listed = fleet("list", "candidates", "--json").out.splitlines()
    assert [json.loads(line)["name"] for line in listed] == ["horn", "horn (2)", "horn (3)"]


def test_nothing_is_signed_unseen(server, approved, sign, monkeypatch):
    approved(HORN)
    code = sign(answer="", status=1).out.split()[-1]
    sign(answer="n\n", status=1)
    with monkeypatch.context() as patch:
        altering(patch, b"id = 0x222", b"id = 0x223")
        assert "has changed" in sign("--confirm", code, status=2).err
    assert packs(server) == []
    sign("--confirm", code, answer="")
    assert "no change" in sign(answer="", status=1).out

    altering(monkeypatch, b"id = 0x222", b"id = 0x223")
    assert '? live    "horn" { class = "spoof", id = 0x223 }' in sign(answer="", status=1).out
    altering(monkeypatch, b"id = 0x223", b'id = 1, bus = \\"\\u001b[2J\\"')
    assert sign(status=2).err == "error: candidate #1 is not one valid signature; run `canc fleet retire 1`\n"


def test_the_server_can_neither_spend_the_counter_nor_hide_a_release(server, approved, sign, monkeypatch):
    approved(HORN)
    sign()
    layout = updatable().artifact.manifest["updates"]["layout"]
    monkeypatch.setattr(Fleet, "pack", lambda *_: signed_pack(PrivateKey(), 0xFFFFFFFE, VARIANT, layout))
    out = sign().out
    first, second = (peek_pack(data).rank for data in packs(server))
    assert "does not verify" in out
    assert f"Follows     release {first}, verified" in out
    assert f"does not offer {first}" in out
    assert 0 < second.counter - first.counter < 600


def test_a_release_outranks_those_of_other_layouts(server, sign):
    ahead = int(time.time()) + 3600
    server.call(m.SET_KEYS, {"keys": updatable().artifact.manifest["updates"]["keys"]}, variant=VARIANT)
    server.call(m.PUBLISH, signed_pack(read_private_key(updatable().key), ahead, VARIANT), variant=VARIANT)
    assert "Follows     no release" in sign().out
    assert peek_pack(packs(server)[-1]).rank == (0, 0, ahead + 1)


def test_the_key_is_checked_and_its_effect_shown_before_the_question(server, sign):
    server.call(m.CHECK_IN, {"layout": LAYOUT}, token=server.terminal)
    assert "Warning" not in sign().out
    stranger, spare = (("--key", key_folder() / f"{name}.key") for name in ("stranger", "spare"))
    assert "does not trust" in sign(*stranger, answer="", status=2).err
    shown = sign(*spare).out.partition("Sign this?")[0]
    assert "refuses the earlier roots for good" in shown
    assert "earlier keys stay trusted on 1 of the terminals, such as car" in shown
    assert "retired this key" in sign(answer="", status=2).err
    assert len(packs(server)) == 2


def test_proposing_a_shadow_signature_says_how_to_keep_it_one(fleet, tmp_path):
    (tmp_path / "trial.cansig").write_text(f"cansig 1\n{HORN.replace(' }', ', shadow = true }')}\n")
    assert "approve `horn` with --shadow" in fleet("propose", "trial.cansig", "--variant", VARIANT).err


def test_a_live_signature_must_be_quiet_on_attack_free_logs(fleet, server, approved, sign):
    approved(f'signature "noisy" {{ class = spoof, id = {USUAL_ID} }}')
    refused = sign("--normal", key_folder() / "train.log", status=2)
    assert "`noisy` matches 100 attack-free frames" in refused.out
    assert "false alarms" in refused.err
    assert packs(server) == []
    fleet("approve", 1, "--shadow")
    sign("--normal", key_folder() / "train.log")


def test_an_outside_tool_signs_and_a_refused_upload_is_kept(fleet, server, approved, sign, tmp_path):
    approved(HORN)
    sign("--key", key_folder() / "root.pub", "--unsigned", "draft")
    publish = ("publish", updatable().artifact.folder)
    assert "draft is not signed yet; give its --signature" in fleet(*publish, "draft", status=2).err
    for name, status, words in (("stranger", 2, "not this draft's signature"), ("root", 2, "other keys")):
        server.call(m.SET_KEYS, {"keys": [PrivateKey().public.hex()]}, variant=VARIANT)
        signature = read_private_key(key_folder() / f"{name}.key").sign((tmp_path / "draft").read_bytes())
        (tmp_path / "signature").write_bytes(signature)
        assert words in fleet(*publish, "draft", "--signature", "signature", status=status).err
    [kept] = tmp_path.glob("data/**/*.pack")
    fleet(*publish, kept, "--replace-keys")
    assert alarmed(packs(server)[-1]) == ["111", "222"]


def test_later_releases_keep_new_limits(command, fleet, server, approved, sign, write_spec, tmp_path, monkeypatch):
    write_log(Frames.of(range(0, 20_000_000, 10_000), USUAL_ID, [0]), tmp_path / "train.log")
    spec = write_spec(f"""data {{ train = "train.log" }}
        detector known = signatures(capacity = 2, classes = ["spoof"])
        detector rules = profile()
        detector requests = protocols()
        updates {{ variant = "{VARIANT}", limits = true,
                   keys = ["{key_folder()}/root.pub", "{key_folder()}/spare.pub"] }}""")
    command("build", spec, "-o", "built")
    profile = json.loads((tmp_path / "built/profiles/rules.json").read_text())
    profile["messages"][0]["period"] = 8_500
    (tmp_path / "newer.json").write_text(json.dumps(profile))
    shown = sign("--limits", "newer.json", built="built")
    assert "Limits      NEW, from newer.json\n  can0 100: 10.0 ms to 8.5 ms\n" in shown.out
    assert "learned the old one" not in shown.err  # `protocols` learns no period
    approved(f'{HORN}\n{DOOR}\nsignature "third" {{ class = spoof, id = 3 }}')
    monkeypatch.setattr(Fleet, "releases", lambda *_: [])
    out = sign(built="built").out
    assert "Limits      as in the last release" in out
    assert "no room for 1 of the approved, such as #3" in out
    first, second = ([s for s in peek_pack(data).sections if s.type == 2] for data in packs(server))
    assert first == second != []

    command("pack", "built", "--key", updatable().key, "--counter", int(time.time()) + 60, "-o", "bare.pack")
    assert "would drop the limits" in fleet("publish", "built", "bare.pack", status=2).err
    command("pack", "built", "--key", updatable().key, "--counter", 1, "-o", "stale.pack")
    assert fleet("publish", "built", "stale.pack", status=2).err.endswith("raise its counter\n")
    assert len(packs(server)) == 2
    assert "if that key leaked" in sign("--key", key_folder() / "spare.key", built="built", answer="", status=1).out


def test_watching_makes_candidates_and_leaves_a_rejected_one(fleet, server, monkeypatch):
    def upload(*ids, start=0):
        reports = batch(*ids, bus=bus)
        for report in reports["reports"]:
            forged = {"bus": bus, "id": USUAL_ID, "length": 1, "data": "ff"}
            report["frames"] = [forged | {"time_us": start + 100_000 * at} for at in range(20)]
        server.call(m.UPLOAD_REPORTS, reports, token=server.terminal)

    built, normal = updatable().artifact, key_folder() / "train.log"
    [bus] = built.manifest["buses"]
    upload("r1")
    assert fleet("mine", built.folder, "--normal", normal, "--trust").out.startswith("#1  candidate")
    assert "spoof" in fleet("list", "reports").out
    upload("r2", start=10_000_000)
    upload("r3")  # the frames of r1 again, which are no new evidence
    with Fleet(server.url, server.operator_file) as operator:
        newest, outages = operator.newest_report, [Unavailable("down")]

        def failing_once(variant):
            if outages:
                raise outages.pop()
            return newest(variant)

        monkeypatch.setattr(operator, "newest_report", failing_once)
        with pytest.warns(Note, match="down; trying again"):
            [(candidate, is_new)] = next(releasing.watch(operator, built.folder, normal, 0.01, trust=True)).proposed
        assert (candidate.number, candidate.state, candidate.reports, is_new) == (1, "candidate", 2, False)
        fleet("reject", 1, "--reason", "a test drive")
        assert releasing.mine(operator, built.folder, normal, trust=True).proposed == []
        operator.approve(1)
        operator.retire(1)
        assert [
            each.candidate.state for each in releasing.mine(operator, built.folder, normal, trust=True).proposed
        ] == ["retired"]
        operator.revoke("car")
        assert releasing.mine(operator, built.folder, normal, trust=True).proposed == []
