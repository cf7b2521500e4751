"""Lowering a Windows node."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.code.function import Function, block, loop
from canc.lower.code.program import Program, Tensor
from canc.lower.graphs.operators import attributes
from canc.lower.lanes.function import LanesFunction
from canc.lower.passes.fusing import read_activation
from canc.lower.windows import bursts, lanes, vectors
from canc.lower.windows.staging import staged
from canc.lower.windows.window import Span, Windows
from canc_targets.axes import pitches

Array = NDArray[Any]


def lower_windows(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    if not math.prod(result.shape):
        return
    settings, (x, *constants) = attributes(node), (known[name] for name in node.input)
    order = settings.get("order", range(len(x.shape)))
    shape, steps = ([sizes[axis] for axis in order] for sizes in (x.shape, pitches(x.shape)))
    window = constants[0].shape[:-2] if constants else settings["kernel_shape"]
    geometry = (window, settings["strides"], settings["dilations"], settings["pads"])
    item_floats, *output_pitches, _ = pitches(result.shape)
    axes = tuple(map(Span, shape[1:-1], steps[1:-1], result.shape[1:-1], output_pitches, *geometry))

    function = Function()
    function.reads("x", x)
    function.writes("y", result)
    if constants:
        weights, bias = (tensor.values for tensor in constants)
        windows, after = _convolution(axes, steps[-1], weights, bias, settings, item_floats)
    else:
        windows, after = _pool(axes, steps[-1], shape[-1], settings, function)
    after += ["(void)x;", f"x += {steps[0]}, y += {item_floats};"]  # every tap may lie in the padding
    in_lanes = LanesFunction.like(function)
    body = [*block("", _kernel(windows, function, program)), *after]
    function.call(program, "depthwise" if constants else "pool", loop("item", shape[0], *body, rolled=True))
    if _reads_input(windows):
        lanes.offer(windows, in_lanes, shape[0], after, program)


def _kernel(windows: Windows, function: Function, program: Program) -> list[str]:
    if program.target.kernels == "vector":
        program.headers.add("canc_windows.h")
        return vectors.statements(windows, function)
    is_plain = program.target.kernels == "plain"
    reads_in_place = windows.can_skip_padding and (_reads_input(windows) or not is_plain)
    copying, windows = ([], windows) if reads_in_place else staged(windows, function)
    if is_plain:
        program.headers.add("canc_one_row.h")
        return [*copying, *lanes.statements(windows, function)]
    return [*copying, *bursts.statements(windows, function, program.goals.optimize == "size", program.target.fpv5)]


def _reads_input(windows: Windows) -> bool:
    """Whether any tap along the last axis lies outside the padding."""
    line = windows.axes[-1]
    return any(map(line.taps, range(line.outputs)))


def _convolution(
    axes: tuple[Span, ...], pitch: int, weights: Array, bias: Array, settings: Mapping[str, Any], results: int
) -> tuple[Windows, list[str]]:
    """The layer, and a pass over its results for an activation that its kernel does not hold."""
    (*_, inputs, outputs), groups = weights.shape, settings["group"]
    table = np.vstack([bias, np.moveaxis(weights, -2, 0).reshape(-1, outputs)])
    activation, last_pass = read_activation(settings), []
    if activation and activation.kind in ("tanh", "sigmoid"):
        last_pass = loop("i", results, f"y[i] = canc_quick_{activation.kind}f(y[i]);")
        activation = None
    is_cleared = activation is not None and activation.low is not None and activation.low >= 0
    clears_zero = any(axis.is_padded for axis in axes) and not is_cleared
    windows = Windows("convolution", axes, groups, inputs * pitch, pitch, table, inputs, outputs // groups)
    return dataclasses.replace(windows, activation=activation, clears_zero=clears_zero), last_pass


def _pool(
    axes: tuple[Span, ...], pitch: int, channels: int, settings: Mapping[str, Any], function: Function
) -> tuple[Windows, list[str]]:
    """The layer, and a pass over its results if its places average different numbers of values."""
    if not settings["average"]:
        return Windows("max", axes, channels, pitch, clears_zero=True), []
    shares = _shares(axes, settings)
    if not np.ptp(shares):
        return Windows("sum", axes, channels, pitch, scale=float(shares[0])), []
    function.reads("shares", Tensor.constant(shares))
    scaling = loop("i", channels, f"y[place * {channels} + i] *= shares[place];")
    return Windows("sum", axes, channels, pitch), loop("place", len(shares), *scaling)


def _shares(axes: tuple[Span, ...], settings: Mapping[str, Any]) -> NDArray[np.float32]:
    """One over the number of values that each place averages."""
    if settings["count_include_pad"]:
        ends = zip(axes, settings["pads"][len(axes) :], strict=True)
        axes = tuple(dataclasses.replace(a, size=a.before + a.size + after, before=0) for a, after in ends)
    counts = ([max(1, len(axis.taps(output))) for output in range(axis.outputs)] for axis in axes)
    return (1 / functools.reduce(np.multiply.outer, map(np.array, counts))).astype(np.float32).ravel()
