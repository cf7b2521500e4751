"""cppcheck's MISRA addon on emitted C, against the deviations in docs/misra.md."""

import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from canc_targets.target import find_target
from canc_targets.zig import predefined_macros
from tests import emitted

pytestmark = pytest.mark.skipif(not shutil.which("cppcheck"), reason="needs cppcheck")

TARGET = "cortex-m7"
PAGE = Path(__file__).parent.parent / "docs/misra.md"
# The addon is slow, and the files left out repeat the code of these.
LEFT_OUT = {"rear.c", "rear_images.c", "front_watch.c", "front_trees.c", "int16.c", "bits_mosaic.c", "trees_speed.c"}
NUMBERS = re.compile(r"(\[\d+\](?: __attribute__\(\(aligned\(\d+\)\)\))? = \{)(?: /\*[^*]*\*/)?[-+.,\s\defu]{400,}\};")
# A rule that canc's code keeps, broken at the very end of each file, to show that the addon got there.
PLANTED, PLANTED_RULE = "typedef struct {{ int ***deep; }} planted_in_{};\n", "18.5"


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """The places of each rule's findings. Any other message of cppcheck's goes under its own name."""
    folder, target = tmp_path_factory.mktemp("misra"), find_target(TARGET)
    files = [file for file in emitted.write_sources(TARGET, folder) if file.name not in LEFT_OUT]
    (folder / "user.c").write_text('#include "canc_idsm.h"\n#include "canc_store.h"\n')  # only a firmware does
    files.append(folder / "user.c")
    for file in files:
        file.write_text(NUMBERS.sub(r"\g<1>0};", file.read_text()) + PLANTED.format(file.stem))
    macros = predefined_macros(target.triple, target.cpu)
    defined = [f"-D{name}={value}" for name, value in macros.items() if re.match("__(ARM_|arm_|thumb|GNUC__)", name)]
    command = ["cppcheck", "--addon=misra", "--std=c99", "--platform=arm32-wchar_t4", "--quiet", *defined]
    command += ["--template={id} {file}:{line}", *(file.name for file in files)]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert finished.stdout == "", "the addon reports its own failures here"
    found = defaultdict(list)
    for line in finished.stderr.splitlines():
        name, _, place = line.partition(" ")
        found[name.removeprefix("misra-c2012-")].append(place)
    assert sorted(place.split(":")[0] for place in found.pop(PLANTED_RULE)) == [file.name for file in files]
    return found


def listed_rules():
    return set(re.findall(r"^\| (\d+\.\d+) \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE))


def test_every_finding_is_a_listed_deviation(findings):
    assert {rule: places for rule, places in findings.items() if rule not in listed_rules()} == {}


def test_every_listed_deviation_still_occurs(findings):
    assert listed_rules() - findings.keys() == set()
