"""Train a spec's detector and compile it for a target."""

from argparse import ArgumentParser, Namespace

import canc
from canc.cli.displays import shown_progress
from canc.cli.options import add_output, add_training
from canc.cli.summary import summarise
from canc.phases import PHASES


def add_arguments(parser: ArgumentParser) -> None:
    add_training(parser)
    parser.set_defaults(target=None)  # so that a budget for another target is pointed out
    add_output(parser)
    parser.add_argument("--stop-at", choices=PHASES, default=PHASES[-1], help="stop after this phase and print it")


def execute(options: Namespace) -> None:
    spec = canc.check(options.spec, dict(options.set))
    with shown_progress(options.quiet) as progress:
        result = canc.build_until(
            options.stop_at, spec, options.target, options.output, progress=progress, cache=options.cache
        )
    print(summarise(result) if options.stop_at == PHASES[-1] else result)
