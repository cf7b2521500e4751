"""Write a spec that learns from your logs, or copy an example."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_reading, dbc_files, reading_options
from canc.starter_examples import EXAMPLES
from canc_runtime.errors import CancError
from canc_runtime.read_options import ReadOptions

_DEFAULT_SPEC = "detector.canspec"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="*", default=[], type=Path, metavar="LOG", help="a file, a folder or a pattern in quotes")
    add("--output", "-o", type=Path, metavar="SPEC", help=f"default: {_DEFAULT_SPEC}, or an example's name")
    add("--force", action="store_true", help="replace SPEC if it exists")
    add("--dbc", action="append", default=[], metavar="[CHANNEL=]FILE", help="for one or every channel")
    add("--drop-channel", action="append", default=[], metavar="NAME", help="leave this channel out")
    add("--example", choices=list(EXAMPLES), metavar="NAME", help="copy an example, which needs no logs")
    add("--list-examples", action="store_true", help="print their names")
    add_reading(parser)


def execute(options: Namespace) -> None:
    if options.list_examples:
        width = max(map(len, EXAMPLES))
        print("\n".join(f"{name:{width}}  {summary}" for name, summary in EXAMPLES.items()))
        return
    written = _copy_example(options) if options.example else _learn_from_logs(options)
    then = "" if written.is_dir() else f" Next: canc build {shlex.quote(str(written))} --target cortex-m7"
    print(f"Wrote {written}.{then}")


def _copy_example(options: Namespace) -> Path:
    if options.logs or options.dbc or options.drop_channel or reading_options(options) != ReadOptions():
        raise CancError("an example brings its own data; give either --example, or logs and their options")
    return canc.init_example(options.example, options.output, force=options.force)


def _learn_from_logs(options: Namespace) -> Path:
    if not options.logs:
        raise CancError("name at least one log to learn from, or try `canc init --example quickstart`")
    return canc.init(
        options.logs,
        options.output or _DEFAULT_SPEC,
        dbc=dbc_files(options.dbc),
        drop_channels=options.drop_channel,
        options=reading_options(options),
        force=options.force,
    )
