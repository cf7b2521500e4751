"""Saying what a pack holds, and how far it has been checked."""

from __future__ import annotations

from typing import Any

from canc.packing.periods import change_line, period_changes
from canc.packing.recipient import Recipient
from canc.packing.signing import is_draft, peek_draft
from canc_runtime.files import StrPath
from canc_runtime.packs import PackError, fingerprint, peek_pack
from canc_runtime.text import printable

_STATES = {
    "unsigned": "not signed yet",
    "unverified": "NOT VERIFIED; give the artifact to check it",
    "verified": "verified, and the artifact's code loads it",
}


def describe(data: bytes, artifact: StrPath | None = None, *, unsigned: bool = False) -> dict[str, Any]:
    """With an artifact, a signed pack must verify and load, or this raises a PackError."""
    recipient = Recipient(artifact) if artifact else None
    if is_draft(data) and recipient and not unsigned:
        raise PackError("the pack is refused: it has no signature; to read a draft, leave out the artifact")
    if is_draft(data):
        pack, state = peek_draft(data), "unsigned"
    else:
        pack, state = (recipient.try_loading(data), "verified") if recipient else (peek_pack(data), "unverified")
    roots, stages = (recipient.roots, recipient.manifest["stages"]) if recipient else ([], [])
    key = pack.endorsement.key if pack.rank.epoch else dict(enumerate(roots)).get(pack.rank.root)
    return {
        "state": state,
        "bytes": len(data),
        "variant": pack.variant,
        "layout": pack.layout,
        **pack.rank._asdict(),
        "key": fingerprint(key) if key else None,
        "limits": [dict(enumerate(stages)).get(number, f"stage {number}") for number in pack.limits],
        "periods": list(period_changes(recipient, {}, pack.limits)) if recipient else [],
        "signatures": [{"name": s.name, "class": s.attack_class, "shadow": s.shadow} for s in pack.notes],
    }


def summary(described: dict[str, Any]) -> str:
    signatures = described["signatures"]
    rows = {
        "Pack": f"{described['bytes']:,} bytes, {_STATES[described['state']]}",
        "Variant": described["variant"],
        "Layout": described["layout"],
        "Rank": "root {root}, epoch {epoch}, counter {counter}".format(**described),
        "Key": described["key"] or "the root",
        "Limits": f"new for {', '.join(described['limits'])}" if described["limits"] else "built in",
    }
    lines = [f"{label:<12}{value}" for label, value in rows.items()]
    lines += map(change_line, described["periods"])
    lines.append(f"{'Signatures':<12}{len(signatures)}")
    lines += [f"  {s['name']} ({s['class']}{', shadow' if s['shadow'] else ''})" for s in signatures]
    # Anyone can write an unverified pack's names, and a terminal obeys control characters.
    return "\n".join(map(printable, lines))
