"""Show, accept or reject the update that a fleet's terminal holds."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from canc_fleet.terminal import Shelf


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, purpose in (
        ("show", "list its packs, and what an update changes"),
        ("accept", "let it load the held update"),
        ("reject", "keep what it runs, and tell the server"),
    ):
        action = actions.add_parser(name, help=purpose, description=purpose)
        action.add_argument("state", type=Path, metavar="DIR", help="as given to `canc run --state`")
        if name != "show":
            action.add_argument("version", help="as `show` gives it, such as 0.0.2")


def execute(options: Namespace) -> None:
    from canc_fleet.terminal import Shelf

    shelf = Shelf(options.state)
    if options.action == "accept":
        shelf.accept(options.version)
        print(f"accepted version {options.version}; the terminal loads it at once, or when it next starts")
    elif options.action == "reject":
        shelf.reject(options.version)
        print(f"rejected version {options.version}")
    else:
        _show(shelf)


def _show(shelf: Shelf) -> None:
    from canc_runtime.packs import PackError, peek_pack
    from canc_runtime.text import printable

    running = shelf.built_in()
    if "loaded" not in shelf.newest():
        print("loaded: none, so it runs the detector's built-in signatures")
    for state, rank in shelf.listing():
        try:
            pack = peek_pack(shelf.read(state, rank))
        except PackError as error:
            print(f"{state}: version {rank}, damaged ({error})")
            continue
        print(f"{state}: version {rank} for {pack.variant}{', with profile limits' * bool(pack.limits)}")
        if state == "loaded":
            running = pack.notes
        marked = [(" " if named in running else "+", named) for named in pack.notes]
        for mark, named in marked + [("-", named) for named in running if named not in pack.notes]:
            print(printable(f"  {mark} {named.name} ({named.attack_class}{', shadow' * named.shadow})"))
        if state == "held":
            print(f"`canc terminal accept {shelf.folder} {rank}` loads it, and `reject` declines it")
    if "held" not in shelf.newest():
        print("held: none")
