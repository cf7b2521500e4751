"""Write a generator's labelled attack traffic, and compare it with real attacks."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.displays import shown_progress
from canc.cli.options import add_cache_and_quiet, add_spec


def add_arguments(parser: ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument("name", help="a generator in the spec")
    parser.add_argument("--output", "-o", type=Path, metavar="LOG", help="its ending picks the format")
    parser.add_argument("--seed", type=int, help="default: the spec's")
    parser.add_argument(
        "--against", choices=("validate", "test"), default="validate", help="the data whose attacks it is compared with"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_cache_and_quiet(parser)


def execute(options: Namespace) -> None:
    with shown_progress(options.quiet) as progress:
        generated = canc.generate(
            canc.check(options.spec, dict(options.set)),
            options.name,
            options.output,
            seed=options.seed,
            against=options.against,
            progress=progress,
            cache=options.cache,
        )
    print(json.dumps(generated.to_json(), indent=2) if options.json else generated)
