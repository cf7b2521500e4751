"""A function's blocks, in an order that finishes a loop's round before the next, and the loop before its exits."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from canc_targets.bounds.conditions import CONDITIONS, Compared
from canc_targets.bounds.effects import REGISTERS, Effect, Run, effect_of
from canc_targets.bounds.image import Image, Line, UnboundedError
from canc_targets.bounds.state import FLAGS, LR, SP

ARGUMENTS = 0b1111
_CLOBBERED = ARGUMENTS | 1 << 12 | 1 << LR | 1 << FLAGS
_LITERAL = re.compile(r"\[pc(?:, #(\S+))?\]")
_BRANCH = re.compile(rf"b({'|'.join(CONDITIONS)})?$|cbn?z$|bl$")


@dataclass(eq=False)
class Block:
    """It runs its effects, then calls, and then goes on: to no successor where it returns."""

    address: int
    instructions: int = 0
    effects: list[Effect] = field(default_factory=list)
    callee: int | None = None
    condition: str | None = None  # for the first of two successors
    zero_test: int | None = None  # a register, which is zero for the first of two successors
    switch: tuple[int, list[int]] | None = None  # a register, and its value for each successor
    successors: list[Block] = field(default_factory=list)
    refusal: str | None = None  # why no path may come here
    compared: Compared = (0, 0)
    runs: list[Run] = field(default_factory=list)  # the effects that matter
    live: int = 0  # the registers that matter on entry
    place: int = 0
    loop: set[Block] | None = None  # where this block is no code, but ends each round of a loop: its blocks
    callees: set[int] = field(default_factory=set)  # and what they call, outside inner loops
    round_end: Block | None = None  # that block, for the loop that starts here
    exits: list[Block] = field(default_factory=list)  # and for each loop that this block can leave


def function_blocks(image: Image, start: int) -> list[Block]:
    """The first is the entry."""
    blocks = _ordered(_Reader(image, start).entry())
    _find_what_matters(blocks)
    return blocks


class _Reader:
    def __init__(self, image: Image, start: int) -> None:
        self._image, self._extent = image, image.extent(start)
        self._lines = {line[0]: line for line in image.lines(start)}
        self._conditions: dict[int, str] = {}  # of the instructions in IT blocks
        self._leaders = {start}
        self._blocks: dict[int, Block] = {}
        self._unread: list[Block] = []
        owed = 0
        for line in self._lines.values():
            address, _, mnemonic, text = line
            name = mnemonic.partition(".")[0]
            if owed:
                owed, self._conditions[address], name = owed - 1, name[-2:], name[:-2]
            elif name.startswith("it"):
                owed = len(name) - 1
            self._lines[address] = line = (address, line[1], name, text)
            if _BRANCH.match(name):
                self._leaders.add(_target(text))
        for line in self._lines.values():
            if _is_switch(line):
                self._leaders.update(self._table(line).values())

    def entry(self) -> Block:
        entry = self._at(self._extent.start)
        while self._unread:
            block = self._unread.pop()
            try:
                self._read(block)
            except UnboundedError as error:
                block.refusal, block.successors = str(error), []
        return entry

    def _at(self, address: int) -> Block:
        if address not in self._extent and address in self._image.names:
            return Block(address, callee=address)  # a tail call
        if address not in self._blocks:
            self._blocks[address] = Block(address)
            self._unread.append(self._blocks[address])
        return self._blocks[address]

    def _read(self, block: Block) -> None:
        address = block.address
        while True:
            if address not in self._lines:
                raise UnboundedError(f"control reaches {address:#x}, which is not an instruction of the function")
            if address in self._conditions:
                address = self._read_conditional(block, address)
                if block.successors:
                    return
            else:
                block.instructions += 1
                if self._add(block, self._lines[address]):
                    return
                address += self._lines[address][1]
            if address in self._leaders:
                block.successors = [self._at(address)]
                return

    def _read_conditional(self, block: Block, address: int) -> int:
        """Instructions that depend on the same flags become the two arms of a branch. Skipped ones count too."""
        condition, arms, ended = self._conditions[address], (Block(address), Block(address)), None
        while address in self._conditions and not ended:
            arm, line = arms[self._conditions[address] != condition], self._lines[address]
            block.instructions += 1
            address += line[1]
            ended = arm if self._add(arm, line) else None
            if arm.effects and arm.effects[-1].writes >> FLAGS:
                break
        if ended or any(arm.effects for arm in arms):
            block.condition, block.successors = condition, list(arms)
            self._leaders.add(address)
            for arm in arms:
                if arm is not ended:
                    arm.successors = [self._at(address)]
        return address

    def _add(self, block: Block, line: Line) -> bool:
        """Whether the instruction ends the block."""
        address, size, name, text = line
        if _BRANCH.match(name):
            target = _target(text)
            if name == "bl" and (target not in self._extent or target == self._extent.start):
                block.callee, block.successors = target, [self._at(address + size)]
            elif name in ("b", "bl"):  # Armv6-M jumps far with bl
                block.successors = [self._at(target)]
            elif name.startswith("cb"):
                block.zero_test = REGISTERS[text.partition(",")[0]]
                block.successors = [self._at(target), self._at(address + size)][:: 1 if name == "cbz" else -1]
            else:
                block.condition, block.successors = name[1:], [self._at(target), self._at(address + size)]
            return True
        if _is_switch(line):
            table = self._table(line)
            block.switch = REGISTERS[re.findall(r"pc, (\w+)", text)[0]], list(table)
            block.successors = [self._at(target) for target in table.values()]
            if not table:
                raise UnboundedError(f"the jump at {address:#x} has no table")
            return True
        if (name, text) == ("bx", "lr"):
            return True
        returns = (name == "pop" and "pc" in text) or (name, text) == ("ldr", "pc, [sp], #4")
        if ("pc" in text and not returns) or name == "adr":
            name, text = self._without_pc(line)
        if not name.startswith("it") and (effect := effect_of(name, text)):
            block.effects.append(effect)
        return returns

    def _without_pc(self, line: Line) -> tuple[str, str]:
        address, _, name, text = line
        first, _, rest = text.partition(", ")
        aligned = address + 4 & ~3
        if name in ("vldr", "pld"):
            return name, text
        if first != "pc":
            if name == "ldr" and (literal := _LITERAL.fullmatch(rest)):
                return "mov", f"{first}, #{self._image.read(aligned + int(literal[1] or '0', 0), 4)}"
            if name == "adr" or (name in ("addw", "subw") and rest.startswith("pc, #")):
                return "mov", f"{first}, #{aligned + _target(text) * (-1 if name == 'subw' else 1)}"
            if name in ("add", "mov") and rest == "pc":
                return name, f"{first}, #{address + 4}"
        raise UnboundedError(f"`{name} {text}` uses pc in a way that the analysis does not know")

    def _table(self, line: Line) -> dict[int, int]:
        """A switch's targets, by the value of its register. Padding may add some that no value reaches."""
        address, size, name, _ = line
        start, image = address + size, self._image
        if name != "tbb" and name != "tbh" and start % 4:
            start += 2
        if name == "mov" and start in self._lines:  # a table of branches
            table = {}
            while self._lines.get(start, line)[1:3] == (4, "b"):
                table[start], start = start, start + 4
            return table
        before = [self._lines[at][2] for at in range(address - 6, address, 2) if at in self._lines]
        width = 4 if name == "mov" else 2 if name == "tbh" or (name == "add" and "ldrh" in before) else 1
        entries = [image.read(at, width) for at in range(start, image.next_mark(start), width)]
        if name == "mov":
            table = {entry: entry & ~1 for entry in entries}
        else:
            table = {2 * entry if name == "add" else n: address + 4 + 2 * entry for n, entry in enumerate(entries)}
        return {value: target for value, target in table.items() if target in self._lines}


def _target(text: str) -> int:
    return int(text.rpartition("#")[2], 0)


def _is_switch(line: Line) -> bool:
    name, text = line[2:]
    return text.startswith("[pc, ") if name in ("tbb", "tbh") else name in ("add", "mov") and text.startswith("pc, ")


def _postorder(entry: Block) -> Iterator[Block]:
    seen, path = {entry}, [(entry, iter(entry.successors))]
    while path:
        block, successors = path[-1]
        if (successor := next(successors, None)) is None:
            path.pop()
            yield block
        elif successor not in seen:
            seen.add(successor)
            path.append((successor, iter(successor.successors)))


def _ordered(entry: Block) -> list[Block]:
    """Any order gives a true bound. This one lets paths meet as soon as they can."""
    blocks = list(_postorder(entry))[::-1]
    rank = {block: number for number, block in enumerate(blocks)}
    predecessors = defaultdict(list)
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    around: dict[Block, list[int]] = defaultdict(list)
    ends = {}
    for head in blocks:
        if latches := [block for block in predecessors[head] if rank[block] >= rank[head]]:
            body, pending = {head}, latches.copy()
            while pending:
                if (block := pending.pop()) not in body and rank[block] > rank[head]:
                    body.add(block)
                    pending += predecessors[block]
            for block in body:
                around[block].append(rank[head])
            end = head.round_end = Block(head.address, successors=[head], loop=body)
            for block in body:
                block.exits += [end] * any(successor not in body for successor in block.successors)
            ends[end] = [*around[head], len(blocks)]
            for latch in latches:
                latch.successors = [end if successor is head else successor for successor in latch.successors]
    for block in blocks:
        if block.callee is not None and block in around and (innermost := blocks[around[block][-1]].round_end):
            innermost.callees.add(block.callee)
    keys = {block: [*around.get(block, ()), rank[block]] for block in blocks} | ends
    ordered = sorted(keys, key=keys.__getitem__)
    for place, block in enumerate(ordered):
        block.place = place
    return ordered


def _find_what_matters(blocks: list[Block]) -> None:
    """Keep the effects that can reach a branch, a store, a call or the result."""
    changed = True
    has_loops = any(block.loop for block in blocks)
    while changed:
        changed = False
        for block in reversed(blocks):
            live = 1 << SP | (not block.successors) | bool(block.condition) << FLAGS
            for successor in block.successors:
                live |= successor.live
            for register in (block.zero_test, block.switch[0] if block.switch else None):
                live |= 0 if register is None else 1 << register
            if block.callee is not None:
                live = live & ~_CLOBBERED | ARGUMENTS
            block.runs = []
            for effect in reversed(block.effects):
                if effect.stores or effect.writes & live:
                    live = live & ~effect.writes | effect.reads
                    block.runs.append(effect.run)
            block.runs.reverse()
            changed |= has_loops and live != block.live
            block.live = live
    for block in blocks:
        if block.condition:
            block.compared = _compared(block.effects)


def _compared(effects: list[Effect]) -> Compared:
    first = second = 0
    equal: list[int] = []  # masks of two registers with one value
    for effect in effects:
        equal = [pair for pair in equal if not pair & effect.writes]
        if effect.copies:
            equal.append(effect.reads | effect.writes & ~(1 << FLAGS))
        first, second = effect.compared if effect.writes >> FLAGS else (first & ~effect.writes, second & ~effect.writes)
        for pair in equal:
            first, second = first | pair * bool(pair & first), second | pair * bool(pair & second)
    return first, second
