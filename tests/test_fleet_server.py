"""The fleet server, over real sockets on loopback, on SQLite and on PostgreSQL."""

import asyncio
import datetime
import hashlib
import ipaddress
import itertools
import json
import socket
import sqlite3
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from canc_fleet import messages as m
from canc_fleet.server import tables
from canc_fleet.server.database import VERSION_TABLE, Database
from canc_fleet.server.nesting import nests_too_deeply
from canc_runtime.errors import CancError
from canc_runtime.packs import MAX_PACK_BYTES, PrivateKey
from tests.fleet import LAYOUT, batch, in_process, in_thread, postgresql, postgresql_programs, report, signed_pack

ROUTES = [route for route in vars(m).values() if isinstance(route, m.Route)]
_names = itertools.count()


def unique(stem):
    return f"{stem}-{next(_names)}"


@pytest.fixture(scope="module")
def postgres():
    if not postgresql_programs():
        pytest.skip("needs PostgreSQL's server programs")
    with postgresql(fsync=False) as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request):
    """Makes what `in_thread` takes as a database."""
    return (lambda: None) if request.param == "sqlite" else request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="module")
def fleet(new_database, tmp_path_factory):
    """Shared, so each test has its own variant."""
    with in_thread(tmp_path_factory.mktemp("fleet"), new_database(), rate=10**5, storage_bytes=6 << 20) as fleet:
        yield fleet


@pytest.fixture
def variant():
    return unique("variant")


def head_only(fleet, method, path, *headers, ending="\r\n"):
    """Send a request's head and no body, and give the open connection."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(fleet.url).port), timeout=30)
    connection.sendall("\r\n".join([f"{method} {path} HTTP/1.1", "Host: test", *headers, ending]).encode("latin-1"))
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(4096).split()[1])


def start_upload(fleet, token, length):
    path = m.PREFIX + m.UPLOAD_REPORTS.path
    return head_only(fleet, "POST", path, f"Authorization: Bearer {token}", f"Content-Length: {length}")


def start_body(fleet, route, token, length):
    """Gives the connection once the server has let the request in, and waits for its body."""
    headers = (f"Authorization: Bearer {token}", f"Content-Length: {length}", "Expect: 100-continue")
    connection = head_only(fleet, route.method, m.PREFIX + route.path, *headers)
    assert connection.recv(4096).startswith(b"HTTP/1.1 100")
    return connection


def propose(fleet, variant, name, patterns=1, **more):
    fields = {"variant": variant, "name": name, "label": "spoof", "text": f"text of {name}", "patterns": patterns}
    return fleet.call(m.PROPOSE, fields | more)


def with_key(fleet, variant):
    key = PrivateKey()
    fleet.call(m.SET_KEYS, {"keys": [key.public.hex()]}, variant=variant)
    return key


# Tokens


@pytest.fixture
def own_fleet(tmp_path):
    with in_thread(tmp_path) as fleet:
        yield fleet


def test_every_route_refuses_a_bad_token_before_its_body_comes(own_fleet, variant):
    fleet = own_fleet
    names = [unique("account") for _ in range(3)]
    terminals = [fleet.enrol(name, variant) for name in names]
    operators = [fleet.call(m.ENROL_OPERATOR, {"name": name}).token for name in names]
    fleet.call(m.REVOKE_TERMINAL, name=names[1])
    fleet.call(m.REVOKE_OPERATOR, name=names[1])
    fleet.call(m.REPLACE_TERMINAL_TOKEN, name=names[2])
    fleet.call(m.REPLACE_OPERATOR_TOKEN, name=names[2])
    declared = {(route.method, m.PREFIX + route.path): route for route in ROUTES}
    served = {(method, route.path) for route in fleet.app.routes for method in route.methods - {"HEAD"}}
    assert {path for _, path in served - set(declared) if not path.startswith("/page/")} == {"/"}
    assert served >= set(declared)
    for (method, path), route in declared.items():
        (good, revoked, replaced), other = (
            (terminals, operators) if route.role == "terminal" else (operators, terminals)
        )
        wrong = good[:-1] + ("A" if good[-1] != "A" else "B")
        relabelled = good[:-43] + other[0][-43:]
        cases = {"X-None: none": 401, f"Authorization: Bearer {other[0]}": 403}
        cases |= {f"Authorization: Bearer {token}": 401 for token in (wrong, revoked, replaced, relabelled)}
        for header, status in cases.items():
            filled = path.format(name=names[0], variant=variant, number=1)
            assert status_of(head_only(fleet, method, filled, header, "Content-Length: 10")) == status, (path, header)
    for odd in ("", "Bearer", "Bearer \xff\xfe", f"Basic {operators[0]}", operators[0], f"Bearer {operators[0]}x"):
        assert status_of(head_only(fleet, "GET", f"{m.PREFIX}/me", f"Authorization: {odd}")) == 401
    assert fleet.call(m.WHO_AM_I, token=operators[0]).name == names[0]
    assert fleet.call(m.CHECK_IN, {}, token=terminals[0]).name == names[0]


def test_a_token_is_stored_only_as_its_hash_and_can_be_replaced(fleet, variant):
    name = unique("car")
    first = fleet.enrol(name, variant)
    assert fleet.send(m.ENROL_TERMINAL, {"name": name, "variant": variant}).status_code == 409
    assert fleet.call(m.REVOKE_TERMINAL, name=name).revoked
    second = fleet.call(m.REPLACE_TERMINAL_TOKEN, name=name).token
    assert fleet.call(m.CHECK_IN, {}, token=second).variant == variant
    with fleet.database.engine.connect() as connection:
        stored = str([connection.execute(table.select()).all() for table in tables.metadata.sorted_tables])
    assert hashlib.sha256(second.encode()).hexdigest() in stored
    assert not any(token[-43:] in stored for token in (first, second, fleet.operator))
    done = [(entry.operator, entry.action) for entry in fleet.every(m.LIST_HISTORY) if entry.subject.endswith(name)]
    assert done == [("admin", "enrol"), ("admin", "revoke"), ("admin", "replace token")]
    assert fleet.send(m.REPLACE_TERMINAL_TOKEN, name="nobody").status_code == 404


def test_an_operator_revoked_in_mid_request_does_nothing(fleet):
    name, body = unique("leaver"), b'{"name": "accomplice"}'
    connection = start_body(fleet, m.ENROL_OPERATOR, fleet.call(m.ENROL_OPERATOR, {"name": name}).token, len(body))
    fleet.call(m.REVOKE_OPERATOR, name=name)
    connection.sendall(body)
    assert status_of(connection) == 401
    assert "accomplice" not in [operator.name for operator in fleet.every(m.LIST_OPERATORS)]


def test_a_lost_operator_token_is_replaced_from_the_console(tmp_path, command):
    reset = ("fleet", "serve", "--database", tmp_path / "fleet.db", "--reset-operator", "admin", "--token-file")
    assert "there is no database" in command(*reset, tmp_path / "new.token", status=2).err
    with in_thread(tmp_path) as fleet:
        assert "last operator" in fleet.send(m.REVOKE_OPERATOR, name="admin").text
        assert "never overwritten" in command(*reset, fleet.operator_file, status=2).err
        assert fleet.call(m.WHO_AM_I).name == "admin"
        finished = command(*reset, tmp_path / "new.token")
        token = (tmp_path / "new.token").read_text().strip()
        assert token not in finished.out + finished.err
        assert fleet.send(m.WHO_AM_I).status_code == 401
        assert fleet.call(m.LIST_HISTORY, token=token).items[-1].operator == "(console)"
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
        assert modes == dict.fromkeys(
            ["fleet.db", "fleet.db-wal", "fleet.db-shm", "operator.token", "new.token"], 0o600
        )


# Reports


def test_reports_are_stored_once_and_only_for_their_sender(fleet, variant):
    a, b = unique("a"), unique("b")
    tokens = {name: fleet.enrol(name, variant) for name in (a, b)}

    def upload(name, body):
        return tuple(fleet.call(m.UPLOAD_REPORTS, body, token=tokens[name]).model_dump().values())

    assert upload(a, batch("1", "2", "1", message="first")) == (2, 1)
    assert upload(a, batch("2", "3", message="second")) == (1, 1)
    claims = {"terminal": a, "name": a, "variant": "another", "number": 1}
    assert upload(b, {"reports": [report("1", message="of b") | claims]} | claims) == (1, 0)
    assert fleet.call(m.CHECK_IN, {"capacity": 7} | claims, token=tokens[b]).name == b
    stored = list(fleet.every(m.LIST_REPORTS, variant=variant, limit=3))
    expected = [(a, "1", "first"), (a, "2", "first"), (a, "3", "second"), (b, "1", "of b")]
    assert [(each.terminal, each.id, each.event.message) for each in stored] == expected
    assert list(fleet.every(m.LIST_REPORTS, variant=variant, limit=2, newest_first=True)) == stored[::-1]
    assert list(fleet.every(m.LIST_REPORTS, terminal=b, kind="alarm", since=stored[3].received_at)) == stored[3:]
    assert not fleet.call(m.LIST_REPORTS, {"terminal": b, "kind": "status"}).items
    assert not fleet.call(m.LIST_REPORTS, {"since": stored[3].received_at + 60}).items
    listed = [
        (t.name, t.reports, t.status and t.status.capacity) for t in fleet.every(m.LIST_TERMINALS, variant=variant)
    ]
    assert listed == [(a, 3, None), (b, 1, 7)]


@pytest.fixture
def set_day(monkeypatch):
    """Stops the server's clock at noon of a day."""

    def set_day(day):
        monkeypatch.setattr("canc_fleet.server.app.time", SimpleNamespace(time=lambda: (day + 0.5) * 86400))

    return set_day


def test_alarms_are_counted_by_time_and_class(fleet, variant, set_day):
    token = fleet.enrol(unique("car"), variant)
    rare = [report(f"rare{index}", verdict=f"class {index}") for index in range(10)]
    for day, sent in [
        (90, [report("too-old")]),
        (98, [report("1")]),
        (100, [report("2"), *rare]),
        (100, [report("3")]),
    ]:
        set_day(day)
        fleet.call(m.UPLOAD_REPORTS, {"reports": [*sent, report(f"status{day}", kind="status")]}, token=token)
    alarms = fleet.call(m.COUNT_ALARMS, {"variant": variant, "bucket_seconds": 86400, "buckets": 4})
    assert (alarms.start_at, alarms.counts) == (97 * 86400, [0, 1, 0, 12])
    assert (len(alarms.classes), alarms.classes["spoof"]) == (m.MAX_COUNTED_CLASSES, [0, 1, 0, 2])
    assert fleet.call(m.COUNT_ALARMS, {"variant": "another", "buckets": 2}).counts == [0, 0]


def test_a_full_terminal_keeps_its_reports_until_old_ones_can_go(fleet, variant, set_day):
    set_day(200)
    name = unique("chatty")
    token, neighbour = fleet.enrol(name, variant), fleet.enrol(unique("quiet"), variant)

    def upload(index, token=token):
        body = batch(*(f"{index}-{each}" for each in range(16)), frames=64)
        for each in body["reports"]:
            each["frames"] = [each["frames"][0] | {"bus": "\x01" * m.MAX_LABEL}] * 64  # six bytes each in JSON
        return fleet.send(m.UPLOAD_REPORTS, body, token=token)

    assert [upload(index).status_code for index in range(8)] == [200] * 7 + [429]  # of 0.84 MiB each, into 6 MiB
    assert upload(0).json() == {"stored": 0, "duplicates": 16}
    assert upload(0, neighbour).status_code == 200
    page = fleet.call(m.LIST_REPORTS, {"terminal": name, "limit": m.MAX_PAGE})
    assert page.next == page.items[-1].number
    assert 0.9 < len(page.model_dump_json()) / m.MAX_PAGE_BYTES <= 1
    numbers = [each.number for each in page.items[:32]]
    propose(fleet, variant, "kept", reports=numbers[:1])
    set_day(229)
    assert upload(7).headers["Retry-After"] == "3600"
    set_day(231)
    assert upload(7).json()["stored"] == 16
    first, second = (each.number for each in fleet.call(m.LIST_REPORTS, {"terminal": name, "limit": 2}).items)
    deleted = numbers.index(second) - 1
    assert first == numbers[0]
    assert 0 < deleted <= 16
    assert fleet.call(m.GET_TERMINAL, name=name).reports == 8 * 16 - deleted
    alarms = fleet.call(m.COUNT_ALARMS, {"variant": variant, "bucket_seconds": 86400})
    assert sum(alarms.counts) == 9 * 16 - deleted


# Candidates and releases


def test_a_candidate_keeps_its_evidence_and_its_history(fleet, variant):
    for stem, own in (("a", variant), ("b", variant), ("stranger", f"{variant}x")):
        fleet.call(m.UPLOAD_REPORTS, batch("1", "2"), token=fleet.enrol(unique(stem), own))
    numbers = [each.number for each in fleet.every(m.LIST_REPORTS, variant=variant)]
    first = propose(fleet, variant, "spoof", reports=numbers[:2])
    assert (first.state, first.reports, first.terminals) == ("candidate", 2, 1)
    foreign = first.model_dump() | {"reports": [next(fleet.every(m.LIST_REPORTS, variant=f"{variant}x")).number]}
    assert fleet.send(m.PROPOSE, foreign).status_code == 404
    ann = fleet.call(m.ENROL_OPERATOR, {"name": unique("ann")})

    def decide(state, number=first.number):
        return fleet.send(m.DECIDE, {"state": state, "reason": "why"}, number=number, token=ann.token).status_code

    assert [decide("retired"), decide("rejected")] == [409, 200]
    again = propose(fleet, variant, "spoof", reports=numbers[1:3])
    assert (again.number, again.state, again.reports, again.terminals) == (first.number, "rejected", 3, 2)
    assert [each.number for each in fleet.every(m.LIST_REPORTS, candidate=first.number)] == numbers[:3]
    fleet.call(m.REVOKE_TERMINAL, name=next(fleet.every(m.LIST_REPORTS, candidate=first.number)).terminal)
    assert fleet.call(m.GET_CANDIDATE, number=first.number).terminals == 1
    assert [decide(state) for state in ("shadow", "live", "live", "rejected")] == [200, 200, 200, 409]
    namesake = propose(fleet, variant, "spoof", text="another").number
    assert [decide("live", namesake), decide("retired"), decide("live", namesake)] == [409, 200, 200]
    assert [(entry.operator, entry.action) for entry in fleet.every(m.LIST_HISTORY, candidate=first.number)] == [
        ("admin", "propose"),
        (ann.name, "reject"),
        ("admin", "add evidence"),
        *((ann.name, action) for action in ("approve in shadow", "approve", "retire")),
    ]
    assert [each.number for each in fleet.every(m.LIST_CANDIDATES, variant=variant, state="live")] == [namesake]


def test_the_selection_fits_the_capacity_by_its_rule(fleet, variant):
    with_key(fleet, variant)
    listed = [("trial", 1, "shadow", 9), ("old", 2, "live", 0), ("wide", 5, "live", 0), ("new", 1, "live", 0)]
    names = {}
    for name, patterns, state, priority in [*listed, ("urgent", 2, "live", 1), ("bad", 1, "rejected", 9)]:
        names[number := propose(fleet, variant, name, patterns).number] = name
        fleet.call(m.DECIDE, {"state": state, "priority": priority}, number=number)

    def select(capacity, without=""):
        among = [number for number, name in names.items() if name != without]
        selection = fleet.call(m.SELECT, {"capacity": capacity, "among": among}, variant=variant)
        return [" ".join(map(names.get, part)) for part in (selection.chosen, selection.left_out)]

    assert select(64) == ["urgent old wide new trial", ""]
    assert select(5) == ["urgent old new", "wide trial"]
    assert select(5, without="old") == ["urgent new trial", "wide"]
    assert select(0) == ["", "urgent old wide new trial"]


def test_the_approved_are_limited(fleet, variant, monkeypatch):
    with_key(fleet, variant)
    monkeypatch.setattr(m, "MAX_APPROVED", 2)
    for state in ("shadow", "rejected", "live"):
        fleet.call(m.DECIDE, {"state": state}, number=propose(fleet, variant, state).number)
    assert "at most 2" in fleet.send(m.DECIDE, {"state": "live"}, number=propose(fleet, variant, "third").number).text


def test_only_a_verified_pack_of_rising_rank_is_released(fleet, variant):
    name, other_layout = unique("car"), "cd" * 16
    token, stranger = fleet.enrol(name, variant), fleet.enrol(unique("liar"), f"{variant}x")

    def publish(data):
        return fleet.send(m.PUBLISH, data, variant=variant).status_code

    def check_in(token=token, **status):
        release = fleet.call(m.CHECK_IN, {"layout": LAYOUT, "capacity": 64} | status, token=token).release
        return release and release.rank

    def awaits_signing():
        return fleet.call(m.LIST_LAYOUTS, variant=variant).items[0].awaits_signing

    assert publish(signed_pack(PrivateKey(), 1, variant)) == 409
    key = with_key(fleet, variant)
    good = signed_pack(key, 5, variant)
    damaged = [b"", good[:-1], good + b"\0", good[:200] + b"\xff" + good[201:], signed_pack(PrivateKey(), 5, variant)]
    unfit = [signed_pack(key, 5, "another"), signed_pack(key, 5, variant, names=["nul \0"])]
    assert {publish(data) for data in damaged + unfit} == {422}
    assert publish(bytes(MAX_PACK_BYTES + 1)) == 413
    assert check_in() is None
    fleet.call(m.DECIDE, {"state": "live"}, number=propose(fleet, variant, "speed spoof").number)
    assert awaits_signing()
    assert [publish(good), publish(good)] == [200, 200]
    assert not awaits_signing()
    assert [publish(signed_pack(key, counter, variant, names=["b"])) for counter in (4, 5)] == [409, 409]
    assert publish(signed_pack(key, 2**32 - 2, variant, other_layout)) == 200
    assert [check_in(layout=other_layout), check_in(loaded=[0, 0, 5])] == [(0, 0, 2**32 - 2), (0, 0, 5)]
    assert fleet.call(m.FETCH_RELEASE, token=token) == good
    release = fleet.call(m.GET_RELEASE, number=fleet.call(m.GET_TERMINAL, name=name).release)
    assert ([each.name for each in release.signatures], release.released_by) == (["speed spoof"], "admin")
    assert fleet.call(m.GET_PACK, number=release.number) == good

    assert check_in(stranger) is None
    assert fleet.send(m.FETCH_RELEASE, token=stranger).status_code == 404
    check_in(fleet.enrol(unique("liar"), variant), capacity=0, loaded=[255, 2**32 - 1, 2**32 - 1])
    assert publish(signed_pack(key, 2**32 - 1, variant)) == 200
    assert check_in() == (0, 0, 2**32 - 1)


def test_restoring_the_keys_withdraws_what_others_signed(fleet, variant):
    token, key = fleet.enrol(unique("car"), variant), with_key(fleet, variant)
    fleet.call(m.PUBLISH, good := signed_pack(key, 1, variant), variant=variant)
    fleet.call(m.PUBLISH, signed_pack(with_key(fleet, variant), 2**32 - 1, variant), variant=variant)
    assert fleet.call(m.SET_KEYS, {"keys": [key.public.hex()]}, variant=variant).newest == (0, 0, 1)
    assert [each.withdrawn for each in fleet.every(m.LIST_RELEASES, variant=variant)] == [False, True]
    fleet.call(m.CHECK_IN, {"layout": LAYOUT}, token=token)
    assert fleet.call(m.FETCH_RELEASE, token=token) == good
    fleet.call(m.PUBLISH, signed_pack(key, 2, variant), variant=variant)


# Odd input and limits


def spliced(value, literal):
    """JSON texts of `value`, each with `literal` in the place of one of its leaves."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from (json.dumps(value | {name: "@"}).replace('"@"', text) for text in spliced(inner, literal))
    elif isinstance(value, list):
        yield from (json.dumps(["@", *value[1:]]).replace('"@"', text) for text in spliced(value[0], literal))
    else:
        yield literal


def test_odd_values_are_refused_in_every_field(fleet, variant):
    token = fleet.enrol(unique("car"), variant)
    number = propose(fleet, variant, "x").number
    candidate = {"variant": variant, "name": "n", "label": "l", "text": "t", "patterns": 1, "note": "", "reports": [1]}
    bodies = {
        m.CHECK_IN: {"layout": LAYOUT, "capacity": 1, "loaded": [0, 0, 1], "refusal": "", "software": ""},
        m.UPLOAD_REPORTS: {"reports": [report("1", message="", observed=1.5) | {"raised_at": 1}]},
        m.ENROL_TERMINAL: {"name": "n", "variant": "v"},
        m.SET_KEYS: {"keys": ["00" * 32]},
        m.PROPOSE: candidate,
        m.DECIDE: {"state": "live", "reason": "", "priority": 1},
    }
    for route, body in bodies.items():
        options = {"token": token if route.role == "terminal" else None, "variant": variant, "number": number}
        odd = [text.encode() for value in (r'"\u0000"', r'"\ud800"', "9" * 400, "NaN") for text in spliced(body, value)]
        for text in [*odd, b"", b"[]", b'{"\xff": 1}', b"[" * 100_000]:
            assert fleet.send(route, text, **options).status_code == 422, text[:400]
    paths = [
        "terminals/%00",
        "variants/%ED%A0%80",
        f"candidates/{2**63}",
        "releases/-1",
        f"reports?cursor={'9' * 5000}",
    ]
    paths += ["reports?terminal=%00", "reports?limit=501", f"alarms?bucket_seconds={'9' * 400}", "alarms?buckets=nan"]
    for path in paths:
        response = fleet.http.get(f"{m.PREFIX}/{path}", headers={"Authorization": f"Bearer {fleet.operator}"})
        assert response.status_code == 422, path
    assert fleet.send(m.GET_CANDIDATE, number=2**53 - 1).status_code == 404
    assert fleet.call(m.LIST_REPORTS, {"cursor": 2**53 - 1, "since": 2**37 - 1, "candidate": 2**53 - 1}).items == []


def test_any_other_text_comes_back_as_it_was(fleet, variant):
    text = "<b>'; DROP TABLE reports; -- %s :x \\ \x1b[2J \u202e \U0001f697 \uffff [[[[[[[[[[[\""
    sent = report("1", 64, message=text, verdict=text, time_us=-(2**63), observed=1.7e308)
    fleet.call(m.UPLOAD_REPORTS, {"reports": [sent]}, token=fleet.enrol(unique("car"), variant))
    (stored,) = fleet.every(m.LIST_REPORTS, variant=variant)
    assert m.Report(**dict(stored)) == m.Report(**sent)
    assert list(fleet.call(m.COUNT_ALARMS, {"variant": variant}).classes) == [text]


def test_sizes_are_limited_whether_or_not_they_are_declared(fleet, variant):
    token = fleet.enrol(unique("car"), variant)

    def upload(body):
        return fleet.send(m.UPLOAD_REPORTS, body, token=token).status_code

    full = json.dumps(batch("1")).encode().ljust(m.MAX_BODY_BYTES)
    assert [upload(full), upload(iter([full])), upload(iter([full, b" "]))] == [200, 200, 413]
    assert status_of(start_upload(fleet, token, m.MAX_BODY_BYTES + 1)) == 413
    assert status_of(head_only(fleet, "GET", "/", "X-Long: " + "x" * 20_000, ending="")) == 400
    assert [upload(batch(*map(str, range(count)))) for count in (0, 100, 101)] == [422, 200, 422]
    assert [upload(batch("2", frames=65)), upload(batch("2", message="x" * 1001))] == [422, 422]
    nested = [batch("3") | {"unknown": json.loads("[" * depth + "]" * depth)} for depth in (7, 8)]
    assert [upload(body) for body in nested] == [200, 422]


_tricky = st.text('[]{}"\\a', max_size=4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.booleans(), _tricky), min_size=6, max_size=10))
def test_nesting_is_measured_exactly(levels):
    value = 0
    for is_list, text in levels:
        value = [text, value, text] if is_list else {text: value}
    assert nests_too_deeply(json.dumps(value).encode()) == (len(levels) > m.MAX_NESTING)


def test_a_terminal_spends_only_its_own_allowance(tmp_path, monkeypatch):
    now = 0
    monkeypatch.setattr("canc_fleet.server.limits.time", SimpleNamespace(monotonic=lambda: now))
    with in_thread(tmp_path, rate=1, at_once=2) as fleet:
        noisy, bulky, slow, quiet = (fleet.enrol(name) for name in ("noisy", "bulky", "slow", "quiet"))
        replies = [fleet.send(m.CHECK_IN, {}, token=noisy) for _ in range(30)]
        assert [reply.status_code for reply in replies] == [200] * 9 + [429] * 21  # the bodies spend part of the tenth
        assert {reply.headers["Retry-After"] for reply in replies[9:]} == {"1"}
        now = 1
        assert [fleet.send(m.CHECK_IN, {}, token=noisy).status_code for _ in range(2)] == [200, 429]
        fleet.call(m.CHECK_IN, b"{}".ljust(m.MAX_BODY_BYTES), token=bulky)
        assert fleet.send(m.CHECK_IN, {}, token=bulky).headers["Retry-After"] == "57"  # 65 and its reply, from 10
        with start_body(fleet, m.CHECK_IN, slow, 2), start_body(fleet, m.CHECK_IN, slow, 2):
            assert "at once" in fleet.send(m.CHECK_IN, {}, token=slow).text
        assert {fleet.send(m.CHECK_IN, {}, token=f"{quiet[:-43]}{n:043}").status_code for n in range(30)} == {401}
        assert fleet.call(m.CHECK_IN, {}, token=quiet).name == "quiet"


def test_a_stalled_request_is_cut_off(tmp_path):
    with in_thread(tmp_path) as patient:
        token = patient.enrol("slow")
    with in_thread(tmp_path, head_seconds=1, body_seconds=1.2) as fleet, socket.socket() as silent:
        silent.settimeout(30)
        silent.connect(("127.0.0.1", httpx.URL(fleet.url).port))
        silent.sendall(b"GET / HT")
        assert status_of(start_upload(fleet, token, 10)) == 408
        assert silent.recv(1) == b""


# The database


def test_the_migrations_make_the_tables_that_the_code_uses(fleet):
    with fleet.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        is_sqlite = fleet.database.engine.name == "sqlite"
        durability = connection.exec_driver_sql("PRAGMA synchronous" if is_sqlite else "SHOW synchronous_commit")
        assert durability.scalar() == (2 if is_sqlite else "on")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (f"CREATE TABLE {VERSION_TABLE} (version_num); INSERT INTO {VERSION_TABLE} VALUES ('9999')", "a newer canc"),
        ("CREATE TABLE photos (name)", "another program's tables"),
        (None, "not a database"),
    ],
)
def test_a_database_that_is_not_ours_is_refused_untouched(tmp_path, command, script, reason):
    path = tmp_path / "other.db"
    path.write_text("" if script else "some notes\n" * 20)
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    before = path.read_bytes(), path.stat().st_mode
    options = ("--port", 0, "--database", path, "--token-file", tmp_path / "token")
    assert reason in command("fleet", "serve", *options, status=2).err
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_postgresql_database_is_refused(postgres):
    url = postgres.new_database()
    with Database(url) as database, database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(CancError, match="a newer canc") as refusal:
        Database(url)
    assert postgres.PASSWORD not in str(refusal.value)


def test_the_password_is_never_printed(postgres):
    place = f"127.0.0.1:{postgres.port}/postgres"
    urls = [f"postgresql://canc:hunter2@{place}", f"postgresql://canc@{place}?password=hunter2"]
    urls += [f"postgresql://canc:x@hunter2@{place}", "postgresql://canc:hunter2", f"mysql://canc:hunter2@{place}"]
    for url in [*urls, f"postgresql:/canc:hunter2@{place}", "user=canc password=hunter2"]:
        with pytest.raises(CancError) as refusal:
            Database(url)
        assert "hunter2" not in str(refusal.value)


def test_a_failing_job_spoils_none_that_share_its_commit(fleet, variant):
    gathered = threading.Event()

    def job(index):
        def run(connection):
            gathered.wait()
            connection.execute(tables.variants.insert(), {"name": f"{variant}.{index}", "root_keys": "", "revision": 0})
            return index // (index % 3)

        return fleet.database.write(run)

    async def run_all():
        asyncio.get_running_loop().call_later(0.05, gathered.set)
        return await asyncio.gather(*map(job, range(1, 9)), return_exceptions=True)

    results = asyncio.run(run_all())
    assert [result if isinstance(result, int) else None for result in results] == [1, 1, None, 4, 2, None, 7, 4]
    kept = [each.name[-1] for each in fleet.every(m.LIST_VARIANTS) if each.name.startswith(f"{variant}.")]
    assert kept == list("124578")


def upload_until_struck(fleet, tokens, strike):
    """Every terminal uploads until a request fails. Gives the ids that each had acknowledged, and its last batch."""
    enough, receipts = threading.Event(), itertools.count()

    def upload(token):
        acknowledged = []
        for index in range(10_000):
            ids = [f"{index}-{each}" for each in range(5)]
            try:
                status = fleet.send(m.UPLOAD_REPORTS, batch(*ids), token=token).status_code
            except httpx.TransportError:
                status = 503
            if status != 200:
                enough.set()
                assert status == 503
                return acknowledged, ids
            acknowledged += ids
            if next(receipts) >= 40:
                enough.set()
        raise AssertionError("the strike never came")

    with ThreadPoolExecutor(len(tokens)) as pool:
        outcomes = pool.map(upload, tokens.values())
        enough.wait(60)
        strike()
        return dict(zip(tokens, outcomes, strict=True))


def check_nothing_is_lost_or_doubled(fleet, tokens, outcomes):
    assert sum(len(acknowledged) for acknowledged, _ in outcomes.values()) >= 200
    for name, (acknowledged, unanswered) in outcomes.items():
        assert [each.id for each in fleet.every(m.LIST_REPORTS, terminal=name)] in (
            acknowledged,
            acknowledged + unanswered,
        )
        fleet.call(m.UPLOAD_REPORTS, batch(*acknowledged[-5:], *unanswered), token=tokens[name])
        assert [each.id for each in fleet.every(m.LIST_REPORTS, terminal=name)] == acknowledged + unanswered
        assert fleet.call(m.GET_TERMINAL, name=name).reports == len(acknowledged + unanswered)


def test_killing_the_server_loses_no_acknowledged_report(tmp_path, new_database):
    database = new_database()
    with in_process(tmp_path, database) as fleet:
        tokens = {name: fleet.enrol(name) for name in "abcdef"}
        outcomes = upload_until_struck(fleet, tokens, fleet.process.kill)
    log = (tmp_path / "server.log").read_text()
    assert log == "wrote the token of the first operator, `admin`, to operator.token\n"
    with in_thread(tmp_path, database) as fleet:
        check_nothing_is_lost_or_doubled(fleet, tokens, outcomes)


def test_the_server_outlives_a_crash_of_postgresql(tmp_path, postgres):
    with in_thread(tmp_path, postgres.new_database()) as fleet:
        tokens = {name: fleet.enrol(name) for name in "abcdef"}
        try:
            outcomes = upload_until_struck(fleet, tokens, postgres.crash)
        finally:
            postgres.start()
        check_nothing_is_lost_or_doubled(fleet, tokens, outcomes)


# Listening


@pytest.fixture
def binds(monkeypatch, tmp_path):
    """The addresses that the command asked for. None is really bound."""
    asked = []

    def refuse(address, **_):
        asked.append(address)
        raise OSError(0, "not in a test")

    monkeypatch.setattr(socket, "create_server", refuse)
    monkeypatch.chdir(tmp_path)
    return asked


@pytest.fixture
def certificate(tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, now, day = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    signed = builder.add_extension(loopback, critical=False).sign(key, None)
    (tmp_path / "tls.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    (tmp_path / "tls.key").write_bytes(PrivateKey(key).pem(None)[0])
    return "--tls-cert", str(tmp_path / "tls.pem"), "--tls-key", str(tmp_path / "tls.key")


def test_beyond_loopback_it_needs_tls_or_a_proxy(command, binds, certificate, tmp_path):
    def error(*options):
        return command("fleet", "serve", *options, status=2).err

    for host in ("0.0.0.0", "::", "192.0.2.1"):
        assert "--behind-proxy" in error("--host", host)
    for host in ("", "0", "fleet.example"):
        assert "an IP address" in error("--host", host, "--behind-proxy")
    assert "--tls-key needs --tls-cert" in error("--host", "0.0.0.0", *certificate[2:])
    assert "cannot use the certificate" in error("--host", "0.0.0.0", *certificate[:2])
    assert binds == []
    for options in ((), ("--host", "0.0.0.0", "--behind-proxy"), ("--host", "0.0.0.0", *certificate)):
        assert "cannot listen" in error(*options)
    assert binds == [("127.0.0.1", 8470), ("0.0.0.0", 8470), ("0.0.0.0", 8470)]
    assert not (tmp_path / "fleet.db").exists()


def test_it_serves_the_page_over_tls_and_stops_cleanly(tmp_path, certificate):
    with in_process(tmp_path, options=certificate, trust=ssl.create_default_context(cafile=certificate[1])) as fleet:
        assert fleet.url.startswith("https://127.0.0.1:")
        assert fleet.call(m.WHO_AM_I).name == "admin"
        assert "default-src 'none'" in fleet.http.get("/").headers["Content-Security-Policy"]
        for path in ("/docs", "/openapi.json", "/page/..%2Fapp.py"):
            assert fleet.http.get(path).status_code == 404
    assert fleet.process.returncode == 0
    assert not (tmp_path / "fleet.db-wal").exists()
