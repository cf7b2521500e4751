"""Options that several subcommands share."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canc.progress import Progress, quiet
from canc_targets.target import HOST, target_names


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument("--target", "-t", choices=target_names(), default=HOST, help=f"default: {HOST}")


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=Path, metavar="DIR", help="default: build/NAME-TARGET")


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument("spec", type=Path)
    add_target(parser)
    parser.add_argument("--no-cache", dest="cache", action="store_false", help="train again even if nothing changed")
    parser.add_argument("--quiet", "-q", action="store_true", help="show no progress")


@contextmanager
def shown_progress(silent: bool) -> Iterator[Progress]:
    """A spinner on a terminal, and one line a step elsewhere. Both go to standard error."""
    if silent:
        yield quiet
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting") as status:
            yield lambda message: status.update(Text(message))
    else:
        start = time.monotonic()
        yield lambda message: print(f"[{time.monotonic() - start:5.1f} s] {message}", file=sys.stderr)
