"""Each command on a small and a large input: `python -m benchmarks.every_command ATTACK_FREE_LOG`."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks import report
from benchmarks.commands import measure, write_long_log
from tests.onnx_models import mlp

_CANC = Path(sys.executable).with_name("canc")


@dataclass(frozen=True)
class Size:
    frames: int
    seconds: int
    entries: int  # `message` blocks, and signatures
    units: int


SIZES = {"small": Size(100_000, 30, 10, 16), "large": Size(5_000_000, 1500, 1000, 512)}
# In order, since later ones read what earlier ones write.
COMMANDS = [
    "targets",
    "keygen fleet",
    "simulate --seconds {seconds} -o simulated.log",
    "convert drive.log drive.parquet",
    "inspect drive.log",
    "inspect drive.log --report bus.html",
    "inject drive.log --attacks flood spoof -o attacked.csv",
    "init drive.log -o car.canspec",
    "check long.canspec",
    "fmt long.canspec",
    "build car.canspec -o car",
    "build car.canspec --target cortex-m7 -o device",
    "test car.canspec",
    "run car attacked.csv",
    "explain car attacked.csv",
    "eval car attacked.csv",
    "eval car attacked.csv --report eval.html",
    "diff car car attacked.csv",
    "generate trees.canspec attacks -o generated.csv",
    "tune trees.canspec --trials 2",
    "compile model.onnx --target cortex-m7 -o model",
    "signatures mine attacked.csv --normal drive.log",
    "signatures try known.cansig --normal drive.log",
    "build updatable.canspec -o updatable",
    "pack updatable known.cansig --key fleet.key -o known.canpack",
]


def write_inputs(capture: Path, size: Size) -> None:
    write_long_log(capture, Path("drive.log"), size.frames)
    onnx.save(mlp([64, size.units, size.units // 2, 4]), "model.onnx")
    numbers, data = range(size.entries), 'canspec 1\ndata { train = "drive.log" }\n'
    texts = {
        "long.canspec": f"{data}detector rules = profile()\n"
        + "".join(f"message {n:#x} {{period=20 ms,burst=3}}\n" for n in numbers),
        "trees.canspec": f"{data}generator attacks = inject([flood, fuzz])\n"
        "detector trees = fields([id, gap]) |> xgboost(rounds = range(5, 20), augment = [attacks])\n",
        "updatable.canspec": "canspec 1\ndata { train = simulate(10 s) }\n"
        f"detector known = signatures(capacity = {size.entries})\n"
        'updates { variant = "car", keys = ["fleet.pub"] }\n',
        "known.cansig": "cansig 1\n"
        + "".join(f'signature "s{n}" {{ class = spoof, id = {n:#x}, payload = "FE ED FA CE" }}\n' for n in numbers),
    }
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=lambda text: Path(text).resolve())
    capture = parser.parse_args().capture
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for label, size in SIZES.items():
            (root / label).mkdir()
            with contextlib.chdir(root / label):
                write_inputs(capture, size)
        print(report.heading(["`canc`", *(f"{label.title()}: s, MiB" for label in SIZES)]))
        for command in COMMANDS:
            cells = []
            for label, size in SIZES.items():
                with contextlib.chdir(root / label):
                    seconds, peak = measure(root / "cache", _CANC, *shlex.split(command.format(**vars(size))))
                cells.append(f"{seconds:.1f}, {peak:,.0f}")
            print(report.row([f"`{command.replace('{seconds}', 'N')}`", *cells]), flush=True)


if __name__ == "__main__":
    main()
