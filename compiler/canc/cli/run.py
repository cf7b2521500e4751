"""Replay a log through a compiled detector and print its alarms."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

import canc_runtime
from canc.cli.options import add_replay, channel_options, reading_options, reading_progress
from canc_runtime.files import refuse_overwriting_input, replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--verdicts", type=Path, metavar="OUT.csv", help="write one row for each frame")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each event")
    add_replay(parser)


def execute(options: Namespace) -> None:
    from canc.inspection.watch import watch_clock
    from canc_runtime.verdicts import write_verdicts

    artifact = canc_runtime.load(options.artifact)
    if options.verdicts:
        own = (options.artifact / name for name in ("manifest.json", *artifact.manifest["files"]))
        refuse_overwriting_input(options.verdicts, options.log, *own)
    frames = alerted = alarms = 0
    with (
        replacing(options.verdicts) if options.verdicts else nullcontext() as verdicts,
        reading_progress(options.log) as progress,
    ):
        chunks = canc_runtime.read_chunks(options.log, reading_options(options), progress=progress)
        for result in artifact.stream(
            watch_clock(chunks, str(options.log)), channel_options(options), dict(options.mode)
        ):
            for event in result.events:
                print(json.dumps(event.to_json()) if options.json else event)
            if verdicts:
                write_verdicts(result, verdicts, header=not frames)
            frames += len(result.frames)
            alerted += int(result.alerted.sum())
            alarms += len(result.alarms)
    sys.stdout.flush()
    print(f"{frames:,} frames, {alerted:,} judged attacks, {alarms:,} alarms", file=sys.stderr)
