"""Everything that is gathered from one log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from canc.inspection.bus import BusTally
from canc.inspection.clock import BusOrder, rows_by_bus
from canc.inspection.results import BusReport, LogReport
from canc.inspection.sketch import Sketcher
from canc.inspection.streams import StreamTable
from canc.payload.database import Message, MessageKey
from canc_runtime.errors import LogError
from canc_runtime.frames import MAX_NAMES, Frames, recode

Messages = Mapping[str, Mapping[MessageKey, Message]]  # by channel; "" stands for every channel

_SLICE_FRAMES = 1 << 17  # its working arrays stay in the processor's cache, whatever size the reader's chunks are


class LogTally:
    """Give it the chunks of one log, in order. Where they are cut makes no difference."""

    def __init__(self, path: str, messages: Messages, page: tuple[int, int] | None = None) -> None:
        """`page` gives the log's place in a report, and how many logs that has."""
        self.sketcher = Sketcher(self._message_of, *page) if page else None
        self._path, self._messages = path, messages
        self._buses: dict[str, BusTally] = {}
        self._streams = StreamTable(self._message_of)
        self._attacks: Counter[str] = Counter()
        self._order = BusOrder()

    def add(self, frames: Frames) -> None:
        for piece in frames.pieces(_SLICE_FRAMES):
            self._add_slice(piece)

    def report(self, bitrate: int | None) -> LogReport:
        buses = [self._bus_report(name, bitrate) for name in sorted(self._buses)]
        buses = [bus for bus in buses if bus.frames]
        attacks = dict(sorted((+self._attacks).items()))
        order = tuple(self._order.findings(bus.clock for bus in self._buses.values()))
        return LogReport(self._path, sum(bus.frames for bus in buses), attacks, order, tuple(buses))

    def _add_slice(self, frames: Frames) -> None:
        self._buses |= {name: BusTally() for name in frames.buses if name not in self._buses}
        if len(self._buses) > MAX_NAMES:
            raise LogError(f"{self._path} has more than {MAX_NAMES} channels, which is canc's limit")
        names = tuple(self._buses)
        frames = replace(frames, bus=recode(frames.bus, frames.buses, names), buses=names)
        labels = np.bincount(frames.label[frames.is_attack], minlength=len(frames.classes))
        self._attacks.update(dict(zip(frames.classes, labels.tolist(), strict=True)))
        self._order.add(frames)
        steady_us = np.empty_like(frames.time_us)
        for name, rows in rows_by_bus(frames):
            steady_us[rows] = self._buses[name].add(frames[rows])
        frames = replace(frames, time_us=steady_us)
        self._streams.add(frames)
        if self.sketcher:
            self.sketcher.add(frames)

    def _message_of(self, bus: int, extended: bool, id: int) -> Message | None:
        own, shared = self._messages.get(list(self._buses)[bus], {}), self._messages.get("", {})
        return own.get((id, extended)) or shared.get((id, extended))

    def _bus_report(self, name: str, bitrate: int | None) -> BusReport:
        number, bus = list(self._buses).index(name), self._buses[name]
        ids = self._streams.reports(number, not bus.clock.is_too_coarse, bus.silent_us)
        return bus.report(name, bitrate, ids, int(self._streams.unlisted[number]))
