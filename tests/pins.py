"""Holds the shipped specs to their records in tests/records. Run it to renew them all, or only the named ones."""

import multiprocessing
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

import canc
from canc.regression.record import read_record, record_path
from canc.regression.report import Report
from canc_runtime.errors import Note

ROOT = Path(__file__).resolve().parent.parent
SPECS = sorted((ROOT / "specs").rglob("*.canspec"))
TARGETS = ("x86-64", "cortex-m7")
_EMULATED_INSTRUCTIONS = 40_000_000


def record_of(spec):
    """Not beside the spec, where it would bind everyone who tries the spec with changes of their own."""
    return ROOT / "tests/records" / record_path(spec).name


def pinned(spec, folder):
    """The spec's artifacts by target, once they have passed `canc test` and agreed with onnxruntime."""
    assert set(read_record(record_of(spec)).targets) == set(TARGETS), f"{spec.name} has no record; run `make records`"
    report = _test(spec, folder)
    # The lock gives later Pythons another XGBoost, which grows other trees than the recorded ones.
    binding = report.outcomes if sys.version_info < (3, 12) else report.of_kind("expect")
    assert Report(binding).passed, f"{report}\nIf the change is meant, run `make records` and commit tests/records."
    assert [outcome.passed for outcome in report.of_kind("agreement")] == [True]
    for artifact in report.artifacts.values():
        _agrees_with_onnxruntime(artifact)
    if loose := [str(outcome) for outcome in report.of_kind("record") if not outcome.finding.startswith("exactly")]:
        warnings.warn("\n".join([f"{spec.name} is pinned by onnxruntime, and not exactly:", *loose]), stacklevel=2)
    return report.artifacts


def _test(spec, folder, update=False):
    with warnings.catch_warnings(action="ignore", category=Note):
        return canc.test(
            spec, TARGETS, record=record_of(spec), update=update, output=folder, emulate=_EMULATED_INSTRUCTIONS
        )


def _agrees_with_onnxruntime(artifact):
    for stage, model in artifact.manifest["models"].items():
        session = onnxruntime.InferenceSession(artifact.folder / model["onnx"])
        rows = np.random.default_rng(0).integers(0, 2, (4, *model["input_shape"][1:])).astype(np.float32)
        (expected,) = session.run(None, {session.get_inputs()[0].name: rows})
        np.testing.assert_allclose(artifact.predict(rows, stage), expected, atol=1e-3)


def _renew(spec):
    with tempfile.TemporaryDirectory() as folder:
        report = _test(spec, folder, update=True)
        print(f"== {spec.relative_to(ROOT)}\n{report}\n", flush=True)
        for artifact in report.artifacts.values():
            _agrees_with_onnxruntime(artifact)
    return report.passed


if __name__ == "__main__":
    by_name = {spec.stem: spec for spec in SPECS}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"there is no spec {', '.join(unknown)}; choose from {', '.join(by_name)}")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as in the tests, since threads change the rounding
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        sys.exit(not all(list(pool.map(_renew, [by_name[name] for name in sys.argv[1:] or by_name]))))
