"""Not even a signed pack makes a detector fault or hang. benchmarks/pack_fuzzing.py is the long form."""

import shutil

import pytest

from tests.pack_fuzzing import PackFuzzer
from tests.sanitized import Fault

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

PACKS = 20_000


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    fuzzer = PackFuzzer(tmp_path_factory.mktemp("fuzzed"))
    return fuzzer, fuzzer.with_gcc()


def test_mutated_packs_cause_no_fault_and_reach_each_parser(fuzzer):
    counts = PackFuzzer.run(*fuzzer, PACKS)
    assert min(counts["OK"], counts["MALFORMED"], counts["matches"]) > PACKS // 10
    assert all(counts[status] for status in ("NOT_A_PACK", "OTHER_LAYOUT", "OVER_CAPACITY", "BAD_LIMITS"))


def test_reading_past_a_pack_would_be_caught(fuzzer):
    with pytest.raises(Fault, match="heap-buffer-overflow"):
        PackFuzzer.run(*fuzzer, 100, WITHHOLD_A_BYTE="1")
