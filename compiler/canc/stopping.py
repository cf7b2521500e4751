"""When training by epochs ends, and which epoch it keeps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

from canc_runtime.errors import ModelError

State = TypeVar("State")


@dataclass
class EarlyStopping(Generic[State]):
    best: State
    patience: int  # in epochs
    least_gain: float = 0
    best_epoch: int = 0
    best_loss: float = math.inf

    def stops_after(self, epoch: int, state: State, loss: float) -> bool:
        if loss < self.best_loss - self.least_gain:
            self.best, self.best_epoch, self.best_loss = state, epoch, loss
        return epoch - self.best_epoch >= self.patience


def diverged(epoch: int, sign: str) -> ModelError:
    return ModelError(f"training diverged in epoch {epoch}: {sign}; lower `learning_rate`")
