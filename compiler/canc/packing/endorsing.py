"""A root key's endorsement of a signing key, and its file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from canc.packing.recipient import Recipient
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, create_file, read_within
from canc_runtime.packs import (
    MAX_ROOTS,
    Endorsement,
    PackError,
    Passphrase,
    bytes_to_endorse,
    fingerprint,
    read_private_key,
    read_public_key,
    verify,
)
from canc_runtime.text import decode

SUFFIX = ".endorsement"
MAX_EPOCH = 10_000  # far below the format's own, so that no slip of the hand can spend them all


class _File(BaseModel):
    format: Literal["canc-endorsement"] = "canc-endorsement"
    format_version: Literal[1] = 1
    root: Annotated[int, Field(ge=0, lt=MAX_ROOTS)]
    epoch: Annotated[int, Field(ge=1, le=MAX_EPOCH)]
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    signature: Annotated[str, Field(pattern="^[0-9a-f]{128}$")]


def draft_endorsement(artifact: StrPath, key: StrPath, *, root: StrPath, epoch: int) -> bytes:
    """The bytes for an outside tool to sign. Both keys are public files."""
    return bytes_to_endorse(*_claim(artifact, key, read_public_key(root), epoch))


def endorse(
    artifact: StrPath,
    key: StrPath,
    output: StrPath | None = None,
    *,
    root: StrPath,
    epoch: int,
    passphrase: Passphrase = None,
    signature: bytes | None = None,
) -> Path:
    """Let the public `key` sign packs, and write that beside it. With an outside `signature`, `root` is public."""
    if signature is None:
        private = read_private_key(root, passphrase)
        claim = _claim(artifact, key, private.public, epoch)
        signature = private.sign(bytes_to_endorse(*claim))
    else:
        public = read_public_key(root)
        claim = _claim(artifact, key, public, epoch)
        if not verify(public, bytes_to_endorse(*claim), signature):
            raise CancError(f"that is not {root}'s signature of this key and epoch; sign with plain Ed25519, unhashed")
    path = Path(output) if output else Path(key).with_suffix(SUFFIX)
    if path.exists():
        raise CancError(f"{path} exists; a new epoch usually calls for a new key, and otherwise move that file away")
    content = _File(root=claim[0], epoch=epoch, key=claim[2].hex(), signature=signature.hex())
    create_file(path, f"{content.model_dump_json(indent=2)}\n".encode())
    return path


def authority(recipient: Recipient, key: bytes, key_file: StrPath, endorsement: StrPath | None) -> Endorsement:
    """What lets `key` sign for the recipient: the endorsement given or beside its file, or its being a root."""
    path = Path(endorsement) if endorsement else Path(key_file).with_suffix(SUFFIX)
    if not endorsement and not path.exists():
        hint = f"sign with one of those, or let one endorse this key with `canc keygen --endorse`, which writes {path}"
        return Endorsement(recipient.root_number(key, hint))
    try:
        stated = _File.model_validate_json(decode(read_within(path, 1 << 20, "so it is no endorsement")))
    except ValidationError:
        raise CancError(f"{path} is not an endorsement of version 1; `canc keygen --endorse` writes one") from None
    found = Endorsement(stated.root, stated.epoch, bytes.fromhex(stated.key), bytes.fromhex(stated.signature))
    if found.key != key:
        raise CancError(f"{path} endorses the key {fingerprint(found.key)}, and {key_file} is {fingerprint(key)}")
    try:
        found.signer(recipient.roots)
    except PackError as error:
        raise CancError(f"{recipient.folder} does not trust {path}: {error}") from None
    return found


def _claim(artifact: StrPath, key: StrPath, root: bytes, epoch: int) -> tuple[int, int, bytes]:
    if not 1 <= epoch <= MAX_EPOCH:
        raise CancError(f"an epoch is 1 to {MAX_EPOCH:,}; use one more than the last")
    return Recipient(artifact).root_number(root, "only those can endorse"), epoch, read_public_key(key)
