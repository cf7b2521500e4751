"""Finding which IDs carry diagnostics, whatever their numbers suggest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.protocols.addressing import CUSTOMARY_IDS, is_reserved_for_diagnostics
from canc.protocols.diagnostic import CONSECUTIVE, FIRST, FLOW_CONTROL, SHAPES, SINGLE, WELL_FORMED_SHARE, shapes
from canc.protocols.services import NEGATIVE_RESPONSE, RESPONSE_BIT, SERVICES
from canc_runtime.frames import CLASSIC_BYTES, SECOND, Frames, split_stream

_RESPONSE_WITHIN_US = 250_000
# Lower ones are OBD's, which keeps to the reserved IDs, and look like any small number.
_TELLING_SERVICES = [code for code in SERVICES.values() if code >= 0x10]
_FEWEST_ORDINARY_FRAMES, _SHORTEST_ORDINARY_US = 3, 2 * SECOND
_FEWEST_PERIODIC_FRAMES, _PERIOD_TOLERANCE = 3, 0.2


@dataclass(frozen=True, eq=False)
class IsoTpView:
    """One stream's frames, read as if they were ISO-TP."""

    frames: Frames

    @cached_property
    def _aligned(self) -> NDArray[np.uint8]:
        """The payloads' starts, with FD single frames spelled like classic ones."""
        data = self.frames.data[:, :CLASSIC_BYTES].copy()
        escaped = (self.frames.length > CLASSIC_BYTES) & (data[:, 0] == 0) & (data[:, 1] > 0)
        data[escaped, :-1] = data[escaped, 1:]
        data[escaped, 0] = data[escaped, 0].clip(max=CLASSIC_BYTES - 1)
        return data

    @cached_property
    def _shapes(self) -> NDArray[np.uint8]:
        found = shapes(self._aligned)
        return np.where((found == SINGLE) & (self._aligned[:, 0] >= self.frames.length), 0, found).astype(np.uint8)

    @cached_property
    def well_formed_share(self) -> float:
        counts = np.bincount(self._shapes, minlength=SHAPES)
        # A first byte that merely stays in one of these ranges makes no transfer.
        transfers = counts[FIRST] + counts[CONSECUTIVE] if counts[FIRST] and counts[CONSECUTIVE] else 0
        return float(counts[SINGLE] + counts[FLOW_CONTROL] + transfers) / len(self.frames)

    @cached_property
    def messages(self) -> tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.uint8]]:
        """The time, service and second byte of each message that starts here."""
        rows = np.flatnonzero((self._shapes == SINGLE) | (self._shapes == FIRST))
        start = np.where(self._shapes[rows] == SINGLE, 1, 2)
        return self.frames.time_us[rows], self._aligned[rows, start], self._aligned[rows, start + 1]

    @property
    def is_periodic(self) -> bool:
        if len(self.frames) < _FEWEST_PERIODIC_FRAMES:
            return False
        gaps = np.diff(self.frames.time_us)
        return bool(np.mean(np.abs(gaps - np.median(gaps)) <= _PERIOD_TOLERANCE * np.median(gaps)) > 0.5)

    def answers(self, requester: IsoTpView) -> bool:
        """Whether most of this stream's messages respond to the service that the other has just asked for."""
        (times, services, seconds), (asked_at, asked, arguments) = self.messages, requester.messages
        if not len(times) or not len(asked):
            return False
        latest = np.searchsorted(asked_at, times, side="right") - 1
        service, argument = asked[latest], arguments[latest]
        # The service byte alone matches by chance between ordinary messages, so the next byte must be echoed too.
        accepts = (services == service | RESPONSE_BIT) & ((seconds ^ argument) & 0x7F == 0)
        declines = (services == NEGATIVE_RESPONSE) & (seconds == service)
        is_response = (latest >= 0) & np.isin(service, _TELLING_SERVICES) & (accepts | declines)
        return bool(np.mean(is_response & (times - asked_at[latest] <= _RESPONSE_WITHIN_US)) > 0.5)

    @property
    def is_a_tester(self) -> bool:
        """Judged without responses, so a periodic stream must be nothing but a tester's keep-alive."""
        _, services, seconds = self.messages
        if not len(services):
            return False
        if self.is_periodic:
            return bool(np.all((services == SERVICES["tester_present"]) & (seconds & 0x7F == 0)))
        return bool(np.isin(services, _TELLING_SERVICES).all())


def recognise(streams: Mapping[int, Frames]) -> tuple[set[int], set[int]]:
    """Of one bus's streams, those that are diagnostic but not reserved, and those that are reserved but ordinary."""
    views = {stream: IsoTpView(frames) for stream, frames in streams.items()}
    reserved = {stream for stream in views if is_reserved_for_diagnostics(*split_stream(stream)[1:])}
    ordinary = {stream for stream in reserved if _is_ordinary(views[stream])}
    candidates = {stream: view for stream, view in views.items() if view.well_formed_share >= WELL_FORMED_SHARE}
    diagnostic = set()
    for stream, view in candidates.items():
        _, extended, id = split_stream(stream)
        if not extended and id in CUSTOMARY_IDS and view.is_a_tester:
            diagnostic.add(stream)
        if requesters := [other for other, asking in candidates.items() if other != stream and view.answers(asking)]:
            diagnostic.update([stream, *requesters])
    return diagnostic - reserved, ordinary


def _is_ordinary(view: IsoTpView) -> bool:
    lasting = len(view.frames) >= _FEWEST_ORDINARY_FRAMES and view.frames.duration_us >= _SHORTEST_ORDINARY_US
    return lasting and view.well_formed_share < 0.5
