"""Matching the channels of a log to the buses of a detector."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import CancError, LogError, Note
from canc_runtime.frames import MAX_NAMES, Frames

Channels = Mapping[str, str | None]  # each channel's bus, or None to drop it


class BusMap:
    """A channel goes where `channels` says, or to the bus of its own name. A lone channel goes to a lone bus.

    Any other channel gets a number past the detector's buses, where every ID is unknown.
    """

    def __init__(self, buses: Sequence[str], channels: Channels | None = None) -> None:
        self._known, self._names = len(buses), list(buses)
        self._channels = {**{bus: bus for bus in buses}, **(channels or {})}
        self._started = False
        if unknown := [bus for bus in self._channels.values() if bus is not None and bus not in buses]:
            raise CancError(f"the detector has no bus {unknown[0]}; it has {', '.join(buses)}")

    def assign(self, frames: Frames) -> Frames:
        """Renumber the frames' buses. Dropped frames stay, on a bus past the detector's: see `kept`."""
        wanted = [name for name in frames.buses if self._channels.get(name, name) is not None]
        if not self._started and len(wanted) == self._known == 1:
            self._channels.setdefault(wanted[0], self._names[0])
        self._started = self._started or bool(wanted)
        numbers = np.array([self._number(name) for name in frames.buses], np.uint8)
        unchanged = np.array_equal(numbers, np.arange(len(numbers)))
        return replace(frames, bus=frames.bus if unchanged else numbers[frames.bus], buses=tuple(self._names))

    def kept(self, assigned: Frames) -> NDArray[np.bool_] | None:
        """Which of these frames are not on a dropped channel; None if all."""
        keep = np.array([n < self._known or name not in self._channels for n, name in enumerate(assigned.buses)])
        return None if keep.all() else keep[assigned.bus]

    def _number(self, channel: str) -> int:
        if bus := self._channels.get(channel):
            return self._names.index(bus)
        if channel not in self._names[self._known :]:
            if len(self._names) == MAX_NAMES:
                raise LogError(f"the log has more than {MAX_NAMES} channels, which is canc's limit")
            if channel not in self._channels:
                warnings.warn(
                    f"channel {channel} is none of the detector's buses ({', '.join(self._names[: self._known])}), so "
                    f"all its IDs are unknown; pass --channel {channel}=BUS or --drop-channel {channel}",
                    Note,
                    stacklevel=2,
                )
            self._names.append(channel)
        return self._names.index(channel, self._known)


def without_channels(frames: Frames, dropped: Sequence[str]) -> Frames:
    """The frames of the other channels, with no trace of the dropped ones in `buses`."""
    keep = np.array([name not in dropped for name in frames.buses])
    if keep.all():
        return frames
    kept = frames[keep[frames.bus]]
    names = tuple(name for name in frames.buses if name not in dropped)
    return replace(kept, bus=(np.cumsum(keep) - 1).astype(np.uint8)[kept.bus], buses=names)
