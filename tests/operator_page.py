"""Writes docs/operators.md from the definitions of the operators and blocks. Run it after changing one."""

from pathlib import Path

from canc.language.expectations import METRICS
from canc.language.reference import BLOCK_GROUP, GROUPS, block_entries, block_entry, operator_entries
from canc.signatures.reader import SignatureBlock

PAGE = Path(__file__).parent.parent / "docs/operators.md"
ENTRIES = [*block_entries().values(), block_entry("signature", SignatureBlock, "NAME"), *operator_entries().values()]

_HEAD = """\
# Operators and blocks

<!-- `python tests/operator_page.py` writes this page from the definitions. Change those, and run it again. -->

Every block, operator, argument and measure of [the language](language.md). An operator's arguments may go without
their names, in the order of its table. A list of one item can drop its brackets, and an operator inside another can
drop empty parentheses.
"""
_MORE = {
    BLOCK_GROUP: "`signature` stands in a [signature file](signatures.md), and the others in a spec.",
    "Sources and splits": "They stand in `data`. See [logs](logs.md), [traffic](traffic.md) and [tables](tables.md).",
    "Generators": "See [traffic](traffic.md) and [learned generators](generators.md).",
    "Rules": "See [profiles](detection.md), [masquerades](masquerades.md), [protocols](protocols.md) and "
    "[signatures](signatures.md).",
    "Encoders": "See [windows](windows.md), [signals](signals.md) and [tables](tables.md).",
    "Learners": "See [features](features.md) for trees, and [networks](networks.md).",
    "Transforms": "See [features](features.md) and [windows](windows.md).",
    "Layers": "They stand in the `layers` of a [network](networks.md).",
    "Balancing": "They stand in a classifier's `balance`. See [features](features.md).",
    "Ranges": "See [tuning](tuning.md).",
    "Parts of arguments": "They stand in the arguments and settings that name them.",
}


def page():
    groups = {group: [entry for entry in ENTRIES if entry.group == group] for group in (BLOCK_GROUP, *GROUPS)}
    index = [(group, ", ".join(f"[`{e.name}`](#{e.name})" for e in entries)) for group, entries in groups.items()]
    parts = [_HEAD, _table(("Group", "Names"), index)]
    for group, entries in groups.items():
        parts += [f"## {group}\n", f"{_MORE[group]}\n", *(part for entry in entries for part in _section(entry))]
    return "\n".join(parts)


def _section(entry):
    yield f"### {entry.name}\n"
    yield f"`{entry.signature}`: {entry.summary}\n" if entry.label else f"{entry.summary}\n"
    if entry.arguments:
        rows = [
            (
                f"`{each.name}`",
                each.accepts,
                f"`{each.default}`" if each.default else "needed" * each.required,
                each.meaning,
            )
            for each in entry.arguments
        ]
        yield _table(("Setting" if entry.group == BLOCK_GROUP else "Argument", "Value", "Default", "Meaning"), rows)
    if entry.name == "expect":
        rows = [
            (f"`{name}`" + f', `{name}("flood")`' * metric.takes_class, metric.dimension.name, metric.meaning)
            for name, metric in METRICS.items()
        ]
        yield _table(("Measure", "Compared with", "Meaning"), rows)


def _table(head, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, *rows)]
    return "".join([f"| {lines[0]} |\n", "|---" * len(head) + "|\n", *(f"| {line} |\n" for line in lines[1:])])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
