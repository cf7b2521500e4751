"""Ed25519 keys, in the PEM files that OpenSSL uses. All the cryptography is `cryptography`'s."""

from __future__ import annotations

import base64
import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, create_file, read_within
from canc_runtime.text import decode

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

KEY_BYTES = 32
SIGNATURE_BYTES = 64
_MOST_BYTES = 1 << 20
_MAKE_ONE = "`canc keygen` makes one"
_FIELD = 2**255 - 19
_ORDER_EIGHT = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
# The y of each point of small order. Anyone can sign for such a key, and 32 zeros are one.
_WEAK = {0, 1, _FIELD - 1, _ORDER_EIGHT, _FIELD - _ORDER_EIGHT}

Passphrase = str | Callable[[], str] | None


def verify(key: bytes, message: bytes, signature: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return not _is_weak(key)


def fingerprint(key: bytes) -> str:
    """A short name for a public key, for people to compare."""
    return hashlib.sha256(key).hexdigest()[:16]


class PrivateKey:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        """A new key, unless one is given."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key = key or Ed25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def pem(self, passphrase: str | None) -> tuple[bytes, bytes]:
        """The private file, in PKCS #8, and the public one."""
        from cryptography.hazmat.primitives import serialization as s

        lock = s.NoEncryption() if passphrase is None else s.BestAvailableEncryption(os.fsencode(passphrase))
        return (
            self._key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, lock),
            self._key.public_key().public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo),
        )


def write_key_pair(private: StrPath, public: StrPath, passphrase: str | None = None) -> PrivateKey:
    """Make a key and write both of its files, or neither. No file is ever replaced."""
    if passphrase == "":
        raise CancError("the passphrase is empty")
    key = PrivateKey()
    secret, shared = key.pem(passphrase)
    create_file(Path(private), secret, 0o600)
    try:
        create_file(Path(public), shared)
    except BaseException:
        Path(private).unlink()
        raise
    return key


def read_public_key(path: StrPath) -> bytes:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    pem = _read_pem(Path(path))
    if b"PRIVATE KEY-----" in pem:
        raise CancError(f"{path} holds a private key; give the public one, which `canc keygen` names .pub")
    try:
        key = load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise CancError(f"{path} is not a public key in PEM; {_MAKE_ONE}") from None
    if not isinstance(key, Ed25519PublicKey):
        raise CancError(f"{path} is not an Ed25519 key; {_MAKE_ONE}")
    if _is_weak(key.public_bytes_raw()):
        raise CancError(f"{path} is a weak key, for which anyone can sign; {_MAKE_ONE}")
    return key.public_bytes_raw()


def read_private_key(path: StrPath, passphrase: Passphrase = None) -> PrivateKey:
    """`passphrase` may be a function, which is called only if the key needs one."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    pem = _read_pem(Path(path))
    if b"PRIVATE KEY-----" not in pem:
        raise CancError(f"{path} is not a private key in PEM; {_MAKE_ONE}, and names it .key")
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if os.name == "posix" and mode & 0o077:
        raise CancError(
            f"{path} is open to other users (mode {mode:03o}); run `chmod 600` on it, and replace it if they read it"
        )
    password = None
    if b"BEGIN ENCRYPTED PRIVATE KEY" in pem:
        password = os.fsencode((passphrase() if callable(passphrase) else passphrase) or "")
        if not password:
            raise CancError(f"{path} needs its passphrase")
    try:
        key = load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = "the passphrase is wrong, or the file is damaged" if password else "it is damaged, or not in PKCS #8"
        raise CancError(f"cannot read the key in {path}: {cause}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise CancError(f"{path} is not an Ed25519 key; {_MAKE_ONE}")
    return PrivateKey(key)


def read_signature(path: StrPath) -> bytes:
    """An outside tool's signature: raw, in hex or in base64."""
    data = read_within(Path(path), _MOST_BYTES, "so it is no signature")
    if len(data) == SIGNATURE_BYTES:
        return data
    for parse in (bytes.fromhex, lambda text: base64.b64decode(text, validate=True)):
        with suppress(ValueError):
            if len(signature := parse("".join(decode(data).split()))) == SIGNATURE_BYTES:
                return signature
    raise CancError(f"{path} is not an Ed25519 signature: {SIGNATURE_BYTES} bytes, raw, in hex or in base64")


def _is_weak(key: bytes) -> bool:
    return int.from_bytes(key, "little") % 2**255 % _FIELD in _WEAK


def _read_pem(path: Path) -> bytes:
    lines = decode(read_within(path, _MOST_BYTES, "so it is no key", secret=True)).splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip()).encode()
