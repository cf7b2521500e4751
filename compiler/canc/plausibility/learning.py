"""Learning plausibility rules: find signals, propose checks, measure them on the device's code, keep the best."""

from __future__ import annotations

from canc.plausibility.candidates import Candidate, propose
from canc.plausibility.limits import find_limit, has_evidence
from canc.plausibility.model import Beat, Freeze, Jump, LoneJump, Plausibility, Relation, Source
from canc.plausibility.probe import measure_peaks
from canc.plausibility.selection import select
from canc.plausibility.series import Series, find_series, set_stirs
from canc.profile.model import Profile
from canc.rule_stage import RuleContext
from canc.traffic.capture import Capture
from canc_runtime.frames import SECOND

_RULES = {Jump: "jump", LoneJump: "jump", Beat: "jump", Freeze: "frozen", Relation: "disagreement"}


def learn_plausibility(
    captures: list[Capture], context: RuleContext, stage: str, margin: float, budget: int, hold: float
) -> Plausibility:
    profile = context.earlier[stage]
    assert isinstance(profile, Profile)
    normal = [frames for capture in captures if len(frames := capture.frames[~capture.frames.is_attack])]
    empty = Plausibility(profile=stage, slots=len(profile.messages), hold=round(hold * SECOND), sources=[])
    found = find_series(normal, profile, context)
    if not found:
        return empty
    candidates = [candidate for candidate in propose(found) if has_evidence(candidate) and not _is_waived(candidate)]
    if not candidates:
        return empty

    def calibrate(candidates: list[Candidate], followed: list[Series]) -> list[Candidate]:
        set_stirs(followed)
        for candidate in candidates:
            candidate.check.limit = 0
        peaks = measure_peaks(_assemble(empty, followed, candidates), profile, normal)
        for candidate in candidates:
            candidate.check.limit = find_limit(candidate, peaks[id(candidate.check)], margin) or 0
        return [candidate for candidate in candidates if candidate.check.limit]

    chosen, followed = select(calibrate(candidates, found), found, budget)
    if chosen and len(followed) < len(found):  # fewer signals are left to excuse a jump
        chosen = calibrate(chosen, followed)
    return _assemble(empty, followed, chosen) if chosen else empty


def _is_waived(candidate: Candidate) -> bool:
    """A partner's waiver counts too, or its odd values would raise the alarm on the other ID."""
    return any(_RULES[type(candidate.check)] in series.waived for series in candidate.involved)


def _assemble(empty: Plausibility, followed: list[Series], candidates: list[Candidate]) -> Plausibility:
    signals = {series.signal.name: series.signal.model_copy(deep=True) for series in followed}
    for candidate in candidates:
        signal, check = signals[candidate.series.signal.name], candidate.check
        if isinstance(check, Jump):
            signal.jump = check
        elif isinstance(check, LoneJump):
            signal.lone_jump = check
        elif isinstance(check, Beat):
            signal.beat = check
        elif isinstance(check, Freeze):
            signal.freezes.append(check)
        else:
            signal.relations.append(check)
    sources: dict[int, Source] = {}
    for series in followed:
        source = sources.setdefault(id(series.source), series.source.model_copy(deep=True))
        source.signals.append(signals[series.signal.name])
    return empty.model_copy(update={"sources": list(sources.values())})
