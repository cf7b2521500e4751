"""Simulated discharges of lithium cells that age. The physics is simple, and fitted to no real cell."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

_AMPERES = 2.0
_CUT_OFF_VOLTS = 2.7
_REST_SECONDS = 20.0
_SAMPLE_SECONDS = 12.0
_LONGEST_SECONDS = 4200.0
_POLARISATION_SECONDS = 120.0
_COOLING_SECONDS = 1200.0
_KELVIN_A_WATT = 16.0


def simulate_batteries(cells: int, cycles: int, seed: int) -> pl.DataFrame:
    """Each cell loses charge and gains resistance at its own pace. A cycle ends at the cut-off voltage."""
    discharges = []
    for cell in range(1, cells + 1):
        random = np.random.default_rng([seed, cell])
        new_charge, last_loss, curve = random.uniform(1.85, 2.05), random.uniform(0.2, 0.33), random.uniform(0.7, 1.3)
        new_ohms, ambient = random.uniform(0.085, 0.1), random.uniform(23, 25)
        for cycle in range(1, cycles + 1):
            loss = last_loss * (cycle / cycles) ** curve + random.normal(0, 0.004)
            discharge = _discharge(new_charge * (1 - loss), new_ohms * (1 + 1.2 * loss), ambient, random)
            discharges.append(discharge.select(pl.lit(f"sim{cell}").alias("cell"), pl.lit(cycle).alias("cycle"), "*"))
    return pl.concat(discharges)


def _discharge(charge_ah: float, ohms: float, ambient: float, random: np.random.Generator) -> pl.DataFrame:
    gaps = random.uniform(0.9, 1.1, int(_LONGEST_SECONDS / _SAMPLE_SECONDS)) * _SAMPLE_SECONDS
    time = np.cumsum(gaps) - gaps[0]
    loaded = np.maximum(time - _REST_SECONDS, 0)
    current, drawn_ah = _AMPERES * (loaded > 0), _AMPERES * loaded / 3600
    drop = current * ohms * (1.5 - 0.5 * np.exp(-loaded / _POLARISATION_SECONDS))
    voltage = _open_circuit_volts(np.maximum(1 - drawn_ah / charge_ah, 0)) - drop
    temperature = ambient + _KELVIN_A_WATT * current * drop * -np.expm1(-loaded / _COOLING_SECONDS)
    end = int(np.argmax(voltage < _CUT_OFF_VOLTS)) + 1
    columns = {
        "time": time[:end],
        "voltage": voltage[:end] + random.normal(0, 0.002, end),
        "current": -current[:end] + random.normal(0, 0.002, end),
        "temperature": temperature[:end] + random.normal(0, 0.05, end),
        "capacity": np.full(end, np.interp(-_CUT_OFF_VOLTS, -voltage[:end], drawn_ah[:end])),
    }
    return pl.DataFrame(columns)


def _open_circuit_volts(state_of_charge: NDArray[np.float64]) -> NDArray[np.float64]:
    return 3.5 + 0.6 * state_of_charge + 0.1 * state_of_charge**3 - np.exp(-15 * state_of_charge)
