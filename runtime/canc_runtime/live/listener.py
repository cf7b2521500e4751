"""Feeding the frames of several interfaces to one detector, in order of time."""

from __future__ import annotations

import heapq
import math
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

from canc_runtime.errors import CancError, Note
from canc_runtime.events import Event
from canc_runtime.frames import SECOND
from canc_runtime.live.clock import HostClock
from canc_runtime.live.interfaces import Adapter, to_frames
from canc_runtime.live.receiver import Receiver
from canc_runtime.replay import Replay, Result

_TICK_SECONDS = 0.02
_FIRST_FRAME_WITHIN = 2 * SECOND


@dataclass(frozen=True)
class Update:
    events: list[Event]  # as soon as they are raised
    results: list[Result]  # once no later frame can change their verdicts; they hold no events


class Listener:
    """Open it with `with`, then iterate: it gives an `Update` about every 20 ms, until `stop` or its duration ends."""

    def __init__(
        self,
        replay: Replay,
        buses: Sequence[str],
        adapters: Mapping[str, Adapter],
        queue_frames: int,
        duration: float | None,
    ) -> None:
        if queue_frames < 1:
            raise CancError(f"the queue must hold at least one frame, not {queue_frames}")
        if duration is not None and not duration > 0:
            raise CancError(f"the duration must be more than 0 seconds, not {duration:g}")
        self.replay, self._buses, self._host = replay, buses, HostClock()
        self.receivers = [
            Receiver(adapter, name, buses.index(name), queue_frames, self._host) for name, adapter in adapters.items()
        ]
        self._duration = duration or math.inf
        self._stopping = False
        self._opened_at: int | None = None
        self._fed_until = math.inf  # before the first frame there is nothing to poll for
        self._counted_at = 0
        self._told: dict[tuple[str, str], int] = {}

    def __enter__(self) -> Self:
        if self._opened_at is not None:
            raise CancError("a listener runs once; call listen again")
        try:
            for receiver in self.receivers:
                receiver.start()
                if caveat := receiver.adapter.caveat():
                    warnings.warn(caveat, Note, stacklevel=2)
        except BaseException:
            self._close()
            raise
        self._opened_at = self._host()
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def stop(self) -> None:
        """End the iteration after one more update, which has all that is left. Any thread or signal may call this."""
        self._stopping = True

    @property
    def seconds(self) -> float:
        """Since the interfaces were opened."""
        if self._opened_at is None:
            raise CancError("open the listener first: `with detector.listen(...) as listener`")
        return (self._host() - self._opened_at) / SECOND

    def __iter__(self) -> Iterator[Update]:
        while self.seconds < self._duration and not self._stopping:
            time.sleep(_TICK_SECONDS)
            horizon = min(receiver.horizon() for receiver in self.receivers)
            self._feed(horizon)
            if horizon > self._fed_until:
                self.replay.wait_until(horizon)
                self._fed_until = horizon
            yield Update(self._events(last=False), list(self.replay.settled()))
        self._close()
        self._feed(math.inf)
        self.replay.finish()
        yield Update(self._events(last=True), list(self.replay.settled()))

    def _close(self) -> None:
        self.stop()
        for receiver in self.receivers:
            receiver.stop()
        for receiver in self.receivers:
            receiver.join()

    def _feed(self, until: float) -> None:
        rows = list(heapq.merge(*(receiver.take(until) for receiver in self.receivers), key=itemgetter(0)))
        if rows or until == math.inf:  # a run without frames still ends in a result
            self.replay.extend(to_frames(rows, self._buses))
        if rows:
            self._fed_until = rows[-1][0]

    def _events(self, last: bool) -> list[Event]:
        events = self.replay.take_events()
        for receiver in self.receivers:
            while receiver.notices:
                events.append(_status(receiver, *receiver.notices.popleft()))
        if last or self._host() - self._counted_at >= SECOND:
            self._counted_at = self._host()
            events += [event for receiver in self.receivers for event in self._counted(receiver)]
        return sorted(events, key=lambda event: event.time_us)

    def _counted(self, receiver: Receiver) -> Iterator[Event]:
        """What may happen with every frame is told once a second."""
        unheard = not receiver.frames and self.seconds * SECOND > _FIRST_FRAME_WITHIN
        for rule, total, unit, sentence in (
            ("frames_dropped", receiver.dropped, "frames", "{:,} frames came faster than they could be judged"),
            ("clock_jumped", receiver.clock.jumps, "jumps", "the interface's clock jumped; the host's bridges the gap"),
            ("no_frames", int(unheard), "", "nothing has arrived yet; check the channel and the bit rate"),
        ):
            if (count := total - self._told.get((receiver.name, rule), 0)) > 0:
                self._told[receiver.name, rule] = total
                yield _status(receiver, receiver.clock.now(self._host()), rule, sentence.format(count), count, unit)


def place_adapters(
    adapters: Sequence[Adapter], buses: Sequence[str], channels: Mapping[str, str | None]
) -> dict[str, Adapter]:
    """Each adapter by its bus. One with no bus is refused, since all its frames would raise alarms."""
    if not adapters:
        raise CancError("name at least one bus, such as socketcan:can0")
    placed: dict[str, Adapter] = {}
    for adapter in adapters:
        name = adapter.name or (buses[0] if len(buses) == 1 else adapter.channel)
        bus = channels.get(name) or name
        if bus not in buses:
            raise CancError(f"the detector has no bus {bus}; write NAME={adapter}, with one of {', '.join(buses)}")
        if bus in placed:
            raise CancError(f"{placed[bus]} and {adapter} are both on the detector's bus {bus}, which takes one")
        placed[bus] = adapter
    return placed


def _status(receiver: Receiver, time_us: int, rule: str, message: str, count: int = 0, unit: str = "") -> Event:
    return Event(
        time_us=time_us,
        kind="status",
        rule=rule,
        bus=receiver.name,
        id=None,
        name=None,
        stage=None,
        verdict=None,
        observed=count,
        limit=0,
        unit=unit,
        frames=0,
        message=message,
    )
