"""The blocks of an ASAM MDF 4 file, as far as a bus log needs them.

asammdf is not used: it first copies and sorts a logger's unfinished file, and it trusts every link and size.
"""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from canc_runtime.errors import LogError
from canc_runtime.logs import binary
from canc_runtime.logs.binary import CHUNK_BYTES, LARGEST_BLOCK, Column, Records
from canc_runtime.logs.source import Source

FINISHED, UNFINISHED = b"MDF     ", b"UnFinMF "
VARIABLE_LENGTH, MASTERS, _VIRTUAL = 1, (2, 3), (3, 6)  # kinds of channel

_BLOCK = struct.Struct("<4s4xQQ")  # mark, size, number of links
_HEADER_OFFSET = 64
_OPEN_LAST_BLOCK = 4  # in an unfinished file: the last data block's size was never written
_HOLDS_VALUES = 1  # a channel group whose records are the values of a variable-length channel
_BIG_ENDIAN, _SIGNED, _FLOAT = (1, 3, 5), (2, 3), (4, 5)
_LINEAR, _RATIONAL, _TABLES = 1, 2, (4, 5)
_TRANSPOSED = 1


@dataclass(frozen=True)
class Block:
    offset: int
    mark: bytes
    links: tuple[int, ...]
    start: int
    size: int


@dataclass(frozen=True)
class Channel:
    kind: int
    type: int
    byte: int
    bit: int
    bits: int
    conversion: int
    parameters: Column
    values_link: int

    @property
    def end(self) -> int:
        return 0 if self.kind in _VIRTUAL else self.byte + (self.bit + self.bits + 7) // 8

    @property
    def is_number(self) -> bool:
        fits = self.bits in (16, 32, 64) and not self.bit if self.type in _FLOAT else 0 < self.bits <= 64 - self.bit
        return self.kind in _VIRTUAL or fits

    def numbers(self, records: Records, places: Column, first_record: int) -> Column:
        """The channel's converted values in the records at `places`."""
        raw = np.arange(len(places)) + first_record if self.kind in _VIRTUAL else self.raw(records, places)
        terms = self.parameters
        if self.conversion == _LINEAR and len(terms) == 2:
            return raw * terms[1] + terms[0]
        if self.conversion == _RATIONAL and len(terms) == 6:
            return np.polyval(terms[:3], raw) / np.polyval(terms[3:], raw)
        if self.conversion in _TABLES and len(terms) and not len(terms) % 2:
            return np.interp(raw, terms[::2], terms[1::2])
        return raw  # a conversion to text, such as Rx and Tx, names the number that is wanted

    def raw(self, records: Records, places: Column) -> Column:
        order, size = ">" if self.type in _BIG_ENDIAN else "<", self.end - self.byte
        if self.type in _FLOAT:
            return records.at(places + self.byte, f"{order}f{size}").astype(np.float64)
        word = records.at(places + self.byte, f"{order}u8") >> (self.bit + (64 - 8 * size) * (order == ">"))
        spare = 64 - self.bits
        return ((word << spare).view(np.int64 if self.type in _SIGNED else np.uint64) >> spare).astype(np.int64)


@dataclass(frozen=True)
class ChannelGroup:
    offset: int
    record_id: int
    size: int | None  # of a record, or None where each states its own
    channels: dict[str, Channel]


@dataclass(frozen=True)
class DataGroup:
    offset: int
    id_bytes: int
    groups: list[ChannelGroup]
    data_link: int


class MdfFile:
    def __init__(self, source: Source):
        self._source, self._file = source, source.rewound()
        self._size = self._file.seek(0, io.SEEK_END)
        self.is_cut = False
        if not source.head[8:16].strip().startswith(b"4"):
            raise source.error("this MDF file is not of version 4; convert it to MF4")
        self._header = self._block(_HEADER_OFFSET, b"HD", 1)
        self._is_open = source.head.startswith(UNFINISHED) and bool(source.head[60] & _OPEN_LAST_BLOCK)
        self.start_us = (self._fields(self._header, "<Q")[0] + 500) // 1000

    def data_groups(self) -> list[DataGroup]:
        found = []
        for block in self._chain(self._header.links[0], b"DG", 3, set()):
            groups = [self._channel_group(group) for group in self._chain(block.links[1], b"CG", 2, set())]
            found.append(DataGroup(block.offset, self._fields(block, "B")[0], groups, block.links[2]))
        return found

    def data(self, link: int) -> Iterator[tuple[int, bytes | None]]:
        """The pieces of a data stream with their offsets. None stands for a damaged piece, and ends the stream."""
        for offset, is_last in self._data_blocks(link):
            if offset + _BLOCK.size > self._size:
                self.note_cut()
                return
            block = self._block(offset)
            if block.mark == b"DZ":
                content = self._inflated(block)
                yield offset, content
                if content is None:
                    return
            elif block.mark in (b"DT", b"SD"):
                is_open = self._is_open and is_last and block.mark == b"DT" and not self._ends_at_block(block)
                end = self._size if is_open else block.start + block.size
                for start in range(block.start, min(end, self._size), CHUNK_BYTES):
                    yield start, self._read(start, min(CHUNK_BYTES, end - start))
                if end > self._size:
                    self.note_cut()
            else:
                raise self.fault(offset, "the data is in a kind of block that canc does not read")

    def note_cut(self) -> None:
        if not self.is_cut:
            binary.note_cut(self._source, self._size)
        self.is_cut = True

    def report_unfinished_record(self, offset: int) -> None:
        if self._is_open or self.is_cut:
            self.note_cut()
        else:
            binary.report_damage(self._source, offset, "the data ends within a record")

    def fault(self, offset: int, problem: str) -> LogError:
        return self._source.error(f"at byte {offset}, {problem}")

    def _ends_at_block(self, block: Block) -> bool:
        return self._read(block.start + (block.size + 7 & ~7), 2) == b"##" and block.size > 0

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(min(offset, self._size))
        return self._file.read(size)

    def _block(self, offset: int, mark: bytes = b"", least_links: int = 0) -> Block:
        head = self._read(offset, _BLOCK.size)
        found, size, count = _BLOCK.unpack(head.ljust(_BLOCK.size, b"\0"))
        start = offset + _BLOCK.size + 8 * count
        if len(head) < _BLOCK.size or (found.startswith(b"##") and self._size < start <= offset + size):
            raise self.fault(self._size, "the file ends, without the blocks that describe its frames")
        if not found.startswith(b"##" + mark) or not least_links <= count <= CHUNK_BYTES or offset + size < start:
            raise self.fault(offset, "a block that describes the frames is damaged")
        links = struct.unpack(f"<{count}Q", self._file.read(8 * count))
        return Block(offset, found[2:], links, start, offset + size - start)

    def _fields(self, block: Block, layout: str) -> tuple[Any, ...]:
        data = self._read(block.start, min(block.size, struct.calcsize(layout)))
        if len(data) < struct.calcsize(layout):
            raise self.fault(block.offset, "a block that describes the frames is cut off")
        return struct.unpack(layout, data)

    def _chain(self, link: int, mark: bytes, least_links: int, seen: set[int]) -> Iterator[Block]:
        while link:
            if link in seen:
                raise self.fault(link, "the file's links form a loop")
            seen.add(link)
            block = self._block(link, mark, least_links)
            yield block
            link = block.links[0]

    def _channel_group(self, block: Block) -> ChannelGroup:
        record_id, flags, data_bytes, validity_bytes = self._fields(block, "<Q8xH6xII")
        if flags & _HOLDS_VALUES:
            return ChannelGroup(block.offset, record_id, None, {})
        channels, links = {}, [block.links[1]]
        seen: set[int] = set()
        while links:
            for member in self._chain(links.pop(), b"CN", 6, seen):
                text = self._block(member.links[2], b"TX")
                name = self._read(text.start, min(text.size, 256)).split(b"\0")[0].decode(errors="replace")
                channels[name] = self._channel(member)
                if member.links[1] and self._block(member.links[1]).mark == b"CN":
                    links.append(member.links[1])
        return ChannelGroup(block.offset, record_id, data_bytes + validity_bytes, channels)

    def _channel(self, block: Block) -> Channel:
        kind, type, bit, byte, bits = self._fields(block, "<BxBBII")
        conversion, parameters = 0, np.zeros(0)
        if block.links[4]:
            rule = self._block(block.links[4], b"CC")
            conversion, count = self._fields(rule, "<B5xH")
            parameters = np.array(self._fields(rule, f"<24x{count}d"))
        return Channel(kind, type, byte, bit, bits, conversion, parameters, block.links[5])

    def _data_blocks(self, link: int) -> Iterator[tuple[int, bool]]:
        """The offset of each block of a stream, and whether it is the last."""
        mark = self._read(link, 4) if link else b""
        if mark == b"##HL":
            link = self._block(link, b"HL", 1).links[0]
        if mark in (b"##HL", b"##DL"):
            for index in self._chain(link, b"DL", 1, set()):
                offsets = list(filter(None, index.links[1:]))
                yield from ((offset, not index.links[0] and offset == offsets[-1]) for offset in offsets)
        elif link:
            yield link, True

    def _inflated(self, block: Block) -> bytes | None:
        method, columns, size, packed_size = self._fields(block, "<2xBxIQQ")
        if method > _TRANSPOSED or max(size, packed_size) > 4 * LARGEST_BLOCK:
            raise self.fault(block.offset, "a block is too large or not deflated; save the file without compression")
        packed = self._read(block.start + 24, packed_size)
        inflater = zlib.decompressobj()
        try:
            content = inflater.decompress(packed, size + 1)
        except zlib.error:
            content = b""
        if len(packed) < packed_size and not inflater.eof:
            self.note_cut()
            return None if method == _TRANSPOSED else content
        if len(content) != size or not inflater.eof:
            binary.report_damage(self._source, block.offset, "compressed data is damaged, which hides all after it")
            return None
        if method == _TRANSPOSED and columns:
            whole = size - size % columns
            content = (
                np.frombuffer(content, np.uint8, whole).reshape(columns, whole // columns).T.tobytes() + content[whole:]
            )
        return content
