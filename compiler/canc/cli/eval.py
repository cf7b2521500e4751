"""Measure a compiled detector on logs, beside a baseline of known IDs and gaps, or a model on tables."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
import canc_runtime
from canc.cli.displays import reading_progress
from canc.cli.options import (
    add_channels,
    add_keep,
    add_reading,
    channel_options,
    keep_options,
    reading_options,
    refuse_options_for_frames,
)
from canc.cli.spreading import add_logs, add_spreading, print_result, spreading_options
from canc_runtime.errors import CancError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, metavar="DIR")
    add_logs(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a self-contained web page")
    add_keep(parser)
    add_channels(parser)
    add_spreading(parser)
    add_reading(parser)


def execute(options: Namespace) -> None:
    print_result(lambda: _evaluate(options), options.json)


def _evaluate(options: Namespace) -> object:
    artifact = canc_runtime.load(options.artifact)
    if "table" in artifact.manifest:
        refuse_options_for_frames(options, options.artifact)
        if options.scheduler:
            raise CancError("tables are evaluated in this process; leave out --scheduler")
        return canc.eval_tables(artifact, options.logs, keep=keep_options(options), report=options.report)
    if options.keep:
        raise CancError(f"`keep` picks rows for a model trained on tables, and {artifact.folder} is not one")
    return canc.eval(
        artifact,
        options.logs,
        channels=channel_options(options),
        options=reading_options(options),
        report=options.report,
        progress=reading_progress,
        **spreading_options(options),
    )
