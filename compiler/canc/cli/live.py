"""`canc run --bus`: a detector on live interfaces, until a signal or the duration ends it."""

from __future__ import annotations

import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from canc.cli.event_lines import event_lines
from canc_runtime.files import replacing

if TYPE_CHECKING:
    from canc_fleet.terminal import Terminal
    from canc_runtime import Artifact, Event
    from canc_runtime.live.listener import Listener

LIVE_OPTIONS = ("bit_rate", "data_bit_rate", "fd", "bus_option", "duration")


def add_live(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("live buses", "In place of LOG. canc only listens.")
    group.add_argument(
        "--bus", action="append", default=[], metavar="[NAME=]INTERFACE:CHANNEL", help="such as socketcan:can0"
    )
    group.add_argument("--bit-rate", type=int, metavar="BIT/S", help="such as 500000")
    group.add_argument("--data-bit-rate", type=int, metavar="BIT/S", help="of CAN FD's data phase; implies --fd")
    group.add_argument("--fd", action="store_true", help="open the interfaces for CAN FD")
    group.add_argument(
        "--bus-option", action="append", default=[], type=_setting, metavar="KEY=VALUE", help="passed to python-can"
    )
    group.add_argument("--duration", type=float, metavar="SECONDS", help="default: until Ctrl-C or SIGTERM")


def _setting(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key.isidentifier() or not value:
        raise ArgumentTypeError("write KEY=VALUE, such as tty_baudrate=115200")
    return key, value


def listen(artifact: Artifact, options: Namespace, terminal: Terminal | None) -> None:
    from canc_runtime.verdicts import write_verdicts

    line = event_lines(artifact, options)
    listener = artifact.listen(
        options.bus,
        bit_rate=options.bit_rate,
        data_bit_rate=options.data_bit_rate,
        fd=options.fd,
        settings=dict(options.bus_option),
        modes=dict(options.mode),
        duration=options.duration,
        exact_scores=bool(options.verdicts),
        packs=options.pack,
    )
    alerted = alarms = results = 0
    unprintable: OSError | None = None
    with ExitStack() as stack:
        verdicts = stack.enter_context(replacing(options.verdicts)) if options.verdicts else None
        stack.enter_context(_stopping_on_signals(listener))
        stack.enter_context(listener)
        print(f"listening on {', '.join(f'{r.adapter} as {r.name}' for r in listener.receivers)}", file=sys.stderr)
        show = stack.enter_context(_output(listener, line, options.json or bool(options.idsm)))
        for update in terminal.follow(listener) if terminal else listener:
            alarms += sum(event.is_alarm for event in update.events)
            for result in update.results:
                if verdicts:
                    write_verdicts(result, verdicts, header=not results)
                results += 1
                alerted += int(result.alerted.sum())
            try:
                show(update.events)
            except OSError as error:  # the reader has gone, which must not cost the verdicts
                unprintable = error
                listener.stop()
    frames, dropped, outages = (
        sum(getattr(receiver, count) for receiver in listener.receivers) for count in ("frames", "dropped", "outages")
    )
    print(
        f"{frames:,} frames in {listener.seconds:,.1f} s, {alerted:,} judged attacks, {alarms:,} alarms, "
        f"{dropped:,} frames dropped, {outages:,} outages",
        file=sys.stderr,
    )
    if unprintable:
        raise unprintable


@contextmanager
def _output(
    listener: Listener, line: Callable[[Event], str], as_lines: bool
) -> Iterator[Callable[[list[Event]], None]]:
    def print_lines(events: list[Event]) -> None:
        for event in events:
            print(line(event), flush=True)

    if as_lines or not sys.stdout.isatty():
        yield print_lines
        return
    from canc.cli.live_view import LiveView

    with LiveView(listener) as view:
        yield view.show


@contextmanager
def _stopping_on_signals(listener: Listener) -> Iterator[None]:
    endings = [s for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    before = {ending: signal.getsignal(ending) for ending in endings}

    def stop(ending: int, _: object) -> None:
        listener.stop()
        signal.signal(ending, signal.default_int_handler)  # a second one does not wait for a blocked pipe

    for ending in endings:
        signal.signal(ending, stop)
    try:
        yield
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)
