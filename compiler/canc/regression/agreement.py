"""Host against target, on as much of the test data as the cap on emulation allows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from canc.regression.report import AGREEMENT, Outcome
from canc.regression.verdicts import Verdicts
from canc.wording import counted
from canc_runtime.artifact import Artifact
from canc_runtime.errors import Note
from canc_runtime.frames import Frames
from canc_runtime.table_inputs import TableInputs

_NAME = "host against target"
_UNCOUNTED_INSTRUCTIONS = 2_000  # a guess for the rules of one frame


@dataclass(frozen=True, eq=False)
class _Stretch:
    name: str
    inputs: Frames | TableInputs
    anchors: list[int]  # the rows most worth keeping

    def narrowed(self, each: int) -> list[_Stretch]:
        """Consecutive frames around each anchor, or rows from all over a table."""
        length = len(self.inputs)
        if length <= each * len(self.anchors):
            return [self]
        if isinstance(self.inputs, TableInputs):
            starts = self.inputs.starts[np.linspace(0, length - 1, each).astype(np.intp)]
            return [replace(self, inputs=replace(self.inputs, starts=starts))]
        firsts = {min(max(0, anchor - each // 2), length - each): anchor for anchor in self.anchors}
        return [_Stretch(self.name, self.inputs[np.arange(each) + first], [at - first]) for first, at in firsts.items()]


class Agreement:
    """Takes the test data a capture at a time, and holds only what it will emulate."""

    def __init__(self, artifact: Artifact, most_instructions: float) -> None:
        self._artifact, self._most_instructions = artifact, most_instructions
        self._stretches: list[_Stretch] = []
        self._offered = 0

    def add(self, name: str, inputs: Frames | TableInputs) -> None:
        anchors = []
        if isinstance(inputs, Frames):
            labels, firsts = np.unique(inputs.label, return_index=True)
            anchors = firsts[labels != 0].tolist()
        self._stretches.append(_Stretch(name, inputs, anchors or [0]))
        self._offered += len(inputs)
        allowed = self._most_instructions / self._instructions_an_input
        if self._held > allowed:
            each = max(1, int(allowed / sum(len(stretch.anchors) for stretch in self._stretches)))
            self._stretches = [part for stretch in self._stretches for part in stretch.narrowed(each)]

    def outcome(self, host: Artifact) -> Outcome:
        if not self._stretches:
            return Outcome(AGREEMENT, _NAME, "skip", "without test data, host and target are not compared")
        problems = []
        for stretch in self._stretches:
            with warnings.catch_warnings(action="ignore", category=Note):  # the whole capture has given them
                expected, found = (Verdicts.of_run(each, stretch.inputs) for each in (host, self._artifact))
            if lines := _differences(expected, found):
                problems += [f"{stretch.name}: {lines[0]}", *lines[1:]]
        extent = f"all {counted(self._offered, found.noun)}"
        if self._held != self._offered:
            cap = f"{self._most_instructions / 1e6:,g} million instructions"
            extent = f"{self._held:,} of {counted(self._offered, found.noun)}, within the cap of {cap}"
        if problems:
            return Outcome(AGREEMENT, _NAME, "FAIL", f"they differ on {extent}; this is a bug in canc", tuple(problems))
        compared = "verdicts, score bits and events" if found.noun == "frame" else "output bits"
        return Outcome(AGREEMENT, _NAME, "pass", f"the same {compared} on {extent}", measured=self._held)

    @property
    def _held(self) -> int:
        return sum(len(stretch.inputs) for stretch in self._stretches)

    @property
    def _instructions_an_input(self) -> int:
        """Attacks take the long way through a cascade, so the mean would promise too much."""
        cost = self._artifact.manifest["cost"]
        known = max(cost.get("instructions", 0), cost.get("worst_step_instructions", 0))
        return known or _UNCOUNTED_INSTRUCTIONS + cost["flash_bytes"] // 4


def _differences(host: Verdicts, target: Verdicts) -> list[str]:
    if lines := target.against(host.values, host.classes, "host", "target"):
        return lines
    rows = np.flatnonzero((host.scores.view(np.uint32) != target.scores.view(np.uint32)).any(axis=1)).tolist()
    if rows:
        first = (
            f"  {host.place(rows[0])}: host {host.scores[rows[0]].tolist()}, target {target.scores[rows[0]].tolist()}"
        )
        return [f"other score bits on {counted(len(rows), host.noun)}", first]
    for ours, theirs in zip_longest(host.events, target.events, fillvalue="none"):
        if ours != theirs:
            return ["other events", f"  host   {ours}", f"  target {theirs}"]
    return ["other score bits on windows"] * (host.window_scores != target.window_scores)
