"""Vector's binary format: a header, then compressed containers that together hold one stream of objects.

An object inside a container has no place of its own in the file, so faults are reported at its container's offset.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import BinaryIO

import numpy as np

from canc_runtime.errors import CancError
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
from canc_runtime.logs import binary
from canc_runtime.logs.binary import CHUNK_BYTES, LARGEST_BLOCK, ByteStream, Column, Records, bit, report_damage
from canc_runtime.logs.fitting import Fitting
from canc_runtime.logs.source import Source
from canc_runtime.logs.vector import FD_CHANNEL_BITS, length_codes

_FILE_MARK, _OBJECT_MARK = b"LOGG", b"LOBJ"
_FILE = struct.Struct("<4sI8sQQI4x16s16s72x")  # mark, its size, versions, file size, unpacked size, objects, two dates
_OBJECT = struct.Struct("<4sHHII")  # mark, header size, header version, size, type
_CONTAINER = struct.Struct("<H6xI4x")  # compression, unpacked size
_DATE = struct.Struct("<8H")
_STORED, _DEFLATED = 0, 2
_CONTAINER_TYPE, _CONTAINER_BYTES = 10, 128 << 10
_CLASSIC, _OLD_ERROR, _ERROR, _CLASSIC_2, _FD, _FD_64, _FD_ERROR = 1, 2, 73, 86, 100, 101, 104
_OVERRUN = 91
_TEN_MICROSECONDS, _NANOSECONDS = 1, 2
_EXTENDED_BIT, _SENT_BIT, _REMOTE_BIT = 1 << 31, 0x01, 0x80
_MOST_PADDING, _LARGEST_FRAME_OBJECT = 7, 1024
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_EARLIEST_CALENDAR_TIME = 10**8 * SECOND  # smaller times count from a logger's start, not from 1970


def _layout(size: int, /, **fields: tuple[str, int]) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


_HEADER = _layout(
    32, mark=("S4", 0), header=("<u2", 4), version=("<u2", 6), size=("<u4", 8), type=("<u4", 12), unit=("<u4", 16),
    time=("<u8", 24),
)  # fmt: skip
# What follows the header of each type, up to its data.
_MESSAGE = {"channel": ("<u2", 0), "flags": ("u1", 2), "code": ("u1", 3), "id": ("<u4", 4)}
_BODIES = {
    _CLASSIC: _layout(8, **_MESSAGE),
    _CLASSIC_2: _layout(8, **_MESSAGE),
    _FD: _layout(20, **_MESSAGE, fd_flags=("u1", 13), length=("u1", 14)),
    _FD_64: _layout(
        40, channel=("u1", 0), code=("u1", 1), length=("u1", 2), id=("<u4", 4), flags=("<u4", 12), sent=("u1", 34),
        data_end=("u1", 35),
    ),
    _OLD_ERROR: _layout(2, channel=("<u2", 0)),
    _ERROR: _layout(24, channel=("<u2", 0), code=("u1", 10)),
    _FD_ERROR: _layout(1, channel=("u1", 0)),
}  # fmt: skip
_FD_BITS = {FD: 1, BIT_RATE_SWITCH: 2, ERROR_PASSIVE: 4}


def matches(source: Source) -> bool:
    return source.head.startswith(_FILE_MARK) and b"\0" in source.head[:8]


def read(source: Source) -> Iterator[Frames]:
    stream = ByteStream(source)
    _, header_size, _, file_size, _, _, date, _ = _FILE.unpack(stream.peek(_FILE.size).ljust(_FILE.size, b"\0"))
    if not 72 <= header_size <= CHUNK_BYTES or len(stream.take(header_size)) < header_size:
        raise source.error("the BLF header is cut off or damaged")
    objects = _Objects(source, _start_us(date, source))
    is_whole = True
    while is_whole and (head := stream.peek(_OBJECT.size)):
        offset = stream.offset
        try:
            data, is_whole = _next_content(stream) if len(head) == _OBJECT.size else (b"", False)
        except _Damage as damage:
            yield objects.frames()
            report_damage(source, offset, str(damage))
            objects.forget_rest()
            stream.skip_to(_OBJECT_MARK + b"\x10\0")
            continue
        if objects.add(data, offset) >= CHUNK_BYTES:
            yield objects.frames()
    yield objects.frames()
    is_whole &= not objects.has_rest
    if not is_whole and stream.offset == file_size and not stream.peek(1):
        report_damage(source, objects.last_offset, "an object runs past the end of the file")
    elif not is_whole or stream.offset + _MOST_PADDING < file_size:
        binary.note_cut(source, stream.offset)


class _Damage(Exception):
    pass


def _start_us(date: bytes, source: Source) -> int:
    year, month, _, day, hour, minute, second, millisecond = _DATE.unpack(date)
    try:
        return (datetime(year, month, day, hour, minute, second, 1000 * millisecond) - _EPOCH) // _MICROSECOND
    except ValueError:
        if year:
            source.note("the start date is not readable, so times count from 0")
        return 0


def _next_content(stream: ByteStream) -> tuple[bytes, bool]:
    """The objects in the file's next block, and whether all of the block was there."""
    mark, _, _, size, type = _OBJECT.unpack(stream.peek(_OBJECT.size))
    if mark != _OBJECT_MARK or not _OBJECT.size <= size <= LARGEST_BLOCK:
        stream.take(1)
        raise _Damage("no BLF object starts where one should")
    block = stream.peek(size)
    try:
        content = _unpacked(block, len(block) == size) if type == _CONTAINER_TYPE else block
    except _Damage:
        stream.take(1)
        raise
    stream.take(len(block))
    padding = stream.peek(_MOST_PADDING)
    stream.take(len(padding) - len(padding.lstrip(b"\0")) if padding[size % 4 :][:4] != _OBJECT_MARK else size % 4)
    return content, len(block) == size


def _unpacked(block: bytes, is_whole: bool) -> bytes:
    start = _OBJECT.size + _CONTAINER.size
    method, size = _CONTAINER.unpack_from(block.ljust(start, b"\0"), _OBJECT.size)
    if method == _STORED and len(block) - start <= size:
        return block[start:]
    if method != _DEFLATED:
        raise _Damage("a container has a wrong size or an unknown compression")
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(block[start:], LARGEST_BLOCK)
    except zlib.error:
        raise _Damage("a container's compressed data is damaged") from None
    # Some loggers leave out the checksum, so the right size also shows that nothing is missing.
    if (is_whole and not inflater.eof and len(content) != size) or len(inflater.unused_data) > _OBJECT.size:
        raise _Damage("a container's size does not fit its data")
    return content


class _Objects:
    """Collects the containers' content, in which an object may start in one container and end in the next."""

    def __init__(self, source: Source, start_us: int):
        self._source, self._start_us = source, start_us
        self._data = bytearray()
        self._places, self._offsets = [0], [0]  # where each container starts, in the data and in the file
        self._is_lost = False

    @property
    def has_rest(self) -> bool:
        return bool(self._data.strip(b"\0")) and not self._is_lost

    @property
    def last_offset(self) -> int:
        return self._offsets[-1]

    def add(self, data: bytes, offset: int) -> int:
        """Returns the number of bytes that came since the last `frames`."""
        self._places.append(len(self._data))
        self._offsets.append(offset)
        self._data += data
        return len(self._data) - self._places[1]

    def forget_rest(self) -> None:
        self._data.clear()
        self._is_lost = True

    def frames(self) -> Frames:
        data = bytes(self._data)
        records = Records(data)
        places, headers, end = self._find(data, records)
        frames = _decode(records, places, headers, self._offsets_of(places), self._start_us, self._source)
        del self._data[:end]
        self._places, self._offsets = [0], [self.last_offset]
        return frames

    def _offsets_of(self, places: Column) -> Column:
        return np.array(self._offsets)[np.searchsorted(self._places, places, "right") - 1]

    def _find(self, data: bytes, records: Records) -> tuple[Column, Column, int]:
        """The whole objects, and where the rest begins. Python steps in only where a mark does not lead to the next."""
        marks = np.flatnonzero(np.frombuffer(data, np.uint8) == _OBJECT_MARK[0])
        marks = marks[records.at(marks, "<u4") == int.from_bytes(_OBJECT_MARK, "little")]
        headers = records.at(marks, _HEADER)
        size, ends = headers["size"], marks + headers["size"]
        largest = np.where(np.isin(headers["type"], list(_BODIES)), _LARGEST_FRAME_OBJECT, LARGEST_BLOCK)
        is_sane = (headers["header"] >= _OBJECT.size) & (headers["header"] <= size) & (size <= largest)
        gaps = np.append(marks[1:], -1) - ends
        breaks = np.flatnonzero(~is_sane | (gaps < 0) | (gaps > _MOST_PADDING))
        is_object, end = np.zeros(len(marks), bool), 0
        while True:
            first = int(np.searchsorted(marks, end))
            found = int(marks[first]) if first < len(marks) else max(end, len(data) - len(_OBJECT_MARK) + 1)
            if found - end > _MOST_PADDING and data[end:found].strip(b"\0"):
                self._lose_track(end)
            if first == len(marks):
                return marks[is_object], headers[is_object], found
            last = int(breaks[np.searchsorted(breaks, first)])
            is_object[first:last] = True
            self._is_lost &= last == first
            if marks[last] + _OBJECT.size > len(data) or (is_sane[last] and ends[last] > len(data)):
                return marks[is_object], headers[is_object], int(marks[last])
            if is_sane[last]:
                is_object[last], end, self._is_lost = True, int(ends[last]), False
            else:
                end = int(marks[last]) + 1
                self._lose_track(end)

    def _lose_track(self, place: int) -> None:
        if not self._is_lost:
            report_damage(self._source, int(self._offsets_of(np.array(place))), "a container holds a broken object")
        self._is_lost = True


def _decode(
    records: Records, places: Column, headers: Column, offsets: Column, start_us: int, source: Source
) -> Frames:
    for offset in offsets[headers["type"] == _OVERRUN].tolist():
        source.note(f"the logger lost frames near byte {offset}")
    wanted = np.isin(headers["type"], list(_BODIES))
    if not wanted.all():
        places, headers, offsets = places[wanted], headers[wanted], offsets[wanted]
    id, channel, length, starts = np.zeros((4, len(places)), np.int64)
    flags, ends = np.zeros(len(places), np.uint8), places + headers["size"]
    for type, layout in _BODIES.items():
        rows = np.flatnonzero(headers["type"] == type)
        body_places = places[rows] + headers["header"][rows]
        body = records.at(body_places, layout)
        channel[rows], starts[rows] = body["channel"], body_places + layout.itemsize
        id[rows], flags[rows], length[rows] = _fields(type, body)
        if type == _FD_64:
            ends[rows] = np.minimum(ends[rows], np.where(body["data_end"], places[rows] + body["data_end"], ends[rows]))
    stored = np.where(flags & REMOTE, 0, length)
    # CANoe pads the data of an FD_64 object that holds less than it claims.
    is_short = ends - starts < np.where(headers["type"] == _FD_64, 0, stored)
    is_coarse, ticks = headers["unit"] == _TEN_MICROSECONDS, headers["time"]
    faults = {
        "an object is too short for its frame": is_short,
        "an object has an unknown header": (headers["header"] < _HEADER.itemsize)
        | ~np.isin(headers["version"], (1, 2, 3)),
        "the time is not readable": is_coarse & (ticks > binary.LARGEST_SECONDS * SECOND // 10),
    }
    return binary.checked_frames(
        source,
        offsets,
        faults,
        time_us=np.where(is_coarse, ticks * 10, (ticks + 500) // 1000).astype(np.int64) + start_us,
        id=id & MAX_EXTENDED_ID,
        flags=flags | bit(EXTENDED, id & _EXTENDED_BIT),
        length=length,
        data=records.payloads(starts, np.minimum(stored, ends - starts)),
        channel=np.maximum(channel - 1, 0),
    )[0]


def _fields(type: int, body: Column) -> tuple[Column | int, Column | int, Column | int]:
    """The ID, flags and length. An error object's ID is that of the broken frame and no error class, so it is left."""
    if type in (_OLD_ERROR, _FD_ERROR):
        return 0, ERROR | (FD if type == _FD_ERROR else 0), 0
    classic_length = np.minimum(body["code"], CLASSIC_BYTES)
    if type == _ERROR:
        return 0, ERROR, classic_length
    if type == _FD_64:
        flags = bit(TRANSMITTED, body["sent"]) | _translated(body["flags"], FD_CHANNEL_BITS)
    else:
        flags = _translated(body["flags"], {TRANSMITTED: _SENT_BIT, REMOTE: _REMOTE_BIT})
    if type in (_CLASSIC, _CLASSIC_2):
        return body["id"], flags, classic_length
    if type == _FD:
        flags |= _translated(body["fd_flags"], _FD_BITS)
    length = np.where(flags & FD, body["length"], np.minimum(body["length"], classic_length))
    return body["id"], flags, np.where(flags & REMOTE, classic_length, length)


def _translated(bits: Column, meanings: dict[int, int]) -> Column:
    return np.bitwise_or.reduce([bit(ours, bits & theirs) for ours, theirs in meanings.items()])


def write(chunks: Iterable[Frames], file: BinaryIO) -> None:
    fitting, start_us, end_us = Fitting("BLF"), None, 0
    count, unpacked = 0, _FILE.size
    for frames in chunks:
        if start_us is None:
            first_us = int(frames.time_us.min())
            end_us = start_us = 0 if 0 <= first_us < _EARLIEST_CALENDAR_TIME else first_us // SECOND * SECOND
            file.write(_file_header(0, 0, 0, start_us, start_us))
        count, end_us = count + len(frames), max(end_us, int(frames.time_us.max()))
        if (end_us - start_us) * 1000 >> 63:
            raise CancError("BLF cannot hold times that lie centuries apart; write CSV or Parquet")
        for piece in frames.pieces():
            data = _encode(piece, fitting, start_us)
            for place in range(0, len(data), _CONTAINER_BYTES):
                unpacked += _write_container(data[place : place + _CONTAINER_BYTES], file)
    if start_us is not None and file.seekable():
        header = _file_header(file.tell(), unpacked, count, start_us, end_us)
        file.seek(0)
        file.write(header)
    fitting.report()


def _file_header(size: int, unpacked: int, count: int, start_us: int, end_us: int) -> bytes:
    def date(time_us: int) -> bytes:
        try:
            at = _EPOCH + time_us * _MICROSECOND
        except OverflowError:
            raise CancError(f"BLF cannot hold the time {time_us // SECOND} s; write CSV or Parquet") from None
        weekday = at.isoweekday() % 7
        return _DATE.pack(at.year, at.month, weekday, at.day, at.hour, at.minute, at.second, at.microsecond // 1000)

    versions = bytes([0, 0, 0, 0, 2, 6, 8, 1])  # no known application, then the version of the format
    return _FILE.pack(_FILE_MARK, _FILE.size, versions, size, unpacked, count % 2**32, date(start_us), date(end_us))


def _write_container(data: bytes, file: BinaryIO) -> int:
    """Returns the size that the container would have uncompressed."""
    packed, headers = zlib.compress(data, 1), _OBJECT.size + _CONTAINER.size
    size = headers + len(packed)
    file.write(_OBJECT.pack(_OBJECT_MARK, _OBJECT.size, 1, size, _CONTAINER_TYPE))
    file.write(_CONTAINER.pack(_DEFLATED, len(data)) + packed + bytes(size % 4))
    return headers + len(data)


def _encode(frames: Frames, fitting: Fitting, start_us: int) -> bytes:
    flags, is_error = frames.flags, (frames.flags & ERROR) != 0
    fitting.lose("the class and flags of an error frame", is_error & ((frames.id != 0) | (flags != ERROR)))
    types = np.select([is_error, (flags & FD) != 0], [_ERROR, _FD], _CLASSIC)
    values = {
        "channel": fitting.channels(frames),
        "flags": bit(_SENT_BIT, flags & TRANSMITTED) | bit(_REMOTE_BIT, flags & REMOTE),
        "code": length_codes(frames),
        "id": frames.id | np.where(flags & EXTENDED, _EXTENDED_BIT, 0),
        "fd_flags": _translated(flags, {theirs: ours for ours, theirs in _FD_BITS.items()}),
        "length": np.where(flags & REMOTE, 0, frames.length),
    }
    data_bytes = {_CLASSIC: CLASSIC_BYTES, _ERROR: CLASSIC_BYTES, _FD: FD_BYTES + 4}  # with its reserved end
    sizes = {type: _HEADER.itemsize + _BODIES[type].itemsize + size for type, size in data_bytes.items()}
    objects = np.zeros((len(frames), max(sizes.values())), np.uint8)
    header = objects[:, : _HEADER.itemsize].view(_HEADER)[:, 0]
    header["mark"], header["header"], header["version"] = _OBJECT_MARK, _HEADER.itemsize, 1
    header["type"], header["unit"], header["time"] = types, _NANOSECONDS, fitting.elapsed_us(frames, start_us) * 1000
    for type, size in sizes.items():
        rows, layout = np.flatnonzero(types == type), _BODIES[type]
        header["size"][rows] = size
        start = _HEADER.itemsize + layout.itemsize
        body = objects[:, _HEADER.itemsize : start].view(layout)[:, 0]
        for name in layout.names or ():
            body[name][rows] = values[name][rows]
        data = frames.data[rows, : data_bytes[type]]
        objects[rows, start : start + data.shape[1]] = data
    return objects[np.arange(objects.shape[1]) < header["size"][:, None]].tobytes()
