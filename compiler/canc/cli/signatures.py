"""Derive signatures from logs of attacks, or try signatures on attack-free logs."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from canc.cli.options import add_channels, add_reading, channel_options, reading_options

_MINE = "Derive signatures from labelled frames or from a detector's alarms."
_TRY = "Run signatures over attack-free logs, and exit 1 if any matches."


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    mine = actions.add_parser("mine", help=_MINE, description=_MINE)
    mine.add_argument("logs", type=Path, nargs="+", metavar="LOG", help="with attacks")
    mine.add_argument("--output", "-o", type=Path, metavar="FILE", help="add the signatures to this .cansig file")
    mine.add_argument("--alarms", action="store_true", help="mine the artifact's alarms even where a log has labels")
    mine.add_argument("--class", dest="attack", metavar="NAME", help="in place of the labels' or the alarms' own")
    mine.add_argument("--json", action="store_true", help="print one JSON document")
    add_caution(mine)
    tried = actions.add_parser("try", help=_TRY, description=_TRY)
    tried.add_argument("file", type=Path, metavar="FILE")
    for own, action in ((mine, _mine), (tried, _try)):
        own.add_argument(
            "--normal", type=Path, nargs="+", action="extend", required=True, metavar="LOG", help="attack-free logs"
        )
        own.add_argument("--artifact", type=Path, metavar="DIR", help="the detector whose buses and alarms to use")
        add_channels(own)
        add_reading(own)
        own.set_defaults(action=action)


def add_caution(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("evidence that a signature needs")
    group.add_argument("--margin", type=int, metavar="BITS", help="from attack-free payloads; default: 3")
    group.add_argument("--min-frames", type=int, metavar="N", help="that it must cover; default: 5")
    group.add_argument("--trust", action="store_const", const=True, help="take alarms to be as sure as labels")


def caution_options(options: Namespace) -> dict[str, Any]:
    return {name: value for name in ("margin", "min_frames", "trust") if (value := getattr(options, name)) is not None}


def execute(options: Namespace) -> int:
    return options.action(options)


def _mine(options: Namespace) -> int:
    from canc.mining.logs import mine
    from canc.signatures.writer import append_signatures, held_signatures

    output = options.output
    mined = mine(
        options.logs,
        options.normal,
        options.artifact,
        alarms=options.alarms,
        known=held_signatures(output) if output else [],
        attack=options.attack,
        channels=channel_options(options),
        options=reading_options(options),
        **caution_options(options),
    )
    comments = {candidate.signature.name: candidate.summary for candidate in mined.candidates}
    added = append_signatures(output, mined.signatures, comments) if output and mined.candidates else []
    print(json.dumps(mined.to_json(), indent=2) if options.json else mined)
    if output and not options.json:
        print(f"Added {len(added)} to {output}." if added else f"Nothing to add to {output}.")
    return 0


def _try(options: Namespace) -> int:
    from canc.mining.trying import try_signatures

    settings: dict[str, Any] = {"channels": channel_options(options), "options": reading_options(options)}
    trial = try_signatures(options.file, options.normal, options.artifact, **settings)
    print(trial)
    return int(bool(trial.matches))
