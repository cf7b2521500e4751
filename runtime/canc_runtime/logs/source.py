"""One open log: its bytes or lines, and the account of whatever in it is not a frame."""

from __future__ import annotations

import codecs
import io
import os
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO, cast

import polars as pl
from isal import igzip, igzip_lib

from canc_runtime.errors import LogError, Note
from canc_runtime.frames import Frames
from canc_runtime.logs.places import Place, fetched, local_file
from canc_runtime.read_options import ReadOptions
from canc_runtime.text import decode, encoding_of

HEAD_BYTES = 1 << 16
BLOCK_BYTES = 6 << 20
MAX_LINE_BYTES = 1 << 20
READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, zlib.error, igzip_lib.IsalError)

_THREADS = min(pl.thread_pool_size(), 4)
_MOST_MISSES = 4  # in a row, before a shortcut is given up
_FIRST_BLOCK_BYTES = 1 << 18  # small, as no shortcut reads it
_GZIP = b"\x1f\x8b"
_MOST_TITLE_LINES = 30
_MOST_NOTES = 10
_EXCERPT = 80


class Source:
    def __init__(self, path: Place, raw: io.BufferedReader, options: ReadOptions, progress: Callable[[float], None]):
        self.path, self.options = path, options
        self.compressed = raw.peek(2)[:2] == _GZIP
        self.file = cast(io.BufferedReader, igzip.IGzipFile(fileobj=raw)) if self.compressed else raw
        self.frames_read = 0
        self.header_seen = False  # below a header, a bad row is damage and no title
        self.share_read: float | None = None  # for a reader that does not go through `file`
        self.last_line: int | None = None  # the last that is not blank, known once its block is reached
        self.unterminated = False  # whether that line lacks its newline
        self._raw, self._size, self._progress = raw, os.fstat(raw.fileno()).st_size, progress
        self._notes = self._unshown = 0
        self._ended = False
        self._block = pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
        self.head = self.read(HEAD_BYTES)  # for telling the format

    @cached_property
    def head_lines(self) -> list[str]:
        lines = decode(self.head).split("\n")
        return lines[:-1] if len(self.head) == HEAD_BYTES else lines

    def rewound(self) -> BinaryIO:
        """The whole file, gunzipped if need be, for a binary format."""
        if not self._raw.seekable():
            raise self.error("this format cannot be read from a pipe; save it to a file first")
        self.file.seek(0)
        return self.file

    def lines(self) -> Iterator[pl.DataFrame]:
        """Blocks with the columns `line` (from 1) and `text` (without its ending). Blank lines are included."""
        return cast(Iterator[pl.DataFrame], self.frames_or_lines(lambda _: None))

    def frames_or_lines(self, shortcut: Callable[[bytes], Frames | None]) -> Iterator[Frames | pl.DataFrame]:
        """Like `lines`, but with frames in place of each block that `shortcut` can read, one frame to a line.

        It runs ahead in other threads, once the caller has seen the first block, and so must report nothing.
        """
        first, misses, blocks = 1, 0, self._utf8_blocks()
        ahead: deque[tuple[bytes, Future[Frames | None] | None]] = deque((b, None) for b in islice(blocks, 2))
        with ThreadPoolExecutor(_THREADS) as pool:
            while ahead:
                block, attempt = ahead.popleft()
                for later in islice(blocks, (_THREADS + 1 if first > 1 else 1) - len(ahead)):
                    hopeful = misses < _MOST_MISSES and later.endswith(b"\n")
                    ahead.append((later, pool.submit(shortcut, later) if hopeful else None))
                if attempt is None and first > 1 and not misses and block.endswith(b"\n"):
                    attempt = pool.submit(shortcut, block)
                part: Frames | pl.DataFrame | None = attempt.result() if attempt else None
                misses = 0 if part is not None else misses + (attempt is not None)
                if part is None:
                    part = self._split(block, first, is_last=all(later.isspace() for later, _ in ahead))
                first += len(part)
                yield part

    def _split(self, block: bytes, first: int, is_last: bool) -> pl.DataFrame:
        text = pl.read_lines(block if block.isascii() else block.decode(errors="replace").encode(), name="text")
        self._block = text.select(line=pl.int_range(first, first + len(text)), text="text")
        if is_last and not block.isspace():
            endings = block[len(block.rstrip()) :].count(b"\n")
            self.last_line = first + len(text) - 1 - max(endings - block.endswith(b"\n"), 0)
            self.unterminated = not endings
        return self._block

    def report_progress(self) -> None:
        if self._size:
            self._progress(self.share_read or self._raw.tell() / self._size)

    def error(self, message: str, line: int | None = None) -> LogError:
        return LogError(f"{self._place(line)}: {message}")

    def note(self, message: str, line: int | None = None) -> None:
        self._notes += 1
        if self._notes > _MOST_NOTES:
            self._unshown += 1
        else:
            warnings.warn(f"{self._place(line)}: {message}", Note, stacklevel=2)

    def damage(self, problem: str, line: int | None = None) -> None:
        """Something unreadable in the middle of the log. An error, unless the user asked to skip such things."""
        if not self.options.skip_damage:
            raise self.error(
                f"{problem}; to read past damage, pass --skip-damage (in a spec, skip_damage = true)", line
            )
        self.note(f"skipped: {problem}", line)

    def unreadable_lines(self, bad: pl.DataFrame, first_frame_line: int | None) -> None:
        """Account for the `line`s of this block that have a `problem`. Titles and a cut last line are only notes."""
        titles = bad.filter(pl.col("line") < (first_frame_line or 0)) if not self.frames_read else bad.clear()
        titles = bad.clear() if self.header_seen else titles
        if 0 < len(titles) <= _MOST_TITLE_LINES:
            more = f" and {len(titles) - 1} more" if len(titles) > 1 else ""
            self.note(f"skipped {self._excerpt(titles['line'][0])}{more} above the first frame", titles["line"][0])
            bad = bad[len(titles) :]
        self._unshown += max(0, len(bad) - _MOST_NOTES)
        for line, problem in bad.select("line", "problem").head(_MOST_NOTES).iter_rows():
            if line == self.last_line and (self.frames_read or first_frame_line):
                self.note(f"the log is cut off in its last line, which was left out: {self._excerpt(line)}", line)
            else:
                self.damage(f"{problem}: {self._excerpt(line)}".removesuffix(": "), line)

    def finish(self) -> None:
        if self._unshown:
            warnings.warn(f"{self.path}: {self._unshown:,} more places like those above", Note, stacklevel=2)
        if not self.frames_read:
            raise LogError(f"{self.path} holds no frames")

    def _place(self, line: int | None) -> str:
        return f"{self.path}:{line}" if line else str(self.path)

    def _excerpt(self, line: int) -> str:
        texts = self._block.filter(pl.col("line") == line)["text"]
        return repr(texts[0][:_EXCERPT]) if len(texts) else ""

    def read(self, size: int) -> bytes:
        """The next bytes after `head`."""
        if not self.compressed:
            return self.file.read(size)
        parts = []  # read in pieces, so that a cut archive gives all that it has
        try:
            while size and not self._ended and (part := self.file.read1(size)):
                parts.append(part)
                size -= len(part)
        except EOFError:
            self._ended = True
            self.note("the gzip data is cut off; the frames before the cut were kept")
        return b"".join(parts)

    def _utf8_blocks(self) -> Iterator[bytes]:
        """Whole lines that end in LF, apart from an unterminated last one."""
        encoding = encoding_of(self.head)
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        data, carry = self.head + self.read(_FIRST_BLOCK_BYTES), b""
        while data:
            following = self.read(BLOCK_BYTES)
            text = data if encoding == "utf-8" else decoder.decode(data, not following).encode()
            # A CR at the very end may be half of a CRLF.
            end = (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1) if following else len(text)
            block, carry = (
                (b"".join([carry, memoryview(text)[:end]]), text[end:]) if end or not following else (b"", carry + text)
            )
            if len(carry) > MAX_LINE_BYTES and carry.strip(b"\0"):
                raise self.error(f"a line is longer than {MAX_LINE_BYTES >> 20} MiB, so this is not a text log")
            carry = carry[:MAX_LINE_BYTES]
            if block:
                yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
            data = following


@contextmanager
def open_source(path: Place, options: ReadOptions, progress: Callable[[float], None]) -> Iterator[Source]:
    try:
        with fetched(path) as place, local_file(place).open("rb") as raw:
            yield Source(place, raw, options, progress)
    except READ_ERRORS as error:
        raise LogError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
