"""The shipped classifiers of frames. test_signals.py and test_table_specs.py build the other two papers' specs."""

import pytest

from tests.pins import ROOT, SPECS, pinned, record_of


@pytest.mark.parametrize("name", ["rbm_augment", "mosaic_cnn", "deepxg", "atben"])
def test_a_papers_spec_holds_as_shipped_and_as_recorded_on_both_targets(name, tmp_path):
    manifest = pinned(ROOT / f"specs/papers/{name}.canspec", tmp_path)["cortex-m7"].manifest
    (stage,) = manifest["models"]
    assert len(manifest["cost"]["stages"][stage]["layers"]) > 3
    assert not manifest["validation"]["then_learned"]  # signatures learn nothing


def test_every_shipped_spec_has_a_record_and_every_record_a_spec():
    assert set(map(record_of, SPECS)) == set((ROOT / "tests/records").iterdir())
