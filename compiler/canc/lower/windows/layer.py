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

from canc.lower.c_function import Function, loop
from canc.lower.operators import attributes
from canc.lower.products import read_activation
from canc.lower.program import Program, Tensor
from canc.lower.windows import bursts, vectors
from canc.lower.windows.staging import staged
from canc.lower.windows.window import Span, Windows, pitches


def lower_windows(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    if not math.prod(result.shape):
        return
    settings, (x, *constants) = attributes(node), (known[name] for name in node.input)
    order = settings.get("order", range(len(x.shape)))
    shape, steps = ([sizes[axis] for axis in order] for sizes in (x.shape, pitches(x.shape)))
    window = constants[0].shape[:-2] if constants else settings["kernel_shape"]
    geometry = (window, settings["strides"], settings["dilations"], settings["pads"])
    axes = tuple(map(Span, shape[1:-1], steps[1:-1], result.shape[1:-1], pitches(result.shape)[1:-1], *geometry))
    last_pass = ""

    function = Function()
    function.reads("inputs", x)
    function.writes("results", result)
    if constants:
        windows = _convolution(axes, steps[-1], settings["group"], *(tensor.values for tensor in constants))
    else:
        windows = Windows("sum" if settings["average"] else "max", axes, shape[-1], steps[-1])
    if windows.kind == "sum" and np.ptp(shares := _shares(axes, settings)):
        function.reads("shares", Tensor.constant(shares))
        last_pass = "{} * shares[place]"
    elif windows.kind == "sum":
        windows = dataclasses.replace(windows, scale=float(shares[0]))
    activation = read_activation(settings)
    if activation and activation.kind in ("tanh", "sigmoid"):
        last_pass, activation = f"canc_quick_{activation.kind}f({{}})", None
    has_zeros = windows.kind == "max" or (windows.kind == "convolution" and any(axis.is_padded for axis in axes))
    is_cleared = activation is not None and activation.low is not None and activation.low >= 0
    windows = dataclasses.replace(windows, activation=activation, clears_zero=has_zeros and not is_cleared)

    body = [f"const float *x = inputs + item * {steps[0]};", f"float *y = results + item * {pitches(result.shape)[0]};"]
    body += _kernel(windows, function, program)
    places = math.prod(result.shape[1:-1])
    if "shares" in last_pass:
        element = f"y[place * {windows.outputs} + i]"
        body += loop("place", places, *loop("i", windows.outputs, f"{element} = {last_pass.format(element)};"))
    elif last_pass:
        body += loop("i", places * windows.outputs, f"y[i] = {last_pass.format('y[i]')};")
    function.call(program, "depthwise" if constants else "pool", loop("item", shape[0], *body, rolled=True))


def _kernel(windows: Windows, function: Function, program: Program) -> list[str]:
    if program.target.kernels == "vector":
        program.headers.add("canc_windows.h")
        return vectors.statements(windows, function)
    copying, windows = ([], windows) if windows.can_skip_padding else staged(windows, function)
    return [*copying, *bursts.statements(windows, function, program.goals.optimize == "size")]


def _convolution(axes: tuple[Span, ...], pitch: int, groups: int, weights: NDArray[Any], bias: NDArray[Any]) -> Windows:
    *_, inputs, outputs = weights.shape
    table = np.vstack([bias, np.moveaxis(weights, -2, 0).reshape(-1, outputs)])
    return Windows("convolution", axes, groups, inputs * pitch, pitch, table, inputs, outputs // groups)


def _shares(axes: tuple[Span, ...], settings: Mapping[str, Any]) -> NDArray[np.float32]:
    """One over the number of values that each place averages."""
    if settings["count_include_pad"]:
        ends = zip(axes, settings["pads"][len(axes) :], strict=True)
        axes = tuple(dataclasses.replace(a, size=a.before + a.size + after, before=0) for a, after in ends)
    counts = ([max(1, len(axis.taps(output))) for output in range(axis.outputs)] for axis in axes)
    return (1 / functools.reduce(np.multiply.outer, map(np.array, counts))).astype(np.float32).ravel()
