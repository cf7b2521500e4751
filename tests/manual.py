"""The README and docs/ as data: their blocks, code spans, links and anchors."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_SPEC_LINE = re.compile(r"^(canspec \d|\w+( [\w-]+)? +\{|(detector|encoding|generator) +\w+ *=)", re.MULTILINE)
_SIGNATURE_LINE = re.compile(r'^(cansig \d|signature ")', re.MULTILINE)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str


@dataclass(frozen=True)
class Command:
    words: list[str]
    shown: list[str]  # the output under it, in a `console` block


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page, kind):
    return [child for token in _tokens(page) for child in token.children or [] if child.type == kind]


def spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    return [token.attrs["href"] for token in _inline(page, "link_open")] + [
        token.attrs["src"] for token in _inline(page, "image")
    ]


def anchor(title):
    """As GitHub spells it."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def anchors(page):
    tokens = _tokens(page)
    titles = Counter(anchor(tokens[n + 1].content) for n, token in enumerate(tokens) if token.type == "heading_open")
    return {f"{title}-{n}" if n else title for title, count in titles.items() for n in range(count)}


def blocks(page):
    """A block without a language gets one from its text, so that no spec escapes its check."""
    found = []
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            text = token.content
            guess = "cansig" if _SIGNATURE_LINE.search(text) else "canspec" if _SPEC_LINE.search(text) else "sh"
            found.append(Block(f"{page.name}:{token.map[0] + 1}", token.info or guess, text))
    return found


def commands(block):
    """In a `console` block, the lines after `$`. In any other, the lines that start with `canc`."""
    found = []
    for line in block.text.replace("\\\n", " ").splitlines():
        if line.startswith("$ " if block.language == "console" else "canc "):
            found.append(Command(shlex.split(line.removeprefix("$ "), comments=True), []))
        elif block.language == "console":
            found[-1].shown.append(line)
    return found
