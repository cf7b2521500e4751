"""Build and sign a pack of signatures and limits for an artifact's devices, or show and verify one."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from canc.cli.options import add_channels, add_reading, channel_options, reading_options
from canc.cli.passphrases import add_passphrase_file, read_passphrase
from canc_runtime.errors import CancError
from canc_runtime.files import create_file

if TYPE_CHECKING:
    from canc.packing.limits import Newer
    from canc.packing.signing import Contents

_FOR_BUILDING = ("key", "endorsement", "shadow", "drop", "drop_all", "limits", "normal", "after", "counter")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, nargs="?", metavar="DIR", help="a build whose spec has `updates`")
    parser.add_argument("signatures", type=Path, nargs="*", default=[], metavar="CANSIG", help="signature files")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE")
    add_signing(parser)
    parser.add_argument("--shadow", type=Path, action="append", metavar="CANSIG", help="report these, with no alarm")
    parser.add_argument("--normal", type=Path, nargs="+", metavar="LOG", help="refuse a signature that matches these")
    parser.add_argument("--after", type=Path, metavar="PACK", help="the last pack; default: the one at --output")
    parser.add_argument("--counter", type=int, metavar="N", help="default: the Unix time")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--unsigned", action="store_true", help="write the bytes for an outside tool to sign")
    job.add_argument("--attach", type=Path, nargs=2, metavar=("UNSIGNED", "SIGNATURE"), help="make those a pack")
    job.add_argument("--show", type=Path, metavar="PACK", help="print it; with DIR, verify it and try loading it")
    parser.add_argument("--json", action="store_true", help="print the pack as one JSON document")
    add_channels(parser)
    add_reading(parser)


def add_signing(parser: ArgumentParser) -> None:
    """The options of every command that signs a pack."""
    parser.add_argument("--key", type=Path, help="the private key; with --unsigned, the public one")
    add_passphrase_file(parser)
    parser.add_argument("--endorsement", type=Path, metavar="FILE", help="default: the one beside the key, if any")
    dropping = parser.add_mutually_exclusive_group()
    dropping.add_argument("--drop", action="append", metavar="NAME", help="leave out this built-in signature")
    dropping.add_argument("--drop-all", action="store_const", const=True, help="leave out all the built-in signatures")
    parser.add_argument("--limits", action="append", metavar="[STAGE=]PATH", help="a newer build, or its profile file")


def signing_options(options: Namespace) -> Contents:
    return {
        "drop": options.drop_all or options.drop or False,
        "limits": _limits(options.limits or []),
        "endorsement": options.endorsement,
    }


def execute(options: Namespace) -> None:
    from canc.packing.showing import describe, summary
    from canc_runtime.packs import read_pack_file

    if options.show or options.attach:
        _refuse_contents(options)
    if not options.show and not (options.artifact and options.output):
        raise CancError("give the artifact and -o FILE, or --show PACK")
    data = read_pack_file(options.show) if options.show else _attached(options) if options.attach else _built(options)
    described = describe(data, options.artifact, unsigned=options.unsigned)
    print(json.dumps(described, indent=2) if options.json else summary(described))
    if not options.show and not options.json:
        then = f" Sign it, and give both to `canc pack {options.artifact} --attach`." if options.unsigned else ""
        print(f"Wrote {options.output}.{then}")


def _refuse_contents(options: Namespace) -> None:
    names = [*_FOR_BUILDING, *(["output"] if options.show else [])]
    stray = [f"--{name.replace('_', '-')}" for name in names if getattr(options, name) is not None]
    if stray := stray + options.signatures:
        raise CancError(f"{stray[0]} does not go with {'--show' if options.show else '--attach'}, which builds nothing")


def _attached(options: Namespace) -> bytes:
    from canc.packing.signing import finish_pack
    from canc_runtime.packs import read_pack_file, read_signature

    draft, signature = options.attach
    return finish_pack(options.artifact, read_pack_file(draft), read_signature(signature), options.output)


def _built(options: Namespace) -> bytes:
    from canc.packing.signing import draft_pack, pack

    if not options.key:
        raise CancError("give --key; `canc keygen` makes one")
    contents = signing_options(options)
    contents.update({"shadow": options.shadow or (), "after": options.after, "counter": options.counter})
    if options.normal:
        contents.update(
            {"normal": options.normal, "channels": channel_options(options), "options": reading_options(options)}
        )
    if options.unsigned:
        draft = draft_pack(options.artifact, options.signatures, key=options.key, **contents)
        create_file(options.output, draft)
        return draft
    return pack(
        options.artifact,
        options.signatures,
        options.output,
        key=options.key,
        passphrase=lambda: read_passphrase(options.passphrase_file, options.key),
        **contents,
    )


def _limits(given: list[str]) -> Newer:
    if len(given) == 1 and ("=" not in given[0] or Path(given[0]).exists()):
        return given[0]
    by_stage = {stage: path for stage, _, path in (text.partition("=") for text in given)}
    if len(by_stage) < len(given) or not all(by_stage.values()):
        raise CancError("give --limits PATH once, or --limits STAGE=PATH once for each stage")
    return by_stage
