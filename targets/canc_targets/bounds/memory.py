"""Loads and stores. Flash and the stack are followed; all other memory can hold anything at any time."""

from __future__ import annotations

from typing import Any

import numpy as np

from canc_targets.bounds.image import Image, UnboundedError
from canc_targets.bounds.state import State
from canc_targets.bounds.values import (
    ON_STACK,
    STACK_BOTTOM,
    STACK_TOP,
    Cases,
    Value,
    compute,
    is_from_stack,
    remaining,
    unknown,
    within_mask,
)


class Memory:
    def __init__(self, image: Image) -> None:
        self._image = image
        self.fixed_bytes: dict[int, Value] = {}  # of arguments that do not change during the call
        self.highest_touched = 0  # on the stack

    def load(self, state: State, address: Any, size: int) -> Value:
        mask = (1 << 8 * size) - 1
        if type(address) is int:
            if address + size <= len(self._image.flash):
                return self._image.read(address, size)
            if STACK_BOTTOM <= address <= STACK_TOP:
                self.highest_touched = max(self.highest_touched, address)
                word, shift = state.stack.get(address & ~3), 8 * (address & 3)
                if size == 4:
                    return None if shift else word
                if isinstance(word, int | Cases) and shift + 8 * size <= 32:
                    return compute(lambda bits, _: bits >> shift & mask, word, 0, state.possible)
            elif size == 1 and address in self.fixed_bytes:
                self.highest_touched = STACK_TOP  # a caller may have narrowed it, so no other can share the result
                return self.fixed_bytes[address]
        elif is_from_stack(address):
            words = self._words(state, address, size)
            if size == 4 and any(is_from_stack(state.stack[word]) for word in words):
                return ON_STACK
        elif address is not None and remaining(address, state.possible).max() + size <= len(self._image.flash):
            values = self._image.bytes.take(address.values, mode="clip").astype(np.int64)
            for byte in range(1, size):
                values |= self._image.bytes.take(address.values + byte, mode="clip").astype(np.int64) << 8 * byte
            return Cases(address.choice, values)
        return within_mask(mask) if size == 1 else None

    def store(self, state: State, address: Any, size: int, value: Value) -> None:
        if not is_from_stack(address):
            if type(value) is int and is_from_stack(value):
                raise UnboundedError("an address on the stack is stored outside it")
        elif type(address) is int:
            self.highest_touched = max(self.highest_touched, address + size - 1)
            for word in range(address & ~3, address + size, 4):
                state.stack.pop(word, None)
            if size == 4 and not address & 3 and value is not None:
                state.stack[address] = value
        else:
            for word in self._words(state, address, size):
                state.stack[word] = unknown(state.stack[word], value)

    def _words(self, state: State, address: Any, size: int) -> list[int]:
        """The known words that an access at an uncertain address on the stack may touch."""
        self.highest_touched = STACK_TOP
        if address is ON_STACK:
            return list(state.stack)
        starts = remaining(address, state.possible).tolist()
        return list({word for start in starts for word in range(start & ~3, start + size, 4)} & state.stack.keys())
