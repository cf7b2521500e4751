"""Small detectors and models that between them use every part of the C that canc writes."""

from __future__ import annotations

import functools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from canc.building import build_until
from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.emit.placement import placed_files
from canc.emit.sources import GoldenSamples, Sources, model_sources
from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc.package.artifact import model_entries
from canc.package.binary import build_binary
from canc.quantize.model import quantize
from canc.signatures.table import encode_table
from canc.traffic.simulator import simulate
from canc_runtime import Frames, write_log
from canc_runtime.frames import EXTENDED, SECOND
from canc_runtime.packs import SIGNATURE_BYTES, Endorsement, Section, SectionType, bytes_to_sign
from canc_targets.target import find_target
from tests.onnx_models import Builder
from tests.test_lower_lookups import MODELS as LOOKUPS
from tests.test_tree_code import random_classifier
from tests.test_trees import as_model
from tests.updatable import key_folder

_SIGNATURES = """cansig 1
signature "spoof" { class = spoof, id = 0x0D0, payload = "?? FF" }
signature "flood" { class = flood, id = 0x000, more_than = 20, within = 10 ms }
signature "flash" { class = spoof, within = 2 s, sequence = [pattern(0x7E0, "02 10 02"), pattern(0x7E0, "?? 27")] }
"""
_COMMON = """canspec 1
data { train = "train.log", validate = "validate.log" }
generator attacks = inject([fuzz, spoof])
detector rules = profile()
"""
DETECTORS = {
    "front": """
detector known = signatures("known.cansig", capacity = 4)
detector protocol = protocols(allow = [reads, service(session_control, [1, 3])], ids = [0x720], sessions = 2)
detector physics = plausibility(rules, budget = 30000)
detector trees = residuals(rules) |> xgboost(rounds = 2, depth = 2, augment = [attacks])
updates { variant = "front", keys = ["root.pub"], limits = true }
generator fuzzing = inject(fuzz)
detector watch = signals(2) |> window(2) |> xgboost(rounds = 1, depth = 2, augment = [fuzzing])
cascade {
  known: alert if broken
  protocol: alert if broken
  protocol: pass if clean
  rules: alert if broken
  physics: alert if broken
  watch: alert if score > 0.5
  rules: pass if clean
  trees: alert if score > 0.5
}""",
    "rear": """
detector known = signatures("known.cansig", capacity = 4)
detector trees = fields([id, length, payload]) |> xgboost(rounds = 2, depth = 2, augment = [attacks])
detector images = bits([gap, id]) |> window(2) |> xgboost(rounds = 1, depth = 2, augment = [attacks])
cascade {
  known: alert if broken
  rules: alert if broken
  trees: alert if score > 0.5
  images: alert if score > 0.5
}""",
}


def drive(seconds: int, seed: int) -> Frames:
    """A simulated vehicle, and a J1939 engine that claims its address."""
    ids = [0x18EEFF00, *[0x0CF00400, 0x18FEF100, 0x18FEEE00, 0x18FEF200] * seconds]
    times = np.arange(len(ids)) * SECOND // 4
    vehicle = simulate(seconds, seed, ecus=3)
    engine = Frames.of(times, ids, [[0x39, 0x30, 0x20, 1, 0, 0, 0, 0x10]] * len(ids), flags=EXTENDED)
    return Frames.concatenate([vehicle, engine]).sorted_by_time()


@functools.cache
def _detectors() -> list[Detector]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "known.cansig").write_text(_SIGNATURES)
        shutil.copy(key_folder() / "root.pub", folder)
        for seed, split in enumerate(("train", "validate")):
            write_log(drive(20, seed), folder / f"{split}.log")
        for prefix, stages in DETECTORS.items():
            (folder / f"{prefix}.canspec").write_text(f'{_COMMON}build {{ prefix = "{prefix}" }}{stages}\n')
        return [build_until("train", folder / f"{prefix}.canspec").detector for prefix in DETECTORS]


def front_pack() -> bytes:
    """The built-in signatures, the first of them in shadow. Its signature is zeros."""
    front = _detectors()[0]
    stage, updates = front.rule_stages["known"], front.interface["updates"]
    first, *others = stage.signatures
    table = encode_table(stage, [first.model_copy(update={"shadow": True}), *others], front.interface["buses"])
    section = Section(SectionType.SIGNATURES, front.interface["stages"].index("known"), table)
    return bytes_to_sign(Endorsement(), 1, updates["variant"], updates["layout"], [section]) + bytes(SIGNATURE_BYTES)


def _sequence() -> onnx.ModelProto:
    b = Builder([1, 3, 14])
    x = b.node("MaxPool", b.node("Relu", b.conv("x", 3, 5, [3])), kernel_shape=[2], strides=[2])
    x = b.node("Reshape", b.recurrent("GRU", b.node("Transpose", x, perm=[2, 0, 1]), 5, 3)[0], b.integers(6, 1, 3))
    x = b.node("Reshape", b.recurrent("LSTM", x, 3, 4)[1], b.integers(1, -1))
    return b.model(b.node("Softmax", b.dense(b.node("Tanh", b.dense(x, 4, 17)), 17, 3)))


def _image() -> onnx.ModelProto:
    b = Builder([1, 2, 8, 8])
    x = b.node("Relu", b.conv("x", 2, 5, [3, 3], pads=[1] * 4))
    x = b.node("Sigmoid", b.conv(b.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 5, 4, [1, 1]))
    x = b.node("Flatten", b.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]))
    return b.model(b.dense(b.node("Tanh", b.dense(x, 16, 9)), 9, 2))


def _formulas() -> onnx.ModelProto:
    """What TVM lowers, and the copies."""
    b = Builder([1, 6])
    size = b.node("Abs", "x")
    parts = [b.node(name, size) for name in ("Sqrt", "Log", "Exp", "Erf", "Floor", "Ceil")]
    parts += [b.node("Pow", size, b.constant(1.5)), b.node("Where", b.node("IsNaN", "x"), size, b.weights(6))]
    parts += [b.node("Cast", b.node("Less", "x", size), to=onnx.TensorProto.FLOAT), b.node("ReduceMax", "x")]
    parts += [b.node("Gather", "x", b.integers(4, 0, 1), axis=1), b.node("Pad", size, b.integers(0, 1, 0, 2))]
    return b.model(b.node("Concat", *parts, b.node("ReduceMean", "x"), axis=1))


@functools.cache
def models() -> dict[str, tuple[onnx.ModelProto, np.ndarray, Goals]]:
    networks = {"sequence": _sequence(), "image": _image(), "formulas": _formulas()}
    networks |= {f"bits_{name}": LOOKUPS[name] for name in ("mosaic", "dense")}
    found = {}
    for name, model in networks.items():
        shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
        found[name] = model, np.random.default_rng(0).normal(size=(50, *shape)).astype(np.float32), Goals()
    image, rows, goals = found["image"]
    for precision in ("int8", "int16"):
        found[precision] = quantize(image, rows, precision).model, rows, goals
    node, rows = random_classifier("halves")
    for optimize in ("speed", "size"):
        found[f"trees_{optimize}"] = as_model(node, rows.shape[1]), rows[:50], Goals(optimize, rows[:20])
    return found


@functools.cache
def sources(target: str) -> list[Sources]:
    """Of the two detectors and of every model."""
    processor = find_target(target)
    return [detector_sources(detector, processor) for detector in _detectors()] + [
        model_sources(lower_model(model, f"{name}_predict", processor, goals), name)
        for name, (model, _, goals) in models().items()
    ]


@functools.cache
def _self_tests() -> dict[str, str]:
    """One of a detector and one of a model. Each takes a whole build, so they stand for every target's."""
    found, own = {}, {one.prefix: one for one in sources("cortex-m7")}
    for one, interface in ((own["rear"], _detectors()[1].interface), (own["trees_size"], None)):
        samples = GoldenSamples(model_entries(one), {}, interface, [drive(3, seed=0)])
        with tempfile.TemporaryDirectory() as name:
            build_binary(replace(one, samples=samples), find_target("cortex-m7"), Path(name), Path(name, "objects"))
            found |= {path.name: path.read_text() for path in Path(name, "src").iterdir()}
    return found


def write_sources(target: str, folder: Path) -> list[Path]:
    """Put what a firmware compiles of them all in one folder, and list the .c files."""
    files = dict(_self_tests())
    for one in sources(target):
        placed = placed_files(one, find_target(target))
        files |= {Path(name).name: text for name, text in placed.items() if name.startswith("src/")}
    for name, text in files.items():
        (folder / name).write_text(text)
    return sorted(folder.glob("*.c"))
