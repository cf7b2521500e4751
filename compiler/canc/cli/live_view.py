"""A live bus on a terminal: events scroll past, above a table of the buses."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Self

from rich import box
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from canc_runtime.events import Event
from canc_runtime.live.listener import Listener

_REDRAW_SECONDS = 0.5


class LiveView:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._live = Live(auto_refresh=False)
        self._alarms: Counter[str] = Counter()
        self._frames: Counter[str] = Counter()  # at the last redraw
        self._drawn_at = 0.0

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may be gone
            if self._drawn_at:
                self._redraw()
            self._live.stop()

    def show(self, events: list[Event]) -> None:
        for event in events:
            self._alarms[event.bus] += event.is_alarm
            self._live.console.print(_line(event), soft_wrap=True)
        if self._listener.seconds - self._drawn_at >= _REDRAW_SECONDS:
            self._redraw()

    def _redraw(self) -> None:
        now = self._listener.seconds
        table = Table(
            "Bus",
            "Interface",
            "State",
            *(Column(name, justify="right") for name in ("Frames/s", "Frames", "Dropped", "Alarms")),
            box=box.SIMPLE_HEAD,
            caption=f"{timedelta(seconds=int(now))}, Ctrl-C stops",
            caption_justify="left",
        )
        for receiver in self._listener.receivers:
            frames, alarms = receiver.frames, self._alarms[receiver.name]
            rate = (frames - self._frames[receiver.name]) / (now - self._drawn_at)
            self._frames[receiver.name] = frames
            state = ("lost", "red") if not receiver.connected else ("receiving", "green") if rate else ("silent", "")
            table.add_row(
                Text(receiver.name),
                Text(str(receiver.adapter)),
                Text(*state),
                f"{rate:,.0f}",
                f"{frames:,}",
                Text(f"{receiver.dropped:,}", "yellow" if receiver.dropped else ""),
                Text(f"{alarms:,}", "bold red" if alarms else ""),
            )
        self._drawn_at = now
        self._live.update(table, refresh=True)


def _line(event: Event) -> Text:
    """The line that a pipe gets, with the time of day in place of the seconds."""
    time = datetime.fromtimestamp(event.time).time().isoformat("milliseconds")
    line = Text.assemble((time, "dim"), " ", str(event).partition(" ")[2])
    line.highlight_words([event.kind.upper()], "bold red" if event.is_alarm else "yellow")
    return line
