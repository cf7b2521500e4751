"""Putting candidates on the server, mined or written by hand. A candidate is one signature, with a name of its own."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from canc.packing.recipient import Recipient
from canc.signatures.model import Signature
from canc.signatures.reader import parse_signatures, read_signatures
from canc.signatures.writer import format_signatures, matches_alike, unused_name
from canc_fleet.client import Unavailable
from canc_fleet.messages import APPROVED, MAX_CANDIDATE_REPORTS, Candidate, NewCandidate
from canc_fleet.operator import Fleet, checked
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath

if TYPE_CHECKING:
    from canc.mining.results import Refusal
    from canc.mining.traffic import Logs

DAYS = 7


class Proposed(NamedTuple):
    candidate: Candidate
    is_new: bool  # otherwise the server had this pattern already, and its state stays


class Findings(NamedTuple):
    proposed: list[Proposed]
    refusals: list[Refusal[int]]


def signature_of(candidate: Candidate) -> Signature:
    """Parsed here. The name, class and size that the server states beside the text count for nothing."""
    try:
        signatures = parse_signatures(candidate.text, Path("candidate"))
        format_signatures(signatures)  # refuses control codes, which a later error could print
    except CancError:
        signatures = []
    if len(signatures) != 1:
        number = candidate.number
        raise CancError(f"candidate #{number} is not one valid signature; run `canc fleet retire {number}`")
    return signatures[0].with_shadow(candidate.state == "shadow")


def held_candidates(fleet: Fleet, variant: str) -> list[tuple[Candidate, Signature]]:
    """Those in any state that parse, oldest first."""
    held = []
    for candidate in fleet.candidates(variant):
        with suppress(CancError):
            held.append((candidate, signature_of(candidate)))
    return held


def propose(fleet: Fleet, variant: str, file: StrPath, note: str = "") -> list[Proposed]:
    """One candidate for each signature in a `.cansig` file."""
    signatures = read_signatures(Path(file))
    if not signatures:
        raise CancError(f"{file} holds no signature")
    if trials := [f"`{signature.name}`" for signature in signatures if signature.shadow]:
        advice = f"a candidate does not keep `shadow = true`; approve {', '.join(trials)} with --shadow"
        warnings.warn(advice, Note, stacklevel=2)
    proposer = _Proposer(fleet, variant, built_in=[])
    return [proposer.post(signature, note, any_class=False) for signature in signatures]


def mine(fleet: Fleet, artifact: StrPath, normal: Logs, *, days: float = DAYS, **settings: Any) -> Findings:
    """Candidates from the last `days` of alarms in the artifact's variant. `settings` go to `mine_reports`."""
    from canc.mining.fleet import mine_reports

    if not days > 0:
        raise CancError("the number of days must be above 0")
    recipient = Recipient(artifact)
    variant, built_in = recipient.updates["variant"], recipient.signatures().signatures
    proposer = _Proposer(fleet, variant, built_in)
    rejected = [signature for candidate, signature in proposer.held if candidate.state == "rejected"]
    approved = [signature for candidate, signature in proposer.held if candidate.state in APPROVED]
    known = [signature.with_shadow(False) for signature in built_in + approved]
    revoked = {terminal.name for terminal in fleet.terminals(variant) if terminal.revoked}
    reports = fleet.reports(variant, "alarm", since=int(max(0, time.time() - days * 86400)))
    mined = mine_reports(
        (each for each in reports if each.terminal not in revoked),
        normal,
        artifact,
        known=known,
        rejected=rejected,
        **settings,
    )
    return Findings([proposer.post(c.signature, c.summary, c.evidence) for c in mined.candidates], mined.refusals)


def watch(fleet: Fleet, artifact: StrPath, normal: Logs, seconds: float, **settings: Any) -> Iterator[Findings]:
    """`mine`, at once and then whenever a look every `seconds` finds a new alarm. It outlasts the server's outages."""
    if not 0 < seconds <= 86400:
        raise CancError("the time between looks must be above 0, and at most a day")
    variant, mined_up_to = Recipient(artifact).updates["variant"], None
    while True:
        try:
            if (newest := fleet.newest_report(variant)) != mined_up_to:
                yield mine(fleet, artifact, normal, **settings)
                mined_up_to = newest
        except Unavailable as error:
            warnings.warn(f"{error}; trying again", Note, stacklevel=2)
        time.sleep(seconds)


class _Proposer:
    def __init__(self, fleet: Fleet, variant: str, built_in: list[Signature]) -> None:
        self._fleet, self._variant, self._built_in = fleet, variant, built_in
        self.held = held_candidates(fleet, variant)

    def post(self, signature: Signature, note: str, reports: Sequence[int] = (), any_class: bool = True) -> Proposed:
        """A pattern that the server has under any name is posted in the same words, so that it only gains evidence."""
        alike = [(candidate, own) for candidate, own in self.held if matches_alike(own, signature)]
        text = next(
            (candidate.text for candidate, own in reversed(alike) if any_class or own.attack == signature.attack), None
        )
        taken = {each.name for each in self._built_in} | {own.name for _, own in self.held}
        named = signature.model_copy(update={"name": unused_name(signature.name, taken), "shadow": False})
        new = checked(
            NewCandidate,
            variant=self._variant,
            name=named.name,
            label=named.attack,
            text=text or format_signatures([named]),
            patterns=len(named.patterns),
            reports=reports[:MAX_CANDIDATE_REPORTS],
            note=note,
        )
        candidate = self._fleet.propose(new)
        if text is None:
            self.held.append((candidate, named))
        return Proposed(candidate, is_new=text is None)
