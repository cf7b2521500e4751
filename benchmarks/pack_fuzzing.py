"""Coverage-guided fuzzing of a detector's pack parser, under sanitizers. docs/robustness.md gives the method.

Run it from the repository's root as `PYTHONPATH=tests python -m benchmarks.pack_fuzzing [SECONDS [LIBRARY]]`.
It needs g++, and libFuzzer.a from Debian's libfuzzer-14-dev. An input that faults is left in the working folder.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.pack_fuzzing import ENVIRONMENT, PackFuzzer

SANITIZERS = "-fsanitize=address,undefined"
# zig's clang adds the counters, and g++ links the sanitizers' libraries, which zig does not ship.
CLANG = (sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu", "-fPIC", "-DLIBFUZZER")
CHECKS = (SANITIZERS, "-fno-sanitize=function", "-fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp")


def main(seconds: str = "600", library: str = "/usr/lib/llvm-14/lib/libFuzzer.a") -> int:
    if not Path(library).is_file():
        raise SystemExit(f"there is no {library}; install libfuzzer-14-dev, or name another libFuzzer.a")
    with tempfile.TemporaryDirectory() as name:
        fuzzer, program, corpus = PackFuzzer(Path(name)), Path(name, "guided"), Path(name, "corpus")
        headers = subprocess.check_output(["gcc", "-print-file-name=include"], text=True).strip()
        objects = fuzzer.compile(*CLANG, *CHECKS, "-idirafter", headers)
        subprocess.run(["g++", SANITIZERS, *objects, library, "-pthread", "-o", program], check=True)
        corpus.mkdir()
        for seed in fuzzer.seeds:
            shutil.copy(seed, corpus)
        limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=10", "-seed=1", "-print_final_stats=1"]
        return subprocess.run([program, corpus, *limits], env=ENVIRONMENT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
