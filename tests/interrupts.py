"""Interrupting a Cortex-M detector's calls with `step`, before each of their instructions in turn."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import unicorn

from canc_runtime.artifact import Artifact
from canc_runtime.emulator import Emulator
from canc_runtime.events import EVENT
from canc_targets import toolchain
from canc_targets.target import find_target
from tests.sanitized import RECORD, detector_files

STEP, INIT, POLL, DRAIN, SET_MODE, OVERRUN, CARELESS_POLL = range(7)

_SHARED, _SHARED_BYTES = 0x30000000, 1 << 20
_JOURNAL_AT, _EVENTS_AT, _SCRIPTS_AT = 1 << 16, (1 << 16) + (8 << 10), 1 << 17
_FRAME_BYTES = 24


class Scenario(NamedTuple):
    """Scripts of calls. `afterwards` brings out any harm that was done to the state."""

    before: np.ndarray
    interrupted: np.ndarray
    interrupt: np.ndarray
    afterwards: np.ndarray


class Outcome(NamedTuple):
    verdicts: bytes
    events: tuple[tuple[int, ...], ...]  # sorted, since poll has several sources and promises no order between them


class _Processor(Emulator):
    def share(self, memory: np.ndarray) -> None:
        self._cpu.mem_map_ptr(_SHARED, memory.nbytes, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE, memory.ctypes.data)

    @contextmanager
    def watching(self, first: int, last: int, before_instruction: Callable[..., None]) -> Iterator[None]:
        hook = self._cpu.hook_add(unicorn.UC_HOOK_CODE, before_instruction, begin=first, end=last)
        self._forget_translations(first, last)
        yield
        self._cpu.hook_del(hook)
        self._forget_translations(first, last)

    def make_true(self, function: str) -> None:
        self._patch([self._functions[function].start], [b"\x01\x20\x70\x47"])  # movs r0, #1; bx lr

    def _forget_translations(self, first: int, last: int) -> None:
        self._cpu.ctl_remove_cache(first, last + 1)

    @property
    def code_end(self) -> int:
        return max(function.stop for function in self._functions.values())


class InterruptedDetector:
    """An interrupt keeps the registers and the stack of what it interrupts, so the two have only memory in common.

    It therefore runs on a second processor, while the first waits. That works inside an IT block too, where unicorn
    cannot stop.
    """

    def __init__(self, artifact: Artifact, folder: Path) -> None:
        target = find_target(artifact.manifest["target"])
        sources = [Path(__file__).with_name("scripted_firmware.c"), *detector_files(artifact)]
        objects = toolchain.compile_objects(sources, target, folder, [f"-I{artifact.folder}/harness"])
        image = toolchain.link(objects, target, folder / "scripted")
        self._memory = np.zeros(_SHARED_BYTES, np.uint8)
        self._task, self._handler = (_Processor(image, target.emulator) for _ in range(2))
        self._task.share(self._memory)
        self._handler.share(self._memory)
        self._state = self._memory[: self._task.call("state_size")]
        self._counts = self._memory[_JOURNAL_AT : _JOURNAL_AT + 8].view(np.uint32)

    def in_turn(self, scenario: Scenario) -> list[Outcome]:
        """The outcome with the interrupt before each of the interrupted calls, and after the last."""
        self._prepare(scenario)
        calls, outcomes = self._scripts.interrupted, []
        for place in range(len(calls) + 1):
            self._rewind()
            for script in (calls[:place], self._scripts.interrupt, calls[place:]):
                self._run(self._handler, script)
            outcomes.append(self._finish())
        return outcomes

    def at_every_instruction(self, scenario: Scenario) -> Iterator[tuple[int, Outcome]]:
        """The address of each instruction that runs, as often as it does, with the outcome of interrupting there."""
        self._prepare(scenario)
        self._rewind()
        visits: Counter[int] = Counter()
        with self._task.watching(0, self._task.code_end, lambda _, address, *__: visits.update([address])):
            self._run(self._task, self._scripts.interrupted)
        to_pass = 0

        def interrupt_when_due(*_: object) -> None:
            nonlocal to_pass
            to_pass -= 1
            if to_pass == -1:
                self._run(self._handler, self._scripts.interrupt)

        for address, count in visits.items():
            with self._task.watching(address, address, interrupt_when_due):
                for visit in range(count):
                    self._rewind()
                    to_pass = visit
                    self._run(self._task, self._scripts.interrupted)
                    assert to_pass < 0, f"no interrupt came at {address:#x}"
                    yield address, self._finish()

    def _prepare(self, scenario: Scenario) -> None:
        records = np.concatenate(scenario).view(np.uint8)
        self._memory[_SCRIPTS_AT : _SCRIPTS_AT + len(records)] = records
        ends = _SHARED + _SCRIPTS_AT + np.cumsum([0, *(script.nbytes for script in scenario)])
        self._scripts = Scenario(*(range(start, end, RECORD.itemsize) for start, end in itertools.pairwise(ends)))
        self._counts[:] = 0
        self._run(self._handler, self._scripts.before)
        self._prepared = self._state.copy()

    def _rewind(self) -> None:
        self._state[:], self._counts[:] = self._prepared, 0

    def _run(self, processor: _Processor, script: range) -> None:
        processor.call("run_script", _SHARED, script.start, len(script), _SHARED + _JOURNAL_AT)

    def _finish(self) -> Outcome:
        self._run(self._handler, self._scripts.afterwards)
        events, verdicts = self._counts.tolist()
        found = self._memory[_EVENTS_AT : _EVENTS_AT + events * EVENT.itemsize].view(EVENT)
        return Outcome(self._memory[_JOURNAL_AT + 8 :][: 8 * verdicts].tobytes(), tuple(sorted(found.tolist())))


class ProbedDetector:
    """A detector that loads packs, with frames of these IDs that interrupt one call before each of its instructions.

    The verifier touches no state, and is replaced by one that agrees at once.
    """

    def __init__(self, artifact: Artifact, ids: list[int]) -> None:
        self._memory = np.zeros(_SHARED_BYTES, np.uint8)
        image, processor = artifact.folder / "detector.elf", artifact.manifest["emulator"]
        self._task, self._handler = (_Processor(image, processor) for _ in range(2))
        self._task.share(self._memory)
        self._handler.share(self._memory)
        self._task.make_true("canc_verify")
        self._frames = range(_SCRIPTS_AT, _SCRIPTS_AT + _FRAME_BYTES * len(ids), _FRAME_BYTES)
        self._memory[self._frames.start + 8 : self._frames.stop].view(np.uint32)[:: _FRAME_BYTES // 4] = ids
        self.seen: list[tuple[bool, ...]] = []  # for each interrupt, which frames alerted

    def interrupt(self, *_: object) -> None:
        self.seen.append(tuple(map(self._alerts, self._frames)))

    def _alerts(self, frame_at: int) -> bool:
        self._handler.call("detector_step", _SHARED + _JOURNAL_AT, _SHARED, _SHARED + frame_at)
        return bool(self._memory[_JOURNAL_AT])

    def interrupted(self) -> AbstractContextManager[None]:
        return self._task.watching(0, self._task.code_end, self.interrupt)

    def load(self, pack: bytes) -> None:
        assert self._task.call("canc_replay_load", _SHARED, np.frombuffer(pack, np.uint8), len(pack)) == 0

    def poll(self, time_us: int) -> np.void | None:
        event = np.zeros(1, EVENT)  # a 64-bit argument takes the third and fourth registers
        return event[0] if self._task.call("detector_poll", _SHARED, 0, time_us, 0, event) else None
