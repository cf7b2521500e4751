"""What a release would hold, worked out on the operator's machine. What is shown is exactly what gets signed."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from canc.packing.choosing import choose_signatures
from canc.packing.endorsing import authority
from canc.packing.following import key_changes
from canc.packing.limits import Newer, limit_sections
from canc.packing.periods import change_line, period_changes
from canc.packing.ranking import next_counter
from canc.packing.recipient import Recipient
from canc.packing.signing import Contents, draft_pack, pack
from canc.releasing.candidates import held_candidates
from canc.releasing.publishing import Archive, Earlier, earlier_releases
from canc.releasing.selecting import Selection, select
from canc.signatures.model import Signature
from canc.signatures.table import encode_table
from canc.signatures.writer import format_signature
from canc_fleet.messages import Terminal
from canc_fleet.operator import Fleet
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath
from canc_runtime.packs import Pack, Passphrase, Section, SectionType, fingerprint
from canc_runtime.text import printable

if TYPE_CHECKING:
    from canc.mining.traffic import Logs
    from canc.mining.trying import Trial

_CODE_DIGITS = 32  # a server chooses both lists, so half of these bits stand against it
_MOST_NAMED = 10


@dataclass(frozen=True)
class Review:
    """`str()` is the text to read before signing. Nothing here asks the server again."""

    recipient: Recipient
    signatures: list[Signature]  # the whole table, in order
    limits: list[Section]
    newer: Newer  # where new limits come from
    earlier: Earlier
    before: list[Signature] | None  # the table that this replaces; None if its patterns cannot be established
    selection: Selection
    others: list[Terminal]  # of the variant's other layouts, which this release does not reach
    trial: Trial | None

    @property
    def code(self) -> str:
        """Stands for all that would be signed, but for the key and the counter."""
        updates = self.recipient.updates
        signed = (updates["variant"], updates["layout"], [each.model_dump() for each in self.signatures], self.limits)
        return hashlib.sha256(repr(signed).encode()).hexdigest()[:_CODE_DIGITS]

    @property
    def noisy(self) -> list[str]:
        """The live signatures that match attack-free frames."""
        matched = (self.signatures[place] for place in (self.trial.matches if self.trial else ()))
        return [signature.name for signature in matched if not signature.shadow]

    def about_key(self, public: bytes, key_file: StrPath, endorsement: StrPath | None = None) -> list[str]:
        """Lines to show after the rest, on what signing with this key does. It refuses a key that could not sign."""
        last, highest, _ = self.earlier
        signer = authority(self.recipient, public, key_file, endorsement)
        next_counter(signer, None, highest.pack.rank if highest else None)
        doubts = list(key_changes(highest.pack if highest else None, signer))
        if last and signer[:2] > last.pack.rank[:2] and any(each in last.pack.sections for each in self.limits):
            doubts.append("the limits were signed by a key that this retires; if that key leaked, give --limits")
        if behind := [each.name for each in self.others if (each.newest or (0, 0))[:2] < signer[:2]]:
            doubts.append(
                f"earlier keys stay trusted on {len(behind):,} of the terminals, such as {behind[0]}, "
                "which run other layouts; sign for their builds too"
            )
        lines = [f"Key         {fingerprint(public)}, root {signer.root}, epoch {signer.epoch}"]
        return lines + [f"Warning     {doubt}" for doubt in doubts]

    def sign(self, key: StrPath, passphrase: Passphrase = None, endorsement: StrPath | None = None) -> bytes:
        with warnings.catch_warnings(action="ignore", category=Note):  # `review` gave them
            contents = self._contents(endorsement)
            return pack(self.recipient.folder, self.signatures, key=key, passphrase=passphrase, **contents)

    def draft(self, public_key: StrPath, endorsement: StrPath | None = None) -> bytes:
        """The bytes for an outside tool to sign. `canc.packing.signing.finish_pack` takes its signature."""
        with warnings.catch_warnings(action="ignore", category=Note):
            return draft_pack(self.recipient.folder, self.signatures, key=public_key, **self._contents(endorsement))

    def _contents(self, endorsement: StrPath | None) -> Contents:
        last, highest, _ = self.earlier
        # `signatures` has the built-in ones already.
        contents: Contents = {"drop": True, "limits": self.newer, "endorsement": endorsement}
        contents["after"] = last.data if last else None
        if highest and highest != last:  # ranks rise across layouts
            with suppress(CancError):  # its counter is spent, so only a later epoch can follow it
                contents["counter"] = next_counter(highest.pack.endorsement, None, highest.pack.rank)
        return contents

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        updates, last = self.recipient.updates, self.earlier.last
        patterns = sum(len(signature.patterns) for signature in self.signatures)
        shadows = sum(signature.shadow for signature in self.signatures)
        yield f"Variant     {updates['variant']}, layout {updates['layout'][:8]}"
        yield f"Follows     {f'release {last.pack.rank}, verified' if last else 'no release: the built-in table'}"
        yield (
            f"Signatures  {len(self.signatures) - shadows} live and {shadows} shadow, "
            f"in {patterns} of {updates['capacity']} patterns"
        )
        yield from (f"  {line}" for line in list(self._changes()) or ["no change"])
        yield from self._limits()
        trial = str(self.trial or "NOT TRIED on attack-free logs").split("\n")
        yield from (f"{'' if at else 'Trial':12}{line}" for at, line in enumerate(trial))
        for lack, numbers in (("room", self.selection.no_room), ("bus in this build", self.selection.no_bus)):
            if numbers:
                named = ", ".join(f"#{number}" for number in numbers[:_MOST_NAMED])
                yield f"Warning     no {lack} for {len(numbers)} of the approved, such as {named}"
        yield from (f"Warning     {doubt}" for doubt in self.earlier.doubts)

    def _changes(self) -> Iterator[str]:
        now = {signature.name: signature for signature in self.signatures}
        if self.before is None:
            names = [named.name for named in self.earlier.last.pack.notes] if self.earlier.last else []
            yield "The last release has patterns that the server's list does not. Read each line marked `?` as new."
            yield from (f"- {name}" for name in names if name not in now)
            yield from (f"{'?' if name in names else '+'} {_shown(each)}" for name, each in now.items())
            return
        was = {signature.name: signature for signature in self.before}
        yield from (f"- {_shown(each)}" for name, each in was.items() if now.get(name) != each)
        yield from (f"+ {_shown(each)}" for name, each in now.items() if was.get(name) != each)
        if [name for name in was if name in now] != [name for name in now if name in was]:
            yield f"The order changes, and the first to match wins: {', '.join(now)}"

    def _limits(self) -> Iterator[str]:
        was = self.earlier.last.pack.limits if self.earlier.last else {}
        now = {section.stage: section for section in self.limits}
        if now == was:
            yield f"Limits      {'as in the last release' if was else 'built in'}"
            return
        sources = self.newer.values() if isinstance(self.newer, dict) else [self.newer]
        yield f"Limits      NEW, from {', '.join(map(str, sources))}"
        yield from map(change_line, period_changes(self.recipient, was, now))


def review(
    fleet: Fleet,
    artifact: StrPath,
    normal: Logs | None,
    *,
    drop: Iterable[str] | bool = False,
    limits: Newer = None,
    archive: StrPath | None = None,
    **reading: Any,
) -> Review:
    """Fetch the approved signatures that fit the artifact, and try them on the `normal` logs.

    `drop` and `limits` are as for `canc.pack`. `reading` takes the logs' `channels` and `options`.
    """
    from canc.mining.trying import try_signatures

    recipient = Recipient(artifact)
    stage, variant = recipient.signatures(), recipient.updates["variant"]
    drop = drop if isinstance(drop, bool | str) else list(drop)
    built_in = choose_signatures(stage, (), (), drop)
    selection = select(fleet, variant, built_in, stage.capacity, recipient.manifest["buses"])
    signatures = choose_signatures(stage, selection.chosen, (), drop)
    layouts = ((each, each.status.layout) for each in fleet.terminals(variant) if each.status and not each.revoked)
    earlier = earlier_releases(fleet, recipient, Archive(recipient, archive))
    last = earlier.last.pack if earlier.last else None
    return Review(
        recipient=recipient,
        signatures=signatures,
        limits=limit_sections(recipient, limits, last),
        newer=limits,
        earlier=earlier,
        before=_table_of(last, fleet, recipient) if last else stage.signatures,
        selection=selection,
        others=[each for each, layout in layouts if layout not in (None, recipient.updates["layout"])],
        trial=None if normal is None else try_signatures(signatures, normal, artifact, **reading),
    )


def _table_of(last: Pack, fleet: Fleet, recipient: Recipient) -> list[Signature] | None:
    """A pack only names its signatures. The server's texts for those names count if they give the signed bytes."""
    stage = recipient.signatures()
    held = [signature for _, signature in held_candidates(fleet, last.variant)]
    by_name = {signature.name: signature for signature in held + stage.signatures}
    if any(named.name not in by_name for named in last.notes):
        return None
    table = [by_name[n.name].model_copy(update={"attack": n.attack_class, "shadow": n.shadow}) for n in last.notes]
    signed = [section.data for section in last.sections if section.type == SectionType.SIGNATURES]
    try:
        return table if signed == [encode_table(stage, table, recipient.manifest["buses"])] else None
    except CancError:
        return None


def _shown(signature: Signature) -> str:
    text = format_signature(signature.with_shadow(False)).removeprefix("signature ")
    return f"{'shadow' if signature.shadow else 'live':6}  {text}"
