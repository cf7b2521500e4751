"""Choosing a layer's tiles, and running them over its rows with the table and the pool that follow."""

from __future__ import annotations

import math

from canc.lower.code.function import block, loop
from canc.lower.code.program import Tensor
from canc.lower.integer.dsp_tiles import DspTiles
from canc.lower.integer.function import Kernel, over_rows
from canc.lower.integer.plain_tiles import PlainTiles
from canc.lower.integer.pooling import pool_row
from canc.lower.integer.steps import Layer
from canc.lower.integer.vector_tiles import BLOCK, DepthTiles, VectorTiles, by_level, can_take_bytes

_LARGEST_UNPOOLED = 8192  # levels. Vectors that read a strip just after it was written would wait for the stores.
_NARROWING_CYCLES = 20  # for which a layer waits until its inputs are bytes


def layer_statements(layer: Layer, kernel: Kernel) -> list[str]:
    goals, windows = kernel.program.goals, layer.windows
    if kernel.program.target.kernels == "plain":
        return _tiled(layer, PlainTiles(layer), "plain", kernel)
    if kernel.is_scalar:
        return _tiled(layer, DspTiles(layer, goals), "plain", kernel)
    choices: list[VectorTiles | DepthTiles] = [VectorTiles(layer, goals), DepthTiles(layer)]
    plain = min(choices, key=lambda tiles: tiles.cycles)
    body = _tiled(layer, plain, "plain", kernel)
    if can_take_bytes(layer) and kernel.is_for_speed:
        narrow = VectorTiles(layer, goals, takes_bytes=True)
        saved = (plain.cycles - narrow.cycles) * windows.shape[0] * windows.places[0]
        if saved > math.prod(windows.shape) / BLOCK + _NARROWING_CYCLES:
            return by_level(_tiled(layer, narrow, "narrow", kernel), body, ["plain", "narrow", "bytes"])
    return body


def _tiled(
    layer: Layer, tiles: PlainTiles | DspTiles | VectorTiles | DepthTiles, table: str, kernel: Kernel
) -> list[str]:
    windows, pool, source = layer.windows, layer.pool, "from"
    kernel.reads(table, Tensor.constant(tiles.constants()))
    head, inputs = [f"const int32_t *constants = {table};"], math.prod(windows.shape)
    if tiles.takes_bytes:
        kernel.temporary("bytes", inputs // 2 + 1)
        head, source = [*head, f"canc_narrow((uint8_t *)bytes, from, {inputs});"], "(const uint8_t *)bytes"
    width = windows.places[1] * layer.outputs
    results = windows.shape[0] * windows.places[0] * width
    if pool is None or (not kernel.is_scalar and results <= _LARGEST_UNPOOLED):
        to = kernel.temporary("unpooled", results) if pool else "to"
        body = [
            *over_rows(windows, layer.outputs, tiles.row(), source, to),
            *kernel.look_up(layer.table, to, to, results),
        ]
        return [*head, *body, *(over_rows(pool.windows, layer.outputs, pool_row(pool, kernel), to) if pool else [])]

    (rows, places), height = pool.windows.places, pool.windows.size[0]
    strip = kernel.temporary("strip", height * width)
    first = f"image * {inputs // windows.shape[0]} + (row * {pool.windows.strides[0]} + line) * {windows.steps[0]}"
    line = [f"const __auto_type in = {source} + {first};", f"canc_level *out = {strip} + line * {width};", *tiles.row()]
    body = [
        *loop("line", height, *line, rolled=True),
        *kernel.look_up(layer.table, strip, strip, height * width),
        *block("", [f"canc_level *in = {strip}, *out = to;", *pool_row(pool, kernel)]),
        f"to += {places * layer.outputs};",
    ]
    return [*head, *loop("image", windows.shape[0], *loop("row", rows, *body, rolled=True), rolled=True)]
