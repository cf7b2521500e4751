"""Choosing between a target's levels: by the loader in an artifact, and here for code that never leaves the machine."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from canc_runtime.machine import NativeMachine
from canc_targets.target import HOST, Level, find_target
from canc_targets.toolchain import STARTUP, compile_objects, link


def symbol_at(level: Level, function: str) -> str:
    return f"{function}_{level.name}"


def dispatcher_source(levels: Sequence[Level], functions: Sequence[str]) -> str:
    """C that defines each function as a GNU indirect function, so that a call costs no more than any into a library."""
    lines = [
        (STARTUP / "x86-64.c").read_text(encoding="utf-8"),
        "static uint32_t best_level(void) {",
        "  const features found = read_features();",
        "  (void)found;",
        *(f"  if ({_test(level)}) return {number}u;" for number, level in enumerate(levels[:-1])),
        f"  return {len(levels) - 1}u;",
        "}",
        "",
        f"/* The index of the level in use, among {', '.join(level.name for level in levels)}. */",
        "uint32_t canc_level(void) { return best_level(); }",
        "",
        "typedef void any_function(void);",
        *(line for function in functions for line in _indirect(levels, function)),
    ]
    return "\n".join(lines) + "\n"


@functools.cache
def host_level() -> Level:
    """Asked of the dispatcher itself, because /proc/cpuinfo can describe another processor than the one in use."""
    target = find_target(HOST)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "level.c")
        source.write_text(dispatcher_source(target.levels, []), encoding="utf-8")
        library = link(compile_objects([source], target, source.parent), target, source.with_suffix(""))
        return target.levels[NativeMachine(library).call("canc_level")]


def _test(level: Level) -> str:
    masks = {word: sum(1 << bit for bit in bits) for word, bits in level.needs.items()}
    return " &&\n      ".join(f"has(found.{word}, {mask:#x}u)" for word, mask in masks.items())


def _indirect(levels: Sequence[Level], function: str) -> Iterator[str]:
    symbols = [symbol_at(level, function) for level in levels]
    yield ""
    yield f'__attribute__((visibility("protected"))) any_function {", ".join(symbols)};'
    yield f"static any_function *choose_{function}(void) {{"
    yield "  switch (best_level()) {"
    yield from (f"  case {number}u: return {symbol};" for number, symbol in enumerate(symbols[:-1]))
    yield f"  default: return {symbols[-1]};"
    yield "  }"
    yield "}"
    yield f'void {function}(void) __attribute__((ifunc("choose_{function}")));'
