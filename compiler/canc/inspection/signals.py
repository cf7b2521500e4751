"""The range of values that each signal of a message has taken."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.inspection.results import SignalReport
from canc.payload.database import Message


class SignalRanges:
    def __init__(self, message: Message) -> None:
        self.message = message
        self._reports = [SignalReport(signal.name, signal.unit, 0, None, None) for signal in message.signals]

    def add(self, data: NDArray[np.uint8], length: NDArray[np.uint8]) -> None:
        for index, values in enumerate(self.message.decode(data, length).values()):
            seen, present = self._reports[index], values[np.isfinite(values)]
            if len(present):
                low = present.min() if seen.minimum is None else present.min(initial=seen.minimum)
                high = present.max() if seen.maximum is None else present.max(initial=seen.maximum)
                self._reports[index] = SignalReport(
                    seen.name, seen.unit, seen.count + len(present), float(low), float(high)
                )

    def reports(self) -> tuple[SignalReport, ...]:
        return tuple(self._reports)
