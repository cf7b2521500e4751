"""Rewriting a DBC file as text that cantools accepts, so that one fault costs one statement and not the file.

Only what canc uses is passed on. Multiplexing goes beside the text, because cantools expands every range of values
at every level, which a 32-bit range makes endless.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from canc_runtime.frames import MAX_EXTENDED_ID, MAX_STANDARD_ID

MAX_MESSAGE_BYTES = 1785  # J1939's transport protocol
MAX_MULTIPLEXER_DEPTH = 16

_EXTENDED_MARK = 1 << 31
_KEYWORDS = (
    r"VERSION|FILTER|NS_\w*|B[SUOA]_(?:TX_BU_|DEF_\w*|\w*REL_|SGTYPE_)?|CM_|CAT_(?:DEF_)?|EV_(?:DATA_)?|ENVVAR_DATA_"
    r"|SG_(?:MUL_VAL_)?|SGTYPE_(?:VAL_)?|SIG_(?:GROUP|TYPE_REF|VALTYPE)_|SIGTYPE_VALTYPE_|VAL_(?:TABLE_)?"
)
_PIECES = {
    "<int>": r"([0-9]{1,20})",
    "<number>": r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)",
    "<name>": r'([^\s:;"]++)',
    "<text>": r'"((?:[^"\\]|\\.)*+)"',
    " ": r"\s*+",
}


def _pattern(template: str) -> re.Pattern[str]:
    """A space in the template stands for any white space, or none."""
    return re.compile(re.sub("|".join(_PIECES), lambda piece: _PIECES[piece[0]], template), re.DOTALL)


_KEYWORD = re.compile(rf"(?:{_KEYWORDS})(?!\w)")
_COMMENT = _pattern(r"CM_ (?:(?:BO_|SG_) <int> <name>?|(?:BU_|EV_) <name>)? <text> ;")
_ONE_LINE = re.compile(r'(?:"[^"\n]*+"|[^;\n])*+;?')
_SPACE = re.compile(r"(?:\s|//[^\n]*+)*+")
_MESSAGE = _pattern(r"BO_ (0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10}+) ([^:\n]++): <int>")
_SIGNAL = _pattern(
    r"SG_ <name> (M|m[0-9]{0,20}M?)? : <int> \| <int> @ ([01]) ([-+]) \( <number> , <number> \)"
    r' (?:\[ <number> \| <number> \])? (?:"([^"\n]*+)")?'
)
_CYCLE_TIME = _pattern(r'BA_ "GenMsgCycleTime" BO_ <int> "?<number>"? (?:;|$)')
_DEFAULT_CYCLE_TIME = _pattern(r'BA_DEF_DEF_ "GenMsgCycleTime" "?<number>"? (?:;|$)')
_LONG_NAME = _pattern(r'BA_ "System(?:Message|Signal)LongSymbol" (?:BO_|SG_) <int> <name>? <text>')
_VALUES = _pattern(r"VAL_ <int> <name> ((?:<number> <text> )*+)(?:;|$)")
_FLOAT = _pattern(r"SIG_VALTYPE_ <int> <name> :? ([012]) (?:;|$)")
_PAGES = _pattern(r"SG_MUL_VAL_ <int> <name> <name> ((?:<int> - <int> ,? )++)(?:;|$)")
_RANGE = _pattern("<int> - <int>")
# Statements that canc has no use for, whatever is in them.
_UNUSED = _pattern(
    r'(?!(?:BO_|SG_|CM_|SG_MUL_VAL_|SIG_VALTYPE_)(?!\w)|VAL_ [0-9]|BA_(?:DEF_DEF_)? "GenMsgCycleTime")'
    rf"(?:{_KEYWORDS})(?!\w)"
)


class _Unusable(Exception):
    """The statement must be dropped, for the reason given."""


@dataclass
class SignalDraft:
    line: int
    name: str
    layout: str  # what follows the colon
    bits: int
    is_multiplexer: bool
    pages: tuple[range, ...]
    multiplexer: SignalDraft | None = None
    is_float: bool = False
    is_enumeration: bool = False


@dataclass
class MessageDraft:
    number: int  # the ID, with bit 31 set if it is extended
    name: str
    length: int
    signals: dict[str, SignalDraft] = field(default_factory=dict)
    cycle_ms: float | None = None


class RepairedDbc:
    """`text` lists `messages` and their signals in order, under stand-in names: real ones break cantools' rules."""

    def __init__(self, source: str) -> None:
        self.messages: dict[int, MessageDraft] = {}
        self.faults: list[tuple[int, str]] = []
        self._current: MessageDraft | None = None
        self._default_cycle_ms = 0.0
        # Messages go first, so that the order of statements does not matter.
        for line, statement in sorted(_statements(source), key=lambda item: not re.match(r"(BO|SG)_\b", item[1])):
            try:
                self._take(line, statement)
            except _Unusable as reason:
                self.faults.append((line, f"dropped {reason}"))
        for message in self.messages.values():
            self._link_multiplexers(message)
        self.faults.sort()

    @property
    def text(self) -> str:
        lines = ['BA_DEF_ BO_ "GenMsgCycleTime" FLOAT 0 0;', f'BA_DEF_DEF_ "GenMsgCycleTime" {self._default_cycle_ms};']
        for number, message in self.messages.items():
            signals = list(enumerate(message.signals.values()))
            lines.append(f"BO_ {number} m{number}: {message.length} node")
            lines += [f" SG_ s{index} : {signal.layout} node" for index, signal in signals]
            lines += [f"SIG_VALTYPE_ {number} s{index} : {s.bits // 32};" for index, s in signals if s.is_float]
            if message.cycle_ms is not None:
                lines.append(f'BA_ "GenMsgCycleTime" BO_ {number} {message.cycle_ms};')
        return "\n".join(lines)

    def _take(self, line: int, statement: str) -> None:
        if re.match(r"BO_\s", statement):
            self._current = None  # or the signals of a dropped message would join the one before it
        if match := _MESSAGE.match(statement):
            self._add_message(line, *match.groups())
        elif match := _SIGNAL.match(statement):
            self._add_signal(line, match)
        elif match := _CYCLE_TIME.match(statement):
            self._message(match[1]).cycle_ms = _milliseconds(match[2])
        elif match := _DEFAULT_CYCLE_TIME.match(statement):
            self._default_cycle_ms = _milliseconds(match[1])
        elif match := _LONG_NAME.match(statement):
            self._rename(*match.groups())
        elif match := _VALUES.match(statement):
            self._signal(match[1], match[2]).is_enumeration = bool(match[3])
        elif match := _FLOAT.match(statement):
            signal = self._signal(match[1], match[2])
            if match[3] != "0" and signal.bits not in (32, 64):
                raise _Unusable(f"the float type of {signal.name}, which has {signal.bits} bits")
            signal.is_float = match[3] != "0"
        elif match := _PAGES.match(statement):
            self._set_pages(self._signal(match[1], match[2]), self._signal(match[1], match[3]), match[4])
        elif not (_COMMENT.match(statement) or _UNUSED.match(statement) or _KEYWORD.fullmatch(statement)):
            raise _Unusable(f"the malformed {statement[:40]!r}")

    def _add_message(self, line: int, written_id: str, name: str, length: str) -> None:
        written = int(written_id, 16 if "x" in written_id.lower() else 10)
        number, name = _valid_number(written), name.strip()
        if name == "VECTOR__INDEPENDENT_SIG_MSG":  # an editor's holder for signals that are never sent
            self._current = MessageDraft(number, name, 0)
            return
        if number in self.messages:
            raise _Unusable(f"{name}, which has the ID of {self.messages[number].name}")
        if int(length) > MAX_MESSAGE_BYTES:
            raise _Unusable(f"{name}, which claims {length} bytes")
        if number != written:
            self.faults.append((line, f"read ID {written:#x} of {name} as the 29-bit {number & MAX_EXTENDED_ID:#x}"))
        self._current = self.messages[number] = MessageDraft(number, name, int(length))

    def _add_signal(self, line: int, match: re.Match[str]) -> None:
        name, mark, start, bits, order, sign, *numbers, unit = match.groups("")
        if self._current is None:
            raise _Unusable(f"{name}, a signal of no message")
        if name in self._current.signals:
            raise _Unusable(f"a second signal called {name}")
        scale, offset, low, high = (float(number or 0) for number in numbers)
        if not 0 < int(bits) <= 8 * MAX_MESSAGE_BYTES > int(start) or not math.isfinite(scale + offset):
            raise _Unusable(f"{name}, whose position or scale is impossible")
        limits = f"{low}|{high}" if (low or high) and math.isfinite(low + high) else "0|0"
        unit = unit.replace("\\", "/")
        layout = f'{int(start)}|{int(bits)}@{order}{sign} ({scale},{offset}) [{limits}] "{unit}"'
        page = mark.strip("mM")
        pages = (range(int(page), int(page) + 1),) if page else ()
        self._current.signals[name] = SignalDraft(line, name, layout, int(bits), mark.endswith(("M", "m")), pages)

    def _rename(self, number: str, signal: str | None, name: str) -> None:
        message = self._message(number)
        if signal is None:
            message.name = name
        elif all(other.name != name for other in message.signals.values()):
            self._signal(number, signal).name = name

    def _set_pages(self, signal: SignalDraft, multiplexer: SignalDraft, ranges: str) -> None:
        pages = tuple(range(int(low), int(high) + 1) for low, high in _RANGE.findall(ranges))
        signal.pages = signal.pages + pages if signal.multiplexer is multiplexer else pages
        signal.multiplexer, multiplexer.is_multiplexer = multiplexer, True

    def _link_multiplexers(self, message: MessageDraft) -> None:
        signals = message.signals.values()
        roots = [signal for signal in signals if signal.is_multiplexer and not signal.pages]
        for signal in signals:
            if signal.pages and signal.multiplexer is None and len(roots) == 1:
                signal.multiplexer = roots[0]
        for signal in signals:
            if signal.pages and (signal.multiplexer is None or _is_too_deep(signal)):
                self.faults.append((signal.line, f"read {signal.name} as always present: its multiplexer is unclear"))
                signal.multiplexer, signal.pages = None, ()

    def _message(self, written_id: str) -> MessageDraft:
        number = _valid_number(int(written_id))
        if number not in self.messages:
            raise _Unusable(f"a statement about message {written_id}, which is not defined")
        return self.messages[number]

    def _signal(self, written_id: str, name: str) -> SignalDraft:
        message = self._message(written_id)
        if name not in message.signals:
            raise _Unusable(f"a statement about signal {name}, which {message.name} does not have")
        return message.signals[name]


def _statements(source: str) -> Iterator[tuple[int, str]]:
    """Each statement and its line. Only a sound comment can hide a keyword, so an open quote swallows nothing."""
    pieces: list[str] = []
    position, line, first_line = 0, 1, 1
    while True:
        start = _end(_SPACE, source, position)
        line += source.count("\n", position, start)
        is_finished = bool(pieces) and (pieces[-1].endswith(";") or pieces[0].startswith(("BO_ ", "SG_ ")))
        if pieces and (is_finished or start == len(source) or _KEYWORD.match(source, start)):
            yield first_line, "\n".join(pieces).strip()
            pieces = []
        if start == len(source):
            return
        if not pieces:
            first_line = line
        position = _end(_COMMENT, source, start) or _end(_ONE_LINE, source, start)
        pieces.append(source[start:position])
        line += pieces[-1].count("\n")


def _end(pattern: re.Pattern[str], source: str, position: int) -> int:
    return match.end() if (match := pattern.match(source, position)) else 0


def _valid_number(written: int) -> int:
    """Some files leave the mark off a 29-bit ID, or set other bits above it."""
    return written & MAX_EXTENDED_ID | _EXTENDED_MARK if written > MAX_STANDARD_ID else written


def _milliseconds(text: str) -> float:
    if not 0 <= float(text) < 1e9:
        raise _Unusable(f"a cycle time of {text[:20]} ms")
    return float(text)


def _is_too_deep(signal: SignalDraft) -> bool:
    """True of a circle of multiplexers too."""
    for _ in range(MAX_MULTIPLEXER_DEPTH + 1):
        if signal.multiplexer is None:
            return False
        signal = signal.multiplexer
    return True
