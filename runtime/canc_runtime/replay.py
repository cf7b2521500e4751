"""Running a compiled detector over frames, a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc_runtime.events import EVENT, Event
from canc_runtime.frames import Frames
from canc_runtime.machine import Machine
from canc_runtime.manifest import Interface

ANOMALY = "anomaly"
_VERDICT = np.dtype([("label", "u1"), ("stage", "u1"), ("blames_back", "<u2"), ("score", "<f4")])  # canc_verdict
_LONGEST_BLAME = 0xFFFF
_EVENT_ROOM = 8192  # more than a full queue and every ID missing at once, so that one last call collects all
_ROWS_A_CALL = 1 << 18


@dataclass(frozen=True, eq=False)
class Result:
    """The final verdict on each of `frames`, and the events raised meanwhile."""

    frames: Frames
    label: NDArray[np.uint8]  # indexes `classes`
    stage: NDArray[np.uint8]  # indexes the artifact's stages; 255 where none decided
    score: NDArray[np.float32]
    events: list[Event]
    classes: tuple[str, ...]

    @property
    def alerted(self) -> NDArray[np.bool_]:
        return self.label != 0

    @property
    def verdicts(self) -> NDArray[np.str_]:
        """ "normal" or a class name for each frame."""
        return np.array(self.classes)[self.label]

    @property
    def alarms(self) -> list[Event]:
        return [event for event in self.events if event.is_alarm]


class Replay:
    """One detector's state through one capture. The frames' bus numbers must already be the detector's."""

    def __init__(self, machine: Machine, interface: Interface, trace_columns: int = 0) -> None:
        self._machine, self._interface, self._trace_columns = machine, interface, trace_columns
        self._state = np.zeros(machine.call("canc_replay_state_size") // 8 + 1, np.uint64)
        self._events = np.zeros(_EVENT_ROOM, EVENT)

    def run(self, frames: Frames) -> Result:
        verdicts, _, events = self._feed(frames)
        self._blame(verdicts, verdicts[:0])
        return self._result(frames, verdicts, events + self._finish())

    def stream(self, chunks: Iterable[Frames]) -> Iterator[Result]:
        """Like `run` in bounded memory. Each chunk is held back until no later frame can blame one of its own."""
        held: list[tuple[Frames, NDArray[np.void], list[Event]]] = []
        for frames in chunks:
            verdicts, _, events = self._feed(frames)
            self._blame(verdicts, *(earlier for _, earlier, _ in reversed(held)))
            held.append((frames, verdicts, events))
            while sum(len(later) for later, _, _ in held[1:]) >= _LONGEST_BLAME:
                yield self._result(*held.pop(0))
        if held:
            held[-1][2].extend(self._finish())
        for part in held:
            yield self._result(*part)

    def trace(self, frames: Frames) -> NDArray[np.float32]:
        """The feature row that the detector computed for each frame."""
        return self._feed(frames)[1]

    def _feed(self, frames: Frames) -> tuple[NDArray[np.void], NDArray[np.float32], list[Event]]:
        verdicts = np.empty(len(frames), _VERDICT)
        trace = np.empty((len(frames), self._trace_columns), np.float32)
        events: list[Event] = []
        done = 0
        while done < len(frames):
            rows = slice(done, done + _ROWS_A_CALL)
            part, room = frames[rows], np.array([_EVENT_ROOM], np.uint32)
            columns = (part.time_us, part.id, part.bus, part.flags, part.length, part.data, part.data.shape[1])
            outputs = (verdicts[rows], trace[rows], self._events, room)
            done += self._machine.call("canc_replay", self._state, len(part), *columns, *outputs)
            events += self._decode(int(room[0]))
        return verdicts, trace, events

    def _finish(self) -> list[Event]:
        return self._decode(self._machine.call("canc_replay_finish", self._state, self._events, _EVENT_ROOM))

    def _decode(self, count: int) -> list[Event]:
        return [Event.decode(record, self._interface) for record in self._events[:count].tolist()]

    def _blame(self, verdicts: NDArray[np.void], *earlier: NDArray[np.void]) -> None:
        """Mark the frames that `verdicts` blame, in itself and in the `earlier` chunks, newest first."""
        blamers = np.flatnonzero(verdicts["blames_back"])
        rows = blamers - verdicts["blames_back"][blamers] - len(verdicts)
        stages = verdicts["stage"][blamers]
        for chunk in (verdicts, *earlier):
            rows += len(chunk)
            here = (rows >= 0) & (rows < len(chunk))
            here[here] = chunk["label"][rows[here]] == 0
            chunk["label"][rows[here]] = self._interface["classes"].index(ANOMALY)
            chunk["stage"][rows[here]] = stages[here]
            chunk["score"][rows[here]] = 1

    def _result(self, frames: Frames, verdicts: NDArray[np.void], events: list[Event]) -> Result:
        classes = tuple(self._interface["classes"])
        return Result(frames, verdicts["label"], verdicts["stage"], verdicts["score"], events, classes)
