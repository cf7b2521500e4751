"""Writing frames to a format that cannot hold all of them, and saying what was changed."""

from __future__ import annotations

import itertools
import re
import warnings
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import Note
from canc_runtime.frames import Frames
from canc_runtime.logs.rows import channel_name


class Fitting:
    """Fits one log's frames to a format, and keeps count of what does not fit."""

    def __init__(self, format: str):
        self._format = format
        self._numbers: dict[str, int] = {}
        self._words: dict[str, str] = {}
        self._losses: Counter[str] = Counter()

    def channels(self, frames: Frames) -> NDArray[np.uint16]:
        """Numbers from 1. `can0` keeps its place, and any other name takes the first that is free."""
        used = [frames.buses[code] for code in np.unique(frames.bus)]
        own = {name: int(name[3:]) for name in used if re.fullmatch("can(0|[1-9][0-9]{0,3})", name)}
        for name in sorted(used, key=lambda name: name not in own):
            if name not in self._numbers:
                choices = itertools.chain([own.get(name, 0)], itertools.count())
                self._numbers[name] = next(number for number in choices if number not in self._numbers.values())
        return np.array([self._numbers.get(name, 0) + 1 for name in frames.buses], np.uint16)[frames.bus]

    def channel_words(self, frames: Frames) -> list[str]:
        """For each of `frames.buses`, a name in printable ASCII with no space. No two channels share one."""
        words = {name: re.sub(r"[^!-~]", "_", name) for name in frames.buses}
        for name in sorted(words, key=lambda name: words[name] != name):
            if name not in self._words:
                choices = itertools.chain([words[name]], (f"{words[name]}{n}" for n in itertools.count(2)))
                self._words[name] = next(word for word in choices if word not in self._words.values())
        return [self._words[name] for name in frames.buses]

    def elapsed_us(self, frames: Frames, start_us: int) -> NDArray[np.int64]:
        self.lose("times before the log's start, which were set to the start", frames.time_us < start_us)
        return np.maximum(frames.time_us - start_us, 0)

    def lose(self, what: str, affected: NDArray[np.bool_]) -> None:
        self._losses[what] += int(affected.sum())

    def note(self, what: str) -> None:
        warnings.warn(f"{self._format} cannot hold {what}", Note, stacklevel=2)

    def report(self) -> None:
        names = self._words | {old: channel_name(number) for old, number in self._numbers.items()}
        if renamed := [f"{old} becomes {new}" for old, new in names.items() if old != new]:
            self.note(f"channel names: {', '.join(renamed)}")
        for what, count in (+self._losses).items():
            self.note(f"{what} ({count:,} of the frames)")
