"""A layer's weights in the order in which the microkernels read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc_targets.products.product import Product
from canc_targets.products.vldm import constants


def pack_bursts(product: Product, matrix: NDArray[Any], bias: NDArray[Any], widths: Sequence[int]) -> NDArray[Any]:
    """The table that canc_targets.products.vldm describes, for tiles of these widths."""
    tiles = np.hsplit(np.vstack([np.broadcast_to(bias, product.outputs), matrix]), np.cumsum(widths)[:-1])
    extras = list(constants(product).values())
    return np.concatenate([part for tile in tiles for part in (tile.ravel(), extras)], dtype=np.float32)


def pack_panels(product: Product, matrix: NDArray[Any], bias: NDArray[Any], panel: int) -> NDArray[Any]:
    """The table that canc_targets.products.vector describes, as [panel, row, lane]."""
    outputs, partials = product.outputs, product.partials
    runs = (np.broadcast_to(bias, (1, 1, outputs)), matrix.reshape(-1, product.run, outputs))
    whole = (np.pad(run, [(0, 0), (0, -run.shape[1] % partials), (0, 0)], constant_values=-0.0) for run in runs)
    rows = np.vstack([run.reshape(-1, partials, outputs) for run in whole]).transpose(0, 2, 1)
    lanes = np.pad(rows.reshape(len(rows), -1), [(0, 0), (0, -outputs * partials % panel)], constant_values=-0.0)
    return np.ascontiguousarray(lanes.reshape(len(rows), -1, panel).transpose(1, 0, 2))
