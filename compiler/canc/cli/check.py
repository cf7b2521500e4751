"""Find every mistake in a spec, without training."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("spec", type=Path)


def execute(options: Namespace) -> None:
    canc.check(options.spec)
    print(f"{options.spec}: no mistakes")
