"""What compiled code made of one capture or table, in a form that serves both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.wording import counted
from canc_runtime.artifact import Artifact, predict_inputs
from canc_runtime.frames import EXTENDED, SECOND, Frames, format_id
from canc_runtime.replay import Result
from canc_runtime.table_inputs import TableInputs

_MOST_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Verdicts:
    inputs: Frames | TableInputs
    values: NDArray[Any]  # places in `classes`, or without classes the predicted values
    classes: Sequence[str]
    scores: NDArray[np.float32]  # a row for each input
    events: Sequence[str] = ()
    window_scores: bytes = b""

    @classmethod
    def of_result(cls, result: Result) -> Verdicts:
        scores, windows = one_nan(result.score)[:, None], one_nan(result.windows["score"])
        return cls(result.frames, result.label, result.classes, scores, [*map(str, result.events)], windows.tobytes())

    @classmethod
    def of_outputs(cls, inputs: TableInputs, outputs: NDArray[np.float32], classes: Sequence[str]) -> Verdicts:
        scores = one_nan(outputs).reshape(len(outputs), -1)
        return cls(inputs, scores.argmax(axis=1) if classes else scores[:, 0], classes, scores)

    @classmethod
    def of_run(cls, artifact: Artifact, inputs: Frames | TableInputs) -> Verdicts:
        if isinstance(inputs, Frames):
            return cls.of_result(artifact.run(inputs))
        (model,) = artifact.manifest["models"].values()
        return cls.of_outputs(inputs, predict_inputs(artifact.machine, model, inputs), artifact.manifest["classes"])

    @property
    def noun(self) -> str:
        return "frame" if isinstance(self.inputs, Frames) else "window" if self.inputs.window else "row"

    def place(self, row: int) -> str:
        """Where the user finds this input in the log or table."""
        if not isinstance(frames := self.inputs, Frames):
            return f"row {frames.rows[frames.ends[row]] + 1:,}"
        id = format_id(int(frames.id[row]), bool(frames.flags[row] & EXTENDED))
        return f"{frames.time_us[row] / SECOND:.6f} {frames.buses[frames.bus[row]]} {id}"

    def differing(self, values: NDArray[Any], classes: Sequence[str]) -> NDArray[np.intp]:
        """The rows with another verdict. Classes are matched by name."""
        if bool(classes) != bool(self.classes):
            return np.arange(len(values))
        if not classes:
            return np.flatnonzero(values.view(np.uint32) != self.values.view(np.uint32))
        own = {name: place for place, name in enumerate(self.classes)}
        return np.flatnonzero(np.array([own.get(name, -1) for name in classes])[values] != self.values)

    def against(self, values: NDArray[Any], classes: Sequence[str], theirs: str, ours: str) -> list[str]:
        """A count and the first few examples, or nothing if all agree."""
        rows = self.differing(values, classes)
        examples = (
            f"  {self.place(row)}: {theirs} {_spell(values[row], classes)}, "
            f"{ours} {_spell(self.values[row], self.classes)}"
            for row in rows[:_MOST_EXAMPLES].tolist()
        )
        return [f"another verdict on {len(rows):,} of {counted(len(values), self.noun)}", *examples] * bool(len(rows))


def _spell(value: Any, classes: Sequence[str]) -> str:
    return classes[value] if classes else str(value)


def one_nan(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Processors differ in the sign of the NaN that they make."""
    return np.where(np.isnan(values), np.float32("nan"), values)
