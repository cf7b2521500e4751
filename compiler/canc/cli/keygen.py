"""Make an Ed25519 key pair for signing packs, or let a root key endorse a signing key for a new epoch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from canc.cli.passphrases import add_passphrase_file, read_passphrase
from canc_runtime.errors import CancError
from canc_runtime.files import create_file

_FOR_ENDORSING = ("root", "epoch", "artifact", "unsigned", "signature")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", type=Path, nargs="?", metavar="NAME", help="write NAME.key and NAME.pub")
    parser.add_argument("--endorse", type=Path, metavar="KEY.pub", help="write KEY.endorsement")
    parser.add_argument("--encrypt", action="store_true", help="ask for a passphrase to protect the new key")
    add_passphrase_file(parser)
    endorsing = parser.add_argument_group("endorsing")
    endorsing.add_argument(
        "--root", type=Path, metavar="KEY", help="its private file; for an outside signer, the public"
    )
    endorsing.add_argument("--epoch", type=int, metavar="N", help="from 1 up; it retires the keys of earlier ones")
    endorsing.add_argument("--artifact", type=Path, metavar="DIR", help="a build that trusts the root")
    outside = endorsing.add_mutually_exclusive_group()
    outside.add_argument("--unsigned", type=Path, metavar="FILE", help="write the bytes for an outside tool to sign")
    outside.add_argument("--signature", type=Path, metavar="FILE", help="that tool's signature of them")


def execute(options: Namespace) -> None:
    if bool(options.name) == bool(options.endorse):
        raise CancError("give either a NAME for a new key, or --endorse KEY.pub")
    if options.endorse:
        _endorse(options)
    else:
        _generate(options)


def _generate(options: Namespace) -> None:
    from canc_runtime.packs import fingerprint, write_key_pair

    if stray := [name for name in _FOR_ENDORSING if getattr(options, name) is not None]:
        raise CancError(f"--{stray[0]} goes with --endorse; make the key first, and then endorse its .pub")
    name = options.name.with_suffix("") if options.name.suffix in (".key", ".pub") else options.name
    if name.name in ("", ".."):
        raise CancError(f"{name} is a folder; give the key a name, such as {name / 'fleet'}")
    private, public = Path(f"{name}.key"), Path(f"{name}.pub")
    locked = options.encrypt or options.passphrase_file
    key = write_key_pair(
        private, public, read_passphrase(options.passphrase_file, private, new=True) if locked else None
    )
    print(f"Wrote {private}, which is secret, and {public}. Its fingerprint is {fingerprint(key.public)}.")


def _endorse(options: Namespace) -> None:
    from canc.packing.endorsing import draft_endorsement, endorse
    from canc_runtime.packs import read_signature

    if missing := [f"--{name}" for name in ("root", "epoch", "artifact") if getattr(options, name) is None]:
        raise CancError(f"--endorse needs {' and '.join(missing)}")
    if options.encrypt:
        raise CancError("--encrypt is for a new key, and --endorse makes none")
    artifact, key, root, epoch = options.artifact, options.endorse, options.root, options.epoch
    if options.unsigned:
        create_file(options.unsigned, draft_endorsement(artifact, key, root=root, epoch=epoch))
        print(f"Wrote {options.unsigned}. Sign it, and run this again with --signature in place of --unsigned.")
        return
    path = endorse(
        artifact,
        key,
        root=root,
        epoch=epoch,
        passphrase=lambda: read_passphrase(options.passphrase_file, root),
        signature=read_signature(options.signature) if options.signature else None,
    )
    print(f"Wrote {path}. A device that loads a pack of epoch {epoch} refuses those of earlier ones.")
