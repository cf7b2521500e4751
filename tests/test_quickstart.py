from pathlib import Path

import canc

QUICKSTART = Path(__file__).parent.parent / "specs/quickstart.canspec"


def test_the_quickstart_meets_its_expectations_on_the_device(command):
    assert "3 of 3" in command("test", QUICKSTART, "--target", "cortex-m7").out


def test_its_automatic_thresholds_can_fire():
    thresholds = [line.threshold for line in canc.build_until("train", QUICKSTART).detector.cascade if line.auto]
    assert len(thresholds) == 2
    assert all(0.5 < threshold < 1 for threshold in thresholds)
