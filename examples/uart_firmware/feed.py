"""Play a log to the example firmware and print its events, as `canc run` does.

COMMAND's standard input and output are the board's UART: QEMU with `-serial stdio`, or socat for a serial port.
"""

from __future__ import annotations

import argparse
import json
import select
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from canc_runtime import CancError, Event, Frames, Result, read_log
from canc_runtime.buses import BusMap
from canc_runtime.events import EVENT
from canc_runtime.files import refuse_overwriting_input, replacing
from canc_runtime.frames import ERROR, REMOTE, SECOND
from canc_runtime.manifest import Manifest, read_manifest
from canc_runtime.packs import Pack, read_pack, read_pack_file
from canc_runtime.replay import ANOMALY, VERDICT
from canc_runtime.verdicts import write_verdicts

PROTOCOL_VERSION, VERDICT_ROOM, PART_BYTES = 2, 64, 64  # as in main.c
STORE_STATUSES = "LOADED", "EMPTY", "REFUSED", "FELL_BACK", "TOO_LARGE", "FLASH_FAILED", "BAD_PORT"  # canc_store.h's
REQUEST = struct.Struct("<cBBBIq")
PATIENCE_SECONDS = 30
# The board polls when `canc run` would, so that their events are the same.
TICK, REORDERING, POLLED_GAP = 10_000, 100_000, 60 * SECOND
LINGER = 3 * SECOND  # after the last frame, for the alarms that are still held back
CONTROLLER, BUS_OFF, RESTARTED, RECEIVE_OVERFLOW = 0x04, 0x40, 0x100, 0x01  # in SocketCAN's error frames
NO_BUS = 255


class Board:
    def __init__(self, to_board: IO[bytes], from_board: IO[bytes], on_event: Callable[[tuple[int, ...]], None]) -> None:
        self.verdicts = bytearray()
        self._to_board, self._from_board, self._on_event = to_board, from_board, on_event
        self._unanswered, self._stored = 0, (0, 0)
        ready, version, outcome = struct.unpack("<Bii", self._read(9))
        if (ready, version) != (ord("R"), PROTOCOL_VERSION):
            raise CancError("the board does not run this example's firmware")
        if outcome:
            raise CancError(f"the self-test failed on the board with code {outcome}; see src/canc_self_test.h")

    def send(self, kind: bytes, time_us: int, value: int = 0, bus: int = 0, flags: int = 0, data: bytes = b"") -> None:
        self._to_board.write(REQUEST.pack(kind, bus, flags, len(data), value, time_us) + data)

    def job(self, kind: bytes, time_us: int, value: int = 0) -> None:
        self.send(kind, time_us, value)
        while self._receive() != b"D":
            pass

    def frame(self, time_us: int, id: int, bus: int, flags: int, data: bytes) -> None:
        while self._unanswered == VERDICT_ROOM:
            self._receive()
        self.send(b"f", time_us, id, bus, flags, data)
        self._unanswered += 1

    def update(self, pack: bytes) -> None:
        self.job(b"s", 0)
        for at in range(0, len(pack), PART_BYTES):
            self.send(b"p", 0, at, data=pack[at : at + PART_BYTES])
        self.job(b"u", 0, len(pack))
        status, refusal = self._stored
        if status:
            reason = f", with canc_pack_status {refusal}" if refusal else ""
            raise CancError(f"the board did not take the pack: CANC_STORE_{STORE_STATUSES[status]}{reason}")

    def _receive(self) -> bytes:
        kind = self._read(1)
        if kind == b"V":
            self.verdicts += self._read(VERDICT.itemsize)
            self._unanswered -= 1
        elif kind == b"E":
            self._on_event(np.frombuffer(self._read(EVENT.itemsize), EVENT)[0].item())
        elif kind == b"S":
            self._stored = struct.unpack("<ii", self._read(8))
        elif kind != b"D":
            raise CancError("the firmware faulted, or the UART lost a byte")
        return kind

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not select.select([self._from_board], [], [], PATIENCE_SECONDS)[0]:
                raise CancError(f"the board has not answered for {PATIENCE_SECONDS} s")
            if not (more := self._from_board.read(size - len(data))):
                raise CancError("the command ended before the log did")
            data += more
        return data


def play(board: Board, frames: Frames, mode: int | None) -> None:
    polled = int(frames.time_us[0])
    board.job(b"s", polled)
    if mode is not None:
        board.job(b"m", polled, mode)
    columns = (frames.time_us, frames.id, frames.bus, frames.flags, frames.length)
    for row, (time_us, id, bus, flags, length) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
        polled = tick_until(board, polled, time_us)
        data = frames.data[row, :length].tobytes()
        if flags & ERROR and report_loss(board, time_us, id, bus, b"" if flags & REMOTE else data):
            bus = NO_BUS  # it was never on the wire, but has a row
        board.frame(time_us, id, bus, flags, data)
    board.job(b"t", polled)
    tick_until(board, polled, polled + LINGER)


def tick_until(board: Board, polled: int, time_us: int) -> int:
    if time_us < polled - REORDERING:
        return time_us
    start = polled
    while time_us - polled >= TICK:
        polled = polled + TICK if polled - start < POLLED_GAP else time_us
        board.job(b"t", polled)
    return polled


def report_loss(board: Board, time_us: int, classes: int, bus: int, data: bytes) -> bool:
    overran = bool(classes & CONTROLLER and data[1:] and data[1] & RECEIVE_OVERFLOW)
    if overran:
        board.send(b"o", time_us, int.from_bytes(data[2:4], "little"), bus)
    for bit, is_off in ((BUS_OFF, 1), (RESTARTED, 0)):
        if classes & bit:
            board.send(b"b", time_us, is_off, bus)
    return overran or bool(classes & (BUS_OFF | RESTARTED))


def final_verdicts(board: Board, frames: Frames, manifest: Manifest) -> Result:
    """A verdict may blame an earlier frame, which the firmware has already reported as normal."""
    verdicts, classes = np.frombuffer(board.verdicts, VERDICT), tuple(manifest["classes"])
    for row in np.flatnonzero(verdicts["blames_back"]).tolist():
        blamed = row - int(verdicts["blames_back"][row])
        if not verdicts["label"][blamed]:
            verdicts[blamed] = (classes.index(ANOMALY), verdicts["stage"][row], 0, 1)
    return Result(frames, verdicts["label"], verdicts["stage"], verdicts["score"], [], classes)


def feed(options: argparse.Namespace) -> None:
    manifest = read_manifest(options.artifact)
    if options.mode and options.mode not in manifest["modes"]:
        raise CancError(f"the detector has no mode {options.mode}; it has {', '.join(manifest['modes'])}")
    if options.verdicts:
        refuse_overwriting_input(options.verdicts, options.log)
    if options.pack and "updates" not in manifest:
        raise CancError("the detector cannot load packs; add an `updates` block to its spec")
    pack, loaded = read_pack_file(options.pack) if options.pack else None, list[Pack]()
    buses = BusMap(manifest["buses"], manifest["channels"])
    frames = buses.assign(read_log(options.log))
    if (kept := buses.kept(frames)) is not None:
        frames = frames[kept]

    def show(record: tuple[int, ...]) -> None:
        event = Event.decode(record, manifest, frames.buses, loaded)
        if event.rule != "bus_silent" or event.time_us <= frames.time_us[-1]:  # the log's end is no news
            print(json.dumps(event.to_json()) if options.json else event, flush=True)

    with subprocess.Popen(options.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as uart:
        try:
            assert uart.stdin and uart.stdout
            board = Board(uart.stdin, uart.stdout, show)
            if pack is not None:
                board.update(pack)  # `play` starts the detector afresh, which then loads it from the store
                loaded.append(read_pack(pack, manifest["updates"]["keys"]))
            play(board, frames, manifest["modes"].index(options.mode) if options.mode else None)
        finally:
            uart.kill()
    result = final_verdicts(board, frames, manifest)
    if options.verdicts:
        with replacing(options.verdicts) as file:
            write_verdicts(result, file, header=True)
    print(f"self-test passed, {len(frames):,} frames, {result.alerted.sum():,} judged attacks", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path, metavar="DIR", help="the artifact that the firmware was built from")
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="write -- before it")
    parser.add_argument("--verdicts", type=Path, metavar="OUT.csv")
    parser.add_argument("--pack", type=Path, metavar="FILE", help="a signed pack for the board to store and load first")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--mode", help="the vehicle's mode from the start")
    try:
        feed(parser.parse_args(arguments))
    except (CancError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
