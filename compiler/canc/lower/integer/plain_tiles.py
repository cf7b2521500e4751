"""A row of a layer's positions in plain C, one sum at a time. Integer sums are the same in any order."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import loop, nested
from canc.lower.integer.finishing import store_result
from canc.lower.integer.steps import Layer

_WORD_BYTES = 4


class PlainTiles:
    takes_bytes = False

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def constants(self) -> NDArray[np.int32]:
        """For each output: the two words of its start or just the low one, what finishes its sum, and its weights."""
        layer, finish = self._layer, self._layer.finish
        weights = np.ascontiguousarray(layer.weights.T, np.int8 if layer.has_byte_weights else np.int16).view(np.int8)
        words = np.pad(weights, [(0, 0), (0, -weights.shape[1] % _WORD_BYTES)]).view(np.int32)
        starts = [finish.starts, finish.starts >> 32][: 1 + finish.is_wide]
        return np.column_stack([*(start.astype(np.int32) for start in starts), *finish.constants(), words])

    def row(self) -> list[str]:
        """Reads `in` and `constants`, and writes `out`."""
        layer, finish = self._layer, self._layer.finish
        loops, length = layer.runs()
        if finish.is_wide:
            number, start = "uint64_t", "(uint64_t)(uint32_t)own[1] << 32 | (uint32_t)own[0]"
            total = "(uint32_t)sum, (uint32_t)(sum >> 32)"
        else:
            number, start, total = "uint32_t", "(uint32_t)own[0]", "(int32_t)sum"
        ends = [f"own[{1 + finish.is_wide + kind}]" for kind in range(len(finish.constants()))]
        weight = "int8_t" if layer.has_byte_weights else "canc_level"
        offset = "".join(f" + tap{depth} * {step}" for depth, (_, step) in enumerate(loops))
        summing = loop("k", length, f"sum += ({number})((int32_t)x[k{offset}] * *w++);")
        summing = nested("tap", [tap.size for tap in loops], summing)
        output = [
            f"const int32_t *const own = constants + output * {self.constants().shape[1]};",
            f"const {weight} *w = (const {weight} *)(own + {1 + finish.is_wide + len(ends)});",
            f"const canc_level *const x = in + place * {layer.windows.steps[1]}{' + output' * layer.is_depthwise};",
            f"{number} sum = {start};",
            *summing,
            store_result(finish, total, ends, f"out + place * {layer.outputs} + output", "1"),
        ]
        return loop("place", layer.windows.places[1], *loop("output", layer.outputs, *output, rolled=True), rolled=True)
