"""Where a cursor stands. It is worked out from the tokens ahead of it, so the rest need not parse."""

from __future__ import annotations

from dataclasses import dataclass, field

from lark import Token

from canspec.parser import logical_lines, starts_item

FILE, BLOCK, CALL, LIST = "", "{", "(", "["


@dataclass
class Level:
    """The file, or a bracket that is open at the cursor."""

    bracket: str
    owner: str = ""  # the kind of the block, or the name that is called
    entry: list[Token] = field(default_factory=list)  # of the current entry, less what its brackets hold
    position: int = 0  # of that entry
    named: set[str] = field(default_factory=set)  # the settings or arguments given by name so far

    @property
    def setting(self) -> str | None:
        """The name whose value is being written."""
        return str(self.entry[0]) if self.entry[1:2] == ["="] else None

    @property
    def steps(self) -> list[list[Token]]:
        """The value so far, split at each `|>`. The last is the one being written."""
        start = self.entry.index("=") + 1 if "=" in self.entry else 0  # type: ignore[arg-type]
        steps: list[list[Token]] = [[]]
        for token in self.entry[start:]:
            if token == "|>":
                steps.append([])
            else:
                steps[-1].append(token)
        return steps

    def end_entry(self) -> None:
        self.position += bool(self.entry)
        self.entry = []


@dataclass(frozen=True)
class Place:
    levels: list[Level]  # from the file inwards
    start: int  # of the word that the cursor ends, if there is one
    line: int  # on which the cursor's declaration or block starts


def place_at(source: str, offset: int) -> Place | None:
    """None in a comment or a string."""
    # The added letter finishes a word, or starts one, and so shows which line the cursor continues.
    lines = list(logical_lines(source[:offset] + "_"))
    if not lines or lines[-1][-2].end_pos != offset + 1:
        return None
    word = lines[-1].pop(-2)
    if any(token == '"' and token.line == word.line for token in lines[-1]):
        return None
    levels, item_line = [Level(FILE)], 1
    for line in lines:
        while levels[-1].bracket in (CALL, LIST) or (len(levels) > 1 and starts_item(line)):
            levels.pop()
        levels[-1].end_entry()
        if len(levels) == 1:
            item_line = line[0].line or item_line
        for token in line[:-1]:
            _advance(levels, token)
    return Place(levels, word.start_pos or 0, item_line)


def _advance(levels: list[Level], token: Token) -> None:
    level = levels[-1]
    if token == "{" and len(levels) == 1:
        levels.append(Level(BLOCK, str(level.entry[0]) if level.entry else ""))
    elif token == "}":
        del levels[1:]
    elif token in (CALL, LIST):
        levels.append(Level(str(token), str(level.entry[-1]) if level.entry and token == CALL else ""))
        level.entry.append(token)
    elif token in (")", "]") and level.bracket in (CALL, LIST):
        levels.pop()
        levels[-1].entry.append(token)
    elif token == "," and len(levels) > 1:
        level.end_entry()
    else:
        level.entry.append(token)
        if level.setting:
            level.named.add(level.setting)
