"""The bytes of a pack. What a section means is left to the stage that it updates."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, read_within
from canc_runtime.packs.keys import KEY_BYTES, SIGNATURE_BYTES, verify

MAGIC = b"CANCPACK"
VERSION = 1
MAX_ROOTS = 4
MAX_COUNTER = 0xFFFFFFFF  # and the last epoch
MAX_PACK_BYTES = 1 << 20
VARIANT_BYTES = 32
LAYOUT_BYTES = 16

_ENDORSEMENT_TAG = b"CANC-KEY"  # in place of MAGIC, so that neither kind of signature can stand for the other
_SIGNER = struct.Struct(f"<HBBI{KEY_BYTES}s")  # version, root, zero, epoch, signing key
_RELEASE = struct.Struct(f"<I{VARIANT_BYTES}s{LAYOUT_BYTES}sI")  # counter, variant, layout, size
_SECTION = struct.Struct("<BBHI")  # type, stage, zero, length
_ENDORSEMENT_AT = len(MAGIC) + _SIGNER.size
_RELEASE_AT = _ENDORSEMENT_AT + SIGNATURE_BYTES
HEADER_BYTES = _RELEASE_AT + _RELEASE.size


class PackError(CancError):
    """A pack is refused, and whatever was loaded before stays."""


class Rank(NamedTuple):
    """A device takes only a pack of a higher rank than its own. Ranks compare as tuples do."""

    root: int
    epoch: int
    counter: int

    def __str__(self) -> str:
        return f"{self.root}.{self.epoch}.{self.counter}"


class SectionType(IntEnum):
    SIGNATURES = 1
    LIMITS = 2
    NOTES = 3


class Section(NamedTuple):
    type: int
    stage: int
    data: bytes


class Named(NamedTuple):
    """What the host knows of a signature, and the device does not."""

    name: str
    attack_class: str
    shadow: bool = False


class Endorsement(NamedTuple):
    """A root's word that `key` may sign packs in `epoch`. The default says that root 0 signs for itself."""

    root: int = 0
    epoch: int = 0
    key: bytes = bytes(KEY_BYTES)
    signature: bytes = bytes(SIGNATURE_BYTES)

    def signer(self, roots: Sequence[bytes]) -> bytes:
        """The key that must have signed the pack, once one of `roots` is found to vouch for it."""
        if self.root >= len(roots):
            raise PackError(f"it names root key {self.root}, and only keys below {len(roots)} are trusted")
        if self.epoch == 0:
            if self != Endorsement(self.root):
                raise PackError("it is damaged: at epoch 0 it can have no signing key")
            return roots[self.root]
        if not verify(roots[self.root], bytes_to_endorse(self.root, self.epoch, self.key), self.signature):
            raise PackError(f"root key {self.root} did not endorse its signing key for epoch {self.epoch}")
        return self.key


@dataclass(frozen=True)
class Pack:
    rank: Rank
    variant: str
    layout: str  # in hex, as in a manifest
    notes: tuple[Named, ...]  # in the table's order
    sections: tuple[Section, ...]
    endorsement: Endorsement

    @property
    def limits(self) -> dict[int, Section]:
        """By the number of their stage."""
        return {section.stage: section for section in self.sections if section.type == SectionType.LIMITS}


def bytes_to_endorse(root: int, epoch: int, key: bytes) -> bytes:
    return _ENDORSEMENT_TAG + _SIGNER.pack(VERSION, root, 0, epoch, key)


def bytes_to_sign(
    endorsement: Endorsement, counter: int, variant: str, layout: str, sections: Iterable[Section]
) -> bytes:
    """A pack but for its last 64 bytes, which are the Ed25519 signature of these."""
    if not variant.isascii() or not variant.isprintable() or not 0 < len(variant) <= VARIANT_BYTES:
        raise PackError(f"a variant has 1 to {VARIANT_BYTES} printable ASCII characters, unlike {variant!r}")
    if not 0 <= counter <= MAX_COUNTER:
        raise PackError(f"a counter is at most {MAX_COUNTER:,} and not negative, unlike {counter}")
    body = b"".join(_SECTION.pack(s.type, s.stage, 0, len(s.data)) + s.data + bytes(-len(s.data) % 4) for s in sections)
    size = HEADER_BYTES + len(body) + SIGNATURE_BYTES
    if size > MAX_PACK_BYTES:
        raise PackError(f"the pack would take {size:,} bytes, and the most is {MAX_PACK_BYTES:,}")
    signer = _SIGNER.pack(VERSION, endorsement.root, 0, endorsement.epoch, endorsement.key)
    release = _RELEASE.pack(counter, variant.encode(), bytes.fromhex(layout), size)
    return MAGIC + signer + endorsement.signature + release + body


def notes_section(signatures: Iterable[Named], stage: int = 0) -> Section:
    listed = [{"name": s.name, "class": s.attack_class, "shadow": s.shadow} for s in signatures]
    text = json.dumps({"signatures": listed}, ensure_ascii=False, separators=(",", ":"))
    return Section(SectionType.NOTES, stage, text.encode())


def read_pack(data: bytes, keys: Sequence[bytes | str]) -> Pack:
    """Verify a pack under the root `keys`, raw or in hex and in the artifact's order, and only then parse it."""
    roots = [bytes.fromhex(key) if isinstance(key, str) else key for key in keys]
    try:
        endorsement = _read_endorsement(data)
        if not verify(endorsement.signer(roots), data[:-SIGNATURE_BYTES], data[-SIGNATURE_BYTES:]):
            raise PackError("its signature does not hold: it was changed or cut short, or another key signed it")
        return _parse(data, endorsement)
    except PackError as error:
        raise PackError(f"the pack is refused: {error}") from None


def verifies(data: bytes, keys: Sequence[bytes | str]) -> bool:
    try:
        read_pack(data, keys)
    except (PackError, ValueError):  # a key from a server may not be hex
        return False
    return True


def peek_pack(data: bytes) -> Pack:
    """What a pack claims, unverified: for showing it, never for acting on it."""
    try:
        return _parse(data, _read_endorsement(data))
    except PackError as error:
        raise PackError(f"the pack is refused: {error}") from None


def read_pack_file(path: StrPath) -> bytes:
    return read_within(Path(path), MAX_PACK_BYTES, "the most that a pack can be")


def _read_endorsement(data: bytes) -> Endorsement:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise PackError(f"it does not start with {MAGIC.decode()}; `canc pack` writes one")
    if len(data) < HEADER_BYTES + SIGNATURE_BYTES:
        raise PackError(f"it is cut short, at {len(data)} bytes")
    if len(data) > MAX_PACK_BYTES:
        raise PackError(f"it is larger than {MAX_PACK_BYTES:,} bytes")
    version, root, zero, epoch, key = _SIGNER.unpack_from(data, len(MAGIC))
    if version != VERSION:
        raise PackError(f"it has format version {version}, and this canc reads {VERSION}; upgrade canc")
    if zero:
        raise PackError("it is damaged: a reserved byte is not zero")
    return Endorsement(root, epoch, key, data[_ENDORSEMENT_AT:_RELEASE_AT])


def _parse(data: bytes, endorsement: Endorsement) -> Pack:
    counter, padded, layout, size = _RELEASE.unpack_from(data, _RELEASE_AT)
    if size != len(data):
        raise PackError(f"it has {len(data):,} bytes, and its header says {size:,}")
    variant = padded.rstrip(b"\0").decode("latin-1")
    if not (variant and variant.isascii() and variant.isprintable()):
        raise PackError("it is damaged: its variant is not printable ASCII")
    sections = tuple(_sections(data[HEADER_BYTES:-SIGNATURE_BYTES]))
    notes = tuple(named for s in sections if s.type == SectionType.NOTES for named in _read_notes(s.data))
    return Pack(Rank(endorsement.root, endorsement.epoch, counter), variant, layout.hex(), notes, sections, endorsement)


def _sections(body: bytes) -> Iterator[Section]:
    at = 0
    while at < len(body):
        start = at + _SECTION.size
        if start > len(body):
            raise PackError("it is damaged: a section's header is cut short")
        kind, stage, zero, length = _SECTION.unpack_from(body, at)
        at = start + length + -length % 4
        if at > len(body) or zero or any(body[start + length : at]):
            raise PackError("it is damaged: a section runs past the end, or its padding is not zero")
        yield Section(kind, stage, body[start : start + length])


def _read_notes(data: bytes) -> list[Named]:
    try:
        notes = [Named(s["name"], s["class"], s["shadow"]) for s in json.loads(data.decode())["signatures"]]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise PackError("it is damaged: its notes are not a list of signatures") from None
    if any(tuple(map(type, named)) != (str, str, bool) for named in notes):
        raise PackError("it is damaged: its notes have a value of the wrong type")
    return notes
