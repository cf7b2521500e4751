"""Mutated packs through a detector's C, under the address and undefined-behaviour sanitizers. See fuzzed_packs.c."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import canc
from canc.emit.sources import runtime_file
from canc.traffic.simulator import simulate
from canc_runtime import write_log
from tests.every_stage import SIGNATURES
from tests.sanitized import SANITIZERS, Fault, detector_files
from tests.updatable import key_folder

STATUSES = re.findall(r"(?m)^  CANC_PACK_(\w+)", runtime_file("canc_pack.h"))
ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0", "UBSAN_OPTIONS": "print_stacktrace=1"}

_HARNESS = Path(__file__).with_name("fuzzed_packs.c")
_PATIENCE_SECONDS = 120
_SPEC = """canspec 1
data {{ train = "train.log" }}
detector known = signatures(capacity = 12, classes = ["spoof", "probe", "flood"])
detector rules = profile()
updates {{ variant = "fuzzed", keys = ["{key}"], limits = true }}
"""
_CROWDED = "cansig 1\n" + "".join(
    f'signature "s{n}" {{ class = spoof, id = 0x100, payload = "{payload}", shadow = {str(n % 3 == 0).lower()} }}\n'
    for n, payload in enumerate(["01", "?? 02", "?? ?? F?", "00 00", "01 ?? 00", "00 ?? ?? ?? ?? 01", *["?0 ?1"] * 3])
)


class PackFuzzer:
    """A detector that takes signatures and limits, and packs to start from."""

    def __init__(self, folder: Path) -> None:
        self._folder, traffic = folder, simulate(12, seed=0, ecus=1)
        write_log(traffic, folder / "train.log")
        (folder / "fuzzed.canspec").write_text(_SPEC.format(key=key_folder() / "root.pub"))
        self._artifact = canc.build(folder / "fuzzed.canspec", "x86-64", folder / "artifact")
        self._ids = {*traffic.id.tolist(), *(int(id, 16) for id in re.findall(r"0x\w+", SIGNATURES))}
        self._first = self._pack("first", SIGNATURES, 1)
        self.seeds = [
            self._pack("kinds", SIGNATURES, 2),
            self._pack("crowded", _CROWDED, 2),
            self._pack("limits", "cansig 1", 2, limits=self._artifact.folder),
        ]

    def _pack(self, name: str, signatures: str, counter: int, **contents: Path) -> Path:
        source, output = self._folder / f"{name}.cansig", self._folder / f"{name}.canpack"
        source.write_text(signatures)
        canc.pack(self._artifact.folder, [source], output, key=key_folder() / "root.key", counter=counter, **contents)
        return output

    def compile(self, *compiler: str) -> list[Path]:
        manifest = self._artifact.manifest
        defined = {"CLASSES": len(manifest["classes"]), "STAGES": len(manifest["stages"])}
        defined |= {"KNOWN_IDS": ",".join(map(str, sorted(self._ids))), "FIRST_PACK": f'"{self._first}"'}
        options = ["-std=c99", "-O1", "-g", "-UNDEBUG", "-fno-sanitize-recover=all", f"-I{self._artifact.folder}/src"]
        options += [f"-D{name}={value}" for name, value in defined.items()]
        objects = {file: self._folder / f"{file.stem}.o" for file in (_HARNESS, *detector_files(self._artifact))}
        for source, output in objects.items():
            subprocess.run([*compiler, *options, "-c", source, "-o", output], check=True)
        return list(objects.values())

    def with_gcc(self) -> Path:
        program = self._folder / "fuzzer"
        subprocess.run(["gcc", SANITIZERS, *self.compile("gcc", SANITIZERS), "-o", program], check=True)
        return program

    def run(self, program: Path, count: int, **environment: str) -> dict[str, int]:
        """How often each status came, and `matches`: the alarms of the tables that were accepted."""
        command, environment = [program, str(count), *self.seeds], ENVIRONMENT | environment
        finished = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=_PATIENCE_SECONDS)
        if finished.returncode:
            raise Fault(finished.stderr)
        return dict(zip(["matches", *STATUSES], map(int, finished.stdout.split()), strict=False))
