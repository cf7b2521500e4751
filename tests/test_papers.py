"""The shipped classifiers of frames. test_signals.py and test_table_specs.py build the other two papers' specs."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import canc
from canc.traffic.simulator import simulate
from canc.train.capture import Capture

PAPERS = Path(__file__).parent.parent / "specs/papers"


@pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")
@pytest.mark.parametrize("name", ["rbm_augment", "mosaic_cnn", "deepxg", "atben"])
def test_a_papers_spec_holds_as_shipped_and_both_targets_agree_with_its_onnx(name, tmp_path):
    spec = PAPERS / f"{name}.canspec"
    report = canc.test(spec)
    assert report.passed, str(report)

    host, device = (canc.build(spec, target, tmp_path / target) for target in ("x86-64", "cortex-m7"))
    drive = Capture("", simulate(10, seed=9)).attacked(["flood"], 9).frames
    start = int(np.argmax(drive.is_attack))
    on_host, on_device = (artifact.run(drive[start - 200 : start + 400]) for artifact in (host, device))
    assert on_host.alerted.any()
    for column in ("label", "score", "windows"):
        assert getattr(on_device, column).tolist() == getattr(on_host, column).tolist()

    ((stage, model),) = device.manifest["models"].items()
    rows = np.random.default_rng(0).integers(0, 2, (4, *model["input_shape"][1:])).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(device.folder / model["onnx"]).run(None, {"features": rows})
    np.testing.assert_allclose(device.predict(rows), expected, atol=1e-3)
    cost = device.manifest["cost"]["stages"][stage]
    assert len(cost["layers"]) > 3
    assert not device.manifest["validation"]["then_learned"]  # signatures learn nothing
