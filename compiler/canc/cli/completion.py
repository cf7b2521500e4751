"""Print a script that completes canc's commands in your shell."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from canc_targets.target import target_names


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.epilog = "For bash, put this in ~/.bashrc: source <(canc completion bash)"


def execute(options: Namespace) -> None:
    import shtab

    from canc.cli import command_parser

    parser = command_parser()
    for argument in parser.all_arguments():
        if argument.dest in ("target", "targets"):
            argument.choices = target_names()
        elif argument.type is Path or str(argument.metavar).endswith(("FILE", "PATH", "LOG")):
            vars(argument)["complete"] = shtab.DIRECTORY if argument.metavar == "DIR" else shtab.FILE
    print(shtab.complete(parser, options.shell))
