"""Release a pack that was signed by an outside tool or by `canc pack`, or whose upload failed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from canc.cli.fleet.options import add_archive, add_artifact, add_server, connect, say
from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc_fleet.messages import Release


def add_arguments(parser: ArgumentParser) -> None:
    add_artifact(parser)
    parser.add_argument("pack", type=Path, metavar="PACK", help="with --signature, the file from `sign --unsigned`")
    parser.add_argument("--signature", type=Path, metavar="FILE", help="the outside tool's")
    parser.add_argument("--replace-keys", action="store_true", help="make the server trust only the artifact's keys")
    add_archive(parser)
    add_server(parser)


def execute(options: Namespace) -> None:
    from canc.packing.signing import finish_pack, is_draft
    from canc.releasing.publishing import check_next, publish
    from canc_runtime.packs import read_pack_file, read_signature

    data = read_pack_file(options.pack)
    if options.signature:
        data = finish_pack(options.artifact, data, read_signature(options.signature))
    elif is_draft(data):
        raise CancError(f"{options.pack} is not signed yet; give its --signature FILE")
    with connect(options) as fleet:
        check_next(fleet, options.artifact, data, archive=options.archive)
        announce(publish(fleet, options.artifact, data, archive=options.archive, replace_keys=options.replace_keys))


def announce(release: Release) -> None:
    from canc_runtime.packs import Rank

    say(f"Released {Rank(*release.rank)} to {release.variant}: {release.size:,} bytes.")
