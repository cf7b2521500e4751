"""Rules for convolutions, pooling, padding and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canc.importing.rewriter import Rewriter, Rule
from canc.importing.views import resampled
from canc.lower.errors import refusal
from canc.lower.graphs.operators import attributes

_LONGEST_RESIZED = 1 << 20
# In the input, of the output's place x, for a scale s and sizes n before and m after.
_PLACES: dict[bytes, Callable[..., Any]] = {
    b"asymmetric": lambda x, s, n, m: x / s,
    b"half_pixel": lambda x, s, n, m: (x + 0.5) / s - 0.5,
    b"pytorch_half_pixel": lambda x, s, n, m: ((x + 0.5) / s - 0.5) * (m > 1),
    b"align_corners": lambda x, s, n, m: x * (n - 1) / max(1, m - 1),
    b"tf_half_pixel_for_nn": lambda x, s, n, m: (x + 0.5) / s,
}
_ROUNDINGS: dict[bytes, Callable[..., Any]] = {
    b"floor": np.floor,
    b"ceil": np.ceil,
    b"round_prefer_floor": lambda x: np.ceil(x - 0.5),
    b"round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _over_windows(operator: str, b: Rewriter, x: str, *constants: str, **settings: Any) -> str | None:
    """Keras writes a 1-D layer as a 2-D one of height 1, between reshapes that nothing fuses across."""
    shape, pads = b.shapes[x], settings.get("pads", [0] * 4)
    window = b.shapes[constants[0]][2:] if constants else settings["kernel_shape"]
    is_flat = len(shape) == 4 and shape[2] == window[0] == 1 and not any(pads[::2])
    if is_flat and b.maker(x, "Reshape") and b.constants.keys() >= set(filter(None, constants)):
        lists = {name: value[1::2] for name, value in settings.items() if isinstance(value, list)}
        weights = [b.constants[name][:, :, 0] for name in constants[:1]]
        result = b(operator, b.shaped(x, (*shape[:2], -1)), *weights, *constants[1:], **settings | lists)
        return b.shaped(result, (*b.shapes[result][:2], 1, -1))
    return _padded_convolution(b, x, constants, settings) if operator == "Conv" else None


def _padded_convolution(b: Rewriter, x: str, constants: Sequence[str], settings: dict[str, Any]) -> str | None:
    """A convolution takes over the zeros that were put round its input."""
    turn, rank = b.maker(x, "Transpose"), len(b.shapes[x])
    pad = b.maker(turn.input[0] if turn else x, "Pad")
    if not pad or settings.get("auto_pad", b"NOTSET").startswith(b"SAME"):
        return None
    if any(name and (name not in b.constants or b.constants[name].any()) for name in pad.input[2:]):
        return None
    order = attributes(turn).get("perm", range(rank)[::-1]) if turn else range(rank)
    added = b.constants[pad.input[1]].reshape(2, rank)[:, order]
    if added[:, :2].any() or (added < 0).any():
        return None
    pads = (added[:, 2:].ravel() + settings.get("pads", 0)).tolist()
    settings = {name: value for name, value in settings.items() if name != "auto_pad"} | {"pads": pads}
    return b("Conv", b("Transpose", pad.input[0], perm=list(order)), *constants, **settings)


def _pad(b: Rewriter, x: str, pads: str, fill: str = "", axes: str = "", mode: bytes = b"constant") -> str:
    rank = len(b.shapes[x])
    added = np.zeros((2, rank), np.int64)
    added[:, b.known(axes, "a Pad's axis") if axes else slice(None)] = b.known(pads, "a Pad's size").reshape(2, -1)
    if mode == b"constant":
        return b.plain("Pad", [x, added.ravel(), *filter(None, [fill])], {})[0] if added.any() else x
    for axis in np.flatnonzero(added.any(axis=0)).tolist():
        if added[:, axis].max() > _LONGEST_RESIZED:
            raise ValueError("it adds over 2^20 places")
        x = b("Gather", x, np.pad(np.arange(b.shapes[x][axis]), added[:, axis], mode.decode()), axis=axis)  # type: ignore[call-overload]
    return x


def _transposed_convolution(b: Rewriter, x: str, weights: str, bias: str = "", **settings: Any) -> str:
    """An ordinary convolution gives every phase of the stride as channels, so no product has an inserted zero."""
    (whole,) = b.plain("ConvTranspose", [x, weights], settings)
    kernel, group = b.known(weights, "a ConvTranspose's kernel"), settings.get("group", 1)
    rows, _, *before = b.shapes[x]
    _, filters, *after = b.shapes[whole]
    rank = len(before)
    strides, dilations = (np.array(settings.get(name, [1] * rank)) for name in ("strides", "dilations"))
    window = (np.array(kernel.shape[2:]) - 1) * dilations + 1
    starts = np.array(settings.get("pads", [0] * rank)[:rank])
    if "output_shape" in settings or settings.get("auto_pad", b"").startswith(b"SAME"):
        cut = strides * (np.array(before) - 1) + settings.get("output_padding", 0) + window - after
        starts = np.maximum(0, cut + (settings.get("auto_pad") != b"SAME_UPPER")) // 2
    taps = -(-window // strides)
    if len(kernel) * filters * math.prod((taps * strides).tolist()) > 1 << 26:
        raise ValueError("its kernel spans over 2^26 values")

    spread = np.zeros((len(kernel), filters, *(taps * strides)), np.float32)
    spots = [slice(None, size, dilation) for size, dilation in zip(window, dilations, strict=True)]
    for inputs, outputs in zip(*(np.split(np.arange(size), group) for size in spread.shape[:2]), strict=True):
        spread[inputs[0] : inputs[-1] + 1, outputs[0] : outputs[-1] + 1, *spots] = kernel[inputs]
    phases = spread.reshape(*spread.shape[:2], *np.stack([taps, strides], 1).ravel())
    phases = phases.transpose(*range(3, 2 + 2 * rank, 2), 1, 0, *range(2, 2 + 2 * rank, 2))
    turned = np.flip(phases.reshape(-1, len(kernel), *taps), tuple(range(2, 2 + rank)))
    left, right = (
        np.maximum(0, taps - 1 - starts // strides),
        np.maximum(0, (starts + after - 1) // strides + 1 - before),
    )
    right = np.maximum(right, taps - left - before)
    biases = [np.tile(b.known(bias, "a ConvTranspose's bias"), strides.prod())] if bias else []
    result = b("Conv", x, turned, *biases, pads=[*left.tolist(), *right.tolist()])

    sizes = b.shapes[result][2:]
    result = b.shaped(b("Transpose", result, perm=[0, *range(2, 2 + rank), 1]), (rows, *sizes, *strides, filters))
    woven = [axis + shift for axis in range(1, 1 + rank) for shift in (0, rank)]
    result = b.shaped(b("Transpose", result, perm=[0, *woven, 1 + 2 * rank]), (rows, *(strides * sizes), filters))
    first = starts - (taps - 1 - left) * strides
    result = b("Slice", result, first, first + after, np.arange(1, 1 + rank))
    return b.plain("Transpose", [result], {"perm": [0, rank + 1, *range(1, rank + 1)]})[0]


def _resize(b: Rewriter, x: str, _: str = "", scales: str = "", sizes: str = "", **settings: Any) -> str:
    mode, before = settings.get("mode", b"nearest"), b.shapes[x]
    place = _PLACES.get(settings.get("coordinate_transformation_mode", b"half_pixel"))
    is_stretched = settings.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    if mode == b"cubic" or not place or settings.get("antialias") or not is_stretched:
        raise refusal(["its Resize is cubic, cropped or antialiased; use nearest or linear upsampling"])
    axes, factors, after = settings.get("axes", slice(None)), np.ones(len(before), np.float32), np.array(before)
    if sizes and b.size(sizes):
        after[axes] = b.known(sizes, "a Resize's size")
        factors = (after / before).astype(np.float32)
    else:
        factors[axes] = b.known(scales, "a Resize's scale")
        after = np.floor(factors * np.array(before, np.float32)).astype(np.int64)
    if not 0 < after.min() <= after.max() <= _LONGEST_RESIZED:
        raise ValueError(f"it gives {after.tolist()}")
    spots = [
        place(np.arange(m, dtype=np.float32), s, n, m) if (m, s) != (n, 1) else np.arange(n)
        for s, n, m in zip(factors, before, after.tolist(), strict=True)
    ]
    if mode == b"nearest":
        rounding = _ROUNDINGS[settings.get("nearest_mode", b"round_prefer_floor")]
        spots = [rounding(spot) for spot in spots]
    spots = [spot.clip(0, size - 1) for spot, size in zip(spots, before, strict=True)]
    if mode == b"nearest" and len(before) > 2 and (factors[:2] == 1).all():
        return resampled(b, x, spots[2:])
    for axis, spot in enumerate(spots):
        low, high = (b("Gather", x, edge(spot).astype(np.int64), axis=axis) for edge in (np.floor, np.ceil))
        share = (spot % 1).reshape(-1, *[1] * (len(before) - 1 - axis))
        x = b("Add", low, b("Mul", b("Sub", high, low), share)) if share.any() else low
    return x


def _max_pool(b: Rewriter, x: str, **settings: Any) -> str | None:
    settings.pop("storage_order", None)
    return _over_windows("MaxPool", b, x, **settings)


RULES: dict[str, Rule] = {
    "Conv": functools.partial(_over_windows, "Conv"),
    "AveragePool": functools.partial(_over_windows, "AveragePool"),
    "MaxPool": _max_pool,
    "Pad": _pad,
    "ConvTranspose": _transposed_convolution,
    "Resize": _resize,
}
