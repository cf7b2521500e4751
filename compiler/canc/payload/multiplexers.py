"""Finding the field that says which page of signals a payload holds."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from canc.payload.fields import Field, Payloads, bit_flips

_MOST_FRAMES, _FEWEST_TURNS = 2000, 8
_MOST_PAGES = 64
_FEWEST_FLIPS = 3  # a frame, between neighbouring pages
_MOST_LEFT = 0.4  # the share of those flips that is left between two frames of one page
_PLACES = [(0, 1), (0, 2), (6, 2), (0, 3), (5, 3), (0, 4), (4, 4), (0, 8)]


def find_multiplexer(data: Payloads, taken: Collection[int] = ()) -> Field | None:
    """A small field near either end, such that a payload is much more like the last of its page than the last of all.

    `taken` holds the checksum's bit positions, which repeat with a counter as a page would.
    """
    data = data[:_MOST_FRAMES].copy()
    if len(data) < 2 * _FEWEST_TURNS or data.shape[1] < 2:
        return None
    for position in taken:
        data[:, position // 8] &= ~np.uint8(1 << position % 8)
    rates = bit_flips(data).mean(axis=0)
    best, best_left = None, _MOST_LEFT
    for byte in dict.fromkeys((0, 1, data.shape[1] - 1)):
        # Flips in the field's own byte do not count: a counter's upper bits would pass for a page's content.
        between = rates.sum() - rates[8 * byte : 8 * byte + 8].sum()
        if between < _FEWEST_FLIPS or rates[8 * byte : 8 * byte + 8].max() < 0.5:
            continue
        others = np.delete(data, byte, axis=1)
        for field in (Field(8 * byte + shift, bits) for shift, bits in _PLACES):
            pages = field.read(data)
            count = len(np.unique(pages))
            if not 2 <= count <= min(_MOST_PAGES, len(data) // _FEWEST_TURNS) or np.mean(np.diff(pages) != 0) < 0.8:
                continue
            order = np.argsort(pages, kind="stable")
            same_page = np.diff(pages[order]) == 0
            left = np.bitwise_count(others[order[1:]] ^ others[order[:-1]]).sum(axis=1)[same_page].mean() / between
            if left < best_left - 0.05 * (best is not None):
                best, best_left = field, left
    return best
