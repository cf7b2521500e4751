"""Key files and the pack's container, with the `openssl` command as the independent reference."""

import base64
import hashlib
import os
import random
import shutil
import stat
import struct
import subprocess

import pytest

from canc_runtime import CancError
from canc_runtime.packs import (
    Endorsement,
    Named,
    PackError,
    PrivateKey,
    Rank,
    Section,
    bytes_to_endorse,
    bytes_to_sign,
    notes_section,
    peek_pack,
    read_pack,
    read_private_key,
    read_public_key,
    read_signature,
    verify,
)

LAYOUT = bytes(range(16))
PUBLIC_KEY_PREFIX = bytes.fromhex("302a300506032b6570032100")  # RFC 8410


def openssl(*arguments):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    return subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True).stdout


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_openssl_reads_the_keys_and_signs_alike(command, tmp_path):
    said = command("keygen", "keys/fleet.v2").out
    assert openssl("pkey", "-in", "keys/fleet.v2.key", "-pubout") == (tmp_path / "keys/fleet.v2.pub").read_bytes()
    raw = openssl("pkey", "-pubin", "-in", "keys/fleet.v2.pub", "-outform", "DER").removeprefix(PUBLIC_KEY_PREFIX)
    assert raw == read_public_key("keys/fleet.v2.pub")
    assert hashlib.sha256(raw).hexdigest()[:16] in said
    (tmp_path / "message").write_bytes(b"message")
    theirs = openssl("pkeyutl", "-sign", "-rawin", "-inkey", "keys/fleet.v2.key", "-in", "message")
    assert read_private_key("keys/fleet.v2.key").sign(b"message") == theirs


def test_a_private_key_is_its_owners_alone_whatever_the_umask(command):
    before = os.umask(0)
    try:
        command("keygen", "fleet")
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("fleet.key").st_mode) == 0o600
    for mode in (0o640, 0o604, 0o620):
        os.chmod("fleet.key", mode)
        with pytest.raises(CancError, match="open to other users"):
            read_private_key("fleet.key")


@pytest.mark.parametrize("existing", ["fleet.key", "fleet.pub"])
def test_no_key_file_is_overwritten_or_left_alone(command, tmp_path, existing):
    (tmp_path / existing).write_text("precious")
    assert "never overwritten" in command("keygen", "fleet", status=2).err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "precious"}


def test_a_link_does_not_lead_a_key_elsewhere(command, tmp_path):
    (tmp_path / "fleet.key").symlink_to(tmp_path / "elsewhere")
    command("keygen", "fleet", status=2)
    assert not (tmp_path / "elsewhere").exists()


def test_passphrases_work_both_ways_with_openssl(command, tmp_path):
    (tmp_path / "word").write_bytes("grüne Tür\r\n".encode())
    command("keygen", "ours", "--passphrase-file", "word")
    public = openssl("pkey", "-in", "ours.key", "-passin", "pass:grüne Tür", "-pubout")
    assert public == (tmp_path / "ours.pub").read_bytes()
    openssl("genpkey", "-algorithm", "ed25519", "-aes256", "-pass", "pass:open sesame", "-out", "theirs.key")
    openssl("pkey", "-in", "theirs.key", "-passin", "pass:open sesame", "-pubout", "-out", "theirs.pub")
    assert read_private_key("theirs.key", lambda: "open sesame").public == read_public_key("theirs.pub")
    for passphrase, cause in ((None, "needs its passphrase"), ("wrong", "passphrase is wrong")):
        with pytest.raises(CancError, match=cause):
            read_private_key("theirs.key", passphrase)
    assert "no terminal" in command("keygen", "other", "--encrypt", status=2).err
    (tmp_path / "word").write_text("\n")
    assert "empty" in command("keygen", "other", "--passphrase-file", "word", status=2).err
    assert not list(tmp_path.glob("other*"))


def test_the_wrong_kind_of_key_is_named(command, tmp_path):
    command("keygen", "fleet")
    openssl("genpkey", "-algorithm", "x25519", "-out", "other.key")
    openssl("pkey", "-in", "other.key", "-pubout", "-out", "other.pub")
    neutral = (1).to_bytes(32, "little")
    weak = base64.b64encode(PUBLIC_KEY_PREFIX + neutral).decode()
    (tmp_path / "weak.pub").write_text(f"-----BEGIN PUBLIC KEY-----\n{weak}\n-----END PUBLIC KEY-----\n")
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(200))
    for read, name, cause in [
        (read_public_key, "fleet.key", "holds a private key"),
        (read_public_key, "other.pub", "not an Ed25519 key"),
        (read_public_key, "weak.pub", "anyone can sign"),
        (read_public_key, "noise", "not a public key"),
        (read_public_key, "absent", "cannot read"),
        (read_private_key, "fleet.pub", "not a private key"),
        (read_private_key, "other.key", "not an Ed25519 key"),
        (read_signature, "noise", "not an Ed25519 signature"),
    ]:
        with pytest.raises(CancError, match=cause):
            read(name)
    assert not verify(neutral, b"anything", neutral + bytes(32))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_keys_and_signatures_as_windows_saves_them(command, tmp_path, encoding):
    command("keygen", "fleet")
    path, key = tmp_path / "fleet.pub", read_public_key("fleet.pub")
    path.write_bytes(path.read_text().replace("\n", " \r\n").encode(encoding))
    assert read_public_key(path) == key
    signature = random.Random(0).randbytes(64)
    for text in (signature.hex(), base64.encodebytes(signature).decode()):
        (tmp_path / "signature").write_bytes(f"{text}\r\n".encode(encoding))
        assert read_signature("signature") == signature


def signed(epoch, sections=None):
    root, signer = PrivateKey(), PrivateKey()
    endorsement = Endorsement(1, epoch, signer.public, root.sign(bytes_to_endorse(1, epoch, signer.public)))
    sections = sections or [Section(1, 2, b"abcde"), notes_section([Named("é", "spoof", True)])]
    draft = bytes_to_sign(endorsement if epoch else Endorsement(1), 7, "car", LAYOUT.hex(), sections)
    return draft + (signer if epoch else root).sign(draft), [PrivateKey().public, root.public]


def test_the_bytes_are_where_the_format_says():
    data, roots = signed(3)
    assert struct.unpack_from("<8sHBBI", data) == (b"CANCPACK", 1, 1, 0, 3)
    assert verify(roots[1], b"CANC-KEY" + data[8:48], data[48:112])
    assert struct.unpack_from("<I32s16sI", data, 112) == (7, b"car".ljust(32, b"\0"), LAYOUT, len(data))
    assert data[168:184] == b"\1\2\0\0\5\0\0\0abcde\0\0\0"
    assert verify(data[16:48], data[:-64], data[-64:])
    pack = read_pack(data, [root.hex() for root in roots])
    assert (pack.rank, pack.variant, pack.notes) == (Rank(1, 3, 7), "car", (Named("é", "spoof", True),))


@pytest.mark.parametrize("epoch", [0, 3])
def test_every_changed_byte_and_every_cut_is_refused(epoch):
    data, roots = signed(epoch)
    changed = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*changed, *(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(PackError):
            read_pack(damaged, roots)
    for others in (roots[::-1], roots[:1]):
        with pytest.raises(PackError):
            read_pack(data, others)


def test_unverified_bytes_give_a_pack_or_a_pack_error():
    (data, _), chance, outcomes = signed(0), random.Random(0), set()
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[chance.randrange(112, len(data) - 64)] = chance.choice([0, 255, *b'"[{1', chance.randrange(256)])
        try:
            outcomes.add(type(peek_pack(bytes(damaged))).__name__)
        except PackError:
            outcomes.add("refused")
    assert outcomes == {"Pack", "refused"}
    for notes in (b"[]", b'{"signatures":[1]}', b'{"signatures":[{"name":1,"class":"a","shadow":true}]}', b"[" * 9999):
        with pytest.raises(PackError, match="notes"):
            read_pack(*signed(0, [Section(3, 0, notes)]))
