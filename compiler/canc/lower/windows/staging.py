"""Copying a layer's input, with its padding, so that the results of one place read floats that lie side by side."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from canc.lower.code.function import Function, loop
from canc.lower.code.program import Tensor
from canc.lower.code.values import c_literal
from canc.lower.windows.window import Span, Windows
from canc_targets.axes import pitches

_QUAD = 4


def staged(
    windows: Windows, function: Function, spreads: bool = False, in_vectors: bool = False
) -> tuple[list[str], Windows]:
    """Statements that point `x` at the copy, and the layer that reads it there.

    The copy has a plane for each input of a group. If it `spreads`, each output of a group gets its own inputs.
    """
    copies = windows.group_outputs if spreads else 1
    channels = windows.groups * copies
    reaches = [axis.reach for axis in windows.axes]
    steps, plane = pitches(reaches, channels), math.prod(reaches) * channels
    function.writes("staged", Tensor.variable((windows.group_inputs * plane,)))
    fill = c_literal(windows.fill)
    lines = _borders([Span(windows.group_inputs, 0, windows.group_inputs, 0), *windows.axes], [plane, *steps], fill)

    moves = [(windows.group_inputs, windows.channel_pitch, plane)]
    moves += [(min(a.size, a.reach - a.before), a.pitch, step) for a, step in zip(windows.axes, steps, strict=True)]
    moves += [(windows.groups, windows.group_pitch, copies), (copies, 0, 1)]
    if all(count > 0 for count, _, _ in moves):
        lines += _copied(moves, sum(a.before * step for a, step in zip(windows.axes, steps, strict=True)), in_vectors)

    axes = (dataclasses.replace(a, size=a.reach, before=0, pitch=p) for a, p in zip(windows.axes, steps, strict=True))
    windows = dataclasses.replace(windows, axes=tuple(axes), channel_pitch=plane, group_pitch=1)
    windows = dataclasses.replace(windows, groups=channels, group_outputs=windows.group_outputs // copies)
    return [*lines, "const float *const x = staged;"], windows


def _borders(axes: Sequence[Span], steps: Sequence[int], fill: str, start: str = "0") -> list[str]:
    if not any(axis.is_padded for axis in axes):
        return []
    axis, step, index, lines = axes[0], steps[0], f"i{len(axes)}", []
    first, end = min(axis.before, axis.reach), min(axis.before + axis.size, axis.reach)
    for offset, count in ((0, first), (end, axis.reach - end)):
        lines += loop("i", count * step, f"staged[{start} + {offset * step} + i] = {fill};") if count else []
    inside = _borders(axes[1:], steps[1:], fill, f"{start} + ({first} + {index}) * {step}")
    return lines + (loop(index, end - first, *inside, rolled=True) if inside else [])


def _copied(moves: list[tuple[int, int, int]], start: int, in_vectors: bool) -> list[str]:
    """Each move is a count, with its pitch in `x` and in `staged`."""
    kept = [(1, 1, 1)]
    for count, source, target in reversed(moves):
        inner, inner_source, inner_target = kept[0]
        if inner == 1 or (source, target) == (inner * inner_source, inner * inner_target):
            kept[0] = (count, source, target) if inner == 1 else (count * inner, inner_source, inner_target)
        elif count > 1:
            kept.insert(0, (count, source, target))
    transposes = in_vectors and len(kept) > 1 and kept[-2][1] == kept[-1][2] == 1
    transposes = transposes and kept[-1][1] > 0 and min(kept[-2][0], kept[-1][0]) >= _QUAD
    looped = kept[:-2] if transposes else kept
    source_at, target_at = (
        " + ".join([str(first), *(f"i{depth} * {move[side]}" for depth, move in enumerate(looped))])
        for side, first in ((1, 0), (2, start))
    )
    lines = [f"staged[{target_at}] = x[{source_at}];"]
    if transposes:
        (columns, _, target), (rows, source, _) = kept[-2:]
        lines = [f"canc_transpose(staged + {target_at}, {target}, x + {source_at}, {source}, {rows}, {columns});"]
    for depth, (count, _, _) in reversed(list(enumerate(looped))):
        lines = loop(f"i{depth}", count, *lines, rolled=depth < len(kept) - 2 or transposes)
    return lines
