"""The syntax tree. Every node knows where it stands in the file."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """Lines and columns count from 1; the end column is one past the last character."""

    line: int
    column: int
    end_line: int
    end_column: int

    def __contains__(self, other: Span) -> bool:
        starts_inside = (self.line, self.column) <= (other.line, other.column)
        return starts_inside and (other.end_line, other.end_column) <= (self.end_line, self.end_column)


@dataclass(frozen=True)
class Name:
    span: Span
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Text:
    span: Span
    text: str

    def __str__(self) -> str:
        return quote(self.text)


@dataclass(frozen=True)
class Number:
    span: Span
    value: int | float
    unit: str | None = None

    def __str__(self) -> str:
        digits = str(self.value) if abs(self.value) != math.inf else "1e999"
        return digits + (" " if self.unit and self.unit[0].isalpha() else "") + (self.unit or "")


@dataclass(frozen=True)
class List:
    span: Span
    items: tuple[Value, ...]

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True)
class Setting:
    span: Span
    name: Name
    value: Value

    def __str__(self) -> str:
        return f"{self.name} = {self.value}"


@dataclass(frozen=True)
class Call:
    span: Span
    name: Name
    arguments: tuple[Value | Setting, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True)
class Pipeline:
    span: Span
    steps: tuple[Value, ...]

    def __str__(self) -> str:
        return " |> ".join(map(str, self.steps))


Value = Name | Text | Number | List | Call | Pipeline


@dataclass(frozen=True)
class Condition:
    span: Span
    left: Value
    comparison: str
    right: Value

    def __str__(self) -> str:
        return f"{self.left} {self.comparison} {self.right}"


@dataclass(frozen=True)
class Rule:
    span: Span
    stage: Name
    action: Name
    test: Name | Condition

    def __str__(self) -> str:
        return f"{self.stage}: {self.action} if {self.test}"


Entry = Setting | Rule | Condition


@dataclass(frozen=True)
class Version:
    span: Span
    keyword: str
    number: int | float

    def __str__(self) -> str:
        return f"{self.keyword} {self.number}"


@dataclass(frozen=True)
class Declaration:
    span: Span
    kind: Name
    name: Name
    value: Value

    def __str__(self) -> str:
        return f"{self.kind} {self.name} = {self.value}"


@dataclass(frozen=True)
class Block:
    span: Span
    kind: Name
    label: Name | Text | Number | None
    entries: tuple[Entry, ...]

    @property
    def name(self) -> str:
        """Its label without quotes, or nothing."""
        return self.label.text if isinstance(self.label, Text) else str(self.label or "")

    def __str__(self) -> str:
        head = f"{self.kind} {self.label}" if self.label else str(self.kind)
        return "\n".join([f"{head} {{", *(f"  {entry}" for entry in self.entries), "}"])


Item = Version | Declaration | Block


@dataclass(frozen=True)
class Document:
    items: tuple[Item, ...]
    # Names on lines that did not parse. A checker stays quiet about these: the syntax error explains them.
    unparsed_names: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return "\n".join(map(str, self.items))


def quote(text: str) -> str:
    """Spell `text` as a string. A backslash is an ordinary character, and a quote is doubled."""
    return '"' + text.replace('"', '""') + '"'


def unquote(string: str) -> str:
    return string[1:-1].replace('""', '"')
