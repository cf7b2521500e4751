"""Candidate signatures, operators' decisions on them, and the choice of those that fit a capacity."""

from __future__ import annotations

import hashlib
from http import HTTPStatus
from typing import Any

from sqlalchemy import exists, func, literal, select

from canc_fleet import messages
from canc_fleet.messages import APPROVED
from canc_fleet.server.calls import AnyRow, Call, Refusal
from canc_fleet.server.releases import variant_row
from canc_fleet.server.tables import candidates, evidence, history, reports, terminals, variants

_ACTIONS = {"live": "approve", "shadow": "approve in shadow", "rejected": "reject", "retired": "retire"}
_BEHIND = evidence.c.candidate == candidates.c.number
_STILL_ENROLLED = evidence.c.terminal.in_(select(terminals.c.number).where(terminals.c.token_hash.is_not(None)))
_WITH_COUNTS = select(
    candidates,
    select(func.count()).where(_BEHIND).scalar_subquery().label("reports"),
    select(func.count(evidence.c.terminal.distinct()))
    .where(_BEHIND, _STILL_ENROLLED)
    .scalar_subquery()
    .label("terminals"),
)


def _candidate(row: AnyRow) -> messages.Candidate:
    return messages.Candidate(**row._asdict())


def get_candidate(call: Call, number: int) -> messages.Candidate:
    return _candidate(call.one(_WITH_COUNTS.where(candidates.c.number == number), f"candidate {number}"))


def list_candidates(call: Call, query: messages.CandidateQuery) -> dict[str, Any]:
    return call.page(_WITH_COUNTS, query, _candidate, variant=query.variant, state=query.state)


def list_history(call: Call, query: messages.HistoryQuery) -> dict[str, Any]:
    return call.page(select(history), query, lambda row: row._asdict(), candidate=query.candidate)


def propose(call: Call, new: messages.NewCandidate) -> messages.Candidate:
    variant_row(call, new.variant)
    cited = (reports.c.number.in_(new.reports), reports.c.variant == new.variant)
    if missing := set(new.reports).difference(call.connection.scalars(select(reports.c.number).where(*cited))):
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no report {min(missing)} of the variant `{new.variant}`")
    sha256 = hashlib.sha256(new.text.encode()).hexdigest()
    same = select(candidates.c.number).where(candidates.c.variant == new.variant, candidates.c.sha256 == sha256)
    number = known = call.connection.scalar(same)
    if number is None:
        fresh = {"sha256": sha256, "state": "candidate", "priority": 0, "proposed_at": call.now}
        insertion = candidates.insert().values(new.model_dump(exclude={"reports"}) | fresh)
        number = call.connection.execute(insertion.returning(candidates.c.number)).scalar_one()
    unseen = ~exists().where(evidence.c.candidate == number, evidence.c.report == reports.c.number)
    links = select(literal(number), reports.c.number, reports.c.terminal).where(*cited, unseen)
    linking = evidence.insert().from_select(["candidate", "report", "terminal"], links).returning(evidence.c.report)
    added = len(call.connection.execute(linking).all())
    if known is None or added:
        action = "propose" if known is None else "add evidence"
        call.record(action, f"candidate {number}", f"{added} report{'' if added == 1 else 's'}", number)
    return get_candidate(call, number)


def decide(call: Call, decision: messages.Decision, number: int) -> messages.Candidate:
    old = get_candidate(call, number)
    priority = old.priority if decision.priority is None else decision.priority
    if (decision.state, priority) == (old.state, old.priority):
        return old
    if decision.state != old.state:
        _check_move(call, old, decision.state)
    change = candidates.update().where(candidates.c.number == number)
    call.connection.execute(change.values(state=decision.state, priority=priority))
    if old.state in APPROVED or decision.state in APPROVED:
        revise = variants.update().where(variants.c.name == old.variant)
        call.connection.execute(revise.values(revision=variants.c.revision + 1))
    details = (decision.reason, f"priority {priority}" if priority != old.priority else "")
    call.record(_ACTIONS[decision.state], f"candidate {number}", "; ".join(filter(None, details)), number)
    return get_candidate(call, number)


def _check_move(call: Call, old: messages.Candidate, state: str) -> None:
    if state == "rejected" and old.state != "candidate":
        remedy = "; retire it instead" if old.state in APPROVED else ""
        raise Refusal(HTTPStatus.CONFLICT, f"candidate {old.number} is {old.state}, so it cannot be rejected{remedy}")
    if state == "retired" and old.state not in APPROVED:
        raise Refusal(HTTPStatus.CONFLICT, f"candidate {old.number} is not approved, so it cannot be retired")
    if state in APPROVED and old.state not in APPROVED:
        names = select(candidates.c.name, candidates.c.number).where(*_approved_for(old.variant))
        approved = {row.name: row.number for row in call.connection.execute(names)}
        if old.name in approved:
            raise Refusal(HTTPStatus.CONFLICT, f"candidate {approved[old.name]} has the same name; retire it first")
        if len(approved) >= messages.MAX_APPROVED:
            reason = f"a variant has at most {messages.MAX_APPROVED:,} approved signatures; retire one first"
            raise Refusal(HTTPStatus.CONFLICT, reason)


def _approved_for(variant: str) -> tuple[Any, ...]:
    return candidates.c.variant == variant, candidates.c.state.in_(APPROVED)


def choose(call: Call, request: messages.SelectionRequest, variant: str) -> messages.Selection:
    """Only what operators set counts, so a terminal cannot push a signature out by reporting more of another."""
    variant_row(call, variant)
    usable = select(candidates.c.number, candidates.c.patterns).where(
        *_approved_for(variant), candidates.c.number.in_(request.among)
    )
    order = candidates.c.state != "live", candidates.c.priority.desc(), candidates.c.number
    chosen, left_out, free = [], [], request.capacity
    for number, patterns in call.connection.execute(usable.order_by(*order)):
        if patterns <= free:
            chosen.append(number)
            free -= patterns
        else:
            left_out.append(number)
    return messages.Selection(chosen=chosen, left_out=left_out)
