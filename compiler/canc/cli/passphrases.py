"""Getting a key's passphrase, never from the command line, where other users can see it."""

import getpass
import sys
from argparse import ArgumentParser
from pathlib import Path

from canc_runtime.errors import CancError
from canc_runtime.files import read_within
from canc_runtime.text import decode


def add_passphrase_file(parser: ArgumentParser) -> None:
    parser.add_argument("--passphrase-file", type=Path, metavar="FILE", help="its first line is the key's passphrase")


def read_passphrase(file: Path | None, key: Path, *, new: bool = False) -> str:
    if file:
        return decode(read_within(file, 1 << 20, "so it is no passphrase", secret=True)).partition("\n")[0]
    if not sys.stdin.isatty():
        raise CancError(f"there is no terminal on which to ask for the passphrase of {key}; give --passphrase-file")
    try:
        passphrase = getpass.getpass(f"Passphrase for {key}: ")
        if new and getpass.getpass("Again: ") != passphrase:
            raise CancError("the two passphrases differ")
    except EOFError:
        raise CancError("no passphrase was given") from None
    return passphrase
