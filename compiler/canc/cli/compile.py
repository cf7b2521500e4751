"""Compile one ONNX model for a target."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_output, add_target
from canc.cli.summary import summarise


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    add_target(parser)
    add_output(parser)
    parser.add_argument("--prefix", default="model", help="the C function is PREFIX_predict; default: model")
    parser.add_argument("--flash", type=_size, metavar="SIZE", help="fail above this, such as 64KiB")
    parser.add_argument("--ram", type=_size, metavar="SIZE", help="fail above this")


def execute(options: Namespace) -> None:
    artifact = canc.compile(
        options.model, options.target, options.output, prefix=options.prefix, flash=options.flash, ram=options.ram
    )
    print(summarise(artifact))


def _size(text: str) -> int:
    from canc.language.arguments import SIZE

    match = re.fullmatch(rf"([1-9]\d*) ?({'|'.join(SIZE.units)})?", text)
    if not match:
        raise ArgumentTypeError(f"write a size like 64KiB, with one of {', '.join(SIZE.units)}")
    return int(int(match[1]) * SIZE.units[match[2] or "B"])
