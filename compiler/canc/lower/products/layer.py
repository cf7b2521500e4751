"""Dense and convolution layers with constant weights, and what passes/fusing.py joined to them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.code.function import Function, block, loop, nested
from canc.lower.code.program import BatchForm, Program, Tensor
from canc.lower.code.values import c_literal
from canc.lower.graphs.operators import attributes
from canc.lower.lanes.product import product_statements, write_product
from canc.lower.passes.fusing import read_activation
from canc.lower.products.packing import pack_bursts, pack_panels
from canc.lower.products.padding import padded
from canc.lower.products.tuning import best_schedule
from canc_targets.axes import Axis, merged, size_of
from canc_targets.products import vector, vldm
from canc_targets.products.product import Product

_BATCH_ROWS = 32
_MOST_WEIGHTS_IN_LANES = 1 << 16  # a larger dense layer is as quick in rows, which need no second table


def lower_product(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    settings = attributes(node)
    x, weights, bias = (known[name] for name in node.input)
    values, channel_axis = weights.values, 1 if settings.get("channels_first") else len(x.shape) - 1
    if any(pads := list(settings.get("pads", ()))):
        before, after = ([0, *side] for side in (pads[: len(pads) // 2], pads[len(pads) // 2 :]))
        before.insert(channel_axis, 0)
        after.insert(channel_axis, 0)
        x = padded(x, before, after, program)
    if settings.get("channels_first"):
        values = np.moveaxis(values, -2, 0)
    product = _product(settings, x.shape, weights.shape, result.shape)
    write = {"vector": _in_vectors, "vldm": _in_bursts, "plain": _in_plain_c}[program.target.kernels]
    kind = "conv" if "strides" in settings else "dense"
    matrix = values.reshape(-1, product.outputs)
    write(product, kind, x, matrix, bias.values, result, program)
    if product.places or product.window or matrix.size <= _MOST_WEIGHTS_IN_LANES:
        program.offer_lanes(functools.partial(write_product, product, matrix, bias.values, x, result))


def _product(settings: Mapping[str, Any], x: Sequence[int], weights: Sequence[int], result: Sequence[int]) -> Product:
    *window, channels, outputs = weights
    is_turned = bool(settings.get("channels_first"))
    pitches = [math.prod(x[axis + 2 + is_turned :]) for axis in range(len(window))]
    taps = [
        Axis(k, step * pitch) for k, step, pitch in zip(window, settings.get("dilations", ()), pitches, strict=True)
    ]
    taps = [Axis(channels, math.prod(x[2:])), *taps] if is_turned else [*taps, Axis(channels, 1)]
    run, *reversed_taps = merged(taps)[::-1] or [Axis(1, 1)]
    if run.stride != 1:
        run, reversed_taps = Axis(1, 1), [run, *reversed_taps]
    if window:
        steps = [stride * pitch for stride, pitch in zip(settings["strides"], pitches, strict=True)]
        apart = np.multiply(steps, settings.get("pool_strides", 1)).tolist()
        places = [Axis(x[0], math.prod(x[1:])), *map(Axis, result[1:-1], apart)]
        pooled = list(map(Axis, settings.get("pool_window", ()), steps))
    else:
        places, pooled = [Axis(math.prod(result[:-1]), channels)], []
    product = Product(
        outputs,
        run.size,
        tuple(reversed_taps[::-1]),
        merged(places),
        merged(pooled),
        bool(settings.get("average")),
        activation=read_activation(settings),
        has_zeros=bool(settings.get("follows_relu")),
    )
    return dataclasses.replace(product, partials=vector.best_partials(product))


def _function(x: Tensor, table: NDArray[Any], result: Tensor) -> Function:
    function = Function()
    function.reads("x", x)
    function.reads("w", Tensor.constant(table))
    function.writes("y", result)
    return function


def _in_vectors(
    product: Product, kind: str, x: Tensor, matrix: NDArray[Any], bias: NDArray[Any], result: Tensor, program: Program
) -> None:
    panel = vector.panel_width(product)
    program.headers.add("canc_tiles.h")
    function = _function(x, pack_panels(product, matrix, bias, panel), result)
    skips_zeros = vector.gains_by_skipping(product) and bool(np.isfinite(matrix).all())
    product = dataclasses.replace(product, has_zeros=skips_zeros)
    function.call(program, kind, vector.statements(product, panel, c_literal))
    if not product.places and not product.window:  # other layers share their weights between places already
        _offer_batch(product, panel, math.prod(x.shape), program)


def _offer_batch(product: Product, panel: int, inputs: int, program: Program) -> None:
    single = program.calls[-1]
    name, rows = (
        f"{single.function}_rows{inputs}",
        dataclasses.replace(product, places=(Axis(_BATCH_ROWS, inputs),), has_zeros=False),
    )
    one_by_one = (
        f"for (int32_t i = 0; i < rows; ++i) {single.function}(x + i * {inputs}, w, y + i * {product.outputs});"
    )
    body = block(f"if (rows < {vector.MOST_ROWS})", [one_by_one, "return;"])
    head = f"static void {name}(int32_t rows, const float *restrict x, const float *restrict w, float *restrict y)"
    program.functions[name] = "\n".join(block(head, body + vector.statements(rows, panel, c_literal, "rows")))
    program.offer_batch(BatchForm(name, single.arguments, [], _BATCH_ROWS, vector.MOST_ROWS))


def _in_plain_c(
    product: Product, kind: str, x: Tensor, matrix: NDArray[Any], bias: NDArray[Any], result: Tensor, program: Program
) -> None:
    """The code for rows in lanes, with one lane."""
    program.headers.add("canc_one_row.h")
    function = Function()
    function.reads("x", x)
    function.writes("y", result)
    function.call(program, kind, product_statements(function, "w", product, matrix, bias, "x", "y"))


def _in_bursts(
    product: Product, kind: str, x: Tensor, matrix: NDArray[Any], bias: NDArray[Any], result: Tensor, program: Program
) -> None:
    outer = product.places[: -vldm.MOST_PLACE_AXES]
    inner = dataclasses.replace(product, places=product.places[len(outer) :])
    schedule = best_schedule(inner, program.goals.optimize, program.target)
    size = size_of(inner.places) * product.outputs
    starts = {"x": "x", "y": "y"}
    for number, axis in enumerate(outer):
        starts["x"] += f" + i{number} * {axis.stride}"
        starts["y"] += f" + i{number} * {size * size_of(outer[number + 1 :])}"
    body = nested("i", [axis.size for axis in outer], vldm.assemble(inner, schedule).statement(**starts))
    if product.activation and product.activation.kind == "sigmoid":  # which the assembly leaves out
        body += loop("i", math.prod(result.shape), "y[i] = canc_quick_sigmoidf(y[i]);")
    function = _function(x, pack_bursts(inner, matrix, bias, vldm.tile_widths(inner, schedule)), result)
    function.call(program, kind, body)
