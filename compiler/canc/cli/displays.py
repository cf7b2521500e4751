"""Showing the progress of a command."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from canc.progress import Progress, quiet


@contextmanager
def reading_progress(path: Path) -> Iterator[Callable[[float], None]]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(path.name), total=1)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def shown_progress(silent: bool) -> Iterator[Progress]:
    """A spinner on a terminal, and one line a step elsewhere. Both go to standard error."""
    if silent:
        yield quiet
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting") as status:
            yield lambda message: status.update(Text(message))
    else:
        start = time.monotonic()
        yield lambda message: print(f"[{time.monotonic() - start:5.1f} s] {message}", file=sys.stderr)
