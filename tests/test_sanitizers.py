"""No frame, time or order of calls makes a detector fault. benchmarks/robustness.py is the long form."""

import shutil

import numpy as np
import pytest

from canc_runtime.rules import RULES
from tests import every_stage
from tests.arbitrary_frames import arbitrary_frames
from tests.sanitized import Fault, SanitizedDetector

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@pytest.fixture(scope="module")
def real():
    return every_stage.eventful_traffic()


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return SanitizedDetector(every_stage.built("x86-64"), tmp_path_factory.mktemp("sanitized"))


def test_arbitrary_frames_take_every_value_and_repeat_with_their_seed(real):
    frames = arbitrary_frames(real, 200_000, seed=0)
    assert [len(np.unique(column)) for column in (frames.bus, frames.flags, frames.length)] == [256] * 3
    assert set(np.sign(np.diff(frames.time_us))) == {-1, 0, 1}
    assert frames.id.max() == 2**32 - 1
    assert arbitrary_frames(real, 200_000, seed=0).data.tobytes() == frames.data.tobytes()


def test_arbitrary_frames_cause_no_fault_and_reach_the_rules(detector, real):
    events = detector.run(real, 1_000_000, seed=0)
    assert {rule for rule in RULES if not events[rule]} <= {"none", "frozen", "shadow"}


def test_reading_past_a_payload_would_be_caught(detector, real):
    with pytest.raises(Fault, match="heap-buffer-overflow"):
        detector.run(real, 20_000, seed=0, bytes_withheld=1)
