"""Choosing among proposals with the compiled matcher, and accounting for every suspect frame."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from canc.mining.causes import REASONS, causes_of
from canc.mining.matcher import Matcher
from canc.mining.proposing import Caution, Proposal, Proposer
from canc.mining.reference import Reference
from canc.mining.results import Candidate, Coverage, Mined, Origin, Refusal
from canc.mining.traffic import Log, Vehicle
from canc.mining.trying import run_trial
from canc.operators.signatures import MAX_CAPACITY
from canc.signatures.model import Signature
from canc.signatures.writer import format_signature, unused_name
from canc_runtime.frames import Frames, format_id, split_stream
from canc_runtime.replay import ANOMALY

_IDS_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Witness(Generic[Origin]):
    """The suspect frames of one log or terminal, in order, each labelled with the class that it is said to have."""

    frames: Frames
    origins: NDArray[np.object_]  # of each frame
    flooded: frozenset[int] = frozenset()  # the streams from which a rate has taken frames

    def __getitem__(self, rows: NDArray[np.bool_]) -> Witness[Origin]:
        return Witness(self.frames[rows], self.origins[rows])

    def without(self, winners: NDArray[np.intp], are_rates: list[bool]) -> Witness[Origin]:
        """The frames that no signature won."""
        flooded = np.unique(self.frames.stream[np.array([False, *are_rates])[winners]])
        return replace(self[winners == 0], flooded=self.flooded.union(flooded.tolist()))

    def classes(self) -> Counter[str]:
        counts = np.bincount(self.frames.label, minlength=len(self.frames.classes)).tolist()
        return +Counter(dict(zip(self.frames.classes, counts, strict=True)))


@dataclass(frozen=True)
class Miner:
    vehicle: Vehicle
    normal: list[Log]
    caution: Caution
    known: Sequence[Signature]
    rejected: Sequence[Signature] = ()  # never proposed again, though the frames that they match are mined

    def mine(self, witnesses: list[Witness[Origin]], most_each: int | None = None) -> Mined[Origin]:
        """With `most_each`, no witness is trusted: each proposes that many at most, from its own frames alone."""
        reference, totals = Reference(self.normal), _classes(witnesses)
        witnesses = self._not_yet_known(witnesses)
        unknown = _classes(witnesses)
        proposer = Proposer(reference, self.vehicle, self.caution)
        proposals, passed_over = self._proposals(witnesses, proposer, most_each)
        candidates: list[Candidate[Origin]] = []
        refusals: list[Refusal[Origin]] = []
        if proposals:
            signatures = [each.signature(each.subject, ANOMALY) for each in proposals]
            trial, matcher = run_trial(signatures, self.normal, self.vehicle.buses)
            for match in trial.matches.values():
                reason = f"{match}; it was {format_signature(match.signature).partition(', ')[2].removesuffix(' }')}"
                refusals.append(Refusal("a pattern", "matches_normal", reason, 0, (), ()))
            quiet = [each for place, each in enumerate(proposals) if place not in trial.matches]
            candidates, witnesses = self._select(quiet, matcher, witnesses, reference)
        if passed_over:
            reason = f"{passed_over:,} more patterns were over the limit; mine again once these are known"
            refusals.append(Refusal("some frames", "too_many", reason, 0, (), ()))
        left = _classes(witnesses)
        coverage = {
            name: Coverage(totals[name], totals[name] - unknown[name], unknown[name] - left[name])
            for name in sorted(totals)
        }
        return Mined(candidates, self._explain(witnesses, reference) + refusals, coverage)

    def _not_yet_known(self, witnesses: list[Witness[Origin]]) -> list[Witness[Origin]]:
        for batch in _batches(self.known) if witnesses else ():
            matcher, rates = Matcher(batch, self.vehicle.buses), [bool(own.more_than) for own in batch]
            witnesses = [witness.without(matcher.match(witness.frames), rates) for witness in witnesses]
        return [witness for witness in witnesses if len(witness.frames)]

    def _proposals(
        self, witnesses: list[Witness[Origin]], proposer: Proposer, most_each: int | None
    ) -> tuple[list[Proposal], int]:
        """In the order in which they get to claim frames, and the number left out."""
        groups = [own.frames for own in witnesses]
        known = [(own.patterns, own.more_than) for own in (*self.known, *self.rejected)]
        lists = [
            [own for own in proposer.propose(frames) if ([own.pattern], own.more_than) not in known]
            for frames in (groups if most_each or not groups else [Frames.concatenate(groups)])
        ]
        votes = Counter(key for own in lists for key in {proposal.key for proposal in own})
        # Each witness's first choice comes before any second one, so that none can crowd out the others.
        distinct = {proposal.key: proposal for proposal in _in_turn(own[:most_each] for own in lists)}
        chosen = sorted(distinct.values(), key=lambda proposal: -votes[proposal.key])[:MAX_CAPACITY]
        if most_each:
            # A liar's wider pattern must not take the place of the narrow one that an honest terminal's frames give.
            chosen.sort(key=lambda proposal: (-votes[proposal.key], -proposal.bits))
        # A rate marks genuine frames on its ID too, so it gets only what no payload covers.
        return sorted(chosen, key=lambda proposal: bool(proposal.more_than)), len(votes) - len(chosen)

    def _select(
        self, quiet: list[Proposal], matcher: Matcher, witnesses: list[Witness[Origin]], reference: Reference
    ) -> tuple[list[Candidate[Origin]], list[Witness[Origin]]]:
        """Keep the proposals that win enough frames from those before them. Also gives the frames left over."""
        winners = [matcher.match(witness.frames) for witness in witnesses]
        wins = np.bincount(np.concatenate(winners), minlength=1 + len(quiet))
        kept = wins >= self.caution.min_frames
        kept[0] = False
        backing: dict[int, list[Witness[Origin]]] = defaultdict(list)
        for witness, own in zip(witnesses, winners, strict=True):
            for winner in np.unique(own[kept[own]]).tolist():
                backing[winner].append(witness[own == winner])
        names, candidates = [signature.name for signature in (*self.known, *self.rejected)], []
        for winner, backers in sorted(backing.items()):
            proposal, attack = quiet[winner - 1], _agreed_class(backers)
            names.append(unused_name(f"{attack[:24]} {proposal.subject}", names))
            on_id = sum(message.frames for message in reference.under(proposal.pattern, proposal.bus))
            found = (proposal.signature(names[-1], attack), int(wins[winner]), _evidence(backers), len(backers))
            candidates.append(Candidate(*found, reference.frames, on_id, reference.seconds, proposal.basis))
        rates = [bool(proposal.more_than) for proposal in quiet]
        return candidates, [
            witness.without(own * kept[own], rates) for witness, own in zip(witnesses, winners, strict=True)
        ]

    def _explain(self, witnesses: list[Witness[Origin]], reference: Reference) -> list[Refusal[Origin]]:
        groups: dict[tuple[str, str], list[Witness[Origin]]] = defaultdict(list)
        for witness in witnesses:
            frames, causes = witness.frames, causes_of(witness.frames, reference, self.caution, witness.flooded)
            for label, cause in set(zip(frames.label.tolist(), causes.tolist(), strict=True)):
                groups[frames.classes[label], cause].append(witness[(frames.label == label) & (causes == cause)])
        refusals = [_refusal(*key, group) for key, group in sorted(groups.items())]
        return sorted(refusals, key=lambda refusal: -refusal.frames)


def _refusal(attack: str, cause: str, group: list[Witness[Origin]]) -> Refusal[Origin]:
    streams, counts = np.unique(np.concatenate([own.frames.stream for own in group]), return_counts=True)
    shown = map(split_stream, streams[np.argsort(-counts, kind="stable")[:_IDS_SHOWN]].tolist())
    ids = [format_id(id, extended) for _, extended, id in shown]
    ids += [f"{len(streams) - _IDS_SHOWN:,} more"] * (len(streams) > _IDS_SHOWN)
    return Refusal(attack, cause, REASONS[cause], int(counts.sum()), tuple(ids), _evidence(group))


def _classes(witnesses: Iterable[Witness[Origin]]) -> Counter[str]:
    return sum((witness.classes() for witness in witnesses), Counter())


def _agreed_class(backers: list[Witness[Origin]]) -> str:
    """One vote a witness. A rule says `anomaly` of what a classifier can name, so a name goes first."""
    named = ([name for name, _ in own.classes().most_common() if name != ANOMALY] for own in backers)
    votes = Counter(names[0] for names in named if names)
    return max(sorted(votes), key=votes.__getitem__, default=ANOMALY)


def _evidence(witnesses: list[Witness[Origin]]) -> tuple[Origin, ...]:
    """From each witness in turn, so that any start of it shows as many as it can."""
    return tuple(_in_turn(list(dict.fromkeys(own.origins.tolist())) for own in witnesses))


def _in_turn(lists: Iterable[list[Origin]]) -> list[Origin]:
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]


def _batches(signatures: Sequence[Signature]) -> list[list[Signature]]:
    """Each of a size that one table holds."""
    batches: list[list[Signature]] = []
    for signature in signatures:
        if not batches or sum(len(own.patterns) for own in [*batches[-1], signature]) > MAX_CAPACITY:
            batches.append([])
        batches[-1].append(signature)
    return batches
