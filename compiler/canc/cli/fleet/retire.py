"""Take approved signatures out of the next release. The server keeps them."""

from argparse import ArgumentParser, Namespace

from canc.cli.fleet.options import add_decision, decide_each


def add_arguments(parser: ArgumentParser) -> None:
    add_decision(parser)


def execute(options: Namespace) -> None:
    decide_each(options, lambda fleet, number: fleet.retire(number, options.reason))
