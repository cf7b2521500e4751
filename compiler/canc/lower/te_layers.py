"""TVM's definitions of the layers that canonical.py and layout.py make. Channels come last in all of them.

Dense and convolution layers become the same reduction, `sums[*row, tile, column]`, which schedule.py hands to a
microkernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import ir, relax, te, tirx, topi

from canc.lower.packing import pack
from canc_targets.microkernels import tile_columns
from canc_targets.target import Target

SUMS_BLOCK = "tile_sums"
PATCH_BLOCK = "patch"
PADDED_BLOCK = "padded"
PLANES_BLOCK = "planes"
FUSED_MULTIPLY_ADD = "canc_fmaf"

_FUSES_ELEMENTWISE_CONSUMERS = {"op_pattern": 4}  # TVM's kOutEWiseFusable
_CHANNELS_LAST = {1: "NWC", 2: "NHWC", 3: "NDHWC"}

Settings = Mapping[str, Any]  # a node's attributes


def operator_name(expression: ir.Expr | None) -> str:
    if isinstance(expression, ir.Call) and isinstance(expression.op, ir.Op):
        return str(expression.op.name).split(".", 1)[1]
    return ""


def packed_layer(builder: relax.BlockBuilder, inputs: Sequence[Any], settings: Settings, target: Target) -> ir.Expr:
    """A dense layer or an ungrouped convolution. Its weights are [*window, channel, output]."""
    x, weights, bias = inputs[:3]
    *summed, outputs = (int(size) for size in weights.ty.shape.values)
    window, shape = summed[:-1], list(settings["shape"])
    if is_constant := isinstance(weights, ir.GenericConst):
        weights = relax.const(pack(weights.value.numpy().reshape(-1, outputs), bias.value.numpy(), target))

    def compute(x: te.Tensor, weights: te.Tensor) -> te.Tensor:
        packed = weights if is_constant else _packed_at_run_time(weights, target)
        x = _padded(x, settings)

        def element(*index: Any) -> Any:
            row, offsets, channel = index[: len(shape) - 1], index[len(shape) - 1 : -1], index[-1]
            return x(*_place(row, offsets, settings), channel)

        side_by_side = math.prod(window[:-1]) == 1 and all(step == 1 for step in settings.get("dilations", ()))
        read = element if side_by_side else te.compute((*shape[:-1], *summed), element, name=PATCH_BLOCK)
        sums = _tile_sums(read, shape[:-1], summed, packed)
        columns = sums.shape[-1]
        return te.compute(shape, lambda *at: sums(*at[:-1], at[-1] // columns, at[-1] % columns), name="layer")

    return builder.call_te(
        compute,
        x,
        weights,
        primfunc_name_hint="conv" if window else "dense",
        primfunc_attrs=_FUSES_ELEMENTWISE_CONSUMERS,
    )


def grouped_layer(builder: relax.BlockBuilder, inputs: Sequence[Any], settings: Settings, target: Target) -> ir.Expr:
    """A depthwise or other small grouped convolution, with each output's sum written out in full."""
    shape = list(settings["shape"])

    def compute(x: te.Tensor, weights: te.Tensor, bias: te.Tensor) -> te.Tensor:
        x = _padded(x, settings)
        *window, channels, outputs = (int(size) for size in weights.shape)
        read = x
        if target.vector_lanes == 1 and any(settings["pads"]) and outputs == settings["group"] == int(x.shape[-1]):
            # Padded one channel at a time, which takes a fraction of the memory.
            planes = te.compute((outputs, *x.shape[:-1]), lambda *at: x(*at[1:], at[0]), name=PLANES_BLOCK)
            read = lambda *at: planes(at[-1], *at[:-1])  # noqa: E731

        def element(*index: Any) -> Any:
            *row, output = index
            first, total = output // (outputs // settings["group"]) * channels, bias[output]
            for *offsets, channel in itertools.product(*map(range, (*window, channels))):
                factors = read(*_place(row, offsets, settings), first + channel), weights(*offsets, channel, output)
                total = tirx.call_pure_extern("float32", FUSED_MULTIPLY_ADD, *factors, total)
            return total

        return te.compute(shape, element, name="grouped")

    return builder.call_te(
        compute, *inputs[:3], primfunc_name_hint="depthwise", primfunc_attrs=_FUSES_ELEMENTWISE_CONSUMERS
    )


def pool(x: ir.Expr, settings: Settings) -> ir.Expr:
    window = list(settings["kernel_shape"])
    return getattr(relax.op.nn, f"{'avg' if settings['average'] else 'max'}_pool{len(window)}d")(
        x,
        window,
        *(list(settings[name]) for name in ("strides", "pads", "dilations")),
        ceil_mode=bool(settings["ceil_mode"]),
        count_include_pad=bool(settings["count_include_pad"]),
        layout=_CHANNELS_LAST[len(window)],
    )


def _packed_at_run_time(matrix: te.Tensor, target: Target) -> te.Tensor:
    """As `pack` does, for a layer without a bias."""
    depth, outputs = (int(size) for size in matrix.shape)
    columns = tile_columns(target, depth, outputs)

    def element(tile: Any, row: Any, column: Any) -> Any:
        output = tile * columns + column
        return tirx.if_then_else(tirx.all(row > 0, output < outputs), matrix[row - 1, output], tirx.const(0, "float32"))

    return te.compute((-(-outputs // columns), 1 + depth, columns), element, name="packed")


def _padded(x: te.Tensor, settings: Settings) -> te.Tensor:
    pads = list(settings.get("pads", ()))
    rank = len(pads) // 2
    return topi.nn.pad(x, [0, *pads[:rank], 0], [0, *pads[rank:], 0], name=PADDED_BLOCK) if any(pads) else x


def _place(row: Sequence[Any], offsets: Sequence[Any], settings: Settings) -> Sequence[Any]:
    """Where in the padded input an output position reads, at these offsets into its window."""
    if not offsets:
        return row
    axes = zip(row[1:], settings["strides"], offsets, settings["dilations"], strict=True)
    return [row[0], *(position * stride + offset * dilation for position, stride, offset, dilation in axes)]


def _tile_sums(read: Callable[..., Any], rows: Sequence[int], sizes: Sequence[int], packed: te.Tensor) -> te.Tensor:
    """What `read` gives for one row, over axes of these sizes, must lie side by side in memory."""
    axes = [te.reduce_axis((0, tirx.const(size, "int64")), f"k{i}") for i, size in enumerate(sizes)]
    step = sum(axis.var * math.prod(sizes[i + 1 :]) for i, axis in enumerate(axes))

    def element(*index: Any) -> Any:
        *row, tile, column = index
        product = read(*row, *(axis.var for axis in axes)) * packed[tile, step + 1, column]
        return te.sum(product, axis=axes, init=packed[tile, 0, column])

    return te.compute((*rows, packed.shape[0], packed.shape[2]), element, name=SUMS_BLOCK)
