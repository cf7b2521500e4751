from pathlib import Path

import canc
from tests.pins import pinned

QUICKSTART = Path(__file__).parent.parent / "specs/quickstart.canspec"


def test_the_quickstart_meets_its_expectations_and_its_record_on_both_targets(tmp_path):
    assert list(pinned(QUICKSTART, tmp_path)["cortex-m7"].manifest["models"]) == ["trees", "network"]


def test_its_automatic_thresholds_can_fire():
    thresholds = [line.threshold for line in canc.build_until("train", QUICKSTART).detector.cascade if line.auto]
    assert len(thresholds) == 2
    assert all(0.5 < threshold < 1 for threshold in thresholds)
