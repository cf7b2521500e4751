"""Writing signatures as the text that `reader.py` reads."""

from __future__ import annotations

import fcntl
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from canc.language.checker import SpecError
from canc.signatures.model import MAX_NAME, Pattern, Signature
from canc.signatures.reader import FORMAT_VERSION, MAX_BYTES, parse_signatures, read_signature_file, read_signatures
from canc_runtime.errors import CancError
from canc_runtime.files import make_parent, replacing
from canc_runtime.frames import MAX_EXTENDED_ID, MAX_STANDARD_ID, format_id
from canc_runtime.text import decode, encoding_of
from canspec.formatting import format_source
from canspec.syntax import quote

_HEADER = f"cansig {FORMAT_VERSION}\n"
_UNITS = {"s": 1_000_000, "ms": 1000, "us": 1}


def format_signatures(signatures: Iterable[Signature], comments: Mapping[str, str] | None = None) -> str:
    """A whole file. `comments` go above the signatures, by name."""
    return _HEADER + _blocks(signatures, comments or {})


def format_signature(signature: Signature) -> str:
    """One `signature` block, on one line."""
    settings = [f"class = {_text(signature.attack)}"]
    if len(signature.patterns) == 1:
        settings += _settings(signature.patterns[0])
    else:
        steps = (f"pattern({', '.join(_settings(pattern))})" for pattern in signature.patterns)
        settings.append(f"sequence = [{', '.join(steps)}]")
    if signature.more_than:
        settings.append(f"more_than = {signature.more_than}")
    if signature.within_us:
        unit = next(unit for unit, size in _UNITS.items() if signature.within_us % size == 0)
        settings.append(f"within = {signature.within_us // _UNITS[unit]} {unit}")
    settings += ["shadow = true"] * signature.shadow
    return f"signature {_text(signature.name)} {{ {', '.join(settings)} }}"


def append_signatures(
    path: Path, signatures: Sequence[Signature], comments: Mapping[str, str] | None = None
) -> list[Signature]:
    """Add to the end of a file, or start one. Returns those added: not the ones that it has under any name."""
    make_parent(path)
    with _alone_in(path.resolve().parent):
        old, held = _content(path), held_signatures(path)
        added: list[Signature] = []
        remarks = {}
        for signature in signatures:
            if not any(matches_alike(signature, other) for other in held + added):
                name = unused_name(signature.name, [other.name for other in held + added])
                added.append(signature.model_copy(update={"name": name}))
                remarks[name] = (comments or {}).get(signature.name, "")
        if added or not old:
            laid_out = format_source(format_signatures(added, remarks)).removeprefix(_HEADER)
            data = _extended(old or _HEADER.encode(), laid_out)
            _check(data, held + added, path)
            with replacing(path) as file:
                file.write(data)
    return added


def held_signatures(path: Path) -> list[Signature]:
    """Those of a file that may be empty, or not there yet."""
    return read_signatures(path) if _content(path) else []


def matches_alike(first: Signature, second: Signature) -> bool:
    """Whether two signatures have the same patterns and times, whatever their names and classes."""
    return (first.patterns, first.more_than, first.within_us) == (second.patterns, second.more_than, second.within_us)


def unused_name(wanted: str, taken: Collection[str]) -> str:
    """`wanted` as a name that a file can hold, with a number if it is taken."""
    plain = _one_line(wanted) or "signature"
    endings = itertools.chain([""], (f" ({number})" for number in itertools.count(2)))
    names = (plain[: MAX_NAME - len(ending)].rstrip() + ending for ending in endings)
    return next(name for name in names if name not in taken)


def whole_id(extended: bool) -> int:
    """The mask of a pattern that takes one ID."""
    return MAX_EXTENDED_ID if extended else MAX_STANDARD_ID


def _content(path: Path) -> bytes:
    data = read_signature_file(path) if path.is_file() else b""
    return data if decode(data).strip() else b""


def _blocks(signatures: Iterable[Signature], comments: Mapping[str, str]) -> str:
    lines = []
    for signature in signatures:
        comment = _one_line(comments.get(signature.name, ""))
        lines += ["", *([f"# {comment}"] if comment else []), format_signature(signature)]
    return "".join(f"{line}\n" for line in lines)


def _settings(pattern: Pattern) -> list[str]:
    settings = [] if pattern.bus is None else [f"bus = {_text(pattern.bus)}"]
    implied = None
    if pattern.id_mask:
        wide = bool(pattern.extended)
        settings.append(f"id = 0x{format_id(pattern.id, wide)}")
        masked = pattern.id_mask != whole_id(wide)
        settings += [f"id_mask = 0x{format_id(pattern.id_mask, wide)}"] * masked
        implied = max(pattern.id, pattern.id_mask * masked) > MAX_STANDARD_ID
    if pattern.extended is not None and pattern.extended != implied:
        settings.append(f"extended = {str(pattern.extended).lower()}")
    if pattern.length is not None:
        settings.append(f"length = {pattern.length}")
    if pattern.payload:
        return settings + _payload_settings(pattern)
    return settings + ([] if pattern.remote is None else [f"remote = {str(pattern.remote).lower()}"])


def _payload_settings(pattern: Pattern) -> list[str]:
    digits = "".join("?" if m == "0" else d for d, m in zip(pattern.payload, pattern.payload_mask, strict=True))
    settings = [f"offset = {pattern.offset}"] if pattern.offset else []
    settings.append(f"payload = {_bytes(digits)}")
    if set(pattern.payload_mask.lower()) - set("0f"):
        settings.append(f"payload_mask = {_bytes(pattern.payload_mask)}")
    return settings


def _bytes(digits: str) -> str:
    return quote(" ".join(digits[at : at + 2] for at in range(0, len(digits), 2)).upper())


def _text(text: str) -> str:
    if not text.isprintable():
        raise CancError(f"{text!r} cannot stand in a signature file, as it has characters that do not print")
    return quote(text)


def _one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def _extended(old: bytes, text: str) -> bytes:
    """In the file's own encoding and line ending, so that what it held stays as it was."""
    encoding = encoding_of(old)
    # As UTF-8, escapes carry the bytes of a comment that was saved in some other encoding.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    held = old.decode(encoding, errors)
    text = text if held.endswith(("\n", "\r")) else f"\n{text}"
    return (held + text.replace("\n", "\r\n" if "\r\n" in held else "\n")).encode(encoding, errors)


def _check(data: bytes, expected: list[Signature], path: Path) -> None:
    """A file has limits of its own, and must stay readable."""
    if len(data) > MAX_BYTES:
        raise CancError(f"{path} would be larger than {MAX_BYTES >> 20} MiB, so it was left as it was; start another")
    try:
        same = parse_signatures(decode(data), path) == expected
    except SpecError as error:
        raise CancError(f"{path} was left as it was, as it would have had mistakes:\n{error.report()}") from None
    if not same:
        raise CancError(f"{path} was left as it was, as a signature would not read back the same")


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Two writers at once would lose the work of one. The file is replaced, so the lock is on its folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
