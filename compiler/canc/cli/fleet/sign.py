"""Show the approved signatures that fit an artifact, then sign them and release them to its terminals."""

from argparse import ArgumentParser, Namespace
from functools import cache
from pathlib import Path

from canc.cli.fleet.options import add_archive, add_artifact, add_logs, add_server, connect, log_options, say
from canc.cli.fleet.publish import announce
from canc.cli.pack import add_signing, signing_options
from canc.cli.passphrases import read_passphrase
from canc_runtime.errors import CancError
from canc_runtime.files import create_file


def add_arguments(parser: ArgumentParser) -> None:
    add_artifact(parser)
    add_logs(parser, required=False)
    parser.add_argument("--untried", action="store_true", help="go without attack-free logs")
    parser.add_argument("--allow-matches", action="store_true", help="sign live signatures that match those logs")
    parser.add_argument("--confirm", metavar="CODE", help="do not ask; sign only what an earlier run showed")
    add_signing(parser)
    parser.add_argument(
        "--unsigned", type=Path, metavar="FILE", help="only write the bytes for an outside tool to sign"
    )
    add_archive(parser)
    add_server(parser)


def execute(options: Namespace) -> int:
    from canc.releasing import publish, review
    from canc_runtime.packs import read_private_key, read_public_key

    if not options.key:
        raise CancError("give --key; `canc keygen` makes one")
    if bool(options.normal) == options.untried:
        raise CancError("give either --normal LOG..., attack-free logs to try the signatures on, or --untried")
    contents = signing_options(options)
    passphrase = cache(lambda: read_passphrase(options.passphrase_file, options.key))
    public = read_public_key(options.key) if options.unsigned else read_private_key(options.key, passphrase).public
    with connect(options) as fleet:
        chosen = {"drop": contents["drop"], "limits": contents["limits"], "archive": options.archive}
        shown = review(fleet, options.artifact, options.normal, **chosen | log_options(options))
        print(shown)
        say(*shown.about_key(public, options.key, options.endorsement))
        if shown.noisy and not options.allow_matches:
            raise CancError(
                f"`{shown.noisy[0]}` would raise false alarms; retire it, approve it as shadow, or give --allow-matches"
            )
        if not _is_confirmed(shown.code, options.confirm):
            say(f"Nothing was signed. To sign exactly this without being asked, add --confirm {shown.code}")
            return 1
        if options.unsigned:
            create_file(options.unsigned, shown.draft(options.key, options.endorsement))
            then = f"canc fleet publish {options.artifact} {options.unsigned} --signature FILE"
            say(f"Wrote {options.unsigned}. Sign it, and run `{then}`.")
        else:
            data = shown.sign(options.key, passphrase, options.endorsement)
            announce(publish(fleet, options.artifact, data, archive=options.archive))
    return 0


def _is_confirmed(code: str, given: str | None) -> bool:
    if given is not None:
        if given.strip().lower() != code:
            raise CancError("that code is not this release's, so it has changed; read it above, and confirm again")
        return True
    try:
        return input("Sign this? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False
