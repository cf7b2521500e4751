"""TVM's definition of a product of two computed matrices: `sums[*row, tile, column]`, which schedule.py tiles."""

from __future__ import annotations

from typing import Any

from tvm import ir, relax, te, tirx

from canc_targets.microkernels import tile_columns
from canc_targets.target import Target

SUMS_BLOCK = "tile_sums"

_FUSES_ELEMENTWISE_CONSUMERS = {"op_pattern": 4}  # TVM's kOutEWiseFusable


def operator_name(expression: ir.Expr | None) -> str:
    if isinstance(expression, ir.Call) and isinstance(expression.op, ir.Op):
        return str(expression.op.name).split(".", 1)[1]
    return ""


def packed_layer(builder: relax.BlockBuilder, x: ir.Expr, weights: ir.Expr, target: Target) -> ir.Expr:
    """The weights are [depth, outputs], and there is no bias."""

    def compute(x: te.Tensor, weights: te.Tensor) -> te.Tensor:
        packed, (depth, outputs) = _packed_at_run_time(weights, target), weights.shape
        rows, (tiles, _, columns) = list(x.shape)[:-1], packed.shape
        step = te.reduce_axis((0, tirx.const(int(depth), "int64")), "k")

        def element(*index: Any) -> Any:
            *row, tile, column = index
            return te.sum(x(*row, step.var) * packed[tile, step.var + 1, column], [step], init=packed[tile, 0, column])

        sums = te.compute((*rows, tiles, columns), element, name=SUMS_BLOCK)
        return te.compute((*rows, outputs), lambda *at: sums(*at[:-1], at[-1] // columns, at[-1] % columns), "layer")

    return builder.call_te(compute, x, weights, primfunc_name_hint="dense", primfunc_attrs=_FUSES_ELEMENTWISE_CONSUMERS)


def elu(x: te.Tensor, alpha: float) -> te.Tensor:
    """TVM's takes the exponential of positive values too."""
    factor = tirx.const(alpha, "float32")
    return te.compute(x.shape, lambda *at: tirx.call_pure_extern("float32", "canc_quick_eluf", x(*at), factor))


def _packed_at_run_time(matrix: te.Tensor, target: Target) -> te.Tensor:
    """As `pack` does, for a layer without a bias."""
    depth, outputs = (int(size) for size in matrix.shape)
    columns = tile_columns(target, depth, outputs)

    def element(tile: Any, row: Any, column: Any) -> Any:
        output = tile * columns + column
        return tirx.if_then_else(tirx.all(row > 0, output < outputs), matrix[row - 1, output], tirx.const(0, "float32"))

    return te.compute((-(-outputs // columns), 1 + depth, columns), element, name="packed")
