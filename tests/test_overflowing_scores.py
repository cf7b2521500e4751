"""A frame that makes a network give NaN must not pass as normal."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from canc.language.checker import check
from canc.package.host import HostDetector
from canc.train.training import train
from canc_runtime.frames import Frames
from tests.onnx_models import Builder


def overflowing(trained):
    """Normal for zeros. Any other value makes both logits infinite."""
    shape = [
        axis.dim_value or 1 for axis in onnx.load_from_string(trained.onnx).graph.input[0].type.tensor_type.shape.dim
    ]
    builder = Builder(shape)
    x = builder.node("Relu", builder.node("Mul", builder.node("Flatten", "x"), builder.constant(1e30)))
    x = builder.node("Gemm", x, builder.constant(np.full((np.prod(shape), 2), 1e30)), builder.constant([9, 0]))
    return replace(
        trained, onnx=builder.model(builder.node("Softmax", x)).SerializeToString(), classes=["normal", "fuzz"]
    )


@pytest.mark.parametrize(
    "steps",
    ["classify([dense(2)], epochs = 1, augment = [attacks])", "window(2) |> reconstruct([dense(2)], epochs = 1)"],
)
def test_a_nan_scores_one(steps, write_spec):
    spec = write_spec(f"""data {{ train = simulate(5 s) }}
        generator attacks = inject(fuzz)
        detector network = fields([payload]) |> {steps}
        cascade {{ network: alert if score > 0.5 }}""")
    detector = train(check(spec), lambda _: None, reuse=False).detector
    host = HostDetector(replace(detector, models={"network": overflowing(detector.models["network"])}))
    for byte in (0, 1):
        result = host.run(Frames.of(np.arange(1, 9) * 20_000, [0x100] * 8, [[byte] * 8] * 8))
        scores = result.windows["score"] if "window" in steps else result.score
        assert np.mean(scores) == pytest.approx(byte, abs=1e-3)
        assert bool(len(result.alarms)) == bool(byte)
