"""`canc explain`: the evidence behind one alarm."""

from __future__ import annotations

import json
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import canc_runtime
from canc.loading import artifact_of
from canc.wording import counted
from canc_runtime import Artifact, Event, ReadOptions, Result
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath
from canc_runtime.frames import ERROR, EXTENDED, NORMAL, SECOND, format_id, spells_extended
from canc_runtime.loading import Packs
from canc_runtime.replay import Modes
from canc_runtime.rules import RULES
from canc_runtime.windows import read_by

_FRAMES_BEFORE, _FRAMES_AFTER = 8, 4
_FRAMES_OF_A_WINDOW = 32
_DURATIONS = ("period", "tolerance", "jitter", "deadline", "refill")
_SHOWN = (
    "kind",
    "frames_seen",
    "shortest",
    "longest",
    "extras",
    "burst",
    "counter",
    "checksum",
    "multiplexer",
    "disabled",
)


@dataclass(frozen=True)
class JudgedFrame:
    time_us: int
    payload: bytes
    verdict: str
    source: str = ""  # its bus and ID, where those vary


@dataclass(frozen=True)
class Explanation:
    alarm: Event
    number: int  # from 1, of `count` alarms in the log
    count: int
    frames: list[JudgedFrame]  # of the alarm's ID, around it, or the last of its window
    learned: dict[str, Any] | None  # the profile's entry for that ID

    def __str__(self) -> str:
        alarm = self.alarm
        meaning, frames = RULES[alarm.rule].meaning, self._frames
        if alarm.rule == "window":
            meaning, frames = "A model scored a whole window as an attack, and names no one frame.", self._window
        head = f"Alarm {self.number} of {self.count}\n  {alarm}\n  {meaning}"
        return "\n\n".join(filter(None, [head, self._learned(), frames(), self._remedy()]))

    def _learned(self) -> str:
        if not self.learned:
            return ""
        rows = {name: f"{self.learned[name] / 1000:g} ms" for name in _DURATIONS if self.learned[name]}
        for name in (name for name in _SHOWN if self.learned[name]):
            value = self.learned[name]
            rows[name] = _settings(value) if isinstance(value, dict) else value
        return "\n".join(["What training showed", *(f"  {name:13}{value}" for name, value in rows.items())])

    def _frames(self) -> str:
        rows = [f"  {'time':>18}  {'gap, ms':>9}  {'verdict':9}payload (* marks a changed byte)"]
        for earlier, frame in zip([None, *self.frames], self.frames, strict=False):
            gap = f"{(frame.time_us - earlier.time_us) / 1000:.3f}" if earlier else ""
            old = earlier.payload if earlier else frame.payload
            data = "".join(
                f"{new:02X}{' ' if old[n : n + 1] == bytes([new]) else '*'}" for n, new in enumerate(frame.payload)
            )
            mark = ">" if frame.verdict != NORMAL else " "
            rows.append(f"{mark} {frame.time_us / SECOND:18.6f}  {gap:>9}  {frame.verdict:9}{data}".rstrip())
        return "\n".join(["Its frames", *rows])

    def _window(self) -> str:
        rows = [(f"{each.time_us / SECOND:.6f}", each.source, each.payload.hex(" ").upper()) for each in self.frames]
        rows.insert(0, ("time", "bus and ID", "payload"))
        return "\n".join(["The window's last frames", *("  {:>18}  {:18} {}".format(*row).rstrip() for row in rows)])

    def _remedy(self) -> str:
        alarm = self.alarm
        if alarm.id is None or alarm.rule == "score":
            return "If this traffic is normal, add the log to `train` and build again."
        extended = ", extended = true" if spells_extended(alarm.id) else ""
        block = f'message 0x{alarm.id} {{ bus = "{alarm.bus}"{extended}, waive = {alarm.rule}, reason = "..." }}'
        first = "narrow the signature" if alarm.rule == "signature" else "add the log to `train`"
        return f"If this traffic is normal, {first}, or add this to the spec:\n  {block}"


def _settings(entry: dict[str, Any]) -> str:
    """Without what is zero or false, though a field's byte may be the first."""
    return ", ".join(
        key if value is True else f"{key} = {value}" for key, value in entry.items() if value or key == "byte"
    )


def explain(
    artifact: StrPath | Artifact,
    log: StrPath,
    *,
    alarm: int = 1,
    time: float | None = None,
    id: int | None = None,
    options: ReadOptions | None = None,
    channels: Channels | None = None,
    modes: Modes | None = None,
    packs: Packs | None = None,
) -> Explanation:
    """Explain the log's `alarm`th alarm, or the one nearest to `time`, among those on `id` if that is given."""
    loaded = artifact_of(artifact)

    if Path(log).exists() and not Path(log).is_file():
        raise CancError(f"{log} is not a plain file, and explaining reads it twice; save the log first")

    def results() -> Iterator[Result]:
        return loaded.stream(canc_runtime.read_chunks(log, options), channels, modes, packs=packs)

    alarms = [event for result in results() for event in result.alarms]
    numbers = [n for n, event in enumerate(alarms) if id is None or (event.id and int(event.id, 16) == id)]
    if not 1 <= alarm <= len(numbers):
        where = "" if id is None else f" on ID {id:X}"
        if not numbers:
            raise CancError(f"{log} raises no alarm{where}, so there is nothing to explain")
        raise CancError(
            f"{log} raises {counted(len(numbers), 'alarm')}{where}, so there is no alarm {alarm} to explain"
        )
    number = numbers[alarm - 1] if time is None else min(numbers, key=lambda n: abs(alarms[n].time - time))
    with warnings.catch_warnings(action="ignore", category=Note):  # the first pass has given them
        find = _end_of_window if alarms[number].rule == "window" else _frames_around
        frames = find(alarms[number], results())
    return Explanation(alarms[number], number + 1, len(alarms), frames, _learned(loaded, alarms[number]))


def _frames_around(alarm: Event, results: Iterable[Result]) -> list[JudgedFrame]:
    before: deque[JudgedFrame] = deque(maxlen=_FRAMES_BEFORE)
    after: list[JudgedFrame] = []
    for result in results:
        frames = result.frames
        if alarm.bus not in frames.buses:
            continue
        own = (frames.flags & ERROR) != 0
        if alarm.id:
            own = (
                ~own
                & (frames.id == int(alarm.id, 16))
                & (((frames.flags & EXTENDED) != 0) == spells_extended(alarm.id))
            )
        rows = np.flatnonzero(own & (frames.bus == frames.buses.index(alarm.bus)))
        split = (
            0 if after else int(np.searchsorted(np.maximum.accumulate(frames.time_us[rows]), alarm.time_us, "right"))
        )
        for place in range(max(split - _FRAMES_BEFORE, 0), min(split + _FRAMES_AFTER, len(rows))):
            row = rows[place]
            judged = JudgedFrame(int(frames.time_us[row]), frames.payload(row), result.classes[result.label[row]])
            (before if place < split else after).append(judged)
        if len(after) >= _FRAMES_AFTER:
            break
    return [*before, *after[:_FRAMES_AFTER]]


def _end_of_window(alarm: Event, results: Iterable[Result]) -> list[JudgedFrame]:
    last: list[JudgedFrame] = []
    for result in results:
        assert result.interface and alarm.stage
        frames, windows, entry = result.frames, result.windows, result.interface["windows"][alarm.stage]
        own = (windows["time_us"] == alarm.time_us) & (
            windows["stage"] == result.interface["stages"].index(alarm.stage)
        )
        found = windows[own & (windows["label"] == result.classes.index(str(alarm.verdict)))]
        first, stop = found[["first", "stop"]][0].tolist() if len(found) else (0, len(frames))
        count = _FRAMES_OF_A_WINDOW if entry["streams"] else min(_FRAMES_OF_A_WINDOW, entry["size"])
        marked = np.isin(result.stage, [result.interface["stages"].index(name) for name in result.interface["windows"]])
        rows = first + np.flatnonzero((marked & read_by(frames, entry["streams"]))[first:stop])
        last = [] if first else last  # a window that starts at row 0 may have begun in the chunk before
        for row in rows[-count:]:
            spelled = format_id(int(frames.id[row]), bool(frames.flags[row] & EXTENDED))
            source = f"{frames.buses[frames.bus[row]]} {spelled}"
            last.append(JudgedFrame(int(frames.time_us[row]), frames.payload(row), str(alarm.verdict), source))
        last = last[-count:]
        if len(found):
            break
    return last


def _learned(artifact: Artifact, alarm: Event) -> dict[str, Any] | None:
    for name in (name for name in artifact.manifest["files"] if name.startswith("profiles/")):
        for entry in json.loads((artifact.folder / name).read_bytes()).get("messages", []):
            if (entry.get("bus"), entry.get("id")) == (alarm.bus, alarm.id) and "tolerance" in entry:
                return dict(entry)
    return None
