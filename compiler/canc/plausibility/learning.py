"""Learning plausibility rules: find signals, propose checks, measure them on the device's code, keep the best."""

from __future__ import annotations

from canc.plausibility.candidates import Candidate, propose
from canc.plausibility.limits import find_limit
from canc.plausibility.model import Freeze, Jump, Plausibility, Relation, Source
from canc.plausibility.probe import measure_peaks
from canc.plausibility.selection import select
from canc.plausibility.series import Series, find_series
from canc.profile.model import Profile
from canc.rule_stage import RuleContext
from canc.train.capture import Capture
from canc_runtime.frames import SECOND

_RULES = {Jump: "jump", Freeze: "frozen", Relation: "disagreement"}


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
    candidates = [candidate for candidate in propose(found) if not _is_waived(candidate)]
    if not candidates:
        return empty
    peaks = measure_peaks(assemble(empty, found, candidates), profile, normal)
    for candidate in candidates:
        candidate.check.limit = find_limit(candidate, peaks[id(candidate.check)], margin) or 0
    return assemble(empty, found, select([c for c in candidates if c.check.limit], budget))


def _is_waived(candidate: Candidate) -> bool:
    """A partner's waiver counts too, or its odd values would raise the alarm on the other ID."""
    return any(_RULES[type(candidate.check)] in series.waived for series in candidate.involved)


def assemble(empty: Plausibility, found: list[Series], candidates: list[Candidate]) -> Plausibility:
    """The model with these checks, and only the signals that they read."""
    needed = {series.signal.name for candidate in candidates for series in candidate.involved}
    signals = {series.signal.name: series.signal.model_copy(deep=True) for series in found}
    for candidate in candidates:
        signal, check = signals[candidate.series.signal.name], candidate.check
        if isinstance(check, Jump):
            signal.jump = check
        elif isinstance(check, Freeze):
            signal.freezes.append(check)
        else:
            signal.relations.append(check)
    sources: dict[int, Source] = {}
    for series in found:
        if series.signal.name in needed:
            source = sources.setdefault(id(series.source), series.source.model_copy(deep=True))
            source.signals.append(signals[series.signal.name])
    return empty.model_copy(update={"sources": list(sources.values())})
