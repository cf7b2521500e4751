"""Putting rows in the lanes of a kernel that is plain C, by looping over lanes round each of its assignments.

The arithmetic stays the same text, so the bits are the same. A kernel is left alone if any line is of another kind than
those below, or if its data could decide a branch or an index.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from canc.lower.code.function import Function, block
from canc.lower.code.program import LanesWriter, Program, Slot, Tensor

_PARAMETER = re.compile(r"(?:const )?\w+ \*restrict (\w+)")
_SHARED = re.compile(r"(for|if) \(.*\) \{|\} else \{|[{}]|(const )?int32_t [^;]*;|#pragma GCC unroll \d+")
_MOVES = re.compile(r"(\w+) \+= \d+(, \w+ \+= \d+)*;")  # of pointers: a float's literal is never an integer
_ARRAY = re.compile(r"float (\w+)\[(\d+)\];")
_DECLARATION = re.compile(r"(?:const )?float (\w+ = [^;]*);")
_ASSIGNMENT = re.compile(r"(\w+)(\[[^;=]*\])? [-+*/]?= [^;]*;")
_UNUSED = re.compile(r"\(void\)\w+;")
_TOKEN = re.compile(r"(?<![\w.])[A-Za-z_]\w*\[?|&&|[][&]")


class NotPlainError(Exception):
    pass


def plain_writer(function: Function, body: Iterable[str]) -> LanesWriter:
    """For a kernel whose own code has vectors, from a plain form of it."""
    definition, arguments = function.defined(body)

    def write(lanes: Program) -> None:
        in_lanes = kernel_in_lanes(definition, arguments)
        assert in_lanes is not None, definition
        lanes.call_kernel("plain", in_lanes, arguments)

    return write


def kernel_in_lanes(definition: str, arguments: Sequence[Tensor]) -> str | None:
    """`definition` is all that follows the function's name."""
    head, *body, _ = definition.strip().split("\n")
    parameters = [_PARAMETER.fullmatch(text) for text in head.removeprefix("(").removesuffix(") {").split(", ")]
    if len(parameters) != len(arguments) or not all(parameters):
        return None
    names = (parameter[1] for parameter in parameters if parameter)
    variables = {name: t for name, t in zip(names, arguments, strict=True) if isinstance(t.storage, Slot)}
    if any(tensor.dtype != "float32" for tensor in variables.values()):
        return None
    for name in variables:
        head = re.sub(rf"float (\*restrict {name}\b)", r"canc_rows \1", head)
    try:
        return "\n".join(block(head.removesuffix(" {"), statements_in_lanes(body, variables)))
    except NotPlainError:
        return None


def statements_in_lanes(lines: Iterable[str], arrays: Iterable[str]) -> list[str]:
    """`arrays` names those that differ between rows."""
    return list(_Rewriter(arrays).rewrite([line.strip() for line in lines]))


class _Rewriter:
    def __init__(self, arrays: Iterable[str]) -> None:
        self._arrays = set(arrays)
        self._floats: set[str] = set()  # local ones that became arrays

    def rewrite(self, lines: list[str]) -> Iterator[str]:
        depth = done = 0
        for computes, group in itertools.groupby(lines, _computes):
            own = list(group)
            done += len(own)
            for line in self._computed(own, lines[done:]) if computes else map(self._shared, own):
                depth -= line.startswith("}")
                if not line.startswith("#pragma"):  # there is work enough in each round now
                    yield from ["#pragma GCC unroll 1"] * line.startswith("for (")
                    yield "  " * depth + line
                depth += line.endswith("{")

    def _shared(self, line: str) -> str:
        if array := _ARRAY.fullmatch(line):
            self._arrays.add(array[1])
            return f"canc_rows {array[1]}[{array[2]}];"
        if _UNUSED.fullmatch(line) or _MOVES.fullmatch(line) or (_SHARED.fullmatch(line) and self._laned(line) == line):
            return line
        raise NotPlainError(line)

    def _computed(self, lines: list[str], later: list[str]) -> Iterator[str]:
        """A float that is needed after these lines becomes an array."""
        statements = []
        for line in lines:
            if declared := _DECLARATION.fullmatch(line):
                for part in re.split(r", (?=\w+ = )", declared[1]):
                    name = part.partition(" ")[0]
                    if re.search(rf"\b{name}\b", " ".join(later)):
                        self._floats.add(name)
                        yield f"canc_rows {name};"
                    elif name in self._floats:
                        raise NotPlainError(line)
                    statements.append(f"{'' if name in self._floats else 'float '}{part};")
            elif (assigned := _ASSIGNMENT.fullmatch(line)) and self._is_data(assigned[1], statements):
                statements.append(line)
            else:
                raise NotPlainError(line)
        yield from ("CANC_FOR_LANES {", *map(self._laned, statements), "}")

    def _is_data(self, name: str, statements: list[str]) -> bool:
        return name in self._arrays | self._floats or any(line.startswith(f"float {name} =") for line in statements)

    def _laned(self, text: str) -> str:
        closers: list[str] = []

        def spelled(match: re.Match[str]) -> str:
            token = match[0]
            if token in ("&", "lane", *self._arrays):  # an address, or a name that would clash
                raise NotPlainError(text)
            if token.endswith("["):
                varies = token[:-1] in self._arrays
                closers.append("])" if varies else "]")
                return "CANC_LANE(" * varies + token
            return closers.pop() if token == "]" else f"CANC_LANE({token})" if token in self._floats else token

        return _TOKEN.sub(spelled, text)


def _computes(line: str) -> bool:
    return bool(_DECLARATION.fullmatch(line) or _ASSIGNMENT.fullmatch(line)) and not _MOVES.fullmatch(line)
