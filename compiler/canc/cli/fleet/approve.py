"""Approve candidates. Terminals get them with the next `canc fleet sign`."""

from argparse import ArgumentParser, Namespace

from canc.cli.fleet.options import add_decision, decide_each


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--shadow", action="store_true", help="report matches, and raise no alarm")
    parser.add_argument("--priority", type=int, metavar="N", help="the higher stay when a table is full; at first 0")
    add_decision(parser)


def execute(options: Namespace) -> None:
    decide_each(options, lambda fleet, number: fleet.approve(number, options.shadow, options.reason, options.priority))
