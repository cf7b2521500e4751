"""Rules that write an activation, a normalisation or a reduction as the arithmetic that defines it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from canc.importing.rewriter import Rewriter, Rule, tensor_values

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _constant(b: Rewriter, **forms: Any) -> str:
    (value,) = forms.values()
    return b.literal(tensor_values(value) if isinstance(value, TensorProto) else value)


def _cast(b: Rewriter, x: str, to: int, **_: Any) -> str:
    to = TensorProto.FLOAT if to in _FLOATS else to
    if b.types[x] == (dtype := helper.tensor_dtype_to_np_dtype(to)):
        return x
    if x in b.constants and dtype.kind in "bif":
        with np.errstate(all="ignore"):
            return b.literal(b.constants[x].astype(dtype))
    return b.plain("Cast", [x], {"to": to})[0]


def _filled(b: Rewriter, shape: str, value: TensorProto | None = None) -> str:
    fill = 0.0 if value is None else tensor_values(value).reshape(())
    return b("Expand", fill, shape)


def _range(b: Rewriter, *limits: str) -> str:
    start, end, step = (b.known(limit, "a Range's length") for limit in limits)
    if (end - start) / step > 1 << 24:
        raise ValueError("it counts over 2^24 values")
    return b.literal(np.arange(start.item(), end.item(), step.item(), dtype=start.dtype))


def _without(neutral: float, is_symmetric: bool) -> Rule:
    """Exporters multiply by one and add zero."""

    def rule(b: Rewriter, x: str, y: str) -> str | None:
        for kept, other in [(x, y), (y, x)][: 1 + is_symmetric]:
            is_neutral = other in b.constants and (b.constants[other] == neutral).all()
            if is_neutral and np.broadcast_shapes(b.shapes[x], b.shapes[y]) == b.shapes[kept]:
                return kept
        return None

    return rule


def _gelu(b: Rewriter, x: str, approximate: bytes = b"none") -> str:
    if approximate == b"tanh":
        root = math.sqrt(2 / math.pi)
        step = b("Tanh", b("Mul", x, b("Add", b("Mul", b("Mul", x, x), 0.044715 * root), root)))
    else:
        step = b("Erf", b("Mul", x, math.sqrt(0.5)))
    return b("Mul", b("Mul", x, 0.5), b("Add", step, 1.0))


def _softplus(b: Rewriter, x: str) -> str:
    return b("Add", b("Relu", x), b("Log", b("Add", b("Exp", b("Neg", b("Abs", x))), 1.0)))


def _log_softmax(b: Rewriter, x: str, axis: int = -1) -> str:
    shifted = b("Sub", x, b.reduce("ReduceMax", x, [axis]))
    return b("Sub", shifted, b("Log", b.reduce("ReduceSum", b("Exp", shifted), [axis])))


def _place_of(extreme: str, b: Rewriter, x: str, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> str:
    """A NaN counts as the extreme, as in NumPy and PyTorch."""
    x, shape = b("Cast", x, to=TensorProto.FLOAT), b.shapes[x]
    places = np.arange(shape[axis], dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    is_extreme = b("Or", b("Equal", x, b.reduce(extreme, x, [axis])), b("IsNaN", x))
    marked = b("Where", is_extreme, places, 0.0 if select_last_index else float(shape[axis] - 1))
    found = b.reduce("ReduceMax" if select_last_index else "ReduceMin", marked, [axis], keepdims)
    return b("Cast", found, to=TensorProto.INT64)


def _sum_of(before: str, after: str) -> Rule:
    def rule(b: Rewriter, x: str, *axes: str, **settings: Any) -> str:
        listed = [settings.pop("axes")] if "axes" in settings else axes
        total = b("ReduceSum", b("Mul", x, x) if before == "Square" else b(before, x), *listed, **settings)
        return b(after, total)

    return rule


def _standardised(b: Rewriter, x: str, axes: Sequence[int], epsilon: float) -> str:
    centred = b("Sub", x, b.reduce("ReduceMean", x, axes))
    return _over_root_mean_square(b, centred, axes, epsilon)


def _over_root_mean_square(b: Rewriter, x: str, axes: Sequence[int], epsilon: float) -> str:
    return b("Mul", x, b("Reciprocal", b("Sqrt", b("Add", b.reduce("ReduceMean", b("Mul", x, x), axes), epsilon))))


def _group_norm(
    b: Rewriter, x: str, scale: str, shift: str, num_groups: int = 0, epsilon: float = 1e-5, **_: Any
) -> str:
    """Without groups, it is an instance normalisation."""
    shape = b.shapes[x]
    groups = b.shaped(x, (shape[0], num_groups or shape[1], -1))
    scale, shift = (
        b.shaped(b("Expand", b.shaped(value, (-1, 1)), [1, shape[1] // b.size(value)]), (-1, *[1] * (len(shape) - 2)))
        for value in (scale, shift)
    )
    return b("Add", b("Mul", b.shaped(_standardised(b, groups, [2], epsilon), shape), scale), shift)


def _rms_norm(b: Rewriter, x: str, scale: str, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> str:
    rank = len(b.shapes[x])
    return b("Mul", _over_root_mean_square(b, x, range(axis % rank, rank), epsilon), scale)


def _sign(b: Rewriter, x: str) -> str:
    zero, to = np.zeros((), b.types[x]), helper.np_dtype_to_tensor_dtype(b.types[x])
    return b("Sub", b("Cast", b("Greater", x, zero), to=to), b("Cast", b("Less", x, zero), to=to))


def _modulo(b: Rewriter, x: str, y: str, fmod: int = 0) -> str:
    """Exporters use it on shapes."""
    return b.literal((np.fmod if fmod else np.mod)(*(b.known(value, "what Mod divides") for value in (x, y))))


def _reduced_axes(b: Rewriter, x: str, given: Sequence[str], axes: Sequence[int]) -> list[int]:
    listed, rank = b.known(given[0], "a reduction's axis").tolist() if any(given) else axes, len(b.shapes[x])
    return [axis % rank for axis in listed or range(rank)]


def _kept(b: Rewriter, value: str, axes: Sequence[int], keepdims: int) -> str:
    return b.shaped(value, [size for axis, size in enumerate(b.shapes[value]) if keepdims or axis not in axes])


def _product(b: Rewriter, x: str, *given: str, axes: Sequence[int] = (), keepdims: int = 1, **_: Any) -> str:
    """Written out, as it multiplies a few sizes or polynomial features."""
    axes = _reduced_axes(b, x, given, axes)
    for axis in axes:
        x = functools.reduce(functools.partial(b, "Mul"), (b.part(x, axis, n, n + 1) for n in range(b.shapes[x][axis])))
    return _kept(b, x, axes, keepdims)


def _log_sum_exp(b: Rewriter, x: str, *given: str, axes: Sequence[int] = (), keepdims: int = 1, **_: Any) -> str:
    axes = _reduced_axes(b, x, given, axes)
    top = b.reduce("ReduceMax", x, axes)
    return _kept(b, b("Add", b("Log", b.reduce("ReduceSum", b("Exp", b("Sub", x, top)), axes)), top), axes, keepdims)


def _scaled_elu(b: Rewriter, x: str, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> str:
    return b("Mul", b("Elu", x, alpha=alpha), gamma)


def _power(b: Rewriter, x: str, exponent: str) -> str | None:
    """PyTorch writes an integer exponent as an integer, which TVM's power refuses."""
    if b.types[x].kind == "f" and b.types[exponent].kind != "f":
        return b("Pow", x, b("Cast", exponent, to=TensorProto.FLOAT))
    return None


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Range": _range,
    "Size": lambda b, x: b.literal(b.size(x)),
    "Mod": _modulo,
    "ReduceProd": _product,
    "Identity": lambda b, x: x,
    "Dropout": lambda b, x, *_, **__: [x, b("Expand", True, np.array(b.shapes[x], np.int64))],
    "Cast": _cast,
    "CastLike": lambda b, x, like, **_: _cast(b, x, helper.np_dtype_to_tensor_dtype(b.types[like])),
    "Add": _without(0, True),
    "Sub": _without(0, False),
    "Mul": _without(1, True),
    "Div": _without(1, False),
    "Pow": _power,
    "Mean": lambda b, *xs: b("Div", b("Sum", *xs), float(len(xs))),
    "Sign": _sign,
    "Xor": lambda b, x, y: b("And", b("Or", x, y), b("Not", b("And", x, y))),
    "Gelu": _gelu,
    "Erfc": lambda b, x: b("Sub", 1.0, b("Erf", x)),  # not ONNX, but Keras writes it for GELU
    "Softplus": _softplus,
    "Softsign": lambda b, x: b("Div", x, b("Add", b("Abs", x), 1.0)),
    "Mish": lambda b, x: b("Mul", x, b("Tanh", _softplus(b, x))),
    "Swish": lambda b, x, alpha=1.0: b("Mul", x, b("Sigmoid", b("Mul", x, alpha))),
    "Selu": _scaled_elu,
    "Celu": lambda b, x, alpha=1.0: b("Mul", b("Elu", b("Div", x, alpha)), alpha),
    "ThresholdedRelu": lambda b, x, alpha=1.0: b("Where", b("Greater", x, alpha), x, 0.0),
    "LogSoftmax": _log_softmax,
    "ArgMax": functools.partial(_place_of, "ReduceMax"),
    "ArgMin": functools.partial(_place_of, "ReduceMin"),
    "ReduceL1": _sum_of("Abs", "Identity"),
    "ReduceL2": _sum_of("Square", "Sqrt"),
    "ReduceSumSquare": _sum_of("Square", "Identity"),
    "ReduceLogSum": _sum_of("Identity", "Log"),
    "ReduceLogSumExp": _log_sum_exp,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "RMSNormalization": _rms_norm,
}
