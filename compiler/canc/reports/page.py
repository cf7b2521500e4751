"""The blocks that a page is made of, and writing them as one file that asks the network for nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from os.path import commonprefix
from pathlib import Path
from typing import Any, ClassVar

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from canc.spreading.logs import Failure
from canc.wording import counted
from canc_runtime.files import replacing

_MOST_NOTES = 50


@dataclass(frozen=True)
class Text:
    kind: ClassVar = "text"
    text: str
    style: str = ""  # "lead", "aside" or "heading"


@dataclass(frozen=True)
class Tile:
    title: str
    figure: str
    detail: str = ""


@dataclass(frozen=True)
class Tiles:
    kind: ClassVar = "tiles"
    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Caveats:
    kind: ClassVar = "caveats"
    notes: Sequence[str]

    @property
    def shown(self) -> list[str]:
        more = len(self.notes) - _MOST_NOTES
        return [
            *self.notes[:_MOST_NOTES],
            *[f"And {counted(more, 'more note')}, which the command printed."] * (more > 0),
        ]


@dataclass(frozen=True)
class Table:
    """A row whose title starts with a space belongs to the one above."""

    kind: ClassVar = "table"
    rows: Sequence[Sequence[str]]  # the header first
    words: Sequence[int] = ()  # the columns, beside the first, that hold no figures
    hashes: Sequence[int] = ()
    zooms: Sequence[tuple[float, float]] = ()  # for each row, its stretch of the timeline

    @classmethod
    def of(cls, rows: Iterable[Sequence[str]], **layout: Any) -> Table:
        return cls(list(rows), **layout)


@dataclass(frozen=True)
class Chart:
    """A plotly figure. Every name in it must have been through `charts.inert`."""

    kind: ClassVar = "chart"
    title: str  # for those who cannot see it
    data: list[dict[str, Any]]
    layout: dict[str, Any]
    id: str = ""

    @property
    def json(self) -> str:
        text = json.dumps({"data": self.data, "layout": self.layout}, default=_typed_array, separators=(",", ":"))
        return text.replace("<", "\\u003c")  # so that nothing in it ends its element


@dataclass(frozen=True)
class Fold:
    """Its charts are drawn when it is opened."""

    kind: ClassVar = "fold"
    title: str
    blocks: Sequence[Block]
    is_open: bool = False


Block = Text | Tiles | Caveats | Table | Chart | Fold


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(path: Path, title: str, subject: str, sections: Sequence[Section]) -> None:
    template, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    scripts = [get_plotlyjs(), script]
    allowed = [base64.b64encode(hashlib.sha256(own.encode()).digest()).decode() for own in scripts]
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_shown
    )
    page = environment.from_string(template).render(
        title=title,
        subject=subject,
        sections=[section for section in sections if section.blocks],
        style=style,
        scripts=scripts,
        allowed=allowed,
        version=version("canc"),
    )
    with replacing(path) as file:
        file.write(page.encode())


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """Without the folder that they all share."""
    shared = commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (commonpath would spoil a URL)
    return {path: path[shared:] for path in paths}


def printable(text: str) -> str:
    """Without control characters, marks that reorder text, and the undecodable bytes of a file's name."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "\ufffd" for letter in text)


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _typed_array(array: Any) -> dict[str, str]:
    """As plotly.js takes numbers in bulk, NaN among them."""
    kind = "f4" if array.dtype == np.float32 else "f8"
    data = base64.b64encode(array.astype(f"<{kind}").tobytes()).decode()
    return {"dtype": kind, "bdata": data, "shape": ",".join(map(str, array.shape))}


def failure_notes(failed: Sequence[Failure]) -> list[str]:
    lead = [f"{counted(len(failed), 'log')} failed, and the figures cover only the others."] if failed else []
    return lead + list(map(str, failed))
