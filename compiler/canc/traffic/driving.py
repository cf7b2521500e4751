"""A small model of a car and its driver, which gives the simulator's signals their physics."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.floating]

STEP_SECONDS = 0.02
WHEELS = ("wheel_front_left", "wheel_front_right", "wheel_rear_left", "wheel_rear_right")

_WHEELBASE, _TRACK, _STEERING_RATIO = 2.7, 1.55, 15.0
_IDLE_RPM, _SHIFT_DOWN_RPM, _SHIFT_UP_RPM = 800.0, 1300.0, 2600.0
_RPM_PER_METRE_A_SECOND = (420.0, 245.0, 165.0, 120.0, 95.0, 78.0)
_KM_PER_HOUR = 3.6


@dataclass(frozen=True)
class Quantity:
    """A measured value: its range, and the standard deviation of a sensor's noise."""

    low: float
    high: float
    noise: float


QUANTITIES = {
    "pedal": Quantity(0, 100, 0.15),  # %
    "rpm": Quantity(0, 8000, 3.0),
    "speed": Quantity(0, 250, 0.02),  # km/h, as are the wheels
    **dict.fromkeys(WHEELS, Quantity(0, 250, 0.04)),
    "steering": Quantity(-540, 540, 0.1),  # degrees, positive to the left
    "yaw": Quantity(-80, 80, 0.05),  # degrees a second
    "temperature": Quantity(-40, 160, 0.05),  # coolant, Celsius
}
STATE_BITS = {"brake": 1, "indicator": 2, "gear": 3}


def drive(seconds: float, random: np.random.Generator) -> dict[str, Series]:
    """Every quantity and state, once each `STEP_SECONDS`."""
    time = STEP_SECONDS * np.arange(int(seconds / STEP_SECONDS) + 2, dtype=np.float64)
    wanted_speed = np.maximum(_wander(time, 14, -4, 34, random) + _wander(time, 2.5, -1.5, 1.5, random), 0)
    pedal, brake, speed, rpm, gear = _follow(wanted_speed)

    # Drivers steer less as they go faster, which keeps the sideways acceleration bearable.
    steering = (_wander(time, 5, -1, 1, random) ** 3 + _wander(time, 1, -0.05, 0.05, random)) * 400
    steering /= 1 + (speed / 7) ** 2
    yaw = speed * np.tan(np.radians(steering / _STEERING_RATIO)) / _WHEELBASE
    left, right = speed - yaw * _TRACK / 2, speed + yaw * _TRACK / 2
    slip = 1 + 0.02 * pedal  # the front wheels drive
    wheels = np.array([left * slip, right * slip, left, right]) * _KM_PER_HOUR
    warming = random.uniform(0, 60) * np.exp(-np.cumsum(rpm) * STEP_SECONDS / 400_000)
    return {
        "pedal": 100 * pedal,
        "rpm": rpm,
        "speed": speed * _KM_PER_HOUR,
        **dict(zip(WHEELS, wheels, strict=True)),
        "steering": steering,
        "yaw": np.degrees(yaw),
        "temperature": 90 - warming + _wander(time, 30, -2, 2, random),
        "brake": brake,
        "indicator": 1.0 * (steering > 25) + 2.0 * (steering < -25),
        "gear": gear,
    }


def _wander(time: Series, pace: float, low: float, high: float, random: np.random.Generator) -> Series:
    """A smooth curve through random levels that lie about `pace` seconds apart."""
    count = int(2 * time[-1] / pace) + 4
    knots = np.cumsum(random.uniform(0.5, 1.5, count) * pace) - 1.5 * pace
    fraction, index = np.modf(np.interp(time, knots, np.arange(count)))
    return np.interp(index + fraction**2 * (3 - 2 * fraction), np.arange(count), random.uniform(low, high, count))


def _follow(wanted_speed: Series) -> Series:
    """Work the pedals and gears to follow a speed in m/s. The rows are pedal, brake, speed, rpm and gear."""
    speed = float(wanted_speed[0])
    top = len(_RPM_PER_METRE_A_SECOND) - 1
    gear = min(top, sum(speed * ratio > _SHIFT_UP_RPM for ratio in _RPM_PER_METRE_A_SECOND))
    pedal, rpm = 0.0, max(_IDLE_RPM, speed * _RPM_PER_METRE_A_SECOND[gear])
    rows = []
    for wanted in wanted_speed.tolist():
        drag = 0.12 + 0.0005 * speed * speed
        demand = 0.6 * (wanted - speed) + drag if wanted else -1.5
        pull = 4.0 - 0.45 * gear
        braking = min(-demand, 5.0) if demand < -0.2 else 0.0
        pedal += (min(max(demand / pull, 0.0), 1.0) - pedal) * STEP_SECONDS / 0.3
        speed = max(speed + (pedal * pull - braking - drag) * STEP_SECONDS, 0.0)
        geared = speed * _RPM_PER_METRE_A_SECOND[gear]
        if geared > _SHIFT_UP_RPM + 1200 * pedal and gear < top:
            gear += 1
        elif geared < _SHIFT_DOWN_RPM and gear > 0:
            gear -= 1
        rpm += (max(geared, _IDLE_RPM) + 300 * pedal - rpm) * STEP_SECONDS / 0.15
        rows.append((pedal, braking > 0, speed, rpm, gear + 1))
    return np.array(rows).T
