"""Choosing a few short runs of calls, each from a fresh state, that between them reach much of a detector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from canc_runtime.events import EVENT
from canc_runtime.frames import ERROR, EXTENDED, FD, MAX_EXTENDED_ID, REMOTE, SECOND, Frames
from canc_runtime.machine import Machine
from canc_runtime.manifest import Interface
from canc_runtime.replay import VERDICT
from canc_runtime.self_test import self_test_memory

# These mirror golden_calls.c.in and record_calls.c.in.
FUNCTIONS = ("init", "step", "poll", "set_mode", "report_overrun", "report_bus_off")
INIT, STEP, POLL, SET_MODE, OVERRUN, BUS_OFF = range(len(FUNCTIONS))
_CALL = np.dtype([("after_us", "<u4"), ("value", "<u4"), ("bytes", "u1", 4), ("digest", "<u4")])
_RESULT = np.dtype([("event", EVENT), ("verdict", VERDICT), ("call", "<u4"), ("digest", "<u4")], align=True)

ORIGIN_US = 2**32 - 20_000  # so that the clock's low half wraps in most scenes
_LATEST_US = 2**31
_BYTES = 6144
_EVENTS_A_SCENE = 64
_FRAMES_A_POLL = 64
_STREAMS_TRIED = 24
_WARM_UP_US = SECOND  # of a signal, in canc_plausibility.h
_LONGEST_RUN, _FRAMES_INVERTED = 128, 6
_OBD_REQUEST, _ECU_RESET = 0x7DF, bytes([2, 0x11, 1, 0, 0, 0, 0, 0])  # ISO 15765-4 and ISO 14229


class Call(NamedTuple):
    function: int
    after_us: int
    value: int = 0
    bus: int = 0
    flags: int = 0
    data: bytes = b""


@dataclass(frozen=True, eq=False)
class Scene:
    calls: list[Call]
    results: NDArray[np.void]  # one for each call

    @property
    def size(self) -> int:
        return sum(_CALL.itemsize + len(call.data) for call in self.calls)

    def outcomes(self) -> dict[tuple[Any, ...], int]:
        """Each sort of verdict and event, with the first call that gave it."""
        found: dict[tuple[Any, ...], int] = {}
        events = self.results["event"][["stage", "rule"]].tolist()
        results = zip(self.calls, self.results["verdict"].tolist(), events, self.results["digest"], strict=True)
        for place, (call, (label, stage, blames_back, score), event, digest) in enumerate(results):
            if call.function == STEP:
                found.setdefault(("verdict", stage, label, blames_back > 0, 0 < score < 1), place)
            elif call.function == POLL and digest:
                found.setdefault(("event", *event), place)
        return found

    def stages(self) -> set[int]:
        return {outcome[1] for outcome in self.outcomes()}


def choose_scenes(machine: Machine, interface: Interface, traffic: Sequence[Frames]) -> list[Scene]:
    """`traffic` is normal frames, and then samples of attacks."""
    (state,) = self_test_memory(machine, None)

    def play(calls: list[Call]) -> Scene | None:
        return _record(machine, state, calls)

    # A real payload may hold a VIN or a position, and vectors end up in firmware.
    usual, *attacked = (replace(frames, data=np.zeros_like(frames.data)) for frames in traffic)
    tried = [*_made_up(usual, interface), *_disturbed(usual)]
    seen: set[tuple[Any, ...]] = set()
    for frames in attacked:
        if whole := play([Call(INIT, 0), *_steps(frames)]):
            for outcome, place in whole.outcomes().items():
                tried += [] if outcome in seen else _endings(frames[:place])
                seen.add(outcome)
    return _cover([scene for scene in map(play, tried) if scene])


def _cover(scenes: list[Scene]) -> list[Scene]:
    """Greedily, by new outcomes for each byte, and first for the stages that nothing has reached."""
    outcomes = {scene: set(scene.outcomes()) for scene in scenes}
    chosen: list[Scene] = []
    room = _BYTES
    while useful := [scene for scene in scenes if outcomes[scene] and scene.size <= room]:
        reached = {stage for scene in chosen for stage in scene.stages()}
        worth = [({own[1] for own in outcomes[s]} - reached != set(), len(outcomes[s]) / s.size) for s in useful]
        chosen.append(best := useful[worth.index(max(worth))])
        room -= best.size
        outcomes = {scene: own - outcomes[best] for scene, own in outcomes.items()}
    return chosen


def _record(machine: Machine, state: NDArray[Any], calls: list[Call]) -> Scene | None:
    rows = [(c.after_us, c.value, (c.function, c.bus, c.flags, len(c.data)), 0) for c in calls]
    data = np.frombuffer(b"".join(call.data for call in calls) + b"\0", np.uint8)
    results = np.zeros(len(calls) + _EVENTS_A_SCENE, _RESULT)
    made = machine.call("canc_record_calls", state, len(calls), np.array(rows, _CALL), data, len(results), results)
    return Scene([calls[n] for n in results["call"][:made]], results[:made]) if made < len(results) else None


def _steps(frames: Frames) -> list[Call]:
    after = np.clip(frames.time_us - frames.time_us[:1], 0, _LATEST_US)
    columns = (column.tolist() for column in (after, frames.id, frames.bus, frames.flags))
    payloads = (frames.data[row, :length].tobytes() for row, length in enumerate(frames.length.tolist()))
    return [Call(STEP, *fields) for fields in zip(*columns, payloads, strict=True)]


def _scene(calls: list[Call], calls_a_poll: int = _FRAMES_A_POLL) -> list[Call]:
    polled = [Call(INIT, 0)]
    for start in range(0, len(calls), calls_a_poll):
        polled += calls[start : start + calls_a_poll]
        polled.append(Call(POLL, polled[-1].after_us))
    return polled


def _endings(frames: Frames) -> list[list[Call]]:
    """Shorter runs that may still give the last frame its verdict."""
    own = frames[frames.stream == frames.stream[-1]]
    return [_scene(_steps(part)) for part in (own[-1:], own[-4:], own[-24:], frames[-24:], frames[-96:])]


def _made_up(usual: Frames, interface: Interface) -> Iterator[list[Call]]:
    (first,) = _steps(usual[:1])
    stranger = Call(STEP, 0, MAX_EXTENDED_ID, first.bus, EXTENDED, bytes(8))
    for frame in (
        stranger,
        first._replace(data=first.data[:-1]),
        first._replace(flags=first.flags | REMOTE),
        first._replace(flags=first.flags | FD, data=bytes(range(12))),
        Call(STEP, 0, _OBD_REQUEST, first.bus, 0, _ECU_RESET),
    ):
        yield _scene([first, frame._replace(after_us=1000)])
    for repeated in (first, Call(STEP, 0, 0, first.bus, ERROR)):
        yield _scene([repeated._replace(after_us=200 * n) for n in range(16)])
    yield [*_scene([first]), *(Call(POLL, SECOND // 8 << n) for n in range(8))]
    inputs = [Call(OVERRUN, 100, 3, first.bus), Call(BUS_OFF, 200, 1, first.bus), Call(BUS_OFF, 300, 0, first.bus)]
    modes = [Call(SET_MODE, 400, len(interface["modes"]) - 1), stranger._replace(after_us=500)]
    yield _scene([first, *inputs, *modes], 2)


def _disturbed(usual: Frames) -> Iterator[list[Call]]:
    """Normal traffic, and then single IDs whose payload is suddenly inverted or which stop."""
    for count in (8, 48, 160):
        yield _scene(_steps(usual[:count]))
    streams = sorted(usual.rows_by_stream().values(), key=len, reverse=True)
    for rows in streams[:: len(streams) // _STREAMS_TRIED + 1]:
        warm = int(np.count_nonzero(usual.time_us[rows] - usual.time_us[rows[0]] <= _WARM_UP_US))
        own = usual[rows[: min(warm, _LONGEST_RUN) + 2 * _FRAMES_INVERTED]]
        for inverted in (slice(0, 2), slice(2, 4), slice(4, None)):  # all at once would break a checksum first
            data = own.data.copy()
            data[-_FRAMES_INVERTED:, inverted] ^= 0xFF
            yield _scene(_steps(replace(own, data=data)))
    for rows in streams[1 :: len(streams) // 4 + 1]:
        yield _scene(_steps(usual[np.sort(np.concatenate([streams[0][:2], rows[:32]]))]), 1)
