"""Spelling values and names in C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

_TEMPLATES = Path(__file__).parent / "templates"


def render(template: str, **values: object) -> str:
    text = Template((_TEMPLATES / f"{template}.in").read_text(encoding="utf-8")).substitute(values)
    return re.sub(r"\n{3,}", "\n\n", text)


def lines(statements: Iterable[str], indent: int = 1) -> str:
    return "\n".join("  " * indent + line if line else "" for text in statements for line in text.split("\n"))


def block(head: str, body: Iterable[str]) -> str:
    return f"{head} {{\n{lines(body)}\n}}"


def c_struct(**members: object) -> str:
    """A designated initialiser. It leaves out the members that are zero or None, which C makes zero."""
    return f"{{{', '.join(f'.{name} = {value}' for name, value in members.items() if value)}}}"


def c_bytes(data: bytes) -> str:
    return block("", textwrap.wrap(", ".join(f"0x{byte:02X}u" for byte in data), 112)).lstrip()


def constants(prefix: str, kind: str, names: Sequence[str]) -> list[str]:
    """An identifier for each name. Names come from users' files, so nothing else of them reaches the C."""
    taken: dict[str, None] = {}
    for name in names:
        identifier = f"{prefix}_{kind}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}".upper()
        while identifier in taken:
            identifier += f"_{len(taken)}"
        taken[identifier] = None
    return list(taken)


def comment_text(text: str) -> str:
    """Printable ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    return re.sub(r"[^ -~]|[*?\\]", lambda found: f"<U+{ord(found[0]):04X}>", text)
