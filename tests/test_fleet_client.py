"""The client, against a loopback server that says whatever a test wants."""

import contextlib
import datetime
import ipaddress
import socket
import ssl
import threading
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from canc_fleet.client import Client, FleetError, Unavailable, read_token
from canc_fleet.messages import UPLOAD_REPORTS
from canc_fleet.operator import Fleet
from canc_runtime.errors import CancError

TOKEN = "token-0123456789abcdef"


@pytest.fixture
def token(tmp_path):
    path = tmp_path / "a.token"
    path.write_text(f"{TOKEN}\n")
    return path


def reply(status=200, body=b"", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body


@contextlib.contextmanager
def answering(*replies, tls=None, drip=0):
    """The URL of a server that gives these replies in turn, and the requests that it has had."""
    requests = []

    def serve():
        for data in replies:
            with contextlib.suppress(OSError):
                connection = listener.accept()[0]
                with tls.wrap_socket(connection, server_side=True) if tls else connection as peer:
                    requests.append(peer.recv(65536))
                    for part in [bytes([byte]) for byte in data] if drip else [data]:
                        peer.sendall(part)
                        time.sleep(drip)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://fleet.invalid", "plain http"),
        ("http://127.0.0.1.fleet.invalid", "plain http"),
        ("http://localhost.invalid", "plain http"),
        ("http://127.0.0.1@fleet.invalid", "no user"),
        ("https://fleet.invalid/?token=x", "no user, password or query"),
        ("fleet.invalid:8470", "looks like"),
        ("http://127.0.0.1:99999", "looks like"),
        ("", "looks like"),
    ],
)
def test_an_unsafe_url_is_refused_before_any_request(token, url, words):
    with pytest.raises(FleetError, match=words):
        Client(url, token)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_may_be_saved_by_any_editor(token, encoding):
    token.write_bytes(f" {TOKEN}\r\n\r\n".encode(encoding))
    assert read_token(token) == TOKEN


def test_another_kind_of_file_is_neither_sent_nor_shown(token):
    token.write_text("-----BEGIN PRIVATE KEY-----\nsecret\n")
    with pytest.raises(CancError, match="not a token file") as raised:
        read_token(token)
    assert "secret" not in str(raised.value)


def test_loopback_takes_no_proxy(token, monkeypatch):
    with answering(reply()) as (proxy, proxied), answering(reply(body=b"direct")) as (url, requests):
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert Client(url, token).send("GET", "/") == b"direct"
    assert f"Bearer {TOKEN}".encode() in requests[0]
    assert not proxied


def test_a_redirect_is_not_followed(token):
    with answering(reply()) as (elsewhere, followed), answering(reply(307, Location=elsewhere)) as (url, _):
        with pytest.raises(FleetError, match="redirects"):
            Client(url, token).send("GET", "/")
        assert not followed


@pytest.mark.parametrize(
    ("data", "kind", "wait"),
    [
        (reply(401, b'{"detail": "no \\u001b[2J"}'), FleetError, None),
        (reply(422, b"[" * 100_000), FleetError, None),
        (reply(429, Retry_After=7), Unavailable, 7),
        (reply(503, Retry_After=999_999), Unavailable, 3600),
        (reply(200, b"<html>sign in to the hotspot"), Unavailable, None),
        (reply(200, b'{"stored": 1, "duplicates": 0}')[:-3], Unavailable, None),
        (b"\x1b[2J not http\r\n\r\n", Unavailable, None),
    ],
    ids=range(7),
)
def test_a_failure_says_whether_to_try_again(token, data, kind, wait):
    with answering(data) as (url, _), pytest.raises(FleetError) as raised:
        Client(url, token).call(UPLOAD_REPORTS)
    assert type(raised.value) is kind
    assert getattr(raised.value, "retry_after", None) == wait
    assert str(raised.value).isprintable()


def test_a_reply_has_a_size_limit(token):
    with answering(reply(body=bytes(1001))) as (url, _), pytest.raises(FleetError, match="more than 1,000 bytes"):
        Client(url, token).send("GET", "/", most_bytes=1000)


def test_dripping_headers_do_not_outlast_the_time_limit(token):
    with answering(reply(Padding="x" * 3000), drip=0.01) as (url, _):
        start = time.monotonic()
        with pytest.raises(Unavailable, match=r"within 0\.2 s"):
            Client(url, token, timeout=0.2).send("GET", "/")
        assert time.monotonic() - start < 15  # the whole reply takes 30 s


def test_https_needs_the_authority(token, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=fleet")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    ca, private = tmp_path / "ca.pem", tmp_path / "key.pem"
    ca.write_bytes(builder.add_extension(addresses, False).sign(key, hashes.SHA256()).public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca, private)
    with answering(reply(), reply(body=b"trusted"), tls=tls) as (url, requests):
        with pytest.raises(Unavailable, match="--ca"):
            Client(url, token).send("GET", "/")
        assert not requests
        assert Client(url, token, ca).send("GET", "/") == b"trusted"
        with pytest.raises(CancError, match="no PEM certificate"):
            Client(url, token, token)


def test_an_operator_waits_out_the_rate_limit(token, monkeypatch):
    waits = []
    monkeypatch.setattr("canc_fleet.operator.time", type("Clock", (), {"sleep": waits.append}))
    with answering(reply(429, Retry_After=2), reply(body=b'{"items": [], "next": null}')) as (url, _):
        assert list(Fleet(url, token).terminals()) == []
    assert waits == [2]
