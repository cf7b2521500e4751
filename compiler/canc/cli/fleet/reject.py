"""Turn candidates down. Mining does not bring them back."""

from argparse import ArgumentParser, Namespace

from canc.cli.fleet.options import add_decision, decide_each


def add_arguments(parser: ArgumentParser) -> None:
    add_decision(parser)


def execute(options: Namespace) -> None:
    decide_each(options, lambda fleet, number: fleet.reject(number, options.reason))
