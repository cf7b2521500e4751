"""Rules for the operators that only move values. A chain of them is judged by where each element ends up."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.importing.rewriter import Rewriter, Rule
from canc.lower.errors import refusal
from canc.lower.graphs.operators import ELEMENTWISE, attributes, is_recurrent, recurrent_activations
from canc.lower.graphs.reading import needed_nodes
from canc.lower.graphs.rearranging import REARRANGING

Places = NDArray[np.int32]

_DEEPEST_STACK = 16  # operators applied to each step of a sequence


def is_in_order(places: Places, size: int) -> bool:
    return places.size == size and bool((places.ravel() == np.arange(size)).all())


def _moved(operator: str, b: Rewriter, *inputs: str, **settings: Any) -> str:
    if operator == "Concat" and (stacked := _concat_of_steps(b, inputs, settings["axis"])):
        return stacked
    (result,) = b.plain(operator, inputs, settings)
    if result in b.constants:
        return b.literal(b.constants[result])
    if not b.size(result) or (view := b.view(result))[0] == result:
        return result
    base, places = view
    if found := _end_of_sequence(b, base, places):
        return b.also_lies_at(_reshaped(b, found, places.shape), view)
    for shorter in (_same_order, _transposition, _part_of_concat, _shorter_convolution, _enlargement):
        if found := shorter(b, base, places):
            return _reshaped(b, found, places.shape)
    is_unmoved = np.array_equal(places.ravel(), b.view(inputs[0])[1].ravel())
    return _reshaped(b, inputs[0], places.shape) if is_unmoved else result


def _reshaped(b: Rewriter, value: str, shape: Sequence[int]) -> str:
    while b.shapes[value] != tuple(shape) and (earlier := b.maker(value, "Reshape")):
        value = earlier.input[0]
    return value if b.shapes[value] == tuple(shape) else b.plain("Reshape", [value, np.array(shape, np.int64)], {})[0]


def _same_order(b: Rewriter, base: str, places: Places) -> str | None:
    return base if is_in_order(places, b.size(base)) else None


def _transposition(b: Rewriter, base: str, places: Places) -> str | None:
    shape, flat = b.shapes[base], places.ravel()
    if places.size != b.size(base):
        return None
    by_stride = {math.prod(shape[axis + 1 :]): axis for axis in range(len(shape)) if shape[axis] > 1}
    moved: list[int] = []
    while by_stride:
        if (axis := by_stride.pop(int(flat[math.prod(shape[axis] for axis in moved)]), None)) is None:
            return None
        moved.insert(0, axis)
    order = _with_single_axes(moved, shape, places.shape)
    is_right = (b.view(base)[1].transpose(order).ravel() == flat).all()
    return b.plain("Transpose", [base], {"perm": order})[0] if is_right else None


def _with_single_axes(moved: Sequence[int], before: Sequence[int], after: Sequence[int]) -> list[int]:
    """A whole order of axes, which needs no reshape after it if any does."""
    single, others = [axis for axis, size in enumerate(before) if size == 1], list(moved)
    if sorted(before) != sorted(after):
        return [*single, *others]
    return [(single if size == 1 else others).pop(0) for size in after]


def _part_of_concat(b: Rewriter, base: str, places: Places) -> str | None:
    """PyTorch joins the last states of stacked layers, and most models take one of them back."""
    if node := b.maker(base, "Concat"):
        axis = attributes(node)["axis"]
        ends = np.cumsum([b.shapes[name][axis] for name in node.input])
        for name, own in zip(node.input, np.split(b.view(base)[1], ends[:-1], axis), strict=True):
            if np.array_equal(own.ravel(), places.ravel()):
                return name
    return None


def _shorter_convolution(b: Rewriter, base: str, places: Places) -> str | None:
    """PyTorch makes a convolution causal by padding both ends, and cutting off the last outputs."""
    node = b.maker(base, "Conv")
    if not node or places.ndim != 3 or not np.array_equal(places, b.view(base)[1][..., : places.shape[-1]]):
        return None
    settings, cut = attributes(node), b.shapes[base][-1] - places.shape[-1]
    before, after = settings.get("pads", (0, 0))
    if cut > after or settings.get("strides", [1]) != [1]:
        return None
    outer, b.layer = b.layer, node.name
    shorter = b("Conv", *node.input, **settings | {"pads": [before, after - cut]})
    b.layer = outer
    return shorter


def _end_of_sequence(b: Rewriter, base: str, places: Places) -> str | None:
    """A recurrent layer's output at one end is its last state in one direction, and a single step in the other."""
    node = b.makers.get(base, onnx.NodeProto())
    if not is_recurrent(node) or base != node.output[0] or attributes(node).get("layout"):
        return None
    steps, directions, rows, _ = b.shapes[base]
    every, is_reversed = b.view(base)[1], attributes(node).get("direction") == b"reverse"
    ends = [0] if is_reversed else [steps - 1, 0][:directions]
    states = every[ends, np.arange(directions)]
    if np.array_equal(places.ravel(), states.ravel()):
        return node.output[1]
    for direction, state in enumerate(states):
        if np.array_equal(places.ravel(), state.ravel()):
            return b.plain("Slice", [node.output[1], [direction], [direction + 1]], {})[0]
    if directions == 1 or rows > 1 or steps == 1 or not np.array_equal(places.ravel(), every[-1].ravel()):
        return None
    outer, b.layer = b.layer, node.name
    sequences = (node.input[0], b.part(node.input[0], 0, steps - 1, steps))
    halves = [_one_direction(b, node, x, direction) for direction, x in enumerate(sequences)]
    (both,) = b.plain("Concat", halves, {"axis": 0})
    b.layer, b.last_steps[both] = outer, base
    return both


def without_second_runs(b: Rewriter, result: str) -> None:
    """Where the whole of a bidirectional layer's output is needed after all, its last step is read from that."""
    for both, sequence in reversed(b.last_steps.items()):
        if any(sequence in node.input for node in needed_nodes(b.nodes, {result})):
            node = b.makers[both]
            node.op_type, node.input[:] = "Gather", (sequence, b.literal(-1))


def _one_direction(b: Rewriter, node: onnx.NodeProto, x: str, direction: int) -> str:
    inputs = [
        name and b.part(name, 0, direction, direction + 1) if place != 3 else ""
        for place, name in enumerate(node.input[1:])
    ]
    activations = [name.capitalize() for name in recurrent_activations(node)]
    own = activations[direction * len(activations) // 2 :][: len(activations) // 2]
    settings = attributes(node) | {"direction": "forward", "activations": own}
    return b.apply(node.op_type, [x, *inputs], settings, len(node.output))[1]


def _enlargement(b: Rewriter, base: str, places: Places) -> str | None:
    """Keras writes upsampling as tiles between transpositions."""
    shape = b.shapes[base]
    if len(shape) < 3 or places.ndim != len(shape) or places.shape[:2] != shape[:2] or places.size <= b.size(base):
        return None
    factors = [after // before for before, after in zip(shape[2:], places.shape[2:], strict=True)]
    repeated = b.view(base)[1]
    for axis, factor in enumerate(factors, 2):
        repeated = repeated.repeat(factor, axis)
    if not np.array_equal(repeated, places):
        return None
    return resampled(b, base, [np.arange(size).repeat(factor) for size, factor in zip(shape[2:], factors, strict=True)])


def resampled(b: Rewriter, x: str, picks: Sequence[NDArray[Any]]) -> str:
    """Pick places along each axis after the channels. They are put last for it, where lowering keeps them."""
    rank = len(b.shapes[x])
    (x,) = b.plain("Transpose", [x], {"perm": [0, *range(2, rank), 1]})
    for axis, pick in reversed(list(enumerate(picks, 1))):
        if not is_in_order(pick, b.shapes[x][axis]):
            (x,) = b.plain("Gather", [x, pick.astype(np.int64)], {"axis": axis})
    return b.plain("Transpose", [x], {"perm": [0, rank - 1, *range(1, rank - 1)]})[0]


def _concat_of_steps(b: Rewriter, inputs: Sequence[str], axis: int) -> str | None:
    """Keras's TimeDistributed repeats a layer for each step. Here it becomes one layer over all of them."""
    shape = list(b.shapes[inputs[0]])
    if len(inputs) < 2 or len(shape) < 2 or math.prod(shape[:-1]) > 1 or axis % len(shape) == len(shape) - 1:
        return None
    if len({b.view(value)[0] for value in inputs}) == 1 or any(b.shapes[value] != tuple(shape) for value in inputs):
        return None
    outer, stacked = b.layer, _stacked(b, inputs, _DEEPEST_STACK)
    b.layer, shape[axis] = outer, len(inputs)
    return stacked and b.shaped(stacked, shape)


def _stacked(b: Rewriter, rows: Sequence[str], depth: int) -> str | None:
    """The rows as [row, column], if the same operators made each from a part of one value."""
    if any(row in b.constants or b.size(row) != b.shapes[rows[0]][-1] for row in rows):
        return None
    if len({b.view(row)[0] for row in rows}) == 1:
        return b.shaped(b("Concat", *(b.shaped(row, [-1]) for row in rows), axis=0), [len(rows), -1])
    nodes = [b.maker(row, "Reshape", "MatMul", *ELEMENTWISE) for row in rows]
    first = nodes[0]
    if first is None or not depth or not b.shapes[first.input[0]] or not b.constants.keys() >= set(first.input[1:]):
        return None
    if any(node is None or (node.op_type, node.attribute) != (first.op_type, first.attribute) for node in nodes):
        return None
    constants = {tuple(node.input[1:]) for node in nodes if node and node.op_type != "Reshape"}
    if len(constants) > 1 or any(len(b.shapes[name]) > 2 for name in first.input[1:]):
        return None
    inner = _stacked(b, [node.input[0] for node in nodes if node], depth - 1)
    b.layer = first.name
    return (
        inner
        if not inner or first.op_type == "Reshape"
        else b(first.op_type, inner, *first.input[1:], **attributes(first))
    )


def _split(b: Rewriter, x: str, split: str = "", axis: int = 0, num_outputs: int = 0) -> list[str]:
    size = b.shapes[x][axis]
    sizes = b.known(split, "the size of a Split's parts").tolist() if split else [-(-size // num_outputs)] * num_outputs
    return [b.part(x, axis, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _tile(b: Rewriter, x: str, repeats: str) -> str:
    pairs = np.stack([b.known(repeats, "how often Tile repeats"), b.shapes[x]], axis=1)
    spaced = b.shaped(x, [size for old in b.shapes[x] for size in (1, old)])
    return b.shaped(b("Expand", spaced, pairs.ravel()), pairs.prod(axis=1))


def _reverse(b: Rewriter, x: str, lengths: str, batch_axis: int = 1, time_axis: int = 0) -> str:
    steps = b.shapes[x][time_axis]
    if (b.known(lengths, "the length of a reversed sequence") != steps).any():
        raise refusal(["its ReverseSequence reverses only part of a sequence; export it without masking"])
    return b("Gather", x, np.arange(steps)[::-1], axis=time_axis)


def _gather_nd(b: Rewriter, x: str, indexes: str, batch_dims: int = 0) -> str:
    """PyTorch writes an adaptive pool whose windows differ in size with it."""
    picks, shape = np.moveaxis(b.known(indexes, "what its GatherND picks"), -1, 0), b.shapes[x]
    if batch_dims:
        raise refusal(["unsupported GatherND with batch_dims"])
    flat = np.ravel_multi_index(tuple(picks), shape[: len(picks)], "wrap")
    return b("Gather", b.shaped(x, (-1, *shape[len(picks) :])), flat)


def _depth_to_space(b: Rewriter, x: str, blocksize: int, mode: bytes = b"DCR") -> str:
    rows, channels, height, width = b.shapes[x]
    block, left = (blocksize, blocksize), channels // blocksize**2
    parts, order = ((*block, left), [0, 3, 4, 1, 5, 2]) if mode == b"DCR" else ((left, *block), [0, 1, 4, 2, 5, 3])
    turned = b("Transpose", b.shaped(x, (rows, *parts, height, width)), perm=order)
    return b.shaped(turned, (rows, left, height * blocksize, width * blocksize))


RULES: dict[str, Rule] = {
    **{operator: functools.partial(_moved, operator) for operator in REARRANGING},
    "Split": _split,
    "Tile": _tile,
    "GatherND": _gather_nd,
    "ReverseSequence": _reverse,
    "DepthToSpace": _depth_to_space,
}
