"""Serve an editor over stdin and stdout, with the Language Server Protocol."""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from canc_runtime.extras import require


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Your editor starts this command. docs/editors.md has the set-up."


def execute(options: Namespace) -> int:
    require("lsp")
    from canc.editing.server import serve

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # an exception would wait for the thread on stdin
        signal.signal(ending, signal.SIG_DFL)
    # The protocol gets stdout to itself, and whatever else is printed goes to the editor's log.
    with suppress(BrokenPipeError), os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        return 0 if serve(sys.stdin.buffer, replies) else 1
    return 1
