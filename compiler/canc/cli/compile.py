"""Compile one ONNX, XGBoost or LightGBM model for a target."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_output, add_target
from canc.cli.summary import summarise


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an .onnx, XGBoost .json or .ubj, or LightGBM .txt file"
    )
    add_target(parser)
    add_output(parser)
    parser.add_argument("--prefix", default="model", help="the C function is PREFIX_predict; default: model")
    parser.add_argument("--flash", type=_size, metavar="SIZE", help="fail above this, such as 64KiB")
    parser.add_argument("--ram", type=_size, metavar="SIZE", help="fail above this")
    parser.add_argument("--precision", choices=("float", "int8", "int16"), default="float", help="default: float")
    parser.add_argument("--optimize", choices=("speed", "size"), default="speed", help="default: speed")
    parser.add_argument(
        "--samples", type=Path, metavar="FILE", help="usual inputs, as .npy or a table; int8 and int16 need them"
    )


def execute(options: Namespace) -> None:
    settings = {name: getattr(options, name) for name in ("prefix", "flash", "ram", "precision", "optimize", "samples")}
    artifact = canc.compile(options.model, options.target, options.output, **settings)
    print(summarise(artifact))


def _size(text: str) -> int:
    from canc.language.arguments import SIZE

    match = re.fullmatch(rf"([1-9]\d*) ?({'|'.join(SIZE.units)})?", text)
    if not match:
        raise ArgumentTypeError(f"write a size like 64KiB, with one of {', '.join(SIZE.units)}")
    return int(int(match[1]) * SIZE.units[match[2] or "B"])
