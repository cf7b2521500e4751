"""The kinds of block, and checking one of any kind."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from canc.language.arguments import Arguments
from canc.language.binding import Binder
from canc.language.blocks import MAX_BUSES, Alarm, Budget, Build, Bus, Data
from canc.language.cascade import check_cascade
from canc.language.expectations import check_expectations
from canc.language.messages import MAX_MODES, NORMAL_MODE, MessageBlock, ModeBlock, message_key
from canc.language.updates import Updates
from canc_targets.target import FOLDER_VARIABLE, find_target, target_names
from canspec import syntax
from canspec.diagnostics import suggest

# What has been checked so far, by kind and label. A block with a mistake is None.
Blocks = dict[tuple[str, str], Any]


class BlockKind(NamedTuple):
    settings: type[Arguments] | None  # None where the entries are not settings
    label: str = ""  # what stands between the kind and the brace
    meaning: str = ""  # of one without settings, whose docstring says it otherwise


BLOCKS = {
    "data": BlockKind(Data),
    "alarm": BlockKind(Alarm),
    "build": BlockKind(Build),
    "target": BlockKind(Budget, "NAME"),
    "bus": BlockKind(Bus, "NAME"),
    "message": BlockKind(MessageBlock, "ID"),
    "mode": BlockKind(ModeBlock, "NAME"),
    "updates": BlockKind(Updates),
    "cascade": BlockKind(
        None, meaning="Lines like `rules: alert if broken`. A frame goes down them until one decides."
    ),
    "expect": BlockKind(None, meaning="Lines like `events_caught >= 95%`, which `canc test` checks on compiled code."),
}


def check_block(block: syntax.Block, binder: Binder, blocks: Blocks) -> None:
    kind = block.kind.text
    label = block.name if kind in BLOCKS and BLOCKS[kind].label else ""
    key = (kind, message_key(block, binder) if kind == "message" else label)
    if key in blocks:
        raise binder.report(block.kind.span, f"there are two `{' '.join(key).strip()}` blocks", "merge them")
    blocks[key] = None
    if kind not in BLOCKS:
        raise binder.report(block.kind.span, f"there is no `{kind}` block", suggest(kind, BLOCKS))
    _check_label(block, binder, blocks)
    if model := BLOCKS[kind].settings:
        blocks[key] = binder.bind(model, block.kind, _settings(block, binder))
        _check_channels(block, binder, blocks)
    else:
        blocks[key] = check_cascade(block, binder) if kind == "cascade" else check_expectations(block, binder)


def _check_label(block: syntax.Block, binder: Binder, blocks: Blocks) -> None:
    kind, label, span = block.kind.text, block.name, (block.label or block.kind).span
    if kind == "target" and label not in target_names():
        cause = f"there is no target `{label}`" if label else "this block must name its target"
        own = f"your own target files go in the folder that {FOLDER_VARIABLE} names"
        binder.report(span, cause, f"{suggest(label, target_names())} ({own})")
    elif kind == "target":
        find_target(label)  # a user's file may be wrong
    elif kind == "bus" and not re.fullmatch(r"[\w.:-]{1,64}", label):
        binder.report(span, "a bus needs a name", "write it like `bus powertrain {`")
    elif kind == "mode" and (label == NORMAL_MODE or not isinstance(block.label, syntax.Name)):
        hint = f"write it like `mode workshop {{`; `{NORMAL_MODE}` is the mode in which every rule applies"
        binder.report(span, "a mode needs a name of its own", hint)
    elif kind == "mode" and sum(other == kind for other, _ in blocks) == MAX_MODES + 1:
        binder.report(block.kind.span, f"a spec holds at most {MAX_MODES} modes", "merge some")
    elif block.label and not BLOCKS[kind].label:
        binder.report(span, f"`{kind}` takes no name", f"write `{kind} {{`")


def _settings(block: syntax.Block, binder: Binder) -> list[syntax.Setting]:
    settings = []
    for entry in block.entries:
        if isinstance(entry, syntax.Setting):
            settings.append(entry)
        else:
            binder.report(entry.span, f"`{block.kind}` holds only settings", "write `name = value`")
    if block.kind.text == "message" and isinstance(block.label, syntax.Number):
        settings.append(syntax.Setting(block.label.span, syntax.Name(block.label.span, "id"), block.label))
    return settings


def _check_channels(block: syntax.Block, binder: Binder, blocks: Blocks) -> None:
    if block.kind.text not in ("bus", "data"):
        return
    buses = [(name, bus) for (kind, name), bus in blocks.items() if kind == "bus" and bus]
    claims = [channel for name, bus in buses for channel in {name, *bus.channel}]
    claims += set(blocks["data", ""].drop_channels) if blocks.get(("data", "")) else []
    if twice := [channel for channel in claims if claims.count(channel) > 1]:
        blocks[block.kind.text, block.name] = None
        binder.report(block.kind.span, f"channel {twice[0]} is claimed twice", "give it to one bus, or drop it")
    if len(buses) == MAX_BUSES + 1:
        binder.report(block.kind.span, f"a detector watches at most {MAX_BUSES} buses", "split it in two")
