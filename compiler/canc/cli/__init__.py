"""The `canc` command. One module a subcommand, each importing its libraries only when it runs."""

from __future__ import annotations

import argparse
import gc
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from canc.cli import (
    build,
    check,
    compile,
    convert,
    diff,
    eval,
    explain,
    fleet,
    generate,
    init,
    inspect,
    keygen,
    pack,
    run,
    signatures,
    simulate,
    targets,
    terminal,
    test,
    tune,
)
from canc_runtime.errors import CancError, Note

_COMMANDS = (
    init,
    check,
    tune,
    build,
    compile,
    run,
    explain,
    eval,
    test,
    diff,
    inspect,
    convert,
    signatures,
    simulate,
    generate,
    targets,
    terminal,
    keygen,
    pack,
    fleet,
)
_USER_ERROR, _BUG, _INTERRUPTED, _CLOSED_PIPE = 2, 70, 130, 141
_OBJECTS_BETWEEN_SWEEPS = 200_000


def run_process() -> int:
    """The process's entry. Most of its objects are libraries' and last to the end, so sweeping them is wasted time."""
    gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="canc", description="A compiler for CAN-bus intrusion detectors.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.__name__.rpartition(".")[2], help=command.__doc__, description=command.__doc__
        )
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute)
    options = parser.parse_args(arguments)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)  # so that temporary folders are removed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name from a log may not fit the terminal's encoding
    try:
        with warnings.catch_warnings(action="always", category=Note):
            warnings.showwarning = _show_warning
            status = options.execute(options)
        sys.stdout.flush()
    except CancError as error:
        return _fail(error.report(), _USER_ERROR)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return _CLOSED_PIPE
    except OSError as error:
        return _fail(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", _USER_ERROR)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except Exception:  # noqa: BLE001
        return _fail(f"{traceback.format_exc()}\nThis is a bug in canc, not in your input. Please report it.", _BUG)
    return status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"note: {message}", file=sys.stderr)


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
