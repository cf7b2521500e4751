"""An inspection as text for a terminal of 120 columns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from canc.inspection.bus import ENOUGH_FRAMES
from canc.inspection.clock import Finding
from canc.inspection.results import BusReport, IdReport, LogReport, SignalReport
from canc.inspection.streams import MAX_STREAMS
from canc.spreading.logs import Failure, failure_lines
from canc.wording import counted, duration
from canc_runtime.frames import CLASSIC_BYTES, format_id

_WIDTH = 120
_MAX_ROWS = 400
_ROW = "  {:>8}  {:>11}  {:<12}  {:>8}  {:>8}  {:>6}  {:<23}  {}"
_HEADER = _ROW.format("ID", "frames", "kind", "period", "jitter", "bytes", "changing bits", "").rstrip()
_CHANNEL_ROW = "  {:<12}  {:>11}  {:>6}  {:>10}"
_DETAIL = " " * 12


def render(logs: Sequence[LogReport], failed: Sequence[Failure]) -> str:
    blocks = [*map(_log_lines, logs), failure_lines(len(logs), failed)]
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _log_lines(log: LogReport) -> Iterator[str]:
    yield f"{log.path}: {counted(log.frames, 'frame')}"
    if log.attack_frames:
        yield _item("Attacks", ", ".join(f"{count:,} {name}" for name, count in log.attack_frames.items()))
    yield from _clock_lines(log.clock)
    if len(log.buses) > 1:
        yield from ("", *_overview(log.buses))
    for bus in log.buses:
        yield ""
        yield from _bus_lines(bus)


def _overview(buses: Iterable[BusReport]) -> Iterator[str]:
    """Which channels matter, and which a DBC is for, before hundreds of lines on their IDs."""
    yield _CHANNEL_ROW.format("Channel", "frames", "IDs", "in the DBC")
    for bus in buses:
        named = sum(entry.name is not None for entry in bus.ids)
        yield _CHANNEL_ROW.format(bus.name, f"{bus.frames:,}", f"{len(bus.ids):,}", named or "-")


def _bus_lines(bus: BusReport) -> Iterator[str]:
    rate = f", {bus.frames_per_second:,.1f} a second" if bus.frames_per_second else ""
    yield (
        f"{bus.name}: {counted(bus.frames, 'frame')} in {duration(bus.duration_us)}{rate}; "
        f"{counted(len(bus.ids), 'ID')}; {counted(bus.error_frames, 'error frame')}"
    )
    yield _item("Load", describe_load(bus))
    verdict = "No fault found." if bus.frames >= ENOUGH_FRAMES else "Too few frames to judge."
    yield from _clock_lines(bus.clock) or [_item("Clock", verdict)]
    if bus.ids:
        yield from ("", _HEADER)
    busiest = set(sorted(bus.ids, key=lambda entry: -entry.count)[:_MAX_ROWS])
    for entry in filter(busiest.__contains__, bus.ids):
        yield from _id_lines(entry)
    if len(bus.ids) > _MAX_ROWS:
        yield f"  ... and {counted(len(bus.ids) - _MAX_ROWS, 'rarer ID')}, which --json lists"
    if bus.unlisted_frames:
        yield f"  ... and {counted(bus.unlisted_frames, 'frame')} of IDs past the limit of {MAX_STREAMS:,} in a log"


def describe_load(bus: BusReport) -> str:
    if bus.bitrate is None:
        return "The bit rate cannot be told from these times; give it with --bit-rate."
    if bus.mean_load is None:
        return "Cannot be told: no time passes."
    text = f"{bus.mean_load:.1%} on average"
    if bus.peak_load is not None:
        text += f", {bus.peak_load:.1%} in the busiest second,"
    text += f" at {bus.bitrate / 1000:g} kbit/s"
    if bus.bitrate_is_estimate:
        text += " (an estimate; set it with --bit-rate)"
    if bus.fd_frames:
        return f"{text}. FD frames are counted as if they kept this rate, so the true load may be lower."
    if bus.mean_load > 1:
        return f"{text}. That is impossible, so the bit rate or the clock is wrong."
    return f"{text}."


def _clock_lines(findings: Iterable[Finding]) -> list[str]:
    return [_item("CLOCK!" if finding.is_serious else "Clock", finding.text) for finding in findings]


def _item(title: str, text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=f"  {title:<9}", subsequent_indent=" " * 11)


def _id_lines(entry: IdReport) -> Iterator[str]:
    masks = [byte.replace("00", "..") for byte in textwrap.wrap(entry.changing_bits, 2)]
    mask_lines = [" ".join(masks[start : start + CLASSIC_BYTES]) for start in range(0, len(masks) or 1, CLASSIC_BYTES)]
    counts = (("FD", entry.fd_frames), ("remote", entry.remote_frames), ("attack", entry.attack_frames))
    notes = [name if count == entry.count else f"{count:,} {name}" for name, count in counts if count]
    lengths = f"{entry.lengths[0]}-{entry.lengths[-1]}" if entry.lengths[1:] else "".join(map(str, entry.lengths))
    times = ("" if time is None else duration(time) for time in (entry.period_us, entry.jitter_us))
    id = format_id(entry.id, entry.extended)
    yield _ROW.format(id, f"{entry.count:,}", entry.kind, *times, lengths, mask_lines[0], ", ".join(notes)).rstrip()
    yield from (_ROW.format(*[""] * 6, line, "").rstrip() for line in mask_lines[1:])
    if entry.name:
        yield _DETAIL + entry.name + (f", every {duration(entry.cycle_us)} by the DBC" if entry.cycle_us else "")
        yield from (f"{_DETAIL}  {signal.name:<40}  {_range(signal, entry.count)}" for signal in entry.signals)


def _range(signal: SignalReport, frames: int) -> str:
    if not signal.count:
        return "never present"
    values = " to ".join(f"{value:.10g}" for value in dict.fromkeys((signal.minimum, signal.maximum)))
    return f"{values} {signal.unit}".rstrip() + (f", in {counted(signal.count, 'frame')}" * (signal.count < frames))
