"""Check a spec's `expect` lines on the compiled detector."""

from argparse import ArgumentParser, Namespace

import canc
from canc.cli.options import add_training, shown_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_training(parser)


def execute(options: Namespace) -> int:
    with shown_progress(options.quiet) as progress:
        report = canc.test(options.spec, options.target, progress=progress, cache=options.cache)
    print(report)
    return 0 if report.passed else 1
