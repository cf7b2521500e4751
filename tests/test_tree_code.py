"""Tree code at the limits of its encodings, and under gcc."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from canc.export.ensemble import EnsembleWriter, Split
from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc_targets import toolchain
from canc_targets.target import Target, find_target
from tests.compiled import CompiledModel
from tests.test_trees import EDGES, NANS, as_model, run_onnxruntime

DEVICE = "cortex-m7"
WHOLE, HALVES = np.arange(600.0), np.arange(0, 300, 0.5)
ANY = np.concatenate([EDGES, np.random.default_rng(0).normal(size=600)]).astype(np.float32)
SHAPES = {  # features, trees, leaves a tree, classes, weights a leaf, thresholds, whether each tree is one chain
    "wide": (1500, 12, 30, 3, 1, ANY, False),
    "many keys": (140, 30, 40, 2, 1, ANY, False),
    "repeated splits": (2, 120, 3, 2, 1, np.array([-1.0, 0, 2.5]), False),
    "ranks": (2, 150, 16, 2, 1, ANY, False),
    "whole numbers": (14, 60, 16, 3, 3, WHOLE, False),
    "halves": (4, 8, 30, 12, 12, HALVES, False),
    "many classes": (6, 4, 30, 24, 24, ANY, False),
    "too many classes": (6, 4, 12, 70, 2, WHOLE, False),
    "chains": (9, 2, 700, 4, 1, ANY, True),
}


def random_classifier(name: str) -> tuple[onnx.NodeProto, np.ndarray]:
    features, trees, leaves, classes, weights, thresholds, is_chain = SHAPES[name]
    random, writer = np.random.default_rng(len(name)), EnsembleWriter()
    mode = "BRANCH_LT" if thresholds is WHOLE else "BRANCH_LEQ"

    def read(span: tuple[int, int]) -> Split | dict[int, float]:
        first, end = span
        if end - first == 1:
            scores = random.choice(classes, weights, replace=False).tolist() if classes > 2 else [0]
            return {score: random.choice([0, 0.25, random.normal()], p=[0.1, 0.2, 0.7]) for score in scores}
        middle = first + 1 if is_chain else int(random.integers(first + 1, end))
        bound = -3 - random.random() if is_chain else random.choice(thresholds)
        sides = (first, middle), (middle, end)
        return Split(int(random.integers(features)), [bound], *sides, random.random() < 0.4, mode)

    for _ in range(trees):
        writer.add_tree((0, leaves), read)
    values = np.float32(random.choice(thresholds, (200, features)))
    values = np.nextafter(values, values + np.float32(random.integers(-1, 2, values.shape)))
    odd = random.choice(np.float32([*EDGES, *NANS, 131072, 2e5, -3.5]), values.shape)
    rows = np.where(random.random(values.shape) < 0.2 * random.random((200, 1)) ** 2, odd, values)
    return writer.boosted("x", "y", [0.1] * (classes if classes > 2 else 1)), rows


def check(compiled: CompiledModel, node: onnx.NodeProto, rows: np.ndarray) -> None:
    labels, scores = run_onnxruntime(node, rows)
    np.testing.assert_allclose(compiled.run(rows), scores, atol=2e-5)
    best_two = np.sort(scores)[:, -2:]
    is_clear = best_two[:, 1] - best_two[:, 0] > 1e-4
    np.testing.assert_array_equal(compiled.classify(rows)[is_clear], labels[is_clear])


@pytest.mark.parametrize("name", SHAPES)
def test_any_shape_agrees_with_onnxruntime(name: str) -> None:
    node, rows = random_classifier(name)
    for goals in (Goals(usual_rows=rows[:20]), Goals("size")):
        lowered = lower_model(as_model(node, rows.shape[1]), "model", find_target(DEVICE), goals)
        check(CompiledModel(lowered, DEVICE), node, rows)


class BuiltByGcc(CompiledModel):
    def build(self, sources: list[Path], target: Target, flags: list[str]) -> Path:
        machine = ["-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-d16"]
        objects = [source.with_suffix(".o") for source in sources]
        for source, built in zip(sources, objects, strict=True):
            options = [*machine, "-std=c99", "-ffreestanding", "-ffp-contract=off", *flags]
            subprocess.run(["arm-none-eabi-gcc", *options, "-c", source, "-o", built], check=True)
        return toolchain.link(objects, target, sources[0].with_suffix(""))


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize(("name", "optimize", "level"), [("whole numbers", "speed", "-O2"), ("ranks", "size", "-Os")])
def test_gcc_builds_it(name: str, optimize: str, level: str) -> None:
    node, rows = random_classifier(name)
    lowered = lower_model(as_model(node, rows.shape[1]), "model", find_target(DEVICE), Goals(optimize, rows[:20]))
    check(BuiltByGcc(lowered, DEVICE, ["-Wall", "-Wextra", "-Werror", level]), node, rows)
