"""Preparing written C for a firmware's build: its sections, what it needs of the processor, and its list of tables.

This reads the text, so that no writer of C need know of these. It counts on definitions starting in the first column.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from canc.emit.c_text import block
from canc.emit.sources import Sources, with_runtime_headers
from canc.lower.lowered import LINKED_TABLES
from canc_targets.target import Target

TABLE_LIST = "_self_test_tables"  # follows the stem of each .c file
NO_TABLE_LIST = "CANC_NO_TABLE_LIST"

_FUNCTION = re.compile(r"^(?!typedef)[A-Za-z_][^;{}=#\\]*\)\s*\{", re.MULTILINE)
_FUNCTION_NAME = re.compile(r"(\w+)\s*\((?!\()")
_ATTRIBUTE = re.compile(r"__attribute__\(\(.*?\)\)+")
_CONSTANT = re.compile(r"static const (?=[^;{}=]*=|[^;{}=(]*;)")
_TABLE_OR_CONDITION = re.compile(r"\n(?:static const (\w+) (\w+)(\[)?[^;{}=]*=|#(if|endif)(.*))")
_STRUCT = re.compile(r"typedef struct \{([^{}]*)\} (\w+);")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_GUARD = re.compile(r"#define \w+_H\n")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_NEEDS = {
    "THUMB2": r'__asm__[ \w]*\(\s*"[^"]|"canc_integer_dsp\.h"',
    "DSP": r'\b(smlad|smuad|sxtb16|pkhbt)|"canc_integer_dsp\.h"',
    "FPU": r"\b(vldm|vldr|vfma|vcmp)|\.f32\b",
    "FPV5": r"\b(vsel|vmaxnm|vminnm)",
}


def placed_files(sources: Sources, target: Target) -> dict[str, str]:
    own = {path: text for path, text in sources.files.items() if path.startswith("src/")}
    usual = _usual_path(own.values(), sources.entry_points[0])
    structs = {name: body for text in own.values() for body, name in _STRUCT.findall(text)}
    models = {model.source for model in sources.models.values()}
    files = dict(sources.files)
    for path, text in own.items():
        placed = _FUNCTION.sub(lambda head: f"CANC_IN_{'STEP' if _name(head) in usual else 'CODE'} {head[0]}", text)
        placed = _CONSTANT.sub(rf"CANC_IN_{'WEIGHTS' if text in models else 'CONST'} \g<0>", placed)
        if path.endswith(".c"):
            has_assembly = target.kernels == "vldm" and text in models
            needs = [need for need, sign in _NEEDS.items() if has_assembly and re.search(sign, text)]
            prelude = "".join(f"#define CANC_NEEDS_{need}\n" for need in needs) + '#include "canc_build.h"\n'
            placed = placed.replace("#include", f"{prelude}#include", 1) + _table_list(path, text, structs)
        elif placed != text:
            placed = _GUARD.sub(r'\g<0>\n#include "canc_sections.h"\n', placed, count=1)
        files[path] = placed
    return with_runtime_headers(files)


def table_list_symbol(path: str) -> str:
    return PurePath(path).stem + TABLE_LIST


def _name(head: re.Match[str]) -> str:
    found = _FUNCTION_NAME.search(_ATTRIBUTE.sub("", head[0]))
    return found[1] if found else ""


def _usual_path(texts: Iterable[str], entry: str) -> set[str]:
    """The functions that `entry` reaches without passing through one that is marked as rare."""
    bodies: dict[str, str] = {}
    for text in texts:
        for head in _FUNCTION.finditer(text):
            if not re.search(r"\b(CANC_SELDOM|cold)\b", head[0]):
                end = text.find("\n}" if text[head.end()] == "\n" else "\n", head.end())
                bodies[_name(head)] = bodies.get(_name(head), "") + text[head.end() : end]
    reached, waiting = set(), {entry}
    while waiting:
        reached |= waiting
        waiting = {word for name in waiting for word in _WORD.findall(bodies.get(name, "")) if word in bodies} - reached
    return reached


def _table_list(path: str, text: str, structs: Mapping[str, str]) -> str:
    entries = []
    for type, table, is_array in _tables(text):
        first = f"{table}[0]" if is_array else table
        if _has_pointers(type, structs):  # addresses differ from link to link, and their size from host to target
            steps = f"sizeof({first}), sizeof({table}) / sizeof({first})"
            entries += [f"{{&{first}.{name}, sizeof({first}.{name}), {steps}}}," for name in _values(type, structs)]
        else:
            entries.append(f"{{&{table}, sizeof({table}), 0u, 1u}},")
    head = f"const canc_constants {table_list_symbol(path)}[{len(entries) + 1}]"
    definition = block(f"{head} =", [*entries, "{NULL, 0u, 0u, 0u},"])
    return f"\n/* Only the self-test reads this. */\n#ifndef {NO_TABLE_LIST}\nextern {head};\n{definition};\n#endif\n"


def _tables(text: str) -> Iterator[tuple[str, str, bool]]:
    """Those of the whole file that every build of it has."""
    optional: list[bool] = []
    for type, name, bracket, directive, condition in _TABLE_OR_CONDITION.findall(text):
        if directive == "if":
            optional.append(LINKED_TABLES not in condition)
        elif directive:
            optional.pop()
        elif not any(optional):
            yield type, name, bool(bracket)


def _members(type: str, structs: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    """The type and name of each, and whether it is a pointer."""
    for declaration in _COMMENT.sub("", structs.get(type, "")).split(";")[:-1]:
        own, declarators = re.sub(r"\b(const|volatile)\b|\[.*?\]", "", declaration).split(maxsplit=1)
        yield from ((own, name.strip(" *\n"), "*" in name) for name in declarators.split(","))


def _has_pointers(type: str, structs: Mapping[str, str]) -> bool:
    return any(is_pointer or _has_pointers(own, structs) for own, _, is_pointer in _members(type, structs))


def _values(type: str, structs: Mapping[str, str]) -> list[str]:
    return [
        name for own, name, is_pointer in _members(type, structs) if not (is_pointer or _has_pointers(own, structs))
    ]
