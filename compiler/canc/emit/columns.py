"""The macros that say what lies where in a compiled model's input and output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from canc.emit.c_text import constants

Ports = Sequence[tuple[str, Sequence[int]]]  # each a name and a shape


def column_macros(prefix: str, inputs: Ports, outputs: Ports, classes: Sequence[str]) -> str:
    lines = [*_offsets(prefix, "input", inputs), *_offsets(prefix, "output", outputs)]
    if classes:
        lines += ["", "/* Each class's place in the output, and their names in that order, in UTF-8. */"]
        lines += [f"#define {name} {place}" for place, name in enumerate(constants(prefix, "class_is", classes))]
        lines += [f"#define {prefix.upper()}_CLASS_NAMES {{{', '.join(map(_string, classes))}}}"]
    return "".join(f"{line}\n" for line in lines)


def _offsets(prefix: str, role: str, ports: Ports) -> Iterator[str]:
    if len(ports) > 1:
        yield from ("", f"/* Where each of the model's {role}s starts in `{role}`. */")
        names = constants(prefix, f"{role}_at", [name for name, _ in ports])
        starts = itertools.accumulate((math.prod(shape) for _, shape in ports), initial=0)
        for name, start, (_, shape) in zip(names, starts, ports, strict=False):
            yield f"#define {name} {start} /* shape {list(shape)} */"


def _string(text: str) -> str:
    """Octal escapes leave nothing that could end the string, or start a trigraph or a comment."""
    escaped = (
        chr(byte) if chr(byte).encode().isalnum() or byte in b" _-." else f"\\{byte:03o}" for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'
