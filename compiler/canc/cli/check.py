"""Find every mistake in a spec, without training."""

from argparse import ArgumentParser, Namespace

import canc
from canc.cli.options import add_spec


def add_arguments(parser: ArgumentParser) -> None:
    add_spec(parser)


def execute(options: Namespace) -> None:
    canc.check(options.spec, dict(options.set))
    print(f"{options.spec}: no mistakes")
