"""Find every mistake in a spec or a signature file, without training."""

from argparse import ArgumentParser, Namespace

import canc
from canc.cli.options import add_spec


def add_arguments(parser: ArgumentParser) -> None:
    add_spec(parser)


def execute(options: Namespace) -> None:
    if options.spec.suffix.lower() == ".cansig" and not options.set:
        from canc.signatures.reader import read_signatures

        read_signatures(options.spec)
    else:
        canc.check(options.spec, dict(options.set))
    print(f"{options.spec}: no mistakes")
