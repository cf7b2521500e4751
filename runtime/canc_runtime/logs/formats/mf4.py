"""ASAM MDF 4 bus logs: finished or as a logger left them, sorted or not. Bus channel 1 is `can1`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc_runtime.frames import (
    BIT_RATE_SWITCH,
    CLASSIC_BYTES,
    ERROR,
    ERROR_PASSIVE,
    EXTENDED,
    FD,
    FD_BYTES,
    MAX_EXTENDED_ID,
    REMOTE,
    SECOND,
    TRANSMITTED,
    Frames,
)
from canc_runtime.logs import binary, mdf
from canc_runtime.logs.binary import LARGEST_BLOCK, Column, Records, bit
from canc_runtime.logs.source import Source

_KINDS = {"Data": 0, "Remote": REMOTE, "Error": ERROR}
_FLAG_FIELDS = {"IDE": EXTENDED, "EDL": FD, "BRS": BIT_RATE_SWITCH, "ESI": ERROR_PASSIVE, "Dir": TRANSMITTED}
_NUMBER_FIELDS = ("time", "ID", "BusChannel", "DLC", "DataLength", *_FLAG_FIELDS)
_SIZE_BYTES = 4  # a variable-length value starts with its size
_HELD_BACK = 4096  # a logger writes its channels' frames a little out of order


def matches(source: Source) -> bool:
    return source.head.startswith((mdf.FINISHED, mdf.UNFINISHED)) and b"\0" in source.head[:64]


def read(source: Source) -> Iterator[Frames]:
    file = mdf.MdfFile(source)
    streams, rank = [], 0
    for data_group in file.data_groups():
        decoders = []
        for group in data_group.groups:
            if found := next(
                filter(None, (re.match(r"CAN_(Data|Remote|Error)Frame\.", n) for n in group.channels)), None
            ):
                decoders.append(_Decoder(file, data_group, group, found[1], rank, source))
                rank += 1
        if decoders:
            streams.append(_runs(file, data_group, decoders, source))
    if not streams:
        raise source.error("this MF4 file has no CAN_DataFrame channels; canc needs raw frames, not decoded signals")
    yield from _merged(streams)


@dataclass(frozen=True)
class _Run:
    """Frames with what orders them: the latest time so far in their channel group, and then that group's rank."""

    frames: Frames
    latest: Column
    rank: Column

    def __getitem__(self, rows: slice | Column) -> _Run:
        return _Run(self.frames[rows], self.latest[rows], self.rank[rows])

    @staticmethod
    def joined(runs: Sequence[_Run]) -> _Run:
        latest, rank = np.concatenate([run.latest for run in runs]), np.concatenate([run.rank for run in runs])
        return _Run(Frames.concatenate([run.frames for run in runs]), latest, rank)[np.lexsort((rank, latest))]


def _merged(streams: list[Iterator[_Run]]) -> Iterator[Frames]:
    waiting = {stream: run for stream in streams if (run := next(stream, None))}
    while waiting:
        horizon = min(run.latest[-1] for run in waiting.values())
        ready = []
        for stream, run in list(waiting.items()):
            count = int(np.searchsorted(run.latest, horizon, "right"))
            if count:
                ready.append(run[:count])
            if following := run[count:] if count < len(run.latest) else next(stream, None):
                waiting[stream] = following
            else:
                del waiting[stream]
        yield _Run.joined(ready).frames


def _runs(file: mdf.MdfFile, data_group: mdf.DataGroup, decoders: list[_Decoder], source: Source) -> Iterator[_Run]:
    """One data group's frames, in runs that are never empty."""
    held: list[_Run] = []
    for data, places, offset in _records(file, data_group, source):
        records = Records(data)
        runs = [run for decoder in decoders if (run := decoder.decode(data, records, places, offset))]
        if runs:
            run = _Run.joined(held + runs)
            held = [run[-_HELD_BACK:]]
            if len(run.latest) > _HELD_BACK:
                yield run[:-_HELD_BACK]
    for decoder in decoders:
        decoder.finish()
    yield from held


def _records(
    file: mdf.MdfFile, data_group: mdf.DataGroup, source: Source
) -> Iterator[tuple[bytes, dict[int, Column], int]]:
    """Pieces of the data, each with the places of every channel group's records in it, and its offset."""
    sizes = {group.record_id: group.size for group in data_group.groups}
    id_bytes, first = data_group.id_bytes, data_group.groups[0]
    if id_bytes not in (0, 1, 2, 4, 8) or not (id_bytes or (first.size and len(data_group.groups) == 1)):
        raise file.fault(data_group.offset, "a data group does not say how to tell its records apart")
    rest, offset = b"", data_group.offset
    for offset, piece in file.data(data_group.data_link):
        if piece is None:
            return
        data, start = rest + piece, offset - len(rest)
        if id_bytes:
            places, end, is_broken = _walk(data, id_bytes, sizes)
        else:
            size = first.size or 1
            end, is_broken = len(data) - len(data) % size, size > LARGEST_BLOCK
            places = {first.record_id: np.arange(0, end, size)}
        yield data, places, start
        rest = data[end:]
        if is_broken or len(rest) > LARGEST_BLOCK:
            if rest.strip(b"\0"):
                binary.report_damage(source, start + end, "a record is of no known kind, which hides all after it")
            else:  # space that the logger had reserved
                binary.note_cut(source, start + end)
            return
    if rest:
        file.report_unfinished_record(offset)


def _walk(data: bytes, id_bytes: int, sizes: dict[int, int | None]) -> tuple[dict[int, Column], int, bool]:
    """Find the records of interleaved groups. Also returns where they end, and whether at an unknown one."""
    found: dict[int, list[int]] = {id: [] for id in sizes}
    end, available, is_broken = 0, len(data), False
    while (start := end + id_bytes) <= available:
        id = data[end] if id_bytes == 1 else int.from_bytes(data[end:start], "little")
        if is_broken := id not in sizes:
            break
        size = sizes[id]
        if size is None:
            size = _SIZE_BYTES + int.from_bytes(data[start : start + _SIZE_BYTES], "little")
        if start + size > available:
            break
        found[id].append(start)
        end = start + size
    return {id: np.array(places, np.int64) for id, places in found.items()}, end, is_broken


class _Decoder:
    """Turns the records of one channel group into frames."""

    def __init__(
        self, file: mdf.MdfFile, parent: mdf.DataGroup, group: mdf.ChannelGroup, kind: str, rank: int, source: Source
    ):
        self._file, self._group, self._kind, self._rank, self._source = file, group, _KINDS[kind], rank, source
        self._fields = {
            "time" if channel.kind in mdf.MASTERS else name.rpartition(".")[2]: channel
            for name, channel in group.channels.items()
        }
        needed = {"Data": {"time", "ID", "DataBytes"}, "Remote": {"time", "ID"}, "Error": {"time"}}[kind]
        numbers = [channel for name, channel in self._fields.items() if name in _NUMBER_FIELDS]
        self._payload = payload = None if kind == "Remote" else self._fields.get("DataBytes")
        if payload and payload.kind == mdf.VARIABLE_LENGTH:
            numbers.append(payload)
        is_complete = needed <= self._fields.keys() and (kind != "Data" or {"DLC", "DataLength"} & self._fields.keys())
        ends = [channel.end for channel in [*numbers, payload] if channel]
        if not (is_complete and all(channel.is_number for channel in numbers) and max(ends) <= (group.size or 0)):
            raise file.fault(group.offset, f"the channels of a CAN_{kind}Frame group are missing or damaged")
        # Variable-length payloads lie in a stream of their own: among the records, or in separate blocks.
        link = payload.values_link if payload and payload.kind == mdf.VARIABLE_LENGTH else 0
        self._values_id = next((other.record_id for other in parent.groups if other.offset == link), None)
        self._value_pieces = file.data(link if self._values_id is None else 0)
        self._values, self._values_start = b"", 0
        self._waiting: dict[str, Column] = {}
        self._count, self._latest = 0, -np.inf

    def decode(self, data: bytes, records: Records, places: dict[int, Column], offset: int) -> _Run | None:
        own = places[self._group.record_id]
        if self._values_id is not None:
            starts = places[self._values_id]
            ends = starts + _SIZE_BYTES + records.at(starts, "<u4")
            self._values += b"".join(
                [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
            )
        if not len(own) and not self._waiting:
            return None
        with np.errstate(all="ignore"):  # a damaged float is reported as such below
            fields = {name: self._fields[name] for name in _NUMBER_FIELDS if name in self._fields}
            columns = {name: channel.numbers(records, own, self._count) for name, channel in fields.items()}
            columns["offset"] = offset + own
            self._count += len(own)
            return self._run(self._with_payloads(columns, records, own))

    def finish(self) -> None:
        if self._waiting:
            self._file.report_unfinished_record(int(self._waiting["offset"][0]))

    def _with_payloads(self, columns: dict[str, Column], records: Records, places: Column) -> dict[str, Column]:
        """Add `data`, and `room`: the number of its bytes that the file holds."""
        payload = self._payload
        if not payload or payload.kind != mdf.VARIABLE_LENGTH:
            room = np.full(len(places), payload.bits // 8 if payload else 0)
            return columns | {"room": room, "data": records.payloads(places + (payload.byte if payload else 0), room)}
        columns["value"] = payload.raw(records, places)
        if self._waiting:
            columns = {name: np.concatenate([self._waiting[name], column]) for name, column in columns.items()}
        wanted = min(int(columns["value"].max()) - self._values_start + _SIZE_BYTES + FD_BYTES, 2 * LARGEST_BLOCK)
        while len(self._values) < wanted and (piece := next(self._value_pieces, (0, None))[1]):
            self._values += piece
        values, starts = Records(self._values), columns["value"] - self._values_start
        is_inside = (starts >= 0) & (starts < len(self._values))
        starts = np.where(is_inside, starts, 0)
        room = values.at(starts, "<u4").astype(np.int64)
        is_there = is_inside & (starts + _SIZE_BYTES + room <= len(self._values))
        # The last records may wait for payloads that the next piece brings.
        count = max(int(np.flatnonzero(is_there).max(initial=-1)) + 1, len(starts) - _HELD_BACK)
        self._waiting = {name: column[count:] for name, column in columns.items()} if count < len(starts) else {}
        if is_there.any():
            used = int(np.sort(starts[is_there])[-2:][0])  # not the largest, which one damaged offset could set
            self._values, self._values_start = self._values[used:], self._values_start + used
        room = np.where(is_there, room, -1)
        columns |= {"room": room, "data": values.payloads(starts + _SIZE_BYTES, room)}
        return {name: column[:count] for name, column in columns.items()}

    def _run(self, columns: dict[str, Column]) -> _Run | None:
        seconds, room = columns["time"].astype(np.float64), columns["room"]

        def whole(name: str) -> Column:
            return np.rint(columns[name]).astype(np.int64) if name in columns else np.zeros(len(room), np.int64)

        # Older loggers mark a 29-bit ID in its top bit, and have no IDE channel.
        flags = bit(EXTENDED, whole("ID") >> 31 & 1) | self._kind
        for name, flag in _FLAG_FIELDS.items():
            flags |= bit(flag, whole(name))
        coded = np.where(flags & FD, binary.coded_length(whole("DLC")), np.minimum(whole("DLC"), CLASSIC_BYTES))
        length = whole("DataLength") if "DataLength" in columns and self._kind != REMOTE else coded
        if self._kind == ERROR:
            length = np.clip(length, 0, np.maximum(room, 0))
        faults = {
            "the time is not readable": ~(np.abs(seconds) < binary.LARGEST_SECONDS),
            "the data is shorter than the length says": (room < length) & (self._kind == 0),
        }
        frames, sound = binary.checked_frames(
            self._source,
            columns["offset"],
            faults,
            time_us=np.rint(seconds * SECOND).astype(np.int64) + self._file.start_us,
            id=whole("ID") & (0 if self._kind == ERROR else MAX_EXTENDED_ID),
            flags=flags,
            length=length,
            data=columns["data"],
            channel=np.maximum(whole("BusChannel"), 0),
        )
        if not len(frames):
            return None
        latest = np.maximum.accumulate(np.maximum(seconds[sound], self._latest))
        self._latest = latest[-1]
        return _Run(frames, latest, np.full(len(frames), self._rank))
