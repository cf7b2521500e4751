"""`canc run --pack` and `--fleet`, against the real server and against one on loopback that misbehaves on request."""

import json
import resource
import shutil
import signal
import socket
import stat
import threading
import time
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import can
import numpy as np
import pytest

from canc_fleet import messages
from canc_fleet.client import TIMEOUT_SECONDS, Client, Unavailable
from canc_fleet.terminal import Shelf, Terminal, errand
from canc_fleet.terminal.evidence import Evidence
from canc_runtime import CancError, Event, Frames, Result, write_log
from canc_runtime.errors import Note
from canc_runtime.frames import SECOND
from canc_runtime.packs import PrivateKey, peek_pack
from tests.fleet import in_thread
from tests.updatable import BUILT_IN_ID, USUAL_ID, VARIANT, updatable

HORN_ID = 0x222
HORN = f'signature "horn" {{ class = spoof, id = {HORN_ID:#x} }}'
WAIT = 60  # for the server, which is spent only if a test is failing
PRIVATE, FORGED = [0x5E] * 8, [0xBA] * 8


class MockServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reports, self.check_ins, self.uploads, self.fetches = [], [], [], 0
        self.pack = self.rank = None
        self.refuse = lambda reports: None  # gives a status, and perhaps a Retry-After

    def offer(self, pack, rank=None):
        self.pack, self.rank = pack, rank or peek_pack(pack).rank

    def rules(self):
        return [report["event"]["rule"] for report in self.reports]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.answer(self.server.pack)

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("check-in"):
            server.check_ins.append(body)
            release = server.pack and {"rank": server.rank, "size": len(server.pack)}
            return self.answer({"name": "a", "variant": VARIANT, "release": release})
        refuse = server.refuse
        server.uploads.append(time.monotonic())
        if refusal := refuse(body["reports"]):
            return self.answer({"detail": "no"}, *refusal)
        server.reports += body["reports"]
        return self.answer({"stored": len(body["reports"]), "duplicates": 0})

    def answer(self, content, status=200, retry_after=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def offline():
    """A port that is ours, and refuses."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def token(tmp_path):
    (tmp_path / "a.token").touch(0o600)
    (tmp_path / "a.token").write_text("t" * 32)
    return tmp_path / "a.token"


@pytest.fixture
def run(command, tmp_path, state, token):
    def run(url, frames, *options, status=0):
        write_log(frames, tmp_path / "drive.log")
        fleet = ["--fleet", url, "--token", token, "--state", state, "--wait", WAIT] if url else []
        return command("run", updatable().artifact.folder, tmp_path / "drive.log", *fleet, *options, status=status)

    return run


@pytest.fixture
def terminal(state, token, monkeypatch):
    """Opens one that retries quickly. Its `notes` has what it said."""
    monkeypatch.setattr(errand, "FIRST_RETRY_SECONDS", 0.05)

    @contextmanager
    def opened(url, wait=WAIT, **settings):
        with (
            warnings.catch_warnings(record=True, action="always", category=Note) as notes,
            Terminal(updatable().artifact, url, token, state, wait=wait, **settings) as terminal,
        ):
            terminal.notes = lambda: "\n".join(str(note.message) for note in notes)
            yield terminal

    return opened


def drive(id=None, times=(SECOND,)):
    usual = Frames.of(range(0, max(times) + SECOND, 100_000), USUAL_ID, PRIVATE)
    return Frames.concatenate([usual, Frames.of(times, id, FORGED)]).sorted_by_time() if id else usual


def alarms(count):
    return drive(BUILT_IN_ID, [n * 1_100_000 for n in range(count)])


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def follow_until(updates, condition):
    events = []
    until(lambda: events.extend(next(updates).events) or condition(events))
    return events


def send(channel, id, data=FORGED):
    with can.Bus(channel, "virtual") as bus:
        bus.send(can.Message(arbitration_id=id, is_extended_id=False, data=data))


def test_a_pack_from_a_file(run, command, tmp_path):
    (path := tmp_path / "one.pack").write_bytes(updatable().pack(HORN))
    assert "ALARM" not in run(None, drive(HORN_ID)).out
    assert "matches horn" in run(None, drive(HORN_ID), "--pack", path).out

    done = threading.Event()

    def keep_sending():
        while not done.wait(0.02):
            send("pack", HORN_ID)

    threading.Thread(target=keep_sending).start()
    try:
        live = command("run", updatable().artifact.folder, "--bus", "virtual:pack", "--duration", 0.5, "--pack", path)
    finally:
        done.set()
    assert "matches horn" in live.out

    path.write_bytes(path.read_bytes()[:-1])
    assert f"{path}: the pack is refused" in run(None, drive(HORN_ID), "--pack", path, status=2).err


def test_options_that_do_not_go_together(run, offline, state):
    for url, options, message in (
        (None, ["--hold"], "--hold is only for --fleet"),
        (None, ["--fleet", offline], "--fleet needs --token"),
        (offline, ["--pack", "x"], "either --pack or --fleet"),
        (offline, ["--evidence-frames", 65], "must be from 0 to 64"),
        (offline, ["--check-in", "nan"], "must be from 0.1"),
    ):
        assert message in run(url, drive(), *options, status=2).err
    assert not state.exists()


@pytest.mark.parametrize("chunk", [7, 1000])
def test_reports_hold_each_alerted_frame_once_and_no_other(terminal, server, chunk):
    times = list(range(SECOND + 5, 3_500_000, 50_000))
    frames = drive(BUILT_IN_ID, times)
    with terminal(server.url) as opened:
        results = list(opened.stream(frames[at : at + chunk] for at in range(0, len(frames), chunk)))
    events = [event for result in results for event in result.events]
    assert server.rules() == [event.rule for event in events] == ["signature"] * 3 + ["held_back"]
    assert [len(report["frames"]) for report in server.reports] == [1, 20, 20, 9]
    given = [frame for report in server.reports for frame in report["frames"]]
    assert [(f["time_us"], f["id"], f["data"]) for f in given] == [(t, BUILT_IN_ID, "ba" * 8) for t in times]


@pytest.mark.parametrize(
    ("rule", "id", "expected"),
    [("score", "001", [1]), ("score", "00000001", []), ("unknown_id", "001", [1, 4]), ("window", None, [1, 4, 5])],
)
def test_evidence_is_of_the_alarms_own_cause(rule, id, expected):
    rows = [  # time, ID, bus, label, stage
        (-3 * SECOND, 1, 0, 1, 0),
        (0, 1, 0, 0, 0),
        (1, 1, 0, 1, 0),
        (2, 1, 0, 2, 0),
        (3, 1, 0, 1, 1),
        (4, 2, 0, 1, 0),
        (5, 1, 1, 1, 0),
        (7, 1, 0, 1, 0),
    ]
    time_us, ids, bus, label, stage = np.array(rows).T
    frames = Frames.of(time_us, ids, FORGED, bus=bus, buses=("body", "chassis"))
    result = Result(frames, label.astype("u1"), stage.astype("u1"), label, [], ("normal", "anomaly", "spoof"))
    event = Event(6, "alarm", rule, "body", id, "\0\ud800" * 200, "first", "anomaly", 0, 0, "", 1, "x" * 2000)
    (report,) = Evidence(["first", "second"], 32).reports([event], [], [result], None)
    assert [frame.time_us for frame in report.frames] == expected


def test_evidence_can_be_withheld(run, server):
    run(server.url, alarms(2), "--evidence-frames", 0)
    assert [report["frames"] for report in server.reports] == [[], []]


def test_reports_wait_on_disk_for_their_owner_alone(run, offline, server, state):
    said = run(offline, alarms(3))
    assert said.out.count("ALARM") == 3
    assert "0 reports sent, 3 queued, 0 lost" in said.err
    assert "will be tried again" in said.err
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (state, *state.iterdir())} == {0}
    assert "3 reports sent, 0 queued" in run(server.url, drive()).err
    assert "0 reports sent, 0 queued" in run(server.url, drive()).err
    assert [report["event"]["time_us"] for report in server.reports] == [0, 1_100_000, 2_200_000]


def test_a_lost_acknowledgement_duplicates_nothing(terminal, tmp_path, monkeypatch):
    send_request, uploads = Client.send, []

    def lose_the_first_receipt(client, method, path, *arguments, **options):
        reply = send_request(client, method, path, *arguments, **options)
        if path.endswith("/reports"):
            uploads.append(json.loads(reply))
            if len(uploads) == 1:
                raise Unavailable("the line dropped")
        return reply

    monkeypatch.setattr(Client, "send", lose_the_first_receipt)
    with in_thread(tmp_path) as fleet:
        fleet.enrol("a", VARIANT)
        with terminal(fleet.url) as opened:
            list(opened.stream(alarms(3)))
            until(lambda: opened.sent == 3)
        assert uploads == [{"stored": 3, "duplicates": 0}, {"stored": 0, "duplicates": 3}]
        assert len(list(fleet.every(messages.LIST_REPORTS))) == 3


def test_a_kill_during_an_upload_loses_no_alarm_that_was_shown(run, start_command, server, state, token, tmp_path):
    write_log(alarms(40), tmp_path / "long.log")
    killed = threading.Event()
    server.refuse = lambda _: killed.wait(60) and (503,)
    fleet = ["--fleet", server.url, "--token", token, "--state", state, "--wait", str(WAIT)]
    with start_command("run", updatable().artifact.folder, tmp_path / "long.log", *fleet) as process:
        shown = [process.stdout.readline() for _ in range(40)]
        until(lambda: server.uploads)
        process.kill()
    killed.set()
    server.refuse = lambda _: None
    assert process.returncode == -signal.SIGKILL
    run(server.url, drive())
    assert [f"{report['event']['time_us'] / SECOND:.6f}" for report in server.reports] == [s.split()[0] for s in shown]


def test_a_server_that_never_answers_does_not_hold_up_a_live_bus(terminal):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        artifact = updatable().artifact  # which may have to be built
        started = time.monotonic()
        with (
            terminal(f"http://127.0.0.1:{mute.getsockname()[1]}", wait=0) as opened,
            artifact.listen("virtual:mute") as listener,
        ):
            send("mute", BUILT_IN_ID)
            follow_until(opened.follow(listener), lambda events: any(event.is_alarm for event in events))
        assert opened.waiting == 1
        assert time.monotonic() - started < TIMEOUT_SECONDS


def test_retries_back_off_and_heed_the_server(terminal, server):
    answers = [(503,), (503,), (401,), (503,), (429, 1)]
    server.refuse = lambda _: answers.pop(0) if answers else None
    with terminal(server.url) as opened:
        list(opened.stream(alarms(2)))
        until(lambda: opened.sent == 2)
    gaps = [after - before for before, after in pairwise(server.uploads)]
    assert all(gap >= least for gap, least in zip(gaps, [0.025, 0.05, 0.1, 0.2, 1], strict=True))
    assert opened.notes().count("sending reports failed") == opened.notes().count("works again") == 1


@pytest.mark.parametrize("status", [413, 422, 500])
def test_one_bad_report_does_not_block_the_rest(terminal, server, status):
    server.refuse = lambda reports: (status,) if any(r["event"]["time_us"] == 1_100_000 for r in reports) else None
    with terminal(server.url) as opened:
        list(opened.stream(alarms(4)))
        until(lambda: opened.sent == 3)
    kept = status == 500
    assert (opened.waiting, opened.lost) == (kept, not kept)
    assert server.rules() == ["signature"] * 3 + ["reports_lost"] * (not kept)


def test_a_full_queue_drops_from_the_commonest_kind_and_says_how_many(run, offline, server):
    server.offer(updatable().pack(HORN.replace("}", ", shadow = true }")))
    run(server.url, drive())
    run(offline, drive(HORN_ID))
    said = run(offline, alarms(100), "--queue-bytes", 16384).err
    assert "the queue is full" in said
    run(server.url, drive())
    shadow, *kept, loss = server.reports
    assert (shadow["event"]["rule"], loss["event"]["rule"]) == ("shadow", "reports_lost")
    assert f"{loss['event']['observed']:.0f} lost" in said
    assert len(kept) + loss["event"]["observed"] == 100
    assert kept[-1]["event"]["time_us"] == 99 * 1_100_000
    assert 12_000 < len(json.dumps(kept, separators=",:")) <= 16384


def test_a_full_disk_stops_neither_detection_nor_an_update(terminal, server, state):
    server.offer(updatable().pack(HORN))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with terminal(server.url) as opened:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            (result,) = opened.stream(drive(HORN_ID))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (len(result.alarms), opened.lost) == (1, 1)
        until(lambda: server.reports)
    assert "reports are being lost" in opened.notes()
    assert server.rules() == ["reports_lost"]
    assert Shelf(state).newest() == {"loaded": (0, 0, 1)}


def test_a_folder_has_one_terminal_and_a_version(run, terminal, offline, state, token):
    state.mkdir()
    (state / "thesis.tex").touch()
    assert "holds other files" in run(offline, drive(), status=2).err
    (state / "thesis.tex").unlink()
    run(offline, drive(), "--token", shutil.copy(token, state))
    with terminal(offline):
        assert "another terminal is running" in run(offline, drive(), status=2).err
    (state / "reports.sqlite").write_bytes(np.random.default_rng(0).bytes(8192))
    said = run(offline, alarms(1)).err
    assert "is damaged" in said
    assert "1 queued" in said
    (state / "terminal.json").write_text('{"format": "canc-terminal", "version": 2}')
    assert "format version 2" in run(offline, drive(), status=2).err


def test_an_update_outlasts_a_restart_and_is_not_rolled_back(run, server, offline, state):
    older, newer = updatable().pack(counter=1), updatable().pack(HORN, counter=2)
    server.offer(newer)
    assert "matches horn" in run(server.url, drive(HORN_ID)).out
    assert server.check_ins[-1]["loaded"] == server.reports[0]["loaded"] == [0, 0, 2]
    assert "matches horn" in run(offline, drive(HORN_ID)).out

    (state / "loaded-0.0.2.pack").write_bytes(newer[:100])
    server.offer(older, rank=(0, 0, 3))
    said = run(server.url, drive(BUILT_IN_ID))
    assert "matches built-in" in said.out
    assert "the saved version 0.0.2 does not load" in said.err
    assert "it is older" in server.check_ins[-1]["refusal"]
    assert server.check_ins[-1]["loaded"] is None

    server.offer(newer)
    assert "matches horn" in run(server.url, drive(HORN_ID)).out
    assert (state / "loaded-0.0.2.pack").read_bytes() == newer


@pytest.mark.parametrize("hold", [[], ["--hold"]])
def test_a_bad_pack_is_refused_and_the_server_is_told(run, server, state, hold):
    good, fresh = updatable().pack(HORN, counter=2), updatable().pack(counter=3)
    server.offer(good)
    run(server.url, drive())
    for pack, reason in (
        (fresh.replace(b"built-in", b"built-on"), "signature does not hold"),
        (fresh[:-64] + PrivateKey().sign(fresh[:-64]), "signature does not hold"),
        (b"<html>", "not a pack"),
        (updatable().pack(counter=1), "it is older"),
    ):
        server.offer(pack, rank=(0, 0, 3))
        server.fetches = 0
        said = run(server.url, drive(HORN_ID), *hold)
        assert "matches horn" in said.out
        assert reason in said.err
        assert reason in server.check_ins[-1]["refusal"]
        assert (server.check_ins[-1]["loaded"], server.fetches) == ([0, 0, 2], 1)
        assert [path.read_bytes() for path in state.glob("*.pack")] == [good]


def test_shadow_matches_are_reported_as_such(run, server):
    server.offer(updatable().pack(HORN.replace("}", ", shadow = true }")))
    assert "ALARM" not in run(server.url, drive(HORN_ID)).out
    (report,) = server.reports
    assert (report["event"]["kind"], report["event"]["rule"], report["frames"]) == ("status", "shadow", [])
    assert "horn" in report["event"]["message"]


def test_a_live_bus_reports_at_once_and_updates_between_frames(terminal, server):
    with terminal(server.url, check_in=0.1) as opened, updatable().artifact.listen("virtual:fleet") as listener:
        updates = opened.follow(listener)
        for id, data in ((USUAL_ID, PRIVATE), (HORN_ID, PRIVATE), (BUILT_IN_ID, FORGED)):
            send("fleet", id, data)
        follow_until(updates, lambda _: server.reports)
        server.offer(updatable().pack(HORN))
        follow_until(updates, lambda _: opened.loaded)
        send("fleet", HORN_ID)
        follow_until(updates, lambda _: len(server.reports) == 2)
    assert [(r["loaded"], [(f["id"], f["data"]) for f in r["frames"]]) for r in server.reports] == [
        (None, [(BUILT_IN_ID, "ba" * 8)]),
        ([0, 0, 1], [(HORN_ID, "ba" * 8)]),
    ]


def test_the_command_joins_a_live_bus_to_the_fleet(command, server, state, token):
    server.offer(updatable().pack(HORN))
    fleet = ["--fleet", server.url, "--token", token, "--state", state, "--wait", WAIT]
    said = command("run", updatable().artifact.folder, "--bus", "virtual:quiet", "--duration", 0.1, *fleet)
    assert "loaded version 0.0.1" in said.err


def test_a_running_terminal_holds_an_update_until_it_is_accepted(terminal, command, server, state):
    def decide(*arguments, status=0):
        return command("terminal", arguments[0], state, *arguments[1:], status=status)

    server.offer(updatable().pack(counter=1))
    with (
        terminal(server.url, hold=True, check_in=0.1) as opened,
        updatable().artifact.listen("virtual:hold") as listener,
    ):
        updates = opened.follow(listener)

        def wait_for_status(field, value):
            follow_until(updates, lambda _: server.check_ins and server.check_ins[-1][field] == value)

        wait_for_status("held", [0, 0, 1])
        decide("reject", "0.0.1")
        wait_for_status("refusal", "version 0.0.1 was rejected at the terminal")
        server.offer(updatable().pack(HORN, counter=2))
        wait_for_status("held", [0, 0, 2])
        assert (opened.loaded, server.fetches) == (None, 2)
        assert "+ horn (spoof)" in decide("show").out
        assert "holds 0.0.2, so 0.0.1 is not accepted" in decide("accept", "0.0.1", status=2).err
        decide("accept", "0.0.2")
        wait_for_status("loaded", [0, 0, 2])
        send("hold", HORN_ID)
        follow_until(updates, lambda events: any("horn" in event.message for event in events))
    assert Shelf(state).listing() == [("loaded", (0, 0, 2))]


def test_a_held_update_survives_a_restart_and_is_verified_again(run, server, offline, state):
    server.offer(updatable().pack(HORN))
    assert "ALARM" not in run(server.url, drive(HORN_ID), "--hold").out
    assert "ALARM" not in run(offline, drive(HORN_ID), "--hold").out
    (state / "held-0.0.1.pack").write_bytes(server.pack[:-1] + bytes([server.pack[-1] ^ 1]))
    Shelf(state).accept("0.0.1")
    assert "signature does not hold" in run(offline, drive(HORN_ID), "--hold").err

    run(server.url, drive(), "--hold")
    Shelf(state).accept("0.0.1")
    assert "matches horn" in run(offline, drive(HORN_ID), "--hold").out
    with pytest.raises(CancError, match="is not a terminal's folder"):
        Shelf(state.parent)


def test_a_terminal_says_what_a_pack_takes_from_the_build(run, command, server, state):
    server.offer(updatable().pack(HORN, drop=True))
    run(server.url, drive(), "--hold")
    assert "  + horn (spoof)\n  - built-in (spoof)\n" in command("terminal", "show", state).out
    assert "1 live, 0 shadow, without the built-in `built-in`\n" in run(server.url, drive()).err
    server.offer(updatable().pack(counter=2))
    assert "from the server: 1 live, 0 shadow\n" in run(server.url, drive()).err


def test_each_run_marks_its_reports(run, server):
    run(server.url, alarms(2))
    run(server.url, alarms(2))
    assert list(Counter(report["run"] for report in server.reports).values()) == [2, 2]


def test_a_slip_neither_destroys_nor_prints_a_secret(run, command, offline, state, tmp_path):
    secret = tmp_path / "secret"
    for text in (updatable().key.read_text(), f"canc_operator_{'x' * 43}\n"):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            secret.write_text(text, encoding, newline="\r\n")
            assert "is never overwritten" in run(None, drive(), "--verdicts", secret, status=2).err
            assert secret.read_text(encoding) == text
            for arguments in (("check", secret), ("signatures", "try", secret, "--normal", tmp_path / "drive.log")):
                said = command(*arguments, status=2).err
                assert "does not belong here" in said
                assert max(text.splitlines(), key=len) not in said
    (authority := tmp_path / "ca.pem").write_text("certificates")
    assert "also an input" in run(offline, drive(), "--ca", authority, "--verdicts", authority, status=2).err
    assert "terminal's own files" in run(offline, drive(), "--verdicts", state / "reports.sqlite", status=2).err


def test_a_new_build_forgets_the_versions_of_the_old(run, server, state):
    run(server.url, drive())
    marker = json.loads((state / "terminal.json").read_text())
    marker["updates"]["layout"] = "00" * 16
    (state / "terminal.json").write_text(json.dumps(marker))
    (state / "loaded-0.0.9.pack").write_bytes(b"a pack of the old build")
    server.offer(updatable().pack(HORN))
    said = run(server.url, drive(HORN_ID))
    assert "removed version 0.0.9" in said.err
    assert "matches horn" in said.out


def test_a_terminal_of_the_wrong_variant_tells_the_server(tmp_path, state):
    with in_thread(tmp_path) as fleet:
        fleet.enrol("a", "mistyped")
        terminal = Terminal(updatable().artifact, fleet.url, fleet.token_file("a"), state, wait=WAIT)
        with pytest.warns(Note, match="no release will fit"), terminal:
            list(terminal.stream(Frames.of([0], USUAL_ID, [0])))
        assert "enrolled for the variant mistyped" in fleet.call(messages.GET_TERMINAL, name="a").status.refusal
