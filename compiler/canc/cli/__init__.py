"""The `canc` command. One module a subcommand, each importing its libraries only when it runs."""

from __future__ import annotations

import gc
import importlib
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from canc.cli.parser import CommandParser, ShowVersion
from canc_runtime.errors import CancError, Note

_GROUPS = {
    "Logs": ("inspect", "convert", "simulate", "inject", "generate"),
    "Specs": ("init", "check", "fmt", "tune"),
    "Building": ("build", "compile", "targets"),
    "Running and measuring": ("run", "explain", "eval", "test", "diff"),
    "Updates and fleets": ("signatures", "keygen", "pack", "fleet", "terminal"),
    "Your editor and shell": ("lsp", "completion"),
}
_FIRST_STEPS = """\
Start with `canc init LOG...`, or without a log, `canc init --example quickstart`.
`canc COMMAND --help` lists a command's options."""
_USER_ERROR, _BUG, _INTERRUPTED, _CLOSED_PIPE = 2, 70, 130, 141
_OBJECTS_BETWEEN_SWEEPS = 200_000


def run_process() -> int:
    """The process's entry. Most of its objects are libraries' and last to the end, so sweeping them is wasted time."""
    gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
    status = main()
    gc.freeze()
    return status


def command_parser() -> CommandParser:
    parser = CommandParser(prog="canc", description="A compiler for CAN-bus intrusion detectors.", epilog=_FIRST_STEPS)
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show canc's version and exit")
    parser.add_commands(
        {title: [importlib.import_module(f"{__name__}.{name}") for name in names] for title, names in _GROUPS.items()}
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = command_parser().parse_args(arguments)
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
