"""Print a compiled detector's alarms on a log or a live bus, or a model's predictions for a table."""

from __future__ import annotations

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import canc_runtime
from canc.cli.displays import reading_progress
from canc.cli.event_lines import add_idsm, event_lines
from canc.cli.joining import add_updates, check_updates, joined
from canc.cli.live import LIVE_OPTIONS, add_live, listen
from canc.cli.options import (
    BEFORE_ANY_LOG,
    LOG_OPTIONS,
    add_keep,
    add_replay,
    channel_options,
    first_given,
    keep_options,
    reading_options,
    refuse_options_for_frames,
)
from canc.wording import counted
from canc_runtime.errors import CancError, Note
from canc_runtime.files import refuse_overwriting_input, replacing

if TYPE_CHECKING:
    import polars as pl

    from canc_fleet.terminal import Terminal


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--verdicts", type=Path, metavar="OUT.csv", help="write one row for each frame or prediction")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each event")
    add_idsm(parser)
    add_keep(parser)
    add_replay(parser, needs_log=False)
    add_live(parser)
    add_updates(parser)


def execute(options: Namespace) -> None:
    _check_source(options)
    check_updates(options)
    artifact = canc_runtime.load(options.artifact)
    if options.verdicts:
        own = (options.artifact / name for name in ("manifest.json", *artifact.manifest["files"]))
        refuse_overwriting_input(
            options.verdicts, *filter(None, [options.log, options.token, options.ca]), *options.pack, *own
        )
    if options.idsm and "src/canc_idsm.h" not in artifact.manifest["files"]:
        raise CancError(f"--idsm needs a detector that this version of canc built, and {options.artifact} is not one")
    if (options.pack or options.fleet) and artifact.manifest["kind"] != "detector":
        raise CancError(f"--pack and --fleet are for a detector, and {options.artifact} holds a bare model")
    if options.bus:
        with joined(artifact, options) as terminal:
            listen(artifact, options, terminal)
    elif options.keep and "table" not in artifact.manifest:
        raise CancError(f"--keep picks rows for a model trained on tables, and {options.artifact} is not one")
    elif artifact.manifest["kind"] == "model":
        refuse_options_for_frames(options, options.artifact)
        _write(artifact.predict_table(options.log, keep_options(options)), options)
    else:
        with joined(artifact, options) as terminal:
            _replay(artifact, options, terminal)


def _check_source(options: Namespace) -> None:
    if bool(options.bus) == bool(options.log):
        raise CancError("give either a LOG or --bus INTERFACE:CHANNEL")
    if option := first_given(options, ("keep", *LOG_OPTIONS) if options.bus else LIVE_OPTIONS):
        raise CancError(f"{option} is only for {'a log' if options.bus else '--bus'}")


def _write(results: pl.DataFrame, options: Namespace) -> None:
    from canc_runtime.tables import spreadsheet_safe

    if options.verdicts:
        with replacing(options.verdicts) as file:
            spreadsheet_safe(results).write_csv(file)
    else:
        print(results.write_ndjson() if options.json else spreadsheet_safe(results).write_csv(), end="")


def _replay(artifact: canc_runtime.Artifact, options: Namespace, terminal: Terminal | None) -> None:
    from canc.inspection.watch import watch_clock
    from canc_runtime.verdicts import write_verdicts

    line = event_lines(artifact, options)
    frames = alerted = alarms = 0
    channels: set[str] = set()
    times: list[float] = []

    def noted(chunks: Iterable[canc_runtime.Frames]) -> Iterator[canc_runtime.Frames]:
        for chunk in chunks:
            channels.update(chunk.buses)
            times.extend((chunk.time_us[0] / 1e6, chunk.time_us[-1] / 1e6))
            yield chunk

    with (
        replacing(options.verdicts) if options.verdicts else nullcontext() as verdicts,
        reading_progress(options.log) as progress,
    ):
        chunks = canc_runtime.read_chunks(options.log, reading_options(options), progress=progress)
        stream = terminal.stream if terminal else partial(artifact.stream, packs=options.pack)
        for result in stream(
            watch_clock(noted(chunks), str(options.log)),
            channel_options(options),
            dict(options.mode),
            exact_scores=bool(verdicts),
        ):
            for event in result.events:
                print(line(event))
            if verdicts:
                write_verdicts(result, verdicts, header=not frames)
            frames += len(result.frames)
            alerted += int(result.alerted.sum())
            alarms += len(result.alarms)
    sys.stdout.flush()
    for channel in channel_options(options).keys() - channels:
        warnings.warn(f"the log has no channel {channel}; it has {', '.join(sorted(channels))}", Note, stacklevel=1)
    for time, mode in options.mode:
        if time != BEFORE_ANY_LOG and not min(times) <= time <= max(times):
            span = f"{min(times):.6f} to {max(times):.6f}"
            warnings.warn(f"mode {mode} is set at {time:g} s, and the log runs from {span}", Note, stacklevel=1)
    places = artifact.manifest["channels"] | channel_options(options)
    dropped = sorted(channel for channel in channels if places.get(channel, channel) is None)
    unjudged = f" (those on {', '.join(dropped)} not judged)" if dropped else ""
    print(f"{frames:,} frames{unjudged}, {alerted:,} judged attacks, {counted(alarms, 'alarm')}", file=sys.stderr)
