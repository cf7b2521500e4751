"""Options that several subcommands share."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from canc_runtime.errors import CancError
from canc_runtime.read_options import ColumnRole, NumberBase, ReadOptions, TimeUnit
from canc_targets.target import HOST

BEFORE_ANY_LOG = -4e12
LOG_OPTIONS = ("channel", "drop_channel", "column", *vars(ReadOptions()))


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument("--target", "-t", default=HOST, help=f"one of `canc targets`, or a .toml file; default: {HOST}")


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=Path, metavar="DIR", help="default: build/NAME-TARGET")


def add_spec(parser: ArgumentParser) -> None:
    parser.add_argument("spec", type=Path)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_override,
        metavar="NAME=VALUE",
        help="override a setting or an argument for this run, such as trees.depth=4",
    )


def _override(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise ArgumentTypeError("write NAME=VALUE, such as alarm.false_alarms=2/h")
    return name.strip(), value


def add_training(parser: ArgumentParser) -> None:
    add_spec(parser)
    add_target(parser)
    add_cache_and_quiet(parser)


def add_cache_and_quiet(parser: ArgumentParser) -> None:
    parser.add_argument("--no-cache", dest="cache", action="store_false", help="train again even if nothing changed")
    parser.add_argument("--quiet", "-q", action="store_true", help="show no progress")


def add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading logs", "All but the first are for CSV and Parquet files that are unclear."
    )
    group.add_argument("--skip-damage", action="store_true", help="report unreadable lines and go on")
    group.add_argument(
        "--column", action="append", default=[], type=_column, metavar="ROLE=NAME", help="such as id=Frame, or id=2"
    )
    group.add_argument("--id-base", choices=get_args(NumberBase))
    group.add_argument("--data-base", choices=get_args(NumberBase))
    group.add_argument("--time-unit", choices=get_args(TimeUnit))
    group.add_argument("--time-format", metavar="CODES", help="for dates, such as '%%d/%%m/%%Y %%H:%%M:%%S%%.f'")


def reading_options(options: Namespace) -> ReadOptions:
    settings = {name: getattr(options, name) for name in vars(ReadOptions()) if name != "columns"}
    return ReadOptions(dict(options.column), **settings)


def add_channels(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--channel", action="append", default=[], type=_channel, metavar="NAME=BUS", help="where a log channel belongs"
    )
    parser.add_argument("--drop-channel", action="append", default=[], metavar="NAME", help="leave its frames unjudged")


def channel_options(options: Namespace) -> dict[str, str | None]:
    return dict(options.channel) | dict.fromkeys(options.drop_channel)


def first_given(options: Namespace, names: Iterable[str]) -> str | None:
    """As it is spelled on the command line."""
    return next((f"--{name.replace('_', '-')}" for name in names if getattr(options, name, None)), None)


def refuse_options_for_frames(options: Namespace, artifact: Path) -> None:
    if option := first_given(options, ("mode", *LOG_OPTIONS)):
        raise CancError(f"{option} is for logs of frames, and {artifact} holds a bare model")


def add_keep(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        type=_kept,
        metavar="COLUMN=VALUE",
        help="take only these rows of a table",
    )


def keep_options(options: Namespace) -> dict[str, list[str]]:
    return {column: [value for own, value in options.keep if own == column] for column, _ in options.keep}


def _kept(text: str) -> tuple[str, str]:
    column, _, value = text.partition("=")
    if not column or not value:
        raise ArgumentTypeError("write COLUMN=VALUE, such as cell=B0018")
    return column.lower(), value


def add_replay(parser: ArgumentParser, needs_log: bool = True) -> None:
    parser.add_argument("artifact", type=Path, metavar="DIR")
    parser.add_argument("log", type=Path, metavar="LOG", nargs=None if needs_log else "?")
    parser.add_argument(
        "--mode",
        action="append",
        default=[],
        type=_mode,
        metavar="[TIME=]NAME",
        help="set a vehicle mode, as firmware would",
    )
    add_channels(parser)
    add_reading(parser)


def _mode(text: str) -> tuple[float, str]:
    match = re.fullmatch(r"(?:(-?\d{1,12}(?:\.\d+)?)=)?([\w-]+)", text)
    if not match:
        raise ArgumentTypeError("write NAME, or TIME=NAME with seconds on the log's clock")
    return float(match[1] or BEFORE_ANY_LOG), match[2].lower()


def dbc_files(arguments: list[str]) -> dict[str, list[Path]]:
    """The files of each `[CHANNEL=]FILE`, by channel or by ""."""
    named = [text.split("=", 1) if "=" in text and not Path(text).exists() else ("", text) for text in arguments]
    return {channel: [Path(file) for own, file in named if own == channel] for channel, _ in named}


def _channel(text: str) -> tuple[str, str]:
    channel, _, bus = text.partition("=")
    if not channel or not bus:
        raise ArgumentTypeError("write NAME=BUS, such as vcan0=powertrain")
    return channel, bus


def _column(text: str) -> tuple[str, str | int]:
    role, _, name = text.partition("=")
    if role not in get_args(ColumnRole) or not name:
        raise ArgumentTypeError(f"write ROLE=NAME, with one of {', '.join(get_args(ColumnRole))}")
    return role, int(name) if name.isdecimal() else name
