"""pcap and pcapng captures of SocketCAN frames, from one CAN interface or from Linux's `any`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from canc_runtime.frames import (
    BIT_RATE_SWITCH,
    CLASSIC_BYTES,
    ERROR,
    ERROR_PASSIVE,
    EXTENDED,
    FD,
    MAX_EXTENDED_ID,
    REMOTE,
    SECOND,
    TRANSMITTED,
    Frames,
)
from canc_runtime.logs import binary
from canc_runtime.logs.binary import CHUNK_BYTES, ByteStream, Column, Records, bit, report_damage
from canc_runtime.logs.rows import LONGEST_NAME, channel_name
from canc_runtime.logs.source import Source

# Each magic number gives the byte order, and the ticks in a second.
_PCAP = {
    struct.pack(f"{order}I", magic): (order, ticks)
    for order in "<>"
    for magic, ticks in ((0xA1B2C3D4, 10**6), (0xA1B23C4D, 10**9))
}
_FILE_HEADER, _RECORD_HEADER, _LARGEST_PACKET = 24, 16, 1 << 20
_SECTION_MARK = b"\n\r\r\n"
_ORDERS = {struct.pack(f"{order}I", 0x1A2B3C4D): order for order in "<>"}
_INTERFACE, _OLD_PACKET, _UNTIMED_PACKET, _PACKET = 1, 2, 3, 6
_SMALLEST_BLOCK, _PACKET_HEADER = 12, 28
_NAME_OPTION, _FLAGS_OPTION, _RESOLUTION_OPTION, _OFFSET_OPTION = 2, 2, 9, 14
_OUTBOUND, _MOST_OPTIONS = 2, 8

_SOCKETCAN, _COOKED, _COOKED_2 = 227, 113, 276
_LINK_HEADERS = {_SOCKETCAN: 0, _COOKED: 16, _COOKED_2: 20}
_CAN_PROTOCOL, _FD_PROTOCOL, _XL_PROTOCOL = 0x0C, 0x0D, 0x0E
_SENT_PACKET_TYPES = (4, 5)  # outgoing, and looped back
_FRAME_HEADER, _FD_FRAME_BYTES, _XL_BIT = 8, 72, 0x80


@dataclass(frozen=True)
class _Interface:
    link: int
    name: str
    ticks: int = SECOND
    start_seconds: int = 0


@dataclass(frozen=True)
class _Packets:
    """Where packets lie in a buffer, and what the file says about each."""

    offset: Column
    start: Column
    size: Column
    ticks: Column
    interface: Column
    is_sent: Column


def matches(source: Source) -> bool:
    return source.head[:4] in _PCAP or (source.head[:4] == _SECTION_MARK and source.head[8:12] in _ORDERS)


def read(source: Source) -> Iterator[Frames]:
    capture = _Capture(source)
    yield from capture.read_pcap() if source.head[:4] in _PCAP else capture.read_pcapng()
    if capture.other_packets:
        source.note(f"left out {capture.other_packets:,} packets that are not CAN or CAN FD frames")


class _Capture:
    def __init__(self, source: Source):
        self._source, self._stream = source, ByteStream(source)
        self._order = "<"
        self._interfaces: list[_Interface] = []
        self.other_packets = 0

    def read_pcap(self) -> Iterator[Frames]:
        header = self._stream.take(_FILE_HEADER)
        if len(header) < _FILE_HEADER:
            raise self._source.error("the pcap header is cut off")
        self._order, ticks = _PCAP[header[:4]]
        link = struct.unpack_from(f"{self._order}I", header, 20)[0] & 0xFFFF
        if link not in _LINK_HEADERS:
            raise self._source.error(f"this capture has link type {link}, not SocketCAN; capture on a CAN interface")
        self._interfaces = [_Interface(link, channel_name(0), ticks)]
        sizes_at = struct.Struct(f"{self._order}8xII").unpack_from
        is_broken = False
        while not is_broken and (data := self._stream.peek(CHUNK_BYTES)):
            found, end, available = [], 0, len(data)
            while end + _RECORD_HEADER <= available:
                size, original_size = sizes_at(data, end)
                is_broken = not 0 < size <= original_size <= _LARGEST_PACKET
                if is_broken or end + _RECORD_HEADER + size > available:
                    break
                found.append(end)
                end += _RECORD_HEADER + size
            records, places = Records(data), np.array(found, np.int64)
            seconds, fraction, size = self._words(records, places, 3)
            zeros = np.zeros_like(places)
            offsets, starts = self._stream.offset + places, places + _RECORD_HEADER
            yield self._frames(records, _Packets(offsets, starts, size, seconds * ticks + fraction, zeros, zeros))
            self._stream.take(end)
            if is_broken:  # records have no mark by which to find the next
                report_damage(self._source, self._stream.offset, "a packet has a wrong size, which hides all after it")
            elif not end:
                binary.note_cut(self._source, self._stream.offset)
                return

    def read_pcapng(self) -> Iterator[Frames]:
        while len(head := self._stream.peek(_SMALLEST_BLOCK)) == _SMALLEST_BLOCK:
            if head.startswith(_SECTION_MARK):
                self._order, self._interfaces = _ORDERS.get(head[8:], self._order), []
            type, size = struct.unpack_from(f"{self._order}II", head)
            is_sane = _SMALLEST_BLOCK <= size <= binary.LARGEST_BLOCK and not size % 4
            block = self._stream.peek(size) if is_sane else b""
            next_packet = struct.pack(f"{self._order}I", _PACKET)
            if is_sane and len(block) < size and not _holds_packet(block, self._order):
                break
            if len(block) < size or not is_sane or block[-4:] != head[4:8]:
                report_damage(self._source, self._stream.offset, "a block has a wrong size")
                self._stream.take(1)
                self._stream.skip_to(next_packet)
            elif type in (_PACKET, _OLD_PACKET):
                yield self._packet_run(self._stream.peek(max(size, CHUNK_BYTES)))
            else:
                if type == _INTERFACE:
                    self._interfaces.append(self._interface(block))
                elif type == _UNTIMED_PACKET:
                    report_damage(self._source, self._stream.offset, "a packet has no time")
                self._stream.take(size)
        if head:
            binary.note_cut(self._source, self._stream.offset)

    def _words(self, records: Records, places: Column, count: int) -> Column:
        return records.bytes_at(places, 4 * count).view(f"{self._order}u4").astype(np.int64).T

    def _interface(self, block: bytes) -> _Interface:
        options, place = {}, 16
        while place + 8 <= len(block):
            code, size = struct.unpack_from(f"{self._order}HH", block, place)
            options[code] = block[place + 4 : place + 4 + size]
            place += 4 + _padded(size)
        name = options.get(_NAME_OPTION, b"").rstrip(b"\0").decode(errors="replace")
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()) or name == "any":
            name = channel_name(len(self._interfaces))
        exponent = (options.get(_RESOLUTION_OPTION) or b"\6")[0]
        start = int.from_bytes(options.get(_OFFSET_OPTION, b""), "little" if self._order == "<" else "big", signed=True)
        ticks = 2 ** (exponent & 0x7F) if exponent & 0x80 else 10**exponent
        if ticks >> 63 or abs(start) > binary.LARGEST_SECONDS:
            raise self._source.error(f"at byte {self._stream.offset}, an interface has an impossible clock")
        return _Interface(struct.unpack_from(f"{self._order}H", block, 8)[0], name, ticks, start)

    def _packet_run(self, data: bytes) -> Frames:
        """The frames of the sound packet blocks with which `data` starts."""
        found, end, available = [], 0, len(data)
        start_at = struct.Struct(f"{self._order}II").unpack_from
        while end + _SMALLEST_BLOCK <= available:
            type, size = start_at(data, end)
            following = end + size
            if type not in (_PACKET, _OLD_PACKET) or size < _SMALLEST_BLOCK or following > available:
                break
            if data[following - 4 : following] != data[end + 4 : end + 8]:
                break
            found.append(end)
            end = following
        records, places = Records(data[:end]), np.array(found, np.int64)
        types, block_size, interface, high, low, size = self._words(records, places, 6)
        interface = np.where(types == _OLD_PACKET, records.at(places + 8, f"{self._order}u2"), interface)
        starts, ends = places + _PACKET_HEADER, places + block_size - 4
        option, is_sent = starts + _padded(size), np.zeros(len(places), bool)
        for _ in range(_MOST_OPTIONS):
            if not (is_inside := option + 8 <= ends).any():
                break
            code, length = records.bytes_at(option, 4).view(f"{self._order}u2").astype(np.int64).T
            is_sent |= is_inside & (code == _FLAGS_OPTION) & (self._words(records, option + 4, 1)[0] & 3 == _OUTBOUND)
            option = option + 4 + _padded(length)
        size = np.where(starts + size <= ends, size, -1)
        packets = _Packets(self._stream.offset + places, starts, size, high << 32 | low, interface, is_sent)
        self._stream.take(end)
        return self._frames(records, packets)

    def _frames(self, records: Records, packets: _Packets) -> Frames:
        interfaces = [*self._interfaces, _Interface(_SOCKETCAN, "")]  # the last stands for any that is not described
        interface = np.minimum(packets.interface, len(self._interfaces))

        def each(value_of: Callable[[_Interface], int]) -> Column:
            return np.array([value_of(one) for one in interfaces])[interface]

        link, link_header = each(lambda one: one.link), each(lambda one: _LINK_HEADERS.get(one.link, 0))
        start, size = packets.start + link_header, packets.size - link_header
        is_raw, is_new = link == _SOCKETCAN, link == _COOKED_2
        length, fd_bits = records.bytes_at(start + 4, 2).T
        raw_protocol = np.select(
            [length >= _XL_BIT, (size == _FD_FRAME_BYTES) | ((fd_bits & 4 != 0) & (fd_bits < 8))],
            [_XL_PROTOCOL, _FD_PROTOCOL],
            _CAN_PROTOCOL,
        )
        protocol = np.where(is_raw, raw_protocol, records.at(packets.start + np.where(is_new, 0, 14), ">u2"))
        is_can = np.isin(link, list(_LINK_HEADERS)) & np.isin(protocol, (_CAN_PROTOCOL, _FD_PROTOCOL))
        kept = np.flatnonzero(is_can | (size < 0))
        self.other_packets += len(start) - len(kept)

        # A cooked capture keeps the kernel's frame, so its ID has the byte order of the machine that wrote the file.
        id = np.where(is_raw, records.at(start, ">u4"), records.at(start, f"{self._order}u4"))
        packet_type = records.at(packets.start + np.where(is_new, 10, 1), "u1")
        flags = bit(TRANSMITTED, packets.is_sent | (~is_raw & np.isin(packet_type, _SENT_PACKET_TYPES)))
        flags |= bit(EXTENDED, id >> 31) | bit(REMOTE, id >> 30 & 1) | bit(ERROR, id >> 29 & 1)
        flags |= bit(FD, protocol == _FD_PROTOCOL) | bit(BIT_RATE_SWITCH, fd_bits & 1) | bit(ERROR_PASSIVE, fd_bits & 2)
        ticks = each(lambda one: one.ticks)
        seconds, fraction = np.divmod(packets.ticks, ticks)
        time_us = (seconds + each(lambda one: one.start_seconds)) * SECOND
        time_us += np.rint(fraction * (SECOND / ticks)).astype(np.int64)
        stored = np.where(flags & REMOTE, 0, length)
        faults = {
            "a packet is too short for its frame": size - _FRAME_HEADER < stored,
            "a classic frame has more than 8 bytes": ~is_raw & (protocol == _CAN_PROTOCOL) & (length > CLASSIC_BYTES),
            "a packet names an interface that is not described": interface == len(self._interfaces),
            "the time is not readable": (seconds < 0) | (seconds > binary.LARGEST_SECONDS),
        }
        # The newer cooked header has the kernel's index of the interface, but not its name.
        channel = np.where(is_new, records.at(packets.start + 4, ">u4"), -1 - interface)
        return binary.checked_frames(
            self._source,
            packets.offset[kept],
            {problem: faulty[kept] for problem, faulty in faults.items()},
            time_us=time_us[kept],
            id=id[kept] & MAX_EXTENDED_ID,
            flags=flags[kept],
            length=length[kept],
            data=records.payloads(start[kept] + _FRAME_HEADER, stored[kept]),
            channel=channel[kept],
            name_of=lambda number: channel_name(number) if number >= 0 else interfaces[-1 - number].name,
        )[0]


def _holds_packet(block: bytes, order: str) -> bool:
    """Whether a block that runs past the end of the file ends in a whole packet: then its size lies, and is no cut."""
    size = struct.unpack(f"{order}I", block[-4:])[0]
    return _PACKET_HEADER < size < len(block) and block[-size:].startswith(struct.pack(f"{order}II", _PACKET, size))


def _padded(size: Column) -> Column:
    return (size + 3) & ~3
