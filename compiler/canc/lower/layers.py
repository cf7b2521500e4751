"""Rewriting dense and convolution layers to read packed weights, one tile of outputs at a time.

Both become the same reduction, `sums[*row, tile, column]`, which schedule.py hands to a microkernel. A layer with
weights that are not constant, or a grouped convolution, keeps TVM's own definition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import ir, relax, te, topi

from canc.lower.packing import pack
from canc_targets.target import Target

SUMS_BLOCK = "tile_sums"
PATCH_BLOCK = "patch"

_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
_RESHAPES = ("flatten", "squeeze", "expand_dims")
_FUSES_ELEMENTWISE_CONSUMERS = 4  # TVM's kOutEWiseFusable


def operator_name(expression: ir.Expr | None) -> str:
    if isinstance(expression, ir.Call) and isinstance(expression.op, ir.Op):
        return str(expression.op.name).split(".", 1)[1]
    return ""


def pack_layers(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    packer = _Packer(module, target)
    packer.builder_.update_func(module.get_global_var("main"), packer.visit_expr(module["main"]))
    return packer.builder_.get()


@relax.expr_functor.mutator
class _Packer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, target: Target) -> None:
        super().__init__(module)
        self._target = target
        bindings = [binding for block in module["main"].body.blocks for binding in block.bindings]
        self._definitions = {binding.var: binding.value for binding in bindings}

    def visit_call_(self, call: ir.Call) -> ir.Expr:
        if operator_name(call) in _RESHAPES:
            return relax.op.reshape(self.visit_expr(call.args[0]), call.ty.shape)
        if _is_layer(call):
            return self._packed(call, np.zeros(1, np.float32))
        if operator_name(call) == "add":
            for product, addend in (call.args, reversed(call.args)):
                layer = self._definitions.get(product)
                if _is_layer(layer) and (bias := _bias(layer, addend)) is not None:
                    return self._packed(layer, bias)  # the layer without it is left dead
        return self.visit_expr_post_order(call)

    def _packed(self, layer: ir.Call, bias: NDArray[Any]) -> ir.Expr:
        weights, shape = layer.args[1].value.numpy(), _shape(layer)
        dense = operator_name(layer) == "matmul"
        matrix = weights if dense else weights.reshape(len(weights), -1).T

        def compute(x: te.Tensor, packed: te.Tensor) -> te.Tensor:
            if dense:
                return _unpacked(_tile_sums(x, packed, len(shape) - 1), shape, len(shape) - 1)
            patches = _patches(x, weights.shape[1:], shape, layer.attrs)
            return _unpacked(_tile_sums(patches, packed, len(shape) - 1), shape, 1)

        return self.builder_.call_te(
            compute,
            self.visit_expr(layer.args[0]),
            relax.const(pack(matrix, bias, self._target)),
            primfunc_name_hint="dense" if dense else "conv",
            primfunc_attrs={"op_pattern": _FUSES_ELEMENTWISE_CONSUMERS},
        )


def _shape(expression: ir.Expr) -> tuple[int, ...]:
    return tuple(int(size) for size in expression.ty.shape.values)


def _is_layer(call: Any) -> bool:
    name = operator_name(call)
    if name not in ("matmul", *_CONVOLUTIONS) or not isinstance(call.args[1], ir.GenericConst):
        return False
    if str(call.ty.dtype) != "float32" or 0 in _shape(call.args[1]):
        return False
    return len(_shape(call.args[1])) == 2 if name == "matmul" else call.attrs.groups == 1


def _bias(layer: ir.Call, addend: ir.Expr) -> NDArray[Any] | None:
    """The addend, if it is a constant that varies only along the layer's outputs."""
    shape = _shape(layer)
    if not isinstance(addend, ir.GenericConst) or len(_shape(addend)) > len(shape):
        return None
    values = addend.value.numpy()
    axis = -1 if operator_name(layer) == "matmul" else 1
    along_outputs = ((1,) * (len(shape) - values.ndim) + values.shape)[axis]
    return values.ravel() if values.size == along_outputs <= shape[axis] else None


def _patches(x: te.Tensor, window: Sequence[int], shape: Sequence[int], attributes: Any) -> te.Tensor:
    """[batch, *position, channel, *offset]: the inputs of each output position, side by side."""
    rank = len(shape) - 2
    padding = [int(size) for size in attributes.padding]
    if any(padding):
        x = topi.nn.pad(x, [0, 0, *padding[:rank]], [0, 0, *padding[rank:]], name="padded")

    def element(*index: Any) -> Any:
        axes = zip(index[1 : 1 + rank], attributes.strides, index[2 + rank :], attributes.dilation, strict=True)
        places = [position * stride + offset * dilation for position, stride, offset, dilation in axes]
        return x(index[0], index[1 + rank], *places)

    return te.compute((shape[0], *shape[2:], *window), element, name=PATCH_BLOCK)


def _tile_sums(x: te.Tensor, packed: te.Tensor, row_rank: int) -> te.Tensor:
    """The axes of x after the first `row_rank` are summed over."""
    sizes = [int(size) for size in x.shape[row_rank:]]
    axes = [te.reduce_axis((0, tvm.tirx.const(size, "int64")), f"k{i}") for i, size in enumerate(sizes)]
    step = sum(axis.var * math.prod(sizes[i + 1 :]) for i, axis in enumerate(axes))

    def element(*index: Any) -> Any:
        *row, tile, column = index
        return te.sum(x(*row, *axes) * packed[tile, step + 1, column], axis=axes, init=packed[tile, 0, column])

    return te.compute((*x.shape[:row_rank], packed.shape[0], packed.shape[2]), element, name=SUMS_BLOCK)


def _unpacked(sums: te.Tensor, shape: Sequence[int], axis: int) -> te.Tensor:
    columns = sums.shape[-1]

    def element(*index: Any) -> Any:
        return sums(*index[:axis], *index[axis + 1 :], index[axis] // columns, index[axis] % columns)

    return te.compute(shape, element, name="layer")
