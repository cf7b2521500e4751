"""argparse, with grouped commands, suggestions for typing mistakes, and options allowed between positionals."""

from __future__ import annotations

import difflib
import sys
from argparse import PARSER, Action, ArgumentError, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import ModuleType
from typing import Any

import canc


class CommandParser(ArgumentParser):
    """Subparsers are of this class too."""

    _groups: Mapping[str, Mapping[str, str]] = {}
    _intermixing = False

    def add_commands(self, groups: Mapping[str, Sequence[ModuleType]]) -> None:
        """Each module has `add_arguments`, and `execute` unless it adds commands. Its docstring is its help."""
        self._groups = {title: {_name(m): m.__doc__ or "" for m in modules} for title, modules in groups.items()}
        subparsers = self.add_subparsers(required=True, metavar="COMMAND")
        for module in chain.from_iterable(groups.values()):
            subparser = subparsers.add_parser(_name(module), help=module.__doc__, description=module.__doc__)
            subparser.set_defaults(execute=getattr(module, "execute", None))
            module.add_arguments(subparser)

    def format_help(self) -> str:
        if not self._groups:
            return super().format_help()
        formatter = RawDescriptionHelpFormatter(self.prog)
        formatter.add_usage(self.usage, self._actions, [])
        formatter.add_text(self.description)
        sections = {
            title: [Action([], name, help=purpose) for name, purpose in commands.items()]
            for title, commands in self._groups.items()
        }
        for title, actions in (sections | {"Options": [a for a in self._actions if a.option_strings]}).items():
            formatter.start_section(title)
            formatter.add_arguments(actions)
            formatter.end_section()
        formatter.add_text(self.epilog)
        return formatter.format_help()

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> tuple[Any, list[str]]:
        words = list(sys.argv[1:] if args is None else args)
        if not words and self.commands():
            self.exit(2, self.format_help())
        # Intermixed parsing calls this method again, takes no subcommands, and on Python 3.11 loses a `--`.
        if self._intermixing or self.commands() or "--" in words:
            return super().parse_known_args(words, namespace)
        self._intermixing = True
        try:
            options, unknown = self.parse_known_intermixed_args(words, namespace)
        finally:
            self._intermixing = False
        if unknown:  # said here, so that the usage shown is the subcommand's
            hint = _hint(unknown[0].partition("=")[0], self._option_string_actions) if unknown[0][:1] == "-" else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return options, []

    def _check_value(self, action: Action, value: Any) -> None:
        if action.nargs == PARSER and value not in self.commands():
            hint = _hint(value, self.commands()) or f"; `{self.prog} --help` lists them"
            raise ArgumentError(None, f"there is no command `{value}`{hint}")
        super()._check_value(action, value)

    def commands(self) -> dict[str, CommandParser]:
        return next((action.choices for action in self._actions if isinstance(action.choices, dict)), {})

    def all_arguments(self) -> Iterator[Action]:
        """Its own, and those of its commands at any depth."""
        yield from self._actions
        for command in self.commands().values():
            yield from command.all_arguments()


class ShowVersion(Action):
    """argparse's own action wants the version up front, and looking it up would slow every command."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        print(f"canc {canc.__version__}")
        parser.exit()


def _name(command: ModuleType) -> str:
    return getattr(command, "NAME", command.__name__.rpartition(".")[2])


def _hint(word: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean `{match}`?" for match in difflib.get_close_matches(word, known, n=1))
