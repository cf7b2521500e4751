"""Running a compiled detector over frames, a chunk at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc_runtime.constants import ANOMALY as ANOMALY
from canc_runtime.dataframes import event_table, verdict_table
from canc_runtime.errors import CancError
from canc_runtime.events import EVENT, NO_STAGE, WINDOW_VERDICT, Event
from canc_runtime.frames import SECOND, Frames
from canc_runtime.loading import Loader, Packs, scheduled
from canc_runtime.machine import Machine
from canc_runtime.manifest import Interface
from canc_runtime.packs import Pack, Rank
from canc_runtime.windows import decode_windows, no_windows, read_by

VERDICT = np.dtype([("label", "u1"), ("stage", "u1"), ("blames_back", "<u2"), ("score", "<f4")])  # canc_verdict
_LONGEST_BLAME = 0xFFFF
_EVENT_ROOM = 8192  # more than a full queue and every ID missing at once, so that one last call collects all
_ROWS_A_CALL = 1 << 18
_SMALL_PART = 2048
_MOST_HELD = 1 << 22  # reached only when nearly every frame is on a dropped channel

Modes = Mapping[float, str]  # the mode that the firmware sets at each time, in seconds on the log's clock
_Mask = NDArray[np.bool_] | None


@dataclass(frozen=True, eq=False)
class Result:
    """The final verdict on each of `frames`, and the events raised meanwhile."""

    frames: Frames
    label: NDArray[np.uint8]  # indexes `classes`
    stage: NDArray[np.uint8]  # indexes the artifact's stages; 255 where none decided
    score: NDArray[np.float32]
    events: list[Event]
    classes: tuple[str, ...]
    # One record for each window judged meanwhile; see `windows.WINDOW`. One that alerts also marks its frames.
    windows: NDArray[np.void] = field(default_factory=no_windows)
    interface: Interface | None = None

    @property
    def alerted(self) -> NDArray[np.bool_]:
        return self.label != 0

    @property
    def verdicts(self) -> NDArray[np.str_]:
        """Each frame's class name, or "normal"."""
        return np.array(self.classes)[self.label]

    @property
    def alarms(self) -> list[Event]:
        return [event for event in self.events if event.is_alarm]

    def to_polars(self) -> pl.DataFrame:
        """The columns of `Frames.to_polars`, and then each frame's verdict, stage and score."""
        return verdict_table(self)

    def events_to_polars(self) -> pl.DataFrame:
        """A row for each event, with the fields of `Event`. `id` is a number, as in the other tables."""
        return event_table(self.events)


@dataclass(frozen=True, eq=False)
class _Judged:
    frames: Frames
    mask: _Mask
    verdicts: NDArray[np.void]  # of the frames in the mask
    start: int  # how many frames the detector had taken before these
    events: list[Event] = field(default_factory=list)
    windows: list[NDArray[np.void]] = field(default_factory=lambda: [no_windows()])


class Replay:
    """One detector's state through one capture. The frames' bus numbers must already be the detector's."""

    def __init__(
        self,
        machine: Machine,
        interface: Interface,
        trace_columns: int = 0,
        modes: Modes | None = None,
        exact_scores: bool = True,
        packs: Packs | None = None,
    ) -> None:
        self._machine, self._interface, self._trace_columns = machine, interface, trace_columns
        self._state = np.zeros(machine.call("canc_replay_state_size") // 8 + 1, np.uint64)
        if not exact_scores:
            machine.call("canc_replay_skip_scores", self._state)
        if unknown := [mode for mode in (modes or {}).values() if mode not in interface["modes"]]:
            raise CancError(f"the detector has no mode {unknown[0]}; it has {', '.join(interface['modes'])}")
        self._modes = deque(sorted((round(t * SECOND), interface["modes"].index(m)) for t, m in (modes or {}).items()))
        self._events = np.zeros(_EVENT_ROOM, EVENT)
        self._held: deque[_Judged] = deque()
        self._steps = self._rows_held = 0
        self._finished = False
        self._loader = Loader(machine, self._state, interface["updates"]) if "updates" in interface else None
        self._packs = deque(scheduled(packs))
        self._load_due(-math.inf)
        for _, data in self._packs:  # a pack that could never load is refused now, and not hours into a log
            self.check(data)

    def load(self, pack: bytes) -> Pack:
        """Make a pack the live one, between frames or before the first. A PackError gives the device's reason."""
        return self._updates.load(pack)

    def check(self, pack: bytes) -> Pack:
        """What `load` would give or raise, without loading."""
        return self._updates.check(pack)

    def set_floor(self, rank: Rank) -> None:
        """Refuse packs below this rank, as a firmware does with the one that it has stored."""
        self._updates.set_floor(rank)

    @property
    def rank(self) -> Rank | None:
        """The live pack's, as the compiled code has it. None while the built-in signatures are live."""
        return self._loader.rank() if self._loader else None

    @property
    def pack(self) -> Pack | None:
        return self._loader.loaded[-1] if self._loader and self._loader.loaded else None

    @property
    def _updates(self) -> Loader:
        if not self._loader:
            raise CancError("this detector cannot load packs; add an `updates` block to its spec, and build it again")
        return self._loader

    def _load_due(self, time_us: float) -> None:
        while self._packs and self._packs[0][0] <= time_us:
            self.load(self._packs.popleft()[1])

    def run(self, frames: Frames) -> Result:
        (result,) = self.stream([frames])
        return result

    def stream(
        self,
        chunks: Iterable[Frames],
        kept: Callable[[Frames], _Mask] = lambda _: None,
        between: Callable[[Replay], None] | None = None,
    ) -> Iterator[Result]:
        """One result for each chunk, held back until no later frame can blame one of its own.

        Frames that `kept` leaves out never reach the detector, and are normal. `between` is called before each chunk.
        """
        for frames in chunks:
            if between:
                between(self)
            self._hold(self._feed(frames, kept(frames))[0])
            yield from self.settled()
        self.finish()
        yield from self.settled()

    def extend(self, frames: Frames) -> None:
        """Judge a few more frames of a live bus. Small parts are joined, so that each held frame costs little."""
        self._hold(self._feed(frames, None)[0])
        if len(self._held) > 1 and len(self._held[-2].frames) < _SMALL_PART:
            new, old = self._held.pop(), self._held.pop()
            frames, verdicts = Frames.concatenate([old.frames, new.frames]), np.append(old.verdicts, new.verdicts)
            windows = [np.concatenate(old.windows + new.windows)]
            self._held.append(_Judged(frames, None, verdicts, old.start, old.events + new.events, windows))

    def wait_until(self, time_us: int) -> None:
        """Poll up to this time, as the next frame would have done. Call it only after a frame."""
        self._load_due(time_us)
        count = _EVENT_ROOM
        while count == _EVENT_ROOM:
            count = self._collect_late("canc_replay_poll", np.array([time_us], np.int64))

    def take_events(self) -> list[Event]:
        """The events so far, which then appear in no result."""
        events = [event for part in self._held for event in part.events]
        for part in self._held:
            part.events.clear()
        return events

    def finish(self) -> None:
        if self._held:
            self._collect_late("canc_replay_finish")
        self._finished = True

    def settled(self) -> Iterator[Result]:
        """The results that no later frame can change."""
        while self._held and (self._finished or self._oldest_is_settled()):
            self._rows_held -= len(self._held[0].frames)
            yield self._result(self._held.popleft())

    def unsettled(self) -> list[Result]:
        """The results that are still held back, as they stand. A later frame may yet blame one of their frames."""
        return [self._result(part) for part in self._held]

    def _oldest_is_settled(self) -> bool:
        held = self._held
        return len(held) > 1 and (self._steps - held[1].start >= _LONGEST_BLAME or self._rows_held > _MOST_HELD)

    def _hold(self, judged: _Judged) -> None:
        self._held.append(judged)
        self._rows_held += len(judged.frames)
        self._blame(judged.verdicts, (part.verdicts for part in reversed(self._held)))
        self._blame_windows(np.concatenate(judged.windows), self._held)

    def _collect_late(self, function: str, *arguments: NDArray[np.int64]) -> int:
        """Call a function of the harness that gives events without taking frames."""
        if count := self._machine.call(function, self._state, *arguments, self._events, _EVENT_ROOM):
            self._collect(count, self._held[-1])
            self._blame_windows(self._held[-1].windows[-1], self._held)
        return count

    def trace(self, frames: Frames) -> NDArray[np.float32]:
        """The feature row that the detector computed for each frame."""
        return self._feed(frames, None)[1]

    def _feed(self, chunk: Frames, mask: _Mask) -> tuple[_Judged, NDArray[np.float32]]:
        frames = chunk if mask is None else chunk[mask]
        judged = _Judged(chunk, mask, np.empty(len(frames), VERDICT), self._steps)
        trace = np.empty((len(frames), self._trace_columns), np.float32)
        done = 0
        while done < len(frames):
            rows = slice(done, done + self._rows_until_change(frames.time_us[done : done + _ROWS_A_CALL]))
            part, room = frames[rows], np.array([_EVENT_ROOM], np.uint32)
            columns = (part.time_us, part.id, part.bus, part.flags, part.length, part.data, part.data.shape[1])
            outputs = (judged.verdicts[rows], trace[rows], self._events, room)
            done += self._machine.call("canc_replay", self._state, len(part), *columns, *outputs)
            self._steps = judged.start + done
            self._collect(int(room[0]), judged)
        return judged, trace

    def _rows_until_change(self, time_us: NDArray[np.int64]) -> int:
        """Set the modes and load the packs that are due at the first of these times. Counts the rows to the next."""
        while self._modes and self._modes[0][0] <= time_us[0]:
            self._machine.call("canc_replay_set_mode", self._state, self._modes.popleft()[1], time_us[:1])
        if self._packs:
            self._load_due(int(time_us[0]))
        due = [changes[0][0] for changes in (self._modes, self._packs) if changes]
        return int(np.argmax(time_us >= min(due))) or len(time_us) if due else len(time_us)

    def _collect(self, count: int, judged: _Judged) -> None:
        records = self._events[:count]
        of_windows = records["kind"] == WINDOW_VERDICT
        judged.windows.append(decode_windows(records[of_windows], self._steps))
        names = self._interface, judged.frames.buses, self._loader.loaded if self._loader else ()
        judged.events.extend(Event.decode(record, *names) for record in records[~of_windows].tolist())

    def _blame_windows(self, windows: NDArray[np.void], held: Iterable[_Judged]) -> None:
        """Give an alerting window's verdict to the frames that its model read, where they have none."""
        windows = windows[windows["label"] != 0]
        for stage in np.unique(windows["stage"]).tolist():
            own = windows[windows["stage"] == stage]
            streams = self._interface["windows"][self._interface["stages"][stage]]["streams"]
            for part in (part for part in held if part.start + len(part.verdicts) > own["first"][0]):
                read = read_by(part.frames, streams)[slice(None) if part.mask is None else part.mask]
                rows = np.flatnonzero(read & (part.verdicts["label"] == 0))
                nearest = own[np.searchsorted(own["stop"][:-1], rows + part.start, side="right")]
                inside = (nearest["first"] <= rows + part.start) & (rows + part.start < nearest["stop"])
                for name in ("label", "stage", "score"):
                    part.verdicts[name][rows[inside]] = nearest[name][inside]

    def _blame(self, verdicts: NDArray[np.void], newest_first: Iterable[NDArray[np.void]]) -> None:
        """Mark the frames that `verdicts` blame, in itself and in the chunks before it."""
        blamers = np.flatnonzero(verdicts["blames_back"])
        rows = blamers - verdicts["blames_back"][blamers] - len(verdicts)
        stages = verdicts["stage"][blamers]
        for chunk in newest_first:
            if not (rows < 0).any():
                break
            rows += len(chunk)
            here = (rows >= 0) & (rows < len(chunk))
            here[here] = chunk["label"][rows[here]] == 0
            chunk["label"][rows[here]] = self._interface["classes"].index(ANOMALY)
            chunk["stage"][rows[here]] = stages[here]
            chunk["score"][rows[here]] = 1

    def _result(self, judged: _Judged) -> Result:
        verdicts, windows = judged.verdicts, np.concatenate(judged.windows)
        for edge in ("first", "stop"):
            windows[edge] = np.maximum(windows[edge] - judged.start, 0)
        if judged.mask is not None:
            verdicts = np.zeros(len(judged.frames), VERDICT)
            verdicts["stage"] = NO_STAGE
            verdicts[judged.mask] = judged.verdicts
            ends = np.concatenate([[0], np.flatnonzero(judged.mask) + 1])
            windows["first"], windows["stop"] = ends[windows["first"]], ends[windows["stop"]]
        columns = verdicts["label"], verdicts["stage"], verdicts["score"]
        classes = tuple(self._interface["classes"])
        return Result(judged.frames, *columns, judged.events, classes, windows, self._interface)
