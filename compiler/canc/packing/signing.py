"""`canc.pack`, and its two halves for a signer outside canc."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from canc.packing.choosing import Given, choose_signatures
from canc.packing.endorsing import authority
from canc.packing.following import check_follows, key_changes, note_removed
from canc.packing.limits import Newer, limit_sections
from canc.packing.ranking import next_counter
from canc.packing.recipient import Recipient
from canc.signatures.table import encode_table
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, replacing
from canc_runtime.packs import (
    SIGNATURE_BYTES,
    Named,
    Pack,
    PackError,
    Passphrase,
    Rank,
    Section,
    SectionType,
    bytes_to_sign,
    notes_section,
    peek_pack,
    read_pack_file,
    read_private_key,
    read_public_key,
    verify,
)

if TYPE_CHECKING:
    from canc_runtime.buses import Channels
    from canc_runtime.logs import ReadOptions


class Contents(TypedDict, total=False):
    shadow: Given  # signatures that report and never alarm
    drop: Iterable[str] | bool  # built-in signatures to leave out, by name, or True for all
    limits: Newer  # a newer build or its profile file, or one for each stage
    after: StrPath | bytes | Rank | None  # the last pack, which this one must outrank. Its limits are kept.
    counter: int | None  # by default the Unix time, or one more than the last pack's if that is higher
    endorsement: StrPath | None  # by default the file beside the key, if there is one
    normal: Sequence[StrPath]  # attack-free logs, which no new live signature may match
    channels: Channels | None  # these two are for reading those logs
    options: ReadOptions | None


def pack(
    artifact: StrPath,
    signatures: Given = (),
    output: StrPath | None = None,
    *,
    key: StrPath,
    passphrase: Passphrase = None,
    **contents: Unpack[Contents],
) -> bytes:
    """Build a pack, sign it with the private `key` file, and try it on the artifact's compiled code.

    A pack that is already at `output` is the default for `after`.
    """
    recipient, private = Recipient(artifact), read_private_key(key, passphrase)
    if contents.get("after") is None and _replaced(recipient, output):
        contents["after"] = output
    draft = _draft(recipient, signatures, private.public, key, contents)
    return _finish(recipient, draft, private.sign(draft), output)


def draft_pack(artifact: StrPath, signatures: Given = (), *, key: StrPath, **contents: Unpack[Contents]) -> bytes:
    """The bytes for an outside tool to sign with plain Ed25519. `key` is that tool's public key file."""
    return _draft(Recipient(artifact), signatures, read_public_key(key), key, contents)


def finish_pack(artifact: StrPath, draft: bytes, signature: bytes, output: StrPath | None = None) -> bytes:
    """Attach the signature, and try the pack on the artifact's compiled code before writing it."""
    recipient = Recipient(artifact)
    claimed = peek_draft(draft)
    if (old := _replaced(recipient, output)) and old.rank < claimed.rank:
        check_follows(old, claimed, output)
    return _finish(recipient, draft, signature, output)


def _finish(recipient: Recipient, draft: bytes, signature: bytes, output: StrPath | None) -> bytes:
    claimed = peek_draft(draft)
    if not verify(claimed.endorsement.signer(recipient.roots), draft, signature):
        raise PackError(
            "that is not this draft's signature by its key; sign the whole file with plain Ed25519, unhashed"
        )
    data = draft + signature
    if (old := _replaced(recipient, output)) and old.rank >= claimed.rank:
        raise CancError(
            f"{output} holds a pack of rank {old.rank}, and this one has {claimed.rank}; choose another name"
        )
    recipient.try_loading(data)
    if output is not None:
        with replacing(Path(output)) as file:
            file.write(data)
    return data


def peek_draft(draft: bytes) -> Pack:
    try:
        return peek_pack(draft + bytes(SIGNATURE_BYTES))
    except PackError:
        raise PackError("that is not a whole, unsigned pack; `canc pack --unsigned` writes one") from None


def is_draft(data: bytes) -> bool:
    try:
        peek_draft(data)
    except PackError:
        return False
    return True


def _draft(recipient: Recipient, live: Given, key: bytes, key_file: StrPath, contents: Contents) -> bytes:
    if unknown := contents.keys() - Contents.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    updates, stage = recipient.updates, recipient.signatures()
    signer = authority(recipient, key, key_file, contents.get("endorsement"))
    last = _last(recipient, contents.get("after"))
    counter = next_counter(signer, contents.get("counter"), last.rank if isinstance(last, Pack) else last)
    chosen = choose_signatures(stage, live, contents.get("shadow", ()), contents.get("drop", False))
    if not isinstance(last, Rank):
        for change in key_changes(last, signer):
            warnings.warn(change, Note, stacklevel=3)
    if isinstance(last, Pack):
        note_removed(last, (signature.name for signature in chosen))
    if normal := contents.get("normal"):
        from canc.mining.trying import try_signatures

        new = [signature for signature in chosen if not signature.shadow and signature not in stage.signatures]
        channels, options = contents.get("channels"), contents.get("options")
        try_signatures(new, normal, recipient.folder, channels=channels, options=options).require_quiet()
    number = recipient.stage_number(updates["stage"])
    sections = [
        Section(SectionType.SIGNATURES, number, encode_table(stage, chosen, recipient.manifest["buses"])),
        *limit_sections(recipient, contents.get("limits"), last if isinstance(last, Pack) else None),
        notes_section((Named(each.name, each.attack, each.shadow) for each in chosen), number),
    ]
    return bytes_to_sign(signer, counter, updates["variant"], updates["layout"], sorted(sections))


def _last(recipient: Recipient, after: StrPath | bytes | Rank | None) -> Pack | Rank | None:
    if after is None or isinstance(after, Rank):
        return after
    try:
        return recipient.read(after if isinstance(after, bytes) else read_pack_file(after))
    except PackError as error:
        raise PackError(f"cannot follow {'the last pack' if isinstance(after, bytes) else after}: {error}") from None


def _replaced(recipient: Recipient, output: StrPath | None) -> Pack | None:
    """A pack replaces only an earlier one, and so never a key or a signature file."""
    if output is None or not Path(output).is_file() or not Path(output).stat().st_size:
        return None
    try:
        return recipient.read(read_pack_file(output))
    except CancError:
        raise CancError(
            f"{output} exists, and is no pack for this variant and these keys; choose another name"
        ) from None
