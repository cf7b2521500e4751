"""This build against the record."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from canc.regression.record import Origin, Recorded, RecordedCost, RecordedVerdicts
from canc.regression.report import RECORD, Outcome
from canc.regression.verdicts import Verdicts
from canc.wording import counted

VERDICTS, COST = "recorded verdicts", "recorded cost"
_RETRAINED = "this machine trained other weights than the one that recorded"
_ROUGH_KEYS, _ROUGH_SHARE, _SAME_SIZE_SHARE = ("flash_bytes", "ram_bytes", "instructions"), 0.05, 0.02


class Pins:
    """Takes the verdicts a capture at a time. With `exact`, weights trained elsewhere excuse nothing."""

    def __init__(self, recorded: RecordedVerdicts | None, origin: Origin, classes: list[str], exact: bool) -> None:
        self.found = RecordedVerdicts(origin=origin, classes=classes, captures={})
        self._recorded, self._exact = recorded, exact
        self._problems: list[str] = []
        self._noun = "frame"

    def add(self, name: str, digest: str, verdicts: Verdicts) -> None:
        name = name.encode(errors="backslashreplace").decode()
        names = (name if n == 1 else f"{name} ({n})" for n in count(1))
        name = next(each for each in names if each not in self.found.captures)
        self.found.captures[name] = new = Recorded.of(verdicts, digest)
        self._noun = verdicts.noun
        if self._recorded and (lines := _differences(self._recorded, name, new, verdicts)):
            self._problems += [f"{name}: {lines[0]}", *lines[1:]]

    def verdicts(self) -> Outcome:
        old, new = self._recorded, self.found
        if not old:
            return Outcome(RECORD, VERDICTS, "skip", "nothing is recorded yet (`--update` records it)")
        gone = [f"{name}: recorded, but not in the test data" for name in old.captures if name not in new.captures]
        if not (problems := self._problems + gone):
            total = sum(capture.count for capture in new.captures.values())
            return Outcome(RECORD, VERDICTS, "pass", f"exactly the same on {counted(total, self._noun)}")
        same_data = _data(old) == _data(new)
        if same_data and self._retrained_elsewhere(old.origin):
            return Outcome(RECORD, VERDICTS, "skip", f"verdicts are not compared, as {_RETRAINED}")
        return _mismatch(VERDICTS, problems, old.origin, new.origin, {"the test data": not same_data})

    def cost(self, target: str, old: RecordedCost | None, new: RecordedCost) -> Outcome:
        if not old:
            missing = f"no cost on {target} is" if self._recorded else "nothing is"
            return Outcome(RECORD, COST, "skip", f"{missing} recorded yet (`--update` records it)")
        if old.cost == new.cost:
            return Outcome(RECORD, COST, "pass", f"exactly the same in {len(new.cost)} figures")
        if not self._retrained_elsewhere(old.origin):
            return _mismatch(COST, _moved(old, new, old.cost | new.cost, 0), old.origin, new.origin, {})
        sizes = new.origin.parameters
        if any(_apart(size, sizes.get(stage), _SAME_SIZE_SHARE) for stage, size in old.origin.parameters.items()):
            return Outcome(
                RECORD, COST, "skip", "cost is not compared, as this machine trained a model of another size"
            )
        if problems := _moved(old, new, _ROUGH_KEYS, _ROUGH_SHARE):
            return _mismatch(COST, problems, old.origin, new.origin, {})
        return Outcome(RECORD, COST, "pass", f"within {_ROUGH_SHARE:.0%}, and not exact as {_RETRAINED}")

    def _retrained_elsewhere(self, old: Origin) -> bool:
        new = self.found.origin
        same_inputs = (old.spec, old.training_data) == (new.spec, new.training_data)
        return not self._exact and same_inputs and old.machine != new.machine and old.models != new.models


def _data(verdicts: RecordedVerdicts) -> dict[str, str]:
    return {name: capture.data for name, capture in verdicts.captures.items()}


def _differences(recorded: RecordedVerdicts, name: str, new: Recorded, verdicts: Verdicts) -> list[str]:
    if not (old := recorded.captures.get(name)):
        return ["not in the record"]
    if old.count != new.count:
        return [f"has {counted(new.count, verdicts.noun)}, and had {old.count:,}"]
    lines = verdicts.against(old.values(recorded.classes), recorded.classes, "recorded", "now")
    if old.events_hash != new.events_hash:
        lines.append(f"other events: recorded {old.events:,}, now {new.events:,}")
    return lines or ["the same verdicts, but other score bits"] * (old.scores != new.scores)


def _apart(old: float | None, new: float | None, share: float) -> bool:
    return old != new if old is None or new is None else abs(new - old) > share * abs(old)


def _moved(old: RecordedCost, new: RecordedCost, keys: Iterable[str], share: float) -> list[str]:
    lines = []
    for key in keys:
        if _apart(before := old.cost.get(key), after := new.cost.get(key), share):
            then, now = ("none" if value is None else f"{value:,}" for value in (before, after))
            lines.append(
                f"{key}: recorded {then}, now {now}" + (f" ({after / before - 1:+.1%})" if before and after else "")
            )
    return lines


def _mismatch(name: str, problems: list[str], old: Origin, new: Origin, others: dict[str, bool]) -> Outcome:
    upgraded = [each for each in new.versions.split(", ") if each not in old.versions.split(", ")]
    inputs = {
        "the spec": old.spec != new.spec,
        "the training data": old.training_data != new.training_data,
        **others,
        "the library versions" + f" (now {', '.join(upgraded)})" * bool(upgraded): old.versions != new.versions,
    }
    if old.models or new.models:
        inputs["the trained models"] = old.models != new.models
    changed, same = (", ".join(what for what, moved in inputs.items() if moved == side) for side in (True, False))
    unrecorded = "no input that is recorded, so the compiler, a target's file or a file that the spec names"
    causes = [f"changed: {changed or unrecorded}"]
    causes += [f"unchanged: {same}"] * bool(same)
    return Outcome(RECORD, name, "FAIL", "not as recorded; if that is meant, run `--update`", (*problems, *causes))
