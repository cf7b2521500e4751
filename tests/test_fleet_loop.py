"""The demo of the fleet's whole loop, on real captures and with real processes."""

import polars as pl
import pytest

from canc_runtime import read_log
from examples.fleet_demo.demo import AT_B, DemoError, whole_loop


def test_one_vehicles_alarm_becomes_anothers_signature(shared, tmp_path):
    outcome = whole_loop(shared / "vehicles" / "road", tmp_path)
    assert set(outcome.a) == {"model"}
    assert "known" not in outcome.b_before
    assert outcome.b_after.count("known") >= 12  # one a second while the attack lasts
    assert outcome.emulated == outcome.b_after

    # Against ROAD's own labels.
    attack = read_log(tmp_path / AT_B).is_attack
    for name in ("b.csv", "m7.csv"):
        caught = (pl.read_csv(tmp_path / name, infer_schema=False)["verdict"] == "spoof").to_numpy()
        assert caught[attack].all()
        assert caught[~attack].sum() <= outcome.b_after.count("model")


def test_the_demo_says_when_the_captures_are_missing(tmp_path):
    with pytest.raises(DemoError, match=r"train/correlated_signal_2.csv.gz is missing"):
        whole_loop(tmp_path / "nowhere", tmp_path / "out")
    assert not (tmp_path / "out").exists()
