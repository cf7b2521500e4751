"""Lay out specs and signature files, keeping their comments."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc

_STDIN = Path("-")
_WOULD_CHANGE, _FAILED = 1, 2


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", type=Path, nargs="*", metavar="PATH", help="files, folders, or - for standard input; default: .")
    add("--check", action="store_true", help="write nothing, and exit 1 if a file would change")
    add("--diff", action="store_true", help="as --check, and print the changes")


def execute(options: Namespace) -> int:
    from canc.formatting import files_to_format

    files = files_to_format(options.paths or ".")
    if not files:
        raise canc.CancError(f"there is no .canspec or .cansig file in {', '.join(map(str, options.paths or '.'))}")
    statuses = []
    for path in files:
        try:
            statuses.append(_format(path, options))
        except (canc.CancError, OSError) as error:  # the other files are still worth doing
            report = error.report() if isinstance(error, canc.CancError) else f"error: {path}: {error.strerror}"
            print(report, file=sys.stderr)
            statuses.append(_FAILED)
    return max(statuses)


def _format(path: Path, options: Namespace) -> int:
    from canc.formatting import format_bytes
    from canc.language.checker import MAX_SPEC_BYTES

    write = not (options.check or options.diff)
    if path != _STDIN:
        formatted = canc.fmt(path, write=write)
    elif len(saved := sys.stdin.buffer.read(MAX_SPEC_BYTES + 1)) > MAX_SPEC_BYTES:
        raise canc.CancError(f"standard input is over the limit for a spec, {MAX_SPEC_BYTES:,} bytes")
    else:
        formatted = format_bytes(saved, Path("<stdin>"))
    if write and path == _STDIN:
        sys.stdout.buffer.write(formatted.after)
    elif options.diff:
        sys.stdout.buffer.write(formatted.diff().encode(errors="surrogateescape"))
    elif formatted.changed:
        print(f"{'formatted' if write else 'would format'} {formatted.path}")
    return _WOULD_CHANGE if formatted.changed and not write else 0
